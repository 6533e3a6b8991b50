"""TabSynth: more training decisions, made from the real ones or from the catalog."""

from tabagent_cli.synth.marks import source_id
from tabagent_cli.synth.settings import MAX_VARIANTS, paraphrase
from tabagent_cli.synth.variants import synthesize

__all__ = ["MAX_VARIANTS", "paraphrase", "source_id", "synthesize"]
