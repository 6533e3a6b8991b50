"""What a user may choose about a head. The defaults are meant for all data."""

from typing import Annotated, Literal

from pydantic import Field

from tabagent_cli.base.reading import Settings

Seed = Annotated[int, Field(ge=0, lt=2**31)]
Ingredient = Literal[
    "characters",
    "embedding",
    "other-fields",
    "history",
    "description-match",
    "name-match",
    "centring",
    "ridge",
    "descriptions-as-examples",
    "vote",
    "profile",
    "prior",
    "lookalikes",
    "seen",
]


class HeadSettings(Settings):
    learner: Literal["linear", "lightgbm", "xgboost", "catboost"] = "linear"
    encoder: str = "static"
    """`static`, or a sentence-transformers model by its name on the hub or its folder."""
    coverage: float = Field(default=0.95, gt=0, lt=1)
    """The probability that a shortlist holds every needed candidate."""
    risk: float = Field(default=0.1, gt=0, lt=1)
    """The share of wrong top choices to allow among the decisions that are not deferred."""
    seed: Seed = 0
    without: tuple[Ingredient, ...] = ()
    """Ingredients to leave out, for an ablation."""
