"""What one workload pays for. The GPU draws 100 W, a sample lasts 5 s, and a second and 1,000 J cost 1 each."""

import pytest

from exporter.events import EventKind
from exporter.evidence.holds import Hold
from exporter.evidence.incidents import Incident
from exporter.evidence.tenants import SidecarTenants
from exporter.families import device, engines, errors, frequency, memory, power, throttle
from exporter.families.base import OwnerUsage
from exporter.jobs import GpuUse
from exporter.kernel.gpu_lines import GpuLine
from exporter.kernel.machine import LivingProcess
from exporter.model import Fault, Health, Need, State, Status, Verdict
from exporter.store.books import Takeover
from exporter.workloads import metrics
from exporter.workloads.metrics import BUSY_TIME, COST, ENERGY, FAILED_TIME, HELD_TIME, IDLE_COST, IDLE_TIME
from tests.support.bills import Node, workload
from tests.support.readings import ADDRESS, EPOCH, INTERVAL, at, select

ALL = (HELD_TIME, BUSY_TIME, IDLE_TIME, FAILED_TIME, ENERGY, COST, IDLE_COST)
NAMESPACE = [metrics.NAMESPACE_HELD_TIME, metrics.NAMESPACE_BUSY_TIME, metrics.NAMESPACE_IDLE_TIME]
NAMESPACE += [
    metrics.NAMESPACE_FAILED_TIME,
    metrics.NAMESPACE_ENERGY,
    metrics.NAMESPACE_COST,
    metrics.NAMESPACE_IDLE_COST,
]
WEDGED = Verdict(Health.FAILED, (Fault.WEDGED,), is_up=True)
TILES = [("hw.gpu.subdevice", tile) for tile in "01"]
GENERAL, COPY = (engines.TASK, "general"), (engines.TASK, "copy")


def started(holders="", busy=None, **options):
    node = Node(**options)
    node.step(holders, busy)
    return node


@pytest.mark.parametrize(
    ("holders", "busy", "more", "bill"),
    [
        # Held, busy, idle and failed seconds, joules, cost, and the idle part of that.
        ("a", {"a": 0.6}, {}, [5, 3, 2, 0, 500, 5.5, 2]),
        ("a", {}, {}, [5, 0, 5, 0, 500, 5.5, 5]),
        ("ab", {"a": 0.2, "b": 0.6}, {}, [2.5, 1, 1.5, 0, 150, 2.65, 1.5]),
        ("ab", {"b": 1}, {}, [2.5, 0, 2.5, 0, 0, 2.5, 2.5]),
        ("ab", {"a": 1}, {}, [2.5, 5, 0, 0, 500, 3, 0]),
        ("b", {"a": 0.2, "b": 0.6}, {}, [0, 1, 0, 0, 100, 0.1, 0]),
        ("", {"a": 0.2, "b": 0}, {}, [5, 1, 4, 0, 500, 5.5, 4]),
        ("a", {"a": 0.6}, {"verdict": WEDGED}, [5, 3, 0, 5, 500, 0, 0]),
        ("ab", {}, {"verdict": WEDGED}, [2.5, 0, 0, 2.5, 250, 0, 0]),
        ("a", {}, {"verdict": Verdict(Health.OK, parent_failure=(Fault.GONE,))}, [5, 0, 0, 5, 500, 0, 0]),
        ("a", {}, {"verdict": Verdict(Health.DEGRADED, (Fault.MEMORY,))}, [5, 0, 5, 0, 500, 5.5, 5]),
        ("ab", {"a": 3}, {"usage": {"lumpy": True}}, [2.5, 15, 0, 0, 250, 2.75, 0]),
        ("ab", {"a": 0}, {"report": {"has_unseen_work": True}}, [2.5, 0, 0, 0, 250, 2.75, 0]),
        ("ab", {"a": 1}, {"usage": {"timed": False}}, [2.5, 0, 0, 0, 250, 2.75, 0]),
        ("ab", {"a": 0.2, "b": 0.6}, {"usage": {"complete": False}}, [2.5, 1, 1.5, 0, 150, 2.65, 1.5]),
        ("ab", {"a": 0.2, "nameless": 0.6}, {}, [2.5, 1, 1.5, 0, 300, 2.8, 1.5]),
        ("a", {"a": 0.2}, {"usage": {"busiest": {"container:a": 2}}}, [5, 2, 3, 0, 500, 5.5, 3]),
    ],
    ids=[
        *("a sole holder", "one without a client", "a sharer", "a sharer is idle only for its share"),
        *("one that takes more than its share", "a user that holds nothing", "the user of a GPU that nobody holds"),
        *("a failed GPU costs nothing, nor does its energy", "a shared one that has failed"),
        *("a function of a failed GPU", "a degraded GPU", "busy time in a lump", "work that no client shows"),
        *("a kernel without busy time", "every holder is seen", "a container without a name", "its busiest engines"),
    ],
)
def test_one_sample(holders, busy, more, bill):
    node = started(holders, dict.fromkeys(busy, 0))
    node.step(holders, busy, **more)
    assert node.bill("a", *ALL) == bill
    assert node.bill("", *NAMESPACE) == [node.totals[each, "a"] + node.totals[each, "b"] for each in ALL]
    (use,) = (job.gpus[ADDRESS] for job in node.running if job.workload.pod == "a")
    assert [use.held, use.busy or 0, use.failed, use.joules, use.cost] == pytest.approx(
        [bill[n] for n in (0, 1, 3, 4, 5)]
    )


