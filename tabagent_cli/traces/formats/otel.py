"""OpenTelemetry spans in any envelope: OTLP, Tempo's batches, flat lists, Phoenix's tables and MLflow's traces.

Their attributes follow one of four conventions: OpenTelemetry's `gen_ai.*`, OpenInference's, the Vercel AI SDK's or
MLflow's. Exporters write one value as typed pairs, as dotted keys or as nested objects.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tabagent_cli.traces.messages import ROLES, VERCEL, answer_in, messages_in
from tabagent_cli.traces.reader import Found, Piece, Source
from tabagent_cli.traces.run import Run, Usage
from tabagent_cli.traces.spans import COMMON_KINDS, ModelSpan, Span, ToolSpan, Trace, first_request, seconds_of
from tabagent_cli.traces.tools import tools_in, tools_of
from tabagent_cli.traces.values import (
    as_text,
    dig,
    first,
    judged,
    listed,
    moment,
    names_a_head,
    objects,
    parsed,
    usage_of,
)

GENAI, OPENINFERENCE, MLFLOW = "otel-genai", "openinference", "mlflow"

_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SPAN_KEYS = frozenset({*_ENVELOPES, "attributes", "span_attributes", "context.trace_id"})
# An agent's span repeats the messages of the model's spans inside it. Those can have any vendor's operation name.
_NOT_MODELS = ("invoke_agent", "create_agent", "invoke_workflow", "execute_event_loop_cycle", "embeddings")
_INFERENCE_KIND = "openinference.span.kind"
_INFERENCE_KINDS = ("LLM", "RERANKER", *COMMON_KINDS)
# Below these lie conventional names. Any other object is a value, such as a tool's arguments.
_NAMESPACES = {
    *("llm", "llm.token_count", "llm.token_count.prompt_details", "llm.cost", "openinference", "openinference.span"),
    *("tool", "tool_call", "input", "output", "gen_ai", "gen_ai.operation", "gen_ai.tool", "gen_ai.tool.call"),
    *("gen_ai.input", "gen_ai.output", "gen_ai.usage", "ai", "ai.response", "ai.toolCall", "ai.usage", "mlflow"),
}
_MLFLOW_KIND = "mlflow.spanType"
_VERCEL_KEYS = frozenset(
    {"ai.operationId", "ai.prompt", "ai.prompt.messages", "ai.response.toolCalls", "ai.toolCall.name"}
)
_INPUTS = ("input.value", "gen_ai.input.messages", "ai.prompt", "mlflow.spanInputs")
_ABOUT_THE_PROMPT = re.compile("input|Input|prompt|request|invocation|previous|tools|definitions")


def is_span(record: dict[str, Any]) -> bool:
    if _SPAN_KEYS.isdisjoint(record):
        return False
    return isinstance(first(record, *_ENVELOPES), list) or _id(record, "trace") is not None


def read_span(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    resources = objects(first(record, *_ENVELOPES), "resourceSpans")
    scopes = [scope for resource in resources for scope in objects(first(resource, *_SCOPES), "scopeSpans")]
    spans = [span for scope in scopes for span in objects(scope.get("spans"), "spans")]
    for span in [record] if record.keys().isdisjoint(_ENVELOPES) else spans:
        yield Piece(_assemble, as_text(_id(span, "trace")), span)


def is_mlflow_trace(record: dict[str, Any]) -> bool:
    return "info" in record and isinstance(dig(record.get("data"), "spans"), list)


def read_mlflow_trace(record: dict[str, Any], source: Source) -> Iterator[Found]:
    info = parsed(record["info"])
    assessments = objects(dig(info, "assessments"), "assessments")
    scores = {first(each, "assessment_name", "name"): dig(each, "feedback", "value") for each in assessments}
    for run in _assemble(iter(objects(dig(record["data"], "spans"), "spans"))):
        run.record["info"] = info
        yield judged(run, scores, "info.assessments[?(assessment_name || name) == '{name}'] | [0].feedback.value")


def _id(span: dict[str, Any], of: str) -> Any:
    return first(span, f"{of}Id", f"{of}_id", f"context.{of}_id", f"{of}ID") or dig(span, "context", f"{of}_id")


def _assemble(spans: Iterator[Any]) -> Iterator[Run]:
    trace = Trace()
    format = GENAI
    outer: list[tuple[float, dict[str, Any]]] = []
    for logged in spans:
        attributes = _attributes(logged)
        span = trace.span(
            _id(logged, "span"),
            first(logged, "parentSpanId", "parent_span_id", "parent_id"),
            logged.get("name"),
            moment(first(logged, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")),
            moment(first(logged, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")),
        )
        status = dig(logged, "status", "code") or dig(logged, "status", "status_code") or logged.get("status_code")
        failed = status == 2 or "ERROR" in as_text(status)
        if _INFERENCE_KIND in attributes:
            format = OPENINFERENCE
            _add_openinference(span, attributes, failed, trace)
        elif _MLFLOW_KIND in attributes:
            format = MLFLOW
            _add_mlflow(span, attributes, failed, trace)
        elif not _VERCEL_KEYS.isdisjoint(attributes):
            format = VERCEL
            _add_vercel(span, attributes, failed, trace)
        else:
            _add_genai(span, attributes, objects(first(logged, "events", "span_events"), "events"), failed, trace)
        if trace.models and trace.models[-1].span is span and _is_the_heads_reply(attributes):
            trace.by_head.add(span.id)
        if not trace.tools or trace.tools[-1].span is not span:
            outer.append((span.start, attributes))
    outer.sort(key=lambda entry: entry[0])
    if not (trace.tools or trace.models):
        keys = (key for _, attributes in outer for key in attributes if "tool" in key.lower())
        trace.unread += [f"spans with the attribute {key[:60]!r}" for key in islice(keys, 1)]
    run = trace.run("", {"attributes": outer[0][1] if outer else {}, "spans": [entry[1] for entry in outer]}, format)
    inputs = (first(attributes, *_INPUTS) for _, attributes in outer)
    run.request = run.request or first_request(map(messages_in, inputs))
    yield run


def _is_the_heads_reply(attributes: dict[str, Any]) -> bool:
    """A mark in the prompt is that of an earlier reply."""
    return names_a_head(*(value for key, value in attributes.items() if not _ABOUT_THE_PROMPT.search(key)))


def _attributes(span: dict[str, Any]) -> dict[str, Any]:
    attributes = _plain(first(span, "attributes", "span_attributes"))
    for column, value in span.items():
        if column.startswith("attributes.") and value is not None:
            attributes |= _plain({column.removeprefix("attributes."): value})
    if as_text(span.get("span_kind")) in _INFERENCE_KINDS:
        attributes.setdefault(_INFERENCE_KIND, span["span_kind"])
    return attributes


def _add_genai(
    span: Span, attributes: dict[str, Any], events: list[dict[str, Any]], failed: bool, trace: Trace
) -> None:
    """Read `gen_ai.*` attributes in their current form, in the older indexed one, and as span events."""
    prompt, reply = _messages_in_events(events, attributes)
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool" or attributes.get("traceloop.span.kind") == "tool":
        name = first(attributes, "gen_ai.tool.name", "traceloop.entity.name") or span.name.removeprefix("execute_tool ")
        arguments = first(attributes, "gen_ai.tool.call.arguments", "tool_arguments", "traceloop.entity.input")
        result = first(attributes, "gen_ai.tool.call.result", "tool_response", "traceloop.entity.output")
        if not name.startswith("(merged"):  # ADK adds such a span over calls that ran side by side.
            trace.tools.append(ToolSpan(span, name, attributes.get("gen_ai.tool.call.id"), arguments, result, failed))
    elif operation in _NOT_MODELS:
        attributes.setdefault("gen_ai.input.messages", prompt or None)
    else:
        prompt = messages_in(attributes.get("gen_ai.input.messages") or _spread(attributes, "prompt", "user")) or prompt
        reply = (
            answer_in(attributes.get("gen_ai.output.messages") or _spread(attributes, "completion", "assistant"))
            or reply
        )
        if system := attributes.get("gen_ai.system_instructions"):
            prompt = [{"role": "system", "parts": parsed(system)}, *prompt]
        if prompt or reply or operation == "chat":
            tools = tools_in(attributes.get("gen_ai.tool.definitions") or _indexed(attributes, "llm.request.functions"))
            trace.models.append(ModelSpan(span, prompt, reply, tools, _usage(span, attributes)))


def _spread(attributes: dict[str, Any], side: str, role: str) -> Any:
    messages = _indexed(attributes, f"gen_ai.{side}")
    if not isinstance(messages, list):
        return messages
    return [
        {"role": role, "content": None, **message} if isinstance(message, dict) else message for message in messages
    ]


def _messages_in_events(events: list[dict[str, Any]], attributes: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """An event is one message, or holds the attributes that a span would, and then adds them to the span's."""
    prompt, reply = [], []
    for event in events:
        name = as_text(first(event, "name", "event_name"))
        fields = _plain(event.get("attributes"))
        body = parsed(event.get("body") or fields.get("gen_ai.event.content"))
        fields |= body if isinstance(body, dict) else {}
        role = name.removeprefix("gen_ai.").removesuffix(".message")
        if name == "gen_ai.choice":
            message = parsed(fields.get("message"))
            message = message if isinstance(message, dict) else {"content": message}
            reply.append({"tool_calls": fields.get("tool_calls"), **message, "role": "assistant"})
        elif role in ROLES and name.endswith(".message"):
            content = parsed(fields.get("content"))
            prompt.append(
                {**fields, "role": role, "content": content if isinstance(content, list) else fields.get("content")}
            )
        elif name.startswith("gen_ai."):
            attributes |= fields
    return prompt, reply[:1]


