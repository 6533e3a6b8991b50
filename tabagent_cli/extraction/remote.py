"""Read log files on other machines. A worker gets a file's bytes, and sends back little more than its decisions."""

from collections.abc import Callable, Iterable, Iterator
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

Spread = Callable[[Iterable[tuple[Any, Callable[[], Any]]]], Iterator[tuple[Any, Any]]]
"""Makes each tagged call elsewhere, and gives the tags with the results in the same order."""


@dataclass(slots=True)
class DigestedRun(Run):
    """Its choices are made, and of its events it keeps only what counting and grouping read."""

    choices: tuple[Choice, ...] = ()


def read_elsewhere(
    spread: Spread, decision: str, options: Options, logs: Logs
) -> Iterator[tuple[Path, WholeRuns | None]]:
    return spread(
        (path, partial(_read, str(path), _content(path), logs.mapped, decision, options)) for path in logs.files
    )


def _content(path: Path) -> bytes:
    """Empty for what is not sent. Reading it here then gives the rows, or the error."""
    try:
        if files.kind_of(path) in (files.JSON, files.PARQUET) and path.stat().st_size <= MAX_SENT_BYTES:
            return path.read_bytes()
    except (TabAgentError, OSError):
        pass
    return b""


def _read(name: str, content: bytes, mapped: MappedReader | None, decision: str, options: Options) -> WholeRuns | None:
    def digested(run: Run) -> Run:
        # Only --success reads the record.
        record = None if options.success is None else run.record
        if decision.startswith(STEP):  # A label is spelled as it first came in all the logs, which only they know.
            return Run(run.id, run.task, run.request, run.events, run.succeeded, None, record, run.format)
        events: list[Event] = [event for event in run.events if isinstance(event, UserText)]
        events += map(ToolCall, run.tools_called)
        choices = tuple(chooser(decision, options.masked)(run))
        return DigestedRun(run.id, run.task, run.request, events, run.succeeded, None, record, run.format, choices)

    return Logs((), mapped, options.columns).read_alone(files.Sent(name, content), digested) if content else None
