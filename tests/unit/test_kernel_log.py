"""The kernel's log: its records, the meaning of its lines, and their grouping. The lines follow the drivers' source."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.evidence.incidents import Incidents
from exporter.evidence.line_context import LineContext
from exporter.kernel import crash_dump
from exporter.kernel.gpu_lines import read_line, without_names
from exporter.kernel.kmsg import LogFile, Record, RecordParser
from tests.support.kernel_log import XE_FATAL, XE_OWN_JOB, XE_RESET, XE_TIMEOUT, record

GPU = "0000:4d:00.0"
XE, I915 = f"xe {GPU}: ", f"i915 {GPU}: "
# The line, its kind, and its PID.
LINES = [
    (XE + XE_TIMEOUT.format(queue=3, name="vllm worker", pid=4711), "hang", 4711),
    (XE + XE_TIMEOUT.format(queue=0, name="no process", pid=-1), "hang", 0),
    (XE + "[drm] GT0: Timedout job: seqno=7, guc_id=2, flags=0x0", "hang", 0),
    (XE + "[drm] GT1: Engine reset: engine_class=vcs, logical_mask: 0x2, guc_id=9", "hang", 0),
    (XE + "[drm] Tile0: GT0: reset started", "gt_reset", 0),
    (XE + "[drm] *ERROR* Tile0: GT0: reset failed (-ETIMEDOUT)", "reset_failed", 0),
    (XE + "[drm] *ERROR* GuC engine reset request failed on 4:0 because 0x00000001", "reset_failed", 0),
    (XE + "[drm] Tile0: GT0: Fault response: Unsuccessful -EINVAL", "page_fault", 0),
    (XE + "[drm] Tile0: GT0: Engine memory CAT error [18]: class=ccs, logical_mask: 0x1, guc_id=4", "page_fault", 0),
    (XE + "[drm] *ERROR* Tile0: GT0: Timed out wait for G2H, fence 77, action 5503, done no", "firmware", 0),
    (XE + "[drm] *ERROR* Tile0: GT0: GuC Crash dump notification", "firmware", 0),
    (XE + "[drm] *ERROR* Tile0: GT1: load failed: status = 0x400000A0, time = 0ms", "firmware", 0),
    (XE + "In Survivability Mode", "firmware", 0),
    (XE + XE_FATAL, "hardware_error", 0),
    (XE + "[drm] [RAS]: Device Memory Correctable Error detected", "hardware_error", 0),
    (XE + rf"[drm] *ERROR* CRITICAL: Xe has declared device {GPU} as wedged.\x0aIOCTLs and executions", "wedged", 0),
    (I915 + "[drm] device wedged, needs recovery", "wedged", 0),
    (I915 + "[drm] GPU HANG: ecode 12:1:85dffffb, in ffmpeg [900]", "hang", 900),
    (I915 + "[drm] GPU HANG: ecode 12:0:00000000", "hang", 0),
    (I915 + "[drm] fifteen-letters[4194303 context reset due to GPU hang", "hang", 4194303),
    (I915 + "[drm] Resetting rcs0 for preemption time out", "hang", 0),
    (I915 + "[drm] Resetting vecs0 for preemption time out", "hang", 0),
    (I915 + "[drm] GT0: Resetting chip for stopped heartbeat on ccs0", "gt_reset", 0),
    (I915 + "[drm] *ERROR* GT0: GUC: Engine reset failed on 4:0 (ccs0) because 0x00000000", "reset_failed", 0),
    (I915 + "[drm] *ERROR* GT0: GUC: CT: No response for request 0x4000 (fence 7)", "firmware", 0),
    (I915 + "[drm] *ERROR* GT0: Failed to initialize GPU, declaring it wedged!", "wedged", 0),
    # Intel's out-of-tree i915
    (I915 + "GPU HANG: ecode 12:10:85def5fa, ccs0 in a.out [77]", "hang", 77),
    (I915 + "a.out[77] context banned due to GPU hang", "hang", 77),
    (I915 + "page fault @ 0x00007f0000000000, ccs0 in a.out [77]", "page_fault", 77),
    (I915 + "Catastrophic memory error in context a.out[77] (ccs0), following user pagefault @ 0x1", "page_fault", 77),
    (I915 + "GT1 [GT OTHER] Failed to reset chip", "reset_failed", 0),
    (I915 + "[Hardware Error]: GT0 detected L3 Double FATAL error", "hardware_error", 0),
    (I915 + "Instruction error in context a.out[77] (ccs0)", "hang", 77),
    (I915 + "Write access violation @ 0x7f00", "page_fault", 0),
    (I915 + "GT0 [GUC COMMUNICATION] CT: fence 7 timed out", "firmware", 0),
    (I915 + "[Hardware Info]: Its advisable to run HBM test/repair cycle to repair", "hardware_error", 0),
    # Rarer ones
    (XE + "[drm] *ERROR* Tile0: GT0: GuC: Uncorrectable local error! guc_id=4 class=ccs", "page_fault", 0),
    (XE + "[drm] *ERROR* Tile0: GT0: GuC mmio request 0x4100: no reply 0x4100", "firmware", 0),
    (XE + "[drm] Tile0: GT0: Suspend fence, guc_id=4, failed to respond", "firmware", 0),
    (XE + "[drm] *ERROR* GT0: Force wake domain 0 failed to ack wake (-ETIMEDOUT) reg[0xdfc] = 0x0", "firmware", 0),
    (XE + "[drm] *ERROR* GT0: Force wake domain 0: wake. MMIO unreliable (forcewake register", "hardware_error", 0),
    (XE + "Unable to change power state from D3hot to D0, device inaccessible", "hardware_error", 0),
    (XE + "AMC Alert: Thermal Trip", "wedged", 0),
    (I915 + "[drm] *ERROR* CT: Received GuC exception notification!", "firmware", 0),
    (I915 + "[drm] *ERROR* GT0: GUC: TLB invalidation response timed out for seqno 9", "firmware", 0),
    (I915 + "[drm] *ERROR* GT0: rcs0 reset request timed out: {request: 00000001}", "reset_failed", 0),
    (I915 + "[drm] *ERROR* render: MMIO unreliable (forcewake register returns 0xFFFFFFFF)!", "hardware_error", 0),
    (I915 + "[drm] *ERROR* Lost access to MMIO BAR; all registers now read back as 0xFFFFFFFF!", "hardware_error", 0),
    (f"Fence expiration time out i915-{GPU}:worker[900]:5e2!", "hang", 900),
    (f"Fence expiration time out i915-{GPU}:[i915]:5e2!", "hang", 0),
    # No incidents
    (I915 + "[drm] GT0: Resetting chip for Manually reset engine mask to ffffffffffffffff", None, 0),
    (XE + "[drm] *ERROR* [Hardware Error]: Tile0 reported DEV_ERR_STAT_FATAL blank!", None, 0),
    (XE + "[drm] Tile0: GT0: reset done", None, 0),
    (XE + "[drm] Tile0: GT0: trying reset from guc_exec_queue_timedout_job [xe]", None, 0),
    (XE + "[drm] Tile0: GT0: Check job timeout: seqno=1, lrc_seqno=1, guc_id=2, not started", None, 0),
    (XE + "[drm] device wedged, but no recovery needed", None, 0),
    (XE + "[drm] *ERROR* [Hardware Error]: Tile0 reported uncorrectable-errors DEV_ERR_STAT register blank!", None, 0),
    (XE + "[drm:xe_pagefault_queue_work [xe]] Tile0: GT0: Prefetch Fault response: Unsuccessful -ENOENT", None, 0),
    (f"amdgpu {GPU}: [drm] device wedged, needs recovery", None, 0),
]
WORDS = [text.removeprefix(XE).removeprefix(I915) for text, kind, _ in LINES if kind]


def line(text, seconds=0.0):
    return read_line(Record(1, seconds, text))


@pytest.mark.parametrize(("text", "kind", "pid"), LINES)
def test_a_line_s_meaning(text, kind, pid):
    found = line(text)
    assert (found.address, found.shape and found.shape.kind, found.pid) == (GPU, kind, pid)


def test_only_an_uncorrected_hardware_error_is_one():
    uncorrected = [text for text, _, _ in LINES if line(text).is_uncorrected]
    assert uncorrected == [XE + XE_FATAL, I915 + "[Hardware Error]: GT0 detected L3 Double FATAL error"]


@pytest.mark.parametrize(
    "words",
    [
        "[drm] *ERROR* [Hardware Error]: MIA Shutdown GSC NON_FATAL Error, GSC_HEC_UNCORR_ERR_STATUS:0x00000001",
        "[drm] *ERROR* [Hardware Error]: CORRECTABLE: HEC Uncorrected FW FD Corruption error reported, bit[2] is set",
        "[drm] [RAS]: Double-bit ECC error detected at sw address 0x1000",
    ],
)
def test_each_driver_s_word_for_uncorrected_is_known(words):
    assert line(XE + words).is_uncorrected


PORT, CARD = "0000:00:01.0", "0000:01:00.0"


@pytest.mark.parametrize(
    ("words", "address", "meaning"),
    [
        (f"AER: Uncorrected (Non-Fatal) error received: {CARD}", CARD, "UNCORRECTED"),
        (f"AER: Uncorrected (Fatal) error message received from {CARD}", CARD, "LINK_FATAL"),  # 6.1
        ("AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible, (Unregistered", PORT, "LINK_FATAL"),
        (f"AER: Multiple Uncorrectable (Fatal) error message received from {CARD}", CARD, "LINK_FATAL"),  # 6.12
        (f"AER: Uncorrectable (Non-Fatal) Error message received from {CARD}", CARD, "UNCORRECTED"),  # 7.3
        (f"AER: Multiple Uncorrectable (Fatal) Error messages received, first one from {CARD}", CARD, "LINK_FATAL"),
        ("AER: PCIe Bus Error: severity=Uncorrectable (Fatal) (Inaccessible)", PORT, "LINK_FATAL"),
        ("DPC: containment event, status:0x1f01 source:0x0000", PORT, "LINK_FATAL"),
        (f"DPC: containment event, status:0x1f05, ERR_FATAL received from {CARD}", PORT, "LINK_FATAL"),
        ("AER: device recovery failed", PORT, "LINK_NOT_RECOVERED"),
        ("AER: device recovery successful", PORT, "NONE"),
        (f"AER: Correctable Error message received from {CARD}", PORT, "NONE"),
        ("PCIe Bus Error: severity=Uncorrectable (Non-Fatal)", PORT, "NONE"),  # 7.3 says that of an advisory error
    ],
)
def test_a_link_s_error_belongs_to_the_port_that_saw_it(words, address, meaning):
    found = line(f"pcieport {PORT}: {words}")
    assert (found.address, found.meaning.name, found.is_uncorrected) == (address, meaning, meaning != "NONE")


@pytest.mark.parametrize(
    ("text", "is_believed"),
    [
        (f"Fence expiration time out i915-{GPU}:worker[900]:5e2!", True),
        (XE + "[drm] GT0: Kernel-submitted job timed out", True),
        (f"i915: probe of {GPU} failed with error -5", True),
        (f"[drm] Initialized i915 1.6.0 20201103 for {GPU} on minor 0", True),
        # A process can be called "xe 0000:4d:00.0", and some of the kernel's lines begin with a process's name.
        (XE + XE_FATAL, False),
        (XE + "page allocation failure: order:4", False),
        (XE + "[drm] GT0: Kernel-submitted job timed out [12]: segfault", False),
    ],
)
def test_a_line_without_its_device_counts_only_if_the_kernel_logs_it_so(text, is_believed):
    assert bool(read_line(Record(1, 0, text, lacks_device=True))) == is_believed
    assert read_line(Record(1, 0, text, is_trusted=False, lacks_device=True)) is None


@given(st.sampled_from(WORDS), st.integers(0, 40), st.sampled_from(["", " [1]", "[1]", r"\x0a"]))
def test_a_process_s_name_changes_neither_meaning_nor_pid(words, start, ending):
    for name in (words[start:][:15] + ending, words + ending):
        for text in (
            XE + XE_TIMEOUT.format(queue=1, name=name, pid=42),
            f"{I915}[drm] GPU HANG: ecode 12:1:0, in {name} [42]",
            f"{I915}[drm] {name}[42] context reset due to GPU hang",
            f"{I915}{name}[42] context banned due to GPU hang",
            f"Fence expiration time out i915-{GPU}:{name}[42]:5e2!",
        ):
            found = line(text)
            assert (found.shape.kind, found.pid, found.is_uncorrected) == ("hang", 42, False)


def test_only_the_kernel_s_own_records_count():
    text = XE + XE_FATAL
    from_user = record(1, text, priority=8 + 3)
    of_another_device = record(2, text).replace(f"pci:{GPU}", "pci:0000:00:1f.0")
    not_at_the_start = record(3, f"audit: {text}")
    records = RecordParser().feed((from_user + of_another_device + not_at_the_start).encode())
    assert [read_line(each) for each in records] == [None] * 3


def test_names_can_be_taken_out():
    known = [without_names(text) for text, kind, pid in LINES if pid]
    assert all("(name)" in text for text in known)
    assert not [text for text in known for name in ("vllm", "ffmpeg", "fifteen", "a.out") if name in text]
    assert (without_names(XE + XE_FATAL), without_names(XE + "secret [1] did something new")) == (XE + XE_FATAL, None)


TEXTS = st.lists(st.sampled_from([text for text, _, _ in LINES]), max_size=8)
JUNK = st.one_of(st.binary(max_size=40), st.text("0123456789,;- \n=+:", max_size=40).map(str.encode))


@given(TEXTS, st.lists(st.integers(0, 1500), max_size=12))
def test_records_are_the_same_wherever_they_are_torn(texts, cuts):
    whole = "".join(record(number, text, seconds=number) for number, text in enumerate(texts)).encode()
    parser, ends = RecordParser(), [0, *sorted(cuts), len(whole)]
    found = [each for start, end in zip(ends, ends[1:], strict=False) for each in parser.feed(whole[start:end])]  # noqa: RUF007
    assert [each[:3] for each in found] == [(number, number, text) for number, text in enumerate(texts)]


@given(st.lists(st.tuples(JUNK, st.sampled_from(LINES)), max_size=8), st.integers(0, 200))
def test_odd_and_cut_records_break_nothing_and_hide_no_later_one(parts, cut):
    parser, incidents = RecordParser(), Incidents()
    for number, (junk, (text, _, _)) in enumerate(parts):
        found = parser.feed(junk + b"\n" + record(0, text).encode()[:cut] + b"\n" + record(number, text).encode())
        assert found[-1].text == text
        for each in filter(None, map(read_line, found)):
            incidents.add(each, 0, 0)
    assert len(incidents.take(9).incidents) <= 2 * len(parts)


def test_further_fields_and_an_endless_line_are_passed_over():
    parser = RecordParser()
    for _ in range(100):
        assert parser.feed(b"x" * 8000) == []
    found = parser.feed(b"6,1,1,-;the end of that line\n6,2,3000000,c,caller=T7;text; more\r\n")
    assert found == [Record(2, 3.0, "text; more")]


def test_a_file_that_is_emptied_or_replaced_is_read_from_its_start(tmp_path):
    def texts():
        return [each.text for records in iter(log.read, None) for each in records]

    path = tmp_path / "kmsg"
    path.write_text(record(1, "a long first line"))
    log = LogFile(str(path), "boot")
    log.open()
    assert texts() == ["a long first line"]
    path.write_text(record(2, "short"))
    assert texts() == ["short"]
    (tmp_path / "new").write_text(record(3, "and a much longer third line"))
    (tmp_path / "new").rename(path)
    assert texts() == ["and a much longer third line"]


def grouped(*texts, apart=0.01):
    incidents, context = Incidents(), LineContext(logs_killed_jobs=False)
    for number, text in enumerate(texts):
        incidents.add(context.correct(line(text, number * apart)), 0, 0)
    batch = incidents.take(9)
    return [(each.kind, each.pid, len(each.lines)) for each in batch.incidents], batch.resets[GPU]


def reset(queue):
    return XE + XE_RESET.format(queue=queue)


def timeout(queue, pid):
    return XE + XE_TIMEOUT.format(queue=queue, name="x", pid=pid)


HANG, GUILTY = I915 + "GPU HANG: ecode 12:1:0, in x [{}]", I915 + "x[{}] context reset due to GPU hang"
GT_RESET = XE + "[drm] GT{}: reset started"
OLD_TIMEOUT = timeout(2, 7).replace("Tile0: ", "")  # as Linux 6.12 words it, which logs it for a killed job too


@pytest.mark.parametrize(
    ("texts", "incidents", "resets"),
    [
        ([reset(2), timeout(2, 7), timeout(2, 7), XE + "[drm] Xe device coredump"], [("hang", 7, 4)], 1),
        ([reset(2), reset(3), timeout(3, 8), timeout(2, 7)], [("hang", 7, 2), ("hang", 8, 2)], 2),
        ([reset(2), timeout(2, 7), reset(2), timeout(2, 8)], [("hang", 7, 2), ("hang", 8, 2)], 2),
        ([reset(2), timeout(2, 7), reset(2), timeout(2, 7)], [("hang", 7, 2), ("hang", 7, 2)], 2),
        ([timeout(0, -1), GT_RESET.format(0), GT_RESET.format(1)], [("hang", 0, 1), ("gt_reset", 0, 2)], 1),
        ([GT_RESET.format(0)] * 2, [("gt_reset", 0, 1)] * 2, 2),
        ([HANG.format(7), I915 + "Resetting rcs0 for stopped heartbeat", GUILTY.format(7)], [("hang", 7, 3)], 1),
        ([HANG.format(7), HANG.format(8), GUILTY.format(7), GUILTY.format(8)], [("hang", 7, 2), ("hang", 8, 2)], 2),
        ([HANG.format(7), I915 + "Resetting chip for x", GUILTY.format(7)], [("hang", 7, 2), ("gt_reset", 0, 1)], 1),
        ([f"Fence expiration time out i915-{GPU}:worker[7]:5e{n}!" for n in range(3)], [("hang", 7, 3)], 0),
        ([OLD_TIMEOUT], [], 0),
        ([OLD_TIMEOUT, XE + "[drm] Xe device coredump has been created"], [("hang", 7, 2)], 0),
        ([reset(2).replace("Tile0: ", ""), OLD_TIMEOUT], [("hang", 7, 2)], 1),
        ([timeout(2, 7)], [("hang", 7, 1)], 0),
        ([XE + "[drm] GT0: Setting compute mode to 2", GT_RESET.format(0)], [], 0),
        ([XE + "[drm] GT0: Setting compute mode to 2", *[GT_RESET.format(0)] * 2], [("gt_reset", 0, 1)], 1),
        ([GUILTY.format(7)] * 2, [("hang", 7, 1)] * 2, 2),
        ([XE + "[drm] Fault response: Unsuccessful -EINVAL"] * 50, [("page_fault", 0, 12)], 0),
    ],
)
def test_the_lines_of_one_incident_count_once(texts, incidents, resets):
    assert grouped(*texts) == (incidents, resets)


def test_trouble_that_goes_on_is_a_new_incident_every_ten_seconds():
    assert grouped(*[XE + XE_FATAL] * 7, apart=4)[0] == [("hardware_error", 0, count) for count in (3, 3, 1)]


def test_a_hang_waits_for_its_name_and_one_that_comes_later_is_no_second_hang():
    incidents = Incidents()
    incidents.add(line(reset(2)), 0, 0)
    assert incidents.take(1) is None
    assert [(each.kind, each.pid) for each in incidents.take(2).incidents] == [("hang", 0)]
    incidents.add(line(timeout(2, 7), 5), 5, 5)
    batch = incidents.take(6)
    assert ([(each.kind, each.pid) for each in batch.incidents], batch.resets) == ([("culprit", 7)], {})


@pytest.mark.parametrize(
    ("before", "is_blameless"),
    [
        ([GT_RESET.format(0)], True),
        ([GT_RESET.format(1)], False),
        ([XE + "[drm] GT0: Schedule disable failed to respond, guc_id=2", GT_RESET.format(0)], False),
        ([XE + "[drm] GT0: Schedule disable failed to respond, guc_id=3", GT_RESET.format(0)], True),
        ([XE + "[drm] GT0: Check job timeout: seqno=9, lrc_seqno=8, guc_id=2, not started"], True),
    ],
)
def test_a_job_that_a_reset_has_ended_or_that_never_ran_is_blameless(before, is_blameless):
    incidents, context = Incidents(), LineContext(logs_killed_jobs=False)
    for text in (*before, timeout(2, 7)):
        incidents.add(context.correct(line(text)), 0, 0)
    assert incidents.take(9).incidents[-1].is_blameless == is_blameless


def test_a_hang_of_the_kernel_s_own_job_is_no_tenant_s():
    incidents = Incidents()
    for text in (reset(0), XE + XE_OWN_JOB.format(count=1)):
        incidents.add(line(text), 0, 0)
    assert [each.is_nameless for each in incidents.take(9).incidents] == [False]


def dump(process="python3 [7]", reason="Reason: LR job cleanup, guc_id=2\n", uptime=100.5):
    start = f"**** Xe Device Coredump ****\n{reason}kernel: 6.17.13\nmodule: xe\nSnapshot time: 1798700000.000000001"
    return crash_dump.parse(f"{start}\nUptime: {uptime:.9f}\nProcess: {process}\nPCI ID: 0xe211\nPCI revision: 0x00")


@pytest.mark.parametrize(
    ("header", "is_older", "pid"),
    [
        (dump(), False, 7),
        (dump("x [1]\nProcess:  [7]"), False, 7),
        (dump(reason="Reason: LR job cleanup, guc_id=3\n"), False, 0),
        (dump("no process [7]"), False, 0),
        (dump("x [7]", reason=""), False, 0),  # Linux 6.12 gives only the name
        (dump(), True, 7),
        (dump(uptime=50), True, 0),
    ],
)
def test_a_dump_names_the_process_only_of_its_own_hang(header, is_older, pid):
    incidents = Incidents()
    incidents.add(line(reset(2), 100), 0, 0)
    incidents.add_dump(GPU, header, 1, is_older=is_older)
    assert [(each.kind, each.pid, each.name.isprintable()) for each in incidents.take(9).incidents] == [
        ("hang", pid, True)
    ]


def test_a_late_dump_makes_no_second_hang():
    incidents = Incidents()
    incidents.add(line(reset(2)), 0, 0)
    incidents.take(3)
    incidents.add_dump(GPU, dump(), 5, is_older=False)
    assert [(each.kind, each.pid, each.name) for each in incidents.take(6).incidents] == [("culprit", 7, "python3")]


def test_a_flood_is_counted_in_full_and_kept_in_part():
    incidents = Incidents()
    tracemalloc.start()
    for number in range(1, 10_001):
        incidents.add(line(timeout(number, number)), 0, 0)
        incidents.add(line(f"nvme {number:04x}:00:00.0: chatter"), 0, 0)
    incidents.add(line(XE + XE_FATAL), 0, 0)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    found = incidents.take(3).incidents
    assert (sum(each.count for each in found if each.kind == "hang"), found[-1].is_uncorrected) == (10_000, True)
    assert (len(found), size < 4 << 20) == (257, True)
