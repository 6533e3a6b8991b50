"""The exports of two tracing platforms.

LangSmith's records are each a span: whole, nested in `child_runs`, or split into a post and a patch. Langfuse's traces
come as the download from its interface, in the API's form, or as a flat export of observations.
"""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import answer_in, messages_in, reply_in
from tabagent_cli.traces.reader import Found, Piece, Source
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.spans import COMMON_KINDS, ModelSpan, ToolSpan, Trace, first_request, seconds_of
from tabagent_cli.traces.tools import tools_in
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

_LANGFUSE_KINDS = {"GENERATION", "SPAN", "EVENT", *COMMON_KINDS}


def is_langsmith(record: dict[str, Any]) -> bool:
    return "run_type" in record or "dotted_order" in record or (record.get("operation") == "patch" and "id" in record)


def read_langsmith(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    """Without a trace id a span joins its parent, and a patch its post."""
    span_id = as_text(first(record, "id", "run_id")) or source.place
    key = as_text(first(record, "trace_id", "parent_run_id")) or span_id
    for child in objects(record.pop("child_runs", None), "child_runs"):
        child_id = first(child, "id", "run_id") or f"{span_id}/{id(child)}"
        yield from read_langsmith({**child, "id": child_id, "parent_run_id": span_id, "trace_id": key}, source)
    yield Piece(
        _assemble_langsmith, key, {**record, "id": span_id}, aliases=() if record.get("trace_id") else [span_id]
    )


def _assemble_langsmith(lines: Iterator[Any]) -> Iterator[Run]:
    by_id: dict[str, dict[str, Any]] = {}
    for line in lines:
        record = by_id.setdefault(line["id"], {})
        extra = {**(record.get("extra") or {}), **(line.get("extra") or {})}
        record.update({key: value for key, value in line.items() if value not in (None, {})}, extra=extra)
    records = sorted(by_id.values(), key=lambda record: record.get("dotted_order") or "")
    trace = Trace()
    for record in records:
        _add_langsmith_span(record, trace)
    root = next((record for record in records if record.get("parent_run_id") not in by_id), records[0])
    scores = {
        name: dig(stats, "avg") if isinstance(stats, dict) else stats
        for name, stats in (root.get("feedback_stats") or {}).items()
    }
    request = "" if root.get("run_type") == "tool" else first_request([messages_in(root.get("inputs"))])
    yield judged(trace.run(request, root, "langsmith"), scores, "feedback_stats.{key}.avg")


def _add_langsmith_span(record: dict[str, Any], trace: Trace) -> None:
    times = moment(record.get("start_time")), moment(record.get("end_time"))
    span = trace.span(record["id"], record.get("parent_run_id"), record.get("name"), *times)
    inputs, outputs = record.get("inputs"), record.get("outputs")
    kind = as_text(record.get("run_type")).lower()
    if kind == "tool":
        result = dig(outputs, "output") or outputs or record.get("error")
        call_id = dig(result, "tool_call_id") or dig(result, "kwargs", "tool_call_id")
        trace.tools.append(ToolSpan(span, span.name, call_id, inputs, result, bool(record.get("error"))))
    elif kind in ("llm", "chat_model"):
        parameters = dig(record, "extra", "invocation_params")
        tools = tools_in(dig(parameters, "tools") or dig(parameters, "functions") or dig(inputs, "tools"))
        counts = dig(outputs, "llm_output", "token_usage") or dig(outputs, "usage_metadata") or dig(outputs, "usage")
        reply = reply_in(outputs) or answer_in(dig(outputs, "output"))
        counts = counts or (reply and dig(reply[0], "kwargs", "usage_metadata")) or record
        usage = usage_of(counts, seconds_of(span), record.get("total_cost"))
        trace.models.append(ModelSpan(span, messages_in(inputs), reply, tools, usage))
        if names_a_head(outputs):
            trace.by_head.add(span.id)


def is_langfuse(record: dict[str, Any]) -> bool:
    if "observations" in record:
        return "trace" in record or "id" in record
    if "trace" in record:
        return dig(record, "trace", "observations") is not None
    return ("traceId" in record or "trace_id" in record) and as_text(record.get("type")) in _LANGFUSE_KINDS


def read_langfuse(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if "observations" not in record and "trace" not in record:
        yield Piece(_assemble_langfuse, as_text(first(record, "traceId", "trace_id")), record)
        return
    fields = parsed(record.get("trace")) or record
    observations = listed(record.get("observations") or fields.get("observations"), "observations")
    # The API's list of traces gives only the ids of their observations.
    yield _langfuse_run(
        {**fields, **record, "trace": fields}, [entry for entry in observations if isinstance(entry, dict)]
    )


def _assemble_langfuse(observations: Iterator[Any]) -> Iterator[Run]:
    gathered = list(observations)
    yield _langfuse_run({"observations": gathered}, gathered)


def _langfuse_run(record: dict[str, Any], observations: list[dict[str, Any]]) -> Run:
    trace = Trace()
    for observation in observations:
        _add_observation(observation, trace)
    scores = {dig(score, "name"): dig(score, "value") for score in listed(record.get("scores"), "scores")}
    run = trace.run(first_request([messages_in(record.get("input"))]), record, "langfuse")
    return judged(run, scores, "scores[?name == '{name}'] | [0].value")


def _add_observation(observation: dict[str, Any], trace: Trace) -> None:
    times = moment(first(observation, "startTime", "start_time")), moment(first(observation, "endTime", "end_time"))
    parent = first(observation, "parentObservationId", "parent_observation_id")
    span = trace.span(observation.get("id"), parent, observation.get("name"), *times)
    given, output = parsed(observation.get("input")), observation.get("output")
    attributes = dig(observation, "metadata", "attributes")
    if observation.get("type") == "TOOL":
        name = dig(attributes, "gen_ai.tool.name") or span.name.removeprefix("running tool: ").removeprefix(
            "execute_tool "
        )
        call_id = dig(attributes, "gen_ai.tool.call.id") or dig(output, "tool_call_id")
        trace.tools.append(ToolSpan(span, name, call_id, given, output, observation.get("level") == "ERROR"))
    elif observation.get("type") == "GENERATION":
        messages = messages_in(given)
        posing = [message["content"] for message in messages if _is_definition(message)]
        tools = dig(given, "tools") or dig(given, "functions") or posing or dig(observation, "metadata", "tools")
        tools = tools or dig(attributes, "model_request_parameters") or dig(attributes, "gen_ai.tool.definitions")
        cost = first(observation, "totalCost", "calculatedTotalCost", "total_cost") or dig(
            observation, "costDetails", "total"
        )
        usage = usage_of(
            parsed(first(observation, "usageDetails", "usage_details", "usage")), seconds_of(span), cost or None
        )
        prompt = [message for message in messages if not _is_definition(message)]
        trace.models.append(ModelSpan(span, prompt, answer_in(output), tools_in(tools), usage))
        model = first(observation, "model", "providedModelName", "provided_model_name")
        if names_a_head(output, model, dig(attributes, "gen_ai.response.model"), dig(attributes, "gen_ai.response.id")):
            trace.by_head.add(span.id)


def _is_definition(message: Any) -> bool:
    """The LangChain integration appends the tools on offer to the prompt, as messages of the role `tool`."""
    content = dig(message, "content") if dig(message, "role") == "tool" and "tool_call_id" not in message else None
    return isinstance(content, dict) and ("function" in content or "input_schema" in content)