@pytest.mark.parametrize(
    ("prices", "cost", "idle_cost"),
    [({}, [], []), ({"billing_gpu_hour": (("default", 1800),)}, [2.5], [1]), ({"billing_kwh": 7200}, [1], [])],
)
def test_a_price_that_is_not_set_gives_no_figure(prices, cost, idle_cost, caplog):
    node = started("a", {}, prices=prices)
    node.step("a", {"a": 0.6})
    assert [select(node.values, metric) for metric in (COST, IDLE_COST)] == [cost, idle_cost]
    assert caplog.messages == []


def test_holders_share_time_by_their_slots():
    holders = {workload("a"): Hold(slots=9), workload("b"): Hold()}
    node = started(holders)
    node.step(holders)
    assert (node.bill("a", HELD_TIME, ENERGY), node.bill("b", HELD_TIME, ENERGY)) == ([4.5, 450], [0.5, 50])
    node.step({**holders, workload("c"): Hold(slots=10)}, seconds=45)
    assert [node.totals[HELD_TIME, name] for name in "abc"] == pytest.approx([0.9 * 47.5, 0.1 * 47.5, 2.5])


def test_sharers_split_what_an_idle_card_draws_and_the_busy_one_pays_for_the_rest():
    def sample(joules, busy):
        node.step(
            "ab", {"a": busy, "b": 0}, readings={(power.ENERGY,): (joules, node.now + 5, node.now + 5, 400, 0, "")}
        )

    node = started("ab", {})
    sample(5 * 40, 0.01)
    assert [node.totals[ENERGY, name] for name in "ab"] == pytest.approx([101, 99])
    sample(5 * 40 + 2.5 * 40 + 2.5 * 200, 0.5)
    assert [node.totals[ENERGY, name] for name in "ab"] == pytest.approx([101 + 50 + 500, 99 + 50])


def test_a_price_by_model_waits_for_the_model_and_the_lack_of_one_is_told_once(caplog):
    node = Node(prices={"billing_gpu_hour": (("b60", 3600),)})
    node.step("a", verdict=Verdict(Health.OK, is_settled=False))
    assert caplog.messages == []
    for _ in range(2):
        node.step("a")
    assert caplog.messages == [f"billing.gpu-hour has no price for {ADDRESS}, so its time costs nothing"]
    assert select(node.values, COST) == []
    node.feed.gpu.identity.info = {"hw.model": "B60"}
    node.step("a")
    assert select(node.values, COST) == [5]


