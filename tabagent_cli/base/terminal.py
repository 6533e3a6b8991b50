"""Tables on a terminal, or as plain text when the output is piped."""

import sys
from collections.abc import Iterator, Sequence

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from tabagent_cli.base.errors import printable
from tabagent_cli.base.tables import Table

_PIPED_WIDTH = 1000
_GAP = 2
_PROSE = 45
"""A column with a longer text wraps."""
_KEPT_TOGETHER = 3
"""So many columns under one heading are never parted: the paper's value misleads without its verdict."""
_LONG = 12
"""A table of more rows is not repeated for the columns that did not fit."""
_TONES = {"holds": "green", "matches": "green", "fails": "red", "inconclusive": "yellow", "not comparable": "dim"}


def print_tables(tables: Sequence[Table], notes: Sequence[str]) -> None:
    on_terminal = sys.stdout.isatty()
    console = Console(width=None if on_terminal else _PIPED_WIDTH, force_terminal=on_terminal)
    for table in tables:
        console.print(_text(table.title), style="bold")
        pieces = list(_pieces(table, console.width)) if table.header else []
        shown = pieces[:1] if len(table.rows) > _LONG else pieces
        for number, columns in enumerate(shown):
            if number:
                console.print()
            console.print(_grid(table, columns, rich.box.HORIZONTALS if on_terminal else rich.box.ASCII2))
        if hidden := set(range(len(table.header))).difference(*shown):
            names = dict.fromkeys((table.spans and table.spans[at]) or table.header[at] for at in sorted(hidden))
            console.print(_text(f"Widen the terminal, or pipe the output, for: {', '.join(names)}."), style="dim")
        for note in table.notes:
            console.print(_text(note), style="dim")
        console.print()
    for note in notes:
        console.print(_text(note), style="dim")


def _pieces(table: Table, room: int) -> Iterator[list[int]]:
    """Sets of columns that fit without a figure being folded. Each starts with the columns that name the rows."""
    widths = [_width(table, at) for at in range(len(table.header))]
    widths = [(width if width <= _PROSE else _PROSE * 2 // 3) + _GAP for width in widths]
    first_figure = next((at for at in range(len(widths)) if at in table.numeric), len(widths))
    names = piece = list(range(first_figure))
    for at in range(first_figure, len(widths)):
        span = table.spans[at] if table.spans else ""
        together = [each for each, name in enumerate(table.spans) if name == span] if span else [at]
        needed = together if len(together) <= _KEPT_TOGETHER else [at]
        if at == needed[0] and piece != names and sum(widths[each] for each in piece + needed) - _GAP > room:
            yield piece
            piece = names
        piece = [*piece, at]
    yield piece


def _width(table: Table, column: int) -> int:
    return max(len(printable(text)) for text in (table.header[column], *(row[column] for row in table.rows)))


def _grid(table: Table, columns: list[int], box: rich.box.Box) -> rich.table.Table:
    grid = rich.table.Table(box=box, show_edge=False, pad_edge=False, collapse_padding=box is rich.box.HORIZONTALS)
    previous = ""
    for at in columns:
        span = table.spans[at] if table.spans else ""
        heading = f"{span}\n{table.header[at]}" if span != previous else table.header[at]
        grid.add_column(
            _text(heading),
            justify="right" if at in table.numeric else "left",
            overflow="fold",
            no_wrap=at in table.numeric or not any(" " in row[at] for row in table.rows),  # Rich wraps only the prose.
        )
        previous = span
    for section in table.sections:
        for row in section:
            grid.add_row(*(_text(row[at], _TONES.get(row[at], "")) for at in columns))
        grid.add_section()
    return grid


def _text(text: str, style: str = "") -> Text:
    """Rich reads markup in a string, but not in a Text."""
    return Text(printable(text), style)
