"""What LLM calls cost under each provider's caching. The filter, `replay` and `onboard` all bill by this module.

A prompt is the tools, then the system prompt, then the messages. A provider reads the longest start of it that an
earlier call has sent from its cache, at a lower price. A change to the tools therefore bills the whole prompt again.
"""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from tabagent_cli.base.reading import Settings
from tabagent_cli.traces.messages import ANTHROPIC, RESPONSES, text_of
from tabagent_cli.traces.run import ClientText, Event, ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.values import as_text, dig

CHARACTERS_PER_TOKEN = 4
TOOL_TOKENS, PROMPT_TOKENS, REPLY_TOKENS, TURN_TOKENS = 150, 2000, 50, 500
"""Assumed for a tool's definition, a system prompt, a reply, and a reply with its answer, where nothing says more."""
SHARED_WINDOW = 20
"""A shared cache is taken to hold the starts of prompts for this many conversations."""

_CLAUDE_MIN_TOKENS = {r"opus-4[-.][56]\b|haiku-4[-.]5": 4096, r"haiku-3|3[-.](5-)?haiku": 2048, "": 1024}
_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_CLAUDE = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d\d?))?(?!\d)")

Search = Literal["resend", "append"]
"""How a found tool reaches the model: in the request's list of tools, or further down, which keeps the cache."""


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


class Caching(NamedTuple):
    """How the provider caches a conversation's prompts. The defaults are OpenAI's."""

    enabled: bool = True
    min_tokens: int = 1024
    """A shorter start of a prompt is not cached."""
    write_factor: float = 1.0
    """What a token costs when it enters the cache, as a multiple of the input price."""
    warmth: float | None = None
    """The chance that other conversations keep the full tools and the system prompt cached. None if not known."""

    def bill(self, prices: Prices, prompt: float, known: float, reply: float = 0) -> float:
        """Price one call in USD. An earlier call has sent the first `known` of its `prompt` tokens."""
        if not self.enabled or prompt < self.min_tokens:
            return call_bill(prices, prompt, 0, reply)
        return call_bill(prices, prompt, known if known >= self.min_tokens else 0, reply, self.write_factor)


def caching_of(model: str, marker: Any = None) -> Caching:
    """Give the rules for a model. `marker` is a `cache_control` of the request, which Claude needs to cache."""
    model = model.lower()
    if "claude" in model:
        least = next(tokens for pattern, tokens in _CLAUDE_MIN_TOKENS.items() if re.search(pattern, model))
        return Caching(bool(marker), least, 2.0 if dig(marker, "ttl") == "1h" else 1.25)
    return Caching(write_factor=1.25 if _version(_GPT, model) >= (5, 6) else 1.0)


class Provider(NamedTuple):
    """What an API and a model allow the filter. The fields are the arguments of `ToolFilter.select`."""

    caching: Caching
    search: Search | None
    grow: bool

    @classmethod
    def of(cls, api: str, model: str, marker: Any = None, thinks: bool = False) -> Self:
        """`api` is a dialect of `traces.messages`, and `thinks` says that the request asks for thinking."""
        caching, model = caching_of(model, marker), model.lower()
        if "claude" not in model:
            return cls(caching, "append" if api == RESPONSES and _version(_GPT, model) >= (4, 1) else "resend", True)
        version = _version(_CLAUDE, model)
        if api == ANTHROPIC and version >= (4, 5):
            return cls(caching, "append", bool(re.search("opus|fable|mythos", model)) and version >= (4, 8))
        # A thinking block binds the tools before it, and newer models think without being asked.
        can_resend = not thinks and ("claude-3" in model or (4, 0) <= version < (4, 5))
        return cls(caching, "resend" if can_resend else None, can_resend)


def _version(family: re.Pattern[str], model: str) -> tuple[int, int]:
    found = family.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def call_bill(prices: Prices, prompt: float, cached: float, reply: float = 0, write_factor: float = 1.0) -> float:
    """Price one call in USD, from its tokens. `cached` is a part of `prompt`."""
    uncached = (prompt - cached) * write_factor
    return (uncached * prices.input_price + cached * prices.cached_price + reply * prices.output_price) / 1e6


def added_up(earlier: Any, later: Any) -> Any:
    """Add two usages, count by count."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {key: added_up(earlier.get(key), later.get(key)) for key in earlier | later}
    if type(earlier) in (int, float, list) and type(later) in (int, float, list):
        return earlier + later
    return earlier if later is None else later


class Forecast(NamedTuple):
    """The expected cost in USD of the calls that serve one request, for any size of their list of tools."""

    prices: Prices
    caching: Caching
    calls: float
    rest: float
    """The tokens of the first of these prompts, apart from the tools."""
    resends: bool
    """Whether a tool that is added later changes the prompt's start."""

    def of_calls(self, tools: float, known: float = 0) -> float:
        """Price all the calls, if each has `tools` tokens of tools and the first finds `known` tokens cached."""
        later = self._typical_prompt(tools)
        first = self.caching.bill(self.prices, tools + self.rest, known)
        return first + (self.calls - 1) * self.caching.bill(self.prices, later, later - TURN_TOKENS)

    def of_search(self, tools: float, found: float) -> float:
        """Price one search: one more call, and `found` more tokens of tools in half of the others."""
        prompt = self._typical_prompt(tools)
        again = self.caching.bill(self.prices, prompt + found, 0 if self.resends else prompt, REPLY_TOKENS)
        return again + found * self.of_token(self.calls / 2, is_new=False)

    def of_token(self, calls: float, is_new: bool = True) -> float:
        """Price one more token of tools in this many calls, of which the first writes it to the cache if it is new."""
        if not self.caching.enabled:
            return call_bill(self.prices, calls, 0)
        return call_bill(self.prices, calls, calls - is_new, 0, self.caching.write_factor)

    def _typical_prompt(self, tools: float) -> float:
        return tools + self.rest + TURN_TOKENS * self.calls / 2


def text_in(event: Event) -> str:
    """Give the text that an event adds to the prompt."""
    if isinstance(event, ToolResult):
        return text_of(event.content)
    if isinstance(event, ToolCall):
        return event.said + event.name + as_text(event.arguments)
    if isinstance(event, ModelStep):
        return as_text(event.output)
    if isinstance(event, UserText):
        return event.sent or event.text
    return event.sent if isinstance(event, ClientText) else ""
