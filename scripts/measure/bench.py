"""What the parts share: the options, the reference sets with their folds, trained heads, and timed processes."""

import csv
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from filelock import FileLock

import tabagent_cli
from tabagent_cli import Head, Interval
from tabagent_cli.base.places import cache_folder

Record = dict[str, Any]
Rows = Iterator[Record]
TABAGENT = sys.executable, "-m", "tabagent_cli"


class NotRun(Exception):
    """A part lacks something that it needs. The message says what."""


class Case(NamedTuple):
    """A reference set, tested on its first `folds` pinned folds."""

    name: str
    folds: int = 5
    shots: int | None = None
    """Train on about this many decisions for each candidate. 0 is the catalog alone, and None is all."""


@dataclass(frozen=True)
class Bench:
    sets: Path | None
    harness: Path | None
    peer_python: Path | None
    text: str
    runs: int
    smoke: bool

    def size(self, full: Any, smoke: Any) -> Any:
        return smoke if self.smoke else full

    def need(self, option: str) -> Path:
        if (path := getattr(self, option)) is None:
            raise NotRun(f"it needs `--{option.replace('_', '-')}`")
        return path

    def folder(self, name: str) -> Path:
        return self.need("sets") / name

    def read(self, name: str) -> tuple[list[Record], list[Record]]:
        """Return a set's catalog and its decisions."""
        return read_lines(self.folder(name) / "candidates.jsonl"), read_lines(self.folder(name) / "decisions.jsonl")

    def from_harness(self, module: str) -> ModuleType:
        sys.path.append(str(self.need("harness")))
        return import_module(module)

    def recorded(self, table: str) -> Iterator[tuple[Case, Record]]:
        """Read one of the harness's tables: each case, with the figures that it has for the rival or the peer."""
        with (self.need("harness") / table).open() as file:
            for row in csv.DictReader(file):
                shots = row.get("shots", "all")
                folds = self.size(int(row.get("folds", 5)), 1)
                yield Case(row["set"], folds, None if shots == "all" else int(shots)), row

    def held_out(self, case: Case, **settings: Any) -> Iterator[tuple[Head, list[Record]]]:
        """For each fold, give a head that was trained on the other folds, and the fold's decisions."""
        catalog, decisions = self.read(case.name)
        for fold in range(self.size(case.folds, 1)):
            train = [each for each in decisions if each["fold"] != fold]
            if case.shots is not None:
                train = self.from_harness("harness").thinned(train, case.shots)
            yield trained(catalog, train, **settings), [each for each in decisions if each["fold"] == fold]


def trained(catalog: list[Record], decisions: list[Record], **settings: Any) -> Head:
    """Train a head, unless some part has done so before with the same code, data and settings."""
    inputs = json.dumps([_source_digest(), catalog, decisions, settings])
    folder = cache_folder() / "measure" / hashlib.sha256(inputs.encode()).hexdigest()[:20]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory() as scratch:
        if not folder.exists():
            write_set(Path(scratch), catalog, [each | {"fold": None} for each in decisions])
            tabagent_cli.train(scratch, **settings).save(folder)
    return tabagent_cli.load(folder)


@cache
def _source_digest() -> str:
    sources = sorted(Path(tabagent_cli.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def query_of(decision: Record) -> Record:
    """Return the arguments of `decide`."""
    return {key: decision[key] for key in ("context", "history", "candidates") if key in decision}


def read_lines(path: Path) -> list[Record]:
    return list(map(json.loads, path.read_bytes().splitlines()))


def write_lines(path: Path, records: Iterable[Record]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_set(folder: Path, catalog: Iterable[Record], decisions: Iterable[Record]) -> None:
    folder.mkdir(exist_ok=True)
    write_lines(folder / "candidates.jsonl", catalog)
    write_lines(folder / "decisions.jsonl", decisions)


class Finished(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: int


def run(*command: object, folder: Path | None = None, limit: float = 900, allowed: Iterable[int] = (0,)) -> Finished:
    """Run a process and measure it. Given a folder, it works there and has its cache there."""
    environment = os.environ | ({"TABAGENT_CACHE": str(folder / "cache")} if folder else {})
    # Linux counts a parent's memory into its child's peak, so a small process starts the command and reports on it.
    starter = sys.executable, "-S", Path(__file__).with_name("starter.py"), str(limit)
    done = subprocess.run([*starter, *map(str, command)], cwd=folder, env=environment, capture_output=True, text=True)
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    status, seconds, cpu_seconds, peak_mb = json.loads(usage)
    if seconds >= limit:
        raise NotRun(f"stopped after {limit:.0f} s")
    if status not in allowed:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with {status}:\n{done.stderr[-2000:]}")
    return Finished(output.strip(), seconds, cpu_seconds, peak_mb)


def percent(values: Iterable[float]) -> float | None:
    """Return the mean of some shares or flags on a scale of 100, or None if there are none."""
    values = list(values)
    return round(100 * sum(values) / len(values), 1) if values else None


def columns(name: str, interval: Interval, digits: int = 1) -> Record:
    """Spread a value and its interval over three columns."""
    numbers = zip(("", "_low", "_high"), (interval.value, *interval.bounds), strict=True)
    return {name + suffix: round(number, digits) + 0.0 for suffix, number in numbers}