def test_what_nobody_holds_is_unallocated_and_so_is_skipped_time():
    node = started()
    node.step("")
    node.step("a", {}, seconds=25, vacant_until=25, gpu_busy=[1])
    assert node.bill("", metrics.UNALLOCATED_TIME, metrics.UNALLOCATED_ENERGY) == [25, 2500]
    assert node.bill("a", HELD_TIME, ENERGY, IDLE_TIME) == [5, 500, 5]


@pytest.mark.parametrize(("seconds", "held", "joules"), [(8, 8, 800), (8.1, 5, 500)])
def test_a_newcomer_pays_for_a_late_sample_but_not_for_a_gap(seconds, held, joules):
    node = started()
    node.step("a", seconds=seconds)
    assert node.bill("a", HELD_TIME, ENERGY) == [held, joules]
    assert (node.running[0].start, node.running[0].gpus[ADDRESS].seconds) == pytest.approx(
        (EPOCH + seconds - held, held), rel=1e-12
    )


@pytest.mark.parametrize(("late", "joules"), [(1.4, 640), (1.5, 500)])
def test_a_newcomer_pays_for_a_reading_that_is_a_little_late(late, joules):
    node = started()
    node.step("a", readings={(power.ENERGY,): (100 * (5 + late), 5 + late, 5 + late, 400, 0, "")})
    assert node.bill("a", ENERGY) == [joules]


def test_those_who_were_there_throughout_a_gap_share_what_newcomers_do_not_pay():
    node = started("ab")
    node.step("abcd", seconds=45)
    assert [node.totals[HELD_TIME, name] for name in "abcd"] == pytest.approx([21.25, 21.25, 1.25, 1.25])


def test_one_that_comes_back_after_a_gap_is_a_newcomer():
    node = started("a")
    node.step("", read=False)
    node.step("a", seconds=60)
    assert node.bill("a", HELD_TIME, ENERGY) == [5, 500]


def test_a_user_that_was_unseen_for_a_while_is_none():
    node = started("", {"job:7": 1})
    for _ in range(23):
        node.step("", read=False)
    assert node.bill("job:7", HELD_TIME) == [115]
    node.step("", read=False)
    node.step("", {"job:7": 1})
    assert node.bill("job:7", HELD_TIME, ENERGY) == [120, 12_500]


def own_use(node, seconds=5, **more):
    """The GPU's tiles are busy for 80% and 40% of the time, and copy for half of that."""
    readings = {(memory.USAGE, tile): 1000 for tile in TILES}
    for tile, share in zip(TILES, (0.8, 0.4), strict=True):
        for task, part in ((GENERAL, share), (COPY, share / 2)):
            readings |= {(engines.UTILIZATION, task, tile): part, (engines.BUSY_TIME, task, tile): part * seconds}
    node.step(more.pop("holders", "a"), seconds=more.pop("step", seconds), readings=readings, **more)


def clients_are(need):
    return {"statuses": {"clients": Status(State.FORBIDDEN, need=need)}}


@pytest.mark.parametrize(
    ("more", "busy", "size"),
    [
        ({}, 3, [2000]),
        ({"report": clients_are(Need.PROCESSES)}, 3, [2000]),
        ({"report": clients_are(Need.NOTHING)}, 0, []),
        ({"busy": {"a": 0.2}, "usage": {"timed": False}}, 3, [1024]),
        ({"busy": {"a": 0}, "usage": {"complete": False}}, 0, [1024]),
        ({"busy": {"b": 0.2}, "usage": {"complete": False}}, 0, []),
        ({"busy": {"b": 0}, "usage": {"complete": False}}, 3, [2000]),
        ({"busy": {"a": 0.2}}, 1, [1024]),
    ],
    ids=[
        *("no client is seen", "for a lasting cause", "for a passing one", "only its memory is", "its own client is"),
        *("another works", "another is idle", "all are seen"),
    ],
)
def test_a_sole_holder_gets_the_gpu_s_own_figures_only_where_nothing_else_tells(more, busy, size):
    node = started("a")
    own_use(node, **more)
    assert (node.bill("a", BUSY_TIME), select(node.values, metrics.MEMORY, pod="a")) == ([busy], size)
    if busy == 3:
        assert select(node.values, BUSY_TIME, task="copy") == pytest.approx([1.5])
        assert select(node.values, metrics.UTILIZATION, pod="a") == pytest.approx([0.6, 0.3])
        assert node.bill("a", IDLE_TIME) == [2]


