"""TabSynth: more training decisions, made from the real ones or from the catalog."""

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.synth.settings import SynthSettings
from tabagent_cli.synth.variants import cold_start, source_id, synthesize

__all__ = ["source_id", "synthesize", "with_synthesis"]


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
