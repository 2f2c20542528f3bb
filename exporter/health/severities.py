"""
Turns verdicts into what the health socket says of each GPU. Its clients act on that.

WARNING keeps new pods off a GPU under Intel's device plugin. CRITICAL does so under its DRA driver too, and evicts the
running ones. Both take anything less, UNKNOWN included, for a recovery, and keep their last state of a GPU that is
left out.
"""

from collections.abc import Collection, Sequence

from exporter.health.contact import LASTING_SECONDS
from exporter.health.faults import describe
from exporter.model import FAILURES, Advice, Fault, GpuView, Health, Severity, Silence

_SILENCES = {
    Silence.BRIEF: f" (not yet for {LASTING_SECONDS:g} s)",
    Silence.NODE_WIDE: " (no GPU of the node answers, so the driver or the exporter is suspected)",
}


def _is_unread(gpu: GpuView) -> bool:
    """A card that a virtual machine has is fit for that, unless a fault is remembered."""
    return gpu.verdict.state is Health.UNKNOWN and not (gpu.is_passed_through and gpu.verdict.is_settled)


class SocketSeverities:
    """Follows all of a node's GPUs, and remembers what it last said of each."""

    def __init__(self, withdraw: Collection[str]) -> None:
        """`withdraw` are the faults that may evict."""
        self._withdraw = withdraw
        self._said: dict[str, Advice] = {}

    def advise(self, gpus: Sequence[GpuView]) -> tuple[Advice, ...]:
        views = {gpu.address: gpu for gpu in gpus}
        for address, last in self._said.items():  # virtual functions leave sysfs with their GPU
            if (parent := views.get(last.gpu.parent)) and Fault.GONE in parent.verdict.faults:
                views.setdefault(address, last.gpu)
        advised = (self._advise(gpu, views.get(gpu.parent)) for _, gpu in sorted(views.items()))
        self._said = {advice.gpu.address: advice for advice in advised if advice}
        return tuple(self._said.values())

    def _advise(self, gpu: GpuView, parent: GpuView | None) -> Advice | None:
        views = (parent, gpu) if parent else (gpu,)
        advice = self._from_verdicts(gpu, views)
        if (last := self._said.get(gpu.address)) is None:
            # An earlier exporter may have withdrawn it, and a first word that is too hasty would give it back.
            is_sure = advice.severity is not Severity.UNKNOWN and all(view.verdict.is_settled for view in views)
            return advice if is_sure or advice.severity >= Severity.CRITICAL else None
        is_unread = any(map(_is_unread, views))
        is_silent = any(Fault.UNRESPONSIVE in view.verdict.faults for view in views)
        if (is_unread or is_silent) and last.severity >= Severity.WARNING and advice.severity < last.severity:
            # Nothing shows a recovery.
            return advice._replace(severity=last.severity) if advice.reason == last.reason else last._replace(gpu=gpu)
        return advice

    def _from_verdicts(self, gpu: GpuView, views: Sequence[GpuView]) -> Advice:
        verdicts = [view.verdict for view in views]
        if faults := [(self._severity(fault, each.silence), fault) for each in verdicts for fault in each.faults]:
            severity, reason = max(faults, key=lambda each: each[0])
            unwell = ((view.address, view.verdict) for view in views if view.verdict.faults)
            message = "; ".join(describe(name, each) + _SILENCES.get(each.silence, "") for name, each in unwell)
            return Advice(gpu, severity, reason, message)
        if unread := list(filter(_is_unread, views)):
            return Advice(gpu, Severity.UNKNOWN, Health.UNKNOWN, unread[0].verdict.why)
        return Advice(gpu, Severity.OK, Health.OK, gpu.verdict.why if gpu.is_passed_through else "")

    def _severity(self, fault: Fault, silence: Silence) -> Severity:
        if fault is Fault.UNRESPONSIVE:
            if silence is Silence.NODE_WIDE:
                return Severity.UNKNOWN
            return Severity.CRITICAL if silence is Silence.LASTING and fault in self._withdraw else Severity.WARNING
        if fault not in self._withdraw:
            return Severity.WARNING
        return Severity.FAILED if fault in FAILURES else Severity.CRITICAL
