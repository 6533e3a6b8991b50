"""Langfuse's traces: the download from its interface, the API's form, or a flat export of observations."""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import answer_in, messages_in
from tabagent_cli.traces.reader import Found, Piece, Source
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.spans import ModelSpan, ToolSpan, Trace, first_request, seconds_of
from tabagent_cli.traces.tools import tools_in
from tabagent_cli.traces.values import as_text, dig, first, judged, listed, moment, parsed, usage_of

_KINDS = {"GENERATION", "SPAN", "EVENT", "TOOL", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"}


def recognises(record: dict[str, Any]) -> bool:
    if "observations" in record:
        return "trace" in record or "id" in record
    if "trace" in record:
        return dig(record, "trace", "observations") is not None
    return ("traceId" in record or "trace_id" in record) and as_text(record.get("type")) in _KINDS


def read(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if "observations" not in record and "trace" not in record:
        yield Piece(_assemble, as_text(first(record, "traceId", "trace_id")), record)
        return
    fields = parsed(record.get("trace")) or record
    observations = listed(record.get("observations") or fields.get("observations"), "observations")
    # The API's list of traces gives only the ids of their observations.
    yield _run_of({**fields, **record, "trace": fields}, [entry for entry in observations if isinstance(entry, dict)])


def _assemble(observations: Iterator[Any]) -> Iterator[Run]:
    gathered = list(observations)
    yield _run_of({"observations": gathered}, gathered)


def _run_of(record: dict[str, Any], observations: list[dict[str, Any]]) -> Run:
    trace = Trace()
    for observation in observations:
        _add(observation, trace)
    scores = {dig(score, "name"): dig(score, "value") for score in listed(record.get("scores"), "scores")}
    return judged(trace.run(first_request([messages_in(record.get("input"))]), record, "langfuse"), scores)


def _add(observation: dict[str, Any], trace: Trace) -> None:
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
        if not given and not output:
            trace.unread.append("model calls whose 'input' and 'output' are empty")
        prompt = [message for message in messages if not _is_definition(message)]
        trace.models.append(ModelSpan(span, prompt, answer_in(output), tools_in(tools), usage))


def _is_definition(message: Any) -> bool:
    """The LangChain integration appends the tools on offer to the prompt, as messages of the role `tool`."""
    content = dig(message, "content") if dig(message, "role") == "tool" and "tool_call_id" not in message else None
    return isinstance(content, dict) and ("function" in content or "input_schema" in content)
