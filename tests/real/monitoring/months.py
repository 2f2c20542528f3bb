"""
Months in the life of some nodes, in a real Prometheus that keeps 10 days.

Whole exporters run on a clock of the test's own, and their ledgers' series are sent under that clock's times.
Prometheus evaluates rules only at the present, so the test asks it each rule's query at the past time, and sends the
result back.
"""

import http.client
import re
import struct
from contextlib import closing, contextmanager

import yaml

from dashboards.bills import LAST
from exporter.outputs.prometheus import sample
from tests.lab.servers import Prometheus
from tests.real.monitoring.timeline import RULES
from tests.support.billed_node import BilledNode
from tests.support.kubelet import varint

(LEDGER_RULES,) = (each["rules"] for each in yaml.safe_load(RULES.read_text())["groups"] if "ledger" in each["name"])


def _field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


class Months:
    def __init__(self, prometheus, connection, folder, start):
        self.prometheus, self._connection, self._folder = prometheus, connection, folder
        self.start, self.seconds, self.nodes = start, 0, {}
        self._clusters, self.rules = {}, LEDGER_RULES

    def add(self, name, stays, cluster=""):
        """A cluster has rules of its own, as behind Thanos, which run while it has a node."""
        self._clusters[name] = cluster
        self.nodes[name] = BilledNode(self._folder / name, self.start, stays)
        self.nodes[name].start(node_name=name)

    def run_for(self, seconds, step, *, is_watched=True):
        """Prometheus scrapes and runs the rules after each step. In a long one the exporters sample only once."""
        end = self.seconds + seconds
        while (length := min(step, end - self.seconds)) > 0:
            self.seconds += length
            for node in self.nodes.values():
                node.run_for(length, step=length if step > 300 else None)
            if is_watched:
                self._scrape()
                for cluster in {self._clusters[name] for name in self.nodes}:
                    self._run_rules(cluster)

    def _run_rules(self, cluster):
        for rule in self.rules:
            query = re.sub(r"hw_gpu_bill[\w:]+", rf'\g<0>{{cluster="{cluster}"}}', rule["expr"])
            found = self.prometheus.query(query, self.start + self.seconds)
            self._send((rule["record"], labels | {"cluster": cluster}, value) for labels, value in found)

    def _scrape(self):
        for node_name, node in self.nodes.items():
            for number, run in enumerate(node.runs):
                samples = (sample(*each) for each in run.snapshot.values.items() if run.is_alive)
                target = {"pod": f"exporter-{number}", "cluster": self._clusters[node_name]}
                self._send((name, labels | target, value) for name, labels, value in samples if "_bill_" in name)

    def _send(self, samples):
        """By remote write 1.0, in a Snappy block of one literal."""

        def series(name, labels, value):
            pairs = sorted((labels | {"__name__": name}).items())
            point = b"\x09" + struct.pack("<d", value) + b"\x10" + varint(round(1000 * (self.start + self.seconds)))
            named = (_field(1, _field(1, key.encode()) + _field(2, text.encode())) for key, text in pairs)
            return _field(1, b"".join(named) + _field(2, point))

        if not (message := b"".join(series(*each) for each in samples)):
            return
        body = varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        self._connection.request("POST", "/api/v1/write", body)
        answer = self._connection.getresponse()
        assert (answer.read(), answer.status)[1] == 204


@contextmanager
def months(folder, start, days=10):
    with (
        Prometheus(
            flags=["--web.enable-remote-write-receiver", f"--storage.tsdb.retention.time={days}d"]
        ) as prometheus,
        closing(http.client.HTTPConnection(prometheus.address, timeout=60)) as connection,
    ):
        made = Months(prometheus, connection, folder, start)
        try:
            yield made
        finally:
            for node in made.nodes.values():
                node.kill_all()


def of_last_month(query):
    """Whether it is a column of the dashboard's bills that has only last month's figures."""
    return LAST in query.expression and " or " not in query.expression
