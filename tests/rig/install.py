"""Unpack Debian's loader and driver into RIG_DIR, and build the shim."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rig.places import HERE, PACKAGES, RIG_DIR, SHIM, RigError

DRIVER = ("libze-intel-gpu1", "libze1", "libze-dev", "libigdgmm12")
RUNTIME = ("libc6", "libstdc++6", "libgcc-s1", "linux-libc-dev")
TESTED_DRIVER = "26.27.39122.14"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
TOOLS = {
    "gcc": "/usr/bin/gcc",
    "libc6-dev": "/usr/include/stdio.h",
    "util-linux": "/usr/bin/setpriv",
    "debian-archive-keyring": KEYRING,
}
STAMP = RIG_DIR / "installed"


def install(suite, debs):
    if platform.machine() != "x86_64" or not shutil.which("dpkg-deb"):
        raise RigError("the rig needs Debian on x86-64")
    if missing := [package for package, file in TOOLS.items() if not os.path.exists(file)]:
        _call(f"install {', '.join(missing)}", "apt-get", "-q", "update")
        _call(f"install {', '.join(missing)}", "apt-get", "-qy", "install", "--no-install-recommends", *missing)
    RIG_DIR.mkdir(parents=True, exist_ok=True)
    wanted = " ".join([suite, *DRIVER, *RUNTIME])
    with open(RIG_DIR / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if debs or not PACKAGES.is_dir() or _text(STAMP) != wanted:
            _unpack(debs or _download(suite))
            STAMP.write_text(wanted)
    refresh_shim()
    print(f"the rig is installed in {RIG_DIR}")


def refresh_shim():
    """Build the shim, unless it was built from the present sources."""
    if not STAMP.exists():
        raise RigError(f"the rig is not installed in {RIG_DIR}: run `python -m tests.rig install`")
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(HERE.glob("shim/*.c")))).hexdigest()
    if SHIM.exists() and _text(RIG_DIR / "shim.sha256") == digest:
        return
    SHIM.parent.mkdir(exist_ok=True)
    built, include = RIG_DIR / f"shim.{os.getpid()}", PACKAGES / "usr/include"
    flags = "-O2 -Wall -Wno-nonnull-compare -fno-strict-aliasing -fno-delete-null-pointer-checks -shared -fPIC".split()  # noqa: SIM905
    headers = ["-isystem", include, "-isystem", include / "x86_64-linux-gnu"]
    _call("build the shim", "gcc", *flags, *headers, HERE / "shim/shim.c", "-o", built)
    built.chmod(0o755)
    built.replace(SHIM)
    (RIG_DIR / "shim.sha256").write_text(digest)


def _text(path):
    return path.read_text() if path.exists() else None


def _call(purpose, *command, cwd=None):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RigError(f"cannot {purpose}: {command[0]} failed\n{(result.stderr or result.stdout).strip()}")
    return result.stdout


def _mirror():
    if os.environ.get("RIG_MIRROR"):
        return os.environ["RIG_MIRROR"]
    listing = _call("find a mirror", "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for uri in listing.split():
        if uri.rstrip("/").endswith(("/debian", "/debian.list")):
            return uri
    raise RigError("no Debian mirror in apt's configuration: set RIG_MIRROR")


def _download(suite):
    """Fetch the packages with a private apt state, which leaves the machine's own untouched."""
    debs = RIG_DIR / "debs"
    shutil.rmtree(debs, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary:
        apt = Path(temporary)
        for folder in (debs, apt / "parts", apt / "state/lists/partial", apt / "cache/archives/partial"):
            folder.mkdir(parents=True)
        (apt / "status").touch()
        (apt / "sources.list").write_text(f"deb [arch=amd64 signed-by={KEYRING}] {_mirror()} {suite} main\n")
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")  # these would clean the machine's cache
        (apt / "hooks.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
        options = {
            "Dir::Etc::sourcelist": apt / "sources.list",
            "Dir::Etc::sourceparts": apt / "parts",
            "Dir::State": apt / "state",
            "Dir::State::status": apt / "status",
            "Dir::Cache": apt / "cache",
            "APT::Sandbox::User": "root",
            "APT::Update::Error-Mode": "any",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        get = ["apt-get", "-q", "-c", apt / "hooks.conf", *(f"-o{key}={value}" for key, value in options.items())]
        _call(f"read the index of Debian {suite}", *get, "update")
        _call(f"download the driver from Debian {suite}", *get, "download", *DRIVER, *RUNTIME, cwd=debs)
    return debs


def _unpack(debs):
    found = {deb.name.partition("_")[0]: deb for deb in debs.glob("*.deb")}
    if missing := [package for package in DRIVER + RUNTIME if package not in found]:
        raise RigError(f"{debs} lacks {', '.join(missing)}")
    STAMP.unlink(missing_ok=True)
    SHIM.unlink(missing_ok=True)
    shutil.rmtree(PACKAGES, ignore_errors=True)
    for deb in found.values():
        _call(f"unpack {deb.name}", "dpkg-deb", "-x", deb, PACKAGES)
    if TESTED_DRIVER not in (name := found[DRIVER[0]].name):
        print(f"rig: warning: the tests were written for driver {TESTED_DRIVER}, not {name}", file=sys.stderr)
