"""Make one run of a trace's spans. A call can show in a model's output, in a tool's span, or in layers of each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.messages import Transcript, is_message, request_in
from tabagent_cli.traces.reader import Malformed
from tabagent_cli.traces.run import ClientText, Event, ModelStep, Run, ToolCall, ToolResult, Usage, UserText, replies_in
from tabagent_cli.traces.tools import merged
from tabagent_cli.traces.values import as_text, names_a_head, parsed

COMMON_KINDS = ("TOOL", "AGENT", "CHAIN", "RETRIEVER", "EMBEDDING", "GUARDRAIL", "EVALUATOR")
"""The kinds of span that OpenInference and Langfuse both have."""
_EMPTY = "model calls whose 'input' and 'output' were logged empty"


@dataclass(slots=True)
class Span:
    id: Any
    parent: Any
    name: str
    start: float
    end: float | None


@dataclass(slots=True)
class ModelSpan:
    span: Span
    prompt: list[Any]
    reply: list[Any]
    catalog: Sequence[Candidate] | None = None
    usage: Usage | None = None


@dataclass(slots=True)
class ToolSpan:
    span: Span
    tool: str
    call_id: Any = None
    arguments: Any = None
    result: Any = None
    failed: bool = False


@dataclass(slots=True)
class Trace:
    parent_of: dict[Any, Any] = field(default_factory=dict)
    models: list[ModelSpan] = field(default_factory=list)
    tools: list[ToolSpan] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    by_head: set[Any] = field(default_factory=set)
    """The ids of the spans whose reply a head gave in the model's place."""

    def span(self, id: Any, parent: Any, name: Any, start: float | None, end: float | None) -> Span:
        """Register every span, of whatever kind, so that layers can be told from neighbours."""
        self.parent_of[id] = parent
        return Span(id, parent, as_text(name), start or 0, end)

    def run(self, request: str, record: Any, format: str) -> Run:
        """Make the run. Without a `request`, the first that a model was given stands in."""
        timeline = _Timeline(self, request)
        events = timeline.events()
        catalog = merged(model.catalog for model in self.models)
        if UserText(request) in events[: timeline.earlier]:
            request = ""  # The trace's input is a later turn of a conversation, whose request is its first message.
        request, unread = request or request_in(events), self.unread + timeline.unread
        if not (request and any(isinstance(event, ToolCall) for event in events)):
            unread += [_EMPTY for model in self.models if not (model.prompt or model.reply)]
        run = Run("", None, request, events, None, catalog, record, format, timeline.system, unread)
        run.repeated, run.started = timeline.earlier, min((model.span.start for model in self.models), default=0)
        return run


def seconds_of(span: Span) -> float | None:
    return round(span.end - span.start, 6) if span.start and span.end else None


