"""Train a head on a decision set, or load a saved one, and let it decide."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabagent_cli.base.errors import TabAgentError

if TYPE_CHECKING:
    from tabagent_cli.head.head import Head

__all__ = ["TabAgentError", "load", "train"]


def train(
    decision_set: str | os.PathLike, kind: str | None = None, card: str | os.PathLike | None = None, **settings: Any
) -> "Head":
    """Train on the decision set in a folder, with the features in a card's file or else with every field.

    The settings are learner, encoder, coverage, risk and seed.
    """
    from tabagent_cli.base.reading import validate
    from tabagent_cli.head.settings import HeadSettings
    from tabagent_cli.head.training import train_head, training_inputs

    chosen = validate(HeadSettings, settings, "settings")
    with training_inputs(Path(decision_set), kind, None if card is None else Path(card)) as (decisions, features):
        return train_head(decisions, chosen, features)


def load(head: str | os.PathLike) -> "Head":
    """Load the head that `tabagent train` or `Head.save` stored in a folder."""
    from tabagent_cli.head.head import load_head

    return load_head(Path(head))
