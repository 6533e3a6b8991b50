"""Write tables as LaTeX that compiles whatever a user named, and that fits the width of a paper.

Widths are in points, and are estimated from the widths of Computer Modern's letters, which are wider than Times'.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate

from tabagent_cli.base.tables import LONGEST_UNWRAPPED, Bold, Chapter, Table, is_heading, one_line

TEXT_BLOCK = 5.5 * 72.27
_COLUMN_OF_TWO = 3.0 * 72.27
_TWO_COLUMNS = 6.3 * 72.27
_REPORT_WIDTH = 7.2 * 72.27
_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,textwidth=7.2in,vmargin=20mm]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\setlength{\LTpost}{4pt}
\begin{document}\raggedright"""

_FONT, _EM = r"\fontsize{8}{9.5}\selectfont", 8.7
_SMALL_FONT, _SMALL_EM = r"\fontsize{6}{7}\selectfont", 7.5
_GAP, _WIDEST_GAP = 6, 12
_NARROWEST_PROSE = 90
_LETTER_WIDTHS = {
    letter: ems
    for letters, ems in {".,:;[]'il": 0.28, " -jf": 0.335, "()rst": 0.395, "cez": 0.45, "0123456789ago_/$": 0.5}.items()
    for letter in letters
} | dict.fromkeys("mwMW%Δ", 0.95)
_INTERVAL = re.compile(r" (\[[^]]*\])")
_MINUS = re.compile(r"(?<![\w.])-(?=\d)")

