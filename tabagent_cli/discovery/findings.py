"""What a discovery gives: a card, and why each proposed feature is in it or not."""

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


class Discovery(Settings):
    card: Card
    proposals: tuple[Proposal, ...]
