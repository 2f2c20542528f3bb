"""Names the owner of a pod as its team knows it, from the pod alone. Owners of owners would need more rights."""

import re
import time
from collections.abc import Mapping
from typing import Any

from exporter.events import unix_time
from exporter.model import OWNER, OWNERS, Labels

# These controllers work through others, and leave their own name in a label: by the pod's controller, that label.
_BEHIND = {
    "Job": ("JobSet", "jobset.sigs.k8s.io/jobset-name"),
    "StatefulSet": ("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name"),
}
_KUBEFLOW = "training.kubeflow.org/"
_RUN_OF_A_CRON_JOB = re.compile(r"(.+)-([0-9]{8})")  # the minute for which it was due, since 1970
_MOST_MINUTES_EARLY = 60
_MOST_MINUTES_LATE = 2 * 365 * 1440  # a date such as 20261231 is far beyond that


def owner_labels(metadata: Any) -> Labels:
    """The label of one of Kubernetes's own kinds, and `k8s.owner` wherever that one does not name the owner."""
    controller = next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), None)
    if not controller or controller.get("kind") in (None, "Node"):  # that of a static pod
        return ()
    kind, name = controller["kind"], controller["name"]
    labels = metadata.get("labels") or {}
    # A Deployment names its ReplicaSet after itself and the hash that it also puts on the pods.
    if kind == "ReplicaSet" and name.endswith(suffix := f"-{labels.get('pod-template-hash')}"):
        return ((OWNERS["Deployment"], name.removesuffix(suffix)),)
    if kind not in OWNERS:
        return ((OWNER, f"{kind}/{name}"),)
    return (OWNERS[kind], name), (OWNER, _true_owner(controller, labels, metadata.get("creationTimestamp")))


def _true_owner(controller: Any, labels: Mapping[str, str], created: str | None) -> str:
    kind, name = controller["kind"], controller["name"]
    group = (controller.get("apiVersion") or "").rpartition("/")[0]
    if group == "batch.volcano.sh":
        return f"VolcanoJob/{name}"
    if group not in ("", "apps", "batch"):
        return ""
    if kind in _BEHIND and (behind := labels.get(_BEHIND[kind][1])):
        return f"{_BEHIND[kind][0]}/{behind}"
    if kind != "Job":
        return ""
    if labels.get(f"{_KUBEFLOW}operator-name") == "mpi-operator" and (launched := labels.get(f"{_KUBEFLOW}job-name")):
        return f"MPIJob/{launched}"
    if run := _RUN_OF_A_CRON_JOB.fullmatch(name):
        minutes_late = (unix_time(created) if created else time.time()) / 60 - int(run[2])
        if -_MOST_MINUTES_EARLY < minutes_late < _MOST_MINUTES_LATE:
            return f"CronJob/{run[1]}"
    return ""


def owner_of(labels: Labels) -> str:
    """`Kind/name`, from the labels of hw.gpu.allocation."""
    found = dict(labels)
    return found.get(OWNER) or next((f"{kind}/{found[label]}" for kind, label in OWNERS.items() if label in found), "")
