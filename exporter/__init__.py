"""Intel GPU metrics for Prometheus and OpenTelemetry."""

from exporter import old_names

__version__ = "0.2.0"

old_names.install()
