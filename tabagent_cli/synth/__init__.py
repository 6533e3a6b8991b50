"""TabSynth: more training decisions, made from the real ones or from the catalog."""

from typing import Literal

from pydantic import Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.base.reading import Settings
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.synth.variants import MAX_VARIANTS, cold_start, source_id, synthesize

__all__ = ["SynthKind", "SynthSettings", "source_id", "synthesize", "with_synthesis"]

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


def with_synthesis(decision_set: DecisionSet, settings: SynthSettings, llm: LlmSettings) -> DecisionSet:
    """Return the set with the synthetic decisions of the kind that the settings name."""
    match settings.kind:
        case "none":
            return decision_set
        case "auto":
            raise TabAgentError("auto picks by validation, so it belongs to training: use tabagent train --synth auto")
        case "llm":
            from tabagent_cli.synth.llm import LlmSynthesis

            return LlmSynthesis(decision_set, settings.rows, llm).run()
        case "cold-start":
            return cold_start(decision_set)
    return synthesize(decision_set, settings.variants, settings.kind)
