"""Writes the node's conditions. Repair tools count from a condition's last transition, so no restart moves that."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from exporter.events import Document
from exporter.health.conditions import CONDITION, Condition, condition_of, usable_condition_of
from exporter.kubernetes.api import KubernetesApi
from exporter.model import Snapshot


class _Current(NamedTuple):
    """A condition as it is now."""

    condition: Condition
    since: float
    has_changed: bool  # its status, under this exporter's eyes; else the node may know of an earlier time


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def patch_conditions(api: KubernetesApi, node: str, conditions: Iterable[Document]) -> dict[str, Document]:
    """Merge these into the node's conditions, and give all that it then has, by type. Raises ApiError."""
    patched = api.request("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"conditions": list(conditions)}})
    return {each["type"]: each for each in patched["status"].get("conditions", ())}


class NodeConditions:
    """One thread calls `observe`, and another `send`."""

    def __init__(self, api: KubernetesApi, node: str, usable_name: str) -> None:
        self._api = api
        self._node = node
        self._rules: dict[str, Callable[[Snapshot], Condition]] = (
            {usable_name: usable_condition_of} if usable_name else {}
        )
        self._rules[CONDITION] = condition_of
        self._current: dict[str, _Current] = {}
        self._inherited: dict[str, Document] | None = None  # what the node had before our first word

    def observe(self, snapshot: Snapshot) -> bool:
        """True if there is something new to send."""
        current = dict(self._current)
        for name, rule in self._rules.items():
            condition = rule(snapshot)
            if (last := current.get(name)) is None:
                # A fault may be about to show, which the node already knows of from the last exporter.
                if condition.status == "False" or all(gpu.verdict.is_settled for gpu in snapshot.gpus):
                    faults_since = [
                        gpu.verdict.since for gpu in snapshot.gpus if gpu.verdict.since and name == CONDITION
                    ]
                    current[name] = _Current(condition, min(faults_since, default=snapshot.time), has_changed=False)
            elif condition.status == last.condition.status:
                current[name] = last._replace(condition=condition)
            else:
                current[name] = _Current(condition, snapshot.time, has_changed=True)
        is_new = current != self._current
        self._current = current
        return is_new

    def send(self) -> None:
        """Raises ApiError."""
        if not self._current:
            return
        if self._inherited is None:  # an empty patch changes nothing, and needs no further right
            self._inherited = patch_conditions(self._api, self._node, ())
        conditions = []
        for name, (condition, since, has_changed) in self._current.items():
            before = self._inherited.get(name, {})
            goes_on = not has_changed and before.get("status") == condition.status
            transition = (goes_on and before.get("lastTransitionTime")) or timestamp(since)
            times = {"lastHeartbeatTime": timestamp(time.time()), "lastTransitionTime": transition}
            conditions.append({"type": name, **condition._asdict(), **times})
        patch_conditions(self._api, self._node, conditions)
