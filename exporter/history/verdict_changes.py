"""Turns a GPU's verdicts, one for each sample, into an event for each change."""

from exporter.events import Event, EventKind, new_event
from exporter.health.faults import state_of
from exporter.model import Fault, Health, Verdict


class VerdictChanges:
    """Follows one GPU. Its first verdict is no change unless it has a fault, nor is a change of its driver."""

    def __init__(self) -> None:
        self._last: tuple[Health, tuple[Fault, ...]] | None = None
        self.known_faults: tuple[Fault, ...] = ()  # of the last verdict that was not unknown

    def recall(self, faults: tuple[Fault, ...]) -> None:
        """An earlier exporter has told of these."""
        if faults and self._last is None:
            self._last = (state_of(faults), faults)
            self.known_faults = faults

    def follow(self, address: str, verdict: Verdict, time: float) -> Event | None:
        last = self._last
        state, faults, why = verdict.state, verdict.faults, verdict.why
        if last == (state, faults) or (last is None and state is Health.UNKNOWN) or verdict.is_changing:
            return None
        self._last = (state, faults)
        before = self.known_faults
        if state is not Health.UNKNOWN:
            self.known_faults = faults
        if last is None and not faults:
            return None
        message = f"{address} is {state}" + (f": {', '.join(faults)}" if faults else "") + (f" ({why})" if why else "")
        return with_verdict(new_event(time, address, EventKind.VERDICT, message), verdict)._replace(
            faults_before=before
        )


def with_verdict(event: Event, verdict: Verdict) -> Event:
    return event._replace(state=verdict.state, faults=verdict.faults, why=verdict.why, action=verdict.action)