_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a line break these would be read as its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\N{MINUS SIGN}": "$-$"}
    | {"τ": r"$\tau$", "²": r"\textsuperscript{2}", "Δ": r"$\Delta$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
_ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")


def as_latex(chapters: Sequence[Chapter]) -> str:
    """Write a whole document."""

    def lines() -> Iterator[str]:
        yield _PREAMBLE
        for number, chapter in enumerate(chapters):
            yield r"\clearpage" * bool(number and chapter.tables) + rf"\section*{{{chapter.title}}}"
            for table in chapter.tables:
                # A heading cannot hold on to a longtable, so start a new page where little of this one is left.
                yield r"\par\penalty0\ifdim\pagetotal<\pagegoal\ifdim\pagetotal>0.8\pagegoal\newpage\fi\fi"
                yield rf"\subsection*{{{_escaped(table.title)}}}"
                if table.header:
                    yield from _fitted(table, _REPORT_WIDTH, "longtable")
                yield from _notes(table.notes)
            yield from _notes(chapter.notes)
        yield r"\end{document}"

    return "\n".join(lines()) + "\n"


def latex_table(table: Table) -> str:
    r"""Write a table to \input where array and booktabs are loaded. The title and the notes are comments."""
    comments = (f"% {_escaped(text)}" for text in (table.title, *table.notes))
    return "\n".join([*comments, *_fitted(table, TEXT_BLOCK, "tabular"), ""])


def latex_float(table: Table, label: str) -> str:
    """Write a float whose caption is the title and the notes. It spans both columns of a page only if it must."""
    fits_a_column = sum(_widths(table, stacked=False)) - _GAP <= _COLUMN_OF_TWO
    environment, room = ("table", _COLUMN_OF_TWO) if fits_a_column else ("table*", _TWO_COLUMNS)
    caption = _escaped(" ".join([f"{table.title}.", *table.notes]))
    start = rf"\begin{{{environment}}}[t]", r"\centering", rf"\caption{{{caption}}}\label{{{label}}}\medskip"
    return "\n".join([*start, *_fitted(table, room, "tabular"), rf"\end{{{environment}}}", ""])


def _fitted(table: Table, room: float, environment: str) -> Iterator[str]:
    """Fit the room. If need be, set intervals below their values, and then go on in a second table below."""
    stacked = sum(_widths(table, stacked=False)) - _GAP > room
    yield r"\begingroup" + _FONT
    for number, part in enumerate(table.split(_widths(table, stacked), room + _GAP)):
        if number:
            yield r"\par\medskip\noindent"
        yield from _tabular(part, room, stacked, environment)
    yield r"\endgroup"


def _tabular(table: Table, room: float, stacked: bool, environment: str) -> Iterator[str]:
    long, widths = environment == "longtable", _widths(table, stacked)
    prose = [at for at in range(len(widths)) if table.is_prose(at)]
    spare = room + _GAP - sum(widths)
    gap = _GAP if prose else min(max(_GAP + spare / len(widths), _GAP), _WIDEST_GAP)
    # Figures are aligned right, unless something below them or after them would push them out of line.
    figures = [text for row in table.rows for text in row[table.name_columns :]]
    is_ragged = any(text.endswith(")") or _parts(text, stacked)[1] for text in figures)
    sides = ["r" if at in table.numeric and not is_ragged else "l" for at in range(len(widths))]
    columns = [
        rf">{{\raggedright\arraybackslash}}p{{{width - _GAP + spare / len(prose):.0f}pt}}" if at in prose else sides[at]
        for at, width in enumerate(widths)
    ]
    yield rf"\setlength{{\tabcolsep}}{{{gap / 2:.1f}pt}}%"
    yield rf"\begin{{{environment}}}{'[l]' * long}{{@{{}}{''.join(columns)}@{{}}}}\toprule"
    if spans := table.merged_spans:
        ends = list(accumulate(count for _, count in spans))
        yield _row(
            [
                rf"\multicolumn{{{count}}}{{c}}{{{_wrapped(span, sum(widths[end - count : end]), 'c')}}}"
                for (span, count), end in zip(spans, ends, strict=True)
            ]
        )
        rules = (rf"\cmidrule(lr){{{end - n + 1}-{end}}}" for (span, n), end in zip(spans, ends, strict=True) if span)
        yield "".join(rules)
    header = [_wrapped(name, widths[at], sides[at]) for at, name in enumerate(table.header)]
    yield _row(header) + r" \midrule" + r"\endhead" * long
    for number, section in enumerate(table.sections):
        if number:
            yield r"\midrule"
        for row in section:
            yield from _lines(table, row, stacked)
            if prose:
                yield r"\addlinespace[3pt]"
    yield rf"\bottomrule\end{{{environment}}}%"


def _lines(table: Table, row: list[str], stacked: bool) -> Iterator[str]:
    if is_heading(row):
        yield _row([rf"\multicolumn{{{len(row)}}}{{@{{}}l}}{{\emph{{{_escaped(row[0])}}}}}"]) + "*"
        return
    parts = [_parts(text, stacked) if at in table.numeric else (text, "") for at, text in enumerate(row)]
    values = [_figure(value) if at in table.numeric else _escaped(value) for at, (value, _) in enumerate(parts)]
    values = [rf"\textbf{{{value}}}" if isinstance(row[at], Bold) else value for at, value in enumerate(values)]
    if any(interval for _, interval in parts):
        yield _row(values) + "*[-2pt]"
        values = [f"{{{_SMALL_FONT}{_figure(interval)}}}" if interval else "" for _, interval in parts]
    yield _row(values)


def _parts(figure: str, stacked: bool) -> tuple[str, str]:
    """Split a figure into its line and the interval that goes below it, where 100.0 loses its decimal to save room."""
    found = _INTERVAL.search(figure) if stacked else None
    return (figure.replace(found[0], "", 1), found[1].replace("100.0", "100")) if found else (figure, "")


def _figure(text: str) -> str:
    """Give a figure true minus signs, and hang a closing arrow outside its column so that the digits line up."""
    number = text.rstrip("↑↓")
    mark = rf"\rlap{{\textsuperscript{{{_escaped(text[len(number) :])}}}}}" if number != text else ""
    return _escaped(_MINUS.sub("\N{MINUS SIGN}", number)) + mark


def _widths(table: Table, stacked: bool) -> list[float]:
    """Estimate each column's width with its gap. Headings wrap, and prose counts as the least that it needs."""
    widths = []
    spans = [(span, count) for span, count in table.merged_spans for _ in range(count)]
    for at, name in enumerate(table.header):
        texts = [row[at] for row in table.rows if not is_heading(row)]
        if at in table.numeric:
            parts = [_parts(_MINUS.sub("+", text), stacked) for text in texts]
            body = [max(_width(value), _width(interval, _SMALL_EM)) for value, interval in parts]
        else:
            body = [_NARROWEST_PROSE] if table.is_prose(at) else list(map(_width, texts))
        span, shared_by = spans[at] if spans else ("", 1)
        above = [_width(word.rstrip()) / shared_by for word in _words(span)]
        widths.append(max([0, *body, *above, *(_width(word.rstrip()) for word in _words(name))]) + _GAP)
    return widths


def _width(text: str, em: float = _EM) -> float:
    return em * sum(_LETTER_WIDTHS.get(letter, 0.56 if letter.islower() else 0.78) for letter in _in_latin(text))


def _words(text: str) -> list[str]:
    """Cut a heading after each space, hyphen or underscore, and within a word that is longer than any real one."""
    return re.findall(rf"[^ _-]{{1,{LONGEST_UNWRAPPED // 3}}}[ _-]?|[ _-]", text)


def _wrapped(heading: str, width: float, side: str) -> str:
    lines = [""]
    for word in _words(heading):
        if lines[-1] and _width((lines[-1] + word).rstrip()) > width - _GAP + 0.01:
            lines.append("")
        lines[-1] += word
    body = r"\\".join(_escaped(line.rstrip()) for line in lines)
    return body if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def _row(entries: Sequence[str]) -> str:
    return " & ".join(entries) + r" \\"


def _notes(notes: Sequence[str]) -> Iterator[str]:
    return (rf"{{\footnotesize {_escaped(note)}\par}}" for note in notes)


def _escaped(text: str) -> str:
    escaped = _in_latin(text).translate(_ESCAPES).replace("--", "-{}-")
    return re.sub("`([^`]+)`", r"\\texttt{\1}", escaped).replace("`", "{`}")


def _in_latin(text: str) -> str:
    """Give each character that pdfLaTeX's fonts lack by its number, since pdfLaTeX would stop at it."""

    def spelled(found: re.Match[str]) -> str:
        is_known = ord(found[0]) in _ESCAPES or _ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", found[0]))
        return found[0] if is_known else f"U+{ord(found[0]):04X}"

    return re.sub(r"[^ -~]", spelled, one_line(text))
