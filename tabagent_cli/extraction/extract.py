"""`extract`: read logs or a table, and write the decisions in them as a set."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tabagent_cli.decisions import SET_FORMAT, Candidate
from tabagent_cli.extraction.builder import Built, SetBuilder
from tabagent_cli.extraction.census import FAILED, NO_OUTCOME, NO_REQUEST, Census, Summary
from tabagent_cli.extraction.choices import NEXT_TOOL, STEP
from tabagent_cli.extraction.options import Options
from tabagent_cli.extraction.remote import DigestedRun, Spread, read_elsewhere
from tabagent_cli.extraction.table_sets import TableSet
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.logs import Progress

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
