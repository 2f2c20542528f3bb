"""The failures that owners report, and the changes that only look like failures, as the simulator scripts them."""

import json
import time

import pytest

from tests.support.apiserver import ApiServer
from tests.support.exporter import Exporter, eventually, run
from tests.support.health_socket import FAILED, OK, SocketFolder, Stream

GPUS = [f"0000:{bus:02x}:00.0" for bus in range(3, 19)]
SHARERS = [{"namespace": "ml", "name": name, "gpus": [0]} for name in ("culprit", "bystander")]
STAMP = "sysman_exporter_sample_timestamp_seconds"


@pytest.fixture
def scenario(tmp_path):
    def write(node, *events, **more):
        (tmp_path / "node.yaml").write_text(json.dumps({"node": node, "pods": [], "events": events, **more}))
        return f"--simulate={tmp_path / 'node.yaml'}"

    return write


def serve(*flags, env=None):
    return Exporter(*flags, "--interval=200ms", env=env)


def verdicts(exporter):
    gpus = exporter.document("/api/v1/gpus")["gpus"]
    return [" ".join(filter(None, (gpu["state"], *gpu["faults"], gpu["action"]))) for gpu in gpus]


def expect(read, expected):
    def check():
        assert read() == expected

    eventually(check)


def settled(exporter):
    until = time.time() + 0.6
    return exporter.until(lambda series: series.sum(STAMP, pci_bdf=GPUS[0]) > until)


def logs(*lines):
    return {"log": [line if line.startswith("pcieport") else "{driver} {address}: " + line for line in lines]}


def link_error(kind, **more):
    return {"error": {"type": kind, "category": "pcie", **more}}


FATAL = "pcieport {host_port}: AER: Uncorrectable (Fatal) error message received from {port}"
NOT_RECOVERED = "pcieport {host_port}: AER: device recovery failed"
CASES = [
    ("b60", {"fault": "reset_loop"}, "failed wedged reset"),
    ("b60", {"fault": "reset_loop", "until": 2.1}, "ok"),
    ("b60", {"fault": "off_bus"}, "failed gone reboot"),
    ("flex170", {"fault": "off_bus"}, "failed gone reboot"),
    ("b60", {"fault": "probe_failed"}, "failed gone reboot"),
    ("b60", {"fault": "sleep_failed"}, "failed gone reboot"),
    ("b60", {"fault": "critical_health"}, "degraded repeated_faults inspect"),
    ("b60", {"fault": "wedged", "recovery": "vendor-specific"}, "failed wedged flash"),
    ("b60", {"fault": "wedged", **logs("AMC Alert: Thermal Trip")}, "failed wedged cool"),
    (
        "max1100",
        logs("[HBM ERROR]: Unrepairable fault has been detected, replace the PVC Card"),
        "degraded memory inspect",
    ),
    ("b60", logs(FATAL, NOT_RECOVERED), "failed gone uncorrected_error reboot"),
    ("b60", logs(FATAL.replace("Fatal", "Non-Fatal"), NOT_RECOVERED), "degraded uncorrected_error reset"),
    ("b60", link_error("uncorrected", end="host"), "degraded uncorrected_error reset"),
    ("b60", link_error("advisory"), "ok"),
    ("b60", link_error("corrected", end="host", count=70), "ok"),
    ("b60", {"fault": "link_downgraded"}, "ok"),
]


def test_each_failure_has_its_verdict_and_its_action(scenario):
    events = ({"gpu": gpu, "at": 2} | event for gpu, (_, event, _) in enumerate(CASES))
    with serve(scenario([model for model, _, _ in CASES], *events), "--ze-loader=none") as exporter:
        expect(lambda: verdicts(exporter), [verdict for _, _, verdict in CASES])
        series = exporter.until(lambda series: series.value("hw_gpu_pcie_downgraded", pci_bdf=GPUS[15]) == 1)
    assert series.value("hw_gpu_pcie_errors_total", pci_bdf=GPUS[14], error_type="corrected") == 70
    assert series.value("hw_gpu_pcie_errors_total", pci_bdf=GPUS[13], error_type="uncorrected") == 0
    for name in ("hw_frequency_hertz", "hw_gpu_throttled", "hw_temperature_celsius", "hw_power_watts"):
        assert series.find(name, pci_bdf=GPUS[2]) == series.find(name, pci_bdf=GPUS[3]) == []


def test_doctor_quotes_a_failed_probe_with_no_exporter_running(scenario):
    done = run("doctor", scenario("b60x2", {"gpu": 1, "fault": "probe_failed"}))
    assert done.returncode == 1
    assert f'failed: gone (the kernel logged "xe {GPUS[1]}: probe with driver xe failed with error -71")' in done.stdout


def test_a_rebind_ends_a_reset_loop(scenario):
    events = (
        {"gpu": 0, "fault": "reset_loop", "every": 0.1, "until": 3},
        {"gpu": 0, "fault": "unbound", "at": 3, "until": 3.5},
    )
    with SocketFolder() as path, Stream(path) as stream, serve(scenario("b60", *events), f"--health.socket={path}"):
        stream.until([FAILED])
        stream.until([OK])


