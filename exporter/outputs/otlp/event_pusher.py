"""Pushes events and ended jobs as OTLP logs, in a thread of its own. The latest wait while the endpoint is away."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from exporter.backlog import Backlog
from exporter.backoff import Backoff
from exporter.events import Event
from exporter.jobs import Job
from exporter.outputs.otlp.settings import OtlpSettings

if TYPE_CHECKING:
    from exporter.outputs.otlp.log_sender import LogSender

log = logging.getLogger(__name__)

_MOST_WAITING = 1000
_MOST_IN_A_REQUEST = 100
_STOP_SECONDS = 1.0
_REFUSAL_SECONDS = 900.0  # for which a refusal shows: enough for the alert, and the next event may be days away


class EventPusher:
    """The service that sends each event that it is told."""

    def __init__(self, settings: OtlpSettings, resource: Callable[[], dict[str, str]], ready: threading.Event) -> None:
        self._settings = settings
        self._resource = resource
        self._ready = ready
        self.up: bool | None = None
        self._waiting: Backlog[Event | Job] = Backlog(_MOST_WAITING, "log records wait for the OTLP endpoint")
        self._changed = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="otlp logs", daemon=True)

    def tell(self, event: Event | Job) -> None:
        """Only queues."""
        self._waiting.add(event, by_tenant=isinstance(event, Job) or event.by_tenant)
        self._changed.set()

    def start(self) -> None:
        if self._settings.problem:
            log.error("no OTLP logs are sent: %s", self._settings.problem)
            self.up = False
            return
        self._thread.start()

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        self._changed.set()
        if self._thread.is_alive():
            self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))

    def _run(self) -> None:
        self._ready.wait()  # the imports would delay the first samples
        from exporter.outputs.otlp.log_sender import LogSender

        try:
            sender = LogSender(self._settings, self._resource())
        except Exception:
            log.exception("the OTEL_* variables can't be used")
            self.up = False
            return
        self._push(sender)

    def _push(self, sender: "LogSender") -> None:
        backoff = Backoff(1.0, 60.0)
        while self._waiting or not self._stopping.is_set():
            if not (batch := self._waiting.items(_MOST_IN_A_REQUEST)):
                if not self._changed.wait(_REFUSAL_SECONDS if self.up is False else None):
                    self.up = None
                self._changed.clear()
                continue
            self.up = sender.send(batch)
            if self.up or not sender.delivery.answer.can_retry:
                if not self.up:
                    log.warning("events that the OTLP endpoint has refused are not sent again")
                self._waiting.remove(batch)
                backoff.reset()
                continue
            now = time.monotonic()
            backoff.start(now, sender.delivery.paused_until - now)
            if self._stopping.wait((backoff.until - now) * random.uniform(1, 1.2)):
                return
