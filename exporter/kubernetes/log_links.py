"""
Names this node's containers from the links that the kubelet makes to their logs. That needs no right in the cluster.

The kubelet makes a link just after a container has started, and removes it with the container. The link is called
POD_NAMESPACE_CONTAINER-ID.log, cut to 255 characters, and leads to …/NAMESPACE_POD_UID/CONTAINER/RESTARTS.log, which is
never cut. Only the link is read, and never the log.
"""

import logging
import os
import re

from exporter.kernel import files
from exporter.model import Workload

log = logging.getLogger(__name__)

_ID_DIGITS = 12  # a link whose name was cut to fewer does not tell one container from another
_NAME = r"[a-z0-9.-]+"
_TARGET = re.compile(rf".*/({_NAME})_({_NAME})_[^/]+/({_NAME})/[0-9]+\.log")


def _container_of(link: str, target: str) -> tuple[str, Workload] | None:
    """The first digits of its id, and its name."""
    if not (found := _TARGET.fullmatch(target)):
        return None
    name = Workload(*found.groups())
    digits = link.removeprefix(f"{name.pod}_{name.namespace}_{name.container}-").removesuffix(".log")
    return (digits[:_ID_DIGITS], name) if re.fullmatch(f"[0-9a-f]{{{_ID_DIGITS},}}", digits) else None


class LogLinks:
    """The containers that have a link in one folder. Refreshed by one thread and read by others."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._links: dict[str, tuple[str, Workload] | None] = {}
        self._containers: dict[str, Workload] = {}
        self.up: bool | None = None

    def refresh(self) -> None:
        """If the folder can't be read, the names stay: an id never comes to mean another container."""
        try:
            links = os.listdir(self._folder)
        except OSError as error:
            if self.up is not False:
                log.warning("only the pod watch can name containers: %s: %s", self._folder, error.strerror)
            self.up = False
            return
        if links != list(self._links):
            self._links = {link: self._links.get(link) or self._read(link) for link in links}
            self._containers = dict(filter(None, self._links.values()))
        self.up = True

    def _read(self, link: str) -> tuple[str, Workload] | None:
        return _container_of(link, files.link_target(f"{self._folder}/{link}"))

    def container(self, container_id: str) -> Workload | None:
        return self._containers.get(container_id[:_ID_DIGITS])

    def has_container(self, name: Workload) -> bool:
        return name in self._containers.values()
