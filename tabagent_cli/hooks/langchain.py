"""Middleware for LangChain's `create_agent`. A search and its result stay in the agent's messages, like any call."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

from tabagent_cli.filtering import REMEMBERED_CALLS, SEARCH_TOOL, Provider, Selection, Tool
from tabagent_cli.hooks.hook import HeadOrPath, Hook, needing, provider_of
from tabagent_cli.traces.messages import ANTHROPIC, CHAT
from tabagent_cli.traces.values import as_text, dig

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

STATE_KEY = "tabagent"
"""In a reply's `response_metadata`: the filter's state, for a conversation that began while hiding was paused."""


class ToolFilterMiddleware(Hook, AgentMiddleware):
    """Shows the model a short list of tools, and answers its searches. One instance serves all conversations."""

    def __init__(self, head: HeadOrPath, *, name: str = "ToolFilterMiddleware", **settings: Any) -> None:
        super().__init__(head, **settings)
        self._name = name
        self._paused: OrderedDict[int, Any] = OrderedDict()
        """The same states by the hash of their replies, for callers who keep only a message's content."""

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        trimmed, selection = self._trimmed(request)
        return self._answered(handler(trimmed), request, selection)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        trimmed, selection = await asyncio.to_thread(self._trimmed, request)
        return await asyncio.to_thread(self._answered, await handler(trimmed), request, selection)

    def _trimmed(self, request: ModelRequest) -> tuple[ModelRequest, Selection]:
        tools, (caching, search, grow) = request.tools, _provider(request)
        messages, forced = _history(request), _texts_in(request.tool_choice)
        replies = [message for message in messages if isinstance(message, AIMessage) and search == "append"]
        states = (it.response_metadata.get(STATE_KEY) or self._paused.get(_key(messages, it)) for it in replies[::-1])
        selection = self.select(
            [*map(_tool, tools), *[Tool(None)] * _output_tools(request.response_format)],
            messages,
            search=search,
            caching=caching,
            grow=grow,
            forced=forced,
            prompt_size=len(request.system_prompt or ""),
            previous=next(filter(None, states), None),
            keeps_state=not replies,
        )
        if selection.search and search == "append":
            plain = {*selection.first, *(place for place, tool in enumerate(tools) if _name(tool) in forced)}
            sent = [tool if place in plain else _deferred(tool) for place, tool in enumerate(tools)]
        else:
            sent = [tools[place] for place in selection.kept if place < len(tools)]
        search_tool = [{"type": "function", "function": SEARCH_TOOL}] * selection.search
        return request.override(tools=[*sent, *search_tool]), selection

    def _answered(self, response: ModelResponse, request: ModelRequest, selection: Selection) -> ModelResponse:
        """Add the result of each search. LangChain then runs the reply's other calls, or asks the model again."""
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        if selection.reason == "paused" and _provider(request).search == "append":
            # Claude's thinking is bound to its tools, so this conversation must not begin to defer them later.
            for reply in replies:
                reply.response_metadata[STATE_KEY] = self._paused[_key(_history(request), reply)] = selection.state
            if len(self._paused) > REMEMBERED_CALLS:
                self._paused.popitem(last=False)
        calls, results = [call for reply in replies for call in reply.tool_calls if selection.search], []
        for call in (call for call in calls if call["name"] == SEARCH_TOOL["name"]):
            found, content, selection = self.filter.find_tools(call["args"].get("query"), selection)
            references: list[Any] = [{"type": "tool_reference", "tool_name": _name(request.tools[at])} for at in found]
            is_deferred = found and _provider(request).search == "append"
            results.append(
                ToolMessage(references if is_deferred else content, tool_call_id=call["id"], name=call["name"])
            )
        return replace(response, result=[*response.result, *results]) if results else response


def _history(request: ModelRequest) -> Sequence[BaseMessage]:
    """Other middleware may pass on only the latest messages, which would change the list at every call."""
    return request.state.get("messages") or request.messages


def _key(history: Sequence[BaseMessage], reply: AIMessage) -> int:
    return hash((history[0].text if history else "", as_text(reply.content)))


def _provider(request: ModelRequest) -> Provider:
    thinking = request.model_settings.get("thinking") or getattr(request.model, "thinking", None)
    api = ANTHROPIC if getattr(request.model, "_llm_type", "") == "anthropic-chat" else CHAT
    provider = provider_of(request.model, dig(thinking, "type") not in (None, "disabled"), api)
    # Only a search can load a deferred tool here: LangChain has no message that adds one.
    return provider._replace(grow=False) if provider.search == "append" else provider


def _tool(tool: BaseTool | dict[str, Any]) -> Tool:
    """A tool that bears Anthropic's cache marker is kept, since hiding it would switch off the caching of all tools."""
    if not isinstance(tool, BaseTool):
        return Tool(None, deferred=bool(dig(tool, "defer_loading")))
    try:
        definition = convert_to_openai_tool(tool)
    except Exception:  # Another provider's model may still know what to do with it.
        return Tool(None)
    extras = tool.extras or {}
    is_plain = definition["type"] == "function" and extras.keys().isdisjoint(
        ("cache_control", "provider_tool_definition")
    )
    return Tool(
        tool.name if is_plain else None, len(as_text(definition)), tool.description, bool(extras.get("defer_loading"))
    )


def _name(tool: BaseTool | dict[str, Any]) -> str | None:
    return getattr(tool, "name", None)


def _deferred(tool: Any) -> BaseTool:
    return tool.model_copy(update={"extras": {**(tool.extras or {}), "defer_loading": True}})


def _texts_in(choice: Any) -> list[str]:
    """Each provider nests the names of a `tool_choice` in its own way, and a text that names no tool does no harm."""
    if isinstance(choice, dict | list | tuple):
        return [text for part in (choice.values() if isinstance(choice, dict) else choice) for text in _texts_in(part)]
    return [choice] if isinstance(choice, str) else []


def _output_tools(response_format: Any) -> int:
    """Give the most tools that LangChain appends for structured output."""
    if response_format is None or isinstance(response_format, ProviderStrategy):
        return 0
    if isinstance(response_format, ToolStrategy):
        return len(response_format.schema_specs)
    return len(get_args(getattr(response_format, "schema", response_format))) or 1
