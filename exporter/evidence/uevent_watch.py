"""Turns the kernel's uevents into signs, in a thread of its own that sleeps while there are none."""

import logging
import threading
import time

from exporter.evidence.signs import Sign, SignBook
from exporter.kernel.uevents import Uevent, Uevents
from exporter.model import Cause

log = logging.getLogger(__name__)


def _sign(event: Uevent, moment: float) -> Sign:
    if event.recovery is None:
        return Sign(Cause.STARTED, moment)
    if "vendor-specific" in event.recovery.split(","):
        return Sign(Cause.WEDGED_FIRMWARE, moment, "the kernel advises vendor-specific recovery: flash its firmware")
    if event.recovery in ("", "unknown"):
        return Sign(Cause.WEDGED, moment)
    if event.recovery == "none":  # xe's wedged_mode=2
        return Sign(Cause.WEDGED, moment, "the kernel has stopped it for debugging, so save its crash dump first")
    return Sign(Cause.WEDGED, moment, f"the kernel advises {event.recovery.replace(',', ', or else ')}")


class UeventWatch:
    """The service that hears of a wedge without any privilege."""

    def __init__(self, source: Uevents, signs: SignBook) -> None:
        self._source = source
        self._signs = signs

    def start(self) -> None:
        try:
            self._source.open()
        except OSError as error:
            log.info("the kernel's uevents can't be heard: %s", error.strerror)
        else:
            threading.Thread(target=self._run, name="uevents", daemon=True).start()

    def stop(self, deadline: float) -> None:
        """Its thread ends with the process."""

    def _run(self) -> None:
        try:
            while True:
                if event := self._source.read():
                    self._signs.add(event.address, _sign(event, time.monotonic()))
        except OSError as error:
            log.warning("the kernel's uevents can no longer be heard: %s", error.strerror)
