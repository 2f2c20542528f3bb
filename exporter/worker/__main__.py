"""Runs a worker on the real node."""

from exporter.worker.node import real_node
from exporter.worker.worker import main

main(real_node)
