"""A model provider for the OpenAI Agents SDK. It wraps the model, because only the model is given the history."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from tabagent_cli.filtering import SEARCH_TOOL, Tool
from tabagent_cli.filtering.cost import added_up
from tabagent_cli.hooks.hook import HeadOrPath, Hook, needing, provider_of
from tabagent_cli.traces.values import dig, parsed

with needing("agents"):
    from agents import FunctionTool, Model, ModelProvider, ModelResponse, ModelSettings, MultiProvider, Usage

# The last would make the runner wait for a report that the wrapped model files under its own identity.
_NOT_DELEGATED = ("get_response", "stream_response", "_reports_dispatch")
_GET_RESPONSE = inspect.signature(Model.get_response)


async def _never_run(context: Any, arguments: str) -> str:
    raise AssertionError("the hook answers a search before the runner sees it")


_SEARCH = FunctionTool(SEARCH_TOOL["name"], SEARCH_TOOL["description"], SEARCH_TOOL["parameters"], _never_run)


class ToolFilterProvider(Hook, ModelProvider):
    """Gives the models of `provider`, by default the SDK's own, each with a short list of tools and a search."""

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
        turn = await asyncio.to_thread(_Turn, self._hook, self._wrapped, _GET_RESPONSE.bind(self, *arguments, **named))
        spent = Usage()
        while True:
            response = await self._wrapped.get_response(*turn.call.args[1:], **turn.call.kwargs)
            spent.add(response.usage)
            if not await asyncio.to_thread(turn.answer_searches, response.output):
                return replace(response, usage=spent) if turn.searches else response

    async def stream_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        """Pass on text as it arrives. From a reply's first call on, hold events back: it may be a search."""
        turn = await asyncio.to_thread(_Turn, self._hook, self._wrapped, _GET_RESPONSE.bind(self, *arguments, **named))
        spent: dict[str, Any] = {}
        while True:
            held: list[Any] = []
            stream: Any = self._wrapped.stream_response(*turn.call.args[1:], **turn.call.kwargs)
            async with aclosing(stream) as events:
                async for event in events:
                    is_call = getattr(getattr(event, "item", None), "type", "") == "function_call"
                    if held or event.type == "response.completed" or (is_call and turn.selection.search):
                        held.append(event)
                    elif not (turn.searches and event.type in ("response.created", "response.in_progress")):
                        yield event
            response = next((event.response for event in held if event.type == "response.completed"), None)
            if response and response.usage:
                spent = added_up(spent, response.usage.model_dump())
                response.usage = response.usage.model_validate(spent) if turn.searches else response.usage
            if not (response and await asyncio.to_thread(turn.answer_searches, response.output)):
                break
        for event in held:
            yield event


class _Turn:
    """One call of the runner, which takes one more call of the model for each reply that searches."""

    def __init__(self, hook: Hook, model: Model, call: inspect.BoundArguments) -> None:
        self._hook, self.call, self.searches = hook, call, 0
        given = call.arguments
        self._tools, settings = given["tools"], given["model_settings"]
        self._items = (
            [{"role": "user", "content": given["input"]}] if isinstance(given["input"], str) else given["input"]
        )
        offer = [*map(_tool, self._tools), *[Tool(None)] * len(given["handoffs"])]
        forced = [settings.tool_choice] if isinstance(settings.tool_choice, str) else []
        if given.get("previous_response_id") or given.get("conversation_id"):
            hook.last = self.selection = replace(hook.select(offer, [], forced=forced), reason="no_history")
        else:
            rules = provider_of(model, _asks_for_thinking(settings))._asdict()
            size = len(given["system_instructions"] or "")
            self.selection = hook.select(offer, self._items, forced=forced, prompt_size=size, **rules)
        self._offer_selection()

    def answer_searches(self, output: Sequence[Any]) -> bool:
        """If a reply searches, put it and its results into the next call, and say so."""
        calls = [item for item in output if item.type == "function_call"]
        if not (self.selection.search and any(map(_is_search, calls))):
            return False
        self.searches += 1
        self._items = [*self._items, *(item.model_dump(exclude_unset=True) for item in output)]
        for call in calls:
            result = "Not run. Call it again if you still need it."  # The runner never sees this reply.
            if _is_search(call):
                query = dig(parsed(call.arguments), "query")
                _, result, self.selection = self._hook.filter.find_tools(query, self.selection)
            self._items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        self._hook.filter.remember(self.selection)
        self._hook.last, self.call.arguments["input"] = self.selection, self._items
        self._offer_selection()
        return True

    def _offer_selection(self) -> None:
        kept = [self._tools[place] for place in self.selection.kept if place < len(self._tools)]
        self.call.arguments["tools"] = [*kept, *[_SEARCH] * self.selection.search]


def _tool(tool: Any) -> Tool:
    if not isinstance(tool, FunctionTool):
        return Tool(None)
    description = tool.description or ""
    size = len(tool.name) + len(description) + len(json.dumps(tool.params_json_schema, default=str))
    return Tool(tool.qualified_name, size, description, tool.defer_loading)


def _is_search(call: Any) -> bool:
    return call.name == _SEARCH.name and not getattr(call, "namespace", None)


def _asks_for_thinking(settings: ModelSettings) -> bool:
    extras = (settings.extra_args, settings.extra_body)
    return bool(settings.reasoning) or any(
        dig(extra, key) for extra in extras for key in ("thinking", "reasoning_effort")
    )
