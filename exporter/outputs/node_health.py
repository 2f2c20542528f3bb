"""Tells Kubernetes of verdicts and incidents, with Events and a node condition. It never evicts or taints."""

import logging
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from exporter.events import Event, EventKind
from exporter.health.verdict import MEANINGS
from exporter.kubernetes.api import ApiError, KubernetesApi
from exporter.kubernetes.pods import Directory
from exporter.model import GpuView, Health, Snapshot, Workload

log = logging.getLogger(__name__)

CONDITION = "IntelGPUHealthy"
_COMPONENT = "sysman-exporter"
_MOST_WAITING = 100  # Events that wait for the API server; older ones are dropped
_RETRY_SECONDS = 5.0
_HEARTBEAT_SECONDS = 300.0
# The reasons of the Events that are no verdicts. The chart's admission policy lists them too.
REASONS = {
    EventKind.HANG: "GPUHang",
    EventKind.CULPRIT: "GPUHang",
    EventKind.PAGE_FAULT: "GPUPageFault",
    EventKind.GT_RESET: "GPUReset",
    EventKind.RESET_FAILED: "GPUResetFailed",
    EventKind.FIRMWARE: "GPUFirmwareFailure",
    EventKind.HARDWARE_ERROR: "GPUHardwareError",
    EventKind.ACKNOWLEDGED: "GPUAcknowledged",
    EventKind.REPLACED: "GPUReplaced",
}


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


def is_known(gpu: GpuView, snapshot: Snapshot) -> bool:
    """Without a fault, a GPU has to have been read as well."""
    return bool(gpu.faults) or (gpu.state != Health.UNKNOWN and (gpu.up or gpu.address in snapshot.read_at))


def condition_of(snapshot: Snapshot) -> Condition:
    missing = [f"The node lacks {snapshot.missing} of its expected GPUs"] * bool(snapshot.missing)
    if (unwell := [gpu for gpu in snapshot.gpus if gpu.faults]) or missing:
        has_failed = any(gpu.state == Health.FAILED for gpu in unwell)
        reason = "GPUFailed" if has_failed else "GPUMissing" if missing else "GPUDegraded"
        return Condition("False", reason, "; ".join([*map(describe, unwell), *missing]))
    if unknown := [gpu for gpu in snapshot.gpus if not is_known(gpu, snapshot)]:
        said = (f"Nothing is known of GPU {gpu.address}: {gpu.why or 'it gives no readings'}" for gpu in unknown)
        return Condition("Unknown", "NoReadings", "; ".join(said))
    if not snapshot.gpus:
        return Condition("Unknown", "NoReadings", snapshot.problem or "No GPU gives readings")
    return Condition("True", "GPUsHealthy", "No GPU has a fault")


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class NodeHealth:
    """Follows the snapshots and the events, and sends Events and the node condition from a thread of its own."""

    def __init__(self, api: KubernetesApi, node: str, directory: Directory | None) -> None:
        self._api = api
        self._node = node
        self._directory = directory
        self.up: bool | None = None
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
        if (condition := condition_of(snapshot)) != self._condition:
            if self._condition is None:  # repair tools count from it, so a restart must not move it
                self._transition = min((gpu.since for gpu in snapshot.gpus if gpu.since), default=self._transition)
            elif condition.status != self._condition.status:
                self._transition = snapshot.time
            self._condition = condition
            self._changed.set()

    def tell(self, event: Event) -> None:
        """Only queues. No pod's Event names another pod."""
        if event.kind is EventKind.VERDICT:
            # A GPU that can't be read has not been seen to recover.
            if event.state and event.state is not Health.UNKNOWN and event.faults != event.faults_before:
                text = describe(GpuView(event.gpu, {}, True, event.state, event.faults, {}, (), event.why))
                reason = "GPUUnhealthy" if event.faults else "GPUHealthy"
                self._queue_all(event, reason, text, dict.fromkeys(event.holders, text))
        elif event.kind in REASONS and len(self._events) < _MOST_WAITING // 2:  # verdicts need the room
            what = f"GPU {event.message}"
            if blamed := event.blamed:
                cause = f"The kernel blames this pod: process {event.process} of container {blamed.container}"
                pods = {blamed: f"{what}. {cause}"}
            else:
                affected = event.holders if event.is_trouble else ()
                pods = dict.fromkeys(affected, f"{what}. This pod held it, and may be affected")
            self._queue_all(event, REASONS[event.kind], f"GPU {event.text}"[:1000], pods)

    def _queue_all(self, event: Event, reason: str, for_node: str, for_pods: dict[Workload, str]) -> None:
        self._queue(event, reason, for_node, {"kind": "Node", "name": self._node, "uid": self._node})
        pods = {(workload.namespace, workload.pod): text for workload, text in for_pods.items() if workload.pod}
        for (namespace, name), text in sorted(pods.items()):
            self._queue(event, reason, text, {"kind": "Pod", "namespace": namespace, "name": name})

    def _queue(self, event: Event, reason: str, message: str, subject: dict[str, str]) -> None:
        self._events.append(
            {
                # Named here, so that trying again can't make two.
                "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
                "involvedObject": {"apiVersion": "v1", **subject},
                "type": "Warning" if event.is_trouble else "Normal",
                "reason": reason,
                "message": message,
                "source": {"component": _COMPONENT, "host": self._node},
                "reportingComponent": _COMPONENT,
                "reportingInstance": self._node,
                "firstTimestamp": _timestamp(event.time),
                "lastTimestamp": _timestamp(event.time),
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
