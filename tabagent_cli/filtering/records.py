"""What the filter is given, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple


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
