"""Tells Kubernetes of each change of verdict, with Events and a node condition. It never evicts or taints."""

import logging
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from exporter.health.verdict import MEANINGS
from exporter.kubernetes.api import ApiError, KubernetesApi
from exporter.kubernetes.pods import Directory
from exporter.model import Fault, GpuView, Health, Snapshot

log = logging.getLogger(__name__)

CONDITION = "IntelGPUHealthy"
_COMPONENT = "sysman-exporter"
_MOST_WAITING = 100  # Events that wait for the API server; older ones are dropped
_RETRY_SECONDS = 5.0
_HEARTBEAT_SECONDS = 300.0


class Condition(NamedTuple):
    """What the node's condition says."""

    status: str
    reason: str
    message: str


def describe(gpu: GpuView) -> str:
    if not gpu.faults:
        return f"GPU {gpu.address} is healthy again"
    faults = " and ".join(f"{MEANINGS[fault]} ({fault})" for fault in gpu.faults)
    return f"GPU {gpu.address} {faults}" + (f": {gpu.why}" if gpu.why else "")


def _is_known(gpu: GpuView, snapshot: Snapshot) -> bool:
    """Without a fault, a GPU has to have been read as well."""
    return bool(gpu.faults) or (gpu.state != Health.UNKNOWN and (gpu.up or gpu.address in snapshot.read_at))


def condition_of(snapshot: Snapshot) -> Condition:
    if unwell := [gpu for gpu in snapshot.gpus if gpu.faults]:
        reason = "GPUFailed" if any(gpu.state == Health.FAILED for gpu in unwell) else "GPUDegraded"
        return Condition("False", reason, "; ".join(map(describe, unwell)))
    if unknown := [gpu for gpu in snapshot.gpus if not _is_known(gpu, snapshot)]:
        said = (f"Nothing is known of GPU {gpu.address}: {gpu.why or 'it gives no readings'}" for gpu in unknown)
        return Condition("Unknown", "NoReadings", "; ".join(said))
    if not snapshot.gpus:
        return Condition("Unknown", "NoReadings", snapshot.problem or "No GPU gives readings")
    return Condition("True", "GPUsHealthy", "No GPU has a fault")


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class NodeHealth:
    """Follows the verdicts, and sends Events and the node condition from a thread of its own."""

    def __init__(self, api: KubernetesApi, node: str, directory: Directory | None) -> None:
        self._api = api
        self._node = node
        self._directory = directory
        self.up: bool | None = None
        self._faults: dict[str, tuple[Fault, ...]] = {}
        self._holders: dict[str, set[tuple[str, str]]] = {}
        self._events: deque[dict[str, Any]] = deque(maxlen=_MOST_WAITING)
        self._condition: Condition | None = None
        self._transition = time.time()
        self._changed = threading.Event()
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="health reports", daemon=True).start()

    def stop(self, deadline: float) -> None:
        self._stopped = True

    def observe(self, snapshot: Snapshot) -> None:
        """Only queues."""
        for gpu in snapshot.gpus:
            holders = {(holder.namespace, holder.pod) for holder in gpu.holders}
            # A GPU that can't be read has not been seen to recover.
            if gpu.faults != self._faults.get(gpu.address, ()) and _is_known(gpu, snapshot):
                self._faults[gpu.address] = gpu.faults
                self._queue(gpu, {"kind": "Node", "name": self._node, "uid": self._node}, snapshot.time)
                # The fault may have ended its holder within this very interval.
                for namespace, name in sorted(
                    holders or (self._holders.get(gpu.address, holders) if gpu.faults else ())
                ):
                    self._queue(gpu, {"kind": "Pod", "namespace": namespace, "name": name}, snapshot.time)
            self._holders[gpu.address] = holders
        if (condition := condition_of(snapshot)) != self._condition:
            if self._condition and condition.status != self._condition.status:
                self._transition = snapshot.time
            self._condition = condition
            self._changed.set()

    def _queue(self, gpu: GpuView, subject: dict[str, str], when: float) -> None:
        self._events.append(
            {
                # Named here, so that trying again can't make two.
                "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
                "involvedObject": {"apiVersion": "v1", **subject},
                "type": "Warning" if gpu.faults else "Normal",
                "reason": "GPUUnhealthy" if gpu.faults else "GPUHealthy",
                "message": describe(gpu),
                "source": {"component": _COMPONENT, "host": self._node},
                "reportingComponent": _COMPONENT,
                "reportingInstance": self._node,
                "firstTimestamp": _timestamp(when),
                "lastTimestamp": _timestamp(when),
                "count": 1,
            }
        )
        self._changed.set()

    def _run(self) -> None:
        while not self._stopped:
            self._changed.wait(_RETRY_SECONDS if self.up is False else _HEARTBEAT_SECONDS)
            self._changed.clear()
            up = True
            for send in (self._send_condition, self._send_events):
                try:
                    send()
                except ApiError as error:
                    log.warning("health can't be reported: %s", str(error))
                    up = False
            self.up = up

    def _send_condition(self) -> None:
        if self._condition:
            status, reason, message = self._condition
            times = {"lastHeartbeatTime": _timestamp(time.time()), "lastTransitionTime": _timestamp(self._transition)}
            condition = {"type": CONDITION, "status": status, "reason": reason, "message": message, **times}
            self._api.request("PATCH", f"/api/v1/nodes/{self._node}/status", {"status": {"conditions": [condition]}})

    def _send_events(self) -> None:
        while self._events:
            event = self._events.popleft()
            subject = event["involvedObject"]
            try:
                if "uid" not in subject:  # kubectl describe finds an object's Events by it
                    subject["uid"] = self._pod_uid(subject["namespace"], subject["name"])
                self._api.request("POST", f"/api/v1/namespaces/{subject.get('namespace', 'default')}/events", event)
            except ApiError as error:
                if error.passing and len(self._events) < _MOST_WAITING:
                    self._events.appendleft(event)
                if error.status not in (404, 409):  # its namespace has gone, or the last try did arrive
                    raise

    def _pod_uid(self, namespace: str, name: str) -> str:
        if self._directory:
            pod = self._directory.pod(namespace, name)
            return pod.uid if pod else ""
        try:
            return str(self._api.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}")["metadata"]["uid"])
        except ApiError as error:
            if error.passing:
                raise
            return ""
