"""Holds the latest snapshot, which is all that the outputs see of sampling."""

import threading
import time

from exporter.config.settings import Settings
from exporter.model import Snapshot

WARM_UP_SECONDS = 0.5  # between the first two samples, so that rates need not wait for a whole interval
_DEMAND_DEADLINE = 6.0


class Snapshots:
    """The loop calls `begin`, `publish` and `close`. Any thread may read the rest."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.current = Snapshot(time.time(), settings.node_name, {}, problem="the exporter is starting")
        self.ready = threading.Event()
        self.wake = threading.Event()  # somebody waits for a sample, or sampling is to end
        self.is_closed = False
        self.has_failed = False
        self._sampled = threading.Condition()
        self._busy_since: float | None = None
        self._ended = 0.0

    @property
    def healthy(self) -> bool:
        """Whether the loop turns. No state of the GPUs changes that, since a restart would not help them."""
        since = self._busy_since
        return not self.has_failed and (since is None or time.monotonic() - since < 60 + 3 * self._settings.interval)

    def latest(self) -> Snapshot:
        """On demand this waits for a new sample, which those who ask at about the same time share."""
        if self._settings.on_demand and self.ready.is_set() and not self.is_closed:
            with self._sampled:
                if time.monotonic() - self._ended > WARM_UP_SECONDS:
                    if self._busy_since is None:
                        self.wake.set()
                    self._sampled.wait(_DEMAND_DEADLINE)
        return self.current

    def begin(self) -> None:
        with self._sampled:
            self._busy_since = time.monotonic()
            if not self.is_closed:
                self.wake.clear()

    def publish(self, snapshot: Snapshot) -> None:
        with self._sampled:
            self.current = snapshot
            self._busy_since = None
            self._ended = time.monotonic()
            self._sampled.notify_all()

    def close(self) -> None:
        with self._sampled:
            self.is_closed = True
            self.wake.set()