def test_a_new_sole_holder_gets_only_its_part_of_a_gap_s_busy_time():
    node = started()
    own_use(node, 50)
    assert (node.bill("a", BUSY_TIME, IDLE_TIME), select(node.values, BUSY_TIME, task="copy")) == (
        [3, 2],
        [pytest.approx(1.5)],
    )


def test_the_time_that_a_worker_takes_to_start_is_not_idle():
    node = Node()
    node.step("a", report={"began": 2})
    own_use(node, 3, step=5)
    assert node.bill("a", HELD_TIME, BUSY_TIME, IDLE_TIME) == [5, 1.8, 1.2]


def test_readings_that_are_kept_from_the_last_sample_are_not_billed_again():
    node = started("a")
    own_use(node)
    node.step("a")
    assert node.bill("a", BUSY_TIME, IDLE_TIME) == [3, 2]
    assert (select(node.values, metrics.UTILIZATION), select(node.values, metrics.MEMORY)) == ([], [2000])


def test_while_a_slow_gpu_is_read_its_holder_s_figures_stay_and_its_time_is_made_up():
    node = started("a")
    own_use(node)
    for _ in range(2):
        node.now += 5
        node.feed.gpu.begin(None)
        node.feed.gpu.wait(node.now)
        node.charge("a", Verdict(Health.OK))
        assert select(node.values, metrics.UTILIZATION, task="general") == pytest.approx([0.6])
    own_use(node, 15, step=5)
    assert node.bill("a", HELD_TIME, BUSY_TIME, IDLE_TIME) == [20, 12, 8]


def test_a_holder_s_gauges():
    node = started("a", {"a": 0})
    holders = {workload("a"): (("k8s.pod.uid", "u"),), workload("b"): ()}
    node.step(holders, {"a": 1.2}, usage={"host_memory": {"container:a": 7}})
    wanted = (metrics.ALLOCATION, metrics.MEMORY, metrics.HOST_MEMORY, metrics.UTILIZATION)
    assert [select(node.values, metric, pod="a") for metric in wanted] == [[1], [1024], [7], [1, 1]]
    assert [select(node.values, metric, pod="b") for metric in wanted] == [[1], [0], [0], [0]]
    assert select(node.values, metrics.ALLOCATION, uid="u", bdf=ADDRESS) == [1]
    assert {series.start for series in node.values} == {EPOCH, EPOCH + 5}
    node.step(holders, {"a": 0.5}, usage={"lumpy": True})
    assert select(node.values, metrics.UTILIZATION) == []


def test_a_pod_s_containers_and_a_new_worker_s_two_reports_add_up():
    node = started("a", {"a": 0})
    node.directory.put(("ml", "a"), node.directory.pod("ml", "a")._replace(containers={"a": "main", "a2": "main"}))
    node.step("a", {"a": 0.2, "a2": 0.4}, usage={"host_memory": {"container:a": 7, "container:a2": 1}})
    assert [select(node.values, each) for each in (metrics.MEMORY, metrics.HOST_MEMORY)] == [[2048], [8]]
    assert select(node.values, BUSY_TIME, task="compute") == [3]
    node.step("a", {"a": 0.2}, usage={"busiest": {"container:a": 1.5}, "host_memory": {"container:a": 7}})
    usage = node.feed.readings.usage[0]
    node.now += 10
    node.feed.readings.usage = [usage, usage._replace(host_memory={"container:a": 9})]
    node.charge("a", Verdict(Health.OK))
    assert [select(node.values, each) for each in (metrics.MEMORY, metrics.HOST_MEMORY)] == [[1024], [9]]
    assert (select(node.values, BUSY_TIME, task="compute"), node.bill("a", BUSY_TIME)) == ([6], [7.5])


