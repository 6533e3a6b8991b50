"""Name the features, compute them as an array of queries by features by candidates, and explain a score by them.

Training and deciding share `assemble`, so the learner sees the same features in both.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tabagent_cli.decisions import Kind, Query
from tabagent_cli.head.computed import Computed
from tabagent_cli.head.memory import PROFILES, Memory, NeighbourScores, Profiles, StateSpace, state_vectors
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.space import MATCHES, Catalog, Reader, TextSpace
from tabagent_cli.head.sparse import Floats, Mask, Vectors, constant
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import state_record

NEAREST = 5

_LEAST_VARIANCE, _ONE = constant(1e-4), constant(1)


class Trait(NamedTuple):
    family: str
    ingredients: tuple[Ingredient, ...] = ()
    """Leaving out any of these leaves out the feature."""
    either_sign: bool = False
    """Other features are evidence for a candidate, and must not get a negative weight: by a fluke in a small set, or
    because leaving a group out lowers the scores of exactly the candidates that it chose."""


FAMILIES = ("schema", "state", "dependency")
FEATURES = {
    "description-words": Trait("schema", ("description-match",)),
    "description-embedding": Trait("schema", ("description-match",)),
    "name-words": Trait("schema", ("name-match",)),
    "name-coverage": Trait("schema", ("name-match",)),
    "unseen-match": Trait("schema", ("description-match", "name-match", "seen")),
    "ridge": Trait("state", ("ridge",)),
    "vote": Trait("state", ("vote",)),
    "profile-embedding": Trait("state", ("profile",)),
    "profile-words": Trait("state", ("profile",)),
    "prior": Trait("dependency", ("prior",)),
    "lookalikes": Trait("dependency", ("lookalikes",)),
    "seen": Trait("dependency", ("seen",)),
    "fresh": Trait("dependency", ("seen",)),
    "used": Trait("dependency", ("history",), either_sign=True),
    "used-last": Trait("dependency", ("history",), either_sign=True),
    # What a card's operators compute.
    **{f"{family} evidence": Trait(family) for family in FAMILIES},
    **{f"{family} value": Trait(family, either_sign=True) for family in FAMILIES},
}
SCORES = ("ridge", "vote", "prior", "lookalikes", *PROFILES)
FLAGS = ("seen", "fresh", "unseen-match", "used", "used-last")


class FeatureLayout:
    """Each text field's matches, the scores and the card's; the same again, standardised within the decision; flags."""

    def __init__(self, text_fields: int, computed: tuple[str, ...] = ()) -> None:
        self.match_count, self.computed = len(MATCHES) * text_fields, computed
        half = self.match_count + len(SCORES) + len(computed)
        self.names = [*MATCHES * text_fields, *SCORES, *computed] * 2 + [*FLAGS]
        self.raw, self.standard = slice(half), slice(half, 2 * half)
        self.standard_request_matches = slice(half, half + len(MATCHES))
        self.flag = {name: 2 * half + place for place, name in enumerate(FLAGS)}

    def named(self, names: Iterable[str]) -> Mask:
        return np.isin(self.names, list(names))

    def where(self, holds: Callable[[Trait], bool]) -> Mask:
        return np.array([holds(FEATURES[name]) for name in self.names])

    def within(self, part: slice) -> Mask:
        mask = np.zeros(len(self.names), bool)
        mask[part] = True
        return mask


def layout_of(text_fields: int, operators: Sequence[Operator]) -> FeatureLayout:
    """A card's feature goes by its family, and by whether its weight may have either sign."""
    names = (f"{each.feature.family} {'evidence' if each.direction else 'value'}" for each in operators)
    return _layout(text_fields, tuple(names))


_layout = cache(FeatureLayout)


class Signals(NamedTuple):
    """Arrays of queries by candidates; those that no query changes may be a single row."""

    matches: Floats
    neighbours: NeighbourScores
    familiarity: Floats
    profiles: list[Floats]
    prior: Floats
    seen: Floats
    lookalikes: Floats
    computed: Sequence[Floats] = ()


