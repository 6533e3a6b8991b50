"""The settings of the methods in `registry.py`, and which of them run by default."""

from tabagent_cli.base.llm_settings import LlmSettings
from tabagent_cli.base.reading import Settings
from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.baselines.settings import (
    CrossEncoderSettings,
    DsrSettings,
    FewShotSettings,
    LookupSettings,
    SlmSettings,
)
from tabagent_cli.evaluation.registry import ORACLE
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.schema.card import Card, DiscoverySettings
from tabagent_cli.synth.settings import SynthSettings


class MethodSettings(Settings):
    """The keys of a config that methods read."""

    head: HeadSettings = HeadSettings()
    card: Card | None = None
    """What `tabagent` and `tabagent-synth` read in every fold. By default, each field that varies."""
    discovery: DiscoverySettings = DiscoverySettings()
    synth: SynthSettings = SynthSettings()
    paper_card: Card | None = None
    """The card of the paper's recipe, where the paper gives one."""
    dsr: DsrSettings = DsrSettings()
    cross_encoder: CrossEncoderSettings = CrossEncoderSettings()
    slm: SlmSettings = SlmSettings()
    few_shot: FewShotSettings = FewShotSettings()
    llm: LlmSettings = LlmSettings()
    lookup: LookupSettings = LookupSettings()


def default_methods(kind: Kind) -> tuple[str, ...]:
    if kind is Kind.POLICY:
        return "tabagent", "best-fixed", "chance", ORACLE
    return "tabagent", "bm25", "popularity", "chance"
