"""What a user may choose about synthesis."""

from typing import Literal

from pydantic import Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import Settings

MAX_VARIANTS = 12
"""There are four paraphrase rules, each in three wordings."""
SynthKind = Literal["none", "rules", "recompute", "swap", "allocation", "llm", "cold-start", "auto"]


class SynthSettings(Settings):
    kind: SynthKind = "rules"
    variants: int = Field(default=2, ge=1, le=MAX_VARIANTS)
    """Paraphrases of each real decision; with allocation, their mean."""
    rows: int = Field(default=10, ge=1, le=50)
    """Decisions to ask an LLM for, for each candidate."""

    def branches_read(self) -> list[str]:
        """Name the branches of the settings tree that this kind reads, and refuse a changed key that it ignores."""
        is_read = {"variants": self.kind not in ("none", "cold-start", "llm"), "rows": self.kind == "llm"}
        for key in self.model_dump(exclude={"kind"}, exclude_defaults=True):
            if not is_read[key]:
                raise TabAgentError(f"synth.{key}: has no effect when the kind of synthesis is {self.kind}")
        return ["synth", "llm"] if self.kind == "llm" else ["synth"]
