"""Make decision sets from logs and tables: from files, from records in memory, or with the help of other machines."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report
from tabagent_cli.decisions import SET_FORMAT, Candidate, DecisionSet
from tabagent_cli.extraction.builder import Built, SetBuilder
from tabagent_cli.extraction.choices import (
    ARGUMENT,
    BY_HEAD,
    NEXT_TOOL,
    STEP,
    TASK_TOOLS,
    TOOL_DECISIONS,
    chooser,
    logged_usage,
)
from tabagent_cli.extraction.in_memory import plain_records
from tabagent_cli.extraction.selection import (
    FAILED,
    NO_OUTCOME,
    NO_REQUEST,
    DigestedRun,
    Options,
    RunSelector,
    Summary,
    prepare,
)
from tabagent_cli.extraction.tables import TABLE, apply_corrections, from_table
from tabagent_cli.traces import Run, ToolCall, ToolResult, UserText, files
from tabagent_cli.traces.formats.mapping import MappedReader
from tabagent_cli.traces.logs import UNKNOWN, UNREAD, Logs, WholeRuns
from tabagent_cli.traces.tables import Columns

__all__ = [
    "NEXT_TOOL",
    "TABLE",
    "TASK_TOOLS",
    "Columns",
    "Extraction",
    "Options",
    "Summary",
    "extract",
    "extract_set",
    "logged_usage",
]

MAX_SENT_BYTES = 128 * 2**20
PARCEL_BYTES = 2 * 2**20

Spread = Callable[[Iterable[tuple[Any, Callable[[], Any]]]], Iterator[tuple[Any, Any]]]
"""Makes each tagged call elsewhere, and gives the tags with the results in the same order."""


@dataclass(frozen=True)
class Extraction:
    summary: Summary
    catalog: list[Candidate]
    """As written. A tool with a definition has the attribute `schema_chars`, the size of that in a prompt."""


def extract(
    paths: Sequence[str | Path],
    out: Path,
    decision: str = NEXT_TOOL,
    options: Options | None = None,
    progress: Report | None = None,
    spread: Spread | None = None,
) -> Extraction:
    """Write the decisions in logs or tables as a set. If there are none, only `summary.problem` says why.

    `read_set(out)` gives the decisions, and `logged_usage` the latency, cost and tokens of each.
    """
    SET_FORMAT.check_writable(out)
    selector = RunSelector(paths, options or Options())
    if spread:
        selector.logs.reading_ahead = _read_elsewhere(spread, decision, selector)
    with _built(selector, decision, progress) as (summary, built):
        if spread:
            summary.notes.append(
                f"The cluster read {selector.logs.read_elsewhere} of {len(selector.logs.files)} files."
            )
        if built.decisions:
            built.write(out)
    return Extraction(summary, built.candidates)


def extract_set(
    source: Any, decision: str = NEXT_TOOL, options: Options | None = None, progress: Report | None = None
) -> tuple[DecisionSet, Summary]:
    """Make a set in memory, and say what was read. It is an error if no decision results.

    `source` is a pandas DataFrame, a list of log records or of a table's rows, a path, or a list of paths.
    """
    entries = plain_records(source)
    if entries and all(isinstance(entry, str) for entry in entries):
        selector, place = RunSelector(entries, options or Options()), f"{entries[0]}: "
    else:
        selector, place = RunSelector((), options or Options(), entries), ""
    with _built(selector, decision, progress) as (summary, built):
        if summary.problem:
            raise TabAgentError(place + summary.problem)
        return built.decision_set(), summary


@contextmanager
def _built(selector: RunSelector, decision: str, progress: Report | None) -> Iterator[tuple[Summary, Built]]:
    with closing(SetBuilder(decision, selector)) as builder:
        for run, is_kept in selector.runs(progress):
            if is_kept:
                builder.add(run)
        if selector.is_table:
            summary, built = from_table(selector)
        else:
            apply_corrections(selector, builder)
            summary, built = selector.summary(), builder.build()
        summary.decisions, summary.groups, summary.candidates = built.decisions, built.groups, len(built.candidates)
        summary.skipped = dict(Counter(summary.skipped) + built.skipped)
        summary.notes = summary.notes + built.notes if built.decisions else []
        if not built.decisions:
            summary.problem = "no decision came of it: " + _cause(summary, decision, selector.options)
        yield summary, built


def _cause(summary: Summary, decision: str, options: Options) -> str:
    """Say why no decision resulted, and what to do about it."""
    failed, unjudged, unasked = (summary.skipped.get(reason, 0) for reason in (FAILED, NO_OUTCOME, NO_REQUEST))
    reasons = ", ".join(f"{reason}: {count}" for reason, count in summary.skipped.items())
    unread = ", ".join(reason for reason in summary.skipped if reason.startswith(UNREAD) or reason == UNKNOWN)
    if not summary.runs:
        if summary.format and not unread:
            return "this is a catalog of tools with no run; give it as --catalog"
        return f"the logs hold no run ({reasons})"
    if summary.format == TABLE:
        return f"every row was skipped ({reasons})"
    if failed + unjudged == summary.runs and options.success is not None:
        return (
            f"--success {'holds for none' if failed else 'finds nothing in any'} of the {summary.runs} runs;"
            " check its keys, and put a text in single quotes, as in status == 'done'"
        )
    if failed == summary.runs:
        return f"all {failed} runs failed; --success defines success another way, and --all-runs keeps failed runs"
    if unasked == summary.runs and options.mapping:
        return f"{options.mapping} finds no request; check its 'request' or 'messages', where letter case matters"
    if unasked and failed + unjudged + unasked == summary.runs:
        return "no request was logged, so there is nothing to decide from; use logs that hold the user's messages" + (
            f" (these have {unread})" if unread else ""
        )
    if BY_HEAD in summary.skipped:
        return "a head gave every answer, through the proxy; a head learns only from those of the LLM"
    if decision.startswith(STEP):
        return f"no run that was kept has a short answer for {decision!r}; `tabagent scan` lists the steps"
    if not summary.tool_calls and options.mapping:
        return f"{options.mapping} finds no tool call; check its 'steps' and 'tool', where letter case matters"
    if not summary.tool_calls and unread:
        return f"no tool call could be read, and there are {unread}; --mapping describes a format of your own"
    if not summary.tool_calls:
        return "no run calls a tool; `tabagent scan` lists the other decisions in the logs"
    if decision.startswith(ARGUMENT):
        return (
            f"no run that was kept has a call with a short value for {decision!r}; `tabagent scan` lists the arguments"
        )
    return f"no run that was kept calls a tool ({reasons})"


def _read_elsewhere(spread: Spread, decision: str, selector: RunSelector) -> Iterator[tuple[Path, WholeRuns | None]]:
    """Send files to workers. Each gets a file's bytes, and sends back little more than its decisions."""
    logs = selector.logs
    digest = partial(_digested, decision, selector.options, selector.catalog, len(logs.files) > 1)
    calls = (
        (list(parcel), partial(_read_parcel, list(parcel.values()), logs.mapped, selector.options.columns, digest))
        for parcel in _parcels(logs.files)
    )
    for paths, read in spread(calls):
        yield from zip(paths, read, strict=True)


