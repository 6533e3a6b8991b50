"""Read any mix of files into runs and table rows, recognising each record by its content."""

import marshal
import struct
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask_start
from tabagent_cli.base.progress import Report
from tabagent_cli.decisions import Candidate
from tabagent_cli.traces import files
from tabagent_cli.traces.formats import READERS
from tabagent_cli.traces.formats.mapping import MappedReader
from tabagent_cli.traces.formats.mcp import MCP
from tabagent_cli.traces.messages import Transcript, is_message
from tabagent_cli.traces.reader import FAULTS, Assemble, Found, Piece, Reader, Source, Tools, explained
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.tables import Columns, Row, read_table
from tabagent_cli.traces.tools import tools_of
from tabagent_cli.traces.values import conversation_in, parsed

MAX_WRAPPING = 6
MAX_WRAPPER_KEYS = 200
NO_MESSAGES, UNKNOWN = "records with no messages", "records of no known format"
UNREAD = "unread "
"""How the reason starts for skipping what looks like a call."""
COPIES = "files that are copies of others"
IN_MEMORY = Path("the records")
IN_MEMORY_BYTES = 64 * 2**20
_ENTRY = struct.Struct("dqq")
"""A piece's order, and its offset and length in the file."""


class Gatherer:
    """Collects on disk the pieces of runs that are spread over a log, so that memory does not grow with the log.

    The file has no name, so that no other process can open it, and it is gone when this one ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (closed by `close`)
        self._size = 0
        self._entries: dict[tuple[Assemble, str], bytearray] = defaultdict(bytearray)
        self._joins: dict[tuple[Assemble, str], str] = {}

    def add(self, piece: Piece, place: str, what: str) -> None:
        content = marshal.dumps((place, what, piece.content))
        self._file.write(content)
        self._entries[piece.assemble, piece.key] += _ENTRY.pack(piece.order, self._size, len(content))
        self._size += len(content)
        for alias in piece.aliases:
            if alias != piece.key:
                self._joins.setdefault((piece.assemble, alias), piece.key)

    def groups(self) -> Iterator[tuple[Assemble, Iterator[tuple[str, str, Any]]]]:
        """Give for each run, or each set of runs with one key, its pieces in order, as `add` was given them."""
        members: dict[tuple[Assemble, str], list[tuple[int, bytearray]]] = defaultdict(list)
        roots: dict[tuple[Assemble, str], tuple[str, int]] = {}
        for (assemble, key), entries in self._entries.items():
            root, depth = self._root(assemble, key, roots)
            members[assemble, root].append((depth, entries))
        for (assemble, _), parts in members.items():
            ordered = sorted((depth, *entry) for depth, entries in parts for entry in _ENTRY.iter_unpack(entries))
            yield assemble, (self._load(offset, length) for _, _, offset, length in ordered)

    def close(self) -> None:
        self._file.close()

    def _root(
        self, assemble: Assemble, key: str, roots: dict[tuple[Assemble, str], tuple[str, int]]
    ) -> tuple[str, int]:
        """Find the key at the end of a chain of joins, and the length of that chain. A circle just ends."""
        chain: dict[str, None] = {}
        while (assemble, key) in self._joins and (assemble, key) not in roots and key not in chain:
            chain[key] = None
            key = self._joins[assemble, key]
        root, depth = roots.get((assemble, key), (key, 0))
        for link in reversed(chain):
            depth = 0 if link == root else depth + 1
            roots[assemble, link] = root, depth
        return root, depth

    def _load(self, offset: int, length: int) -> tuple[str, str, Any]:
        self._file.seek(offset)
        return marshal.loads(self._file.read(length))


class WholeRuns(NamedTuple):
    """All that came of one file."""

    runs: list[Run]
    skipped: Counter[str]


class Logs:
    """Iterate over `read` once. The attributes then say what else was met on the way."""

    def __init__(
        self,
        paths: Sequence[str | Path],
        mapping: Path | MappedReader | None = None,
        columns: Columns | None = None,
        records: Sequence[Any] | None = None,
    ) -> None:
        """`records` are JSON values to read in place of files."""
        self.files = files.find_files(paths)
        if paths and not self.files:
            raise TabAgentError(f"{', '.join(map(str, paths))}: there is no file here")
        self.skipped: Counter[str] = Counter()
        for copy in files.copies_among(self.files):
            del self.files[copy]
            self.skipped[COPIES] += 1
        self.notes: list[str] = []
        self.files_with_runs: set[Path] = set()
        self.skipped_files: list[str] = []
        """The message about each file in a folder that is not a log."""
        self.loose_tools: dict[str, Candidate] = {}
        """Those of catalogs that belong to no run."""
        self.loose_format = ""
        self._columns = columns or Columns()
        self.mapped = mapping if isinstance(mapping, MappedReader | None) else MappedReader(mapping)
        self.reading_ahead: Iterable[tuple[Path, WholeRuns | None]] = ((path, None) for path in self.files)
        """Each file in order, with what other machines made of it, if anything."""
        self.read_elsewhere = 0
        self._readers = (Reader("mapped record", lambda _: True, self.mapped.read),) if self.mapped else READERS
        self._records = records
        self._known_records = 0

    def read(self, progress: Report | None = None) -> Iterator[Run | Row]:
        """Give the runs and rows. A run's id is its place in the logs."""
        with closing(Gatherer()) as self._gatherer:
            if self._records is not None:
                yield from self._read_value(self._records, Source(IN_MEMORY, str(IN_MEMORY)))
                if not self._known_records:
                    raise TabAgentError(f"{IN_MEMORY}: this list {_not_recognised(self._records, self._columns)}")
            for done, (path, ready) in enumerate(self.reading_ahead):
                if progress:
                    progress(f"Reading {path.name}", done, len(self.files) if len(self.files) > 1 else None)
                if ready:
                    self.read_elsewhere += 1
                    self.skipped.update(ready.skipped)
                    yield from ready.runs
                    continue
                known_before, unknown_before = self._known_records, self.skipped[UNKNOWN]
                try:
                    yield from self._read_file(path)
                except TabAgentError as error:
                    if self.files[path] or self._known_records > known_before:
                        raise
                    self.skipped[UNKNOWN] = unknown_before
                    self.skipped_files.append(str(error))
            yield from self._assembled()
        if self.files and len(self.skipped_files) == len(self.files):
            others = f"; nor is any of the {len(self.files) - 1} other files a log" if len(self.files) > 1 else ""
            raise TabAgentError(self.skipped_files[0] + others)

    def read_alone(self, sent: files.Sent, convert: Callable[[Run], Run]) -> WholeRuns | None:
        """Read one file, or give None unless it is sound and holds only runs that need no other line or file."""
        runs = []
        with closing(Gatherer()) as self._gatherer:
            try:
                for run in self._read_file(cast(Path, sent)):
                    if isinstance(run, Row):
                        return None
                    runs.append(convert(run) if run.started is None else run)  # A trace may yet be joined to others.
            except TabAgentError:
                return None
            return None if self.loose_format or any(self._gatherer.groups()) else WholeRuns(runs, self.skipped)

    def _read_file(self, path: Path) -> Iterator[Run | Row]:
        kind, known_before = files.kind_of(path), self._known_records
        if kind in (files.TEXT, files.WORKBOOK):
            for row in read_table(path, kind, self._columns):
                self._known_records += 1
                yield row
            return
        unit = "row" if kind == files.PARQUET else "line"
        example = None
        for number, value in (
            files.read_parquet(path) if kind == files.PARQUET else files.read_values(path, self.skipped)
        ):
            example = value if example is None else example
            yield from self._read_value(parsed(value), Source(path, f"{path}, {unit} {number}"))
        if self._known_records == known_before:
            raise TabAgentError(f"{path}: {_not_recognised(example, self._columns)}")

    def _read_value(self, value: Any, source: Source) -> Iterator[Run | Row]:
        if isinstance(value, list) and not self._is_conversation(value):
            for number, entry in enumerate(value, 1):
                entry_source = Source(source.path, f"{source.place}, entry {number}")
                yield from self._read_value({"entries": entry} if _is_deep(entry) else parsed(entry), entry_source)
            return
        known_before = self._known_records
        yield from self._search(value, source, 0)
        if self._known_records == known_before:
            self.skipped[UNKNOWN] += 1

    def _search(self, value: Any, source: Source, depth: int) -> Iterator[Run | Row]:
        """Read a record, or look for records inside it: exports and recorders wrap them in objects of their own."""
        what = "record"
        try:
            if isinstance(value, dict):
                is_named_row = not (depth or self.mapped) and self._columns.name_a_row(value)
                for what, recognises, read in () if is_named_row else self._readers:
                    if recognises(value) and not (depth and is_message(value)):
                        self._known_records += 1
                        for found in read(value, source):
                            if run := self._take(found, source, what):
                                yield run
                        return
                if not depth and self._columns.fit(value):
                    self._known_records += 1
                    yield Row(source.path, source.place, value)
                    return
            elif self._is_conversation(value):
                self._known_records += 1
                what = "list of messages"
                record = source.wrapper or {"messages": value}
                if run := self._take(Transcript(value).run(record, tools_of(record)), source, what):
                    yield run
                return
        except FAULTS as error:
            raise explained(error, source.place, what) from None
        if depth < MAX_WRAPPING and isinstance(value, dict | list):
            # A list, or a large object with a record under each key, says nothing about any one of its records.
            wrapper = value if isinstance(value, dict) and len(value) <= MAX_WRAPPER_KEYS else None
            for inner in value.values() if isinstance(value, dict) else value:
                if isinstance(inner, str) and '"jsonrpc"' in inner:
                    inner = inner[inner.find("{") :]  # Also a server-sent event, which starts with "data: ".
                if isinstance(inner := parsed(inner), dict | list):
                    yield from self._search(inner, Source(source.path, source.place, wrapper), depth + 1)

    def _is_conversation(self, value: Any) -> bool:
        """Rows that each name their conversation are not one, and are gathered by that name."""
        is_list = self._readers is READERS and isinstance(value, list) and bool(value)
        if not (is_list and is_message(value[0])):
            return False
        return not (conversation_in(value[0]) or self._columns.name_a_row(value[0]))

    def _take(self, found: Found, source: Source, what: str) -> Run | None:
        self.files_with_runs.add(source.path)
        if isinstance(found, Piece):
            self._gatherer.add(found, source.place, what)
        elif isinstance(found, Tools):
            for tool in found.catalog:
                if self.loose_tools.setdefault(tool.id, tool).description != tool.description:
                    self.notes.append(f"{source.place} lists another tool named {tool.id!r}; the first one is kept.")
            self.loose_format = found.format
        elif found.events or found.format == MCP:  # A connection is a run even if nothing was called.
            found.id = source.place
            return found
        else:
            self.skipped.update([UNREAD + what for what in found.unread] or [NO_MESSAGES])
        return None

    def _assembled(self) -> Iterator[Run]:
        for assemble, pieces in self._gatherer.groups():
            place, what, _ = opening = next(pieces)
            try:
                for run in assemble(content for _, _, content in chain([opening], pieces)):
                    if self._take(run, Source(Path(), place), what):
                        yield run
            except FAULTS as error:
                raise explained(error, f"{place}, or a later part of that run", what) from None


def _is_deep(value: Any) -> bool:
    """Lists of lists go to the search, whose depth is limited."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


def _not_recognised(example: Any, columns: Columns) -> str:
    example = example[0] if isinstance(example, list) and example else example
    if not example:
        return "holds no records"
    if isinstance(example, dict) and (columns.request or columns.choice or columns.reward):
        return f"does not fit the options: {columns.fault(example)}"
    keys = ", ".join(mask_start(key, 40) for key in list(example)[:12]) if isinstance(example, dict) else ""
    return (
        "is in no format that tabagent knows"
        + (f" (its first record has the keys {keys})" if keys else "")
        + "; describe it with --mapping, or name a table's columns with --request and --choice"
    )
