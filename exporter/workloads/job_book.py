"""Keeps the record of each running job, and decides when one has ended."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from exporter.clock import Moment
from exporter.events import new_id
from exporter.jobs import GpuUse, Job
from exporter.kubernetes.owners import owner_of
from exporter.model import POD_UID, TEAM, Health, Labels, Verdict, Workload
from exporter.workloads.charges import Charge
from exporter.workloads.usage import OTHER

log = logging.getLogger(__name__)

MOST_JOBS = 2000
LONGEST_ESTIMATE = 120.0  # a gap up to this long is filled in at the job's own mean rates
_HOLDER_GRACE = 2.5  # intervals, in which the fault or the hang that ended it can still show
_USER_GRACE = 24  # intervals; a Slurm job closes the GPU between its steps


class GpuSample(NamedTuple):
    """What one sample of one GPU has shown, for all of its jobs alike. What is unknown is None."""

    address: str
    model: str
    memory_bytes: int
    verdict: Verdict
    hertz: float | None  # the mean of the tiles that are awake
    throttled: Mapping[str, float] | None
    errors: Mapping[str, float] | None
    hangs: int | None
    can_blame: bool


def _plus(total: float | None, more: float | None) -> float | None:
    return total if more is None else (total or 0.0) + more


def _peak(peak: int | None, value: int | None) -> int | None:
    return peak if value is None else max(peak or 0, value)


def _merged(totals: Mapping[str, float] | None, more: Mapping[str, float] | None) -> Mapping[str, float] | None:
    if not more:
        return more if totals is None else totals
    return {**(totals or {}), **{name: (totals or {}).get(name, 0.0) + value for name, value in more.items()}}


def _with_trouble(use: GpuUse, sample: GpuSample) -> GpuUse:
    faults = sample.verdict.faults_for_holders
    return use._replace(
        errors=_merged(use.errors, sample.errors),
        gpu_hangs=use.gpu_hangs if sample.hangs is None else (use.gpu_hangs or 0) + sample.hangs,
        hangs=0 if use.hangs is None and sample.can_blame else use.hangs,
        faults=tuple(dict.fromkeys((*use.faults, *faults))),
        faults_at_end=faults,
    )


def _knows_more(sample: GpuSample, use: GpuUse) -> bool:
    """Whether the sample turns something unknown into a 0."""
    return (
        (use.errors is None and sample.errors is not None)
        or (use.gpu_hangs is None and sample.hangs is not None)
        or (use.hangs is None and sample.can_blame)
    )


def _with_charge(use: GpuUse, charge: Charge, sample: GpuSample) -> GpuUse:
    own = charge.use
    busy = own.general if own and charge.busy_of is not None else None
    clock_seconds = charge.seconds if sample.hertz and busy != 0 else 0.0  # an idle GPU's clock says nothing
    return use._replace(
        model=sample.model or use.model,
        seconds=use.seconds + charge.seconds,
        held=use.held + (charge.held or 0.0),
        failed=use.failed + charge.failed,
        busy=_plus(use.busy, busy),
        busy_of=use.busy_of + (charge.busy_of or 0.0),
        joules=_plus(use.joules, charge.joules),
        cost=_plus(use.cost, charge.cost),
        peak_memory=_peak(use.peak_memory, own.memory if own else None),
        peak_host_memory=_peak(use.peak_host_memory, own.host_memory if own else None),
        memory_size=sample.memory_bytes or use.memory_size,
        megacycles=use.megacycles + clock_seconds * (sample.hertz or 0.0) / 1e6,
        clock_seconds=use.clock_seconds + clock_seconds,
        throttled=_merged(use.throttled, sample.throttled),
    )


def _across_gap(use: GpuUse, seconds: float) -> GpuUse:
    """The job was there before and after, so it held the GPU meanwhile."""
    if not use.seconds:
        return use
    growth = 1 + seconds / use.seconds
    use = use._replace(seconds=use.seconds * growth, held=use.held * growth, failed=use.failed * growth)
    if seconds > LONGEST_ESTIMATE:
        return use
    busy, joules, cost = (value and value * growth for value in (use.busy, use.joules, use.cost))
    return use._replace(busy=busy, busy_of=use.busy_of * growth, joules=joules, cost=cost)


class _Running:
    """One job that has not ended."""

    __slots__ = ("gpus", "is_holder", "is_recalled", "job", "labels", "seen", "seen_at")

    def __init__(self, job: Job, now: float, *, is_recalled: bool = False) -> None:
        self.job = job  # but for its GPUs, and when it was seen
        self.gpus = dict(job.gpus)
        self.seen = job.seen
        self.seen_at = now  # the same by the monotonic clock, or when it was last given the benefit of the doubt
        self.is_recalled = is_recalled  # and not seen since
        self.is_holder = bool(job.workload.pod)
        self.labels: Labels = ()

    def record(self, *, has_ended: bool = False) -> Job:
        return self.job._replace(seen=self.seen, has_ended=has_ended, gpus=dict(self.gpus))

    def mark_partial(self) -> None:
        if not self.job.partial:
            self.job = self.job._replace(partial=True)


class JobBook:
    """In each sample, call `note` for each GPU and then `close_sample`."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._running: dict[Workload, _Running] = {}
        self._present: dict[str, Iterable[Workload]] = {}  # by GPU, in its last sample
        self._ended: list[Job] = []
        self._clear_looks = 0  # samples in a row in which every job could have been seen

    def running(self) -> list[Job]:
        return [each.record() for each in self._running.values()]

    def recall(self, jobs: Iterable[Job], now: float, *, has_rebooted: bool) -> None:
        """Those that an earlier exporter left running."""
        for job in jobs:
            running = _Running(job._replace(partial=True), now, is_recalled=True)
            if has_rebooted or job.workload in self._running:
                self._ended.append(running.record(has_ended=True))
            else:
                self._running[job.workload] = running

    def note(
        self, sample: GpuSample, charges: Mapping[Workload, Charge], holders: Mapping[Workload, Labels], moment: Moment
    ) -> None:
        address, verdict, now = sample.address, sample.verdict, moment.now
        wall = now + moment.offset
        is_troubled = bool(verdict.faults_for_holders or sample.errors or sample.hangs)
        for workload in self._present.get(address, ()):
            left = self._running.get(workload) if is_troubled and workload not in charges else None
            if left and address in left.gpus:  # the trouble may be what ended it
                left.gpus[address] = _with_trouble(left.gpus[address], sample)
        self._present[address] = charges
        for workload, charge in charges.items():
            if workload == OTHER:
                continue
            if not (running := self._find(workload, holders.get(workload), wall - charge.seconds, now)):
                continue
            running.seen, running.seen_at, running.is_holder = wall, now, workload in holders
            use = _with_charge(running.gpus.get(address) or GpuUse(), charge, sample)
            if is_troubled or use.faults_at_end or _knows_more(sample, use):
                use = _with_trouble(use, sample)
            running.gpus[address] = use
            if verdict.state is Health.UNKNOWN and not (verdict.is_up or verdict.stops_work):
                running.mark_partial()

    def _find(self, workload: Workload, labels: Labels | None, since: float, now: float) -> _Running | None:
        running = self._running.get(workload)
        facts = dict(labels) if labels and not (running and labels == running.labels) else {}
        if running and running.job.uid and facts.get(POD_UID, running.job.uid) != running.job.uid:
            self._end(workload)  # another pod has its name
            running = None
        if running is None:
            if len(self._running) >= MOST_JOBS:
                log.warning("more than %d jobs run: the rest get no record", MOST_JOBS)
                return None
            job = Job(new_id(), workload, since, since, partial=self._clear_looks < 2)
            running = self._running[workload] = _Running(job, now)
        elif running.is_recalled:
            running.is_recalled = False
            gap = max(since - running.seen, 0.0)
            running.job = running.job._replace(missed_seconds=running.job.missed_seconds + gap)
            running.gpus = {address: _across_gap(use, gap) for address, use in running.gpus.items()}
        if labels and facts:
            running.labels = labels
            job = running.job
            uid, team = facts.get(POD_UID, job.uid), facts.get(TEAM, job.team)
            running.job = job._replace(uid=uid, owner=owner_of(labels) or job.owner, team=team)
        return running

    def blame(self, address: str, workload: Workload) -> None:
        """The kernel has blamed it for a hang."""
        if (running := self._running.get(workload)) and (use := running.gpus.get(address)):
            running.gpus[address] = use._replace(hangs=(use.hangs or 0) + 1)

    def _end(self, workload: Workload) -> None:
        self._ended.append(self._running.pop(workload).record(has_ended=True))

    def close_sample(self, now: float, *, knows_holders: bool) -> list[Job]:
        """The jobs that have ended. While the kubelet is silent, no pod has."""
        self._clear_looks = self._clear_looks + 1 if knows_holders else 0
        for workload, running in list(self._running.items()):
            if not knows_holders and workload.pod:
                running.mark_partial()
                running.seen_at = now
            elif now - running.seen_at > self._interval * (_HOLDER_GRACE if running.is_holder else _USER_GRACE):
                self._end(workload)
        ended = self._ended
        self._ended = []
        return ended
