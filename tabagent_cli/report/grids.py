"""Pivot cells into the paper's tables, the studies' tables and their figures, as `paper-layouts.yaml` specifies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from tabagent_cli.base import charts
from tabagent_cli.base.charts import Panel, Picture, Point
from tabagent_cli.base.tables import Table, as_csv
from tabagent_cli.report.cells import (
    STUDY,
    USUAL_LEVEL,
    Cell,
    Summary,
    as_frame,
    as_published,
    as_rows,
    beside_paper,
    plain_values,
    reasons,
    written,
)
from tabagent_cli.report.paper import KEY, PAPER, RECIPE, Selector, TableSpec, is_our_head, label, published

Heading = tuple[str, ...]
"""The names of a row or a column, one for each field that its selector has."""
_DATA_SET: Selector = {"benchmark": ("*",), "decision": ("*",)}
_NUMBERS = ["value", "ci_low", "ci_high", "paper_value"]
_CHARTS: dict[str | None, charts.Chart] = {
    "dots": charts.dots,
    "lines": charts.lines,
    "log-lines": charts.log_lines,
    "heatmap": charts.heatmap,
    "pareto": charts.pareto,
}
_PLACE_ON_A_CURVE = re.compile(r"(?:(?P<curve>.*)/)?[a-z]+-(?P<x>\d+)", re.DOTALL)


@dataclass
class Grid:
    spec: TableSpec
    rows: list[Heading]
    """Each starts with its benchmark and its decision."""
    columns: list[Heading]
    cells: pd.DataFrame
    """With the places of their headings in `row` and `column`. One that only the paper has is without a protocol."""
    left_out: Sequence[str] = ()

    def measured(self) -> "Grid":
        """Leave out the rows and the columns in which nothing was measured."""
        found = self.cells.dropna(subset="value")
        cells = self.cells[self.cells.row.isin(found.row) & self.cells.column.isin(found.column)]
        (rows, row), (columns, column) = (np.unique(cells[axis], return_inverse=True) for axis in ("row", "column"))
        grid = Grid(self.spec, [self.rows[at] for at in rows], [self.columns[at] for at in columns], cells)
        left_out = [*_left_out(self.rows, grid.rows), *_left_out(self.columns, grid.columns)]
        return replace(grid, cells=cells.assign(row=row, column=column), left_out=left_out)

    def table(self) -> Table:
        """Make the table. Where its rows differ in three or more names, all but the last go into a heading."""
        fields, above = _varying(self.rows), _varying(self.columns)[:-1]
        named = fields if len(fields) < 3 else fields[-1:]
        spans = [", ".join(label(column[at]) for at in above) for column in self.columns]
        if not above and any(map(_is_ours, self.columns)):
            spans = ["Our head" if _is_ours(column) else "" for column in self.columns]
        table = Table(
            self.spec.title,
            [self._row_fields[field].capitalize() for field in named]
            + [self.spec.heading or label(column[-1]) for column in self.columns],
            range(len(named), len(named) + len(self.columns)),
            notes=list(self._notes()),
            spans=[""] * len(named) + spans,
        )
        entries = self.cells.assign(text=list(map(_entry, as_rows(self.cells, Cell))))
        texts = plain_values(entries.pivot(index="row", columns="column", values="text").fillna(""))
        previous: Heading = ()
        for row, own in zip(self.rows, texts, strict=True):
            starts = not previous or row[:-1] != previous[:-1]
            if starts or _is_ours(row) != _is_ours(previous):
                table.sections.append([])
            if starts and named != fields:
                table.sections[-1].append([", ".join(map(label, row[:-1]))] + [""] * len(own))
            names = ["Our head: " * is_our_head(row[at]) + label(row[at]) for at in named]
            table.sections[-1].append([*(name * starts for name in names[:-1]), names[-1], *own])
            previous = row
        return table

    def csv(self) -> str:
        """Write the table for a spreadsheet, where each column becomes four of plain numbers."""
        wide = self.cells.pivot(index="row", columns="column", values=_NUMBERS)
        wide = wide.sort_index(axis="columns", level="column", sort_remaining=False)
        header = self._row_fields + [" ".join([*self.columns[column], number]) for number, column in wide.columns]
        return as_csv(header, ([*row, *own] for row, own in zip(self.rows, plain_values(wide), strict=True)))

    def figure(self) -> Picture | None:
        # A Pareto chart is there to show the published points among ours.
        panels = list((self if self.spec.chart == "pareto" else self.measured()).panels())
        return charts.draw(_CHARTS[self.spec.chart], panels) if panels else None

    def panels(self) -> Iterator[Panel]:
        """Make a panel for each data set on which something was measured."""
        drawn = self.cells[_fits(self.cells, self.spec.drawn)].sort_values(["row", "column"])
        placed = zip(as_rows(drawn, Cell), drawn.row, drawn.column, strict=True)
        for (benchmark, decision), own in groupby(placed, key=lambda each: each[0].key[:2]):
            points, measured = [], None
            for cell, row, column in own:
                name, series = (", ".join(map(label, names)) for names in (self.rows[row][2:], self.columns[column]))
                if self.spec.chart in ("lines", "log-lines"):
                    if not (place := _PLACE_ON_A_CURVE.fullmatch(cell.slice)):
                        continue
                    name, series = place["x"], ", ".join(filter(None, [series, place["curve"]]))
                points.append(Point(name, series, cell.value, cell.ci_low, cell.ci_high, cell.paper_value))
                measured = cell if cell.value is not None else measured
            if measured:
                title = f"{benchmark}: {decision}\n{measured.basis}"
                yield Panel(title, points, self.spec.x or label(measured.metric), self.spec.y)

    @property
    def _row_fields(self) -> list[str]:
        return list(_DATA_SET | self.spec.rows[0])

    def _notes(self) -> Iterator[str]:
        if self.spec.note:
            yield self.spec.note
        if self.cells.ci_low.notna().any():
            widened = " Holm's correction over the slices raises some to the level shown."
            yield "In brackets: the 95% interval." + widened * bool((self.cells.ci_level != USUAL_LEVEL).any())
        if self.cells.paper_value.notna().any():
            yield (
                f"In parentheses: the value in {PAPER}, {', '.join(self.spec.sources)}, with a verdict only where the"
                " cell is comparable." + " A dash: not run here." * bool(self.cells.value.isna().any())
            )
        if any(map(is_our_head, self.cells.method)):
            yield f"{RECIPE} is the paper's recipe. tabagent is our own head, for which the paper has no value."
        if self.left_out:
            yield f"Not run here, and left out: {'; '.join(dict.fromkeys(self.left_out))}."
        measured = self.cells.dropna(subset="value")
        data_sets = [f"{cell.benchmark}: {cell.decision} ({cell.basis})" for cell in as_rows(measured, Cell)]
        for data_set, why in measured.reason.groupby(np.array(data_sets), sort=False).agg(reasons).items():
            yield data_set + (f". Not comparable: {why}." if why else ".")


def against_published(summary: Summary) -> dict[str, list[Cell]]:
    """Gather the benchmarks' cells that the paper has too, by decision, under the paper's protocol where that ran."""
    cells = summary.preferring("paper").dropna(subset=["value", "paper_value"])
    by_decision = cells.groupby(["benchmark", "decision"])
    return {f"{benchmark}: {decision}": as_rows(own, Cell) for (benchmark, decision), own in by_decision}


def _entry(cell: Cell) -> str:
    ours = "-" if cell.value is None else written(cell.metric, cell.interval, cell.ci_level)
    if cell.paper_value is None:
        return ours
    return f"{ours} ({as_published(cell.metric, cell.paper_value)}{f', {cell.verdict}' * cell.comparable})"


def _is_ours(heading: Heading) -> bool:
    return any(map(is_our_head, heading))


def _left_out(headings: list[Heading], kept: list[Heading]) -> Iterator[str]:
    """Name each heading that is not kept: by the first of its names that no kept one has, or else in full."""
    in_use = {name for heading in kept for name in heading}
    fields = _varying(headings)
    for heading in headings:
        if heading not in kept:
            in_full = ", ".join(label(heading[at]) for at in fields)
            yield next((label(name) for name in heading if name not in in_use), in_full)


def arrange(spec: TableSpec, summary: Summary) -> Grid | None:
    """Place the cells that a table selects in its rows and columns. Give None if none of them was measured."""
    cells = summary.preferring(STUDY + spec.study if spec.study else spec.protocol)
    if cells.empty or _placed(cells, spec).value.isna().all():
        return None
    if spec.sources:  # Each table of the paper shows its own values, even where a later version has others.
        theirs = published(spec.sources)
        blanks = as_frame(
            (Cell(b, "", "", d, s, m, "", metric) for b, d, s, m, metric in plain_values(theirs[KEY])), Cell
        )
        cells = beside_paper(pd.concat([cells, blanks], ignore_index=True).drop_duplicates(KEY), theirs)
    cells = _placed(cells, spec)
    if spec.first_metric_only:
        first = {number: task.metrics[0] for number, task in enumerate(summary.tasks) if task.metrics}
        cells = cells[cells.metric == cells.task.map(first).astype(object)]
    if cells.value.isna().all():
        return None
    row, rows = _numbered(_headings(cells, [_DATA_SET | selector for selector in spec.rows]))
    column, columns = _numbered(_headings(cells, spec.columns))
    return Grid(
        spec, rows, columns, cells.assign(row=row, column=column).drop_duplicates(["row", "column"], keep="last")
    )


def _placed(cells: pd.DataFrame, spec: TableSpec) -> pd.DataFrame:
    """Keep the cells that a table selects, and that have both a row and a column in it."""
    is_left_out = _fits(cells, spec.without) & bool(spec.without)
    has_row, has_column = (np.any([_fits(cells, each) for each in axis], axis=0) for axis in (spec.rows, spec.columns))
    return cells[_fits(cells, spec.where) & ~is_left_out & has_row & has_column]


def _fits(cells: pd.DataFrame, selector: Selector) -> np.ndarray:
    """Tell for each cell whether its every field fits one of the selector's names."""
    return np.all(_ranks(cells, selector) >= 0, axis=0)


