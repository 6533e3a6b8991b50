"""Pivot cells into the paper's tables, the studies' tables and their figures, as `paper-layouts.yaml` specifies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from tabagent_cli.base import charts
from tabagent_cli.base.charts import Panel, Picture, Point
from tabagent_cli.base.tables import Table, as_csv
from tabagent_cli.report.cells import (
    NOT_RUN,
    STUDY,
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
from tabagent_cli.report.paper import KEY, PAPER, Selector, TableSpec, label, published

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

    def table(self) -> Table:
        fields, above = _varying(self.rows), _varying(self.columns)[:-1]
        headings = [self.spec.heading or label(column[-1]) for column in self.columns]
        table = Table(
            self.spec.title,
            [self._row_fields[field].capitalize() for field in fields] + headings,
            range(len(fields), len(fields) + len(self.columns)),
            notes=list(self._notes()),
            spans=[""] * len(fields) + [", ".join(label(column[at]) for at in above) for column in self.columns],
        )
        entries = self.cells.assign(text=list(map(self._entry, as_rows(self.cells, Cell))))
        texts = plain_values(entries.pivot(index="row", columns="column", values="text").fillna(""))
        previous: Heading = ()
        for row, own in zip(self.rows, texts, strict=True):
            if not previous or (len(fields) > 1 and row[fields[0]] != previous[fields[0]]):
                table.sections.append([])
                previous = ()
            labels = ["" if row[: field + 1] == previous[: field + 1] else label(row[field]) for field in fields]
            table.sections[-1].append(labels + own)
            previous = row
        return table

    def csv(self) -> str:
        """Write the table for a spreadsheet, where each column becomes four of plain numbers."""
        wide = self.cells.pivot(index="row", columns="column", values=_NUMBERS)
        wide = wide.sort_index(axis="columns", level="column", sort_remaining=False)
        header = self._row_fields + [" ".join([*self.columns[column], number]) for number, column in wide.columns]
        return as_csv(header, ([*row, *own] for row, own in zip(self.rows, plain_values(wide), strict=True)))

    def figure(self) -> Picture | None:
        panels = list(self.panels())
        return charts.draw(_CHARTS[self.spec.chart], panels) if panels else None

    def panels(self) -> Iterator[Panel]:
        """Make a panel for each data set on which something was measured."""
        drawn = select(self.cells, self.spec.drawn).sort_values(["row", "column"])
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

    def _entry(self, cell: Cell) -> str:
        ours = "-" if cell.value is None else written(cell.metric, cell.interval if self.spec.intervals else cell.value)
        if cell.paper_value is None:
            return ours
        return f"{ours} ({as_published(cell.metric, cell.paper_value)}{f', {cell.verdict}' * cell.comparable})"

    def _notes(self) -> Iterator[str]:
        if self.spec.note:
            yield self.spec.note
        if self.cells.paper_value.notna().any():
            yield (
                f"In parentheses: the value in {PAPER}, {', '.join(self.spec.sources)}, with a verdict only where the"
                f" cell is comparable. A dash: {NOT_RUN} here."
            )
        measured = self.cells.dropna(subset="value")
        data_sets = [f"{cell.benchmark}: {cell.decision} ({cell.basis})" for cell in as_rows(measured, Cell)]
        for data_set, why in measured.reason.groupby(np.array(data_sets), sort=False).agg(reasons).items():
            yield data_set + (f". Not comparable: {why}." if why else ".")


def arrange(spec: TableSpec, summary: Summary) -> Grid | None:
    """Place the cells that a table selects in its rows and columns. Give None if none of them was measured."""
    cells = summary.preferring(STUDY + spec.study if spec.study else spec.protocol)
    if select(cells, spec.where).value.isna().all():
        return None
    if spec.sources:  # Each table of the paper shows its own values, even where a later version has others.
        theirs = published(spec.sources)
        blanks = as_frame(
            (Cell(b, "", "", d, s, m, "", metric) for b, d, s, m, metric in plain_values(theirs[KEY])), Cell
        )
        cells = beside_paper(pd.concat([cells, blanks], ignore_index=True).drop_duplicates(KEY), theirs)
    cells = select(cells, spec.where).dropna(subset=["value", "paper_value"], how="all")
    if spec.without:
        cells = cells.drop(select(cells, spec.without).index)
    if spec.first_metric_only:
        first = {number: task.metrics[0] for number, task in enumerate(summary.tasks) if task.metrics}
        cells = cells[cells.metric == cells.task.map(first).astype(object)]
    row_axis = [_DATA_SET | selector for selector in spec.rows]
    for axis in (row_axis, spec.columns):
        cells = cells[cells.index.isin(_headings(cells, axis).index)]
    if cells.value.isna().all():
        return None
    cells["row"], rows = _numbered(_headings(cells, row_axis))
    cells["column"], columns = _numbered(_headings(cells, spec.columns))
    return Grid(spec, rows, columns, cells.drop_duplicates(["row", "column"], keep="last"))


def select(cells: pd.DataFrame, selector: Selector) -> pd.DataFrame:
    """Keep the cells whose every field fits one of the selector's names."""
    return cells[(_ranks(cells, selector) >= 0).all(axis=0)]


def _ranks(cells: pd.DataFrame, selector: Selector) -> np.ndarray:
    """Find the place of the first name that fits, or -1, with a row for each field and a column for each cell."""
    ranks = [[_first_fit(name, names) for name in cells[field].tolist()] for field, names in selector.items()]
    return np.array(ranks, int).reshape(len(selector), len(cells))


@cache
def _first_fit(name: str, patterns: tuple[str, ...]) -> int:
    return next((place for place, pattern in enumerate(patterns) if fnmatchcase(name, pattern)), -1)


def _headings(cells: pd.DataFrame, axis: Sequence[Selector]) -> pd.Series:
    """Give each cell that fits the axis its heading, sorted as the axis lists the names, and within a glob as met."""
    headings = {}
    for selector in axis:
        own, fields = select(cells, selector), list(selector)
        met = [own.groupby(fields[: depth + 1], sort=False).ngroup() for depth in range(len(fields))]
        keys = [key for pair in zip(_ranks(own, selector), met, strict=True) for key in pair]
        own = own.iloc[np.lexsort(keys[::-1])]
        headings |= dict(zip(own.index, own[fields].itertuples(index=False, name=None), strict=True))
        cells = cells.drop(own.index)
    return pd.Series(headings, dtype=object)


def _numbered(headings: pd.Series) -> tuple[pd.Series, list[Heading]]:
    numbers, distinct = pd.factorize(headings.to_numpy())
    return pd.Series(numbers, headings.index), list(distinct)


def _varying(headings: list[Heading]) -> list[int]:
    """List the fields that tell the headings apart, and always the last."""
    last = len(headings[0]) - 1
    return [
        at
        for at in range(last)
        if len({heading[: at + 1] for heading in headings}) > len({heading[:at] for heading in headings})
    ] + [last]
