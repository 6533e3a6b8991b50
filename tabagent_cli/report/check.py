"""Check whether cells have drifted from the same cells of stored results, and answer in JUnit XML and Markdown."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from tabagent_cli.base.tables import Table, markdown_table, one_line
from tabagent_cli.evaluation.results import NEURAL_IS_OFF, Results, Source, TaskResult
from tabagent_cli.report.cells import (
    NOT_RUN,
    OTHER_METRICS,
    STUDY,
    Cell,
    as_rows,
    is_out_of_100,
    protocol_of,
    summarise,
)

MAX_ROWS_SHOWN = 100
NOTHING_COMPARED = "no cell could be compared"
_TIMED = re.compile(r".*_s|cost_usd|on_pareto_front")
_ONLY_SELECTS = re.compile(r"(\S+\.)?(methods|metrics|edition) was ")
"""Settings that choose what is measured, and cannot move a value."""

Status = Literal["passed", "failed", "skipped"]


class CheckedCell(NamedTuple):
    place: str
    name: str
    status: Status
    reason: str = ""


class Check:
    """A run's cells against stored ones, with the differences between the two runs that could explain a drift."""

    def __init__(self, results: Results, cells: pd.DataFrame, stored: Results, against: str, tolerance: float) -> None:
        self.against, self.tolerance = against, tolerance
        self._checksums, self._stored_checksums = _checksums(results), _checksums(stored)
        self._changed = {
            place[0]
            for place, now in self._checksums.items()
            if now and now != (self._stored_checksums.get(place) or now)
        }
        self.causes = list(dict.fromkeys(_causes(results, stored)))
        benchmarks = set(cells.benchmark)
        before = summarise((task for task in stored.tasks if task.benchmark in benchmarks), stored.measurements).cells
        self.cells = [
            CheckedCell(f"{cell.benchmark}: {cell.decision} ({cell.protocol})", ": ".join(cell.key[2:]), status, why)
            for cell, (status, why) in self._checked(as_rows(cells, Cell), as_rows(before, Cell))
        ]
        self.counts = Counter(cell.status for cell in self.cells)
        self.passed = bool(self.counts["passed"]) and not self.counts["failed"]

    @property
    def verdict(self) -> str:
        passed, failed, skipped = (self.counts[status] for status in ("passed", "failed", "skipped"))
        found = f"{failed} of {passed + failed} cells drifted" if passed + failed else NOTHING_COMPARED
        return (
            f"Check {'passed' if self.passed else 'failed'} against {self.against} with a tolerance of"
            f" {self.tolerance:g}: {found}; {skipped} skipped."
        )

    def table(self) -> Table:
        failed = [[cell.place, cell.name, cell.reason] for cell in self.cells if cell.status == "failed"]
        skipped = Counter(cell.reason for cell in self.cells if cell.status == "skipped")
        notes = [f"{len(failed) - MAX_ROWS_SHOWN} more are in check.xml."] * (len(failed) > MAX_ROWS_SHOWN)
        notes += [f"Skipped {count}: {reason}." for reason, count in skipped.items()]
        notes += self.causes
        header = ["Decision", "Cell", "Drift"] * bool(failed)
        return Table("Check", header, (), [failed[:MAX_ROWS_SHOWN]] * bool(failed), [*notes, self.verdict])

    def files(self) -> dict[str, str]:
        return {"check.xml": self._junit(), "check.md": markdown_table(self.table())}

    def _checked(self, cells: list[Cell], stored: list[Cell]) -> Iterator[tuple[Cell, tuple[Status, str]]]:
        before = {(cell.protocol, cell.key): cell for cell in stored if cell.value is not None}
        unseen = dict(before)
        for cell in cells:
            unseen.pop((cell.protocol, cell.key), None)
            yield cell, self._judged(cell, before.get((cell.protocol, cell.key)))
        # What a method that ran here no longer gives. Other methods and metrics were not asked for.
        asked = {(_place(cell), cell.method, cell.metric) for cell in cells if cell.value is not None}
        not_run = [cell for cell in cells if cell.verdict == NOT_RUN and not cell.n_decisions]
        for cell in unseen.values():
            if (_place(cell), cell.method, cell.metric) in asked and not self._other_data(cell):
                yield cell, ("failed", f"was {cell.value:.5g}, and is gone")
            elif blank := next((each for each in not_run if _stands_for(each, cell)), None):
                yield cell, self._judged(cell._replace(value=None, reason=blank.reason), cell)

    def _judged(self, cell: Cell, before: Cell | None) -> tuple[Status, str]:
        if before is None or before.value is None:
            return "skipped", "not run" if cell.value is None else "the stored results have no such value"
        if cell.value is None and cell.reason in (NEURAL_IS_OFF, OTHER_METRICS):
            return "skipped", "not run"
        if why := "a time, or what follows from one" if _TIMED.fullmatch(cell.metric) else self._other_data(cell):
            return "skipped", why
        if cell.value is None:
            return "failed", f"was {before.value:.5g}, and now has no value: {cell.reason}"
        allowed = self.tolerance * (1 if is_out_of_100(cell.metric) else abs(before.value) / 100)
        if abs(drift := cell.value - before.value) <= allowed + 1e-9:
            return "passed", ""
        cause = f"; the model was {before.model}, and is {cell.model}" * (cell.model != before.model)
        return "failed", f"was {before.value:.5g}, and is {cell.value:.5g} ({drift:+.3g}){cause}"

    def _other_data(self, cell: Cell) -> str:
        now, then = self._checksums.get(_place(cell)), self._stored_checksums.get(_place(cell))
        if not then:
            return "the stored results have no data checksum"
        differs = now != then if now else cell.benchmark in self._changed
        return f"{cell.benchmark}: {cell.decision} has another data checksum" if differs else ""

    def _junit(self) -> str:
        unmet = [] if self.counts["passed"] + self.counts["failed"] else [NOTHING_COMPARED]
        cells = [*self.cells, *(CheckedCell("check", "any cell", "failed", reason) for reason in unmet)]
        root = Element("testsuites", _totals(cells), name="tabagent check")
        for place, group in groupby(sorted(cells, key=lambda cell: cell.place), lambda cell: cell.place):
            own = list(group)
            suite = SubElement(root, "testsuite", _totals(own), name=one_line(place))
            for cell in own:
                case = SubElement(suite, "testcase", classname=one_line(place), name=one_line(cell.name))
                if cell.status != "passed":
                    SubElement(case, "failure" if cell.status == "failed" else "skipped", message=one_line(cell.reason))
        indent(root)
        return tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _causes(results: Results, stored: Results) -> Iterator[str]:
    """Name what differs between two runs: data, folds, models and their files, settings, and packages."""
    before = {(task.benchmark, protocol_of(task), task.name): task for task in stored.tasks if task.methods_run}
    # Of merged results, only the runs that gave one of the compared methods can explain a drift.
    origins = {(row.study, row.method): row.source for row in stored.measurements if row.value is not None}
    measured = (row for row in results.measurements if row.value is not None)
    compared = [(origins.get((row.study, row.method)), row.source) for row in measured]
    for task in results.tasks:
        if not task.methods_run or not (old := before.get((task.benchmark, protocol_of(task), task.name))):
            continue
        place = f"{task.benchmark}: {task.name}"
        if old.data_sha256 not in ("", task.data_sha256):
            yield f"The data differs ({place}): it was {_described(old)}, and is {_described(task)}."
        elif {each.id: each.fold for each in old.decisions} != {each.id: each.fold for each in task.decisions}:
            yield f"The folds differ ({place})."
        for old_run, run in product(old.methods_run, task.methods_run):
            if old_run.name == run.name:
                compared.append((old_run.source, run.source))
                fields = {"model", "checksums", "parameters"}
                for change in _changes(old_run.model_dump(include=fields), run.model_dump(include=fields)):
                    yield f"The model of {run.name} differs: {change}."
    if not (stored.sources or results.sources):
        compared = [("", "")]
    old_sources, sources = stored.sources_by_name, results.sources_by_name
    for old_name, name in dict.fromkeys(compared):
        if old_name in old_sources and name in sources:
            yield from _setup_changes(old_sources[old_name], sources[name])


