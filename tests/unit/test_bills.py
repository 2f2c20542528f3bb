"""Bills add up to the meter, the right workload pays, and the jobs' records say the same."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from exporter.cli import build_parser
from exporter.config import prices, sources
from exporter.evidence.tenants import Tenants
from exporter.jobs import packed, unpacked
from exporter.kubernetes.podresources import Allocation
from exporter.model import Card, Fault, Workload
from exporter.store.books import Takeover
from exporter.workloads import metrics
from tests.support.bills import WATTS, Node, workload
from tests.support.readings import ADDRESS, INTERVAL, select


def test_a_sole_holder_gets_the_mean_of_its_gpu_s_tiles_where_clients_can_t_be_seen():
    node = Node()
    node.step("a")
    for _ in range(720):
        node.step("a", gpu_busy=(0.75, 0.25))
    assert node.bill("a", metrics.HELD_TIME, metrics.BUSY_TIME, metrics.IDLE_TIME) == [3600, 1800, 1800]
    assert node.bill("a", metrics.COST, metrics.IDLE_COST) == [3600 + 360, 1800]
    assert (select(node.values, metrics.UTILIZATION), select(node.values, metrics.MEMORY)) == ([0.5], [2000])


@pytest.mark.parametrize(("holders", "gpu_busy"), [("ab", [0.5]), ("a", None)], ids=["shared", "unread"])
def test_use_that_is_unknown_is_neither_busy_nor_idle(holders, gpu_busy):
    node = Node()
    for _ in range(3):
        node.step(holders, gpu_busy=gpu_busy)
    assert {series.metric for series in node.values}.isdisjoint((metrics.BUSY_TIME, metrics.IDLE_TIME))


@pytest.mark.parametrize("earlier", ["", "b"])
def test_a_new_pod_after_a_gap_pays_for_one_interval(earlier):
    node = Node()
    node.step(earlier)
    node.step("a" + earlier, seconds=42, gpu_busy=[1])
    share = INTERVAL / len("a" + earlier)
    assert node.bill("a", metrics.HELD_TIME, metrics.ENERGY) == [share, WATTS * share]
    rest = (metrics.HELD_TIME, metrics.ENERGY) if earlier else (metrics.UNALLOCATED_TIME, metrics.UNALLOCATED_ENERGY)
    assert node.bill(earlier, *rest) == [42 - share, WATTS * (42 - share)]
    assert node.totals[metrics.BUSY_TIME, "a"] == pytest.approx(0 if earlier else INTERVAL)


def test_a_holder_that_a_silent_watch_has_not_named_is_billed_all_the_same():
    node = Node(named="")
    for _ in range(41):
        node.step("a", {"a": 0.5})
    assert node.bill("a", metrics.ENERGY) == [200 * WATTS]
    assert select(node.values, metrics.UTILIZATION, pod="a", task="general") == [0.5]


def test_a_container_is_no_stranger_until_a_new_list_lacks_it():
    node = Node()
    node.directory.look_for = lambda name: False
    for _ in range(41):
        node.step("a", {"restarted": 0.5})
    assert node.bill("a", metrics.ENERGY) == [200 * WATTS]


def test_time_on_a_gpu_that_was_unplugged_is_failed_and_free_and_never_idle():
    node = Node()
    for _ in range(3):
        node.step("a", {"a": 1})
    for holders in ("a", "a", "a", "", ""):
        node.step(holders, fault=Fault.GONE)
    assert node.bill("a", metrics.HELD_TIME, metrics.FAILED_TIME, metrics.IDLE_TIME, metrics.COST) == [25, 15, 0, 11]
    assert node.bill("", metrics.NAMESPACE_FAILED_TIME, metrics.UNALLOCATED_TIME) == [15, 0]


def test_a_slurm_job_holds_the_gpu_that_it_has_open():
    node = Node()
    for busy in ({}, {"job:7": 0}, {"job:7": 1, "": 0}, None, {}):
        node.step("", busy, read=busy is not None)
    assert node.bill("job:7", metrics.HELD_TIME, metrics.IDLE_TIME) == [15, 5]
    assert node.bill("", metrics.UNALLOCATED_TIME) == [5]


@pytest.mark.parametrize("seed", range(40))
def test_the_sums_hold_and_the_records_agree_with_the_counters(seed):
    dice = random.Random(seed)
    counters, records, holders, clients, takeover, now = Counter(), [], set(), set(), None, 0.0
    for _ in range(3):
        node = Node(named="abc"[: dice.randint(0, 3)], now=now, takeover=takeover)
        sees_clients, fault, there, first_read, last_read = dice.random() < 0.7, None, 0.0, None, None
        for number in range(60):
            holders ^= {pod for pod in "abc" if dice.random() < 0.1}
            clients ^= {name for name in (*"abc", "stranger", "job:1", "job:2", "") if dice.random() < 0.1}
            fault = dice.choice((None, None, Fault.WEDGED, Fault.GONE)) if dice.random() < 0.1 else fault
            seconds = dice.choice((INTERVAL,) * 9 + (dice.uniform(3, 60),))
            read = dice.random() < 0.9
            busy = {name: dice.choice((0, dice.random())) for name in sorted(clients)} if sees_clients else None
            node.step(sorted(holders), busy, seconds=seconds, read=read, fault=fault, gpu_busy=[dice.random()])
            if number:
                held = node.total(metrics.HELD_TIME) + node.total(metrics.UNALLOCATED_TIME)
                if fault is Fault.GONE:  # only its holders' time goes on
                    assert there - 1e-6 <= held <= there + seconds + 1e-6
                there = held if fault is Fault.GONE else there + seconds
                assert held == pytest.approx(there)
            if read and not fault:
                first_read, last_read = node.now if first_read is None else first_read, node.now
                energy = node.total(metrics.ENERGY) + node.total(metrics.UNALLOCATED_ENERGY)
                assert energy == pytest.approx(WATTS * (last_read - first_read))
        counters.update(node.totals)
        jobs = node.ended + node.running
        records += [job for job in jobs if job.has_ended]
        left_running = [unpacked(packed(job)) for job in jobs if not job.has_ended]
        takeover = Takeover(node.books._replace(running=left_running, sheets=()))
        now = node.now + 200  # too long for an estimate
    records += left_running
    assert len({job.id for job in records}) == len(records) > 3
    for name in (*"abc", "job:1", "job:2"):
        own = [job for job in records if job.workload == workload(name)]
        for field, metric in (("busy", metrics.BUSY_TIME), ("joules", metrics.ENERGY)):
            total = sum(getattr(job.gpus[ADDRESS], field) or 0 for job in own)
            assert total == pytest.approx(counters[metric, name], abs=0.02)
        held = sum(job.gpus[ADDRESS].held for job in own)
        assert -0.02 <= held - counters[metrics.HELD_TIME, name] <= sum(job.missed_seconds for job in own) + 0.02
        cost = sum(job.gpus[ADDRESS].cost for job in own)
        assert -0.02 <= cost - counters[metrics.COST, name] <= held - counters[metrics.HELD_TIME, name] + 0.04
        assert all(job.partial for job in own if job.missed_seconds)


@pytest.mark.parametrize(
    ("pod", "cards", "claim", "is_tenant"),
    [
        ("intel-gpu-resource-driver/gpu-driver-xpumd-x7k2p", (3, 4), "admin", False),
        ("monitoring/intel-xpu-manager-x7k2p", (3, 4), "admin", False),
        ("ml/my-xpumd-1", (3,), "mine", True),
        ("ml/my-xpumd-1", (3, 4), "", True),
        ("ml/train", (3, 4), "all", True),
    ],
)
def test_a_monitor_s_claim_on_every_gpu_is_no_tenancy(pod, cards, claim, is_tenant):
    allocations = [Allocation(Workload(*pod.split("/"), "main"), f"0000:0{bus}:00.0", claim) for bus in cards]
    tenants = Tenants(SimpleNamespace(allocations=lambda: allocations), None, [], Workload(), "")
    present = [Card(f"0000:0{bus}:0{2 * (not bus)}.0", render="renderD128") for bus in (0, 3, 4)]
    assert bool(tenants.holders(present, ())) == is_tenant


@pytest.mark.parametrize(
    ("info", "price"),
    [
        ({"hw.model": "Intel(R) Arc(TM) Pro B60 Graphics"}, 0.4),
        ({"hw.model": "Intel(R) Arc(TM) Pro B600 Graphics"}, 1),
        ({"hw.model": "Intel(R) Data Center GPU Max 1550"}, 2.1),
        ({"hw.model": "Intel(R) Data Center GPU Max 1100"}, 1.5),
        ({"hw.model": "Intel(R) Data Center GPU Max 1550", "pci.device_id": "0x0bd6"}, 0),
        ({"pci.device_id": "0x0bd6"}, 0),
        ({"pci.device_id": "0xe211"}, None),  # the driver has not said yet that it is a B60
        ({"hw.parent": "0000:03:00.0", "pci.device_id": "0x0bd6"}, None),
    ],
)
def test_a_gpu_s_price(info, price):
    listed = prices.hour_prices(" arc pro b60 = .4, MAX  1550: 2.10; Max=1.5,\n0x0BD6=0, default=1,")
    assert prices.hour_price(listed, info) == price


@pytest.mark.parametrize(
    "text", ["B60=0,40", "0,40", "B60=$1", "B60=-1", "B60=nan", "B60", "B60=", "=1", "B60=1,b60=2"]
)
def test_a_price_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match=r"MODEL=PRICE|decimal point|two prices"):
        prices.hour_prices(text)


def test_prices_in_the_settings_file_may_be_a_map_as_in_the_chart(tmp_path):
    (tmp_path / "settings.yaml").write_text("billing:\n  gpu_hour:\n    B60: 0.4\n    Max 1550: 2\n")
    flags = build_parser("serve").parse_args([f"--config.file={tmp_path}/settings.yaml"])
    assert sources.gather(flags, {}, {}, None).billing_gpu_hour == (("b60", 0.4), ("max 1550", 2))
