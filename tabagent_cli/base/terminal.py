"""Print tables on a terminal, or as plain text when the output is piped."""

import sys
from collections.abc import Sequence

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from tabagent_cli.base.errors import printable
from tabagent_cli.base.tables import Bold, Table

_PIPED_WIDTH = 1000
_GAP = 2
_NARROWEST_PROSE = 24
_LONG = 12
"""A table of more rows is not repeated for the columns that did not fit."""
_TONES = {
    **dict.fromkeys(["holds", "matches"], "green"),
    **dict.fromkeys(["inconclusive", "smaller than published"], "yellow"),
    **{"fails": "red", "not comparable": "dim"},
}


def print_tables(tables: Sequence[Table], notes: Sequence[str]) -> None:
    on_terminal = sys.stdout.isatty()
    console = Console(width=None if on_terminal else _PIPED_WIDTH, force_terminal=on_terminal)
    for table in tables:
        console.print(_text(table.title), style="bold")
        parts = table.split(_widths(table), console.width + _GAP) if table.header else []
        shown = parts[:1] if len(table.rows) > _LONG else parts
        for number, part in enumerate(shown):
            if number:
                console.print()
            console.print(_grid(part, rich.box.HORIZONTALS if on_terminal else rich.box.ASCII2))
        if hidden := [name for part in parts[len(shown) :] for name in _headings(part)[table.name_columns :]]:
            names = ", ".join(dict.fromkeys(hidden))
            console.print(_text(f"Widen the terminal, or pipe the output, for: {names}."), style="dim")
        for note in table.notes:
            console.print(_text(note), style="dim")
        console.print()
    for note in notes:
        console.print(_text(note), style="dim")


def _widths(table: Table) -> list[int]:
    longest = [max(len(printable(text)) for text in column) for column in zip(table.header, *table.rows, strict=True)]
    return [(_NARROWEST_PROSE if table.is_prose(at) else width) + _GAP for at, width in enumerate(longest)]


def _headings(table: Table) -> list[str]:
    return [(table.spans and table.spans[at]) or name for at, name in enumerate(table.header)]


def _grid(table: Table, box: rich.box.Box) -> rich.table.Table:
    grid = rich.table.Table(box=box, show_edge=False, pad_edge=False, collapse_padding=box is rich.box.HORIZONTALS)
    spans = table.spans or [""] * len(table.header)
    for at, (name, span, previous) in enumerate(zip(table.header, spans, ["", *spans], strict=False)):
        has_words = at not in table.numeric and any(" " in row[at] for row in table.rows)
        grid.add_column(
            _text(name if span == previous else f"{span}\n{name}"),
            justify="right" if at in table.numeric else "left",
            overflow="fold",
            no_wrap=not (has_words or table.is_prose(at)),
        )
    for section in table.sections:
        for row in section:
            grid.add_row(*(_text(text, "bold" if isinstance(text, Bold) else _TONES.get(text, "")) for text in row))
        grid.add_section()
    return grid


def _text(text: str, style: str = "") -> Text:
    """Wrap a string as Text, in which Rich reads no markup."""
    return Text(printable(text), style)
