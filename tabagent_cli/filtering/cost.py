"""What calls cost under prompt caching. The filter, `replay` and `onboard` all bill by this."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

from pydantic import Field, model_validator

from tabagent_cli.base.reading import Settings
from tabagent_cli.traces.messages import text_of
from tabagent_cli.traces.run import Event, ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.values import as_text

if TYPE_CHECKING:
    from tabagent_cli.filtering.settings import FilterSettings, Tool

CHARACTERS_PER_TOKEN = 4
TOOL_TOKENS, PROMPT_TOKENS, REPLY_TOKENS = 150, 2000, 50
"""For a tool's definition, a system prompt and a reply whose size is not known."""
SHARED_WINDOW = 20
"""With a shared cache, the start of a prompt stays cached for this many conversations."""


class Prices(Settings):
    """An LLM's prices, in USD per million tokens."""

    input_price: float = Field(default=2.5, gt=0, le=1e9)
    cached_price: float = Field(default=0.25, ge=0)
    output_price: float = Field(default=10.0, ge=0, le=1e9)

    @model_validator(mode="after")
    def _caching_is_no_dearer(self) -> Self:
        if self.cached_price > self.input_price:
            raise ValueError(f"the cached price, {self.cached_price:g}, is above the input price, {self.input_price:g}")
        return self


class Sent(NamedTuple):
    """One call, in tokens."""

    tools: Hashable
    """Equal for equal lists of tools."""
    prompt: float
    new: float
    """The part of the prompt that no earlier call has sent."""
    reply: float


def call_bill(prices: Prices, prompt: float, cached: float, reply: float = 0) -> float:
    """In USD, for one call. `cached` is a part of `prompt`."""
    return ((prompt - cached) * prices.input_price + cached * prices.cached_price + reply * prices.output_price) / 1e6


def conversation_bill(prices: Prices, calls: Iterable[Sent], cached_tools: Hashable = None) -> float:
    """Tools open the prompt, so the cache holds only while their list stays the same.

    `cached_tools` is the list that other conversations have left in the cache, with the system prompt after it.
    """
    total = 0.0
    for call in calls:
        total += call_bill(prices, call.prompt, call.prompt - call.new if call.tools == cached_tools else 0, call.reply)
        cached_tools = call.tools
    return total


def tool_tokens(tool: "Tool") -> float:
    return tool.size / CHARACTERS_PER_TOKEN or TOOL_TOKENS


def expected_saving(prices: "FilterSettings", hidden: float, start: float, calls: float, recurrence: float) -> float:
    """Of hiding these tokens from a conversation whose prompt then starts with `start` tokens of tools and system text.

    A cold cache holds nothing. A shared one holds the full list, and this one if it recurs.
    """
    cached = start * (1 - (1 - recurrence) ** SHARED_WINDOW)
    shared = call_bill(prices, hidden + start, hidden + start) - call_bill(prices, start, cached)
    first = prices.shared_cache * shared + (1 - prices.shared_cache) * call_bill(prices, hidden, 0)
    return first + (calls - 1) * call_bill(prices, hidden, hidden)


def text_in(event: Event) -> str:
    """What an event adds to the prompt."""
    if isinstance(event, ToolResult):
        return text_of(event.content)
    if isinstance(event, ToolCall):
        return event.name + as_text(event.arguments)
    if isinstance(event, ModelStep):
        return as_text(event.output)
    return event.text if isinstance(event, UserText) else ""
