"""What the kernel's lines and uevents say of a card's ability to work. The lines follow the drivers' source."""

import pytest

from exporter.evidence.line_context import LineContext
from exporter.evidence.line_signs import LineSigns
from exporter.evidence.signs import Sign, SignBook
from exporter.kernel import uevents
from exporter.kernel.gpu_lines import read_line
from exporter.kernel.kmsg import Record
from exporter.model import Cause
from tests.support.kernel_log import XE_OWN_JOB, XE_OWN_WARNING, XE_RESET, XE_TIMEOUT

GPU = "0000:4d:00.0"
XE, I915 = f"xe {GPU}: ", f"i915 {GPU}: "
RESET = [XE + f"[drm] Tile0: GT0: reset {word}" for word in ("queued", "started", "done")]
OWN_JOB = [XE + XE_OWN_JOB, XE + XE_OWN_WARNING]
TENANT = XE + XE_TIMEOUT.format(queue=5, name="python3", pid=7)
TLB = XE + "[drm] *ERROR* TLB invalidation fence timeout, seqno={count} recv=51"
G2H = XE + "[drm] *ERROR* GT0: Timed out wait for G2H, fence {count}, action 3003, done no"
CHIP = I915 + "[drm] GT0: Resetting chip for stopped heartbeat on rcs0"
STARTED = f"[drm] Initialized xe 1.1.0 for {GPU} on minor 1"


def signs(timed_lines):
    context, follower = LineContext(logs_killed_jobs=False), LineSigns()
    lines = (context.correct(read_line(Record(0, seconds, text))) for seconds, text in timed_lines)
    return [sign for line in lines for sign in follower.follow(line, line.seconds)]


def repeated(texts, period, seconds=600):
    moments = (count * period for count in range(int(seconds / period) + 1))
    return [(moment, text.format(count=count)) for count, moment in enumerate(moments) for text in texts]


@pytest.mark.parametrize(
    ("texts", "period", "why"),
    [
        ([*OWN_JOB, *RESET], 0.5, "own jobs"),
        ([*OWN_JOB, *RESET], 5, "own jobs"),
        ([XE + XE_RESET.format(queue=0), *OWN_JOB, *RESET, TENANT], 5, "own jobs"),  # its tenants only suffer
        (OWN_JOB[:1], 5, "own jobs"),
        (OWN_JOB[1:], 5, "own jobs"),
        ([f"Fence expiration time out i915-{GPU}:[i915]:{{count}}!"], 20, "own jobs"),
        (RESET, 1, "reset again and again"),
        ([I915 + "[drm] GPU HANG: ecode 12:0:00000000", CHIP], 20, "reset again and again"),
        ([I915 + "GT0: Resetting chip for dead GuC"], 10, "reset again and again"),
        (
            [XE + "[drm] GT0: Check job timeout: seqno=2, lrc_seqno=1, guc_id=5, not started", TENANT, *RESET],
            5,
            "again",
        ),
        ([G2H, *RESET], 3, "reset again and again"),
        ([TLB], 2, "firmware"),
        ([TLB, TLB.replace("51", "9"), TENANT], 2, "firmware"),  # each GT counts by itself
        ([G2H], 1, "firmware"),
        ([I915 + "[drm] *ERROR* GT0: GUC: TLB invalidation response timed out for seqno {count}"], 2, "firmware"),
        ([I915 + "[drm] *ERROR* GT0: GUC: CT: No response for request 0x4100 (fence {count})"], 1, "firmware"),
        ([I915 + "GT0 [GUC COMMUNICATION] CT: fence {count} timed out"], 15, "firmware"),
    ],
)
def test_trouble_that_goes_on_is_a_sign_after_30_to_60_seconds_and_never_once_alone(texts, period, why):
    first = next(sign for sign in signs(repeated(texts, period)) if sign.cause is Cause.NO_PROGRESS)
    assert (30 <= first.moment < 60, why in first.why) == (True, True)
    assert {sign.cause for sign in signs(repeated(texts, 31))} <= {Cause.RESET}


@pytest.mark.parametrize("period", [0.5, 2, 10, 29])
@pytest.mark.parametrize(
    "texts",
    [
        [XE + XE_RESET.format(queue=5), TENANT],
        [XE + "[drm] GT0: Schedule disable failed to respond", *RESET, TENANT],
        [XE + "[drm] Tile0: GT0: Schedule disable failed to respond, guc_id=5", *OWN_JOB, *RESET, TENANT],
        [XE + "[drm] *ERROR* GT0: GuC engine reset request failed on 4:0 because 0x00000000", *RESET, G2H],
        [XE + "[drm] GT0: VM job timed out on non-killed execqueue", *RESET, *RESET],
        [XE + "[drm] Tile0: GT0: Suspend fence, guc_id=5, failed to respond"],
        [XE + "[drm] GT0: Setting compute mode to 2", *RESET],
        [TLB.replace("51", "{count}")],  # it answers, though late
        [G2H.replace("done no", "done yes")],
        [I915 + "[drm] *ERROR* GT0: GUC: Engine reset failed on 0:0 (rcs0) because 0x00000000", CHIP],
        [I915 + "[drm] GPU HANG: ecode 12:1:85dffffb, in ffmpeg [7]", CHIP, CHIP.replace("GT0", "GT1")],
        [CHIP, I915 + "[drm] ffmpeg[7] context reset due to GPU hang"],
    ],
)
def test_hangs_that_are_cured_are_no_sign_however_many(texts, period):
    assert {sign.cause for sign in signs(repeated(texts, period))} <= {Cause.RESET}


