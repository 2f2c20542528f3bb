"""Pushes metrics, events and jobs over OTLP."""
