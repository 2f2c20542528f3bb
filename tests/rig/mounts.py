"""What a run sees. Everything here happens in the run's own mount namespace."""

import ctypes
import os
import shutil
import stat
import sys
from pathlib import Path

from tests.rig.files import put
from tests.rig.places import CHECKOUT, LIBDIR, PACKAGES, SHIM, RigError
from tests.rig.processes import checked, libc

PRELOAD = f"/{LIBDIR}/{SHIM.name}"
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_INTEL = ("libze_*.so*", "libigd*.so*")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}


def _mount(source, target, kind=None, flags=0, data=None):
    source, path, kind, data = (text and os.fsencode(text) for text in (source, target, kind, data))
    checked(libc.mount(source, path, kind, ctypes.c_ulong(flags), data), f"mount {target}")


def _bind(source, target):
    if Path(source).is_dir():
        target.mkdir(parents=True, exist_ok=True)
    else:
        target.touch()
    _mount(source, target, flags=_BIND | _RECURSIVE)


def _overlay(target, *layers):
    _mount("overlay", target, "overlay", _READ_ONLY, f"lowerdir={':'.join(map(str, layers))}:{target}")


def mount_everything(state, read_only_sys, libraries):
    stage = state / "stage"
    _mount(None, "/", flags=_RECURSIVE | _PRIVATE)
    _mount("proc", "/proc", "proc")
    _mount("tmpfs", stage, "tmpfs", data="mode=755")
    _bind(state / "sys", stage / "sys")
    for real in ("fs", "kernel", "devices/system"):
        _bind(f"/sys/{real}", stage / "sys" / real)
    if read_only_sys:
        _mount(None, stage / "sys", flags=_REMOUNT | _BIND | _READ_ONLY)
    _stage_dev(state, stage / "dev")
    # Debian's newer C library and Intel's libraries go on top of the machine's.
    others = [_stage_libraries(libraries, stage / "lib")] if libraries else []
    _overlay(f"/{LIBDIR}", *others, SHIM.parent, PACKAGES / LIBDIR)
    # This file also reaches children with an empty environment. An overlay would hide a container's /etc/hosts.
    if not any(line.split()[1].startswith("/etc/") for line in Path("/proc/mounts").read_text().splitlines()):
        put(stage / "etc/ld.so.preload", PRELOAD)
        _overlay("/etc", stage / "etc")
    _mount(stage / "sys", "/sys", flags=_BIND | _RECURSIVE)
    _mount(stage / "dev", "/dev", flags=_BIND | _RECURSIVE)


def _stage_dev(state, dev):
    dev.mkdir()
    _mount("tmpfs", dev, "tmpfs", data="mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty", "pts"):
        if os.path.exists(f"/dev/{name}"):
            _bind(f"/dev/{name}", dev / name)
    for name, target in _DEVICE_LINKS.items():
        (dev / name).symlink_to(target)
    _bind(state / "dri", dev / "dri")
    for name, source in {"rig": state, "shm": "/dev/shm"}.items():  # without the stage, which is mounted below them
        (dev / name).mkdir()
        _mount(source, dev / name, flags=_BIND)


def _stage_libraries(source, layer):
    """A layer with the Intel libraries found under `source`. It hides the rig's own, so that none can fill a gap."""
    layer.mkdir()
    found = {file.name: file for pattern in _INTEL for file in source.rglob(pattern)}
    for needed in ("libze_loader.so.1", "libze_intel_gpu.so.1"):
        if needed not in found:
            raise RigError(f"no {needed} under {source}")
    for name, file in found.items():
        if file.is_symlink():
            (layer / name).symlink_to(file.readlink().name)
        else:
            shutil.copy(file, layer / name)
    for name in {file.name for pattern in _INTEL for file in (PACKAGES / LIBDIR).glob(pattern)} - set(found):
        os.mknod(layer / name, stat.S_IFCHR, 0)  # an overlay's whiteout
    return layer


def reveal_python():
    """Let a plain user run this Python and this checkout, which may lie in a private home folder.

    In a mount namespace of the caller's own, that folder is replaced by one that holds nothing else.
    """
    needed = sorted({Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix, CHECKOUT)})
    handles, covered = {folder: os.open(folder, os.O_PATH) for folder in needed}, set()
    for folder, handle in handles.items():
        if closed := next((up for up in reversed(folder.parents) if not up.stat().st_mode & stat.S_IXOTH), None):
            _mount("tmpfs", closed, "tmpfs", data="mode=755")
            covered.add(closed)
        if covered.intersection(folder.parents):
            _bind(f"/proc/self/fd/{handle}", folder)
