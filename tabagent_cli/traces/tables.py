"""Rows of a CSV file or a workbook, wherever their header stands, and which of their columns play which part."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask, mask_start
from tabagent_cli.traces import files

MAX_TABLE_BYTES = 256 * 2**20
MAX_ROWS_ABOVE_HEADER = 30
SEPARATORS = ",;\t|"
USUAL_NAMES = {
    "request": ("request", "prompt", "query", "question", "text", "input", "instruction", "utterance"),
    "choice": ("choice", "chosen", "label", "tool", "tools", "route", "intent", "arm", "action", "model", "class"),
    "group": ("group", "group_id", "task_id", "conversation_id", "session_id"),
    "reward": ("reward", "score", "success"),
    "cost": ("cost",),
    "id": ("id", "decision_id", "request_id"),
}


@dataclass(slots=True)
class Row:
    place: str
    cells: dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """A table's own headers by their part."""

    request: str
    choices: tuple[str, ...]
    rewards: dict[str, str]
    """By arm in a wide table, and under "" in a long one. So are the costs."""
    costs: dict[str, str]
    group: str | None
    id: str | None
    context: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that the user names. Any other part is looked for under its usual names."""

    request: str | None = None
    choice: Sequence[str] = ()
    reward: Sequence[str] = ()
    cost: Sequence[str] = ()
    group: str | None = None
    context: Sequence[str] = ()
    encoding: str | None = None

    def fit(self, headers: Iterable[str]) -> bool:
        return isinstance(_layout(self, tuple(headers)), Layout)

    def layout(self, headers: Iterable[str], place: str) -> Layout:
        if isinstance(layout := _layout(self, tuple(headers)), str):
            raise TabAgentError(f"{place}: {layout}")
        return layout


def folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


@lru_cache(maxsize=256)
def _layout(columns: Columns, headers: tuple[str, ...]) -> Layout | str:
    """The layout, or what is missing for one."""
    by_name = {folded(header): header for header in headers if header}
    shown = [mask_start(header, 40) for header in by_name.values()]
    named = (columns.request, columns.group, *columns.choice, *columns.reward, *columns.cost, *columns.context)
    for name in filter(None, named):
        if folded(name) not in by_name:
            return f"there is no column {name!r}{suggestion(name, shown)}"
    free = by_name.keys() - {folded(name) for name in named if name}

    def find(part: str, *given: str | None) -> tuple[str, ...]:
        usual = [name for name in USUAL_NAMES[part] if name in free][:1]
        return tuple(by_name[folded(name)] for name in list(filter(None, given)) or usual)

    def by_arm(part: str, given: Sequence[str], is_wide: bool) -> dict[str, str]:
        if not is_wide:
            return dict(zip([""], find(part, *given), strict=False))
        wide = find(part, *given) if given else [by_name[name] for name in by_name if name in free]
        return {_arm(part, header): header for header in wide if given or _arm(part, header) != header}

    request, choices = find("request", columns.request), find("choice", *columns.choice)
    is_wide = len(columns.reward) > 1 or not (columns.choice or (choices and len(by_arm("reward", (), True)) < 2))
    rewards, costs = by_arm("reward", columns.reward, is_wide), by_arm("cost", columns.cost, is_wide)
    listing = f"the columns are {', '.join(shown[:16])}"
    if not request:
        return f"no column is named 'request'; name one with --request ({listing})"
    if is_wide and len(rewards) < 2:
        return f"no column is named 'choice'; name one with --choice, or each arm's with --reward ({listing})"
    group, id = next(iter(find("group", columns.group)), None), next(iter(find("id")), None)
    context = tuple(by_name[folded(name)] for name in columns.context)
    return Layout(request[0], () if is_wide else choices, rewards, costs, group, id, context)


def _arm(part: str, header: str) -> str:
    """`reward_small`, `Small reward` and `reward: small` all name the arm `small`."""
    return re.sub(rf"(?i)^{part}[\s_:.|-]+|[\s_:.|-]+{part}$", "", header.strip()) if part in header.lower() else header


def read_table(path: Path, kind: str, columns: Columns) -> list[Row]:
    """The rows of every sheet that has the columns."""
    content = files.whole(path, MAX_TABLE_BYTES, "save the table as JSON Lines or Parquet, or split it")
    if not content.strip():
        raise TabAgentError(f"{path}: is empty")
    grids = _sheets(content, path) if kind == files.WORKBOOK else _separated(content, path, columns.encoding)
    widest: tuple[str, list[str]] = (str(path), [])
    header_place, rows = "", list[Row]()
    for prefix, grid in grids:
        for number, cells in islice(grid, MAX_ROWS_ABOVE_HEADER + 1):
            headers = [cell_text(cell) for cell in cells]
            if columns.fit(headers):
                header_place = f"{prefix} {number}"
                rows += _rows(grid, headers, prefix, number)
                break
            if _likeness(headers) > _likeness(widest[1]):
                widest = f"{prefix} {number}", headers
        if header_place and kind != files.WORKBOOK:
            break
    if rows:
        return rows
    if header_place:
        raise TabAgentError(f"{header_place}: there is no row below this header")
    if _likeness(widest[1]) < 2:
        raise TabAgentError(f"{path}: is not a table with a header, nor JSON, which has no comment or text before it")
    raise TabAgentError(f"{widest[0]}: {_layout(columns, tuple(widest[1]))}")


def cell_text(cell: Any) -> str:
    """A spreadsheet holds the label 7 as 7.0."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else str(cell)
    return "" if cell is None else str(cell).strip()


