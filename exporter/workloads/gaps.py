"""What a job pays for a time that nobody watched, if it was there before and after."""

from exporter.jobs import GpuUse
from exporter.workloads.charges import Charge, Prices
from exporter.workloads.usage import Use

LONGEST_ESTIMATE = 120.0  # seconds


def charge_for_gap(before: GpuUse, seconds: float, share_after: float, prices: Prices, *, has_failed: bool) -> Charge:
    """
    It has held the lesser of its two shares, so that sharers never pay for more than one GPU.

    In a short gap it has worked and drawn power at its own mean rates. In a longer one those are unknown.
    """
    share = min(before.share or 0.0, share_after)
    held = share * seconds
    joules = use = busy_of = idle = None
    if seconds <= LONGEST_ESTIMATE and before.seconds:
        part = seconds / before.seconds
        joules = before.joules and before.joules * part
        if before.busy is not None:
            use, busy_of = Use({}, None, busiest=before.busy * part), before.busy_of * part
            idle = 0.0 if has_failed else max(min(busy_of, held) - use.general, 0.0)
    cost = prices.of(0.0, 0.0) if has_failed else prices.of(held, joules or 0.0)
    return Charge(seconds, share, held, held * has_failed, idle, joules, use, busy_of, cost, prices.of_time(idle))
