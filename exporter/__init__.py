"""Intel GPU metrics for Prometheus and OpenTelemetry."""

__version__ = "0.2.0"
