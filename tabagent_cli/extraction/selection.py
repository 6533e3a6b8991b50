"""Read logs for `extract`, `scan` and `replay` alike: count what they hold, and select the runs to learn from."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report
from tabagent_cli.decisions import Candidate
from tabagent_cli.extraction.choices import Choice
from tabagent_cli.extraction.in_memory import plain_records
from tabagent_cli.traces import ModelStep, Run, ToolCall, ToolResult
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.joining import with_traces_joined
from tabagent_cli.traces.logs import UNREAD, Logs
from tabagent_cli.traces.reader import FAULTS, Expression, explained, reading
from tabagent_cli.traces.repeats import RunChecksums, checksums_of, without_repeats
from tabagent_cli.traces.tables import Columns, Row
from tabagent_cli.traces.tools import SEARCH_TOOL_NAME
from tabagent_cli.traces.values import is_off_scale, number, truth

FAILED, NO_OUTCOME, NO_REQUEST = "failed runs", "runs with no outcome", "runs with no request"
MAX_ROWS = 2_000_000
FILES_NAMED = 20
_CALL_IN_TEXT = re.compile(
    r"^Action(?: Input)?: ?\S|<(?:function|invoke|tool_use|tool_call)[ =>_]|\[TOOL_CALLS\]|<\|python_tag\|>",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Options:
    catalog: Path | Sequence[Path] | Sequence[Mapping[str, Any]] | Sequence[Candidate] | None = None
    """The tools: a file, several files, their definitions, or candidates, which keep all their attributes."""
    mapping: Path | None = None
    success: str | None = None
    """A JMESPath expression over a run's record, in place of the log's own outcome."""
    all_runs: bool = False
    masked: bool = True
    columns: Columns = field(default_factory=Columns)

    def read_catalog(self) -> tuple[Candidate, ...] | None:
        if isinstance(self.catalog, Sequence) and all(isinstance(entry, Candidate) for entry in self.catalog):
            return tuple(cast(Sequence[Candidate], self.catalog)) or None
        entries = [] if self.catalog is None else plain_records(self.catalog)
        paths = [Path(entry) for entry in entries if isinstance(entry, str)]
        definitions = [entry for entry in entries if not isinstance(entry, str)]
        return read_catalog(*paths, *([definitions] if definitions else [])) or None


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


@dataclass(slots=True)
class DigestedRun(Run):
    """A run that another machine read. Of its events it keeps only what counting and grouping need."""

    choices: tuple[Choice, ...] = ()
    checksums: RunChecksums | None = None


class RunSelector:
    """Iterate over `runs` once. `summary` then says what was read."""

    def __init__(self, paths: Sequence[str | Path], options: Options, records: Sequence[Any] | None = None) -> None:
        """`records` are read in place of files."""
        if options.success is not None and options.all_runs:
            raise TabAgentError("--success chooses runs and --all-runs keeps them all; give one of the two")
        self.options = options
        self.catalog = options.read_catalog()
        self.logs = Logs(paths, options.mapping, options.columns, records)
        self.skipped = self.logs.skipped
        self.rows: list[Row] = []
        self.tools: set[str] = set()
        self.judged_formats: set[str] = set()
        """Those in which some run has an outcome. There, a run without one is not known to have succeeded."""
        self._success = None if options.success is None else Expression(options.success, "--success")
        self._success_held = False
        self._runs: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._unknown_outcomes: dict[str, TabAgentError] = {}
        self._formats_with_success: set[str] = set()
        self._partial_rewards = 0

    @property
    def is_table(self) -> bool:
        return bool(self.rows and not self._runs)

    def runs(self, progress: Report | None) -> Iterator[tuple[Run, bool]]:
        """Give each run, with whether to learn from it. A table's rows are put aside in `rows`."""
        joined = with_traces_joined(self._with_checksums(progress), self.skipped, bool(self._success))
        for run in without_repeats(joined, self.skipped, bool(self._success)):
            called = [event.name for event in run.events[run.repeated :] if isinstance(event, ToolCall)]
            self._runs[run.format] += 1
            self._calls[run.format] += len(called)
            self.tools.update(called)
            self.skipped.update(UNREAD + what for what in run.unread)
            yield run, self._admits(run)
        for format in sorted(self._unknown_outcomes.keys() - self._formats_with_success):
            raise self._unknown_outcomes[format]

    def judge(self, record: Any, place: str) -> bool | None:
        """Apply `--success` to a record. What it gives counts as an outcome in a log does."""
        assert self._success
        with reading(place, "record"):
            verdict = self._success(record)
        self._success_held |= verdict is True
        if verdict is None or not isinstance(verdict, str | int | float) or verdict == "":
            return None if verdict is None else bool(verdict)
        if is_off_scale(verdict):
            raise TabAgentError(
                f"{place}: --success gives {_described(verdict)}, which is neither true, false nor a number up to 1;"
                " compare it with a value, as in rating >= 4 or status == 'done'"
            )
        return truth(verdict)

    def summary(self) -> Summary:
        if self._success and self._success_held:
            self._success.check_fields()
        by_calls = max(self._runs, key=lambda name: (self._calls[name], self._runs[name]), default="")
        others = len(self.logs.skipped_files)
        unjudged = sorted(self._runs.keys() - self.judged_formats)
        notes = self.logs.notes[:FILES_NAMED]
        if unjudged and not (self.options.all_runs or self._success):
            which = f"The {' and '.join(unjudged)} logs" if self.judged_formats else "The logs"
            notes.append(f"{which} have no outcome, so all their runs count as successful; --success defines one.")
        if self._partial_rewards:
            notes.append(
                f"Runs with a reward between 0 and 1 count as failed ({self._partial_rewards:,});"
                " --success sets another bar."
            )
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

    def _with_checksums(self, progress: Report | None) -> Iterator[tuple[Run, RunChecksums]]:
        for found in self.logs.read(progress):
            if isinstance(found, Row):
                if len(self.rows) == MAX_ROWS:
                    raise TabAgentError(f"{found.place}: the table is longer than the limit of {MAX_ROWS:,} rows")
                self.rows.append(found)
            elif isinstance(found, DigestedRun) and found.checksums:
                yield found, found.checksums
            else:
                try:
                    checksums = prepare(found, self.catalog, len(self.logs.files) > 1)
                except FAULTS as error:
                    raise explained(error, found.id, "run") from None
                yield found, checksums

    def _admits(self, run: Run) -> bool:
        if self.options.all_runs:
            run.succeeded = None
        elif self._success:
            run.succeeded = self.judge(run.record, run.id)
            if run.succeeded is None:
                self.skipped[NO_OUTCOME] += 1
                return False
        elif run.outcome:
            self._check_scale(run, *run.outcome)
        if run.succeeded is not None:
            self.judged_formats.add(run.format)
        if run.succeeded:
            self._formats_with_success.add(run.format)
        if run.succeeded is False or not run.request.strip():
            self.skipped[FAILED if run.succeeded is False else NO_REQUEST] += 1
            return False
        return True

    def _check_scale(self, run: Run, path: str, value: Any) -> None:
        """Refuse an outcome whose scale would have to be guessed. Beside successes, an unknown word is no outcome."""
        amount = number(value)
        self._partial_rewards += amount is not None and amount > 0 and not run.succeeded
        if is_off_scale(value):
            as_number = f"to_number({path})" if isinstance(value, str) else path
            example = f"{path} == 'done'" if amount is None else f"{as_number} >= {amount:g}"
            error = TabAgentError(
                f"{run.id}: the outcome {path!r} is {_described(value)}, which is neither true, false nor a number up"
                f" to 1; say what counts as a success, as in {success_option(example)}, or give --all-runs"
            )
            if amount is not None:
                raise error
            self._unknown_outcomes.setdefault(run.format, error)