def _likeness(headers: list[str]) -> int:
    """How much a row looks like a header, to choose the one that a message describes."""
    if any('":' in header for header in headers):
        return 0
    return sum(0 < len(header) <= 40 and header.isprintable() for header in headers)


def _rows(grid: Iterator[tuple[int, list[Any]]], headers: list[str], prefix: str, header_row: int) -> Iterator[Row]:
    names = [folded(header) for header in headers if header]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TabAgentError(f"{prefix} {header_row}: two columns are named {mask(twice)!r}")
    for number, cells in grid:
        texts = [cell_text(cell) for cell in cells]
        if any(texts[len(headers) :]):
            raise TabAgentError(f"{prefix} {number}: more cells than the header; quote texts that hold the separator")
        if any(texts) and texts != headers:
            padded = [*cells, *[None] * len(headers)]
            yield Row(
                f"{prefix} {number}", {header: cell for header, cell in zip(headers, padded, strict=False) if header}
            )


def _separated(
    content: bytes, path: Path, encoding: str | None
) -> Iterator[tuple[str, Iterator[tuple[int, list[Any]]]]]:
    """The text read with each separator in turn. The right one is that which shows the header."""
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TabAgentError(
            f"{path}, line {line}: not {encoding or 'UTF-8'} text; save it as UTF-8, or give --encoding, as in cp1252"
        ) from None
    except LookupError:
        raise TabAgentError(f"--encoding: {encoding!r} is not the name of an encoding") from None
    csv.field_size_limit(MAX_TABLE_BYTES)
    for separator in SEPARATORS:
        yield f"{path}, line", _csv_rows(text, separator, path)


def _csv_rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[Any]]]:
    # A quote that is never closed would swallow the rows after it. The mark at the end shows whether one did.
    end = "\x00end"
    reader = csv.reader(io.StringIO(f"{text}\n{end}", newline=""), delimiter=separator, skipinitialspace=True)
    start = 1
    for cells in reader:
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            raise TabAgentError(f"{path}, line {start}: a quote opens here and never closes")
        yield start, cells
        start = reader.line_num + 1


def _sheets(content: bytes, path: Path) -> Iterator[tuple[str, Iterator[tuple[int, list[Any]]]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
            if unpacked > 2 * MAX_TABLE_BYTES:
                raise TabAgentError(f"{path}: unpacks to more than the limit of {MAX_TABLE_BYTES >> 19} MB")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=True) for name in workbook.sheet_names]
    except (CalamineError, zipfile.BadZipFile):
        raise TabAgentError(
            f"{path}: is not an Excel workbook, or is damaged or locked; unpack a zip file first"
        ) from None
    for sheet in sheets:
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:  # A cell merged downwards holds for each of its rows.
                row[left : left + 1] = rows[top][left : left + 1]
        yield f"{path}, sheet {sheet.name!r}, row", enumerate(rows, 1)
