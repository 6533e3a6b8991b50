"""What a user may choose about a head. The defaults are meant for all data."""

import os
from typing import Annotated, Literal

from pydantic import Field

from tabagent_cli.base.reading import Settings

AUTO = "auto"
ENCODER_VARIABLE = "TABAGENT_ENCODER"

Seed = Annotated[int, Field(ge=0, lt=2**31)]
Ingredient = Literal[
    "characters",
    "embedding",
    "other-fields",
    "history",
    "description-match",
    "name-match",
    "tokens",
    "centring",
    "ridge",
    "related",
    "descriptions-as-examples",
    "vote",
    "profile",
    "prior",
    "lookalikes",
    "seen",  # Only heads of versions 1 and 2 have it.
]


class HeadSettings(Settings):
    learner: Literal["linear", "lightgbm", "xgboost", "catboost"] = "linear"
    encoder: str = Field(default_factory=lambda: os.environ.get(ENCODER_VARIABLE) or AUTO)
    """`minilm`, `multilingual`, `auto` for whichever of the two suits the requests, `labse`, `static` for no
    transformer, or any sentence-transformers model by its name on the hub or its folder."""
    coverage: float = Field(default=0.95, gt=0, lt=1)
    """The probability that a shortlist holds every needed candidate."""
    risk: float = Field(default=0.1, gt=0, lt=1)
    """The share of wrong top choices to allow among the decisions that are not deferred."""
    unfamiliar: float = Field(default=0.02, ge=0, lt=1)
    """The share of requests like those in training that may count as unfamiliar. More catches more that are not."""
    seed: Seed = 0
    without: tuple[Ingredient, ...] = ()
    """Ingredients to leave out, for an ablation."""
