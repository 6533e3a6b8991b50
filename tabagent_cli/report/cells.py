"""From per-decision scores to two long frames: the cells, and the paired comparisons between methods."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.results import (
    QUOTED,
    WHOLE,
    DecisionResult,
    Measurement,
    MethodRun,
    TaskResult,
    departures,
    joined,
)
from tabagent_cli.evaluation.statistics import ALPHA, Estimate, Interval, bootstrap, holm, holm_alphas
from tabagent_cli.report.paper import KEY, Key, published_for

NOT_RUN = "not run"
UNDEFINED = "undefined"
NOT_COMPARABLE = "not comparable"
CONSISTENT, LOWER, HIGHER = (f"{side} on other data" for side in ("consistent", "lower", "higher"))
NO_CLEAR_DIFFERENCE = "no clear difference"
NO_SUCH_CELL = "the paper has no such cell"
OTHER_METRICS = "the run that this method was merged from did not ask for this metric"
STUDY = "study:"
"""Starts the protocol of a study's rows, whose keys would else repeat those of a benchmark's own."""
USUAL_LEVEL = 100 * (1 - ALPHA)
_ROUNDING_OF_QUALITY = 0.5

_YES_OR_NO = re.compile(r".*_significant|on_pareto_front")
_COUNTS = re.compile(r"n_.*|trajectories_to_.*|tools_per_task_(min|max)")
_ANY_SIZE = re.compile(r"cost(_.*)?|.*_s(_delta)?|fit_.*|tools_per_task_.*|ece|brier|aurc")


class Cell(NamedTuple):
    """A row of the frame of cells. cells.csv has the fields up to `reason`."""

    benchmark: str
    edition: str
    protocol: str
    decision: str
    slice: str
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
    source: str = ""
    """Where the paper has the value, such as `v2 table-1`."""
    ci_level: float = USUAL_LEVEL
    task: int = -1
    """The place of the cell's task in `Summary.tasks`. A study's measurement has none."""
    set_protocol: str = ""
    """The protocol of the decisions, which in a study `protocol` does not tell. Older measurements lack it."""

    @property
    def key(self) -> Key:
        return Key(self.benchmark, self.decision, self.slice, self.method, self.metric)

    @property
    def interval(self) -> Interval | None:
        return None if self.value is None else Interval(self.value, self.ci_low, self.ci_high)

    @property
    def differs(self) -> str:
        """Say how the data or the method differs from the paper's, if it does."""
        return "" if self.reason == NO_SUCH_CELL else self.reason

    @property
    def basis(self) -> str:
        """Say what the cell was measured on."""
        study = f", {self.protocol.removeprefix(STUDY)} study" * self.protocol.startswith(STUDY)
        return f"{self.edition} data{study}" + f", {self.set_protocol} protocol" * bool(self.set_protocol)


class Difference(NamedTuple):
    """`method` minus `against`, on the same resamples. comparisons.csv has the fields up to `ci_level`."""

    benchmark: str
    edition: str
    protocol: str
    decision: str
    slice: str
    method: str
    against: str
    metric: str
    difference: float
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float = 1.0
    p_holm: float = 1.0
    verdict: str = NO_CLEAR_DIFFERENCE
    ci_level: float = USUAL_LEVEL
    """The interval's level in percent, which Holm's correction raises."""
    a: float = 0.0
    """The value of `method`, as `b` is that of `against`."""
    b: float = 0.0
    reason: str = ""
    task: int = -1
    set_protocol: str = ""

    @property
    def interval(self) -> Interval:
        return Interval(self.difference, self.ci_low, self.ci_high)


CELL_COLUMNS = list(Cell._fields[: Cell._fields.index("reason") + 1])
COMPARISON_COLUMNS = list(Difference._fields[: Difference._fields.index("ci_level") + 1])
Row = TypeVar("Row", Cell, Difference)


def as_frame(rows: Iterable[Row], row_type: type[Row]) -> pd.DataFrame:
    """Make a frame of rows, in which a missing number is NaN."""
    types = {name: float if kind == float | None else kind for name, kind in row_type.__annotations__.items()}
    return pd.DataFrame(list(rows), columns=row_type._fields).astype(types)


