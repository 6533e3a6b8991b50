"""OpenTelemetry spans in any envelope: OTLP, Tempo's batches, flat lists and Phoenix's tables.

The attributes follow one of two conventions, which `genai` and `openinference` read.
"""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.formats import genai, openinference
from tabagent_cli.traces.formats.attributes import plain
from tabagent_cli.traces.messages import messages_in
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.spans import Trace, first_request
from tabagent_cli.traces.values import as_text, dig, first, moment, objects

_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SPAN_KEYS = frozenset({*_ENVELOPES, "attributes", "span_attributes", "context.trace_id"})


def recognises(record: dict[str, Any]) -> bool:
    if _SPAN_KEYS.isdisjoint(record):
        return False
    return isinstance(first(record, *_ENVELOPES), list) or _id(record, "trace") is not None


def read(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    resources = objects(first(record, *_ENVELOPES), "resourceSpans")
    scopes = [scope for resource in resources for scope in objects(first(resource, *_SCOPES), "scopeSpans")]
    spans = [span for scope in scopes for span in objects(scope.get("spans"), "spans")]
    for span in [record] if record.keys().isdisjoint(_ENVELOPES) else spans:
        yield Piece(_assemble, as_text(_id(span, "trace")), span)


def _id(span: dict[str, Any], of: str) -> Any:
    return first(span, f"{of}Id", f"{of}_id", f"context.{of}_id", f"{of}ID") or dig(span, "context", f"{of}_id")


def _assemble(spans: Iterator[Any]) -> Iterator[Run]:
    trace = Trace()
    format = genai.FORMAT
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
        if openinference.KIND in attributes:
            format = openinference.FORMAT
            openinference.add(span, attributes, failed, trace)
        else:
            genai.add(span, attributes, objects(first(logged, "events", "span_events"), "events"), failed, trace)
        if not trace.tools or trace.tools[-1].span is not span:
            outer.append((span.start, attributes))
    outer.sort(key=lambda entry: entry[0])
    run = trace.run("", {"attributes": outer[0][1] if outer else {}, "spans": [entry[1] for entry in outer]}, format)
    inputs = (first(attributes, "input.value", "gen_ai.input.messages") for _, attributes in outer)
    run.request = run.request or first_request(map(messages_in, inputs))
    yield run


def _attributes(span: dict[str, Any]) -> dict[str, Any]:
    attributes = plain(first(span, "attributes", "span_attributes"))
    for column, value in span.items():
        if column.startswith("attributes.") and value is not None:
            attributes |= plain({column.removeprefix("attributes."): value})
    if as_text(span.get("span_kind")) in openinference.KINDS:
        attributes.setdefault(openinference.KIND, span["span_kind"])
    return attributes
