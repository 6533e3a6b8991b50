"""Name the features, and compute them as an array of queries by features by candidates.

Training and deciding share `assemble`, so the learner sees the same features in both. The static features come first.
Those of the transformer follow them, and are computed only for the queries that need them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from tabagent_cli.decisions import Kind, Query
from tabagent_cli.head.computed import Computed
from tabagent_cli.head.memory import PROFILES, Memory, NeighbourScores, Profiles, StateSpace, state_vectors
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.space import MATCHES, Catalog, Reader, TextSpace
from tabagent_cli.head.sparse import Floats, Ints, Mask, Vectors, constant, products
from tabagent_cli.head.transformer import Meanings, MeaningSpace
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import state_record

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
    "description-meaning": Trait("schema", ("description-match",)),
    "description-tokens": Trait("schema", ("description-match",)),
    "description-ridge": Trait("schema", ("description-match", "descriptions-as-examples")),
    "keywords": Trait("schema", ("description-match",)),
    "name-words": Trait("schema", ("name-match",)),
    "name-coverage": Trait("schema", ("name-match",)),
    "ridge": Trait("state", ("ridge",)),
    "joint-ridge": Trait("state", ("ridge",)),
    "related": Trait("state", ("ridge", "related", "description-match")),
    "joint-related": Trait("state", ("ridge", "related", "description-match")),
    "vote": Trait("state", ("vote",)),
    "profile-embedding": Trait("state", ("profile",)),
    "profile-words": Trait("state", ("profile",)),
    "prior": Trait("dependency", ("prior",)),
    "lookalikes": Trait("dependency", ("lookalikes",)),
    "used": Trait("dependency", ("history",), either_sign=True),
    "used-last": Trait("dependency", ("history",), either_sign=True),
    # What a card's operators compute.
    **{f"{family} evidence": Trait(family) for family in FAMILIES},
    **{f"{family} value": Trait(family, either_sign=True) for family in FAMILIES},
    # Only heads of versions 1 and 2 have these. They let a candidate gain from never having been chosen.
    "seen": Trait("dependency"),
    "fresh": Trait("dependency"),
    "unseen-match": Trait("schema"),
}
SCORES = ("keywords", "ridge", "related", "vote", "prior", "lookalikes")
FLAGS = ("used", "used-last")
TRANSFORMER = ("description-meaning", "joint-ridge", "joint-related", "description-ridge", "description-tokens")
"""A head that keeps no tokens lacks the last."""
FROM_DESCRIPTIONS = (*MATCHES, "keywords", "description-meaning", "description-tokens")
"""The features that no training label goes into, and that a new candidate has too."""


class FeatureLayout:
    """The features' order: each text field's matches, the scores and the card's features; the same again, standardised
    within the decision; the flags; and the transformer's features, as they are and standardised."""

    def __init__(
        self,
        text_fields: int,
        scores: Sequence[str],
        flags: Sequence[str],
        operators: Sequence[Operator],
        transformer_count: int,
    ) -> None:
        self.match_count, self.scores = len(MATCHES) * text_fields, scores
        self.computed = [f"{each.feature.family} {'evidence' if each.direction else 'value'}" for each in operators]
        static, last = [*MATCHES * text_fields, *scores, *self.computed], TRANSFORMER[:transformer_count]
        self.names = [*static, *static, *flags, *last, *last]
        self.half, self.static_count = len(static), 2 * len(static) + len(flags)
        self.flag = {name: 2 * self.half + place for place, name in enumerate(flags)}
        runs = [len(static), len(static), len(flags), len(last), len(last)]
        self.is_raw = np.repeat([True, False, False, True, False], runs)
        self.is_standard = np.repeat([False, True, False, False, True], runs)
        self.is_static = np.repeat([True, True, True, False, False], runs)

    def named(self, names: Iterable[str]) -> Mask:
        return np.isin(self.names, list(names))

    def where(self, holds: Callable[[Trait], bool]) -> Mask:
        return np.array([holds(FEATURES[name]) for name in self.names])

    def weights(self, by_name: dict[str, float]) -> Floats:
        """Put each weight on the first feature of its name: the one that is not standardised, and of the request."""
        weights = np.zeros(len(self.names), np.float32)
        for name in by_name.keys() & set(self.names):
            weights[self.names.index(name)] = by_name[name]
        return weights