def as_rows(frame: pd.DataFrame, row_type: type[Row]) -> list[Row]:
    return list(map(row_type._make, plain_values(frame[list(row_type._fields)])))


def plain_values(frame: pd.DataFrame) -> list[list[Any]]:
    """List the rows as Python's own values, with None for NaN."""
    return frame.to_numpy(object, na_value=None).tolist()


_NO_CELLS = as_frame([], Cell)


@dataclass
class Summary:
    """The frames of a set of results, whose rows are `Cell` and `Difference`."""

    tasks: list[TaskResult]
    cells: pd.DataFrame
    comparisons: pd.DataFrame

    def cells_of(self, task: int) -> list[Cell]:
        return as_rows(self.cells[self.cells.task == task], Cell)

    def comparisons_of(self, task: int) -> list[Difference]:
        return as_rows(self.comparisons[self.comparisons.task == task], Difference)

    def under(self, protocol: str) -> pd.DataFrame:
        """Give the cells of one protocol or study, with its comparisons named as the paper names them."""
        return self._by_protocol.get(protocol, _NO_CELLS)

    def preferring(self, protocol: str) -> pd.DataFrame:
        """Give a study's cells, or else each decision's under one protocol: the preferred one, if it ran."""
        first = self.under(protocol)
        second = self.under("strict" if protocol == "paper" else "paper")
        if protocol.startswith(STUDY) or second.empty:
            return first
        if first.empty:
            return second
        ran = first.dropna(subset="value").set_index(["benchmark", "decision"]).index
        rest = second[~second.set_index(["benchmark", "decision"]).index.isin(ran)]
        return pd.concat([first, rest], ignore_index=True).drop_duplicates(KEY, keep="last")

    @cached_property
    def _by_protocol(self) -> dict[str, pd.DataFrame]:
        cells = pd.concat([self.cells, _comparisons_as_cells(self.comparisons)], ignore_index=True)
        return dict(iter(cells.drop_duplicates(["protocol", *KEY], keep="last").groupby("protocol")))


def summarise(tasks: Iterable[TaskResult], measurements: Iterable[Measurement]) -> Summary:
    """Bootstrap every task, and set the paper's values beside the cells. Studies come last."""
    tasks = sorted(tasks, key=lambda task: bool(task.study))
    cells: list[Cell] = []
    comparisons: list[Difference] = []
    for number, task in enumerate(tasks):
        estimates = {name: estimate(task, decisions) for name, decisions in slices(task.decisions).items()}
        cells += (cell._replace(task=number, set_protocol=task.protocol) for cell in _cells(task, estimates))
        leads = differences(task, _pairs(task, estimates))
        comparisons += (row._replace(task=number, set_protocol=task.protocol) for row in leads)
    for each in measurements:
        figures = each.model_dump(include=set(CELL_COLUMNS) - {"protocol"})
        cells.append(Cell(**figures, protocol=STUDY + each.study, set_protocol=each.protocol))
    frame = as_frame(cells, Cell)
    parts = [
        beside_paper(own, published_for(name.removeprefix(STUDY) if name.startswith(STUDY) else ""))
        for name, own in frame.groupby("protocol")
    ]
    return Summary(tasks, pd.concat(parts).sort_index() if parts else frame, as_frame(comparisons, Difference))


def slices(decisions: list[DecisionResult]) -> dict[str, list[DecisionResult]]:
    """Split into the whole and its slices. Slices that were cross-validated apart take the place of the others."""
    parts = defaultdict(list)
    for decision in [decision for decision in decisions if decision.apart] or decisions:
        if decision.slice:
            parts[f"{WHOLE} (slice)" if decision.slice == WHOLE else decision.slice].append(decision)
    whole = [decision for decision in decisions if not decision.apart]
    return ({WHOLE: whole} if whole else {}) | {name: parts[name] for name in sorted(parts, key=_natural_order)}


