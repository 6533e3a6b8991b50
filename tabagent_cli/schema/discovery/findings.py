"""What a discovery gives: a card, and why each proposed feature is in it or not.

A discovery as a folder: the card, and the verdicts on each proposed feature.
"""

from pathlib import Path
from typing import Literal

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.folders import FolderFormat, current_file
from tabagent_cli.base.reading import Settings, read_json, read_yaml, validate
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.card_files import card_yaml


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


CARD, VERDICTS = "card.yaml", "verdicts.json"
DISCOVERY_FORMAT = FolderFormat("discovered card", 1, (CARD, VERDICTS), editable=True)


def discovery_files(discovery: Discovery) -> dict[str, bytes]:
    return {CARD: card_yaml(discovery.card), VERDICTS: discovery.model_dump_json(indent=2).encode() + b"\n"}


def card_file(path: Path) -> Path:
    """`path` is a card, or a folder of `schema discover` or `onboard`."""
    return current_file(path, CARD) if path.is_dir() else path


def stored_card(path: Path) -> Card:
    return validate(Card, read_yaml(card_file(path)), card_file(path))


def stored_discovery(path: Path) -> Discovery | None:
    """Nothing for a card alone."""
    verdicts = current_file(path, VERDICTS)
    return validate(Discovery, read_json(verdicts), verdicts) if verdicts.is_file() else None
