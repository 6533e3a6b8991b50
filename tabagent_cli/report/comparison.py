"""The table for a paper: methods by benchmarks, with the best in bold and marks against a baseline."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.latex import latex_float
from tabagent_cli.base.tables import Bold, Table, as_csv, markdown_table
from tabagent_cli.evaluation.registry import ORACLE
from tabagent_cli.evaluation.results import WHOLE, ComparisonChoice, TaskResult
from tabagent_cli.evaluation.run_files import MADE_ELSEWHERE
from tabagent_cli.evaluation.statistics import ALPHA
from tabagent_cli.report.cells import (
    Cell,
    Difference,
    Pair,
    Summary,
    differences,
    estimate,
    merit,
    slices,
    written,
)
from tabagent_cli.report.tables import metric_title

_OF_CELL = ("benchmark", "edition", "protocol", "decision", "metric", "method", "value", "ci_low", "ci_high")
_OF_LEAD = {
    "baseline": "against",
    "difference": "difference",
    "difference_low": "ci_low",
    "difference_high": "ci_high",
    "difference_level": "ci_level",
    "p_value": "p_value",
    "p_holm": "p_holm",
    "verdict": "verdict",
}
"""From a column of comparison.csv to the field of the difference that it holds."""


class Column(NamedTuple):
    """One metric of one decision, over all of its data."""

    task: TaskResult
    metric: str
    cells: dict[str, Cell]
    leads: dict[str, Difference]
    """Each method minus the baseline."""

    def is_best(self, method: str) -> bool:
        """Tell whether a method has the best value, as it is printed. The oracle does not compete."""
        values = [cell.value for name, cell in self.cells.items() if name != ORACLE]
        best = max(values, key=lambda value: merit(self.metric, value), default=None)
        return method != ORACLE and written(self.metric, self.cells[method].value) == written(self.metric, best)

    def entry(self, method: str) -> str:
        if method not in self.cells:
            return "-"
        mark = {"above": "↑", "below": "↓"}.get(self.leads[method].verdict, "") if method in self.leads else ""
        text = written(self.metric, self.cells[method].value) + mark
        return Bold(text) if self.is_best(method) else text


class ComparisonTable:
    """The chosen methods and decisions, tested against the baseline. An unknown name is an error."""

    def __init__(self, summary: Summary, choice: ComparisonChoice) -> None:
        self.baseline = choice.baseline
        self._columns = list(_columns(summary, choice))
        ran = dict.fromkeys(name for column in self._columns for name in column.cells)
        self._methods = [name for name in dict.fromkeys([*choice.methods, *ran]) if name in ran]

    def table(self) -> Table:
        """Make the table, with the baseline first and the oracle last, each in a section of its own."""
        places = {(column.task.benchmark, column.task.name) for column in self._columns}
        # A decision is named only where its benchmark does not tell it from the others.
        named = len({benchmark for benchmark, _ in places}) < len(places)
        header, spans = ["Method"], ["", *(column.task.benchmark for column in self._columns)]
        header += (f"{each.task.name}, " * named + metric_title(each.task, each.metric) for each in self._columns)
        table = Table(self._title(), header, range(1, len(header)), notes=list(self._caption()), spans=spans)
        rest = [name for name in self._methods if name not in (self.baseline, ORACLE)]
        for names in ([self.baseline], rest, [ORACLE] * (self.baseline != ORACLE)):
            if shown := [name for name in names if name in self._methods]:
                table.sections.append([[name, *(column.entry(name) for column in self._columns)] for name in shown])
        return table

    def records(self) -> list[dict[str, Any]]:
        return [
            {name: getattr(cell, name) for name in _OF_CELL}
            | {"best": column.is_best(method)}
            | {name: getattr(column.leads.get(method), field, None) for name, field in _OF_LEAD.items()}
            for column in self._columns
            for method, cell in column.cells.items()
        ]

    def files(self) -> dict[str, str]:
        table, records = self.table(), self.records()
        return {
            "tables/comparison.tex": latex_float(table, "tab:comparison"),
            "tables/comparison.md": markdown_table(table),
            "tables/comparison.csv": as_csv(list(records[0]), (list(record.values()) for record in records)),
        }

    def _title(self) -> str:
        counts = {len({each.fold for each in column.task.decisions}) for column in self._columns}
        folds = f"{min(counts)}-fold " if len(counts) == 1 else ""
        return f"Held-out scores under {folds}cross-validation by group"

    def _caption(self) -> Iterator[str]:
        has_oracle = ORACLE in self._methods
        yield f"The best in each column{', the oracle aside,' * has_oracle} is in bold."
        if self.baseline:
            settings = [column.task.bootstrap for column in self._columns]
            kinds = " or ".join(sorted({each.interval.replace("bca", "BCa") for each in settings}))
            counts = " or ".join(f"{count:,}" for count in sorted({each.resamples for each in settings}))
            yield (
                f"↑ and ↓ mark a value significantly above and below that of {self.baseline}: two-sided paired"
                f" bootstrap test over groups ({kinds}, {counts} resamples) at the {ALPHA:.0%} level, with Holm's"
                " correction over the methods compared in that column."
            )
        if any(name not in column.cells for column in self._columns for name in self._methods):
            yield "A dash: not run."
        runs = (run for column in self._columns for run in column.task.methods_run if run.name in column.cells)
        if names := dict.fromkeys(run.name for run in runs if run.caveat == MADE_ELSEWHERE):
            yield f"Scored from a run file, and not cross-validated here: {', '.join(names)}."
        published = [each.task for each in self._columns if each.task.edition not in ("own", "made-up")]
        for protocol in ("strict", "paper"):
            if names := dict.fromkeys(task.benchmark for task in published if task.protocol == protocol):
                yield f"Under the {protocol} protocol: {', '.join(names)}."
        for edition in ("compact", "made-up"):
            if names := dict.fromkeys(each.task.benchmark for each in self._columns if each.task.edition == edition):
                yield f"On {edition} data: {', '.join(names)}."


def column_name(task: TaskResult) -> str:
    return f"{task.benchmark}/{task.name}"


def _columns(summary: Summary, choice: ComparisonChoice) -> Iterator[Column]:
    numbers = _chosen_tasks(summary.tasks, choice.decisions)
    tasks = [summary.tasks[number] for number in numbers]
    methods = [run.name for task in tasks for run in task.methods_run]
    _check_known("--baseline", [choice.baseline] * bool(choice.baseline), methods)
    _check_known("--method", choice.methods, methods)
    _check_known("--metric", choice.metrics, [metric for task in tasks for metric in task.metrics])
    wanted = {*(choice.methods or methods), choice.baseline}
    found = False
    for number, task in zip(numbers, tasks, strict=True):
        whole = [cell for cell in summary.cells_of(number) if cell.slice == WHOLE and cell.value is not None]
        for metric in dict.fromkeys(choice.metrics or task.metrics[:1]):
            if cells := {cell.method: cell for cell in whole if cell.metric == metric and cell.method in wanted}:
                found = True
                yield Column(task, metric, cells, _leads(task, metric, list(cells), choice.baseline))
    if not found:
        raise TabAgentError("there is nothing to compare: no method has a value for the decisions and metrics chosen")


def _leads(task: TaskResult, metric: str, methods: list[str], baseline: str) -> dict[str, Difference]:
    if baseline not in methods:
        return {}
    estimates = estimate(task, slices(task.decisions)[WHOLE])
    pairs = [
        Pair(WHOLE, name, baseline, metric, estimates[name, metric], estimates[baseline, metric])
        for name in methods
        if name not in (baseline, ORACLE)
    ]
    return {lead.method: lead for lead in differences(task, pairs, family=["metric"])}


def _chosen_tasks(tasks: list[TaskResult], decisions: list[str]) -> list[int]:
    """Give the place of one task for each decision: that under the strict protocol, where it ran."""
    ran: dict[str, int] = {}
    for number, task in enumerate(tasks):
        if task.methods_run and not task.study and (task.protocol == "strict" or column_name(task) not in ran):
            ran[column_name(task)] = number
    names = {number: (name, tasks[number].benchmark, tasks[number].name) for name, number in ran.items()}
    _check_known("--decision", decisions, [name for own in names.values() for name in own])
    chosen = [number for decision in decisions for number, own in names.items() if decision in own] or list(names)
    benchmarks = [tasks[number].benchmark for number in chosen]
    return sorted(dict.fromkeys(chosen), key=lambda number: benchmarks.index(tasks[number].benchmark))


def _check_known(option: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            listed = list(dict.fromkeys(known))
            raise TabAgentError(f"{option}: the results have no {name!r}{suggestion(name, listed)}")