def test_a_stay_in_a_virtual_machine_is_no_fault_no_event_and_no_withdrawal(scenario, tmp_path):
    stay = [("unbound", 3, 4), ("vfio", 4, 6), ("unbound", 6, 7)]
    node = scenario("b60x2", *({"gpu": 1, "fault": fault, "at": at, "until": until} for fault, at, until in stay))
    with (
        ApiServer(tmp_path, []) as api,
        SocketFolder() as path,
        Stream(path) as stream,
        serve(node, f"--health.socket={path}", "--kubernetes.report-health", env=api.env) as exporter,
    ):
        eventually(lambda: stream.latest()[GPUS[1]].message == "it is bound to vfio-pci")
        assert stream.latest()[GPUS[1]].severity == OK
        eventually(lambda: stream.latest()[GPUS[1]][-3:] == (OK, "ok", ""))
        assert (verdicts(exporter), exporter.events(), api.events) == (["ok", "ok"], [], [])
    assert max(stream.severities(GPUS[1])) == OK


def test_swapped_cards_keep_their_records_though_the_driver_starts_slowly(scenario, tmp_path):
    state = f"--state.directory={tmp_path / 'state'}"
    error = {"gpu": 0, "at": 2, "error": {"type": "uncorrected", "category": "cache"}}
    with serve(scenario("max1100x2", error, boot="one", serials=["A", "B"]), state) as exporter:
        expect(lambda: [event["serial"] for event in exporter.events()], ["A", "A"])
    slow = {"gpu": 0, "fault": "slow", "call": "zesInit", "delay": 2.5}
    with serve(scenario("max1100x2", slow, boot="two", serials=["B", "A"]), state) as exporter:
        expect(lambda: verdicts(exporter), ["ok", "degraded uncorrected_error reset"])
        expect(lambda: [event["kind"] for event in exporter.events()[2:]], ["moved", "moved"])


def test_the_slot_tells_which_card_has_gone(scenario, tmp_path):
    state = f"--state.directory={tmp_path / 'state'}"
    error = {"gpu": 1, "at": 2, **link_error("uncorrected")}
    with serve(scenario("b60x2", error, boot="one", slots=["left", "right"]), state) as exporter:
        expect(lambda: verdicts(exporter), ["ok", "degraded uncorrected_error reset"])
    with serve(scenario("b60", boot="two", slots=["right"]), state) as exporter:
        expect(lambda: verdicts(exporter), ["degraded uncorrected_error reset", "failed gone reboot"])


def blames(exporter):
    events = exporter.events("hang") + exporter.events("culprit")
    return [tuple(event[key] and event[key]["pod"] for key in ("blamed", "only_client")) for event in events]


@pytest.mark.parametrize(
    ("kernel", "pods", "expected"),
    [("6.17", SHARERS, ("culprit", None)), ("6.12", SHARERS, (None, None)), ("6.12", SHARERS[:1], (None, "culprit"))],
)
def test_a_compute_job_s_hang_on_an_xe_that_names_no_process(kernel, pods, expected, scenario):
    hang = {"gpu": 0, "at": 2, "incident": "hang", "pod": "culprit"}
    killed = logs("[drm] GT0: Timedout job: seqno=7, lrc_seqno=7, guc_id=9, flags=0x0 in ffmpeg [{pid}]")
    later_kill = {"gpu": 0, "at": 2.5, "pod": pods[-1]["name"], **killed}
    with serve(scenario("b60", hang, later_kill, kernel=kernel, pods=pods)) as exporter:
        expect(lambda: blames(exporter), [expected])
        assert settled(exporter).value("hw_gpu_kernel_events_total", hw_gpu_event="hang") == 1


def utilization(series):
    found = series.find("hw_gpu_utilization_ratio", hw_gpu_task="general")
    return {each.labels["pci_bdf"][-1]: round(each.value, 1) for each in found}


GUESTS = [{"name": f"vm-{number}", "gpus": [number], "load": load} for number, load in ((1, 0.5), (2, 0.2))]


def test_a_gpu_s_use_is_that_of_its_functions_and_each_guest_is_billed_its_own(scenario):
    with serve(scenario("b60", vfs=2, guests=True, pods=GUESTS)) as exporter:
        series = exporter.until(lambda series: utilization(series) == {"0": 0.7, "1": 0.5, "2": 0.2})
    assert series.sum("hw_gpu_workload_utilization_ratio", hw_gpu_task="general") in (0, pytest.approx(0.7, abs=0.1))


def test_without_counters_what_guests_do_is_unknown(scenario):
    with serve(scenario("b60", vfs=2, guests=True, pods=GUESTS), "--ze-loader=none") as exporter:
        series = settled(exporter)
    assert utilization(series) == {}
    assert (
        series.find("hw_gpu_workload_utilization_ratio") == series.find("hw_gpu_workload_idle_time_seconds_total") == []
    )
