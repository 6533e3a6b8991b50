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


class ToolFilterMiddleware(Hook, AgentMiddleware):
    """Shows the model a short list of tools, and answers its searches. One instance serves all conversations."""

    def __init__(self, head: HeadOrPath, *, name: str = "ToolFilterMiddleware", **settings: Any) -> None:
        super().__init__(head, **settings)
        self._name = name
        self._states: OrderedDict[int, dict[str, Any]] = OrderedDict()
        """What `_keep_state` wrote into replies, for callers who keep only a message's content."""

    @property
    def name(self) -> str:
        return self._name

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        trimmed, selection, plain = self._trimmed(request)
        return self._answered(handler(trimmed), request, selection, plain)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        trimmed, selection, plain = await asyncio.to_thread(self._trimmed, request)
        return await asyncio.to_thread(self._answered, await handler(trimmed), request, selection, plain)

    def _trimmed(self, request: ModelRequest) -> tuple[ModelRequest, Selection, list[str | None] | None]:
        """Give the request to send, its selection, and for a model that can defer tools the names of the plain ones."""
        tools, (caching, search, grow) = request.tools, _provider(request)
        messages, forced = _history(request), _texts_in(request.tool_choice)
        state = self._state_in(messages) if search == "append" else None
        selection = self.select(
            [*map(_tool, tools), *[Tool(None)] * _output_tools(request.response_format)],
            messages,
            search=search,
            caching=caching,
            grow=grow,
            forced=forced,
            prompt_size=len(request.system_prompt or ""),
            previous=state,
            keeps_state=not any(isinstance(message, AIMessage) for message in messages),
        )
        plain, sent = None, [tools[place] for place in selection.kept if place < len(tools)]
        if search == "append":
            first = (_name(tools[place]) for place in selection.first if place < len(tools) and selection.search)
            plain = state["plain"] if state else list(first)
            stays = {*plain, *forced}
            sent = [_deferred(tool) if selection.search and _name(tool) not in stays else tool for tool in tools]
        search_tool = [{"type": "function", "function": SEARCH_TOOL}] * selection.search
        return request.override(tools=[*sent, *search_tool]), selection, plain

    def _answered(
        self, response: ModelResponse, request: ModelRequest, selection: Selection, plain: list[str | None] | None
    ) -> ModelResponse:
        """Add the result of each search. LangChain then runs the reply's other calls, or asks the model again."""
        replies, results = [message for message in response.result if isinstance(message, AIMessage)], []
        for reply in replies if plain is not None else ():
            self._keep_state(_history(request), reply, (selection.state or {}) | {"plain": plain})
        calls = [call for reply in replies for call in reply.tool_calls if selection.search]
        for call in (call for call in calls if call["name"] == SEARCH_TOOL["name"]):
            found, content, selection = self.filter.find_tools(call["args"].get("query"), selection)
            references: list[Any] = [{"type": "tool_reference", "tool_name": _name(request.tools[at])} for at in found]
            is_deferred = found and plain is not None
            results.append(
                ToolMessage(references if is_deferred else content, tool_call_id=call["id"], name=call["name"])
            )
        return replace(response, result=[*response.result, *results]) if results else response

    def _keep_state(self, history: Sequence[BaseMessage], reply: AIMessage, state: dict[str, Any]) -> None:
        """Claude's thinking is bound to its tools, so neither a pause, a failure nor a new head may change them."""
        reply.response_metadata[self.name] = self._states[_key(history, reply)] = state
        if len(self._states) > REMEMBERED_CALLS:
            self._states.popitem(last=False)

    def _state_in(self, history: Sequence[BaseMessage]) -> dict[str, Any] | None:
        replies = (message for message in reversed(history) if isinstance(message, AIMessage))
        states = (reply.response_metadata.get(self.name) or self._states.get(_key(history, reply)) for reply in replies)
        return next(filter(None, states), None)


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


def _deferred(tool: Any) -> Any:
    if not isinstance(tool, BaseTool):
        return tool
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
