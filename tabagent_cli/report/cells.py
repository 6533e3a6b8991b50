"""From a task's per-decision values to its cells and paired comparisons.

How a figure is written.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

from tabagent_cli.evaluation.metrics import Metric, metric_named
from tabagent_cli.evaluation.results import DecisionResult, Measurement, MethodRun, TaskResult
from tabagent_cli.evaluation.statistics import ALPHA, Estimate, bootstrap, holm
from tabagent_cli.report.paper import Key, PaperCell, paper_cell, sources_of

WHOLE = "all"
NOT_RUN = "not run"
NO_SUCH_CELL = "the paper has no such cell"
PAPER_ROUNDING = 0.5
STUDY = "study:"
"""Starts the protocol of a study's rows: they would else repeat the keys of a benchmark's own."""


@dataclass(kw_only=True)
class _Row:
    benchmark: str
    edition: str
    protocol: str
    decision: str
    slice: str


@dataclass(kw_only=True)
class Cell(_Row):
    """A row of cells.csv."""

    method: str
    model: str
    metric: str
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    n_decisions: int = 0
    n_groups: int = 0
    paper_value: float | None = None
    comparable: bool = False
    verdict: str = NOT_RUN
    reason: str = ""

    @property
    def key(self) -> Key:
        return Key(self.benchmark, self.decision, self.slice, self.method, self.metric)


@dataclass(kw_only=True)
class Comparison(_Row):
    """A row of comparisons.csv: `method` minus `against`, on the same resamples."""

    method: str
    against: str
    metric: str
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    p_holm: float = 1.0
    verdict: str = "no clear difference"


@dataclass
class Summary:
    task: TaskResult
    metrics: dict[str, Metric] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    paper_cells: list[PaperCell] = field(default_factory=list)


def summarise(task: TaskResult) -> Summary:
    summary = Summary(task)
    if task.kind is None:
        for method, metric in product(task.methods or [MethodRun(name="")], task.metrics or [""]):
            _add_cell(summary, WHOLE, method, metric).reason = task.reason
        return summary
    summary.metrics = {name: metric_named(name, task.kind) for name in task.metrics}
    for slice_name, decisions in slices(task.decisions).items():
        columns = {
            (method.name, name): (metric, [decision.scores[method.name][name] for decision in decisions])
            for method in task.methods_run
            for name, metric in summary.metrics.items()
        }
        groups = [decision.group for decision in decisions]
        estimates = bootstrap(columns, groups, task.bootstrap)
        for method, metric in product(task.methods, task.metrics):
            cell = _add_cell(summary, slice_name, method, metric)
            cell.n_decisions, cell.n_groups = len(groups), len(set(groups))
            if not method.not_run:
                _fill(cell, estimates[method.name, metric], task.bootstrap.interval)
        summary.comparisons += _comparisons(task, slice_name, estimates)
    correct(summary.comparisons)
    return summary


def measured_cell(measurement: Measurement) -> Cell:
    cell = Cell(**measurement.model_dump(exclude={"study", "data_sha256"}), protocol=STUDY + measurement.study)
    published = paper_cell(cell.key, sources_of(measurement.study))
    cell.paper_value = published.value if published else None
    if cell.value is not None:
        judge(cell, published.rounding if published else 0)
    return cell


def judge(cell: Cell, rounding: float = PAPER_ROUNDING) -> None:
    """Give a cell that has a value its verdict."""
    if cell.reason or cell.paper_value is None:
        cell.verdict, cell.reason = "not comparable", cell.reason or NO_SUCH_CELL
        return
    low, high = bounds(cell)
    cell.comparable = True
    cell.verdict = _side(low - rounding, high + rounding, cell.paper_value) or "matches"


def bounds(cell: Cell) -> tuple[float, float]:
    """The interval, or the value twice where there is none."""
    assert cell.value is not None
    return (cell.value, cell.value) if cell.ci_low is None or cell.ci_high is None else (cell.ci_low, cell.ci_high)


def slices(decisions: list[DecisionResult]) -> dict[str, list[DecisionResult]]:
    """The whole, then its slices; or in their place those that were cross-validated apart."""
    parts = defaultdict(list)
    for decision in [decision for decision in decisions if decision.apart] or decisions:
        if decision.slice:
            parts[f"{WHOLE} (slice)" if decision.slice == WHOLE else decision.slice].append(decision)
    whole = [decision for decision in decisions if not decision.apart]
    return ({WHOLE: whole} if whole else {}) | {name: parts[name] for name in sorted(parts, key=_natural)}


def _natural(name: str) -> list[str]:
    """Sorts k-5 before k-10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def protocol_of(task: TaskResult) -> str:
    return STUDY + task.study if task.study else task.protocol


