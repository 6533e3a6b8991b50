"""Read log files on other machines. A worker gets a file's bytes, and sends back little more than its decisions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tabagent_cli.errors import TabAgentError
from tabagent_cli.extraction.choices import STEP, Choice, chooser
from tabagent_cli.extraction.options import Options
from tabagent_cli.traces import Run, UserText, files
from tabagent_cli.traces.formats.mapping import MappedReader
from tabagent_cli.traces.logs import Logs, WholeRuns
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
