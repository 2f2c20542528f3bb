"""Feed the main process's parts with made-up reports, on a clock of the test's own."""

from exporter.state.ledger import Ledger
from exporter.worker.protocol import Report

ADDRESS = "0000:03:00.0"
INTERVAL = 5.0


class Feed:
    """Plays the worker for one ledger. Readings are by `(metric, *label pairs)`."""

    def __init__(self, ledger=None):
        self.ledger = ledger or Ledger((("pci.bdf", ADDRESS),), INTERVAL)
        self.restart()

    def restart(self):
        """A new worker numbers its series afresh."""
        self._numbers = {}

    def report(self, readings, *, slow=None, statuses=None, usage=None, alive=True):
        first = len(self._numbers)
        new = [key for key in dict.fromkeys((*readings, *(slow or ()))) if key not in self._numbers]
        self._numbers |= {key: number for number, key in enumerate(new, first)}
        definitions = [(key[0].name, key[1:]) for key in new]
        fast, slow = (part and {self._numbers[key]: value for key, value in part.items()} for part in (readings, slow))
        return Report(ADDRESS, alive, 0.001, first, definitions, fast, slow, statuses or {}, usage)

    def sample(self, now, readings, **more):
        """Apply one sample, and give what is published by `(metric, *label pairs)`."""
        self.ledger.begin()
        self.ledger.apply(self.report(readings, **more), now)
        values = {}
        self.ledger.publish(values, now)
        return {(series.metric, *series.labels[1:]): value for series, value in values.items()}


def select(values, metric, **labels):
    """The values of one metric's series. Labels are given by their last word, as in `pod=` for k8s.pod.name."""

    def matches(series):
        short = {key.removesuffix(".name").rpartition(".")[2]: value for key, value in series.labels}
        return series.metric is metric and all(short.get(key) == value for key, value in labels.items())

    return [value for series, value in values.items() if matches(series)]
