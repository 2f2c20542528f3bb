"""Log lines in logfmt or JSON. A repeated fault is logged once and then summarised, and no secret is logged."""

import contextlib
import json
import logging
import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from urllib.parse import unquote

SUMMARY_SECONDS = 600.0
VERDICT = {"verdict": True}  # as a record's `extra`: it is never held back, and is the last to be dropped
_MOST_FAULTS = 1000
_MOST_WAITING = 1000  # lines of each kind
_LAST_LINES_SECONDS = 0.5
_VARYING = re.compile(r"0x[0-9a-f]+|[0-9]+\.[0-9]+|[0-9]{5,}")  # in libraries' messages: objects, delays and ports
_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)[\w.-]+=[^\s'\"]+")  # a user and password, or a query


def _secrets() -> list[str]:
    """The values of the OTLP headers, which a receiver may quote in its refusal. Longest first."""
    found = set()
    for name, text in os.environ.items():
        if name.startswith("OTEL_") and name.endswith("_HEADERS"):
            for header in text.split(","):
                value = header.partition("=")[2].strip()
                found |= {value, unquote(value), *unquote(value).split()[1:]}
    return sorted((secret for secret in found if len(secret) > 3), key=len, reverse=True)


class Formatter(logging.Formatter):
    """Writes a record as one line of logfmt or JSON, without its secrets."""

    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"
        self._secrets = _secrets()

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "msg": self._redact(record.getMessage()),
        }
        if repeats := getattr(record, "repeats", 0):
            fields["repeats"] = repeats
        if record.exc_info:
            fields["error"] = self._redact(self.formatException(record.exc_info))
        if self._json:
            return json.dumps(fields)
        return " ".join(
            f"{key}={json.dumps(value) if key in ('msg', 'error') else value}" for key, value in fields.items()
        )

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return _IN_URL.sub("<secret>", text)


class Repeats(logging.Filter):
    """Lets a warning through once in a while, with how often it was held back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._faults: dict[str, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING or hasattr(record, "verdict"):
            return True
        key = record.getMessage() if record.name.startswith("exporter.") else _VARYING.sub("", record.getMessage())
        now = self._clock()
        logged, held = self._faults.get(key, (now - SUMMARY_SECONDS, 0))
        if now - logged < SUMMARY_SECONDS:
            self._faults[key] = logged, held + 1
            return False
        if len(self._faults) >= _MOST_FAULTS:
            self._faults.clear()
        self._faults[key] = (now, 0)
        record.repeats = held
        return True


class _Background(logging.Handler):
    """Queues lines for a thread of its own, so that a standard error that nobody reads holds up nothing else."""

    def __init__(self, direct: logging.Handler) -> None:
        super().__init__()
        self.formatter = direct.formatter
        self.filters = direct.filters
        self._verdicts: deque[tuple[int, str]] = deque(maxlen=_MOST_WAITING)
        self._others: deque[tuple[int, str]] = deque(maxlen=_MOST_WAITING)
        self._count = 0
        self._written = 0
        self._changed = threading.Condition()

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        with self._changed:
            self._count += 1
            (self._verdicts if hasattr(record, "verdict") else self._others).append((self._count, line))
            self._changed.notify_all()

    def write_lines(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._count > self._written)
                waiting = sorted([*self._verdicts, *self._others])
                self._verdicts.clear()
                self._others.clear()
            lines = [line for _, line in waiting]
            if dropped := waiting[-1][0] - self._written - len(lines):
                message = f"{dropped} lines were dropped, because standard error was not read"
                lines.insert(0, self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, message, (), None)))
            with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
                stream.write("".join(f"{line}\n" for line in lines).encode())
            with self._changed:
                self._written = waiting[-1][0]
                self._changed.notify_all()

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._written == self._count, _LAST_LINES_SECONDS)


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    """From here on, logging never blocks. Call `configure` first. The last lines get a moment to be written."""
    root = logging.getLogger()
    handler = _Background(root.handlers[0])
    root.handlers = [handler]
    threading.Thread(target=handler.write_lines, name="log", daemon=True).start()
    try:
        yield
    finally:
        handler.finish()


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(style))
    handler.addFilter(Repeats())
    ours = logging.getLevelNamesMapping()[level.upper()]
    # Libraries stay at warnings: their debug lines hold whole requests.
    logging.basicConfig(level=max(ours, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("exporter").setLevel(ours)
    logging.captureWarnings(True)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it writes past this handler, and its errors reach us anyway
