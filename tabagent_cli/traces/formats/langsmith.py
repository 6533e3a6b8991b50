"""LangSmith's records, each of which is a span: whole, nested in `child_runs`, or split into a post and a patch."""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import answer_in, messages_in, reply_in
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.spans import ModelSpan, ToolSpan, Trace, first_request, seconds_of
from tabagent_cli.traces.tools import tools_in
from tabagent_cli.traces.values import as_text, dig, first, judged, moment, objects, usage_of


def recognises(record: dict[str, Any]) -> bool:
    return "run_type" in record or "dotted_order" in record or (record.get("operation") == "patch" and "id" in record)


def read(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    """Without a trace id a span joins its parent, and a patch its post."""
    span_id = as_text(first(record, "id", "run_id")) or source.place
    key = as_text(first(record, "trace_id", "parent_run_id")) or span_id
    for child in objects(record.pop("child_runs", None), "child_runs"):
        child_id = first(child, "id", "run_id") or f"{span_id}/{id(child)}"
        yield from read({**child, "id": child_id, "parent_run_id": span_id, "trace_id": key}, source)
    yield Piece(_assemble, key, {**record, "id": span_id}, aliases=() if record.get("trace_id") else [span_id])


def _assemble(lines: Iterator[Any]) -> Iterator[Run]:
    by_id: dict[str, dict[str, Any]] = {}
    for line in lines:
        record = by_id.setdefault(line["id"], {})
        extra = {**(record.get("extra") or {}), **(line.get("extra") or {})}
        record.update({key: value for key, value in line.items() if value not in (None, {})}, extra=extra)
    records = sorted(by_id.values(), key=lambda record: record.get("dotted_order") or "")
    trace = Trace()
    for record in records:
        _add(record, trace)
    root = next((record for record in records if record.get("parent_run_id") not in by_id), records[0])
    scores = {
        name: dig(stats, "avg") if isinstance(stats, dict) else stats
        for name, stats in (root.get("feedback_stats") or {}).items()
    }
    request = "" if root.get("run_type") == "tool" else first_request([messages_in(root.get("inputs"))])
    yield judged(trace.run(request, root, "langsmith"), scores)


def _add(record: dict[str, Any], trace: Trace) -> None:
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
