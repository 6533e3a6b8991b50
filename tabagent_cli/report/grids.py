"""Arrange cells by a layout: the one engine behind the paper's tables, the studies' tables and the figures.

Everything measured, as cells that layouts and claims can look up by name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby

from tabagent_cli.base.tables import Table
from tabagent_cli.report.cells import (
    NO_SUCH_CELL,
    NOT_RUN,
    PAPER_ROUNDING,
    STUDY,
    Cell,
    Comparison,
    Summary,
    as_published,
    judge,
    number,
    protocol_of,
    written,
)
from tabagent_cli.report.paper import PAPER, Key, Layout, Selector, cells_of, label
from tabagent_cli.report.tables import reasons


class Evidence:
    """A paired comparison counts as the cells `A-minus-B`, `METRIC_delta` and `METRIC_significant`, as in the paper."""

    def __init__(self, summaries: Sequence[Summary], measured: Iterable[Cell]) -> None:
        self._by_protocol: dict[str, dict[Key, Cell]] = defaultdict(dict)
        self.first_metrics = {
            (each.task.benchmark, each.task.name, protocol_of(each.task)): each.task.metrics[0]
            for each in summaries
            if each.task.metrics
        }
        cells = [cell for summary in summaries for cell in (*summary.cells, *_differences(summary))]
        for cell in (*cells, *measured):
            self._by_protocol[cell.protocol][cell.key] = cell

    def under(self, protocol: str) -> dict[Key, Cell]:
        return self._by_protocol.get(protocol, {})

    def best_of(self, study: str, preferred: str) -> dict[Key, Cell]:
        """A study's cells, or else each decision's under one protocol: the preferred one, if it ran."""
        if study:
            return self.under(STUDY + study)
        first, second = self.under(preferred), self.under("strict" if preferred == "paper" else "paper")
        ran = {key[:2] for key, cell in first.items() if cell.value is not None}
        rest = {key: cell for key, cell in second.items() if key[:2] not in ran}
        return first | rest


def _differences(summary: Summary) -> Iterator[Cell]:
    caveats = {run.name: run.caveat for run in summary.task.methods}
    for row in summary.comparisons:
        reason = summary.task.reason or caveats[row.method] or caveats[row.against]
        for each in (row, _reversed(row)):
            delta = Cell(
                **{name: getattr(each, name) for name in ("benchmark", "edition", "protocol", "decision", "slice")},
                method=f"{each.method}-minus-{each.against}",
                model="",
                metric=f"{each.metric}_delta",
                value=each.difference,
                ci_low=each.ci_low,
                ci_high=each.ci_high,
                reason=reason,
            )
            yield delta
            gain = float(row.verdict in ("above", "below") and each.difference > 0)
            yield replace(delta, metric=f"{each.metric}_significant", value=gain, ci_low=None, ci_high=None)


def _reversed(row: Comparison) -> Comparison:
    return replace(
        row,
        method=row.against,
        against=row.method,
        difference=-row.difference,
        ci_low=-row.ci_high,
        ci_high=-row.ci_low,
    )


Heading = tuple[str, ...]
_DATA_SET: Selector = {"benchmark": ("*",), "decision": ("*",)}
_ABSENT = "-"


@dataclass
class Grid:
    name: str
    layout: Layout
    rows: list[Heading]
    """Each starts with its benchmark and its decision."""
    columns: list[Heading]
    cells: dict[tuple[Heading, Heading], Cell]
    """One that only the paper has is without a protocol."""

    @property
    def measured(self) -> list[Cell]:
        return [cell for cell in self.cells.values() if cell.value is not None]


def arrange(name: str, layout: Layout, evidence: Evidence) -> Grid | None:
    """None where nothing of the layout was measured."""
    row_axis = [_DATA_SET | selector for selector in layout.rows]
    rows: dict[Heading, tuple] = {}
    columns: dict[Heading, tuple] = {}
    cells = {}
    for cell in _cells(layout, evidence):
        row, column = _place(cell.key, row_axis), _place(cell.key, layout.columns)
        if row and column and (cell.value is not None or cell.paper_value is not None):
            rows.setdefault(*row)
            columns.setdefault(*column)
            cells[row[0], column[0]] = cell
    grid = Grid(name, layout, _ordered(rows), _ordered(columns), cells)
    return grid if grid.measured else None


def grid_table(grid: Grid) -> Table:
    fields = _varying(grid.rows)
    names = _row_fields(grid)
    above = _varying(grid.columns)[:-1]
    headings = [grid.layout.heading or label(column[-1]) for column in grid.columns]
    table = Table(
        grid.layout.title,
        [names[field].capitalize() for field in fields] + headings,
        range(len(fields), len(fields) + len(grid.columns)),
        notes=list(_notes(grid)),
        spans=[""] * len(fields) + [", ".join(label(column[at]) for at in above) for column in grid.columns],
    )
    for _, section in groupby(grid.rows, key=lambda row: row[fields[0]] if len(fields) > 1 else None):
        lines = []
        previous: Heading = ()
        for row in section:
            labels = ["" if row[: field + 1] == previous[: field + 1] else label(row[field]) for field in fields]
            lines.append(labels + [_text(grid.cells.get((row, column)), grid.layout) for column in grid.columns])
            previous = row
        table.sections.append(lines)
    return table


def grid_numbers(grid: Grid) -> tuple[list[str], list[list]]:
    """The header and the rows for a spreadsheet, where each column of the layout becomes four of plain numbers."""
    parts = ("value", "ci_low", "ci_high", "paper_value")
    header = _row_fields(grid) + [" ".join([*column, part]) for column in grid.columns for part in parts]
    return header, [
        [*row, *(getattr(grid.cells.get((row, column)), part, None) for column in grid.columns for part in parts)]
        for row in grid.rows
    ]


def _cells(layout: Layout, evidence: Evidence) -> Iterator[Cell]:
    """Ours with the value that this very table of the paper has, then the cells that only the paper has."""
    ours = evidence.best_of(layout.study, layout.protocol)
    published = {cell.key: cell for cell in cells_of(layout.sources)}
    for key in ours | published:
        if not fits(key, layout.where) or (layout.without and fits(key, layout.without)):
            continue
        cell = ours.get(key) or Cell(**key._asdict(), edition="", protocol="", model="")
        if layout.first_metric_only and evidence.first_metrics.get((*key[:2], cell.protocol)) != key.metric:
            continue
        paper_value = published[key].value if key in published else None
        if layout.sources and paper_value != cell.paper_value:
            reason = "" if cell.reason == NO_SUCH_CELL else cell.reason
            cell = replace(cell, paper_value=paper_value, comparable=False, reason=reason)
            if cell.value is not None and not key.metric.endswith("_significant"):
                judge(cell, published[key].rounding if layout.study and key in published else PAPER_ROUNDING)
        yield cell


def fits(key: Key, selector: Selector) -> bool:
    return _rank(key, selector) is not None


def _rank(key: Key, selector: Selector) -> tuple[int, ...] | None:
    """For each field, the place of the first name that fits."""
    places = []
    for field, names in selector.items():
        place = next((at for at, name in enumerate(names) if fnmatchcase(getattr(key, field), name)), None)
        if place is None:
            return None
        places.append(place)
    return tuple(places)


def _place(key: Key, axis: Sequence[Selector]) -> tuple[Heading, tuple] | None:
    for number_in_axis, selector in enumerate(axis):
        if (rank := _rank(key, selector)) is not None:
            return tuple(getattr(key, field) for field in selector), (number_in_axis, rank)
    return None


def _ordered(ranks: dict[Heading, tuple]) -> list[Heading]:
    """Field by field: as the layout lists the names, and within a glob as they were met."""
    met: dict[Heading, int] = {}
    order = {
        heading: (selector, [(place, met.setdefault(heading[: at + 1], len(met))) for at, place in enumerate(rank)])
        for heading, (selector, rank) in ranks.items()
    }
    return sorted(order, key=order.__getitem__)


def _row_fields(grid: Grid) -> list[str]:
    return list(_DATA_SET | grid.layout.rows[0])


def _varying(headings: list[Heading]) -> list[int]:
    """The fields that tell the headings apart, and always the last."""
    last = len(headings[0]) - 1
    return [
        at
        for at in range(last)
        if len({heading[: at + 1] for heading in headings}) > len({heading[:at] for heading in headings})
    ] + [last]


def _text(cell: Cell | None, layout: Layout) -> str:
    if cell is None:
        return ""
    ours = _ABSENT if cell.value is None else written(cell) if layout.intervals else number(cell.metric, cell.value)
    if cell.paper_value is None:
        return ours
    return f"{ours} ({as_published(cell.metric, cell.paper_value)}{f', {cell.verdict}' * cell.comparable})"


def _notes(grid: Grid) -> Iterator[str]:
    if grid.layout.note:
        yield grid.layout.note
    if any(cell.paper_value is not None for cell in grid.cells.values()):
        yield (
            f"In parentheses: the value in {PAPER}, {', '.join(grid.layout.sources)}, with a verdict only where the"
            f" cell is comparable. A dash: {NOT_RUN} here."
        )
    by_data_set = defaultdict(list)
    for cell in grid.measured:
        by_data_set[f"{cell.benchmark}: {cell.decision} ({basis(cell)})"].append(cell)
    for data_set, cells in by_data_set.items():
        why = reasons(cell.reason for cell in cells if cell.reason != NO_SUCH_CELL)
        yield data_set + (f". Not comparable: {why}." if why else ".")


def basis(cell: Cell) -> str:
    """What a cell was measured on."""
    study = cell.protocol.removeprefix(STUDY)
    return f"{cell.edition} data, {study} {'protocol' if study == cell.protocol else 'study'}"
