"""Samples on a schedule, or when asked, and holds the latest snapshot for the outputs."""

import logging
import math
import threading
import time
from collections.abc import Callable

from exporter.config.settings import Settings
from exporter.model import Snapshot
from exporter.sampling.sampler import NodeSampler

log = logging.getLogger(__name__)

WARM_UP_SECONDS = 0.5  # between the first two samples, so that rates need not wait for a whole interval
_DEMAND_DEADLINE = 6.0
_STOP_SECONDS = 0.7  # for a sample that is under way


class Loop:
    """The service that runs a sampler in a thread of its own."""

    def __init__(self, sampler: NodeSampler, settings: Settings, on_end: Callable[[], None] = lambda: None) -> None:
        """`on_end` is called when sampling has ended, for whatever reason."""
        self._on_end = on_end
        self._sampler = sampler
        self._interval = settings.interval
        self._on_demand = settings.on_demand
        self.listeners: list[Callable[[Snapshot], None]] = []  # they must not block
        self.snapshot = Snapshot(time.time(), settings.node_name, {}, problem="the exporter is starting")
        self.ready = threading.Event()
        self._wake = threading.Event()
        self._sampled = threading.Condition()
        self._busy_since: float | None = None
        self._ended = 0.0
        self._stopping = False
        self._failed = False
        self._thread: threading.Thread | None = None

    def start(self, on_end: Callable[[], None] | None = None) -> None:
        def run() -> None:
            try:
                self._run()
            except Exception:
                log.exception("sampling has stopped")
                self._failed = True
            (on_end or self._on_end)()

        self._thread = threading.Thread(target=run, name="sampler", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        """Whether the loop turns. No state of the GPUs changes that, since a restart would not help them."""
        since = self._busy_since
        return not self._failed and (since is None or time.monotonic() - since < 60 + 3 * self._interval)

    def latest(self) -> Snapshot:
        """On demand this takes a sample first, which those who ask at about the same time share."""
        if self._on_demand and self.ready.is_set() and not self._stopping:
            with self._sampled:
                if time.monotonic() - self._ended > WARM_UP_SECONDS:
                    if self._busy_since is None:
                        self._wake.set()
                    self._sampled.wait(_DEMAND_DEADLINE)
        return self.snapshot

    def _run(self) -> None:
        self._sample()
        due = time.monotonic() + min(WARM_UP_SECONDS, self._interval)
        while True:
            # Listeners report health, and nobody may ever ask.
            waits_for_demand = self._on_demand and self.ready.is_set() and not self.listeners
            self._wake.wait(None if waits_for_demand else max(due - time.monotonic(), 0))
            if self._stopping:
                self._sampler.close()
                return
            now = time.monotonic()
            due = max(min(due, now), now - self._interval / 4) + self._interval
            if self._on_demand or not self._sampler.skips():
                self._sample()
            self.ready.set()

    def _sample(self) -> None:
        with self._sampled:
            self._busy_since = time.monotonic()
            if not self._stopping:
                self._wake.clear()
        snapshot = self._sampler.sample(patient=not self.ready.is_set())
        with self._sampled:
            self.snapshot = snapshot
            self._busy_since = None
            self._ended = time.monotonic()
            self._sampled.notify_all()
        for listener in self.listeners:
            listener(snapshot)

    def stop(self, deadline: float = math.inf) -> None:
        with self._sampled:
            self._stopping = True
            self._wake.set()
        if self._thread:
            self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))
            if self._thread.is_alive() or self._failed:  # as in a sample that waits for a GPU which hangs
                self._sampler.save()
        self._sampler.supervisor.kill()