def _parcels(paths: Iterable[Path]) -> Iterator[dict[Path, files.Sent | None]]:
    """Pack small files together, since a call costs more than reading one. What is not sent is read here."""
    parcel, size = dict[Path, files.Sent | None](), 0
    for path in paths:
        parcel[path] = None
        with suppress(TabAgentError, OSError):
            if files.kind_of(path) in (files.JSON, files.PARQUET) and path.stat().st_size <= MAX_SENT_BYTES:
                parcel[path] = sent = files.Sent(str(path), path.absolute().as_posix(), path.read_bytes())
                size += len(sent.content)
        if size >= PARCEL_BYTES:
            yield parcel
            parcel, size = {}, 0
    yield parcel


def _read_parcel(
    parcel: list[files.Sent | None], mapped: MappedReader | None, columns: Columns, digest: Callable[[Run], Run]
) -> list[WholeRuns | None]:
    return [Logs((), mapped, columns).read_alone(sent, digest) if sent else None for sent in parcel]


def _digested(
    decision: str, options: Options, catalog: Sequence[Candidate] | None, has_other_files: bool, run: Run
) -> Run:
    """On a worker, find a run's choices, and drop what the caller will not need of it."""
    if decision not in TOOL_DECISIONS:  # A label is spelled as it first came in all the logs, which a worker lacks.
        return run
    checksums = prepare(run, catalog, has_other_files)
    choices = tuple(chooser(decision, options.masked)(run))
    run.catalog, run.record = None, None if options.success is None else run.record
    for at, event in enumerate(run.events):
        if not isinstance(event, UserText):  # Grouping reads the user's words, and counting the calls' names.
            run.events[at] = ToolCall(event.name) if isinstance(event, ToolCall) else ToolResult("")
    return DigestedRun(
        **{field.name: getattr(run, field.name) for field in fields(Run)}, choices=choices, checksums=checksums
    )
