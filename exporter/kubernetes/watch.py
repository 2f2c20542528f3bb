"""Keeps a directory of this node's pods up to date."""

import logging
import random
import threading
import time
from collections.abc import Sequence
from typing import Any

from exporter.backoff import Backoff
from exporter.kubernetes.api import ApiError, KubernetesApi
from exporter.kubernetes.pods import Directory, read_pod

log = logging.getLogger(__name__)

_PATH = "/api/v1/pods"
_WATCH_SECONDS = (300, 600)  # picked at random, so that a fleet does not reconnect in step
_GONE = 410


def _key(pod: Any) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


class PodWatcher(Directory):
    """
    A directory that follows the API server.

    What it knows stays through an outage: a container's id never comes to mean another container.
    """

    def __init__(self, api: KubernetesApi, node: str, wanted_labels: Sequence[str]) -> None:
        super().__init__()
        self.up = None
        self._api = api
        self._wanted = wanted_labels
        self._selector = f"spec.nodeName={node}"
        self._version = ""
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="pod watch", daemon=True).start()

    def stop(self, deadline: float) -> None:
        self.close()

    def _run(self) -> None:
        backoff = Backoff(0.5, 15.0)
        while not self._stopped.wait(max(backoff.until - time.monotonic(), 0) * random.uniform(1, 1.5)):
            started = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch()
            except (ApiError, KeyError, TypeError, AttributeError) as error:
                expired = isinstance(error, ApiError) and error.status == _GONE
                if not (isinstance(error, ApiError) and error.status == 0):
                    self._version = ""
                if not expired:
                    log.warning("pods can't be watched: %s", str(error) if isinstance(error, ApiError) else repr(error))
                    self.up = False
            if time.monotonic() - started > 30:
                backoff.reset()
            backoff.start(time.monotonic())

    def _list(self) -> None:
        # Version 0 is answered from the API server's cache, which indexes pods by node.
        answer = self._api.request("GET", _PATH, fieldSelector=self._selector, resourceVersion="0")
        self.replace({_key(pod): read_pod(pod, self._wanted) for pod in answer.get("items") or ()})
        self._version = answer["metadata"]["resourceVersion"]
        self.up = True

    def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        for event in self._api.watch(_PATH, seconds, fieldSelector=self._selector, resourceVersion=self._version):
            self.up = True
            if event is None:
                continue
            kind = event["type"]
            subject = event["object"]
            if kind == "ERROR":
                raise ApiError(f"the watch ended: {subject.get('message')}", subject.get("code") or 500)
            if kind != "BOOKMARK":
                self.put(_key(subject), None if kind == "DELETED" else read_pod(subject, self._wanted))
            self._version = subject["metadata"]["resourceVersion"]

    def close(self) -> None:
        self._stopped.set()
