"""How long a scrape takes, beside node_exporter's and the obvious exporter's."""

import contextlib
import gzip
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import Row, Scraper, cpu_seconds
from benchmarks.node import INTERVAL, as_in_the_chart, busy_node, is_full
from tests.support.exporter import eventually, free_port, run

_ROUNDS = 5  # for each repeat
_FURTHER = 5


def _node_exporter(folder: Path) -> Path:
    """Debian's, unpacked and not installed, since its package would start a service."""
    subprocess.run(["apt-get", "-qq", "update"], check=True)
    subprocess.run(
        ["apt-get", "-qq", "-oAPT::Sandbox::User=root", "download", "prometheus-node-exporter"], cwd=folder, check=True
    )
    subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
    return folder / "usr/bin/prometheus-node-exporter"


def _peer(stack: contextlib.ExitStack, command: list[str], port: int, given: str = "") -> tuple[int, Scraper]:
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    )
    stack.callback(process.terminate)
    assert process.stdin
    with process.stdin:
        process.stdin.write(given)
    eventually(lambda: Scraper(port).scrape())
    return process.pid, Scraper(port)


def _series(scraper: Scraper) -> int:
    return sum(not line.startswith(b"#") for line in gzip.decompress(scraper.body).splitlines())


def rows(repeats: int) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        rig, kubelet = stack.enter_context(busy_node("max1550"))
        sample = run("once", "--format=json", f"--kubelet.socket={kubelet.socket}", prefix=rig.prefix())
        port = free_port()
        _, obvious = _peer(stack, [sys.executable, "-m", "benchmarks.obvious", str(port)], port, sample.stdout)
        binary, port = _node_exporter(Path(stack.enter_context(tempfile.TemporaryDirectory()))), free_port()
        node_pid, node = _peer(stack, [str(binary), f"--web.listen-address=127.0.0.1:{port}"], port)
        exporter = stack.enter_context(as_in_the_chart(rig, kubelet))
        exporter.until(is_full)
        ours = Scraper(exporter.port)
        for scraper in (ours, node, obvious):
            scraper.scrape()
        firsts, furthers, nodes, obviouses = [], [], [], []
        node_cpu = cpu_seconds([node_pid])
        for _ in range(repeats * _ROUNDS):
            before = ours.body
            time.sleep(INTERVAL + 0.01)
            firsts.append(ours.scrape())
            if ours.body == before:
                raise ValueError("the exporter has taken no new sample")
            furthers.append(median(ours.scrape() for _ in range(_FURTHER)))
            nodes.append(node.scrape())
            obviouses.append(obvious.scrape())
        node_cpu = (cpu_seconds([node_pid]) - node_cpu) / len(nodes)

    def row(figure: str, times: list[float], others: list[float], target: float, more: str = "") -> Row:
        ratios = [a / b for a, b in zip(times, others, strict=True)]
        return Row(
            figure, ratios, "x", target, f"{1000 * median(times):.2f} against {1000 * median(others):.1f} ms{more}"
        )

    sizes = f"; {_series(ours)} against {_series(node)} series, for which it takes {1000 * node_cpu:.0f} ms of CPU"
    yield row("First scrape of a snapshot, to node_exporter's", firsts, nodes, 0.3, sizes)
    yield row(
        "First scrape of a snapshot, to the obvious exporter's", firsts, obviouses, 0.1, f"; {_series(obvious)} series"
    )
    yield row("A further scrape, to node_exporter's", furthers, nodes, 0.05)