def _natural_order(name: str) -> list[str]:
    """Give a key that sorts k-5 before k-10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def protocol_of(task: TaskResult) -> str:
    return STUDY + task.study if task.study else task.protocol


Estimates = dict[tuple[str, str], Estimate]
"""By method and metric."""


def estimate(task: TaskResult, decisions: list[DecisionResult]) -> Estimates:
    """Bootstrap each method and metric of a task over these decisions. The same groups get the same resamples."""
    assert task.kind
    columns = {
        (run.name, metric): (metric_named(metric, task.kind), [each.scores[run.name][metric] for each in decisions])
        for run, metric in product(task.methods_run, task.metrics)
        if metric not in run.lacks
    }
    return bootstrap(columns, [each.group for each in decisions], task.bootstrap)


def _cells(task: TaskResult, estimates: dict[str, Estimates]) -> Iterator[Cell]:
    place = task.benchmark, task.edition, protocol_of(task), task.name
    if task.kind is None:
        for run, metric in product(task.methods or [MethodRun(name="")], task.metrics or [""]):
            yield Cell(*place, WHOLE, run.name, run.model, metric, reason=task.reason)
    for name, decisions in slices(task.decisions).items():
        groups = len({decision.group for decision in decisions})
        for run, metric in product(task.methods, task.metrics):
            cell = Cell(*place, name, run.name, run.model, metric, n_decisions=len(decisions), n_groups=groups)
            if run.not_run or metric in run.lacks:
                yield cell._replace(reason=run.not_run or OTHER_METRICS)
            elif math.isnan(estimates[name][run.name, metric].value):
                yield cell._replace(verdict=UNDEFINED, reason="the oracle does no better than chance here")
            else:
                found = Interval.of(estimates[name][run.name, metric], task.bootstrap.interval)
                reason = departures(task.reason, run)
                yield cell._replace(value=found.value, ci_low=found.low, ci_high=found.high, reason=reason)


def beside_paper(cells: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Set published values beside the cells, and give each cell that has a value its verdict."""
    paper = cells[KEY].merge(published, how="left", on=KEY).set_axis(cells.index)
    cells = cells.assign(paper_value=paper.paper_value, source=paper.source.fillna(""))
    measured = cells.value.notna()
    verdicts = [
        judge(cell, cell.paper_value, rounding) if cell.value is not None else cell.verdict
        for cell, rounding in zip(as_rows(cells, Cell), paper.rounding, strict=True)
    ]
    reason = cells.reason.replace(NO_SUCH_CELL, "")
    return cells.assign(
        comparable=np.isin(verdicts, ["above", "below", "matches"]),
        verdict=verdicts,
        reason=reason.mask(measured & (reason == "") & paper.paper_value.isna(), NO_SUCH_CELL),
    )


def judge(cell: Cell, paper_value: float | None, rounding: float) -> str:
    """Say on which side of a published value the cell's whole interval lies, allowing for that value's rounding."""
    on_other_data = bool(cell.differs) and cell.edition != "paper" and cell.reason != QUOTED
    is_mark = cell.metric.endswith("_significant")
    if cell.interval is None or paper_value is None or is_mark or (cell.differs and not on_other_data):
        return NOT_COMPARABLE
    low, high = cell.interval.bounds
    rounding = _ROUNDING_OF_QUALITY if is_out_of_100(cell.metric) else rounding
    below, matches, above = (LOWER, CONSISTENT, HIGHER) if on_other_data else ("below", "matches", "above")
    return above if low - rounding > paper_value else below if high + rounding < paper_value else matches


class Pair(NamedTuple):
    """Two estimates of one metric on the same resamples."""

    slice: str
    method: str
    against: str
    metric: str
    first: Estimate
    second: Estimate


def _pairs(task: TaskResult, estimates: dict[str, Estimates]) -> Iterator[Pair]:
    methods = combinations([run.name for run in task.methods_run], 2)
    for name, (method, against), metric in product(estimates, methods, task.metrics):
        if (first := estimates[name].get((method, metric))) and (second := estimates[name].get((against, metric))):
            yield Pair(name, method, against, metric, first, second)


