"""The choices that a run shows, each with what was known before it was made."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.decisions import Candidate, Decision, Query
from tabagent_cli.extraction.grouping import as_compared
from tabagent_cli.extraction.steps import step_of
from tabagent_cli.traces import Event, ModelStep, Run, ToolCall, Usage
from tabagent_cli.traces.context import HISTORY_LENGTH, RunState, next_tool_query, shortened
from tabagent_cli.traces.messages import parsed_answer, request_in
from tabagent_cli.traces.tools import merged
from tabagent_cli.traces.values import as_text, dig, total

NEXT_TOOL, TASK_TOOLS, STEP, ARGUMENT = "next-tool", "task-tools", "step:", "argument:"
TOOL_DECISIONS = (NEXT_TOOL, TASK_TOOLS)
BY_HEAD, WEIGHTLESS = "answers that a head gave through the proxy", "replies with a weight of 0"
MAX_LABEL_LENGTH, MAX_LABEL_WORDS = 64, 5
MAX_ARGUMENT_LENGTH = 128
MAX_FIELD_DEPTH = 2
USAGE_FIELDS = tuple(field.name for field in fields(Usage))


class Choice(NamedTuple):
    context: dict[str, Any]
    history: Sequence[str]
    chosen: Sequence[str]
    offered: Sequence[Candidate] | None
    usage: Usage | None
    event: int
    """The index of the last event that it is made of."""
    skipped_as: str = ""
    """Why it is no label, if it is none. A tool is never a head's choice: a head answers only forced calls."""


Chooser = Callable[[Run], Iterator[Choice]]


def chooser(decision: str, masked: bool) -> Chooser:
    """Make the function that finds the choices of the decision with this name in a run."""
    if decision.startswith(ARGUMENT) and not all(decision.removeprefix(ARGUMENT).rpartition(".")):
        raise TabAgentError(f"--decision: expected {ARGUMENT}TOOL.FIELD, such as {ARGUMENT}route.team")
    if decision.startswith((STEP, ARGUMENT)):
        return partial(_answers, decision, Spellings(masked), masked)
    if decision not in TOOL_DECISIONS:
        known = [*TOOL_DECISIONS, f"{STEP}NAME", f"{ARGUMENT}TOOL.FIELD"]
        raise TabAgentError(f"--decision: there is no decision {decision!r}{suggestion(decision, known)}")
    return partial(_next_tools if decision == NEXT_TOOL else _task_tools, masked)


def next_query(decision: str, events: Sequence[Event], masked: bool = True, as_sent: bool = False) -> Query:
    """Build the context and history that `extract` would store for the next choice of this decision."""
    query = next_tool_query(events, masked, as_sent)
    if decision in TOOL_DECISIONS:
        return query if decision == NEXT_TOOL else Query({"request": query.context["request"]})
    earlier = [hidden(label) if masked else label for event in events for label in labels_in(decision, event)]
    return Query(query.context, earlier[-HISTORY_LENGTH:])


def labels_in(decision: str, event: Event) -> list[str]:
    """List what an event chose for a decision: nothing, if it is no choice of that decision."""
    if isinstance(event, ModelStep) and decision.startswith(STEP):
        return answers_of(ModelStep(step_of(event, decision), event.output)).get(decision) or []
    if not isinstance(event, ToolCall):
        return []
    if decision in TOOL_DECISIONS:
        return [event.name]
    if not decision.startswith(prefix := f"{ARGUMENT}{event.name}."):
        return []
    # `server+tool` joins two arguments, as clients name the tools of an MCP server.
    given = answers_of(event)
    parts = [given.get(prefix + name) or [] for name in decision.removeprefix(prefix).split("+")]
    return parts[0] if len(parts) == 1 else ["__".join(part[0] for part in parts)] if all(parts) else []


def answers_of(event: ModelStep | ToolCall) -> dict[str, list[str] | None]:
    """Give by decision the labels in a step's answer or its fields, or in a call's arguments. None is free text."""
    if isinstance(event, ModelStep):
        answer = event.output
        if isinstance(answer, str) and "</think>" in answer:  # An open reasoning model's thoughts come first.
            answer = parsed_answer(answer.rpartition("</think>")[2].strip())
        return dict(_fields(step_decision(event.name), answer, _answer_label, 0))
    arguments = event.arguments if isinstance(event.arguments, dict) else {}
    return dict(_fields(ARGUMENT + event.name, arguments, _argument_label, 0))


@lru_cache(maxsize=1024)
def step_decision(step: str) -> str:
    """Name the decision of an LLM step, from `ModelStep.name` or `Transcript.step`."""
    return STEP + ("_".join(mask(step).split()) or "reply")


def allowed_values(decision: str, tools: Iterable[Candidate]) -> list[str]:
    """List the values that the tool's schema allows for the argument of an `argument:` decision, if it names any."""
    for tool in tools:
        if decision.startswith(prefix := f"{ARGUMENT}{tool.id}."):
            root = schema = getattr(tool, "input_schema", None)
            for name in decision.removeprefix(prefix).split("."):
                schema = next(filter(None, (dig(form, "properties", name) for form in _forms(schema, root))), None)
            listed = (dig(form, "enum") or [dig(form, "const")] for form in _forms(schema, root))
            values = [value for each in listed if isinstance(each, list) for value in each if value is not None]
            if labels := list(filter(None, map(_argument_label, values))):
                return labels
    return []


def logged_usage(decision: Decision) -> Usage | None:
    """Give what the model's reply behind an extracted decision took. Of parallel calls only the first has it."""
    logged = (decision.model_extra or {}).get("usage")
    return Usage(*map(logged.get, USAGE_FIELDS)) if isinstance(logged, dict) else None


