"""The choices that a run shows, each with what was known before it was made."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.decisions import Candidate, Decision
from tabagent_cli.extraction.grouping import as_compared
from tabagent_cli.traces import ModelStep, Run, ToolCall, Usage
from tabagent_cli.traces.context import HISTORY_LENGTH, Known, shortened
from tabagent_cli.traces.messages import request_in
from tabagent_cli.traces.tools import merged
from tabagent_cli.traces.values import as_text, total

NEXT_TOOL, TASK_TOOLS, STEP = "next-tool", "task-tools", "step:"
MAX_LABEL_LENGTH, MAX_LABEL_WORDS = 64, 5
MAX_FIELD_DEPTH = 2
USAGE_FIELDS = tuple(field.name for field in fields(Usage))


class Choice(NamedTuple):
    context: dict[str, Any]
    history: Sequence[str]
    chosen: Sequence[str]
    offered: Sequence[Candidate] | None
    usage: Usage | None


Chooser = Callable[[Run], Iterator[Choice]]


def chooser(decision: str, masked: bool) -> Chooser:
    if decision.startswith(STEP):
        return partial(_step_answers, decision, Spellings(masked), masked)
    if decision not in (NEXT_TOOL, TASK_TOOLS):
        known = [NEXT_TOOL, TASK_TOOLS, f"{STEP}NAME"]
        raise TabAgentError(f"--decision: there is no decision {decision!r}{suggestion(decision, known)}")
    return partial(_next_tools if decision == NEXT_TOOL else _task_tools, masked)


def logged_usage(decision: Decision) -> Usage | None:
    """What the model's reply behind an extracted decision took. Of parallel calls only the first has it."""
    logged = (decision.model_extra or {}).get("usage")
    return Usage(*map(logged.get, USAGE_FIELDS)) if isinstance(logged, dict) else None


def summed(usages: Sequence[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage]
    return Usage(*(total(getattr(usage, name) for usage in known) for name in USAGE_FIELDS)) if known else None


def answers_of(step: ModelStep) -> dict[str, list[str] | None]:
    """By decision: the labels in a step's answer, or in each of its fields. None stands for free text."""
    return dict(_fields(_decision_name(step.name), step.output, 0))


def hidden(name: str, column: str = "") -> str:
    """A label or a group's name with its secrets masked, also by its column's name. A hash keeps two such apart."""
    (masked,) = mask_value({column: name}).values()
    return name if masked == name else f"{masked} {hashlib.blake2b(name.encode(), digest_size=3).hexdigest()}"


def stored(tool: Candidate, masked: bool) -> Candidate:
    """A tool's name stays as it is, since an agent has to find the tool by it."""
    return Candidate.model_validate({**mask_value(tool.model_dump()), "id": tool.id}) if masked else tool


class Spellings:
    """`Billing` and `billing.` are one label, spelled the way it first came."""

    def __init__(self, masked: bool) -> None:
        self._masked = masked
        self._first: dict[str, str] = {}

    def of(self, label: str) -> str:
        if (key := as_compared(label)) not in self._first:
            self._first[key] = hidden(label) if self._masked else label
        return self._first[key]


def _known_at_start(run: Run, masked: bool) -> Known:
    """An agent may act before the user speaks, so a request that is among the events is known only from there on."""
    return Known("" if request_in(run.events) == run.request else run.request, masked)


def _next_tools(masked: bool, run: Run) -> Iterator[Choice]:
    known = _known_at_start(run, masked)
    context: dict[str, Any] = {}
    for event in run.events:
        if isinstance(event, ToolCall):
            context = context if event.parallel and context else known.context()
            yield Choice(context, known.history(), (event.name,), event.offered or run.catalog, event.usage)
        known.see(event)


def _task_tools(masked: bool, run: Run) -> Iterator[Choice]:
    if calls := [event for event in run.events if isinstance(event, ToolCall)]:
        offered = merged([run.catalog, *(call.offered for call in calls)])
        chosen, usage = sorted({call.name for call in calls}), summed([call.usage for call in calls])
        yield Choice({"request": shortened(run.request, masked)}, (), chosen, offered, usage)


def _step_answers(decision: str, spellings: Spellings, masked: bool, run: Run) -> Iterator[Choice]:
    known = _known_at_start(run, masked)
    earlier: list[str] = []
    for event in run.events:
        if isinstance(event, ModelStep) and (labels := answers_of(event).get(decision)):
            chosen = list(map(spellings.of, labels))
            yield Choice(known.context(), earlier[-HISTORY_LENGTH:], chosen, None, event.usage)
            earlier += chosen
        known.see(event)


@lru_cache(maxsize=1024)
def _decision_name(step: str) -> str:
    return STEP + ("_".join(mask(step).split()) or "reply")


def _fields(name: str, answer: Any, depth: int) -> Iterator[tuple[str, list[str] | None]]:
    if not isinstance(answer, dict):
        labels = list(map(_label, answer if isinstance(answer, list) else [] if answer is None else [answer]))
        if labels:
            yield name, labels if all(labels) else None
    elif depth < MAX_FIELD_DEPTH:
        for key, value in answer.items():
            if not _is_private(key, value):
                yield from _fields(f"{name}.{key}", value, depth + 1)


def _is_private(key: str, value: Any) -> bool:
    """A field that is named as a secret is no decision, nor is a number that its name shows to be a phone or a card."""
    probe = {key: "0000000" if sum(map(str.isdigit, _label(value))) >= 7 else "text"}
    return mask_value(probe) != probe


def _label(answer: Any) -> str:
    """Empty for what is too long, or too structured, to be one of a few answers."""
    if isinstance(answer, dict | list) or len(text := as_text(answer)) > 2 * MAX_LABEL_LENGTH:
        return ""
    words = text.strip().strip("\"'`*.!").split()
    label = " ".join(words)
    return label if len(words) <= MAX_LABEL_WORDS and len(label) <= MAX_LABEL_LENGTH else ""
