"""Why a head ranked as it did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tabagent_cli.head.catalog import MATCHES
from tabagent_cli.head.features import Knowledge
from tabagent_cli.head.logistic import Linear
from tabagent_cli.head.memory import PROFILES
from tabagent_cli.head.sparse import Floats, Mask, Vectors

NEAREST = 5
FAMILIES = {
    "schema": (*MATCHES, "unseen-match"),
    "state": ("ridge", "vote", *PROFILES),
    "dependency": ("prior", "lookalikes", "seen", "fresh", "used", "used-last"),
}


@dataclass(frozen=True)
class Explanation:
    families: dict[str, dict[str, float]]
    """For each id of the answer, the log-odds that each family gives it above the mean candidate on offer."""
    nearest: dict[str, float]
    """The ids of the most similar training decisions, nearest first, with their similarities."""


def explain(
    knowledge: Knowledge,
    examples: Sequence[str],
    encoded: tuple[Vectors, Vectors | None],
    features: Floats,
    offered: Mask,
    models: Mapping[str, tuple[int, Linear]],
) -> Explanation:
    """`models` has, for each id to explain, its column in `features` and the weights that scored it."""
    layout = knowledge.layout
    above_mean = features - features[:, offered].mean(axis=1, keepdims=True)
    members = {
        family: layout.named([*names, f"{family} value", f"{family} evidence"]) for family, names in FAMILIES.items()
    }
    families = {
        name: {family: float((model.weights * above_mean[:, column])[mask].sum()) for family, mask in members.items()}
        for name, (column, model) in models.items()
    }
    memory, texts = knowledge.memory, encoded[0].split(len(knowledge.text_features))
    shard = memory.shards[memory.shard_of(texts)[0] if len(memory.shards) > 1 else 0]
    similar = shard.similarities(texts, encoded[1])[0][0, : len(shard.decisions)]
    nearest = np.argsort(-similar, kind="stable")[: min(NEAREST, np.count_nonzero(similar > 0))]
    return Explanation(families, {examples[shard.decisions[place]]: float(similar[place]) for place in nearest})
