"""The filter's settings.

What the filter is given, and what it answers.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import Field

from tabagent_cli.filtering.cost import Prices


class FilterSettings(Prices):
    max_tools: int | None = Field(default=None, ge=1)
    """The most that the head may choose at once. Without it, the head's calibration decides."""
    always_include: tuple[str, ...] = ()
    aliases: dict[str, str] = Field(default_factory=dict)
    """From the name that a tool is offered under to the name that the head was trained on."""
    tool_limit: int | None = Field(default=128, ge=1)
    policy: Literal["grow", "frozen", "rerank", "all"] = "grow"
    time_budget: float | None = Field(default=0.25, gt=0)
    """Seconds for catching up with a conversation that this process has not seen."""
    weigh_cost: bool = True
    """Whether to leave a request alone where trimming is expected to cost more than it saves."""
    shared_cache: float = Field(default=0.5, ge=0, le=1)
    """The chance that other conversations keep the start of a prompt cached: 1 for a busy agent, 0 for a quiet one."""


class Tool(NamedTuple):
    name: str | None
    """None for a provider's tool or one of an unrecognised shape, which is always kept."""
    size: int = 0
    """The characters of its definition, or 0 if not known."""


@dataclass(slots=True)
class Selection:
    kept: list[int]
    """Positions among the offered tools, in their order."""
    reason: str
    """`trimmed`, `grown` or `limit` if tools are hidden. Otherwise why not: `few_tools`, `no_user_text`,
    `unfamiliar`, `low_confidence`, `all_needed`, `no_saving`, `timeout` or `error`."""
    hidden: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """Offered, but not in the head's catalog."""
    scores: dict[str, float] = field(default_factory=dict)
    """For each known tool, the highest probability that it had when the list was chosen or grew."""
    saved_tokens: int = 0
    """The estimated size of the hidden definitions."""
    saving: float = 0.0
    """The estimated USD saved on this call under prompt caching. Below zero where a new list misses the cache."""
