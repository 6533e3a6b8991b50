"""OpenInference's attributes, which Phoenix and Arize write."""

from typing import Any

from tabagent_cli.traces.formats.attributes import indexed
from tabagent_cli.traces.messages import answer_in, messages_in
from tabagent_cli.traces.spans import ModelSpan, Span, ToolSpan, Trace, seconds_of
from tabagent_cli.traces.tools import tools_in
from tabagent_cli.traces.values import as_text, dig, first, listed, usage_of

FORMAT = "openinference"
KIND = "openinference.span.kind"
KINDS = ("LLM", "TOOL", "AGENT", "CHAIN", "RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR")


def add(span: Span, attributes: dict[str, Any], failed: bool, trace: Trace) -> None:
    kind = as_text(attributes[KIND]).upper()
    given, output = attributes.get("input.value"), attributes.get("output.value")
    if kind == "TOOL":
        name = attributes.get("tool.name") or span.name
        trace.tools.append(ToolSpan(span, name, first(attributes, "tool.id", "tool_call.id"), given, output, failed))
    elif kind == "LLM":
        prompt = messages_in(indexed(attributes, "llm.input_messages") or given)
        reply = answer_in(indexed(attributes, "llm.output_messages") or output)
        schemas = [dig(tool, "tool", "json_schema") for tool in listed(indexed(attributes, "llm.tools"), "llm.tools")]
        counts = {
            "prompt": attributes.get("llm.token_count.prompt"),
            "completion": attributes.get("llm.token_count.completion"),
            "cache_read": attributes.get("llm.token_count.prompt_details.cache_read"),
        }
        usage = usage_of(counts, seconds_of(span), attributes.get("llm.cost.total"))
        tools = tools_in(schemas or dig(attributes, "llm.invocation_parameters", "tools"))
        trace.models.append(ModelSpan(span, prompt, reply, tools, usage))
