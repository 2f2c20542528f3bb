"""The memory of the whole pod while its clients do their worst: read a full store, or scrape and never read."""

import contextlib
import json
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import MIB, Row, Scraper, descendants, memory_alone
from benchmarks.node import as_in_the_chart, busy_node, is_full
from exporter.events import EventKind, new_event
from exporter.jobs import GpuUse, Job
from exporter.kernel.machine import this_machine
from exporter.ledger import MOST_PAYERS, Amounts, Payer, Sheet
from exporter.model import Workload
from exporter.months import Month, month_at
from exporter.outputs.negotiation import FORMATS
from exporter.store import job_table
from exporter.store.books import Books, LastWord
from exporter.store.database import Owner, Store
from exporter.store.query import JobQuery
from exporter.store.saved_state import SavedNode
from tests.support.exporter import COMMAND, ROOT, Exporter, environment

GPUS = [f"0000:{0x13 + 0x10 * card:02x}:00.0" for card in range(8)]
NODE = "bench"
_LIMIT = 256  # MiB, the chart's
_STALLED = 16


def _job(number: int, chance: random.Random) -> Job:
    """Each figure differs, so that the records compress no better than real ones."""

    def use() -> GpuUse:
        seconds, busy, joules, cost, cycles, throttled = (chance.uniform(100, 1e5) for _ in range(6))
        return GpuUse(
            "Intel(R) Data Center GPU Max 1550", seconds, seconds, 0.0, busy, seconds, 400 * joules, cost,
            chance.getrandbits(36), None, 128 << 30, 1600 * cycles, seconds,
            {"any": throttled, "sustained_power": throttled}, {"corrected cache": chance.randrange(9)}, 0, 0,
        )  # fmt: skip

    end = time.time() - 86400 + number
    workload = Workload(f"team-{number % 10}", f"train-{number}-{chance.getrandbits(20):x}", "main")
    name, uid = (f"{chance.getrandbits(bits):x}" for bits in (64, 128))
    return Job(name, workload, end - 3600, end, True, uid=uid, gpus={address: use() for address in GPUS})


def _stored_jobs(folder: str) -> int:
    """Fewer as time goes on, since the exporter's own jobs push the oldest out of a full store."""
    with contextlib.closing(Store(folder)) as store:
        return len(store.ended_job_places(JobQuery(limit=job_table.MOST_JOBS)))


def fill(folder: str) -> None:
    """With more jobs of 8 GPUs and more events than it keeps."""
    chance = random.Random(0)
    made = job_table.MOST_BYTES // 3000
    boot = this_machine("/sys", "/proc").boot

    def hang() -> Any:
        readings = tuple({"time": time.time(), "power_watts": chance.random()} for _ in range(15))
        lines = tuple(f"i915 {GPUS[0]}: GPU HANG: ecode {chance.randbytes(40).hex()}" for _ in range(12))
        return new_event(time.time(), GPUS[0], EventKind.HANG, "a hang")._replace(lines=lines, readings=readings)

    with contextlib.closing(Store(folder, create=True)) as store:
        store.save(Owner(NODE, "", False), boot, SavedNode(), [hang() for _ in range(8000)])
        store.save_books(boot, [_job(number, chance) for number in range(made)], Books())
    if _stored_jobs(folder) == made:
        raise ValueError("the store is not full")


