"""A discovery as a folder: the card, and the verdicts on each proposed feature."""

from pathlib import Path

from tabagent_cli.discovery.findings import Discovery
from tabagent_cli.folders import FolderFormat, current_file
from tabagent_cli.reading import read_json, read_yaml, validate
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.card_files import card_yaml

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