def test_a_new_worker_s_first_look_splits_energy_as_the_sample_before():
    node = started("ab", {})
    node.step("ab", {"a": 0.2, "b": 0.6})
    node.step("ab", read=False)
    node.step("ab", {"a": 0, "b": 0, "c": 0}, usage={"elapsed": 0})
    assert [node.totals[ENERGY, name] for name in "abc"] == pytest.approx([450, 1050, 0])


def test_a_sidecar_takes_all_use_for_its_pod_s_and_bills_nothing():
    node = started("", {}, tenants=SidecarTenants(workload("a")), prices={})
    node.step("", {"x": 0.2, "": 0.4})
    assert node.bill("a", BUSY_TIME) == [3]
    assert {series.metric for series in node.values} == {BUSY_TIME, ENERGY, metrics.MEMORY, metrics.UTILIZATION}
    assert (node.running, node.ended) == (None, [])


def test_no_record_is_begun_before_the_store_has_been_read():
    node = Node()
    node.step("a", knows_past=False)
    assert node.running is None


def incident(kind, pid=0, owner=None, *, has_gpu=True, is_victim=False):
    """`owner` is whose the process is, if it still lives."""
    made = Incident(GpuLine(ADDRESS, "", 0, is_victim=is_victim), EventKind(kind), 0, is_old=False)
    made.pid, made.process = pid, owner and LivingProcess(owner, has_gpu)
    return made


def test_a_hang_is_charged_to_its_culprit_alone_even_after_that_has_ended():
    node = Node()
    node.step("ab", {"a": 1, "b": 1, "": 1}, usage={"processes": {7: "container:a", 8: ""}}, reads_log=True)
    assert select(node.values, metrics.HANGS) == [0, 0]
    incidents = [incident("hang", 7), incident("page_fault", 7), incident("hang"), incident("hang", 8)]
    node.step("b", {"b": 1}, incidents=[*incidents, incident("culprit", 9, "container:a")], reads_log=True)
    assert [each.culprit for each in node.blames] == [workload("a"), workload("a"), None, None, workload("a")]
    assert [select(node.values, metrics.HANGS, pod=name) for name in "ab"] == [[2], [0]]
    assert (select(node.values, metrics.ALLOCATION, pod="a"), select(node.values, metrics.ALLOCATION)) == ([], [1])
    assert [(job.gpus[ADDRESS].hangs, job.gpus[ADDRESS].gpu_hangs) for job in node.running] == [(2, 3), (0, 3)]
    node.step("b", {"b": 1}, incidents=[incident("hang", 9, "container:b")], reads_log=True)
    assert select(node.values, metrics.ALLOCATION, pod="b") == select(node.values, metrics.HANGS, pod="b") == [1]


@pytest.mark.parametrize(
    ("named", "culprit"),
    [
        (incident("hang", 7, "container:a", has_gpu=False), "a"),  # it is ending
        (incident("hang", 9, "container:b"), "b"),  # it has only just opened the GPU
        (incident("hang", 9, "container:b", has_gpu=False), None),
        (incident("hang", 7, "container:b", has_gpu=False), None),  # a's PID is another's now
        (incident("hang", 7, "container:a", is_victim=True), None),
    ],
)
def test_only_a_process_that_had_the_gpu_and_hung_it_is_blamed(named, culprit):
    node = Node()
    node.step("ab", {"a": 1}, usage={"processes": {7: "container:a"}}, reads_log=True)
    node.step("ab", {"a": 1}, incidents=[named], reads_log=True)
    assert node.blames == [(culprit and workload(culprit), None)]


