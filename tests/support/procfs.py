"""A made-up procfs in a folder."""

import shutil

ADDRESS = "0000:03:00.0"


def xe_fdinfo(client, *, cycles=0, clock=0, memory="0", address=ADDRESS):
    return (
        f"pos:\t0\nflags:\t0100002\ndrm-driver:\txe\ndrm-client-id:\t{client}\ndrm-pdev:\t{address}\n"
        f"drm-total-vram0:\t9 GiB\ndrm-resident-vram0:\t{memory}\ndrm-resident-gtt:\t64 MiB\n"
        f"drm-cycles-ccs:\t{cycles}\ndrm-total-cycles-ccs:\t{clock}\n"
    )


def i915_fdinfo(client, *, nanoseconds=0, address=ADDRESS):
    return (
        f"drm-driver:\ti915\ndrm-client-id:\t{client}\ndrm-pdev:\t{address}\n"
        f"drm-engine-compute:\t{nanoseconds} ns\ndrm-engine-capacity-compute:\t4\n"
    )


class Procfs:
    def __init__(self, root):
        self.root = root

    def process(self, pid, cgroup="0::/", descriptors=None):
        """Start a process, or change it. `descriptors` maps numbers to the fdinfo of a render node."""
        folder = self.root / str(pid)
        for name in ("fd", "fdinfo"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "cgroup").write_text(cgroup + "\n")
        for number, text in {0: "pos:\t0\n", **(descriptors or {})}.items():
            if not (link := folder / f"fd/{number}").is_symlink():
                link.symlink_to("/dev/dri/renderD199" if number else "/dev/null")
            (folder / f"fdinfo/{number}").write_text(text, errors="replace")

    def end(self, pid):
        shutil.rmtree(self.root / str(pid), ignore_errors=True)
