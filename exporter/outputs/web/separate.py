"""The service that keeps a listener running in a process of its own, and answers what that asks."""

import contextlib
import logging
import marshal
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

import exporter
from exporter.backoff import Backoff
from exporter.config.settings import Settings
from exporter.kernel import files
from exporter.model import ProcessUse
from exporter.outputs.cpu_time import CpuTime
from exporter.outputs.web import relay
from exporter.outputs.web.listener import bind, url_of
from exporter.outputs.web.messages import Answer
from exporter.outputs.web.webconfig import WebConfigFile

log = logging.getLogger(__name__)

ARGUMENTS = ("-m", "exporter.outputs.web")
_VARIABLES = ("LD_LIBRARY_PATH", "PYTHON", "OPENSSL_")  # all that it needs, and none of the secrets
_PACKAGES = os.path.dirname(exporter.__path__[0])
_SETTLED_SECONDS = 10.0  # after which a listener that ends is replaced at once
_EXIT_SECONDS = 1.0
_CPU_FIELDS = slice(11, 13)  # utime and stime


class SeparateListener:
    """The port stays open between two listeners, so a client waits and is not refused. It is never read here."""

    def __init__(self, settings: Settings, web_config: WebConfigFile, answer: Answer) -> None:
        """Raises OSError."""
        assert settings.web_listen_address
        self.socket = bind(settings.web_listen_address)
        self._settings = settings
        self._web_config = web_config
        self._answer = answer
        self._stopping = threading.Event()
        self._ending = threading.Event()  # of the present listener
        self._keeper = threading.Thread(target=self._keep, name="listener", daemon=True)
        self._pid = 0
        self._cpu_time = CpuTime()

    @property
    def url(self) -> str:
        return url_of(self.socket, self._web_config.current())

    def use(self) -> ProcessUse:
        """Only one thread may ask."""
        pid = self._pid
        with contextlib.suppress(OSError):  # it has ended, or not yet started
            ticks = sum(map(int, files.stat_fields(f"/proc/{pid}")[_CPU_FIELDS]))
            self._cpu_time.follow(pid, ticks / os.sysconf("SC_CLK_TCK"))
        return ProcessUse(self._cpu_time.seconds, files.resident_bytes(pid))

    def start(self) -> None:
        self._keeper.start()

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        self._ending.set()
        self._keeper.join(max(deadline - time.monotonic(), 0))
        self.socket.close()

    def _keep(self) -> None:
        backoff = Backoff(0.1, 5.0)
        while True:
            self._ending = threading.Event()
            if self._stopping.wait(max(backoff.until - time.monotonic(), 0)):
                return
            started = time.monotonic()
            try:
                outcome = self._run_one()
            except OSError as error:
                outcome = f"it could not be started: {error.strerror}"
            if not self._stopping.is_set():
                log.error("the listener is being replaced: %s", outcome)
            if time.monotonic() - started > _SETTLED_SECONDS:
                backoff.reset()
            backoff.start(time.monotonic())

    def _run_one(self) -> str:
        """How it ended."""
        with contextlib.ExitStack() as open_:
            pairs = [[open_.enter_context(end) for end in socket.socketpair()] for _ in relay.LANES]
            process = self._spawn([theirs.fileno() for _, theirs in pairs])
            self._pid = process.pid
            for (ours, theirs), paths in zip(pairs, relay.LANES, strict=True):
                theirs.close()
                arguments = ours.dup(), paths, self._ending
                threading.Thread(target=self._serve, args=arguments, name="routes", daemon=True).start()
            self._ending.wait()
            for ours, _ in pairs:
                ours.shutdown(socket.SHUT_RDWR)
        assert process.stdin
        process.stdin.close()  # at which it ends
        try:
            return f"it ended with status {process.wait(_EXIT_SECONDS)}"
        except subprocess.TimeoutExpired:
            with contextlib.suppress(PermissionError, subprocess.TimeoutExpired):  # another user's takes CAP_KILL
                process.kill()
                process.wait(_EXIT_SECONDS)
            return "it would not end"

    def _spawn(self, lanes: list[int]) -> "subprocess.Popen[bytes]":
        settings = self._settings
        assert settings.web_user
        start = relay.Start(
            *settings.web_user,
            settings.log_level,
            settings.log_format,
            bool(self._web_config.path),
            bool(self._web_config.token_path),
            self.socket.fileno(),
            lanes,
        )
        environment = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        process = subprocess.Popen(
            [sys.executable, "-P", "-S", *ARGUMENTS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, [_PACKAGES, *sys.path]))},
            pass_fds=[start.socket, *lanes],
            start_new_session=True,
        )
        assert process.stdin
        process.stdin.write(marshal.dumps(tuple(start)))
        return process

    def _serve(self, lane: socket.socket, paths: Sequence[str], ending: threading.Event) -> None:
        try:
            with lane, contextlib.suppress(OSError):
                relay.serve_lane(lane, paths, self._answer, self._web_config.current_terms)
        except relay.BadRequestError:
            log.error("the listener has sent what is no request, and may have been broken into")
        finally:
            ending.set()
