"""
Months in the life of some nodes, in a real Prometheus that keeps 10 days.

Whole exporters run on a clock of the test's own, and their ledgers' series are sent under that clock's times.
Prometheus evaluates rules only at the present, so the test asks it each rule's query at the past time, and sends the
result back.
"""

import re
from contextlib import contextmanager

import yaml

from dashboards.bills import LAST
from exporter.outputs.prometheus import sample
from tests.lab.remote_write import FLAG, encoded_labels, encoded_samples, write
from tests.lab.servers import Prometheus
from tests.real.monitoring.timeline import RULES
from tests.support.billed_node import BilledNode

(LEDGER_RULES,) = (each["rules"] for each in yaml.safe_load(RULES.read_text())["groups"] if "ledger" in each["name"])


class Months:
    def __init__(self, prometheus, folder, start):
        self.prometheus, self._folder = prometheus, folder
        self.start, self.seconds, self.nodes = start, 0, {}
        self.clusters, self.rules = {}, LEDGER_RULES
        self.has_rules_in_each_cluster = True

    def add(self, name, stays, cluster=""):
        """A cluster has rules of its own, as behind Thanos, which run while it has a node."""
        self.clusters[name] = cluster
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
                if self.has_rules_in_each_cluster:
                    for cluster in {self.clusters[name] for name in self.nodes}:
                        self._run_rules_of(cluster)
                else:
                    self._run_rules()

    def _run_rules(self):
        for rule in self.rules:
            found = self.prometheus.query(rule["expr"], self.start + self.seconds)
            self._send((rule["record"], labels, value) for labels, value in found)

    def _run_rules_of(self, cluster):
        for rule in self.rules:
            query = re.sub(r"hw_gpu_bill[\w:]+", rf'\g<0>{{cluster="{cluster}"}}', rule["expr"])
            found = self.prometheus.query(query, self.start + self.seconds)
            self._send((rule["record"], labels | {"cluster": cluster}, value) for labels, value in found)

    def _scrape(self):
        for node_name, node in self.nodes.items():
            for number, run in enumerate(node.runs):
                samples = (sample(*each) for each in run.snapshot.values.items() if run.is_alive)
                target = {"pod": f"exporter-{number}", "cluster": self.clusters[node_name]}
                self._send((name, labels | target, value) for name, labels, value in samples if "_bill_" in name)

    def _send(self, samples):
        now = self.start + self.seconds
        series = (encoded_labels(name, labels) + encoded_samples([(now, value)]) for name, labels, value in samples)
        write(self.prometheus, series)


@contextmanager
def months(folder, start, days=10):
    with Prometheus(flags=[FLAG, f"--storage.tsdb.retention.time={days}d"]) as prometheus:
        made = Months(prometheus, folder, start)
        try:
            yield made
        finally:
            for node in made.nodes.values():
                node.kill_all()


def of_last_month(query):
    """Whether it is a column of the dashboard's bills that has only last month's figures."""
    return LAST in query.expression and " or " not in query.expression