@pytest.mark.parametrize(
    ("earlier", "is_complete", "nameless", "only_client"),
    [
        ({}, True, incident("hang"), "a"),
        ({}, True, incident("page_fault"), "a"),
        ({}, True, incident("gt_reset"), None),
        ({}, True, incident("hang", is_victim=True), None),
        ({}, False, incident("hang"), None),
        ({8: "container:b"}, True, incident("hang"), None),  # the hang may be what has ended that one
        ({8: ""}, True, incident("hang"), None),
    ],
)
def test_the_only_client_is_named_but_not_blamed(earlier, is_complete, nameless, only_client):
    node = Node()
    node.step("a", {"a": 1}, usage={"processes": {7: "container:a"} | earlier, "complete": is_complete}, reads_log=True)
    node.step("a", {"a": 1}, usage={"processes": {7: "container:a"}}, incidents=[nameless], reads_log=True)
    assert (node.blames, select(node.values, metrics.HANGS)) == ([(None, only_client and workload(only_client))], [0])


@pytest.mark.parametrize(("reads_log", "sees_host_pids", "gpu_hangs"), [(False, True, None), (True, False, 0)])
def test_hangs_that_could_not_be_blamed_are_unknown_and_not_zero(reads_log, sees_host_pids, gpu_hangs):
    node = Node(sees_host_pids=sees_host_pids)
    node.step("a", reads_log=reads_log)
    use = node.running[0].gpus[ADDRESS]
    assert (select(node.values, metrics.HANGS), use.hangs, use.gpu_hangs) == ([], None, gpu_hangs)
    assert (use.errors, use.throttled, use.hertz, use.busy, use.peak_memory) == (None,) * 5


def test_a_job_s_record_has_all_that_its_samples_have_shown():
    def sample(count, busy, size, **more):
        readings = {(memory.LIMIT,): 4096}
        for tile, hertz, throttled in zip(TILES, (1e9, 2e9), (1.0, 2.0), strict=True):
            cache = zip(errors.ERRORS.labels, ("gpu", "corrected", "cache"), strict=True)
            readings |= {
                (errors.ERRORS, *cache, tile): count,
                (throttle.TIME, (throttle.REASON, "thermal"), tile): throttled,
            }
            readings |= {
                (frequency.FREQUENCY, ("hw.frequency.domain", name), tile): each
                for name, each in (("gpu", hertz), ("media", 1))
            }
        readings[frequency.FREQUENCY, ("hw.frequency.domain", "gpu"), ("hw.gpu.subdevice", "2")] = 0
        node.step(holders, {"a": busy}, readings=readings, usage={"host_memory": {"container:a": size}}, **more)

    node = started()
    node.step("", report={"slow": {(device.INFO, ("hw.model", "B60")): 1}})
    node.feed.gpu.notice_replacement(0)
    labels = {"k8s.pod.uid": "u", "k8s.owner": "Job/train", "hw.gpu.team": "vision"}
    holders = {workload("a"): tuple(labels.items())}
    sample(5, 0.4, 9)
    assert (select(node.values, metrics.ERRORS), node.running[0].gpus[ADDRESS].errors) == ([0], {})
    sample(6, 0, 7, verdict=Verdict(Health.DEGRADED, (Fault.OVERHEATED,)))
    holders = {workload("a"): (("other", "label"),)}
    sample(8, 0.2, 8)
    (job,) = node.running
    assert job[1:10] == (workload("a"), EPOCH + 5, EPOCH + 20, False, False, 0, "u", "Job/train", "vision")
    assert job.gpus[ADDRESS] == GpuUse(
        *("B60", 15, 15, 0, 3, 15, 1500, 16.5, 1024, 9, 4096, 15_000, 10, {"thermal": 6}, {"corrected cache": 6}),
        *(None, None, ("overheated",), (), 1),
    )
    assert (select(node.values, metrics.ERRORS), select(node.values, metrics.THROTTLE_TIME)) == ([6], [6])


@pytest.mark.parametrize(
    ("verdict", "is_partial"),
    [
        (Verdict(Health.UNKNOWN), True),
        (Verdict(Health.UNKNOWN, is_up=True), False),
        (Verdict(Health.UNKNOWN, parent_failure=(Fault.WEDGED,)), False),
        (Verdict(Health.OK), False),
    ],
)
def test_a_job_is_partly_seen_if_its_gpu_could_not_be_read(verdict, is_partial):
    node = started()
    node.step("")
    node.step("a", verdict=verdict)
    assert node.running[0].partial is is_partial


