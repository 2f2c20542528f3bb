"""Keeps the latest frame on a terminal, and takes its keys."""

import contextlib
import os
import re
import select
import sys
import termios
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from exporter.top.frame import Frame
from exporter.top.view import Detail, View, printable

_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_LINE_KEYS = {"j": 1, "B": 1, "k": -1, "A": -1, "G": 10**9, "F": 10**9, "4~": 10**9}
_LINE_KEYS |= dict.fromkeys(("g", "H", "1~"), -(10**9))
_PAGE_KEYS = {" ": 1, "6~": 1, "b": -1, "5~": -1}
_DETAILS = (Detail(), Detail(tiles=False), Detail(tiles=False, workloads=False))


class News(NamedTuple):
    """The last frame that came, and what is wrong now."""

    frame: Frame
    problem: str = ""
    stale_since: float | None = None  # when the frame came, if no more are coming


class Screen:
    """The part of a frame that fits the terminal, and what the keys have chosen."""

    def __init__(self) -> None:
        self._chosen: Detail | None = None  # until a key says otherwise, as much as fits
        self._shown = Detail()
        self._first = 0
        self._page = 1

    def press(self, key: str) -> None:
        key = key[2:] if key.startswith("\x1b") else key
        if key == "t":
            self._chosen = self._shown = self._shown._replace(tiles=not self._shown.tiles)
        elif key == "w":
            self._chosen = self._shown = self._shown._replace(workloads=not self._shown.workloads)
        self._first = max(self._first + _LINE_KEYS.get(key, 0) + _PAGE_KEYS.get(key, 0) * self._page, 0)

    def draw(self, news: News, console: Console) -> Text:
        width, height = console.size
        view = View(news.frame, width, ascii_only=console.options.ascii_only)
        top = [view.summary(), *self._problem(news, console), view.heading()]
        self._page = max(height - len(top) - 1, 1)
        for detail in [self._chosen] if self._chosen else _DETAILS:
            self._shown = detail
            lines = list(view.lines(detail))
            if len(lines) <= self._page:
                break
        self._first = min(self._first, max(len(lines) - self._page, 0))
        body = [line() for line in lines[self._first : self._first + self._page]]
        if news.stale_since is not None:
            body = [Text(line.plain, "dim") for line in body]
        gap = [Text()] * (self._page - len(body))
        return Text("\n", no_wrap=True, overflow="crop").join([*top, *body, *gap, self._keys(len(body), len(lines))])

    @staticmethod
    def _problem(news: News, console: Console) -> list[Text]:
        problem = printable(news.problem)
        if news.stale_since is not None:
            problem = f"These figures are {time.monotonic() - news.stale_since:.0f} s old. {problem}"
        return list(Text(problem, "bold red").wrap(console, console.width))[:3] if problem else []

    def _keys(self, shown: int, total: int) -> Text:
        verbs = ["hide" if on else "show" for on in self._shown]
        keys = f"q quit  t {verbs[0]} tiles  w {verbs[1]} workloads"
        scroll = f"  arrows scroll: {self._first + 1}-{self._first + shown} of {total}" if shown < total else ""
        return Text(keys + scroll, "dim")


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptors to read single keys from: none if the input is not a terminal."""
    if not (sys.stdin and sys.stdin.isatty()):
        yield []
        return
    descriptor = sys.stdin.fileno()
    before = termios.tcgetattr(descriptor)
    mode = termios.tcgetattr(descriptor)
    mode[3] &= ~(termios.ECHO | termios.ICANON)
    mode[6][termios.VMIN] = 1
    mode[6][termios.VTIME] = 0
    mode[6][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the shell on this screen, with no cursor
    termios.tcsetattr(descriptor, termios.TCSANOW, mode)
    try:
        yield [descriptor]
    finally:
        with contextlib.suppress(termios.error):  # the terminal has gone
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


def show(latest: Callable[[], News], console: Console) -> None:
    """Until q is pressed, or the terminal goes."""
    screen = Screen()
    drawn = None
    with _keyboard() as keyboard, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            news = latest()
            if (state := (news, console.size, int(time.monotonic()))) != drawn:
                live.update(screen.draw(news, console), refresh=True)
                drawn = state
            if select.select(keyboard, [], [], 0.1)[0]:
                keys = _KEY.findall(os.read(keyboard[0], 256).decode(errors="replace"))
                if not keys or {"q", "Q"}.intersection(keys):
                    return
                for key in keys:
                    screen.press(key)
                drawn = None
