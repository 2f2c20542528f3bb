"""Measures the exporter beside the bare driver and its peers. docs/performance.md has the method and the figures."""
