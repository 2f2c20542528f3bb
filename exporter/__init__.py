"""Intel GPU metrics for Prometheus and OpenTelemetry."""

__version__ = "0.1.0"