def assemble(
    signals: Signals, layout: FeatureLayout, histories: Sequence[Sequence[int]], shares: Floats, kind: Kind
) -> Floats:
    """Queries by features by candidates, as `FeatureLayout` orders them."""
    neighbours = signals.neighbours
    features = np.zeros((len(shares), len(layout.names), shares.shape[1]), np.float32)
    features[:, : layout.match_count] = signals.matches
    scores = neighbours.ridge + signals.prior, neighbours.vote, signals.prior, signals.lookalikes, *signals.profiles
    for place, score in enumerate(scores, layout.match_count):
        features[:, place] = score
    for place, score in enumerate(signals.computed, layout.match_count + len(SCORES)):
        features[:, place] = score

    raw, standard = features[:, layout.raw], features[:, layout.standard]
    mean = raw @ shares
    np.subtract(raw, mean, out=standard)
    if kind is Kind.POLICY:
        # How hard a task is can often be told when which arm suits it cannot, so the two are weighed apart.
        raw[:] = mean
    else:
        standard /= np.sqrt((standard * standard) @ shares + _LEAST_VARIANCE)

    flag, unseen = layout.flag, _ONE - signals.seen
    features[:, flag["seen"]] = signals.seen
    # Where tasks rarely share a candidate, one that a different task chose is unlikely; a repeat of that task is not.
    features[:, flag["fresh"]] = np.maximum(unseen, neighbours.vote * neighbours.nearest[:, None])
    features[:, flag["unseen-match"]] = np.add.reduce(features[:, layout.standard_request_matches], axis=1) * unseen
    for row, history in enumerate(histories):
        if history:
            features[row, flag["used"], history] = features[row, flag["used-last"], history[-1]] = 1
    return features


def familiarity(requests: Vectors, centre: Floats, nearest: Floats) -> Floats:
    """The nearest example's similarity, less how far the request lacks what training's requests have in common."""
    return nearest + requests.dense[:, : len(centre)].dot(centre)


@dataclass(slots=True)
class Featurizer:
    """All that training learned about texts and candidates, short of how to weigh it."""

    text_features: list[Feature]
    space: TextSpace
    centres: Floats
    mean_texts: Vectors
    state_space: StateSpace
    catalog: Catalog
    memory: Memory
    profiles: Profiles
    prior: Floats
    seen: Floats
    lookalikes: Floats
    usual_offer: int
    computed: Computed

    @property
    def layout(self) -> FeatureLayout:
        return layout_of(len(self.text_features), self.computed.of_pairs)

    def encode(self, queries: Sequence[Query], reader: Reader) -> tuple[Vectors, Vectors | None]:
        """The queries' texts, stacked field after field, and their states."""
        records = list(map(state_record, queries))
        texts = [as_text(feature.read(record)) for feature in self.text_features for record in records]
        stacked = self.space.vectors(reader.read(texts, "query"), self.centres.repeat(len(records), axis=0))
        if not self.state_space:
            return stacked, None
        return stacked, state_vectors(self.state_space.states(records, self.computed.states(queries)))

    def signals(self, queries: Sequence[Query], stacked: Vectors, state: Vectors | None) -> Signals:
        texts = stacked.split(len(self.text_features))
        neighbours = self.memory.recall(texts, state, len(self.prior))
        return Signals(
            self.catalog.matches(stacked),
            neighbours,
            familiarity(texts[0], self.centres[0], neighbours.nearest),
            self.profiles.matches(texts[0]),
            self.prior,
            self.seen,
            self.lookalikes,
            self.computed.pairs(queries),
        )


def with_newcomers(known: Signals, matches: Floats) -> Signals:
    """Append candidates that training never saw, of which only the matches are known."""

    def widened(values: Floats) -> Floats:
        return np.concatenate((values, np.zeros((*values.shape[:-1], matches.shape[2]), np.float32)), axis=-1)

    return Signals(
        np.concatenate((known.matches, matches), axis=2),
        known.neighbours._replace(ridge=widened(known.neighbours.ridge), vote=widened(known.neighbours.vote)),
        known.familiarity,
        list(map(widened, known.profiles)),
        widened(known.prior),
        widened(known.seen),
        widened(known.lookalikes),
        list(map(widened, known.computed)),
    )


@dataclass(frozen=True)
class Explanation:
    families: dict[str, dict[str, float]]
    """For each id of the answer, the log-odds that each family gives it above the mean candidate on offer."""
    nearest: dict[str, float]
    """The ids of the most similar training decisions, nearest first, with their similarities."""


def explain(
    featurizer: Featurizer,
    examples: Sequence[str],
    encoded: tuple[Vectors, Vectors | None],
    features: Floats,
    offered: Mask,
    models: Mapping[str, tuple[int, Floats]],
) -> Explanation:
    """`models` has, for each id to explain, its column in `features` and the weights that scored it."""
    layout = featurizer.layout
    above_mean = features - features[:, offered].mean(axis=1, keepdims=True)
    members = {family: np.array([FEATURES[name].family == family for name in layout.names]) for family in FAMILIES}
    families = {
        name: {family: float((weights * above_mean[:, column])[mask].sum()) for family, mask in members.items()}
        for name, (column, weights) in models.items()
    }
    memory, texts = featurizer.memory, encoded[0].split(len(featurizer.text_features))
    shard = memory.shards[memory.shard_of(texts)[0] if len(memory.shards) > 1 else 0]
    similar = shard.similarities(texts, encoded[1])[0][0, : len(shard.decisions)]
    nearest = np.argsort(-similar, kind="stable")[: min(NEAREST, np.count_nonzero(similar > 0))]
    return Explanation(families, {examples[shard.decisions[place]]: float(similar[place]) for place in nearest})