def _ranks(cells: pd.DataFrame, selector: Selector) -> np.ndarray:
    """Find the place of the first name that fits, or -1, with a row for each field and a column for each cell."""
    ranks = [[_first_fit(name, names) for name in cells[field].tolist()] for field, names in selector.items()]
    return np.array(ranks, int).reshape(len(selector), len(cells))


@cache
def _first_fit(name: str, patterns: tuple[str, ...]) -> int:
    return next((place for place, pattern in enumerate(patterns) if fnmatchcase(name, pattern)), -1)


def _headings(cells: pd.DataFrame, axis: Sequence[Selector]) -> pd.Series:
    """Give each cell that fits the axis its heading, in order.

    That is the order in which the axis lists the names, and within a glob that in which they were met. Our own heads
    come after the other methods.
    """
    headings: dict[int, Heading] = {}
    for selector in axis:
        own, fields = cells[_fits(cells, selector)], list(selector)
        if own.empty:
            continue
        met = [own.groupby(fields[: depth + 1], sort=False).ngroup() for depth in range(len(fields))]
        keys = [key for pair in zip(_ranks(own, selector), met, strict=True) for key in pair]
        if "method" in fields:
            keys.insert(2 * fields.index("method"), np.array(list(map(is_our_head, own.method)), bool))
        own = own.iloc[np.lexsort(keys[::-1])]
        headings |= dict(zip(own.index, own[fields].itertuples(index=False, name=None), strict=True))
        cells = cells.drop(own.index)
    return pd.Series(headings, dtype=object)


def _numbered(headings: pd.Series) -> tuple[pd.Series, list[Heading]]:
    numbers, distinct = pd.factorize(headings.to_numpy())
    return pd.Series(numbers, headings.index), list(distinct)


def _varying(headings: list[Heading]) -> list[int]:
    """List the fields in which the headings differ, and always the last."""
    *others, last = range(len(headings[0]))
    return [at for at in others if len({heading[at] for heading in headings}) > 1] + [last]
