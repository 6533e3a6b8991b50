"""Prometheus metrics, summed over the workers. Define them as usual, with labels that no client can choose."""

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from tabagent_cli.serving.listening import shared_folder

CONTENT_TYPE = CONTENT_TYPE_LATEST
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)
"""Buckets for a histogram of durations."""


def exposition() -> bytes:
    """The body of `/metrics`. A worker's counts outlive it."""
    if not shared_folder():
        return generate_latest()
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)
