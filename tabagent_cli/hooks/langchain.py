"""Middleware for LangChain's `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, get_args

from tabagent_cli.filtering import Tool
from tabagent_cli.hooks.hook import HeadOrPath, Hook, needing
from tabagent_cli.traces.values import as_text, dig

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
    from langchain_core.messages import AIMessage
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool


class ToolFilterMiddleware(Hook, AgentMiddleware):
    """Hides the tools that a conversation will not need. One instance serves all conversations."""

    def __init__(self, head: HeadOrPath, *, name: str = "ToolFilterMiddleware", **settings: Any) -> None:
        super().__init__(head, **settings)
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        return handler(self._trimmed(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(await asyncio.to_thread(self._trimmed, request))

    def _trimmed(self, request: ModelRequest) -> ModelRequest:
        tools = request.tools
        # Other middleware may pass on only the latest messages, which would change the list at every call.
        messages = request.state.get("messages") or request.messages
        thinking = request.model_settings.get("thinking") or getattr(request.model, "thinking", None)
        # Hiding the tool that carries Anthropic's marker would switch off the caching of all tools.
        marked = [tool.name for tool in tools if isinstance(tool, BaseTool) and _extra(tool, "cache_control")]
        selection = self.select(
            list(map(_tool, tools)),
            messages,
            request.model,
            reserved=_output_tools(request.response_format),
            forced=_texts_in(request.tool_choice) + marked,
            locked=any(map(_has_thinking, request.messages)),
            grow=dig(thinking, "type") in (None, "disabled"),
            prompt_size=len(request.system_prompt or ""),
        )
        return request.override(tools=[tools[place] for place in selection.kept])


def _tool(tool: BaseTool | dict[str, Any]) -> Tool:
    if not isinstance(tool, BaseTool) or _extra(tool, "defer_loading"):
        return Tool(None)
    try:
        definition = convert_to_openai_tool(tool)
        return Tool(tool.name, len(as_text(definition))) if definition["type"] == "function" else Tool(None)
    except Exception:  # Another provider's model may still know what to do with it.
        return Tool(None)


def _extra(tool: BaseTool, key: str) -> Any:
    return dig(getattr(tool, "extras", None), key)


def _texts_in(choice: Any) -> list[str]:
    """Each provider nests the names of a `tool_choice` in its own way, and a text that names no tool does no harm."""
    if isinstance(choice, dict | list | tuple):
        return [text for part in (choice.values() if isinstance(choice, dict) else choice) for text in _texts_in(part)]
    return [choice] if isinstance(choice, str) else []


def _has_thinking(message: Any) -> bool:
    blocks = message.content if isinstance(message, AIMessage) and isinstance(message.content, list) else []
    kinds = [block.get("type") for block in blocks if isinstance(block, dict)]
    if "reasoning" in kinds:  # LangChain's own name for such a block.
        return message.response_metadata.get("model_provider") == "anthropic"
    return "thinking" in kinds or "redacted_thinking" in kinds


def _output_tools(response_format: Any) -> int:
    """The most tools that LangChain appends for structured output."""
    if response_format is None or isinstance(response_format, ProviderStrategy):
        return 0
    if isinstance(response_format, ToolStrategy):
        return len(response_format.schema_specs)
    return len(get_args(getattr(response_format, "schema", response_format))) or 1
