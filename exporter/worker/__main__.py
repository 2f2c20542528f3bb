"""Runs a worker on the real node."""

from exporter.worker.worker import main

main()
