"""The files that a head is trained from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabagent_cli.decisions import DecisionSet, read_set
from tabagent_cli.decisions.decision_set import kind_named
from tabagent_cli.errors import naming
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.card_files import read_card


@contextmanager
def training_inputs(folder: Path, kind: str | None, card: Path | None) -> Iterator[tuple[DecisionSet, Card | None]]:
    """An error in training names the files."""
    decisions = read_set(folder, kind_named(kind))
    features = read_card(card, decisions) if card else None
    with naming(f"{folder} with {card}" if card else folder):
        yield decisions, features
