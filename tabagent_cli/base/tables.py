"""Tables of plain text, and their CSV and Markdown forms. Whatever a user named stays text in each."""

import csv
import io
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import groupby, zip_longest
from typing import Any

from tabagent_cli.base.errors import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MARKDOWN_MARKS = re.compile(r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^#")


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


@dataclass
class Chapter:
    title: str
    tables: list[Table]
    notes: list[str] = field(default_factory=list)


def records_as_csv(row_type: type, rows: Iterable[Any]) -> str:
    names = [column.name for column in fields(row_type)]
    return as_csv(names, ([getattr(row, name) for name in names] for row in rows))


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
            if chapter.notes:
                yield "".join(f"- {_escape_markdown(note)}\n" for note in chapter.notes)

    return "\n".join(blocks())


def markdown_table(table: Table) -> str:
    blocks = [f"### {_escape_markdown(table.title)}"]
    if table.header:
        header = [": ".join(filter(None, names)) for names in zip_longest(table.spans, table.header)]
        rule = ["---:" if column in table.numeric else "---" for column in range(len(header))]
        blocks.append("\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in (header, rule, *table.rows)))
    return "\n\n".join([*blocks, *map(_escape_markdown, table.notes)]) + "\n"


def one_line(text: str) -> str:
    return printable(text.replace("\n", " "))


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
