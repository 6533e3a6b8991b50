"""Find the files that the user names, and read the JSON values in each."""

import glob
import gzip
import hashlib
import io
import json
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import orjson

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import MANIFEST
from tabagent_cli.base.reading import (
    LENIENT,
    LineTooLong,
    not_json,
    numbered_lines,
    parse_json,
    read_json,
    without_half_characters,
)
from tabagent_cli.traces.values import as_text, dig

MAX_DOCUMENT_BYTES = 512 * 2**20
JSON, PARQUET, WORKBOOK, TEXT = "json", "parquet", "workbook", "text"
CUT_SHORT = "last lines cut short"
APPWORLD_CALLS = Path("logs", "api_calls.jsonl")

_BUFFER = 2**20
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_LONG_INTEGER = re.compile(rb'": ?\d{21}')


@dataclass(frozen=True)
class Sent:
    """A file's bytes on another machine. It stands in for the path, and a reader that asks it for more fails."""

    given: str
    whole: str
    content: bytes

    def __str__(self) -> str:
        return self.given

    def absolute(self) -> PurePath:
        return PurePath(self.whole)


def find_files(patterns: Sequence[str | Path]) -> dict[Path, bool]:
    """List each file once, with whether it was named itself rather than found in a folder or by a glob."""
    found: dict[Path, tuple[Path, bool]] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches or pattern == "":
            raise TabAgentError(f"{pattern or 'an empty name'}: no such file or folder")
        if path.name == "results.json" and path.with_name("simulations").is_dir():
            matches.append(path.with_name("simulations"))  # Where τ²-bench keeps the runs that this file indexes.
        for match in matches:
            for file in _walk(match) if match.is_dir() else [match]:
                found.setdefault(file.resolve(), (file, file == path))
    ours = {file for folder in {file.parent for file in found} for file in _written_by_us(folder)}
    return {file: is_named for real, (file, is_named) in found.items() if is_named or real not in ours}


def copies_among(paths: Iterable[Path]) -> list[Path]:
    """List the files that have the very bytes of an earlier one. Only files of one size are read for it."""
    by_size: dict[tuple[int, str], list[Path]] = defaultdict(list)
    for path in filter(Path.is_file, paths):
        # These take their task and outcome from the files around them, so equal bytes can be two runs.
        around = str(path.parent) if path.name in (APPWORLD_CALLS.name, "trajectory.json") else ""
        by_size[path.stat().st_size, around].append(path)
    originals: dict[Any, Path] = {}
    copies = []
    for key, path in ((key, path) for key, alike in by_size.items() if key[0] and len(alike) > 1 for path in alike):
        with suppress(OSError), path.open("rb") as file:
            if originals.setdefault((key, hashlib.file_digest(file, "sha256").digest()), path) is not path:
                copies.append(path)
    return copies


def _written_by_us(folder: Path) -> list[Path]:
    """List the results of an earlier command, whose --out may lie among the logs."""
    try:
        manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    except TabAgentError:
        return []
    if not as_text(dig(manifest, "format")).startswith("tabagent "):
        return []
    return [folder / name for name in (MANIFEST, *(dig(manifest, "files") or ()))]


