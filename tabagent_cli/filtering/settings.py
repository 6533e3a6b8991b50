"""The filter's settings."""

from typing import Literal

from pydantic import Field

from tabagent_cli.reading import Settings


class FilterSettings(Settings):
    max_tools: int | None = Field(None, ge=1)
    """The most that the head may choose at once. Without it, the head's coverage decides."""
    always_include: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    """From the name that a tool is offered under to the name that the head was trained on."""
    tool_limit: int | None = Field(128, ge=1)
    policy: Literal["grow", "frozen", "rerank", "all"] = "grow"
    time_budget: float | None = Field(0.25, gt=0)
    """Seconds for catching up with a conversation that this process has not seen."""
