"""Draws a dashboard with Grafana's own front-end libraries, without a Grafana server."""
