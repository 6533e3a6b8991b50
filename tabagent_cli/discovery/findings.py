"""What a discovery gives: a card, and why each proposed feature is in it or not."""

from typing import Literal

from tabagent_cli.errors import TabAgentError, suggestion
from tabagent_cli.reading import Settings
from tabagent_cli.schema.card import Card, Feature


class Verdict(Settings):
    judge: str
    passed: bool
    score: float | None = None
    confidence: float | None = None
    reason: str = ""


class Proposal(Settings):
    feature: Feature
    kept: bool
    verdicts: tuple[Verdict, ...] = ()

    @property
    def is_refused(self) -> bool:
        return any(verdict.judge == "guard" and not verdict.passed for verdict in self.verdicts)


class Discovery(Settings):
    version: Literal[1] = 1
    card: Card
    proposals: tuple[Proposal, ...]
    by: str = "measurement"
    """Or the name of the LLM."""
    notes: tuple[str, ...] = ()

    def proposal_named(self, name: str) -> Proposal:
        by_name = {proposal.feature.name: proposal for proposal in self.proposals}
        if name not in by_name:
            raise TabAgentError(f"no feature named {name!r} was proposed{suggestion(name, by_name)}")
        return by_name[name]
