"""What a listener in a process of its own can no longer do, and what the exporter takes from it."""

import json
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.kernel import landlock
from exporter.outputs.negotiation import FORMATS
from exporter.outputs.web import relay
from exporter.outputs.web.guards import Terms
from exporter.outputs.web.messages import LISTS, plain
from tests.support.exporter import ROOT
from tests.support.listener import USER, get, listening_apart

ATTEMPTS = """
import ctypes, json, os, socket, sys, threading
from exporter.kernel import confinement

def unshare_user():
    if libc.unshare(0x10000000):
        raise OSError

def reach_the_socket():
    socket.socket(socket.AF_UNIX).connect(folder + "/socket")

folder, libc, parent = sys.argv[1], ctypes.CDLL(None), os.getppid()
attempts = {{
    "read": lambda: open(folder + "/file").read(),
    "write": lambda: open(folder + "/file", "w"),
    "create": lambda: open(folder + "/new", "w"),
    "list": lambda: os.listdir(folder),
    "chmod": lambda: os.chmod(folder + "/file", 0o666),
    "connect": reach_the_socket,
    "fork": lambda: os.fork() or os._exit(0),
    "signal": lambda: os.kill(os.getpid(), 0),
    "environment": lambda: open(f"/proc/{{parent}}/environ").read(),
    "thread": lambda: threading.Thread().start(),
    "namespace": unshare_user,
    "root": lambda: os.setuid(0),
}}
{confine}
done = []
for name, attempt in attempts.items():
    try:
        attempt()
        done.append(name)
    except OSError:
        pass
print(json.dumps(done))
"""


@pytest.fixture
def attempt():
    """What succeeds on a file and a socket that are open to all."""
    with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as server:
        folder = Path(name)
        (folder / "file").write_text("secret")
        server.bind(str(folder / "socket"))
        server.listen()
        for path in (folder, *folder.iterdir()):
            path.chmod(0o777)

        def attempt(confine):
            command = [sys.executable, "-c", ATTEMPTS.format(confine=confine), name]
            return set(json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout))

        yield attempt


def test_these_attempts_succeed_without_confinement(attempt):
    assert attempt("") >= {"read", "write", "create", "list", "chmod", "connect", "fork", "signal", "environment"}


@pytest.mark.parametrize("may_change_user", [True, False], ids=["as it is", "in a tier that can't change user"])
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_confined_process_can_only_start_threads(attempt, may_change_user, tls):
    no_capabilities = "libc.capset(ctypes.create_string_buffer(b'\\x22\\x05\\x08\\x20', 8), bytes(24))\n"
    confine = f"confinement.confine({USER}, {USER}, reads_memory_files={tls})"
    done = attempt(no_capabilities * (not may_change_user) + confine)
    unguarded = {"read", "list", "environment"} if tls and not landlock.is_available() else set()
    assert done - unguarded == {"thread"}


def test_a_system_without_seccomp_or_landlock_is_served_and_told(log):
    first = "import ctypes; from exporter.kernel import landlock, seccomp; landlock._CREATE_RULESET = 999\n"
    first += "seccomp.allow_only = lambda calls: ctypes.CDLL('libabsent.so')"
    with listening_apart(first=first) as port:
        assert get(port).status == 200
        log.wait_for("it has no seccomp filter (libabsent.so: cannot open")
    assert "it has no Landlock rules" in log.text


def test_a_listener_that_sends_what_is_no_request_is_replaced(log):
    first = "from exporter.outputs.web import relay; ask = relay._Lane.ask\n"
    first += "def junk(lane, request):\n"
    first += "    lane._socket.send(b'\\xff' * 5 * (request.path == '/'))\n    return ask(lane, request)\n"
    first += "relay._Lane.ask = junk"
    with listening_apart(first=first) as port:
        with pytest.raises(ConnectionError):
            get(port, "/")
        log.wait_for("the listener is being replaced")
        assert get(port).body == b"/metrics"
    assert "has sent what is no request" in log.text


def test_a_long_query_stays_with_the_listener():
    with listening_apart(answer=lambda request: plain(200, request.query)) as port:
        longest = "a" * relay.MOST_QUERY_BYTES
        assert get(port, f"/api/v1/jobs?{longest}").body.strip() == longest.encode()
        assert get(port, f"/api/v1/jobs?{longest}a").status == 414
        assert get(port, f"/metrics?{longest}a").body.strip() == b""


def test_a_request_that_waits_holds_up_no_other_kind():
    waiting, go_on = threading.Event(), threading.Event()

    def answer(request):
        if request.path == "/metrics":
            waiting.set()
            go_on.wait(30)
        return plain(200, request.path)

    with listening_apart(answer=answer) as port:
        scrape = threading.Thread(target=get, args=(port,))
        scrape.start()
        assert waiting.wait(20)
        assert [get(port, path).status for path in ("/healthz", "/api/v1/events")] == [200, 200]
        assert scrape.is_alive()
        go_on.set()
        scrape.join()


NEARLY_A_REQUEST = st.builds(
    struct.Struct("!BBBH").pack,
    st.integers(0, 3),
    st.integers(0, 11),
    st.integers(0, 2),
    st.sampled_from([0, 9, 2049]),
)


@given(st.sampled_from(relay.LANES), st.lists(NEARLY_A_REQUEST | st.binary(), max_size=5))
def test_whatever_it_sends_the_routes_see_only_their_own_paths_and_headers(paths, pieces):
    def answer(request):
        seen.append((request.path in paths, request.accept in FORMATS))
        seen.append((len(request.query) <= (relay.MOST_QUERY_BYTES if request.path in LISTS else 0),))
        return plain(200, "")

    seen = []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"".join(pieces))
        theirs.shutdown(socket.SHUT_WR)
        try:
            relay.serve_lane(ours, paths, answer, Terms)
        except relay.BadRequestError:
            assert pieces
    assert all(map(all, seen))


def test_a_file_in_memory_needs_neither_pythons_call_nor_the_kernels():
    code = """
import ctypes, os
vars(os).pop("memfd_create", None)
from exporter.kernel import memory_file
first = memory_file.create()
ctypes.CDLL.memfd_create = lambda *_: -1
print(*(os.readlink(f"/proc/self/fd/{each}")[:8] for each in (first, memory_file.create())))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["/memfd:s", "/dev/shm"]
