"""Read the rows of a CSV file or a workbook, wherever their header stands, and find which columns play which part."""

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
_CORRECTED_CHOICE = re.compile(rf"(?:correct|corrected|expected|gold|right|true)_(?:{'|'.join(USUAL_NAMES['choice'])})")
_OPTIONS = {"request": "--request", "choice": "--choice", "reward": "--reward"}


@dataclass(slots=True)
class Row:
    path: Path
    place: str
    cells: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Roles:
    """A table's own headers by the part that they play."""

    request: str
    choices: tuple[str, ...]
    rewards: dict[str, str]
    """By arm in a wide table, and under "" in a long one. So are the costs."""
    costs: dict[str, str]
    group: str | None
    id: str | None
    context: tuple[str, ...]
    doubt: str
    """Why these cannot be used, if two columns could play one part."""

    def by_part(self) -> dict[str, list[str]]:
        one = {"group": self.group, "id": self.id}
        parts = {"request": [self.request], "choice": self.choices, "reward": self.rewards.values()}
        parts |= {"cost": self.costs.values(), "context": self.context}
        parts |= {part: [header] for part, header in one.items() if header}
        return {part: list(headers) for part, headers in parts.items() if headers}


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that the user names. Any other part is looked for under its usual names."""

    request: str | None = None
    choice: Sequence[str] = ()
    reward: Sequence[str] = ()
    cost: Sequence[str] = ()
    group: str | None = None
    """An empty name says that no column names the tasks."""
    context: Sequence[str] = ()
    encoding: str | None = None

    def __post_init__(self) -> None:
        for part in ("choice", "reward", "cost", "context"):
            if isinstance(name := getattr(self, part), str):
                object.__setattr__(self, part, [name])

    def fit(self, headers: Iterable[str]) -> bool:
        return isinstance(_roles(self, tuple(headers)), Roles)

    def name_a_row(self, record: dict[str, Any]) -> bool:
        """Tell whether the user named the choice in this flat record. It is then a row, however like a log it looks."""
        if not self.choice:
            return False
        cells = (cell for value in record.values() for cell in (value if isinstance(value, list) else [value]))
        return self.fit(record) and not any(isinstance(cell, dict) for cell in cells)

    def fault(self, headers: Iterable[str]) -> str:
        """Say why a table with these headers cannot be read, if it cannot."""
        return roles if isinstance(roles := _roles(self, tuple(headers)), str) else roles.doubt

    def roles(self, row: Row) -> Roles:
        roles = _roles(self, tuple(row.cells))
        if isinstance(roles, str) or roles.doubt:
            raise TabAgentError(f"{row.path}: {self.fault(row.cells)}")
        return roles


def folded(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


@lru_cache(maxsize=256)
def _roles(columns: Columns, headers: tuple[str, ...]) -> Roles | str:
    """Find the roles, or say what is missing for them."""
    by_name = {folded(header): header for header in headers if header}
    shown = [mask_start(header, 40) for header in by_name.values()]
    named = (columns.request, columns.group, *columns.choice, *columns.reward, *columns.cost, *columns.context)
    for name in filter(None, named):
        if folded(name) not in by_name:
            return f"there is no column {name!r}{suggestion(name, shown)}"
    free = by_name.keys() - {folded(name) for name in named if name}
    doubts: dict[str, str] = {}

    def find(part: str, *given: str | None) -> tuple[str, ...]:
        if any(given):
            return tuple(by_name[folded(name)] for name in given if name)
        usual = [name for name in USUAL_NAMES[part] if name in free]
        # Beside a label, `model` only says who answered, unless there is a reward to compare models by.
        if part == "choice" and len(usual) > 1 and not columns.reward and free.isdisjoint(USUAL_NAMES["reward"]):
            usual = [name for name in usual if name != "model"]
        corrected = sorted(filter(_CORRECTED_CHOICE.fullmatch, free)) if part == "choice" else []
        usual += corrected
        if part in _OPTIONS and len(usual) > 1 and (corrected or part not in usual):
            either = " and ".join(repr(by_name[name]) for name in usual)
            doubts[part] = f"the columns {either} could each be the {part}; name one with {_OPTIONS[part]}"
        return tuple(by_name[name] for name in usual[:1])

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
    group = None if columns.group == "" else next(iter(find("group", columns.group)), None)
    context = tuple(by_name[folded(name)] for name in columns.context)
    doubt = next((doubt for part, doubt in doubts.items() if not (is_wide and part == "choice")), "")
    return Roles(
        request[0], () if is_wide else choices, rewards, costs, group, next(iter(find("id")), None), context, doubt
    )


def _arm(part: str, header: str) -> str:
    """`reward_small`, `Small reward` and `reward: small` all name the arm `small`."""
    return re.sub(rf"(?i)^{part}[\s_:.|-]+|[\s_:.|-]+{part}$", "", header.strip()) if part in header.lower() else header


def read_table(path: Path, kind: str, columns: Columns) -> list[Row]:
    """Read the rows of every sheet that has the columns."""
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
                rows += _rows(grid, headers, path, prefix, number)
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
        raise TabAgentError(f"{path}: is neither JSON nor a table with a header of two columns or more")
    raise TabAgentError(f"{widest[0]}: {columns.fault(widest[1])}")


def cell_text(cell: Any) -> str:
    """Give a cell as text. A spreadsheet holds the label 7 as 7.0."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else str(cell)
    return "" if cell is None else str(cell).strip()


def _likeness(headers: list[str]) -> int:
    """Score how much a row looks like a header, to choose the one that a message describes."""
    if any('":' in header for header in headers):
        return 0
    return sum(0 < len(header) <= 40 and header.isprintable() for header in headers)


def _rows(
    grid: Iterator[tuple[int, list[Any]]], headers: list[str], path: Path, prefix: str, header_row: int
) -> Iterator[Row]:
    names = [folded(header) for header in headers if header]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TabAgentError(f"{prefix} {header_row}: two columns are named {mask(twice)!r}")
    for number, cells in grid:
        texts = [cell_text(cell) for cell in cells]
        if any(texts[len(headers) :]):
            raise TabAgentError(f"{prefix} {number}: more cells than the header; quote texts that hold the separator")
        if any(texts) and texts != headers:
            padded = [*cells, *[None] * len(headers)]
            by_header = {header: cell for header, cell in zip(headers, padded, strict=False) if header}
            yield Row(path, f"{prefix} {number}", by_header)


def _separated(
    content: bytes, path: Path, encoding: str | None
) -> Iterator[tuple[str, Iterator[tuple[int, list[Any]]]]]:
    """Read the text with each separator in turn. The right one is that which shows the header."""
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
