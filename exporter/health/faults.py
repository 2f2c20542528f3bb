"""What each fault means, and what to do about it."""

from collections.abc import Collection, Iterable

from exporter.model import FAILURES, Action, Fault, Health, Verdict

MEANINGS = {
    Fault.GONE: "has left the PCI bus, or its kernel driver",
    Fault.UNRESPONSIVE: "does not answer",
    Fault.WEDGED: "is wedged and needs a reset",
    Fault.SURVIVABILITY: "is in survivability mode and needs its firmware flashed",
    Fault.UNCORRECTED_ERROR: "had an uncorrected hardware error",
    Fault.MEMORY: "reports unhealthy memory",
    Fault.OVERHEATED: "is over its temperature limit",
    Fault.FABRIC: "has a failed Xe Link port",
    Fault.REPEATED_FAULTS: "needs inspection",
}
ACTIONS = {  # unless the cause has one of its own (see `ailments`)
    Fault.GONE: Action.REBOOT,
    Fault.UNRESPONSIVE: Action.REBOOT,  # a call that is stuck in the kernel would block an unbind too
    Fault.WEDGED: Action.RESET,
    Fault.SURVIVABILITY: Action.FLASH,
    Fault.UNCORRECTED_ERROR: Action.RESET,
    Fault.MEMORY: Action.REBOOT,
    Fault.OVERHEATED: Action.COOL,
    Fault.FABRIC: Action.REBOOT,
    Fault.REPEATED_FAULTS: Action.INSPECT,
}
_PRECEDENCE = list(Action)


def state_of(faults: Collection[Fault]) -> Health:
    """Of a GPU that is known to have just these."""
    if not faults:
        return Health.OK
    return Health.FAILED if any(fault in FAILURES for fault in faults) else Health.DEGRADED


def gravest(actions: Iterable[Action]) -> Action | None:
    return max(actions, key=_PRECEDENCE.index, default=None)


def describe(address: str, verdict: Verdict) -> str:
    if not verdict.faults:
        return f"GPU {address} is healthy again"
    faults = " and ".join(f"{MEANINGS[fault]} ({fault})" for fault in verdict.faults)
    return f"GPU {address} {faults}" + (f": {verdict.why}" if verdict.why else "")