def _where(task: TaskResult, slice_name: str) -> dict:
    place = {"protocol": protocol_of(task), "decision": task.name, "slice": slice_name}
    return task.model_dump(include={"benchmark", "edition"}) | place


def _add_cell(summary: Summary, slice_name: str, method: MethodRun, metric: str) -> Cell:
    task = summary.task
    reason = method.not_run or task.reason or method.caveat
    cell = Cell(**_where(task, slice_name), method=method.name, model=method.model, metric=metric, reason=reason)
    if published := paper_cell(cell.key, sources_of(task.study) if task.study else None):
        cell.paper_value = published.value
        summary.paper_cells.append(published)
    summary.cells.append(cell)
    return cell


def _fill(cell: Cell, estimate: Estimate, interval: str) -> None:
    if math.isnan(estimate.value):
        cell.verdict, cell.reason = "undefined", "the oracle does no better than chance here"
        return
    cell.value = estimate.value
    cell.ci_low, cell.ci_high = estimate.interval(interval) or (None, None)
    judge(cell)


def _comparisons(task: TaskResult, slice_name: str, estimates: dict[tuple[str, str], Estimate]) -> Iterator[Comparison]:
    for (method, against), metric in product(combinations([run.name for run in task.methods_run], 2), task.metrics):
        difference = estimates[method, metric].minus(estimates[against, metric])
        if row := comparison(task, slice_name, method, against, metric, difference):
            yield row


def comparison(
    task: TaskResult, slice_name: str, method: str, against: str, metric: str, difference: Estimate
) -> Comparison | None:
    """None where the difference has no interval."""
    interval = difference.interval(task.bootstrap.interval)
    if interval is None or math.isnan(difference.value):
        return None
    return Comparison(
        **_where(task, slice_name),
        method=method,
        against=against,
        metric=metric,
        difference=difference.value,
        ci_low=interval[0],
        ci_high=interval[1],
        p_value=difference.p_value(),
    )


def correct(comparisons: Sequence[Comparison]) -> None:
    """As in the paper, a family is one pair of methods on one metric over the slices. `all` stands alone."""
    families = defaultdict(list)
    for row in comparisons:
        families[row.method, row.against, row.metric, row.slice == WHOLE].append(row)
    for family in families.values():
        for row, adjusted in zip(family, holm([row.p_value for row in family]), strict=True):
            row.p_holm = adjusted
            if adjusted < ALPHA:
                row.verdict = _side(row.ci_low, row.ci_high, 0) or row.verdict


def _side(low: float, high: float, point: float) -> str:
    return "above" if low > point else "below" if high < point else ""


_YES_OR_NO = re.compile(r".*_significant|on_pareto_front")
_COUNTS = re.compile(r"n_.*|trajectories_to_.*|tools_per_task_(min|max)")
_ANY_SIZE = re.compile(r"cost(_.*)?|.*_s(_delta)?|fit_.*|tools_per_task_.*|ece|brier|aurc")


def number(metric: str, value: float) -> str:
    if _YES_OR_NO.fullmatch(metric):
        return "yes" if value else "no"
    sign = "+" if metric.endswith(("_delta", "_gain_pct")) else ""
    style = ",.0f" if _COUNTS.fullmatch(metric) else ".3g" if _ANY_SIZE.fullmatch(metric) else ".1f"
    return f"{value:{sign}z{style}}"


def with_interval(metric: str, value: float | None, low: float | None = None, high: float | None = None) -> str:
    if value is None:
        return "undefined"
    interval = "" if low is None or high is None else f" [{number(metric, low)}, {number(metric, high)}]"
    return number(metric, value) + interval


def written(cell: Cell) -> str:
    return with_interval(cell.metric, cell.value, cell.ci_low, cell.ci_high)


def as_published(metric: str, value: float) -> str:
    return number(metric, value) if _YES_OR_NO.fullmatch(metric) else f"{value:g}"


def is_out_of_100(metric: str) -> bool:
    return not any(pattern.fullmatch(metric) for pattern in (_YES_OR_NO, _COUNTS, _ANY_SIZE))
