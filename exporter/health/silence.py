"""Decides how much it means that a GPU is unresponsive. That is the one failure which may pass, or be our own."""

from collections.abc import Sequence

from exporter.model import Fault, GpuView, Health, Silence

LASTING_SECONDS = 120.0


class Silences:
    """Times the silence of each of a node's GPUs."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def follow(self, gpus: Sequence[GpuView], now: float) -> dict[str, Silence]:
        """
        The silence of each unresponsive GPU. The views have those of the last sample.

        One that has lasted stays so. The others are not timed while several are silent and no GPU answers, so that a
        GPU which is the last to recover from that gets its two minutes afresh.
        """
        silent = [gpu for gpu in gpus if Fault.UNRESPONSIVE in gpu.faults]
        lasting = {gpu.address: Silence.LASTING for gpu in silent if gpu.silence is Silence.LASTING}
        recent = [gpu for gpu in silent if gpu.address not in lasting]
        if sum(not gpu.parent for gpu in recent) > 1 and not any(map(_answers, gpus)):
            self._since = {}
            return lasting | {gpu.address: Silence.NODE_WIDE for gpu in recent}
        self._since = {gpu.address: self._since.get(gpu.address, now) for gpu in recent}
        return lasting | {
            address: Silence.LASTING if now - since >= LASTING_SECONDS else Silence.BRIEF
            for address, since in self._since.items()
        }


def _answers(gpu: GpuView) -> bool:
    return not gpu.parent and gpu.state in (Health.OK, Health.DEGRADED)


def has_failed_for_good(gpu: GpuView) -> bool:
    """No other failure than silence ends without a repair."""
    return gpu.state is Health.FAILED and (Fault.UNRESPONSIVE not in gpu.faults or gpu.silence is Silence.LASTING)