class Signals(NamedTuple):
    """The static features before they are standardised."""

    matches: Floats
    """Queries by `MATCHES` of each text field by candidates."""
    scores: dict[str, Floats]
    """By name, queries by candidates, or a single row for all queries."""
    nearest: Floats
    familiarity: Floats
    computed: Sequence[Floats] = ()


def assemble(
    signals: Signals, layout: FeatureLayout, histories: Sequence[Sequence[int]], shares: Floats, kind: Kind, width: int
) -> Floats:
    """Lay out the static features at the start of an array of queries by `width` features by candidates."""
    features = np.zeros((len(shares), width, shares.shape[1]), np.float32)
    features[:, : layout.match_count] = signals.matches
    scores, flag, half = signals.scores, layout.flag, layout.half
    for place, score in enumerate((*map(scores.get, layout.scores), *signals.computed), layout.match_count):
        if score is not None:
            features[:, place] = score
    _standardise(features[:, :half], features[:, half : 2 * half], shares, kind)
    if "seen" in flag:
        unseen = _ONE - scores["seen"]
        features[:, flag["seen"]] = scores["seen"]
        features[:, flag["fresh"]] = np.maximum(unseen, scores["vote"] * signals.nearest[:, None])
        features[:, flag["unseen-match"]] = np.add.reduce(features[:, half : half + len(MATCHES)], axis=1) * unseen
    for row, history in enumerate(histories):
        if history:
            features[row, flag["used"], history] = features[row, flag["used-last"], history[-1]] = 1
    return features


def add_transformer(features: Floats, scores: Sequence[Floats], shares: Floats, kind: Kind) -> None:
    """Fill in the `TRANSFORMER` features. A score that covers only the trained candidates stays 0 for the new ones."""
    first = features.shape[1] - 2 * len(scores)
    for place, score in enumerate(scores, first):
        features[:, place, : score.shape[1]] = score
    _standardise(features[:, first : -len(scores)], features[:, -len(scores) :], shares, kind)


def _standardise(raw: Floats, standard: Floats, shares: Floats, kind: Kind) -> None:
    """Write each feature's z-score within its decision into `standard`."""
    mean = raw @ shares
    np.subtract(raw, mean, out=standard)
    if kind is Kind.POLICY:
        # How hard a task is can often be told when which arm suits it cannot, so the two are weighed apart.
        raw[:] = mean
    else:
        standard /= np.sqrt((standard * standard) @ shares + _LEAST_VARIANCE)


def related(ridge: Floats, descriptions: Floats) -> Floats:
    """Predict the description that a request needs, as the ridge's blend of all, and match each candidate with that.

    So "list the queues" and "delete a table" teach "delete a queue", which no training decision chose.
    """
    return products(ridge @ descriptions, descriptions)


class Encoded(NamedTuple):
    requests: list[str]
    texts: Vectors
    """Stacked field after field."""
    state: Vectors | None