class _Timeline:
    """Replies and tools' starts in order of time. A result appears when its tool ends, never sooner."""

    def __init__(self, trace: Trace, given_request: str) -> None:
        self.system = ""
        self.unread: list[str] = []
        self.earlier = 0
        """How many of the events took place before the trace, and are known only from its first prompt."""
        self._trace, self._given_request = trace, given_request
        self._events: list[Event] = []
        self._running: list[ToolSpan] = []
        self._unmatched: list[ToolCall] = []
        self._last_user = self._request = ""
        self._has_new_result = False
        self._taken: dict[Any, ModelSpan | ToolSpan] = {}
        self._replies: dict[Any, list[tuple[str, Any]]] = {}
        self._call_ids: dict[Any, Span] = {}
        # Of several layers of instrumentation around one call, only the innermost may have logged who answered.
        marked = (model.span for model in trace.models if model.span.id in trace.by_head)
        self._by_head = trace.by_head.union(*(_ancestors(span, trace.parent_of) for span in marked))

    def events(self) -> list[Event]:
        spans: list[ModelSpan | ToolSpan] = [*self._trace.models, *self._trace.tools]
        for item in sorted(spans, key=lambda item: item.span.start):
            self._finish_tools(item.span.start)
            if isinstance(item, ModelSpan):
                self._add_model(item)
            else:
                self._add_tool(item)
        self._finish_tools(float("inf"))
        return self._events

    def _add_model(self, model: ModelSpan) -> None:
        transcript = Transcript(model.prompt)
        asked, unread_before = len(transcript.events), len(transcript.unread)
        transcript.add_reply(model.reply, model.usage, model.span.id in self._by_head)
        self.system = self.system or transcript.system
        self.unread += transcript.unread[unread_before:]
        reply = [event for event in transcript.events[asked:] if not isinstance(event, UserText | ClientText)]
        for event in transcript.events:
            if isinstance(event, ModelStep):
                event.name = "-".join(filter(None, [model.span.name, event.name]))
        self._catch_up([event for event in transcript.events[:asked] if not isinstance(event, ClientText)])
        if not reply or self._is_another_layer(model, reply):
            return
        self._taken[model.span.id] = model
        self._has_new_result = False
        opening = request_in(transcript.events)
        is_wrapped = self._given_request not in ("", opening) and self._given_request in opening
        for event in replies_in(reply):
            event.wrapped_request = opening if is_wrapped else ""
            if isinstance(event, ToolCall):
                event.offered = model.catalog
                self._unmatched.append(event)
                self._call_ids[event.id] = model.span
        self._events += reply

    def _catch_up(self, prompt: list[Event]) -> None:
        """A prompt repeats the whole history. New in it are a user's last words, and results that no span showed."""
        said = [event.text for event in prompt if isinstance(event, UserText)]
        if said and not self._events and len(said) < len(prompt):  # Often each turn or call is a trace of its own.
            self._events += prompt
            self._request, self._last_user, self.earlier, self._has_new_result = said[0], said[-1], len(prompt), True
        if said and not self._request:
            self._request = self._last_user = said[0]
            self._events.append(UserText(said[0]))
        if said and said[-1] != self._last_user:
            self._last_user = said[-1]
            self._events.append(UserText(said[-1]))
        if not self._has_new_result:
            results = list(takewhile(lambda event: isinstance(event, ToolResult), reversed(prompt)))
            self._events += reversed(results)
            self._has_new_result = bool(results)

    def _is_another_layer(self, model: ModelSpan, reply: Sequence[Event]) -> bool:
        if model.span.id is not None and model.span.id in self._replies:  # The same span, in exports that overlap.
            return True
        calls = [(event.name, event.id) for event in reply if isinstance(event, ToolCall)]
        self._replies[model.span.id] = calls
        outer = self._nearest_taken(model.span)
        if isinstance(outer, ModelSpan):
            return [name for name, _ in calls] == [name for name, _ in self._replies[outer.span.id]]
        # Some providers number their calls from zero in every reply, so an id marks a copy only within its time.
        earlier = self._call_ids.get(calls[0][1]) if calls and calls[0][1] else None
        return bool(earlier and (earlier.id == model.span.id or model.span.start < (earlier.end or 0)))

    def _add_tool(self, tool: ToolSpan) -> None:
        outer = self._nearest_taken(tool.span)
        is_repeated = tool.span.id is not None and tool.span.id in self._taken
        twins = (other for other in self._running if tool.call_id and other.call_id == tool.call_id)
        if is_repeated or (isinstance(outer, ToolSpan) and outer.tool == tool.tool) or any(twins):
            return
        self._taken[tool.span.id] = tool
        same_id = (call for call in self._unmatched if tool.call_id and call.id == tool.call_id)
        same_name = (call for call in self._unmatched if call.name == tool.tool)
        if call := next(same_id, None) or next(same_name, None):
            self._unmatched = [other for other in self._unmatched if other is not call]
            tool.tool = call.name
        elif not tool.tool:
            raise Malformed("a tool's span has no name")
        else:
            self._events.append(ToolCall(tool.tool, parsed(tool.arguments), by_head=names_a_head(tool.call_id)))
        self._running.append(tool)

    def _finish_tools(self, now: float) -> None:
        for tool in sorted(self._running, key=_end_of):
            if _end_of(tool) <= now:
                self._running = [other for other in self._running if other is not tool]
                if tool.result is not None:
                    self._events.append(ToolResult(tool.tool, _content(tool.result), tool.failed))
                    self._has_new_result = True

    def _nearest_taken(self, span: Span) -> ModelSpan | ToolSpan | None:
        return next((self._taken[id] for id in _ancestors(span, self._trace.parent_of) if id in self._taken), None)


def _ancestors(span: Span, parent_of: dict[Any, Any]) -> Iterator[Any]:
    parent = span.parent
    for _ in parent_of:  # Bounded, because a broken export can link spans in a circle.
        if not parent:
            return
        yield parent
        parent = parent_of.get(parent)


def _end_of(tool: ToolSpan) -> float:
    return tool.span.end or tool.span.start


def _content(result: Any) -> Any:
    """Give what the model was shown, where a framework logs the whole tool message."""
    if is_message(message := parsed(result)):
        return next((event.content for event in Transcript([message]).events if isinstance(event, ToolResult)), result)
    return result


def first_request(prompts: Iterable[list[Any]]) -> str:
    return next(filter(None, (request_in(Transcript(prompt).events) for prompt in prompts)), "")