def _usage(span: Span, attributes: dict[str, Any]) -> Usage | None:
    counts = {
        "prompt": first(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "completion": first(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "cache_read": first(attributes, "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    }
    return usage_of(counts, seconds_of(span), first(attributes, "gen_ai.usage.cost", "operation.cost"))


def _add_openinference(span: Span, attributes: dict[str, Any], failed: bool, trace: Trace) -> None:
    kind = as_text(attributes[_INFERENCE_KIND]).upper()
    given, output = attributes.get("input.value"), attributes.get("output.value")
    if kind == "TOOL":
        name = attributes.get("tool.name") or span.name
        trace.tools.append(ToolSpan(span, name, first(attributes, "tool.id", "tool_call.id"), given, output, failed))
    elif kind == "LLM":
        prompt = messages_in(_indexed(attributes, "llm.input_messages") or given)
        reply = answer_in(_indexed(attributes, "llm.output_messages") or output)
        schemas = [dig(tool, "tool", "json_schema") for tool in listed(_indexed(attributes, "llm.tools"), "llm.tools")]
        counts = {
            "prompt": attributes.get("llm.token_count.prompt"),
            "completion": attributes.get("llm.token_count.completion"),
            "cache_read": attributes.get("llm.token_count.prompt_details.cache_read"),
        }
        usage = usage_of(counts, seconds_of(span), attributes.get("llm.cost.total"))
        tools = tools_in(schemas or dig(attributes, "llm.invocation_parameters", "tools"))
        trace.models.append(ModelSpan(span, prompt, reply, tools, usage))


def _add_vercel(span: Span, attributes: dict[str, Any], failed: bool, trace: Trace) -> None:
    """Read the AI SDK's `ai.*` attributes. The span of a whole `generateText` has `ai.prompt` alone, and is no call."""
    if name := attributes.get("ai.toolCall.name"):
        arguments = first(attributes, "ai.toolCall.args", "ai.toolCall.input")
        result = first(attributes, "ai.toolCall.result", "ai.toolCall.output")
        trace.tools.append(ToolSpan(span, name, attributes.get("ai.toolCall.id"), arguments, result, failed))
    elif "ai.prompt.messages" in attributes or span.name.endswith((".doGenerate", ".doStream")):
        text, calls = (
            first(attributes, "ai.response.text", "ai.response.object"),
            attributes.get("ai.response.toolCalls"),
        )
        reply = [{"role": "assistant", "content": as_text(text), "tool_calls": calls}] if text or calls else []
        counts = {name.removeprefix("ai.usage."): count for name, count in attributes.items() if "ai.usage." in name}
        prompt, tools = messages_in(attributes.get("ai.prompt.messages")), tools_in(attributes.get("ai.prompt.tools"))
        trace.models.append(ModelSpan(span, prompt, reply, tools, usage_of(counts, seconds_of(span))))


def _add_mlflow(span: Span, attributes: dict[str, Any], failed: bool, trace: Trace) -> None:
    """Read MLflow's attributes, each of which is JSON inside a text."""
    kind = parsed(attributes[_MLFLOW_KIND])
    given, output = parsed(attributes.get("mlflow.spanInputs")), parsed(attributes.get("mlflow.spanOutputs"))
    if kind == "TOOL":
        trace.tools.append(ToolSpan(span, span.name, dig(output, "tool_call_id"), given, output, failed))
    elif kind in ("CHAT_MODEL", "LLM"):
        tools = attributes.get("mlflow.chat.tools") or (tools_of(given) if isinstance(given, dict) else None)
        tokens = attributes.get("mlflow.chat.tokenUsage")
        names = {"prompt": "input_tokens", "completion": "output_tokens", "cache_read": "cache_read_input_tokens"}
        counts = {ours: dig(tokens, theirs) for ours, theirs in names.items()} if tokens else dig(output, "usage")
        usage = usage_of(counts, seconds_of(span), dig(attributes.get("mlflow.llm.cost"), "total_cost"))
        trace.models.append(ModelSpan(span, messages_in(given), answer_in(output), tools_in(tools), usage))


def _plain(attributes: Any) -> dict[str, Any]:
    """Give the attributes by their dotted names."""
    attributes = parsed(attributes)
    if isinstance(attributes, list):
        return {pair["key"]: _untyped(pair.get("value")) for pair in attributes}
    return dict(_flattened(attributes or {}, ""))


def _indexed(attributes: dict[str, Any], name: str) -> Any:
    """Give the list that is spread over `name.0.…`, `name.1.…`, or else the value of `name` itself."""
    prefix = name + "."
    spread = {key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}
    entries = _nested(spread) if spread else None
    return entries if isinstance(entries, list) else _nested(parsed(attributes.get(name)))


def _flattened(attributes: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in attributes.items():
        if isinstance(value, dict) and prefix + key in _NAMESPACES:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _untyped(value: Any) -> Any:
    if not (isinstance(value, dict) and value):
        return value or None
    kind, inner = next(iter(value.items()))
    if kind in ("arrayValue", "array_value"):
        return [_untyped(entry) for entry in inner.get("values", ())]
    return _plain(inner.get("values")) if kind in ("kvlistValue", "kvlist_value") else inner


def _nested(value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    tree: dict[str, Any] = {}
    branches: dict[str, dict[str, Any]] = {}
    for key, inner in value.items():
        head, dot, rest = key.partition(".")
        if dot:
            branches.setdefault(head, {})[rest] = inner
        elif inner is not None:
            tree[key] = inner if isinstance(inner, str) else _nested(inner)
    for head, branch in branches.items():
        tree[head] = _nested(branch)
    return [tree[index] for index in sorted(tree, key=int)] if tree and all(map(str.isdecimal, tree)) else tree
