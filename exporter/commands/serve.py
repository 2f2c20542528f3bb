"""Sample the GPUs and publish their metrics until SIGTERM."""

import argparse
import logging
import os
import signal
import time
from collections.abc import Callable

from exporter import app, logs
from exporter.config.settings import Settings
from exporter.kernel import heap

log = logging.getLogger(__name__)


def _stop_pipe() -> tuple[int, Callable[[], None]]:
    """
    A descriptor that becomes readable at SIGTERM or SIGINT, and a function that makes it so.

    Any thread may get the signal. A Python handler would then wait for the main thread, which nothing has woken.
    """
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def ask() -> None:
        os.write(writable, b"\0")

    return readable, ask


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    heap.share_between_threads()
    stop_asked, ask_to_stop = _stop_pipe()
    with logs.in_background():
        try:
            exporter = app.Exporter(settings, on_failure=ask_to_stop)
        except app.CannotListen as error:
            log.error("%s", error)
            return 1
        with app.running(exporter.services):
            os.read(stop_asked, 1)
            failed = not exporter.snapshots.healthy
            deadline = time.monotonic() + app.SAVE_SECONDS
        exporter.journal.finish(deadline)
        log.info("stopped")
    os._exit(int(failed))  # threads may be stuck on neighbours that hang, and have nothing to save
