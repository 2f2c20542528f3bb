"""A commit has to outlast a crash of the host. SQLite commits by deleting its journal, so that has to be synced."""

import subprocess
import sys

from tests.support.exporter import ROOT, environment

TRACER = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static int synced(int fd, int call) {
    char link[40], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0) dprintf(1, "sync %s\n", path);
    return syscall(call, fd);
}
int fsync(int fd) { return synced(fd, SYS_fsync); }
int fdatasync(int fd) { return synced(fd, SYS_fdatasync); }
int unlink(const char *path) { return dprintf(1, "unlink %s\n", path), syscall(SYS_unlink, path); }
"""
COMMIT = """
import sys
from exporter.store.saved_state import SavedNode
from exporter.store.database import Owner, Store
Store(sys.argv[1], create=True).save(Owner("node", "", False), "boot", SavedNode(), [])
"""


def test_a_commit_ends_with_a_sync_of_the_folder(tmp_path):
    tracer = tmp_path / "tracer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tracer], input=TRACER, text=True, check=True)
    command = [sys.executable, "-c", COMMIT, tmp_path]
    calls = subprocess.check_output(command, env=environment({"LD_PRELOAD": str(tracer)}), cwd=ROOT, text=True)
    store = tmp_path / "state.db"
    assert calls.splitlines()[-3:] == [f"sync {store}", f"unlink {store}-journal", f"sync {tmp_path}"]