def test_xe_gives_its_own_queue_up_when_one_job_has_timed_out_three_times():
    tries = [(seconds, text.format(count=9)) for seconds in (0, 5, 10) for text in (*RESET, *OWN_JOB)]
    assert [sign.moment for sign in signs(tries) if sign.cause is Cause.NO_PROGRESS] == [10]


def test_a_new_start_of_the_driver_ends_a_run():
    assert [sign.cause for sign in signs([*repeated([TLB], 2, 28), (29, STARTED), (30, TLB.format(count=1))])] == [
        "started"
    ]


@pytest.mark.parametrize(
    ("text", "cause", "is_quoted"),
    [
        (XE + "probe with driver xe failed with error -71", Cause.PROBE_FAILED, True),
        (f"i915: probe of {GPU} failed with error -5", Cause.PROBE_FAILED, True),
        (XE + "[drm] *ERROR* GT0: resume failed (-ETIMEDOUT)", Cause.NO_PROGRESS, True),
        (I915 + "[drm] *ERROR* Runtime resume failed, disabling it (-5)", Cause.NO_PROGRESS, True),
        (XE + "[drm] *ERROR* GT0: reset failed (-ETIMEDOUT)", Cause.WEDGED, False),
        (I915 + "GT0 [GT OTHER] Failed to initialise HW following reset (-5)", Cause.WEDGED, False),
        (XE + "AMC Alert: Catastrophic", Cause.WEDGED, False),
        (XE + "AMC Alert: Thermal Trip", Cause.BOARD_HOT, True),
        (XE + "AMC Alert: Firmware Download", Cause.BOARD_HALT, True),
        (I915 + "[Hardware Error]: [HBM ERROR]: Unrepairable fault has been detected, replace", Cause.BAD_MEMORY, True),
        (I915 + "[drm] *ERROR* GT0: unrepairable HBM fault present", Cause.BAD_MEMORY, True),
    ],
)
def test_a_line_that_is_a_sign_by_itself(text, cause, is_quoted):
    assert [(sign.cause, text in sign.why) for sign in signs([(0, text)])] == [(cause, is_quoted)]


@pytest.mark.parametrize(("seconds", "last"), [(1, Cause.WEDGED), (60, Cause.STARTED)])
def test_i915_stays_wedged_through_the_start_in_which_it_says_so(seconds, last):
    lines = [(0, I915 + "[drm] *ERROR* Failed to initialize GPU, declaring it wedged!"), (seconds, STARTED)]
    assert signs(lines)[-1].cause is last


def test_a_flood_of_signs_is_kept_in_part_and_in_order():
    book = SignBook()
    book.add(GPU, Sign(Cause.BAD_MEMORY, 0))
    for moment in range(1, 3000):
        book.add(GPU, Sign((Cause.RESET, Cause.STARTED, Cause.WEDGED)[moment % 3], moment))
    taken = book.take()[GPU]
    assert (taken[0].cause, taken[-1], len(taken) < 30) == (Cause.BAD_MEMORY, Sign(Cause.WEDGED, 2999), True)
    assert (book.has_news, book.take()) == (False, {})


@pytest.mark.parametrize(
    ("header", "key", "expected"),
    [
        ("change@{gpu}/drm/card1", "WEDGED=rebind,bus-reset", (GPU, "rebind,bus-reset")),
        ("change@{gpu}/drm/card1", "RESET_FAILED=1\0RESET_ENABLED=1\0RESET_UNIT=gt", (GPU, "")),
        ("change@{gpu}/drm/card1", "RESET_FAILED=1\0RESET_ENABLED=1\0RESET_UNIT=engine", None),
        ("add@{gpu}/drm/card1", "MINOR=1", (GPU, None)),
        ("change@{gpu}/drm/card1", "HOTPLUG=1", None),
        ("add@{gpu}/drm/card1/card1-DP-1", "DEVTYPE=drm_connector", None),
        ("remove@{gpu}/drm/card1", "WEDGED=none", None),
        ("change@/devices/virtual/net/eth0", "WEDGED=none", None),
    ],
)
def test_a_uevent(header, key, expected):
    header = header.format(gpu=f"/devices/pci0000:4a/0000:4a:01.0/0000:4b:00.0/0000:4c:01.0/{GPU}")
    assert uevents.parse(f"{header}\0SUBSYSTEM=drm\0{key}\0SEQNUM=9\0".encode()) == expected
