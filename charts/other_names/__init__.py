"""Writes the recording rules that give this exporter's readings the names of other exporters."""
