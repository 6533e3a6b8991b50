"""What every benchmark's loader returns.

A benchmark's loader with its options. Loaders are found by name among this package's modules.

A loader has `Options` (the config's `data` block) and `load(options, files)`. It may have `PINS`, the files to fetch
for it, and for anything that cannot be pinned `get(options, report)`, which says what it got, and `is_here(options)`.
What `tabagent data` tells about a benchmark's files.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, Literal, get_args

from tabagent_cli.base.downloads import PinnedFile, download_size, take_stock, without_archives
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.progress import Report
from tabagent_cli.base.reading import validate
from tabagent_cli.benchmarks.fetching import (
    Edition,
    Editions,
    Files,
    PinnedOptions,
    default_edition,
    open_edition,
    read_pins,
)
from tabagent_cli.decisions import DecisionSet

Protocol = Literal["strict", "paper"]


@dataclass(frozen=True)
class Task:
    """One kind of decision that a benchmark asks for, under one protocol."""

    name: str
    decisions: DecisionSet
    protocol: Protocol = "strict"
    differs_from_paper: str = ""
    """Why scores on these decisions cannot be compared with the paper's. Empty only on its data and protocol."""
    apart: dict[str, DecisionSet] = field(default_factory=dict)
    """Slices that are cross-validated each on its own. `decisions` then gives the slice `all` and no other."""


@dataclass(frozen=True)
class Benchmark:
    edition: str
    tasks: list[Task]
    missing: dict[str, str] = field(default_factory=dict)
    """For each task that the data cannot supply, why, and how to get it."""
    notes: list[str] = field(default_factory=list)
    """What was read and skipped. These are stored with the results, so they hold no path and no task text."""
    for_studies: dict[str, Task] = field(default_factory=dict)
    """Further sets, by the name that a study's config asks for. The benchmark's own run leaves them out."""
    missing_for_studies: dict[str, str] = field(default_factory=dict)


OWN_PINS = "the files of your own pins"


class Source:
    def __init__(self, name: str, options: dict[str, Any], place: object) -> None:
        """`place` is the config that `name` and `options` come from."""
        if not (loader := _loader(name)):
            known = [module for module in _modules() if _loader(module)]
            raise TabAgentError(f"{place}: benchmark: unknown benchmark {name!r}{suggestion(name, known)}")
        self.name, self.loader = name, loader
        self.options = validate(loader.Options, options, f"{place}: data")
        self.editions: Editions = self._editions() if isinstance(self.options, PinnedOptions) else {}

    def files(self, edition: Edition | None, report: Report) -> Files:
        return open_edition(self.name, self.editions, edition, report) if self.editions else Files(report)

    def load(self, edition: Edition | None, report: Report) -> Benchmark:
        files = self.files(edition, report)
        benchmark: Benchmark = self.loader.load(self.options, files)
        if self.editions:
            benchmark.notes.insert(0, f"The {files.edition} edition ran ({files.why}).")
            if self.options.pins:
                benchmark.tasks[:] = [
                    replace(task, differs_from_paper=task.differs_from_paper or OWN_PINS) for task in benchmark.tasks
                ]
        return benchmark

    def _editions(self) -> Editions:
        pins = read_pins(self.options.pins) if self.options.pins else self.loader.PINS
        return {
            edition: needed
            for edition in get_args(Edition)
            if (needed := [pin for pin in pins if pin.edition == edition and self.options.needs(pin)])
        }


def load_benchmark(
    name: str, options: dict[str, Any], place: object, edition: Edition | None = None, report: Report = lambda *_: None
) -> Benchmark:
    return Source(name, options, place).load(edition, report)


def _modules() -> list[str]:
    return [module.name for module in iter_modules(sys.modules[__package__].__path__)]


def _loader(name: str) -> ModuleType | None:
    module = import_module(f"{__package__}.{name}") if name in _modules() else None
    return module if hasattr(module, "load") else None


@dataclass
class Holding:
    """One edition of one data set."""

    name: str
    edition: str
    default: bool
    complete: bool
    files: int | None = None
    """None for data that comes through its makers' downloader, and so has no pins."""
    files_here: int | None = None
    download_bytes: int | None = None
    licences: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


def holding_of(
    name: str, edition: str, default: bool, pins: Sequence[PinnedFile], report: Report, by_size_only: bool
) -> Holding:
    stock = take_stock(pins, report, by_size_only)
    return Holding(
        name,
        edition,
        default,
        complete=not stock.absent,
        files=len(without_archives(pins)),
        files_here=len(stock.found),
        download_bytes=download_size(pins),
        licences=sorted({pin.licence for pin in pins}),
        damaged=stock.damaged,
    )


def holdings(source: Source, only: Edition | None, report: Report, by_size_only: bool) -> list[Holding]:
    """Say what this machine has of each edition of a benchmark. This never uses the network."""
    if not source.editions:
        is_here = getattr(source.loader, "is_here", lambda options: True)
        return [Holding(source.name, "official", default=True, complete=is_here(source.options))]
    default, _ = default_edition(source.editions)
    return [
        holding_of(source.name, edition, edition == default, pins, report, by_size_only)
        for edition, pins in source.editions.items()
        if only in (None, edition) or len(source.editions) == 1
    ]


def get_data(source: Source, edition: Edition | None, report: Report) -> dict[str, Any]:
    """Bring all that a run needs to this machine, and say what that was."""
    files = source.files(edition, report)
    pinned = {"edition": files.edition, "why": files.why, "files": len(files.paths)} if source.editions else {}
    unpinned = source.loader.get(source.options, report) if hasattr(source.loader, "get") else {}
    return {"name": source.name, **pinned, **unpinned}