@dataclass(kw_only=True)
class Featurizer:
    """All that training learned about texts and candidates, short of how to weigh it.

    The defaults are those of the heads of versions 1 and 2.
    """

    text_features: list[Feature]
    space: TextSpace
    centres: Floats
    mean_texts: Vectors
    state_space: StateSpace
    catalog: Catalog
    memory: Memory
    profiles: Profiles | None
    prior: Floats
    lookalikes: Floats
    usual_offer: int
    computed: Computed
    meaning: MeaningSpace | None = None
    seen: Floats | None = None

    @cached_property
    def layout(self) -> FeatureLayout:
        scores, flags = [*SCORES, *PROFILES * bool(self.profiles)], [*FLAGS]
        if self.seen is not None:
            scores = ["ridge", "vote", "prior", "lookalikes", *PROFILES]
            flags = ["seen", "fresh", "unseen-match", *FLAGS]
        transformer_count = len(TRANSFORMER) - (self.meaning.tokens is None) if self.meaning else 0
        return FeatureLayout(len(self.text_features), scores, flags, self.computed.of_pairs, transformer_count)

    def encode(self, queries: Sequence[Query], reader: Reader) -> Encoded:
        records = list(map(state_record, queries))
        texts = [as_text(feature.read(record)) for feature in self.text_features for record in records]
        terms = self.space.pruned(reader.read(texts, "query"))
        stacked, state = self.space.vectors(terms, self.centres.repeat(len(records), axis=0)), None
        if self.state_space:
            state = state_vectors(self.state_space.states(records, self.computed.states(queries)))
        return Encoded(texts[: len(records)], stacked, state)

    def signals(self, queries: Sequence[Query], encoded: Encoded, new: Catalog | None) -> Signals:
        """Score the trained candidates, and after them the `new` ones, of which only the matches are known."""
        texts = encoded.texts.split(len(self.text_features))
        neighbours = self.memory.recall(texts, encoded.state, len(self.prior))
        scores = {"prior": self.prior, "lookalikes": self.lookalikes}
        if self.profiles:
            scores |= zip(PROFILES, self.profiles.matches(texts[0]), strict=False)
        if self.seen is not None:
            scores["seen"] = self.seen
        known = self.signals_from(texts[0], self.catalog.matches(encoded.texts), neighbours, scores)
        if new is None:
            return known._replace(computed=self.computed.pairs(queries)) if self.computed.of_pairs else known

        def widened(values: Floats) -> Floats:
            return np.concatenate((values, np.zeros((*values.shape[:-1], len(new.embeddings)), np.float32)), axis=-1)

        scores = {name: widened(values) for name, values in known.scores.items()}
        if new.keywords:
            scores["keywords"][:, len(self.prior) :] = new.keywords.matches(texts[0].bags)
        matches = np.concatenate((known.matches, new.matches(encoded.texts)), axis=2)
        return known._replace(matches=matches, scores=scores, computed=list(map(widened, self.computed.pairs(queries))))

    def signals_from(
        self, requests: Vectors, matches: Floats, neighbours: NeighbourScores, scores: dict[str, Floats]
    ) -> Signals:
        """Complete the signals from those that read labels, which training computes without the decision's group."""
        scores = {**scores, "ridge": neighbours.ridge + scores["prior"], "vote": neighbours.vote}
        if self.catalog.keywords:
            scores["keywords"] = self.catalog.keywords.matches(requests.bags)
            scores["related"] = related(neighbours.ridge, self.catalog.embeddings)
        # A request is also unfamiliar by how far it lacks what training's requests have in common.
        common = requests.dense[:, : self.centres.shape[1]].dot(self.centres[0])
        return Signals(matches, scores, neighbours.nearest, neighbours.nearest + common)

    def joint_scores(
        self, encoded: Encoded, rows: Ints, requests: Meanings, matches: list[Floats]
    ) -> tuple[list[Floats], Floats]:
        """Compute the `TRANSFORMER` features and the familiarity of the queries in `rows`, given their `matches`."""
        space, state = cast(MeaningSpace, self.meaning), encoded.state
        texts = encoded.texts.split(len(self.text_features))
        if len(rows) < len(encoded.requests):
            texts, state = [field.take(rows) for field in texts], state and state.take(rows)
        joint = self.memory.recall(texts, state, len(self.prior), space.centred(requests.whole))
        return transformer_scores(space, matches, joint, self.prior), joint_familiarity(space, joint)


def joint_familiarity(space: MeaningSpace, joint: NeighbourScores) -> Floats:
    """Judge how near a request is to some examples, and how far they agree on a candidate for it."""
    return joint.nearest + np.float32(space.agreement_weight) * np.maximum.reduce(joint.ridge, axis=1)


def transformer_scores(
    space: MeaningSpace, matches: list[Floats], joint: NeighbourScores, prior: Floats
) -> list[Floats]:
    """List the `TRANSFORMER` features in their order."""
    by_clause, *by_token = matches
    needed = related(joint.ridge, space.centred_descriptions)
    return [by_clause, joint.ridge + prior, needed, joint.description, *by_token]
