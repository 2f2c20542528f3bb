"""Start a run in its own mount and PID namespaces, or join one."""

import fcntl
import json
import os
import re
import shutil
from pathlib import Path

from tests.rig import dump, kernel_files, mounts, table
from tests.rig.control import Rig
from tests.rig.files import put
from tests.rig.install import refresh_shim
from tests.rig.places import HERE, RUNS, RigError
from tests.rig.processes import become, checked, libc, supervised

_NEW_MOUNTS, _NEW_PIDS = 0x20000, 0x20000000
_FOLDERS = ("stage", "cgroups", "dri/by-path", "sys/fs", "sys/kernel", "sys/devices/system", "sys/class/drm")


def run(options):
    refresh_shim()
    name = options.name or f"run-{os.getpid()}"
    profile = _profile(options.profile or (dump.nearest_profile(options.dump) if options.dump else "b60"))
    profile = dump.adapted(profile, options.dump) if options.dump else profile
    if profile.get("integrated") and options.cards > 1:
        raise RigError("a machine has only one integrated GPU")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise RigError("a run's name is made of letters, digits, '.', '_' and '-'")
    os.umask(0o022)
    state = RUNS / name
    RUNS.mkdir(exist_ok=True)

    def namespaces():
        checked(libc.unshare(_NEW_PIDS), "unshare")
        return supervised(first_process)

    def first_process():
        put(state / "pid", os.readlink("/proc/self"))  # still the machine's /proc
        checked(libc.unshare(_NEW_MOUNTS), "unshare")
        mounts.mount_everything(state, options.ro_sys, options.libraries)
        return supervised(lambda: _start(options))

    with open(RUNS / f".{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RigError(f"a run named {name} is already going") from None
        shutil.rmtree(state, ignore_errors=True)
        try:
            for folder in (*_FOLDERS, "sys/bus/pci/devices"):
                (state / folder).mkdir(parents=True)
            put(state / "run.json", json.dumps({"profile": profile, "cards": options.cards}))
            put(state / "table", table.empty(options.trace), 0o644)
            put(state / "release", options.kernel.encode())
            if options.btf != "none":
                put(state / "btf", kernel_files.btf(options.kernel, has_backport=options.btf == "backport"))
            put(state / "wakefulness", bytes(4096), 0o666)
            for card in range(options.cards):
                put(state / f"counters/{card}", b"")
            rig = Rig(name)
            for card in rig.cards:
                rig.plug(card.index)
            return supervised(namespaces)
        finally:
            shutil.rmtree(state, ignore_errors=True)
            os.unlink(lock.name)


def join(options):
    first, folder = Rig(options.name).pid, os.getcwd()
    os.umask(0o022)
    checked(libc.setns(os.pidfd_open(first), _NEW_MOUNTS | _NEW_PIDS), "setns")
    os.chdir(folder)
    return supervised(lambda: _start(options))


def _start(options):
    if not os.path.exists("/etc/ld.so.preload") or mounts.PRELOAD not in Path("/etc/ld.so.preload").read_text():
        os.environ["LD_PRELOAD"] = f"{mounts.PRELOAD} {os.environ.get('LD_PRELOAD', '')}".strip()
    if options.user:
        checked(libc.unshare(_NEW_MOUNTS), "unshare")
        mounts.reveal_python()
    become(options.command, options.user, options.capabilities)


def _profile(name):
    source = Path(name) if name.endswith(".json") else HERE / f"profiles/{name}.json"
    if not source.is_file():
        known = ", ".join(sorted(file.stem for file in HERE.glob("profiles/*.json")))
        raise RigError(f"no profile {name}: give a .json file or one of {known}")
    return json.loads(source.read_text())
