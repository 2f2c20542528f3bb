"""
The obvious exporter: the OpenTelemetry SDK's observable instruments behind its Prometheus reader.

It serves the series that `once --format json` printed on its standard input, on the port that is its argument. Its
callbacks read no GPU, which flatters it.
"""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import start_http_server

from exporter.catalogue import METRICS


def _callback(series: list[tuple[float, dict[str, str]]]) -> Callable[[CallbackOptions], list[Observation]]:
    return lambda _: [Observation(value, labels) for value, labels in series]


def main() -> None:
    samples = json.load(sys.stdin)["series"]
    meter = MeterProvider([PrometheusMetricReader()]).get_meter("obvious")
    for metric in METRICS.values():
        series = [(sample["value"], sample["labels"]) for sample in samples if sample["name"] == metric.prometheus]
        create: Any = meter.create_observable_counter if metric.counter else meter.create_observable_gauge
        create(metric.name, [_callback(series)], metric.unit, metric.description)
    start_http_server(int(sys.argv[1]), "127.0.0.1")
    threading.Event().wait()


if __name__ == "__main__":
    main()
