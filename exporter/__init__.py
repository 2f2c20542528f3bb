"""Intel GPU metrics for Prometheus and OpenTelemetry."""

__version__ = "0.3.0"
