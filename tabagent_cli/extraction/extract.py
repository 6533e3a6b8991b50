"""`extract`: read logs or a table, and write the decisions in them as a set.

Read log files on other machines. A worker gets a file's bytes, and sends back little more than its decisions.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import SET_FORMAT, Candidate
from tabagent_cli.extraction.builder import Built, SetBuilder
from tabagent_cli.extraction.census import FAILED, NO_OUTCOME, NO_REQUEST, Census, Options, Summary
from tabagent_cli.extraction.choices import NEXT_TOOL, STEP, Choice, chooser
from tabagent_cli.extraction.table_sets import TableSet
from tabagent_cli.traces import Run, UserText, files
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.formats.mapping import MappedReader
from tabagent_cli.traces.logs import Logs, Progress, WholeRuns
from tabagent_cli.traces.run import Event, ToolCall

MAX_SENT_BYTES = 128 * 2**20
PARCEL_BYTES = 2 * 2**20

Spread = Callable[[Iterable[tuple[Any, Callable[[], Any]]]], Iterator[tuple[Any, Any]]]
"""Makes each tagged call elsewhere, and gives the tags with the results in the same order."""


@dataclass(slots=True)
class DigestedRun(Run):
    """Its choices are made, and of its events it keeps only what counting and grouping read."""

    choices: tuple[Choice, ...] = ()


def read_elsewhere(
    spread: Spread, decision: str, options: Options, logs: Logs
) -> Iterator[tuple[Path, WholeRuns | None]]:
    calls = (
        (list(parcel), partial(_read, list(parcel.values()), logs.mapped, decision, options))
        for parcel in _parcels(logs.files)
    )
    for paths, read in spread(calls):
        yield from zip(paths, read, strict=True)


def _parcels(paths: Iterable[Path]) -> Iterator[dict[Path, files.Sent | None]]:
    """A call costs more than reading a small file, so small files travel together."""
    parcel, size = dict[Path, files.Sent | None](), 0
    for path in paths:
        parcel[path] = sent = _sent(path)
        if (size := size + (len(sent.content) if sent else 0)) >= PARCEL_BYTES:
            yield parcel
            parcel, size = {}, 0
    yield parcel


def _sent(path: Path) -> files.Sent | None:
    """What is not sent is read here, which gives its rows or its error."""
    with suppress(TabAgentError, OSError):
        if files.kind_of(path) in (files.JSON, files.PARQUET) and path.stat().st_size <= MAX_SENT_BYTES:
            return files.Sent(str(path), path.absolute().as_posix(), path.read_bytes())
    return None


def _read(
    parcel: list[files.Sent | None], mapped: MappedReader | None, decision: str, options: Options
) -> list[WholeRuns | None]:
    def digested(run: Run) -> Run:
        # Only --success reads the record.
        record = None if options.success is None else run.record
        if decision.startswith(STEP):  # A label is spelled as it first came in all the logs, which only they know.
            return Run(run.id, run.task, run.request, run.events, run.succeeded, None, record, run.format)
        events: list[Event] = [event for event in run.events if isinstance(event, UserText)]
        events += map(ToolCall, run.tools_called)
        choices = tuple(chooser(decision, options.masked)(run))
        return DigestedRun(run.id, run.task, run.request, events, run.succeeded, None, record, run.format, choices)

    return [Logs((), mapped, options.columns).read_alone(sent, digested) if sent else None for sent in parcel]


TABLE = "table"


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
    progress: Progress | None = None,
    spread: Spread | None = None,
) -> Extraction:
    """Where no decision results, nothing is written and `summary.problem` says why.

    `read_set(out)` gives the decisions, and `logged_usage` the latency, cost and tokens of each.
    """
    options = options or Options()
    SET_FORMAT.check_writable(out)
    catalog = read_catalog(options.catalog) if options.catalog else None
    with closing(SetBuilder(decision, options.masked, catalog)) as builder:
        census = Census(paths, options)
        if spread:
            census.logs.reading_ahead = read_elsewhere(spread, decision, options, census.logs)
        for run, is_kept in census.runs(progress):
            if is_kept:
                builder.add(run, run.choices if isinstance(run, DigestedRun) else None)
        if census.rows:
            summary, built = from_table(census, options, catalog)
        else:
            summary, built = census.summary(), builder.build(census)
            _add_built(summary, built)
        if spread:
            summary.notes.append(f"The cluster read {census.logs.read_elsewhere} of {len(census.logs.files)} files.")
        if built.decisions:
            built.write(out)
        else:
            summary.problem = "no decision came of it: " + _cause(summary, decision, options)
    return Extraction(summary, built.candidates)


def from_table(census: Census, options: Options, catalog: tuple[Candidate, ...] | None) -> tuple[Summary, Built]:
    """A table's rows count as its runs, and the choices in them as its calls."""
    table = TableSet(census, options, catalog)
    built, summary = table.build(), census.summary()
    summary.format, summary.runs, summary.formats = TABLE, len(census.rows), {TABLE: len(census.rows)}
    summary.tool_calls, summary.distinct_tools = table.choices.total(), len(table.choices)
    _add_built(summary, built)
    return summary, built


def _add_built(summary: Summary, built: Built) -> None:
    summary.decisions, summary.groups, summary.candidates = built.decisions, built.groups, len(built.candidates)
    summary.skipped = dict(Counter(summary.skipped) + built.skipped)
    summary.notes = summary.notes + built.notes if built.decisions else []


def _cause(summary: Summary, decision: str, options: Options) -> str:
    failed, unjudged, unasked = (summary.skipped.get(reason, 0) for reason in (FAILED, NO_OUTCOME, NO_REQUEST))
    reasons = ", ".join(f"{reason}: {count}" for reason, count in summary.skipped.items())
    if not summary.runs:
        return (
            "this is a catalog of tools with no run; give it as --catalog"
            if summary.format
            else f"the logs hold no run ({reasons})"
        )
    if summary.format == TABLE:
        return f"every row was skipped ({reasons})"
    if failed + unjudged == summary.runs and options.success is not None:
        return (
            f"--success {'holds for' if failed else 'finds nothing in'} {'none' if failed else 'any'} of the"
            f" {summary.runs} runs; check its keys, and put a text in single quotes, as in status == 'done'"
        )
    if failed == summary.runs:
        return f"all {failed} runs failed; --success defines success another way, and --all-runs keeps failed runs"
    if unasked and failed + unjudged + unasked == summary.runs:
        return "no request was logged, so there is nothing to decide from; use logs that hold the user's messages"
    if decision.startswith(STEP):
        return f"no run that was kept has a short answer for {decision!r}; `tabagent scan` lists the steps"
    if not summary.tool_calls and options.mapping:
        return f"{options.mapping} finds no tool call; check its 'steps' and 'tool', where letter case matters"
    if not summary.tool_calls:
        return "no run calls a tool; `tabagent scan` lists the other decisions in the logs"
    return f"no run that was kept calls a tool ({reasons})"
