"""What the API server knows of this node's pods, and the kubelet's socket does not."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from exporter.kubernetes.owners import owner_labels
from exporter.model import POD_LABEL, POD_UID, Labels, Workload, prometheus_name


class Pod(NamedTuple):
    """What is kept of one pod."""

    uid: str
    finished: bool
    labels: Labels  # for hw.gpu.allocation
    containers: dict[str, str]  # names by id


def read_pod(pod: Any, wanted_labels: Sequence[str]) -> Pod:
    """The few fields that are needed, from a pod's JSON."""
    metadata = pod["metadata"]
    status = pod.get("status") or {}
    containers = {}
    for kind in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"):
        for container in status.get(kind) or ():
            previous = (container.get("lastState") or {}).get("terminated") or {}
            for reference in filter(None, (container.get("containerID"), previous.get("containerID"))):
                containers[reference.rpartition("://")[2]] = container["name"]
    uid = metadata.get("uid", "")
    labels = ((POD_UID, uid), *owner_labels(metadata), *_copied(metadata.get("labels") or {}, wanted_labels))
    finished = status.get("phase") in ("Succeeded", "Failed")
    return Pod(uid, finished, tuple((name, _text(value)) for name, value in labels if value), containers)


def _text(value: object) -> str:
    """JSON can carry half a surrogate pair, which no output can encode."""
    return str(value).encode(errors="replace").decode()


def _copied(labels: dict[str, str], wanted: Sequence[str]) -> Labels:
    """Keys that Prometheus spells alike become one label with their values joined, as it does itself over OTLP."""
    alike: dict[str, list[str]] = {}
    for key in sorted(set(wanted)):
        if labels.get(key):
            alike.setdefault(prometheus_name(key), []).append(key)
    return tuple((POD_LABEL + keys[0], ";".join(labels[key] for key in keys)) for keys in alike.values())


class Directory:
    """This node's pods, by name and by container. Written by one thread and read by others."""

    def __init__(self) -> None:
        self.up: bool | None = False
        self._pods: dict[tuple[str, str], Pod] = {}
        self._containers: dict[str, Workload] = {}

    def pod(self, namespace: str, name: str) -> Pod | None:
        return self._pods.get((namespace, name))

    def container(self, container_id: str) -> Workload | None:
        return self._containers.get(container_id)

    def has_container(self, name: Workload) -> bool:
        pod = self.pod(name.namespace, name.pod)
        return pod is not None and name.container in pod.containers.values()

    def put(self, key: tuple[str, str], pod: Pod | None) -> None:
        """Add, change or, with None, remove a pod."""
        old = self._pods.get(key)
        if pod:
            self._pods[key] = pod
            self._containers.update({found: Workload(*key, name) for found, name in pod.containers.items()})
        else:
            self._pods.pop(key, None)
        for found in old.containers.keys() - (pod.containers if pod else ()) if old else ():
            self._containers.pop(found, None)

    def replace(self, pods: dict[tuple[str, str], Pod]) -> None:
        for key in self._pods.keys() | pods.keys():
            self.put(key, pods.get(key))

    def look_for(self, name: object) -> bool:
        """Say that a pod or a container is missing here. True once it is sure not to be on its way."""
        return True

    def close(self) -> None:
        """Stop following the pods, if it does."""
