"""The fourth step of a sample: its events, and what the next exporter is to know."""
