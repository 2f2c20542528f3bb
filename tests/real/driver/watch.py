"""Scrape all the time, and hold every scrape to the rules that no fault may break."""

import threading
import time
from itertools import pairwise

from tests.real.driver.support import INTERVAL, STAMP, bdf, value
from tests.support.exporter import Series

SLACK = INTERVAL + 0.3  # on a busy machine a reading can miss its sample, and be published with the next


class Watch:
    """A context manager. What it saw is checked when it ends."""

    def __init__(self, exporter):
        self._exporter, self._done = exporter, threading.Event()
        self._thread = threading.Thread(target=self._scrape_until_done)
        self._answers = []  # when it was asked, how long it took, and the body
        self._failure = None
        self.scrapes = []

    def __enter__(self):
        self._thread.start()
        return self

    def _scrape_until_done(self):
        """Scrape at least once, however soon the watch ends."""
        self._scrape()
        while not self._done.wait(INTERVAL / 3):
            self._scrape()

    def _scrape(self):
        asked = time.time()
        try:
            code, _, body = self._exporter.get("/metrics")
        except OSError as error:
            code, body = error, b""
        self._failure = self._failure or (code != 200 and code)
        self._answers.append((asked, time.time() - asked, body))

    def __exit__(self, failure, *_):
        self._done.set()
        self._thread.join()
        if failure:
            return
        assert not self._failure, f"a scrape failed: {self._failure}"
        slowest = max(took for _, took, _ in self._answers)
        assert slowest < 1, f"a scrape took {slowest:.1f} s"
        parsed = {body: Series(body.decode()) for body in {body for _, _, body in self._answers}}
        self.scrapes = [(asked, parsed[body]) for asked, _, body in self._answers]
        for series in parsed.values():
            keys = [(sample.name, *sorted(sample.labels.items())) for sample in series.samples]
            assert len(keys) == len(set(keys)), "a series appears twice"
        for key, points in self._counters().items():
            values = [count for _, count in points]
            assert values == sorted(values), f"{key} stepped back: {values}"

    def _counters(self):
        counters = {}
        for _, series in self.scrapes:
            stamps = {sample.labels["pci_bdf"]: sample.value for sample in series.find(STAMP)}
            for name, labels, count, *_ in series.samples:
                if name.endswith("_total"):
                    point = stamps.get(labels.get("pci_bdf")), count
                    counters.setdefault((name, *sorted(labels.items())), []).append(point)
        return counters

    def values(self, name, card, **labels):
        """A series' value in each scrape, None where it was absent."""
        return [value(series, name, card, **labels) for _, series in self.scrapes]

    def assert_no_faster(self, name, rate, card=None, **labels):
        """No matching counter ever gained more than `rate` allows for the time since it last moved, or since first."""
        wanted = set((labels | ({} if card is None else {"pci_bdf": bdf(card)})).items())
        matching = {key: points for key, points in self._counters().items() if key[0] == name and wanted <= set(key)}
        assert matching, f"no {name} {labels} was seen"
        for key, points in matching.items():
            moves = points[:1] + [now for before, now in pairwise(points) if now[1] != before[1]]
            for (start, before), (end, after) in [*pairwise(moves), (moves[0], moves[-1])]:
                most = rate * (end - start + SLACK)
                assert after - before <= most, f"{key} gained {after - before} in {end - start:.2f} s"

    def seconds_lost(self, card, watts):
        """How far the card's energy has fallen behind a steady power by the end. Late samples can't add to this."""
        seen = zip(self.values(STAMP, card), self.values("hw_energy_joules_total", card), strict=True)
        leads = [joules / watts - stamp for stamp, joules in sorted({pair for pair in seen if pair[1]})]
        return max(leads) - max(leads[-3:])

    def assert_fresh(self, cards):
        """The cards were up and well in each scrape, with recent readings."""
        for card in cards:
            for asked, series in self.scrapes:
                age = asked - value(series, STAMP, card)
                assert age < 2 * INTERVAL + SLACK, f"card {card} was {age:.1f} s old"
                assert value(series, "hw_gpu_up", card) == 1, f"card {card} was down"
                assert value(series, "hw_status", card, hw_state="ok") == 1, f"card {card} was not ok"
                for name in ("hw_power_watts", "hw_temperature_celsius", "hw_gpu_utilization_ratio"):
                    assert series.find(name, pci_bdf=bdf(card)), f"card {card} lacked {name}"
