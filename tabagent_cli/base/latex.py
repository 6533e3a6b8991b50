"""Write tables as LaTeX that compiles whatever a user named."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from tabagent_cli.base.tables import Chapter, Table, one_line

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
