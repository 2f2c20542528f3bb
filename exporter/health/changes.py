"""Turns a GPU's verdicts, one for each sample, into an event for each change."""

from exporter.events import Event, EventKind, new_event
from exporter.model import Fault, GpuView, Health


class VerdictChanges:
    """Follows one GPU. Its first verdict is no change unless it has a fault."""

    def __init__(self) -> None:
        self._last: tuple[Health, tuple[Fault, ...]] | None = None
        self.known_faults: tuple[Fault, ...] = ()  # of the last verdict that was not unknown

    def recall(self, state: Health, faults: tuple[Fault, ...]) -> None:
        """An earlier exporter has told of these."""
        if faults and self._last is None:
            self._last = (state, faults)
            self.known_faults = faults

    def follow(self, gpu: GpuView, time: float) -> Event | None:
        last = self._last
        if last == (gpu.state, gpu.faults) or (last is None and gpu.state is Health.UNKNOWN):
            return None
        self._last = (gpu.state, gpu.faults)
        before = self.known_faults
        if gpu.state is not Health.UNKNOWN:
            self.known_faults = gpu.faults
        if last is None and not gpu.faults:
            return None
        message = f"{gpu.address} is {gpu.state}" + (f": {', '.join(gpu.faults)}" if gpu.faults else "")
        event = new_event(time, gpu.address, EventKind.VERDICT, message + (f" ({gpu.why})" if gpu.why else ""))
        return with_verdict(event, gpu)._replace(faults_before=before)


def with_verdict(event: Event, gpu: GpuView) -> Event:
    return event._replace(state=gpu.state, faults=gpu.faults, why=gpu.why, action=gpu.action)
