"""
A live table of GPUs, their tiles and their workloads, from this machine or from a running exporter.

Keys: q quits, t and w show or hide tiles and workloads, and the arrows scroll. Where the output is not a terminal, it
prints one frame.
"""

import argparse
import contextlib
import dataclasses
import io
import logging
import signal
import sys
import threading
import time
from collections.abc import Generator

from rich.console import Console
from rich.text import Text

from exporter.commands import listing, local, remote, running
from exporter.config.settings import ASKING, SAMPLING, Settings
from exporter.config.values import Failure
from exporter.model import Snapshot
from exporter.outputs.prometheus import sample
from exporter.store.query import parse_job_query
from exporter.top import screen, view
from exporter.top.frame import Frame, Frames
from exporter.top.screen import News

SETTINGS = (*SAMPLING, *ASKING)
DEFAULTS = {"interval": "1s", "log.level": "error"}

Feed = Generator[News, None, None]

_PICTURE_WIDTH = 96
# rich's own template loads a font from the network.
_PICTURE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; letter-spacing: .16px }}
.{unique_id}-title {{ font: bold 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_arguments(parser)
    parser.add_argument("--svg", action="store_true", help="print one frame as a picture")
    parser.add_argument("--namespace", "-n", default="", metavar="NAME", help="only its pods, and their GPUs")
    parser.add_argument("--pod", default="", metavar="NAME", help="only this pod; * matches anything")


def _local(settings: Settings, frames: Frames) -> Feed:
    def news(snapshot: Snapshot) -> News:
        frame = frames.of(sample(series, float(value)) for series, value in snapshot.values.items())
        return News(frame, local.why_nothing(snapshot) if sampler.mode.reads_gpus else "")

    with local.started(dataclasses.replace(settings, on_demand=False)) as (sampler, snapshot):
        first = news(snapshot)  # it has no rates
        if not snapshot.gpus:
            yield first
        while True:
            yield news(local.second_sample(sampler, settings))


def _remote(exporter: remote.Remote, interval: float, frames: Frames) -> Feed:
    frame = Frame()
    seen = None
    while True:
        try:
            frame = frames.of(exporter.scrape())
            seen = time.monotonic()
        except remote.RemoteError as error:
            yield News(frame, str(error), seen)
        else:
            yield News(frame)
        time.sleep(interval)


def _print(frame: Frame, console: Console, width: int) -> None:
    layout = view.View(frame, width, ascii_only=console.options.ascii_only)
    lines = [layout.summary(), layout.heading(), *(line() for line in layout.lines(view.Detail()))]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)


def _print_picture(frame: Frame) -> None:
    console = Console(file=io.StringIO(), record=True, width=_PICTURE_WIDTH)
    _print(frame, console, _PICTURE_WIDTH)
    picture = console.export_svg(title="sysman-exporter top", code_format=_PICTURE, unique_id="top")
    sys.stdout.buffer.write(picture.replace("&#160;", " ").encode())  # some viewers trim no-break spaces


def _watch(feed: Feed, console: Console) -> None:
    latest: list[News | Exception] = [News(Frame(), "Waiting for the first sample.")]

    def follow() -> None:
        try:
            for news in feed:
                latest[0] = news
        except Exception as error:  # raised again below, so that the screen does not just freeze
            latest[0] = error

    def current() -> News:
        if isinstance(news := latest[0], Exception):
            raise news
        return news

    logging.disable()  # it would write over the table
    for number in (signal.SIGTERM, signal.SIGQUIT):  # so that the terminal is put back
        signal.signal(number, signal.default_int_handler)
    threading.Thread(target=follow, daemon=True).start()  # the kernel ends the worker with it
    with contextlib.suppress(KeyboardInterrupt):
        screen.show(current, console)


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    query = listing.parse_flags(parse_job_query, {"namespace": arguments.namespace, "pod": arguments.pod})
    frames = Frames(query.names if query.namespace or query.pod else None)
    exporter, _ = running.find(settings, arguments)
    feed = _remote(exporter, settings.interval, frames) if exporter else _local(settings, frames)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console()
    if sys.stdout.isatty() and console.is_terminal and not (console.is_dumb_terminal or arguments.svg):
        _watch(feed, console)
        return 0
    with contextlib.closing(feed):
        frame, problem, _ = next(feed)
    if arguments.svg and frame.gpus:
        _print_picture(frame)
    elif frame.gpus or not problem:
        _print(frame, console, view.full_width(frame))
    if problem:
        raise Failure(view.printable(problem)) if exporter else local.NoGpu(problem)
    return 0