@pytest.mark.parametrize(("name", "holders", "samples"), [("a", "a", 3), ("job:7", "", 25)])
def test_a_pod_ends_after_three_samples_and_a_slurm_job_after_two_minutes(name, holders, samples):
    node = started(holders, {name: 1, "": 1})
    for _ in range(samples):
        assert ([job.workload for job in node.running], node.ended) == ([workload(name)], [])
        node.step("", {})
    assert (node.running, [(job.seen, job.partial) for job in node.ended]) == ([], [(EPOCH, True)])


def test_the_unallocated_series_go_with_their_gpu_and_a_namespace_s_after_a_day():
    node = started("a")
    publish = node.billing._attribution.publish
    assert {series.metric for series in publish(at(86400))} == set(NAMESPACE) - {
        NAMESPACE[1],
        NAMESPACE[2],
        NAMESPACE[6],
    }
    assert (publish(at(86401)), node.billing._attribution._gpus) == ({}, {})


def test_past_2000_jobs_the_newcomers_get_no_record_and_the_others_go_on(caplog):
    names = list(map(str, range(2000)))
    node = started(names, named="")
    node.step(["late", *names])
    assert {job.seen for job in node.running} == {EPOCH + 5}
    assert (len(node.running), "more than 2000 jobs run: the rest get no record" in caplog.messages) == (2000, True)


def test_a_reboot_ends_the_jobs_that_were_left_running():
    books = started("a").books
    (left,) = books.running
    node = Node(now=100, takeover=Takeover(books, has_rebooted=True))
    node.step("a")
    assert ([(job.id, job.has_ended) for job in node.ended], node.running[0].start) == ([(left.id, True)], EPOCH + 100)


def test_a_job_keeps_its_peak_and_its_errors_and_learns_of_blame_when_the_log_is_read():
    cache = (errors.ERRORS, *zip(errors.ERRORS.labels, ("gpu", "corrected", "cache"), strict=True))
    node = Node()
    for count, size, reads_log in ((0, 9, False), (1, 7, False), (1, 0, True)):
        owners = {"container:a": OwnerUsage({}, size)}
        node.step("a", {}, readings={cache: count}, usage={"owners": owners}, reads_log=reads_log)
    use = node.running[0].gpus[ADDRESS]
    assert (use.peak_memory, use.errors, use.hangs, use.model) == (9, {"corrected cache": 1}, 0, "")


def test_an_error_is_a_new_sharer_s_too_if_nobody_has_left():
    cache = (errors.ERRORS, *zip(errors.ERRORS.labels, ("gpu", "corrected", "cache"), strict=True))
    node = Node()
    for count, holders in enumerate(("a", "ab")):
        node.step(holders, readings={cache: count})
    assert select(node.values, metrics.ERRORS) == [1, 1]


def test_two_containers_that_use_different_engines_add_up_by_task():
    node = started("a", {})
    node.directory.put(("ml", "a"), node.directory.pod("ml", "a")._replace(containers={"x": "main", "y": "main"}))
    owners = {"container:x": OwnerUsage({"compute": 1}, 5), "container:y": OwnerUsage({"copy": 2}, None)}
    node.step("a", {}, usage={"owners": owners, "busiest": {"container:x": 2.5}})
    assert [select(node.values, BUSY_TIME, task=task) for task in ("compute", "copy", "general")] == [[1], [2], [2.5]]
    assert select(node.values, metrics.MEMORY) == [5]


