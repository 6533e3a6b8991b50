"""One loader per benchmark. `source.py` says what a loader is."""

from tabagent_cli.base.progress import Report
from tabagent_cli.benchmarks.benchmark import Benchmark, Protocol, Source, Task, load_benchmark
from tabagent_cli.benchmarks.fetching import Edition, Files, Pin, PinnedOptions, shipped_pins

__all__ = [
    "Benchmark",
    "Edition",
    "Files",
    "Pin",
    "PinnedOptions",
    "Protocol",
    "Report",
    "Source",
    "Task",
    "load_benchmark",
    "shipped_pins",
]
