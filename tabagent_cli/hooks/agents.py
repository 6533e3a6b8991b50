"""A model provider for the OpenAI Agents SDK. It wraps the model, because only the model is given the history."""

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from tabagent_cli.filtering import Tool
from tabagent_cli.hooks.hook import HeadOrPath, Hook, is_claude, needing
from tabagent_cli.traces.values import dig

with needing("agents"):
    from agents import FunctionTool, Model, ModelProvider, ModelResponse, ModelSettings, MultiProvider

# The last would make the runner wait for a report that the wrapped model files under its own identity.
_NOT_DELEGATED = ("get_response", "stream_response", "_reports_dispatch")
_GET_RESPONSE = inspect.signature(Model.get_response)


class ToolFilterProvider(Hook, ModelProvider):
    """Gives the models of `provider`, by default the SDK's own, each hiding the tools that a run will not need."""

    def __init__(self, head: HeadOrPath, provider: ModelProvider | None = None, **settings: Any) -> None:
        super().__init__(head, **settings)
        self._provider = provider or MultiProvider()

    def get_model(self, model_name: str | None) -> Model:
        return self.wrap(self._provider.get_model(model_name))

    def wrap(self, model: Model) -> Model:
        """For an agent whose `model` is an object. The SDK asks no provider about those."""
        return _FilteredModel(self, model)

    async def aclose(self) -> None:
        await self._provider.aclose()


class _FilteredModel(Model):
    def __init__(self, hook: Hook, model: Model) -> None:
        self._hook, self._wrapped = hook, model
        # Otherwise the base class would answer for the wrapped model: its default settings, its advice on retries.
        for name, member in vars(Model).items():
            if callable(member) and not name.startswith("__") and name not in _NOT_DELEGATED:
                setattr(self, name, getattr(model, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    async def get_response(self, *arguments: Any, **named: Any) -> ModelResponse:
        call = _GET_RESPONSE.bind(self, *arguments, **named)
        await asyncio.to_thread(self._trim, call.arguments)
        return await self._wrapped.get_response(*call.args[1:], **call.kwargs)

    async def stream_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        call = _GET_RESPONSE.bind(self, *arguments, **named)
        await asyncio.to_thread(self._trim, call.arguments)
        events = self._wrapped.stream_response(*call.args[1:], **call.kwargs)
        try:
            async for event in events:
                yield event
        finally:
            if isinstance(events, AsyncGenerator):
                await events.aclose()

    def _trim(self, call: dict[str, Any]) -> None:
        tools, settings = call["tools"], call["model_settings"]
        items = [call["input"]] if isinstance(call["input"], str) else call["input"]
        may_think = is_claude(self._wrapped)
        selection = self._hook.select(
            list(map(_tool, tools)),
            None if call.get("previous_response_id") or call.get("conversation_id") else items,
            self._wrapped,
            reserved=len(call["handoffs"]),
            forced=[settings.tool_choice] if isinstance(settings.tool_choice, str) else [],
            locked=may_think and any(isinstance(item, dict) and item.get("type") == "reasoning" for item in items),
            grow=not (may_think and _asks_for_thinking(settings)),
            prompt_size=len(call["system_instructions"] or ""),
        )
        call["tools"] = [tools[place] for place in selection.kept]


def _tool(tool: Any) -> Tool:
    if not isinstance(tool, FunctionTool) or tool.defer_loading or tool.qualified_name != tool.name:
        return Tool(None)
    return Tool(
        tool.name, len(tool.name) + len(tool.description or "") + len(json.dumps(tool.params_json_schema, default=str))
    )


def _asks_for_thinking(settings: ModelSettings) -> bool:
    extras = (settings.extra_args, settings.extra_body)
    return bool(settings.reasoning) or any(
        dig(extra, key) for extra in extras for key in ("thinking", "reasoning_effort")
    )
