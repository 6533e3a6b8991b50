"""Write tables as CSV and Markdown. Whatever a user named stays text in each.

Write tables as LaTeX that compiles whatever a user named.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

from tabagent_cli.base.errors import printable
from tabagent_cli.report.tables import Chapter, Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MARKDOWN_MARKS = re.compile(r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^#")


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


_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a line break these would be read as its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"τ": r"$\tau$", "²": r"\textsuperscript{2}", "Δ": r"$\Delta$"}
)
_ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")
_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\setlength{\LTpost}{4pt}
\setlength{\tabcolsep}{4pt}
\begin{document}\raggedright"""
_SIZES = {r"\small": 175, r"\footnotesize": 190, r"\scriptsize": 205, r"\tiny": 260}
"""How many characters a line holds."""
_PROSE = 45
"""A column with a longer text wraps."""


def as_latex(chapters: Sequence[Chapter]) -> str:
    """A whole document."""

    def lines() -> Iterator[str]:
        yield _PREAMBLE
        for number, chapter in enumerate(chapters):
            yield r"\clearpage" * bool(number and chapter.tables) + rf"\section*{{{chapter.title}}}"
            for table in chapter.tables:
                # A heading cannot hold on to a longtable, so start a new page where little of this one is left.
                yield r"\par\penalty0\ifdim\pagetotal<\pagegoal\ifdim\pagetotal>0.75\pagegoal\newpage\fi\fi"
                yield rf"\subsection*{{{_escape_latex(table.title)}}}"
                if table.header:
                    yield from ("{" + _size(table), *_tabular(table, "longtable"), "}")
                yield from _notes(table.notes)
            yield from _notes(chapter.notes)
        yield r"\end{document}"

    return "\n".join(lines()) + "\n"


def latex_table(table: Table) -> str:
    r"""For \input in a document that loads array and booktabs. The title and the notes are comments."""
    return "\n".join(
        [*(f"% {_escape_latex(text)}" for text in (table.title, *table.notes)), *_tabular(table, "tabular"), ""]
    )


def _tabular(table: Table, environment: str) -> Iterator[str]:
    long = environment == "longtable"
    yield rf"\begin{{{environment}}}{'[l]' * long}{{@{{}}{''.join(_columns(table))}@{{}}}}"
    yield r"\toprule"
    if spans := table.merged_spans:
        yield " & ".join(rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(span)}}}" for span, count in spans) + r" \\"
        last = 0
        for span, count in spans:
            last += count
            if span:
                yield rf"\cmidrule(lr){{{last - count + 1}-{last}}}"
    yield _row(table.header) + r" \midrule" + r"\endhead" * long
    for number, section in enumerate(table.sections):
        if number:
            yield r"\midrule"
        yield from map(_row, section)
    yield r"\bottomrule"
    yield rf"\end{{{environment}}}"


def _widths(table: Table) -> list[int]:
    return [max(map(len, column)) + 2 for column in zip(table.header, *table.rows, strict=True)]


def _size(table: Table) -> str:
    needed = sum(min(width, _PROSE) for width in _widths(table))
    return next((size for size, room in _SIZES.items() if needed <= room), r"\tiny")


def _columns(table: Table) -> Iterator[str]:
    widths = _widths(table)
    prose = {at: min(width, 2 * _PROSE) for at, width in enumerate(widths) if width > _PROSE}
    left = max(0.3, 0.97 - sum(width for width in widths if width <= _PROSE) / _SIZES[_size(table)])
    for at in range(len(widths)):
        if at in prose:
            yield rf">{{\raggedright\arraybackslash}}p{{{left * prose[at] / sum(prose.values()):.2f}\linewidth}}"
        else:
            yield "r" if at in table.numeric else "l"


def _row(texts: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, texts)) + r" \\"


def _notes(notes: Sequence[str]) -> Iterator[str]:
    return (rf"{{\footnotesize {_escape_latex(note)}\par}}" for note in notes)


def _escape_latex(text: str) -> str:
    escaped = one_line(text).translate(_ESCAPES).replace("--", "-{}-")
    escaped = re.sub("`([^`]+)`", r"\\texttt{\1}", escaped).replace("`", "{`}")
    return re.sub(r"[^ -~]", _within_pdflatex, escaped)


def _within_pdflatex(found: re.Match[str]) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so such a one is given by its number."""
    return found[0] if _ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", found[0])) else f"U+{ord(found[0]):04X}"