def _walk(top: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(top):
        folder = Path(place)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        if (folder / APPWORLD_CALLS).is_file():  # An AppWorld task, whose other logs tell the same run again.
            folders.clear()
            yield folder / APPWORLD_CALLS
        else:
            paths = (folder / name for name in sorted(files) if not name.startswith((".", "~$")))
            yield from filter(Path.is_file, paths)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open the file's bytes, unpacked if they are gzipped."""
    if not isinstance(path, Sent) and path.exists() and not path.is_file():
        raise TabAgentError(f"{path}: is a folder, a pipe or a device; this needs a file")
    try:
        raw = io.BytesIO(path.content) if isinstance(path, Sent) else io.FileIO(path)
        with io.BufferedReader(raw, _BUFFER) as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise TabAgentError(f"{path}: the gzip data is damaged or cut short") from None
    except OSError as error:
        raise TabAgentError(f"{path}: {error.strerror}") from None


def kind_of(path: Path) -> str:
    with opened(path) as file:
        start = file.peek(4096)[:4096]
    if start.startswith(b"PAR1"):
        return PARQUET
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return WORKBOOK
    text = start.decode(json.detect_encoding(start), "replace")
    if re.match(r"\s*(?:```|//).*\n\s*[{[]", text):
        raise TabAgentError(f"{path}, line 1: JSON cannot have a comment or a Markdown fence before it")
    return JSON if re.match(r'\s*(?:\{\s*(?:["\'}/]|\Z)|\[\s*(?:[]["{]|\Z)|"[{[]\\?["{])', text) else TEXT


def whole(path: Path, limit: int, advice: str) -> bytes:
    with opened(path) as file:
        size = len(path.content) if isinstance(path, Sent) else path.stat().st_size
        content = b"" if size > limit else file.read(limit + 1)
    if max(len(content), size) > limit:
        raise TabAgentError(f"{path}: larger than the limit of {limit >> 20} MB; {advice}")
    return content


def read_values(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, Any]]:
    """Give each value after its line number. JSON Lines are streamed, and any other layout is read whole."""
    with opened(path) as file:
        # The quick parser would round ids of 128 bits, so that traces could run together.
        parse = (
            _parse_exactly if _LONG_INTEGER.search(file.peek(_BUFFER), 0, 2**16) else partial(parse_json, lenient=True)
        )
        lines = _lines(file, path, skipped)
        try:
            number, line = next(lines, (0, b""))
            value = parse(line)
        except (LineTooLong, json.JSONDecodeError, UnicodeError, RecursionError):
            pass
        else:
            yield number, value
            for number, line in lines:
                try:
                    value = parse(line)
                except (ValueError, RecursionError) as error:
                    if _is_cut_short(error, line.endswith(b"\n")) and next(lines, None) is None:
                        skipped[CUT_SHORT] += 1
                        return
                    raise not_json(path, error, number) from None
                yield number, value
            return
    yield from _documents(path, skipped)


def _parse_exactly(line: bytes) -> Any:
    return LENIENT.decode(without_half_characters(line.decode().rstrip()))


def _lines(file: IO[bytes], path: Path, skipped: Counter[str]) -> Iterator[tuple[int, bytes]]:
    try:
        yield from numbered_lines(file, path)
    except EOFError:  # A gzip stream that is still being written.
        skipped[CUT_SHORT] += 1


def _documents(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, Any]]:
    content = whole(path, MAX_DOCUMENT_BYTES, "its first line is not a whole JSON value, so it cannot be streamed")
    try:
        text = without_half_characters(content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError as error:
        raise not_json(path, error, content.count(b"\n", 0, error.start) + 1) from None
    del content
    line, start, end = 1, 0, 0
    while following := _NOT_BLANK.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            value, end = LENIENT.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if end and _is_cut_short(error, text.endswith("\n")) and "\n" not in text[start:].rstrip():
                skipped[CUT_SHORT] += 1
                return
            raise not_json(path, error, getattr(error, "lineno", line)) from None
        yield line, value


def _is_cut_short(error: Exception, has_line_end: bool) -> bool:
    if isinstance(error, json.JSONDecodeError) and has_line_end:
        return error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    return not has_line_end and not isinstance(error, RecursionError)


def read_parquet(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Give each row after its number, as plain JSON values."""
    from arro3.io import read_parquet as read_batches

    damaged = TabAgentError(f"{path}: the Parquet data is damaged or cut short")
    with opened(path) as file:
        # The reader panics, aloud, where the footer is missing.
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 8))
        footer = file.read(8)
        if footer[4:] != b"PAR1" or int.from_bytes(footer[:4], "little") > size - 12:
            raise damaged
        try:
            batches = (batch.to_struct_array().to_pylist() for batch in read_batches(file, batch_size=256))
            yield from enumerate((row for rows in batches for row in orjson.loads(orjson.dumps(rows, default=str))), 1)
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException:  # A panic in Rust is no Exception, and its class cannot be imported.
            raise damaged from None
