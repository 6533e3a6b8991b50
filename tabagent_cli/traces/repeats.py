"""Count once the history that is logged again: in snapshots of a growing conversation, copies and resumed sessions.

Two runs that only say the same are both kept, since users do repeat themselves. It takes a sign that they are one
conversation: a call id that a provider made up, a conversation's id, a copied record, or one growing out of the other.
"""

import re
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from tabagent_cli.traces.run import ModelStep, Run, ToolCall, UserText, mark_as_the_heads, replies_in
from tabagent_cli.traces.values import as_text

LOGGED_AGAIN = "runs that were logged again"
EVENTS_HELD_BACK = 5000
_RANDOM_ID = re.compile(r"(?=.*[0-9A-Z])[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-|\A(?=.*[A-Z])(?=.*\d)[A-Za-z0-9]{9}\Z")


class RunChecksums(NamedTuple):
    """The checksums by which two runs are compared."""

    states: "array[int]"
    """For each event, a checksum of it and all before it."""
    first_call: int
    """The index of the first call, or else of the last event."""
    has_random_id: bool
    """Whether that call has an id that no other conversation would have."""
    record: int
    """A checksum of the whole record, or 0."""


def checksums_of(run: Run, with_record: bool) -> RunChecksums:
    states, state, first_call = array("I"), zlib.crc32(as_text(run.task).encode()), None
    for event in run.events:
        if isinstance(event, ToolCall):
            first_call = len(states) if first_call is None else first_call
            shown = f"{event.name} {event.id}" if event.id else f"{event.name} {event.arguments}"
        else:  # Clients trim old results, so those count only as being there.
            shown = event.text if isinstance(event, UserText) else event.output if isinstance(event, ModelStep) else "-"
        states.append(state := zlib.crc32(as_text(shown).encode(), state))
    call = None if first_call is None else run.events[first_call]
    has_random_id = isinstance(call, ToolCall) and bool(_RANDOM_ID.search(as_text(call.id)))
    record = zlib.crc32(orjson.dumps(run.record)) if with_record and run.record else 0
    return RunChecksums(states, len(states) - 1 if first_call is None else first_call, has_random_id, record)


@dataclass(slots=True, eq=False)
class _Seen:
    """A run that later ones may repeat or extend."""

    checksums: RunChecksums
    conversation: str
    file: str
    run: Run | None
    """While it is held back."""
    earlier: int
    """How many of its events the log itself gives as history."""
    is_judged: bool
    has_snapshots: bool = False

    @property
    def may_go_on(self) -> bool:
        """Whether an id can tie a later run to it. Without one, only the very next run can be its snapshot."""
        return bool(self.conversation or self.checksums.has_random_id)

    def absorb(self, shorter: "_Seen") -> None:
        """Take the place of a run that is the start of this one."""
        assert self.run
        assert shorter.run
        # A snapshot may say of its last reply alone that a head gave it.
        pairs = zip(self.run.events, shorter.run.events, strict=False)
        mark_as_the_heads(ours for ours, theirs in pairs if getattr(theirs, "by_head", False))
        self.run.repeated, shorter.run = shorter.run.repeated, None


def without_repeats(runs: Iterable[tuple[Run, RunChecksums]], skipped: Counter[str], has_rule: bool) -> Iterator[Run]:
    """Give each conversation once, in its longest form.

    The latest runs are held back, so that a longer snapshot can take their place. A run that goes on from one that
    was already given, or branches off it, says in `repeated` how many of its events are old.
    Traces must come as `with_traces_joined` gives them. `has_rule` says that `--success` will judge each run.
    """
    # A key is the hash of the request and the conversation, plus the checksum at the first call or at the end.
    by_start: dict[int, _Seen] = {}
    by_end: dict[int, _Seen] = {}
    held: dict[_Seen, None] = {}
    held_events, previous = 0, None
    for run, checksums in runs:
        states = checksums.states
        if not states or not run.request:
            yield run
            continue
        is_judged = has_rule or run.succeeded is not None
        new = _Seen(checksums, run.conversation, run.id.partition(", ")[0], run, run.repeated, is_judged)
        # A resumed session has a new id, and is known by its calls' ids.
        salt = hash((run.request, run.conversation))
        start = (hash(run.request) if checksums.has_random_id else salt) + states[checksums.first_call]
        ends = (by_end[salt + state] for state in reversed(states) if salt + state in by_end)
        for old in filter(None, [previous, next(ends, None), by_start.get(start)]):
            if shared := _shared_events(old, new, old is previous and run.started is None):  # A trace is no snapshot.
                break
        else:
            old, shared = new, 0
        if shared and old.run:  # Snapshots for fine-tuning often give a weight to their last reply alone.
            for ours, theirs in zip(replies_in(run.events[:shared]), replies_in(old.run.events), strict=False):
                ours.weightless = theirs.weightless = ours.weightless and theirs.weightless
        if shared == len(states):
            skipped[LOGGED_AGAIN] += 1
            old.has_snapshots |= shared < len(old.checksums.states)
            if old.run and old.run.succeeded is None and shared == len(old.checksums.states):
                old.run.succeeded, old.run.outcome = run.succeeded, run.outcome
            continue
        if shared == len(old.checksums.states) and old.run and old.earlier == new.earlier:
            skipped[LOGGED_AGAIN] += 1
            new.absorb(old)
            new.has_snapshots = True
            del held[old]
            held_events -= shared
        else:
            run.repeated = max(run.repeated, shared)
        previous = by_start[start] = by_end[salt + states[-1]] = new
        held[new] = None
        held_events += len(states)
        while (oldest := next(iter(held))) is not new and (held_events > EVENTS_HELD_BACK or not oldest.may_go_on):
            del held[oldest]
            held_events -= len(oldest.checksums.states)
            assert oldest.run
            given, oldest.run = oldest.run, None
            yield given
    yield from (seen.run for seen in held if seen.run)


def _shared_events(old: _Seen, new: _Seen, are_neighbours: bool) -> int:
    """Count the events that two runs open with, if they are one conversation."""
    ours, theirs = new.checksums.states, old.checksums.states
    assert new.run
    if ours[0] != theirs[0] or (old.earlier != new.earlier and (old.is_judged or new.is_judged)):
        return 0  # The turns of a conversation stay apart where each is a trace with an outcome of its own.
    shared = sum(one == other for one, other in zip(ours, theirs, strict=False))
    if new.checksums.has_random_id and shared > new.checksums.first_call:
        return shared
    if shared < min(len(ours), len(theirs)) or old.conversation != new.conversation:
        return 0
    is_copy = new.checksums.record and new.checksums.record == old.checksums.record and new.file != old.file
    if new.conversation or is_copy:
        return shared
    if not (are_neighbours and old.run) or {old.run.succeeded, new.run.succeeded} == {True, False}:
        return 0
    is_same_record = new.run.record is not None and new.run.record is old.run.record
    is_same_place = new.run.id == old.run.id and old.has_snapshots
    return shared if len(ours) != len(theirs) or is_same_record or is_same_place else 0