def success_option(expression: str) -> str:
    """Write `--success` with an expression, quoted so that it can be pasted into a shell."""
    return "--success " + (shlex.quote(expression) if '"' in expression else f'"{expression}"')


def prepare(run: Run, catalog: Sequence[Candidate] | None, has_other_files: bool) -> RunChecksums:
    """Take the filter's own searches out of a run, note the calls that were not read, and return its checksums."""
    called = run.tools_called
    if SEARCH_TOOL_NAME in called and all(tool.id != SEARCH_TOOL_NAME for tool in catalog or run.catalog or ()):
        _drop_searches(run)
    if not called and not run.unread:
        steps = (event.output for event in run.events if isinstance(event, ModelStep))
        if any(isinstance(event, ToolResult) for event in run.events):
            run.unread = ["calls, whose results are there"]
        elif any(isinstance(text, str) and _CALL_IN_TEXT.search(text) for text in steps):
            run.unread = ["calls that a model wrote as text"]
    return checksums_of(run, has_other_files)


def _drop_searches(run: Run) -> None:
    """Remove the searches for hidden tools, which are no choices of the agent's. The call that follows is one."""
    tool_events = (event for event in run.events if isinstance(event, ToolCall | ToolResult))
    searches = [event for event in tool_events if event.name == SEARCH_TOOL_NAME]
    arguments = [call.arguments for call in searches if isinstance(call, ToolCall)]
    if all(isinstance(given, dict) and given.keys() == {"query"} for given in arguments):
        dropped = set(map(id, searches))
        run.repeated -= sum(id(event) in dropped for event in run.events[: run.repeated])
        run.events = [event for event in run.events if id(event) not in dropped]


def _described(value: Any) -> str:
    """Describe an outcome for a message. A text is not quoted, since it can hold a secret."""
    return "a text" if (amount := number(value)) is None else f"{amount:g}"