def _peak(pids: Callable[[], list[int]], work: Callable[[], object]) -> float:
    """The most MiB of distinct pages that those processes have during the work, looked at as often as can be."""
    peaks = []
    done = threading.Event()

    def watch() -> None:
        while not done.is_set():
            with contextlib.suppress(OSError):  # a process has ended meanwhile
                peaks.append(memory_alone(pids()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(peaks) / MIB


def _peak_with_command(
    pod: int, prefix: list[str], arguments: list[str], mark: bytes, least: Callable[[], int]
) -> float:
    """The command has to print the mark that many times."""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen([*prefix, *COMMAND, *arguments], stdout=output, env=environment(), cwd=ROOT) as command,
    ):
        peak = _peak(lambda: _ours(descendants(pod) + descendants(command.pid)), command.wait)
        output.seek(0)
        if command.returncode or sum(line.count(mark) for line in output) < least():
            raise ValueError(f"{arguments} has not given every record")
    return peak


def _ours(pids: list[int]) -> list[int]:
    """Without the rig's wrappers."""
    words = {pid: Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in pids}
    return [
        pid for pid, each in words.items() if "-m" in each[:4] and each[each.index("-m") + 1].startswith("exporter")
    ]


def _store_rows(repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, busy_node("max1550") as (rig, kubelet):
        fill(folder)
        jobs = partial(_stored_jobs, folder)
        state = f"--state.directory={folder}"
        with as_in_the_chart(rig, kubelet, state, f"--node-name={NODE}") as exporter:
            exporter.until(is_full)
            pod = exporter.process.pid
            local = f"--web.listen-address=127.0.0.1:{exporter.port}"
            page = partial(exporter.get, "/api/v1/jobs?limit=10000", timeout=60)
            peaks = [_peak(lambda: _ours(descendants(pod)), page) for _ in range(repeats)]
            yield Row("The pod, with a page of 10,000 jobs of 8 GPUs", peaks, "MiB", 160, f"{jobs()} are stored")
            cases: list[tuple[list[str], bytes, Callable[[], int]]]
            cases = [(["jobs", f"--format={style}"], b"team-", jobs) for style in ("table", "json", "csv")]
            cases += [(["history", flag], b"a hang", lambda: 5000) for flag in ("--details", "--format=json")]
            for arguments, mark, least in cases:
                for source, name in ((local, "the exporter"), (state, "the store")):
                    whole = [*arguments, "--limit=all", source]
                    peaks = [_peak_with_command(pod, [], whole, mark, least) for _ in range(repeats)]
                    yield Row(f"The pod, with {' '.join(arguments)} of all, from {name}", peaks, "MiB", 160)
            bundle = ["bundle", "--output=-", "--path.kmsg=", local]
            peaks = [_peak_with_command(pod, rig.prefix(), bundle, b"\x1f\x8b", lambda: 1) for _ in range(repeats)]
            yield Row("The pod, with bundle", peaks, "MiB", 160)


def _stall(port: int, formats: list[str]) -> None:
    """Scrapers ask for an answer that is not compressed, a third of a second apart, and read none of it."""
    with contextlib.ExitStack() as connections:
        for number in range(_STALLED):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            connection.sendall(f"GET /metrics HTTP/1.1\r\nAccept: {formats[number % len(formats)]}\r\n\r\n".encode())
            time.sleep(0.33)
        Scraper(port).scrape()
        time.sleep(3)


def _scraper_rows(repeats: int) -> Iterator[Row]:
    pods = [{"namespace": f"team-{n}", "name": f"pod-{n}", "gpus": n % 64, "load": 0.003} for n in range(2000)]
    with tempfile.TemporaryDirectory() as folder:
        (scenario := Path(folder, "node.yaml")).write_text(json.dumps({"node": "max1550x64", "pods": pods}))
        flags = "--web.user=65533", f"--state.directory={folder}", "--billing.gpu-hour=1", "--billing.kwh=0.25"
        with Exporter("--simulate", scenario, *flags) as exporter:
            exporter.until(lambda series: len(series.find("hw_gpu_workload_idle_cost_total")) == len(pods), timeout=90)
            size = f"an answer has {len(exporter.get('/metrics')[2]) / MIB:.0f} MiB"
            for formats, name in ((FORMATS[:1], "one format"), (FORMATS, "every format")):
                stall = partial(_stall, exporter.port, list(formats))
                peaks = [_peak(lambda: descendants(exporter.process.pid), stall) for _ in range(repeats)]
                yield Row(f"64 GPUs, 2,000 pods, {_STALLED} stalled scrapers, {name}", peaks, "MiB", _LIMIT, size)


def _ledger_rows(repeats: int) -> Iterator[Row]:
    def sheet(month: Month) -> Sheet:
        names = (f"ci-pipeline-{number:032x}" for number in range(MOST_PAYERS))
        rows = {Payer(name, "", "a-team", "Intel(R) Data Center GPU Max 1550"): Amounts(*[1 / 3] * 7) for name in names}
        return Sheet("0123456789abcdef", *month, rows=rows)

    month, boot = month_at(time.time(), "UTC"), this_machine("/sys", "/proc").boot
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Store(folder, create=True)) as store:
            store.save(Owner(NODE, "", True), boot, SavedNode(), [])
            word = LastWord("0123456789abcdef", time.monotonic(), time.time())
            store.save_books(boot, [], Books(word, (), [sheet(month), sheet(month.previous)]))
        flags = "--web.user=65533", f"--state.directory={folder}", f"--node-name={NODE}", "--billing.gpu-hour=1"
        with Exporter("--simulate=max1550x8", *flags) as exporter:
            exporter.until(lambda series: len(series.find("hw_gpu_bill_cost")) > 2 * MOST_PAYERS, timeout=90)
            bill = ["bill", "--format=json", f"--url={exporter.url}"]
            peaks = [
                _peak_with_command(exporter.process.pid, [], bill, b"ci-pipeline", lambda: MOST_PAYERS)
                for _ in range(repeats)
            ]
            alone = f"{memory_alone(descendants(exporter.process.pid)) / MIB:.0f} MiB without the command"
            yield Row("The pod, with two full months in its ledger, and bill", peaks, "MiB", _LIMIT, alone)


def rows(repeats: int) -> Iterator[Row]:
    yield from _store_rows(repeats)
    yield from _ledger_rows(repeats)
    yield from _scraper_rows(repeats)
