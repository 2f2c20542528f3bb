"""Whether the kernel has put a card to sleep. None of these files wakes it."""

from typing import NamedTuple

from exporter.kernel.files import Folder

_AUTOSUSPEND_SECONDS = {"xe": 1.0, "i915": 10.0}


class Sleep(NamedTuple):
    """A card's runtime power state."""

    suspended: bool
    awake_seconds: float  # since it was bound
    has_failed: bool = False  # to suspend or resume, after which the kernel refuses to try again


def state(function: Folder, before: Sleep | None) -> Sleep | None:
    """None where the kernel does not tell. A card that was asleep `before` still is if its time awake has not grown."""
    if before and before.suspended and before.awake_seconds and _awake_seconds(function) == before.awake_seconds:
        return before
    status = function.read_or("power/runtime_status")
    if status not in ("suspended", "suspending"):
        return Sleep(False, 0.0, status == "error") if status else None
    return Sleep(True, _awake_seconds(function))


def _awake_seconds(function: Folder) -> float:
    return (function.number_or_none("power/runtime_active_time") or 0) / 1000


def suspended_milliseconds(function: Folder) -> int:
    return function.number_or_none("power/runtime_suspended_time") or 0


def may_suspend(function: Folder) -> bool:
    """i915 allows it for a discrete card only after an administrator has."""
    return function.read_or("power/control") == "auto"


def autosuspend_seconds(function: Folder, driver: str) -> float:
    """How long a card stays awake after it was last touched."""
    milliseconds = function.number_or_none("power/autosuspend_delay_ms")
    return _AUTOSUSPEND_SECONDS.get(driver, 0.0) if milliseconds is None else milliseconds / 1000
