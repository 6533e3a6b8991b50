"""Count what the logs hold, and decide which runs to learn from.

How logs are read, for `extract` and `scan` alike.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.traces import Run
from tabagent_cli.traces.logs import Logs, Progress
from tabagent_cli.traces.reader import compiled, reading
from tabagent_cli.traces.tables import Columns, Row
from tabagent_cli.traces.values import truth


@dataclass(frozen=True)
class Options:
    catalog: Path | None = None
    mapping: Path | None = None
    success: str | None = None
    """A JMESPath expression over a run's record, in place of the log's own outcome."""
    all_runs: bool = False
    masked: bool = True
    columns: Columns = field(default_factory=Columns)


FAILED, NO_OUTCOME, NO_REQUEST = "failed runs", "runs with no outcome", "runs with no request"
MAX_ROWS = 2_000_000
FILES_NAMED = 20


@dataclass
class Summary:
    """What was read and what came of it. `runs`, `tool_calls` and `distinct_tools` count kept runs and others alike."""

    format: str = ""
    """That of most tool calls, where the logs mix formats."""
    runs: int = 0
    tool_calls: int = 0
    distinct_tools: int = 0
    decisions: int = 0
    groups: int = 0
    candidates: int = 0
    files: int = 0
    formats: dict[str, int] = field(default_factory=dict)
    """The number of runs in each."""
    skipped: dict[str, int] = field(default_factory=dict)
    """By reason."""
    skipped_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why no decision came of it, if none did."""


class Census:
    def __init__(self, paths: Sequence[str | Path], options: Options) -> None:
        if options.success is not None and options.all_runs:
            raise TabAgentError("--success chooses runs and --all-runs keeps them all; give one of the two")
        self._options = options
        self._success = None if options.success is None else compiled(options.success, "--success")
        self.logs = Logs(paths, options.mapping, options.columns)
        self.skipped = self.logs.skipped
        self.rows: list[Row] = []
        self.judged_formats: set[str] = set()
        """Those in which some run has an outcome. There, a run without one is not known to have succeeded."""
        self._runs: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self.tools: set[str] = set()

    def runs(self, progress: Progress | None) -> Iterator[tuple[Run, bool]]:
        """Each run, with whether to learn from it. A table's rows are put aside."""
        for run in self.logs.read(progress):
            if isinstance(run, Row):
                self._put_aside(run)
                continue
            called = run.tools_called
            self._runs[run.format] += 1
            self._calls[run.format] += len(called)
            self.tools.update(called)
            yield run, self._admits(run)
        if self.rows and self._runs:
            self.skipped["rows of tables that lie among the logs"] = len(self.rows)
            self.rows.clear()

    def judge(self, record: Any, place: str) -> bool | None:
        """What `--success` makes of a record. A number is a success unless it is 0."""
        assert self._success
        with reading(place, "record"):
            verdict = self._success(record)
        if isinstance(verdict, str) and (worded := truth(verdict)) is not None:
            return worded
        return None if verdict is None else bool(verdict)

    def summary(self) -> Summary:
        by_calls = max(self._runs, key=lambda name: (self._calls[name], self._runs[name]), default="")
        others = len(self.logs.skipped_files)
        unjudged = sorted(self._runs.keys() - self.judged_formats)
        notes = []
        if unjudged and not (self._options.all_runs or self._success):
            which = f"The {' and '.join(unjudged)} logs" if self.judged_formats else "The logs"
            notes.append(f"{which} have no outcome, so all their runs count as successful; --success defines one.")
        return Summary(
            format=by_calls or self.logs.loose_format,
            runs=self._runs.total(),
            tool_calls=self._calls.total(),
            distinct_tools=len(self.tools),
            files=len(self.logs.files) - others,
            formats=dict(self._runs),
            skipped=dict(+(self.skipped + Counter({"files that are not logs": others}))),
            skipped_files=self.logs.skipped_files[:FILES_NAMED],
            notes=notes,
        )

    def _put_aside(self, row: Row) -> None:
        if len(self.rows) == MAX_ROWS:
            raise TabAgentError(f"{row.place}: the table is longer than the limit of {MAX_ROWS:,} rows")
        self.rows.append(row)

    def _admits(self, run: Run) -> bool:
        if self._options.all_runs:
            run.succeeded = None
        elif self._success:
            run.succeeded = self.judge(run.record, run.id)
            if run.succeeded is None:
                self.skipped[NO_OUTCOME] += 1
                return False
        if run.succeeded is not None:
            self.judged_formats.add(run.format)
        if run.succeeded is False or not run.request.strip():
            self.skipped[FAILED if run.succeeded is False else NO_REQUEST] += 1
            return False
        return True
