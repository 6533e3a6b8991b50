"""OpenTelemetry's `gen_ai.*` attributes, in their current form, the older indexed one, and as span events."""

from typing import Any

from tabagent_cli.traces.formats.attributes import indexed, plain
from tabagent_cli.traces.messages import ROLES, answer_in, messages_in
from tabagent_cli.traces.run import Usage
from tabagent_cli.traces.spans import ModelSpan, Span, ToolSpan, Trace, seconds_of
from tabagent_cli.traces.tools import tools_in
from tabagent_cli.traces.values import as_text, first, parsed, usage_of

FORMAT = "otel-genai"
# An agent's span repeats the messages of the model's spans inside it. Those can have any vendor's operation name.
_NOT_MODELS = ("invoke_agent", "create_agent", "invoke_workflow", "execute_event_loop_cycle", "embeddings")


def add(span: Span, attributes: dict[str, Any], events: list[dict[str, Any]], failed: bool, trace: Trace) -> None:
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
        if prompt or reply:
            tools = tools_in(attributes.get("gen_ai.tool.definitions") or indexed(attributes, "llm.request.functions"))
            trace.models.append(ModelSpan(span, prompt, reply, tools, _usage(span, attributes)))


def _spread(attributes: dict[str, Any], side: str, role: str) -> Any:
    messages = indexed(attributes, f"gen_ai.{side}")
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
        fields = plain(event.get("attributes"))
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
