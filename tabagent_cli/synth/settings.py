"""What a user may choose about synthesis."""

from typing import Literal

from pydantic import Field

from tabagent_cli.llm.settings import LlmSettings
from tabagent_cli.reading import Settings
from tabagent_cli.synth.rules import MAX_VARIANTS

SynthKind = Literal["none", "rules", "recompute", "swap", "allocation", "llm", "cold-start", "name-dropout", "auto"]


class SynthSettings(Settings):
    kind: SynthKind = "rules"
    variants: int = Field(default=2, ge=1, le=MAX_VARIANTS)
    """Paraphrases of each real decision; with allocation, their mean."""
    rows: int = Field(default=10, ge=1, le=50)
    """Decisions to ask an LLM for, for each candidate."""


class Synthesis(Settings):
    """The keys of a config that synthesis reads."""

    synth: SynthSettings = SynthSettings()
    llm: LlmSettings = LlmSettings()