def _setup_changes(old: Source, new: Source) -> Iterator[str]:
    for old_config, config in product(old.configs, new.configs):
        name = config.get("study") or config.get("benchmark")
        changes = [each for each in _changes(old_config, config) if not _ONLY_SELECTS.match(each)]
        if changes and name == (old_config.get("study") or old_config.get("benchmark")):
            yield f"Settings differ ({name}): {'; '.join(changes)}."
    if changes := list(_changes(old.versions, new.versions)):
        yield f"Packages differ: {'; '.join(changes)}."


def _described(task: TaskResult) -> str:
    return f"{len(task.decisions)} decisions of the {task.edition} edition with checksum {task.data_sha256[:12]}"


def _changes(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Describe each value that both have, at any depth, and that differs."""
    for key in (key for key in new if key in old and old[key] != new[key]):
        if isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from _changes(old[key], new[key], f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} was {old[key]}, and is {new[key]}"


def _totals(cells: Sequence[CheckedCell]) -> dict[str, str]:
    counts = Counter(cell.status for cell in cells)
    return {"tests": str(len(cells)), "failures": str(counts["failed"]), "skipped": str(counts["skipped"])}


def _checksums(results: Results) -> dict[tuple[str, str, str], str]:
    measured = {(row.benchmark, STUDY + row.study, row.decision): row.data_sha256 for row in results.measurements}
    return measured | {(task.benchmark, protocol_of(task), task.name): task.data_sha256 for task in results.tasks}


def _stands_for(blank: Cell, stored: Cell) -> bool:
    """Tell whether a row that says "not run" covers a stored cell. It has no slices, and may name no method."""
    studies = {cell.protocol if cell.protocol.startswith(STUDY) else "" for cell in (blank, stored)}
    keys = "benchmark", "decision", "method", "metric"
    return len(studies) == 1 and all(getattr(blank, key) in ("", getattr(stored, key)) for key in keys)


def _place(cell: Cell) -> tuple[str, str, str]:
    return cell.benchmark, cell.protocol, cell.decision
