"""Prometheus, OTLP and the HTTP server. They read snapshots, and never wait for a GPU."""
