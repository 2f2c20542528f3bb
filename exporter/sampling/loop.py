"""Samples on a schedule, or when asked."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from exporter.config.settings import Settings
from exporter.model import Snapshot
from exporter.sampling.sampler import NodeSampler
from exporter.sampling.snapshot_maker import OutputState
from exporter.sampling.snapshots import WARM_UP_SECONDS, Snapshots

log = logging.getLogger(__name__)

_STOP_SECONDS = 0.7  # for a sample that is under way


class Loop:
    """The service that runs a sampler in a thread of its own."""

    def __init__(
        self,
        sampler: NodeSampler,
        settings: Settings,
        snapshots: Snapshots,
        observers: Sequence[Callable[[Snapshot], None]],
        output_state: Callable[[], OutputState],
        on_end: Callable[[], None],
    ) -> None:
        """`observers` get each snapshot, and must not block. `on_end` is called when sampling ends for any reason."""
        self._sampler = sampler
        self._settings = settings
        self._snapshots = snapshots
        self._observers = observers
        self._output_state = output_state
        self._on_end = on_end
        self._thread = threading.Thread(target=self._run, name="sampler", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _run(self) -> None:
        try:
            self._sample_until_closed()
        except Exception:
            log.exception("sampling has stopped")
            self._snapshots.has_failed = True
        self._on_end()

    def _sample_until_closed(self) -> None:
        snapshots, interval, on_demand = self._snapshots, self._settings.interval, self._settings.on_demand
        self._sample()
        due = time.monotonic() + min(WARM_UP_SECONDS, interval)
        while True:
            # Observers report health, and nobody may ever ask.
            waits_for_demand = on_demand and snapshots.ready.is_set() and not self._observers
            snapshots.wake.wait(None if waits_for_demand else max(due - time.monotonic(), 0))
            if snapshots.is_closed:
                self._sampler.close()
                return
            now = time.monotonic()
            due = max(min(due, now), now - interval / 4) + interval
            if on_demand or not self._sampler.skips():
                self._sample()
            snapshots.ready.set()

    def _sample(self) -> None:
        self._snapshots.begin()
        snapshot = self._sampler.sample(self._output_state(), patient=not self._snapshots.ready.is_set())
        self._snapshots.publish(snapshot)
        for observe in self._observers:
            observe(snapshot)

    def stop(self, deadline: float) -> None:
        self._snapshots.close()
        self._thread.join(min(_STOP_SECONDS, max(deadline - time.monotonic(), 0)))
        if self._thread.is_alive() or self._snapshots.has_failed:  # as in a sample that waits for a GPU which hangs
            self._sampler.save()
        self._sampler.gatherer.supervisor.workers.kill()
