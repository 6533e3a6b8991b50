"""Tables of plain text, and their CSV and Markdown forms. Whatever a user named stays text in each."""

import csv
import io
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import Any

from tabagent_cli.base.errors import printable

LONGEST_UNWRAPPED = 45
"""A column with a longer text is prose, and wraps."""
_KEPT_TOGETHER = 3
"""So many columns under one heading are never parted: the paper's value misleads without its verdict."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MARKDOWN_MARKS = re.compile(r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^#")


class Bold(str):
    """An entry to set in bold."""


@dataclass
class Table:
    """A titled table of plain text. A rule is drawn between its sections, and its notes go below it."""

    title: str
    header: list[str] = field(default_factory=list)
    numeric: Container[int] = ()
    """The columns to align right."""
    sections: list[list[list[str]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spans: list[str] = field(default_factory=list)
    """If given, a heading above each column's own. Equal neighbours merge."""

    @property
    def rows(self) -> list[list[str]]:
        return [row for section in self.sections for row in section]

    @property
    def merged_spans(self) -> list[tuple[str, int]]:
        """List each heading above the columns with the number of columns that it covers."""
        return [(span, len(list(run))) for span, run in groupby(self.spans)] if any(self.spans) else []

    @property
    def name_columns(self) -> int:
        """Count the columns that name a row: those before the first figure."""
        return next((at for at in range(len(self.header)) if at in self.numeric), len(self.header))

    def is_prose(self, column: int) -> bool:
        texts = (row[column] for row in self.rows if not is_heading(row))
        return column not in self.numeric and any(len(text) > LONGEST_UNWRAPPED for text in texts)

    def only(self, columns: Sequence[int]) -> "Table":
        return replace(
            self,
            header=[self.header[at] for at in columns],
            numeric=[place for place, at in enumerate(columns) if at in self.numeric],
            sections=[[[row[at] for at in columns] for row in section] for section in self.sections],
            spans=[self.spans[at] for at in columns] if self.spans else [],
        )

    def without_empty_columns(self) -> "Table":
        return self.only([at for at in range(len(self.header)) if any(row[at] for row in self.rows)])

    def split(self, widths: Sequence[float], room: float) -> list["Table"]:
        """Split by columns into tables that each fit the room. Each repeats the columns that name the rows."""
        names = list(range(self.name_columns))
        parts = [names]
        figures = range(self.name_columns, len(self.header))
        for span, run in groupby(figures, key=lambda at: self.spans[at] if self.spans else ""):
            own = list(run)
            for columns in [own] if span and len(own) <= _KEPT_TOGETHER else [[at] for at in own]:
                if parts[-1] != names and sum(widths[at] for at in parts[-1] + columns) > room:
                    parts.append(names)
                parts[-1] = parts[-1] + columns
        return [self.only(columns) for columns in parts]


def is_heading(row: Sequence[str]) -> bool:
    """Tell whether a row has only its first entry, which then stands over the rows below."""
    return len(row) > 1 and bool(row[0]) and not any(row[1:])


@dataclass
class Chapter:
    title: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    details: Table | None = None
    """A long table that Markdown folds away, and that print leaves out."""


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in (header, *rows))
    return text.getvalue()


def as_markdown(chapters: Sequence[Chapter]) -> str:
    def blocks() -> Iterator[str]:
        yield "# Results\n"
        for chapter in chapters:
            yield f"## {chapter.title}\n"
            yield from map(markdown_table, chapter.tables)
            if chapter.details:
                yield f"<details><summary>Details</summary>\n\n{markdown_table(chapter.details)}\n</details>\n"
            if chapter.notes:
                yield "".join(f"- {_escape_markdown(note)}\n" for note in chapter.notes)

    return "\n".join(blocks())


def markdown_table(table: Table) -> str:
    blocks = [f"### {_escape_markdown(table.title)}"]
    if table.header:
        header = [": ".join(filter(None, names)) for names in zip_longest(table.spans, table.header)]
        rule = ["---:" if column in table.numeric else "---" for column in range(len(header))]
        blocks.append("\n".join(f"| {' | '.join(map(_markdown_entry, row))} |" for row in (header, rule, *table.rows)))
    return "\n\n".join([*blocks, *map(_escape_markdown, table.notes)]) + "\n"


def one_line(text: str) -> str:
    return printable(text.replace("\n", " "))


def _markdown_entry(text: str) -> str:
    return f"**{_escape_markdown(text)}**" if isinstance(text, Bold) else _escape_markdown(text)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", one_line(text))


def _csv_field(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:z.5g}"
    if isinstance(value, str):
        return "'" * value.lstrip(" ").startswith(_FORMULA_STARTS) + printable(value)
    return value