@pytest.mark.parametrize(
    ("name", "owner", "host_memory", "is_shown"),
    [
        ("b", OwnerUsage({"compute": 0}, 0), 0, False),
        ("b", OwnerUsage({"compute": 1}, 0), 0, True),
        ("b", OwnerUsage({"compute": 0}, 1), 0, True),
        ("b", OwnerUsage({"compute": 0}, 0), 1, True),
        ("a", OwnerUsage({"compute": 0}, 0), 0, True),
    ],
)
def test_a_client_that_neither_holds_nor_uses_the_gpu_is_left_out(name, owner, host_memory, is_shown):
    node, key = started("ac", {}), f"container:{name}"
    node.step("ac", usage={"owners": {key: owner}, "host_memory": {key: host_memory}})
    assert bool(select(node.values, metrics.MEMORY, pod=name)) is is_shown


def test_a_container_without_a_name_costs_the_holder_for_a_minute_and_nobody_without_one():
    node = started("a", {}, now=1000)
    for _ in range(15):
        node.step("a", {"x": 0.5, "y": 0.25})
    assert (node.bill("a", ENERGY), node.bill("", ENERGY)) == ([6500 + 2 * 125], [2 * 375])
    node = started("", {})
    node.step("", {"x": 0.5})
    assert node.bill("", ENERGY, metrics.UNALLOCATED_ENERGY) == [500, 0]


def test_busy_time_in_lumps_on_a_gpu_that_nobody_holds_is_split_equally_between_its_users():
    node = started("", {})
    node.step("", {"a": 3, "b": 0}, usage={"lumpy": True})
    assert [node.totals[ENERGY, name] for name in "ab"] == [250, 250]


def test_a_slurm_job_stays_the_holder_while_the_clients_can_t_be_read_at_any_uptime():
    node = started("", {"job:7": 0}, now=1000)
    for read in (True, False) * 20:
        node.step("", {"job:7": 1}, read=read)
    assert node.bill("job:7", HELD_TIME) == [200]


def short_processes(node, holders, seen, changed):
    """The GPU computes for 80% of a sample, of which the clients that are still there show `seen`."""
    readings = {}
    for task in ("general", "compute"):
        labels = ((engines.TASK, task),)
        readings |= {(engines.UTILIZATION, *labels): 0.8, (engines.BUSY_TIME, *labels): 0.8 * INTERVAL}
    node.step(holders, seen, readings=readings, usage={"changed_owners": {f"container:{name}" for name in changed}})


@pytest.mark.parametrize(
    ("seen", "changed", "busy"),
    [({}, "", 4), ({"a": 0.3}, "a", 4), ({"a": 0.75}, "a", 3.75), ({"a": 0.3}, "", 1.5)],
    ids=["none seen", "the last one seen", "nearly all seen", "one that stays"],
)
def test_a_sole_holder_is_not_idle_for_running_processes_that_end_between_samples(seen, changed, busy):
    node = Node()
    node.step("a", {})
    short_processes(node, "a", seen, changed)
    assert node.bill("a", BUSY_TIME, IDLE_TIME) == [busy, 5 - busy]


def test_on_a_shared_gpu_whoever_may_have_run_such_processes_is_neither_busy_nor_idle():
    node = Node()
    node.step("abc", {"b": 0})
    short_processes(node, "abc", {"b": 0.1, "c": 0.1}, "c")
    assert [node.bill(who, BUSY_TIME, IDLE_TIME) for who in "abc"] == [[0, 0], [0.5, 5 / 3 - 0.5], [0, 0]]
    assert select(node.values, metrics.UTILIZATION, task="general") == [0.1]


def test_the_last_work_of_another_user_is_not_the_holder_s():
    node = Node()
    node.step("a", {"b": 0.8})
    short_processes(node, "a", {}, "b")
    assert node.bill("a", BUSY_TIME, IDLE_TIME) == [0, 0]


def test_without_counters_a_holder_is_not_idle_while_its_gpu_is_awake_with_no_client():
    node = Node()
    node.step("a", {})
    node.step("a", {}, usage={"may_have_had_clients": True})
    assert node.bill("a", BUSY_TIME, IDLE_TIME) == [0, 0]
    node.step("a", {})
    assert node.bill("a", BUSY_TIME, IDLE_TIME) == [0, 5]
