"""Join the traces of a conversation whose turns or calls are each a trace of their own, in whatever order they come."""

import marshal
import pickle
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.reader import reading
from tabagent_cli.traces.repeats import LOGGED_AGAIN, RunChecksums, checksums_of
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, ToolResult

IN_MEMORY_BYTES = 16 * 2**20


class _Mark(NamedTuple):
    """The place after a reply."""

    length: int
    """How many events lie before it."""
    details: int
    """A checksum of their arguments and results, which tells apart conversations that make the same calls."""


class _Trace(NamedTuple):
    """What is known of a trace that waits on disk. Sorted, each comes after those that it may go on from."""

    earlier: int
    started: float
    may_join: bool
    start: _Mark
    """After the last reply in its history."""
    end: _Mark
    """After its own last reply."""
    checksums: RunChecksums
    file: str
    offset: int

    def state(self, length: int) -> tuple[int, int]:
        """Identify the first events. One checksum alone would collide in large logs."""
        return self.checksums.states[0], self.checksums.states[length - 1]


def with_traces_joined(
    runs: Iterable[tuple[Run, RunChecksums]], skipped: Counter[str], has_rule: bool
) -> Iterator[tuple[Run, RunChecksums]]:
    """Give the other runs as they come, and then the traces, from those with the least history.

    A trace with an outcome stays a run of its own, and so does every trace where `--success` will judge each.
    """
    traces: list[_Trace] = []
    tools: dict[int, Candidate] = {}
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as spool:
        for run, checksums in runs:
            if run.started is None or not (run.events and run.request):
                yield run, checksums
                continue
            with reading(run.id, "trace"):
                marks = _mark(run.events[: run.repeated]), _mark(run.events)
                may_join, file = not has_rule and run.succeeded is None, run.id.partition(", ")[0]
                traces.append(_Trace(run.repeated, run.started, may_join, *marks, checksums, file, spool.tell()))
                run.record = marshal.dumps(run.record)  # Most of a trace, and `_Writer` would look at each value.
                _Writer(spool, tools).dump(run)
        for first, *others in sorted(_chains(traces, skipped), key=lambda chain: (chain[0].earlier, chain[0].offset)):
            run, length = _Reader(spool, tools).run_of(first), first.end.length
            for trace in others:
                later = _Reader(spool, tools).run_of(trace)
                later.events[:length] = run.events[:length]  # A history lacks what was logged of a call, such as usage.
                run, length = later, trace.end.length
            run.repeated, run.record = first.earlier, marshal.loads(run.record)
            skipped[LOGGED_AGAIN] += len(others)
            yield run, checksums_of(run, False) if others else first.checksums


def _chains(traces: Iterable[_Trace], skipped: Counter[str]) -> list[list[_Trace]]:
    """Sort traces into conversations, and leave out copies."""
    chains: list[list[_Trace]] = []
    # Those that no trace has gone on from yet, by their state and then by their details.
    ends: dict[tuple[int, int], dict[int, list[list[_Trace]]]] = {}
    files: dict[Any, str] = {}
    for trace in sorted(traces):
        _, first_call, has_random_id, record = trace.checksums
        end = trace.state(trace.end.length)
        identity = (trace.earlier, end, 0 if has_random_id else record)
        if identity in files and (has_random_id or (record and files[identity] != trace.file)):
            skipped[LOGGED_AGAIN] += 1
            continue
        files[identity] = trace.file
        # Only a random id shows that two traces belong together although one between them is missing.
        shortest = min(first_call + 1, trace.start.length) if has_random_id else trace.start.length
        states = (trace.state(length) for length in range(trace.start.length, max(shortest - 1, 0), -1))
        chain: list[_Trace] = []
        if waiting := next((ends[state] for state in states if state in ends), None):
            details = trace.start.details  # They may match none, since clients trim old results.
            details, alike = (details, waiting.pop(details)) if details in waiting else waiting.popitem()
            chain = alike.pop()
            if alike:
                waiting[details] = alike
        if not (chain and trace.may_join):
            chains.append(chain := [])
        chain.append(trace)
        waiting = ends.setdefault(end, {})
        if trace.may_join and trace.end.length:
            waiting.setdefault(trace.end.details, []).append(chain)
    return chains


def _mark(events: Sequence[Event]) -> _Mark:
    mark, details = _Mark(0, 0), 0
    for length, event in enumerate(events, 1):
        if isinstance(event, ToolCall | ToolResult):
            shown = event.arguments if isinstance(event, ToolCall) else event.content
            details = zlib.crc32(str(shown).encode(errors="replace"), details)
        if isinstance(event, ToolCall | ModelStep):
            mark = _Mark(length, details)
    return mark


class _Writer(pickle.Pickler):
    """Writes a run without its tools' definitions, which runs share and which stay in memory."""

    def __init__(self, spool: IO[bytes], tools: dict[int, Candidate]) -> None:
        super().__init__(spool)
        self._tools = tools

    def persistent_id(self, value: Any) -> int | None:
        if Candidate not in type(value).__mro__:  # Asked of every value, and pydantic's `isinstance` is slow.
            return None
        self._tools[id(value)] = value
        return id(value)


class _Reader(pickle.Unpickler):
    def __init__(self, spool: IO[bytes], tools: dict[int, Candidate]) -> None:
        super().__init__(spool)
        self._spool, self._tools = spool, tools

    def persistent_load(self, key: int) -> Candidate:
        return self._tools[key]

    def run_of(self, trace: _Trace) -> Run:
        self._spool.seek(trace.offset)
        return self.load()
