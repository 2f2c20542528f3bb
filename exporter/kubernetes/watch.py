"""Keeps a directory of this node's pods up to date."""

import logging
import random
import threading
import time
from collections.abc import Sequence
from typing import Any

from exporter.backoff import Backoff
from exporter.http_client import LONGEST_PAUSE
from exporter.kubernetes.api import ApiError, KubernetesApi
from exporter.kubernetes.pods import Directory, Pod, read_pod

log = logging.getLogger(__name__)

_PATH = "/api/v1/pods"
# A proxy can keep a dead watch open, and a quiet one has a bookmark only once a minute. So each is short, and its end
# is the sign of life. Its length is picked at random, so that a fleet does not ask in step.
_WATCH_SECONDS = (35, 45)
_GONE = 410
_RESUMABLE = (0, 429)  # after any other status, the pods are listed again
_MISSING_SECONDS = 300.0  # for which a name that was looked for is remembered
_PATIENCE_SECONDS = 3.0  # the kubelet reports a container a moment after it has started it
_RELIST_SECONDS = 15.0
_FAILURES = (ApiError, KeyError, TypeError, AttributeError, ValueError)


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
        self._writing = threading.Lock()
        self._missing: dict[object, tuple[float, float]] = {}  # when each was first and last looked for
        self._listed_at = 0.0  # when the last list that arrived was asked for
        self._relisted_at = -_RELIST_SECONDS
        self._has_gone_astray = False  # the watch has missed something, so the next one must not go on from it

    def start(self) -> None:
        threading.Thread(target=self._run, name="pod watch", daemon=True).start()

    def stop(self, deadline: float) -> None:
        self.close()

    def look_for(self, name: object) -> bool:
        """A watch can stay open and say nothing, so the pods are listed again."""
        now = time.monotonic()
        since = self._missing.get(name, (now,))[0]
        if since == now:
            self._missing = {key: times for key, times in self._missing.items() if now - times[1] < _MISSING_SECONDS}
        self._missing[name] = since, now
        if self._listed_at >= since + _PATIENCE_SECONDS:
            return True
        if self.up and now - since >= _PATIENCE_SECONDS and now - self._relisted_at >= _RELIST_SECONDS:
            self._relisted_at = now
            threading.Thread(target=self._relist, name="pod list", daemon=True).start()
        return False

    def _relist(self) -> None:
        try:
            self._read_all()
            self._has_gone_astray = True
        except _FAILURES as error:
            log.warning("pods can't be listed: %s", str(error) if isinstance(error, ApiError) else repr(error))

    def _run(self) -> None:
        backoff = Backoff(0.5, 15.0)
        while not self._stopped.wait(max(backoff.until - time.monotonic(), 0) * random.uniform(1, 1.5)):
            started = time.monotonic()
            pause = 0.0
            try:
                if not self._version or self._has_gone_astray:
                    self._list()
                self._watch()
            except _FAILURES as error:
                failure = error if isinstance(error, ApiError) else ApiError(repr(error), 500)
                pause = failure.retry_after or 0.0
                if failure.status not in _RESUMABLE:
                    self._version = ""
                if failure.status != _GONE:
                    log.warning("pods can't be watched: %s", str(failure))
                    self.up = False
            if time.monotonic() - started > 30:
                backoff.reset()
            backoff.start(time.monotonic(), pause)

    def _read_all(self) -> str:
        """Gives the list's version. Version 0 is answered from the API server's cache, which indexes pods by node."""
        asked = time.monotonic()
        pods: dict[tuple[str, str], Pod] = {}

        def take(pod: Any) -> None:
            pods[_key(pod)] = read_pod(pod, self._wanted)

        version = self._api.list_objects(_PATH, take, fieldSelector=self._selector, resourceVersion="0")
        with self._writing:
            self.replace(pods)
        self._listed_at = asked
        return version

    def _list(self) -> None:
        self._has_gone_astray = False
        self._version = self._read_all()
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
                pause = min(float((subject.get("details") or {}).get("retryAfterSeconds", 0)), LONGEST_PAUSE)
                raise ApiError(f"the watch ended: {subject.get('message')}", subject.get("code") or 500, pause)
            if kind != "BOOKMARK":
                with self._writing:
                    self.put(_key(subject), None if kind == "DELETED" else read_pod(subject, self._wanted))
            self._version = subject["metadata"]["resourceVersion"]

    def close(self) -> None:
        self._stopped.set()