def summed(usages: Sequence[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage]
    return Usage(*(total(getattr(usage, name) for usage in known) for name in USAGE_FIELDS)) if known else None


def hidden(name: str, column: str = "") -> str:
    """Mask the secrets in a label or a group's name, also by its column's name. A hash keeps two such apart."""
    (masked,) = mask_value({column: name}).values()
    return name if masked == name else f"{masked} {hashlib.blake2b(name.encode(), digest_size=3).hexdigest()}"


def stored(tool: Candidate, masked: bool) -> Candidate:
    """Make a candidate as a set holds it. Its name is not masked, since an agent has to find the tool by it."""
    fields = tool.model_dump()
    return Candidate.model_validate({**mask_value(fields), "id": tool.id} if masked else fields)


class Spellings:
    """`Billing` and `billing.` are one label, spelled the way it first came."""

    def __init__(self, masked: bool) -> None:
        self._masked = masked
        self._first: dict[str, str] = {}

    def of(self, label: str) -> str:
        if (key := as_compared(label)) not in self._first:
            self._first[key] = hidden(label) if self._masked else label
        return self._first[key]


def _state_at_start(run: Run, masked: bool) -> RunState:
    """An agent may act before the user speaks, so a request that is among the events is known only from there on."""
    return RunState("" if request_in(run.events) == run.request else run.request, masked)


def _as_asked(context: dict[str, Any], reply: ModelStep | ToolCall, masked: bool) -> dict[str, Any]:
    """Put the request in as the reply's prompt had it, since the proxy and the hooks see nothing but that prompt."""
    return context | {"request": shortened(reply.wrapped_request, masked)} if reply.wrapped_request else context


def _next_tools(masked: bool, run: Run) -> Iterator[Choice]:
    state = _state_at_start(run, masked)
    context: dict[str, Any] = {}
    for at, event in enumerate(run.events):
        if isinstance(event, ToolCall):
            context = context if event.parallel and context else _as_asked(state.context(), event, masked)
            offered, skipped_as = event.offered or run.catalog, WEIGHTLESS if event.weightless else ""
            yield Choice(context, state.history(), (event.name,), offered, event.usage, at, skipped_as)
        state.see(event)


def _task_tools(masked: bool, run: Run) -> Iterator[Choice]:
    if calls := [event for event in run.events if isinstance(event, ToolCall) and not event.weightless]:
        offered = merged([run.catalog, *(call.offered for call in calls)])
        chosen, usage = sorted({call.name for call in calls}), summed([call.usage for call in calls])
        context = _as_asked({"request": shortened(run.request, masked)}, calls[0], masked)
        yield Choice(context, (), chosen, offered, usage, len(run.events) - 1)


def _answers(decision: str, spellings: Spellings, masked: bool, run: Run) -> Iterator[Choice]:
    """Find the choices of a `step:` or an `argument:` decision."""
    state = _state_at_start(run, masked)
    earlier: list[str] = []
    catalog, offered = None, None
    for at, event in enumerate(run.events):
        if isinstance(event, ModelStep | ToolCall) and (labels := labels_in(decision, event)):
            if isinstance(event, ToolCall) and catalog is not (catalog := event.offered or run.catalog):
                offered = [Candidate(id=spellings.of(value)) for value in allowed_values(decision, catalog or ())]
            context, chosen = _as_asked(state.context(), event, masked), list(map(spellings.of, labels))
            skipped_as = BY_HEAD if event.by_head else WEIGHTLESS if event.weightless else ""
            yield Choice(context, earlier[-HISTORY_LENGTH:], chosen, offered, event.usage, at, skipped_as)
            earlier += chosen
        state.see(event)


def _forms(schema: Any, root: Any) -> list[Any]:
    """List a JSON schema with those that it refers to, offers as alternatives, or has as the items of its list."""
    forms = [schema]
    for form in forms:
        if isinstance(form, dict) and len(forms) < 1000:  # References can go in a circle.
            reference = as_text(form.get("$ref"))
            forms += [dig(root, *reference.split("/")[1:])] if reference.startswith("#/") else []
            for key in ("anyOf", "oneOf", "allOf", "items"):
                forms += inner if isinstance(inner := form.get(key, []), list) else [inner]
    return forms


def _fields(name: str, answer: Any, label_of: Callable[[Any], str], depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(answer, dict):
        labels = list(map(label_of, answer if isinstance(answer, list) else [] if answer is None else [answer]))
        if labels:
            yield name, labels if all(labels) else None
    elif depth < MAX_FIELD_DEPTH:
        for key, value in answer.items():
            if not _is_private(key, sum(map(str.isdigit, label_of(value))) >= 7):
                yield from _fields(f"{name}.{key}", value, label_of, depth + 1)


@lru_cache(maxsize=1024)
def _is_private(key: str, is_long_number: bool) -> bool:
    """A field that is named as a secret is no decision, nor is a number that its name shows to be a phone or a card."""
    probe = {key: "0000000" if is_long_number else "text"}
    return mask_value(probe) != probe


def _answer_label(answer: Any) -> str:
    """Give an answer as a label, or nothing if it is too long or too structured to be one of a few."""
    words = _argument_label(answer).strip("\"'`*.!").split()
    label = " ".join(words)
    return label if len(words) <= MAX_LABEL_WORDS and len(label) <= MAX_LABEL_LENGTH else ""


def _argument_label(value: Any) -> str:
    text = "" if isinstance(value, dict | list) else as_text(value)
    return text.strip() if len(text) <= MAX_ARGUMENT_LENGTH else ""
