"""Events as masked Chat messages: the only form in which the proxy writes a conversation anywhere."""

from collections.abc import Iterable
from typing import Any

from tabagent_cli.masking import mask_start, mask_value
from tabagent_cli.serving.proxy.store import digest
from tabagent_cli.traces.messages import text_of
from tabagent_cli.traces.run import Event, ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.values import as_text


def masked_messages(events: Iterable[Event], length: int) -> list[dict[str, Any]]:
    """Each text is cut to `length`. A tool's name stays as it is, since a head has to find the tool by it."""
    messages: list[dict[str, Any]] = []
    for event in events:
        match event:
            case UserText():
                messages.append({"role": "user", "content": mask_start(event.text, length)})
            case ModelStep():
                messages.append({"role": "assistant", "content": _masked_text(event.output, length)})
            case ToolResult():
                content = mask_start(text_of(event.content), length)
                messages.append({"role": "tool", "name": event.name, "content": content, "is_error": event.is_error})
            case ToolCall():
                if not (event.parallel and messages and "tool_calls" in messages[-1]):
                    messages.append({"role": "assistant", "tool_calls": []})
                function = {"name": event.name, "arguments": _masked_text(event.arguments, length)}
                messages[-1]["tool_calls"].append({"id": alias(event.id), "function": function})
    return messages


def alias(name: Any) -> str | None:
    """For an id, which masking would take for a key, and which can fetch a stored conversation."""
    return digest(name)[:8].hex() if name else None


def _masked_text(value: Any, length: int) -> str:
    text = as_text(value)
    return as_text(mask_value(value)) if len(text) <= length else mask_start(text, length)
