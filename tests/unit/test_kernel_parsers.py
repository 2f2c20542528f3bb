"""fdinfo and cgroup text, in the kernel's documented formats and torn."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.kernel import cgroup, fdinfo
from tests.support.procfs import i915_fdinfo, xe_fdinfo

ID, OUTER = "c0ffee00" * 8, "0123abcd" * 8
UID = "0f3c1b9e-7a52-4d7c-9c1e-5b0a6f1d2e34"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
USER = "/user.slice/user-1000.slice/user@1000.service"
PATHS = {
    f"0::/kubepods/burstable/pod{UID}/{ID}": f"container:{ID}",
    f"0::/kubepods/pod{UID.replace('-', '')}/{ID}": f"container:{ID}",  # a static pod
    f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{ID}.scope": f"container:{ID}",
    f"0::/kubepods.slice/{SLICE}/crio-{ID}.scope/container": f"container:{ID}",
    f"0::/kubepods.slice/{SLICE}/crio-conmon-{ID}.scope": "",
    f"0::/kubepods.slice/{SLICE}/docker-{ID}.scope": f"container:{ID}",
    f"0::/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}": f"container:{ID}",
    f"0::/system.slice/docker-{OUTER}.scope/kubelet.slice/kubelet-{SLICE}/cri-containerd-{ID}.scope": f"container:{ID}",
    f"0::/kubepods.slice/{SLICE}/cri-containerd-{OUTER}.scope/docker/{ID}": f"container:{ID}/{OUTER}",
    f"0::/../{ID}": f"container:{ID}",
    f"0::/../../{SLICE}/cri-containerd-{ID}.scope": f"container:{ID}",
    f"12:devices:/kubepods/pod{UID}/{ID}\n3:cpu,cpuacct:/kubepods/pod{UID}/{ID}\n0::/": f"container:{ID}",
    "0::/system.slice/n1_slurmstepd.scope/job_4711/step_0/user/task_3": "job:4711",
    "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0": "job:sEKNKTV3WPV500",
    "4:memory:/slurm/uid_1000/job_77/step_batch\n1:name=systemd:/system.slice/slurmd.service": "job:77",
    f"0::/kubepods/pod{UID}/{OUTER}/system.slice/slurmstepd.scope/job_8/step_0": "job:8",
    "0::/user.slice/job_12": "",
    f"0::/system.slice/docker-{ID}.scope": f"host-container:{ID}/",
    f"0::/../../docker/{ID}": f"host-container:{ID}/",
    f"5:devices:/docker/{ID}\n0::/system.slice/containerd.service": f"host-container:{ID}/",
    f"0::/machine.slice/libpod-{ID}.scope/container": f"host-container:{ID}/",
    f"0::/machine.slice/libpod-conmon-{ID}.scope": "",
    f"0::{USER}/app.slice/web.service/libpod-payload-{ID}": f"host-container:{ID}/",
    "0::/lxc.payload.media/system.slice/jellyfin.service": "host-container:/media",
    "0::/lxc.monitor.media": "",
    "0::/lxc/105/ns/system.slice/frigate.service": "host-container:/105",
    f"0::/lxc/105/ns/system.slice/docker-{ID}.scope": f"host-container:{ID}/",
    "0::/system.slice/jellyfin.service": "unit:jellyfin.service",
    "0::/system.slice/system-ollama.slice/ollama@b60.service/runner": "unit:ollama@b60.service",
    f"0::{USER}/session.slice/org.gnome.Shell@wayland.service": "unit:org.gnome.Shell@wayland.service",
    f"0::{USER}/app.slice/app-firefox-2117.scope": "",
    "0::/machine.slice/machine-qemu\\x2d3\\x2dwin\\x2d11.scope/libvirt/emulator": "vm:win-11",
    "0::/qemu.slice/101.scope": "vm:101",
    # Nobody passes for another job by making folders.
    "4:freezer:/slurm/uid_1000/job_77/step_0/job_78/step_0": "job:77",
    f"0::/system.slice/slurmstepd.scope/job_8/step_0/{ID}": "job:8",
    f"0::{USER}/app.slice/slurm.scope/job_78/step_0": "",
    f"0::/system.slice/slurmstepd.scope/job_8/step_0/kubepods/pod{UID}/{ID}": f"container:{ID}",
    f"0::/system.slice/slurmstepd.scope/job_8/step_0/libpod-{ID}": "job:8",
    f"0::/../../{SLICE}/docker-{ID}.scope": f"container:{ID}",
    f"0::/{ID}0": "",
    "0::/user.slice/user-1000.slice/session-3.scope": "",
    "0::/": "",
    "": "",
}


@pytest.mark.parametrize(("text", "owner"), PATHS.items())
def test_owner(text, owner):
    assert cgroup.owner(text) == owner


def test_xe_client():
    text = (
        xe_fdinfo(7, cycles=5, clock=20, memory="1024 MiB")
        + "drm-resident-vram1:\t512 KiB\ndrm-engine-capacity-ccs:\t2"
    )
    assert fdinfo.parse(text) == ("0000:03:00.0", 7, {"ccs": (5, 20, 2)}, 2**30 + 2**19)


def test_i915_client():
    text = i915_fdinfo(9, nanoseconds=123) + "drm-engine-video-enhance:\t8 ns\ndrm-resident-stolen-local0:\t4 KiB\n"
    assert fdinfo.parse(text) == ("0000:03:00.0", 9, {"compute": (123, None, 4), "video-enhance": (8, None, 1)}, None)


@pytest.mark.parametrize("text", ["", "pos:\t0", xe_fdinfo(1).replace("xe", "amdgpu"), xe_fdinfo("x")])
def test_no_client(text):
    assert fdinfo.parse(text) is None


@st.composite
def torn(draw, texts):
    text = draw(st.sampled_from(texts))
    start, end = sorted(draw(st.integers(0, len(text))) for _ in range(2))
    return (
        text[:start]
        + draw(st.text(max_size=12) | st.sampled_from(["²", "-1", "9" * 5000, "\n", ":", " TiB"]))
        + text[end:]
    )


@settings(max_examples=400)
@given(torn([xe_fdinfo(7, cycles=5, clock=20, memory="3 KiB"), i915_fdinfo(9, nanoseconds=123)]))
def test_torn_fdinfo_gives_nothing_or_sane_numbers(text):
    if client := fdinfo.parse(text):
        assert client.memory is None or client.memory >= 0
        assert all(engine.busy >= 0 and engine.capacity >= 1 for engine in client.engines.values())


@settings(max_examples=400)
@given(torn(list(PATHS)))
def test_a_torn_cgroup_names_only_what_is_in_it(text):
    assert all(part in text.replace("\\x2d", "-") for part in cgroup.owner(text).partition(":")[2].split("/"))
