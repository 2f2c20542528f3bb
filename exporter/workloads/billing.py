"""Charges one sample of the whole node, to the accounts and to the jobs' records."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exporter.config.prices import hour_price
from exporter.config.settings import Settings
from exporter.events import EventKind
from exporter.evidence.tenants import Tenants
from exporter.evidence.values import GpuEvidence, NodeEvidence
from exporter.families import errors, frequency, throttle
from exporter.jobs import Job
from exporter.model import Blame, Verdict
from exporter.readings.series import Values
from exporter.workloads.attribution import Attribution
from exporter.workloads.charges import Prices
from exporter.workloads.job_book import GpuSample, JobBook

log = logging.getLogger(__name__)

_GPU_CLOCK = (frequency.FREQUENCY.labels[0], "gpu")


class Bill(NamedTuple):
    """What one sample has been charged to."""

    values: Values  # the series of workloads and namespaces, and of what is unallocated
    blames: Mapping[str, Sequence[Blame]]  # by address, one for each of the GPU's incidents
    ended: list[Job]
    running: list[Job] | None  # None while no records are kept


def _gpu_sample(gpu: GpuEvidence, verdict: Verdict, node: NodeEvidence, *, can_blame: bool) -> GpuSample:
    readings = gpu.readings
    clocks = readings.live(frequency.FREQUENCY, node.moment.now).items()
    awake = [hertz for labels, hertz in clocks if labels[0] == _GPU_CLOCK and hertz]
    throttled = {labels[0][1]: seconds for labels, seconds in gpu.throttled.items()}
    counts = {" ".join(value for _, value in labels): count for labels, count in gpu.errors.items()}
    return GpuSample(
        address=gpu.symptoms.card.address,
        model=gpu.info.get("hw.model", ""),
        memory_bytes=gpu.memory_bytes,
        verdict=verdict,
        hertz=sum(awake) / len(awake) if awake else None,
        throttled=throttled if readings.cells(throttle.TIME) else None,
        errors=counts if readings.cells(errors.ERRORS) else None,
        hangs=sum(each.kind is EventKind.HANG for each in gpu.symptoms.incidents) if node.reads_log else None,
        can_blame=can_blame,
    )


class Billing:
    """Keeps the accounts and the running jobs' records from sample to sample."""

    def __init__(self, settings: Settings, tenants: Tenants, *, reads_gpus: bool, sees_host_pids: bool) -> None:
        self._settings = settings
        self._reads_gpus = reads_gpus
        self._sees_host_pids = sees_host_pids
        self._attribution = Attribution(tenants)
        self._book = JobBook(settings.interval)
        self._prices: dict[str, tuple[object, Prices]] = {}  # by address, with the description that they are for

    def charge(self, node: NodeEvidence, verdicts: Mapping[str, Verdict]) -> Bill:
        attribution, book, moment = self._attribution, self._book, node.moment
        can_blame = node.reads_log and self._sees_host_pids
        keeps_jobs = self._reads_gpus and node.knows_past
        if node.vacant_until:
            attribution.pass_vacant_time(node.vacant_until)
        book.recall(node.left_running, moment.now, has_rebooted=node.has_rebooted)
        blames = {address: [Blame()] * len(gpu.symptoms.incidents) for address, gpu in node.gpus.items()}
        for address, gpu in node.read_gpus.items():
            verdict = verdicts[address]
            prices = self._prices_of(address, gpu, verdict)
            charges = attribution.settle(
                gpu, verdict if self._reads_gpus else None, prices, moment, can_blame=can_blame
            )
            if keeps_jobs:
                book.note(_gpu_sample(gpu, verdict, node, can_blame=can_blame), charges, gpu.holders, moment)
            incidents = gpu.symptoms.incidents
            blames[address] = [attribution.blame(address, incident) for incident in incidents]
            for incident, (culprit, _) in zip(incidents, blames[address], strict=True):
                if culprit and incident.kind in (EventKind.HANG, EventKind.CULPRIT):
                    attribution.charge_hang(address, culprit, moment)
                    book.blame(address, culprit)
        values = attribution.publish(moment)
        if not keeps_jobs:
            return Bill(values, blames, [], None)
        return Bill(values, blames, book.close_sample(moment.now, knows_holders=node.knows_holders), book.running())

    def _prices_of(self, address: str, gpu: GpuEvidence, verdict: Verdict) -> Prices:
        known = self._prices.get(address)
        if known is None or known[0] is not gpu.info:
            listed = self._settings.billing_gpu_hour
            prices = Prices(hour_price(listed, gpu.info), self._settings.billing_kwh)
            if listed and prices.hour is None and verdict.is_settled:
                log.warning("billing.gpu-hour has no price for %s, so its time costs nothing", address)
            known = self._prices[address] = (verdict.is_settled and gpu.info, prices)
        return known[1]
