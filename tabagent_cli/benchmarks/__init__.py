"""The benchmarks: what a loader is given and returns, and how one is found and supplied with its files.

A loader is a module of this package, found by its name. It has `Options` (the config's `data` block) and
`load(options, files)`. It may have `PINS`, the files to fetch for it. For anything that cannot be pinned it may have
`get(options, report)`, which says what it got, and `is_here(options)`.
"""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, Literal

from tabagent_cli.base.downloads import NotFetched, PinnedFile, download_size, fetch, take_stock, without_archives
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.places import shipped
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.base.reading import Settings, read_text, validate
from tabagent_cli.decisions import DecisionSet

Edition = Literal["paper", "compact"]
Protocol = Literal["strict", "paper"]

PAPER_BY_DEFAULT_BELOW_MB = 100
OWN_PINS = "the files of your own pins"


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
    """What a loader returns."""

    edition: str
    tasks: list[Task]
    missing: dict[str, str] = field(default_factory=dict)
    """For each task that the data cannot supply, why, and how to get it."""
    notes: list[str] = field(default_factory=list)
    """What was read and skipped. These are stored with the results, so they hold no path and no task text."""
    for_studies: dict[str, Task] = field(default_factory=dict)
    """Further sets, by the name that a study's config asks for. The benchmark's own run leaves them out."""
    missing_for_studies: dict[str, str] = field(default_factory=dict)


class Pin(PinnedFile):
    """One file of one edition of a data set."""

    edition: Edition


class PinnedOptions(Settings):
    """The `data` block of a benchmark that reads pinned files."""

    pins: Path | None = None
    """A CSV file of pins to use in place of ours, for another revision of the data."""

    def needs(self, pin: Pin) -> bool:
        return True


@dataclass(frozen=True)
class Files:
    """The verified files of one edition, by the names of their pins."""

    report: Report
    edition: str = ""
    paths: Mapping[str, Path] = field(default_factory=dict)
    why: str = ""
    """Why this edition and not another."""

    def matching(self, pattern: str) -> dict[str, Path]:
        """Find the files whose names fit a pattern, in order of name. A `*` also matches `/`."""
        return {name: path for name, path in sorted(self.paths.items()) if fnmatchcase(name, pattern)}

    def some(self, pattern: str) -> dict[str, Path]:
        if not (found := self.matching(pattern)):
            raise TabAgentError(f"the pins of the {self.edition} edition name no file like {pattern}")
        return found

    def one(self, pattern: str) -> Path:
        return next(iter(self.some(pattern).values()))


def shipped_pins(benchmark: str) -> list[Pin]:
    return read_pins(shipped("datasets", "pins", f"{benchmark}.csv"))


def read_pins(path: Path) -> list[Pin]:
    rows = csv.DictReader(read_text(path).splitlines())
    try:
        pins = [validate(Pin, row, f"{path}, line {rows.line_num}") for row in rows]
    except csv.Error as error:
        raise TabAgentError(f"{path}: not a CSV file ({error})") from None
    if not pins:
        raise TabAgentError(f"{path}: has no pins")
    urls = {(pin.edition, pin.url) for pin in pins}
    for pin in pins:
        if (pin.edition, pin.address) not in urls:
            raise TabAgentError(f"{path}: the archive that holds {pin.name} has no pin")
    return pins


@dataclass
class Holding:
    """What this machine has of one edition of a data set, or of a model."""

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


class Source:
    """A benchmark's loader with its options. `place` is the config that they come from."""

    def __init__(self, name: str, options: dict[str, Any], place: object) -> None:
        if not (loader := _loader(name)):
            known = [module.name for module in iter_modules(__path__) if _loader(module.name)]
            raise TabAgentError(f"{place}: benchmark: unknown benchmark {name!r}{suggestion(name, known)}")
        self.name, self.loader = name, loader
        self.options = validate(loader.Options, options, f"{place}: data")
        self.editions: dict[Edition, list[Pin]] = {}
        if isinstance(self.options, PinnedOptions):
            for pin in filter(self.options.needs, read_pins(self.options.pins) if self.options.pins else loader.PINS):
                self.editions.setdefault(pin.edition, []).append(pin)

    def load(self, edition: Edition | None = None, report: Report = no_report) -> Benchmark:
        files = self._files(edition, report)
        benchmark: Benchmark = self.loader.load(self.options, files)
        if self.editions:
            benchmark.notes.insert(0, f"The {files.edition} edition ran ({files.why}).")
            if self.options.pins:
                benchmark.tasks[:] = [
                    replace(task, differs_from_paper=task.differs_from_paper or OWN_PINS) for task in benchmark.tasks
                ]
        return benchmark

    def get(self, edition: Edition | None, report: Report) -> dict[str, Any]:
        """Bring all that a run needs to this machine, and say what that was."""
        files = self._files(edition, report)
        pinned = {"edition": files.edition, "why": files.why, "files": len(files.paths)} if self.editions else {}
        unpinned = self.loader.get(self.options, report) if hasattr(self.loader, "get") else {}
        return {"name": self.name, **pinned, **unpinned}

    def holdings(self, only: Edition | None, report: Report, by_size_only: bool) -> list[Holding]:
        """Say what this machine has of each edition. This never uses the network."""
        if not self.editions:
            is_here = not hasattr(self.loader, "is_here") or self.loader.is_here(self.options)
            return [Holding(self.name, "official", default=True, complete=is_here)]
        return [
            holding_of(self.name, edition, edition == self._chosen(None)[0], pins, report, by_size_only)
            for edition, pins in sorted(self.editions.items(), reverse=True)
            if not only or edition == self._chosen(only)[0]
        ]

    def _chosen(self, asked: Edition | None) -> tuple[Edition, str]:
        """Return the edition to run, and why."""
        if len(self.editions) == 1:
            return next(iter(self.editions)), "the only one"
        if asked:
            return asked, "as asked"
        megabytes = download_size(self.editions["paper"]) / 1e6
        if megabytes < PAPER_BY_DEFAULT_BELOW_MB:
            return "paper", f"the default, as its download is under {PAPER_BY_DEFAULT_BELOW_MB} MB"
        return "compact", f"the default, as `--edition paper` downloads {megabytes:,.0f} MB"

    def _files(self, asked: Edition | None, report: Report) -> Files:
        """Fetch an edition. One that was asked for is never swapped, but the default gives way to one that is here."""
        if not self.editions:
            return Files(report)
        edition, why = self._chosen(asked)
        try:
            return Files(report, edition, fetch(self.editions[edition], report), why)
        except NotFetched as error:
            advice = (
                f"With a network, run `tabagent data get {self.name} --edition {edition}`. Or set TABAGENT_MIRROR to a"
                " folder that holds the files as <owner>/<repo>/<path>."
            )
            for other, pins in self.editions.items():
                if other != edition and not (stock := take_stock(pins, report)).absent:
                    if not asked:
                        return Files(report, other, stock.found, f"as the {edition} edition could not be downloaded")
                    advice += f" The {other} edition is here: use `--edition {other}`."
            raise NotFetched(f"{error}.\n{advice}") from None


def _loader(name: str) -> ModuleType | None:
    is_module = any(module.name == name for module in iter_modules(__path__))
    module = import_module(f"{__name__}.{name}") if is_module else None
    return module if hasattr(module, "load") else None
