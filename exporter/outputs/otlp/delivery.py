"""
Decides what became of an OTLP request, and when the next may go.

The SDK's exporters encode, send and retry. But they take a redirect or a partial success for a success, lose the
server's reason, and forget a pause that outlasts one export. So each of their tries passes through a `Delivery`.
"""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from exporter.http_client import one_line

log = logging.getLogger("otlp")  # as a library's, so that reasons which differ only in a time count as repeats


class Answer(NamedTuple):
    """How one try went."""

    is_delivered: bool
    reason: str = ""  # beside a delivery, the server's warning
    can_retry: bool = False  # else the specification forbids sending the same data again
    pause: float = 0.0  # the seconds for which the server wants no request


def answer_of(response: Any) -> Answer:
    """What an export response says, of either signal."""
    partial = response.partial_success
    counted = "data points" if hasattr(partial, "rejected_data_points") else "log records"
    if rejected := getattr(partial, f"rejected_{counted.replace(' ', '_')}"):
        return Answer(False, f"it rejected {rejected} of the {counted}: {partial.error_message or 'no reason given'}")
    return Answer(True, partial.error_message)


class GiveUp(Exception):
    """Ends the retries of an exporter of the SDK."""


class Delivery:
    """Follows the requests of one signal. For one thread."""

    def __init__(self, signal: str, timeout: float) -> None:
        """`timeout` is in seconds, for one request with its retries."""
        self._signal = signal.lower()
        self._timeout = timeout
        self._deadline = 0.0
        self.answer = Answer(True)  # the last
        self.paused_until = 0.0  # on the monotonic clock

    def export(self, run_exporter: Callable[[], object]) -> bool:
        """Whether all of one request was delivered. Nothing is sent during a pause."""
        if time.monotonic() < self.paused_until:
            return False
        self._deadline = time.monotonic() + self._timeout
        self.answer = Answer(False, "the request could not be made")
        try:
            run_exporter()
        except GiveUp:
            pass
        except Exception as error:  # its text may quote a header
            self.answer = Answer(False, f"the request could not be made ({type(error).__name__})")
        reason = one_line(self.answer.reason)
        if not self.answer.is_delivered:
            log.warning("OTLP %s were not delivered: %s", self._signal, reason)
        elif reason:
            log.warning("the OTLP endpoint took the %s, and warns: %s", self._signal, reason)
        return self.answer.is_delivered

    def begin_try(self) -> float:
        """Waits for the end of a pause, and gives the seconds that are left. Raises GiveUp."""
        time.sleep(max(self.paused_until - time.monotonic(), 0))
        if (left := self._deadline - time.monotonic()) > 0:
            return left
        if not self.answer.can_retry:  # there was no time for a first try
            self.answer = self.timed_out()
        raise GiveUp

    def end_try(self, answer: Answer) -> None:
        """Raises GiveUp if it failed, and no other try is to follow."""
        self.answer = answer
        self.paused_until = time.monotonic() + answer.pause
        if not (answer.is_delivered or (answer.can_retry and self.paused_until < self._deadline)):
            raise GiveUp

    def timed_out(self) -> Answer:
        return Answer(False, f"it timed out after {self._timeout:g} s", can_retry=True)