def differences(
    task: TaskResult, pairs: Iterable[Pair], family: Sequence[str] = ("method", "against", "metric", "is_whole")
) -> list[Difference]:
    """Subtract each pair, and correct by Holm within each family. A difference over one group is left out.

    By default a family is, as in the paper, one pair of methods on one metric over the slices, and the whole stands
    alone. Each interval has the level at which Holm's procedure tested it, so it always agrees with the verdict.
    """
    place, kind = (task.benchmark, task.edition, protocol_of(task), task.name), task.bootstrap.interval
    runs = {run.name: run for run in task.methods}
    rows, leads = [], []
    for pair in pairs:
        lead = pair.first.minus(pair.second)
        if len(lead.left_out) > 1 and not math.isnan(lead.value):
            row = Difference(*place, *pair[:4], lead.value, p_value=lead.p_value(kind))
            reason = departures(task.reason, *(runs[name] for name in (pair.method, pair.against) if name in runs))
            rows.append(row._replace(a=pair.first.value, b=pair.second.value, reason=reason))
            leads.append(lead)
    frame = as_frame(rows, Difference)
    p_values = frame.assign(is_whole=frame.slice == WHOLE).groupby(list(family)).p_value
    tested = zip(rows, leads, p_values.transform(holm), p_values.transform(holm_alphas), strict=True)
    corrected = []
    for row, lead, p_holm, alpha in tested:
        # Too few resamples or groups cannot show where an interval of this level ends.
        found = Interval.of(lead, kind, alpha) if alpha > lead.least_p_value else Interval(lead.value)
        verdict = "above" if found.is_above(0) else "below" if found.is_below(0) else NO_CLEAR_DIFFERENCE
        row = row._replace(ci_low=found.low, ci_high=found.high, ci_level=round(100 * (1 - alpha), 4))
        corrected.append(row._replace(p_holm=p_holm, verdict=verdict))
    return corrected


def _comparisons_as_cells(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Name each comparison, both ways round, as the method `A-minus-B` on `METRIC_delta` and `METRIC_significant`."""
    ahead = comparisons
    behind = ahead.assign(method=ahead.against, against=ahead.method, difference=-ahead.difference)
    both = pd.concat([ahead, behind.assign(ci_low=-ahead.ci_high, ci_high=-ahead.ci_low)], ignore_index=True)
    is_gain = (both.verdict != NO_CLEAR_DIFFERENCE) & (both.difference > 0)
    blank = {name: default for name, default in Cell._field_defaults.items() if name not in both}
    both = both.assign(**blank, method=both.method + "-minus-" + both.against, model="")
    delta = both.assign(metric=both.metric + "_delta", value=both.difference)
    significant = both.assign(metric=both.metric + "_significant", value=is_gain, ci_low=np.nan, ci_high=np.nan)
    numbers = dict.fromkeys(["value", "paper_value"], float)
    return pd.concat([each[list(Cell._fields)].astype(numbers) for each in (delta, significant)])


def written(metric: str, figure: Interval | float | None, level: float = USUAL_LEVEL) -> str:
    """Write a value in the style that suits the metric, with its interval and any unusual level of that."""
    if figure is None:
        return UNDEFINED
    figure = figure if isinstance(figure, Interval) else Interval(figure)
    if _YES_OR_NO.fullmatch(metric):
        return "yes" if figure.value else "no"
    sign = "+" if metric.endswith(("_delta", "_gain_pct")) else ""
    # An end that only just misses 0 gets the digits that show on which side it lies.
    digits = next((n for n in (1, 2, 3) if not sign or all(round(end, n) or not end for end in figure.bounds)), 4)
    style = ",.0f" if _COUNTS.fullmatch(metric) else ".3g" if _ANY_SIZE.fullmatch(metric) else f".{digits}f"
    text = f"{figure:{sign}z{style}}"
    return text if level == USUAL_LEVEL else text.replace("]", f"; {level:.4g}%]")


def as_published(metric: str, value: float) -> str:
    return written(metric, value) if _YES_OR_NO.fullmatch(metric) else f"{value:g}"


def is_out_of_100(metric: str) -> bool:
    return not any(pattern.fullmatch(metric) for pattern in (_YES_OR_NO, _COUNTS, _ANY_SIZE))


def merit(metric: str, value: float | None) -> float:
    """Give a key by which the better value of a task's metric sorts last."""
    return -math.inf if value is None else -value if metric == "cost" else value


def reasons(texts: Iterable[str]) -> str:
    """Join the distinct reasons into one clause."""
    return joined(text for text in texts if text != NO_SUCH_CELL)
