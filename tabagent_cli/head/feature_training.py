"""Fit the features to a set, and compute them for a sample of its decisions, each without its own group."""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy, deepcopy
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from tabagent_cli.base.encoders import MINILM
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.weights import weights_named
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.head.computed import Computed, OperatorTrainer, Roles, needs_operator
from tabagent_cli.head.features import (
    FLAGS,
    SCORES,
    FeatureLayout,
    Featurizer,
    Signals,
    add_transformer,
    assemble,
    joint_familiarity,
    transformer_scores,
)
from tabagent_cli.head.learner import (
    Pairs,
    left_out,
    sample_pairs,
)
from tabagent_cli.head.memory import PROFILES, Profiles, StateSpace, state_vectors
from tabagent_cli.head.memory_training import (
    BULKY_CHARACTERS,
    Column,
    MeaningColumn,
    MemoryTrainer,
    Outcomes,
    fit_profiles,
    fits_one_shard,
)
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.space import FEWEST_TERMS, Catalog, Reader, Terms, TextSpace, centred, read_candidates
from tabagent_cli.head.sparse import Bags, Floats, Ints, Mask, Offers, Vectors, chunks, half_precision, on_grid
from tabagent_cli.head.transformer import MeaningSpace, Transformer, encoder_for
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text, plain_text
from tabagent_cli.schema.table import state_record

MAX_HELD_OUT = 5000
MIN_HELD_OUT = 200
HELD_OUT_PAIRS = 6_000_000
"""A few dozen weights need no more decisions than this, however many there are."""
CHARACTERS_AT_ONCE = 200_000
CHARACTERS_KEPT = 3_000_000
"""More text than this is cut into terms twice, since all its terms at once would not fit in memory."""
CENTRING_DECISIONS = 20
"""The mean of few requests says more of them than of requests at large, so with this many it counts half."""
JOINT_SHARE = 0.7
AGREEMENT_WEIGHT, MOSTLY_ONE_CHOICE = 0.25, 1.5
"""A request that is out of scope often lies between the examples of several candidates. Where decisions choose more
than this many on average, ordinary requests do so too, and it is no sign."""
TEXTS_KEPT = 2

Value = TypeVar("Value", bound=Hashable)


class Design(NamedTuple):
    features: Floats
    layout: FeatureLayout
    used: Mask
    pairs: Pairs


class Learned(NamedTuple):
    """The fitted features, and their values for each sampled decision without that decision's group."""

    featurizer: Featurizer
    signals: Signals
    joint_scores: list[Floats]
    joint_familiarity: Floats | None


class _Texts(NamedTuple):
    """All that follows from a card's text features alone."""

    features: list[Feature]
    space: TextSpace
    centres: Floats
    columns: list[Column]
    means: Vectors
    catalog: Catalog
    profiles: Profiles | None
    held_profiles: list[Floats]
    matches: Floats
    meaning: tuple[MeaningSpace, MeaningColumn, list[Floats]] | None
    """The last is the sampled decisions' matches with the descriptions."""


class FeatureTrainer:
    """The steps of training that no card changes, and a sample of decisions on which to weigh any card's features."""

    def __init__(
        self, train: DecisionSet, settings: HeadSettings, reader: Reader, transformer: Transformer | None = None
    ) -> None:
        real = [row for row, decision in enumerate(train.decisions) if not decision.synthetic]
        if not any(train.decisions[row].labels for row in real):
            raise TabAgentError("there is nothing to learn from: no real decision has a chosen id or a reward")
        # A decision with one candidate is always right, and would make any threshold look safe.
        real = [row for row in real if train.has_choice(train.decisions[row])] or real
        self.train, self.settings, self.random = train, settings, np.random.default_rng(settings.seed)
        characters = sum(
            len(value) for each in train.decisions for value in each.context.values() if type(value) is str
        )
        self._is_bulky = characters > BULKY_CHARACTERS
        self._is_one_shard = fits_one_shard(len(train.decisions), self._is_bulky)
        size = min(len(real), MAX_HELD_OUT // (1 + self._is_bulky), max(MIN_HELD_OUT, HELD_OUT_PAIRS // len(train.ids)))
        self.sample = sample = np.sort(self.random.choice(real, size, replace=False))
        self._reader, self._transformer, self.outcomes = reader, transformer, Outcomes(train)
        self.labels = self.outcomes.labels[sample].toarray()
        self.offers = Offers.of(self.outcomes.offered(sample), self.outcomes.usual_offer)
        self._histories = [[train.column_of[name] for name in train.decisions[row].history] for row in sample]
        self._fresh_random, self._last_texts = deepcopy(self.random), dict[tuple[Feature, ...], _Texts]()
        self._records = [state_record(decision.query) for decision in train.decisions]
        self._catalog = read_candidates(reader, train.candidates)
        self._usage, self._held_usage = self.outcomes.usage(self._catalog.described, sample)
        # A candidate that training never offered would lie far outside the range on which this weight is fitted.
        fitted_on = self._held_usage.lookalikes[self.offers.offered]
        self._usage.lookalikes.clip(fitted_on.min(), fitted_on.max(), out=self._usage.lookalikes)

    @cached_property
    def crosses_languages(self) -> bool:
        """Whether a multilingual encoder was asked for although training is in English, to serve other languages."""
        weights = weights_named(self.settings.encoder)
        return weights is not None and weights.is_multilingual and encoder_for(wordings(self.train)) == MINILM

    def without_history(self) -> "FeatureTrainer":
        """Start again with that setting, and keep what does not depend on it."""
        other = copy(self)
        other.settings = self.settings.model_copy(update={"without": (*self.settings.without, "history")})
        other.random = deepcopy(self._fresh_random)
        return other

    @cached_property
    def _operators(self) -> OperatorTrainer:
        return OperatorTrainer(self.train, self.outcomes.groups, self.sample)

    def design(
        self, signals: Signals, roles: Roles, random: np.random.Generator, joint_scores: Sequence[Floats] = ()
    ) -> Design:
        """Lay out the sample's features, each decision's without its group, and draw pairs to fit weights on."""
        fitted, kind = [self._operators.fit(feature) for feature in roles.pairs], self.train.kind
        scores = (*SCORES, *PROFILES * (not self._is_one_shard))
        layout = FeatureLayout(len(roles.texts), scores, FLAGS, [each.operator for each in fitted], len(joint_scores))
        signals = signals._replace(computed=[each.held_out for each in fitted])
        features = assemble(signals, layout, self._histories, self.offers.shares, kind, len(layout.names))
        if joint_scores:
            add_transformer(features, joint_scores, self.offers.shares, kind)
        unused = left_out(layout, self.settings.without)
        features[:, unused] = 0
        weights = self.outcomes.weights[self.sample]
        pairs = sample_pairs(features, layout, self.labels, self.offers.offered, weights, random)
        return Design(features, layout, ~unused, pairs)

    def learn(self, roles: Roles) -> Learned:
        train, outcomes, sample, without = self.train, self.outcomes, self.sample, self.settings.without
        records, texts = self._records, self._texts(tuple(roles.texts))

        with_history = "history" not in without and any(decision.history for decision in train.decisions)
        fitted = [self._operators.fit(feature) for feature in (*roles.states, *roles.pairs) if needs_operator(feature)]
        numbers = {each.feature.name: values.tolist() for each, values in fitted if each.per == "decision"}
        state_space, state = StateSpace.fit(roles.states, records, numbers, with_history), None
        if state_space:
            states, state_of = _distinct(state_space.states(records, numbers))
            state = Column(state_vectors(states), state_of)

        descriptions = None
        if not outcomes.is_policy and "descriptions-as-examples" not in without:
            described = self._catalog.described
            descriptions = _as_stored(texts.space.vectors(described, centred(described.embeddings)[1]), texts.space)
        meaning, meaning_column, meaning_matches = texts.meaning or (None, None, None)
        prior, held = self._usage.prior, self._held_usage
        trainer = MemoryTrainer(
            texts.space, texts.columns, state, descriptions, outcomes, prior, meaning_column, self._is_bulky
        )
        memory, (static, *joint) = trainer.fit(sample, held.prior, self.random)
        featurizer = Featurizer(
            text_features=texts.features,
            space=texts.space,
            centres=texts.centres,
            mean_texts=texts.means,
            state_space=state_space,
            catalog=texts.catalog,
            memory=memory,
            profiles=texts.profiles,
            prior=prior,
            lookalikes=self._usage.lookalikes,
            usual_offer=outcomes.usual_offer,
            computed=Computed(
                [operator.feature for operator, _ in fitted],
                [operator.learned for operator, _ in fitted],
                list(train.candidates) if fitted else [],
            ),
            meaning=meaning,
        )
        scores = held._asdict() | dict(zip(PROFILES, texts.held_profiles, strict=False))
        signals = featurizer.signals_from(texts.columns[0].take(sample), texts.matches, static, scores)
        if meaning is None or meaning_matches is None:
            return Learned(featurizer, signals, [], None)
        joint_scores = transformer_scores(meaning, meaning_matches, joint[0], held.prior)
        return Learned(featurizer, signals, joint_scores, joint_familiarity(meaning, joint[0]))

    def _texts(self, features: tuple[Feature, ...]) -> _Texts:
        """Read the texts, or reuse them: most cards that are tried on one set differ in something else."""
        texts = self._last_texts.pop(features, None) or self._read_texts(features)
        if self._is_one_shard:
            self._last_texts[features] = texts
            if len(self._last_texts) > TEXTS_KEPT:
                del self._last_texts[next(iter(self._last_texts))]
        return texts

    def _read_texts(self, features: Sequence[Feature]) -> _Texts:
        without, sample = self.settings.without, self.sample
        distinct = [_distinct([as_text(feature.read(record)) for record in self._records]) for feature in features]
        # The first field is the one that a request is judged familiar by, so one that never varies goes last.
        order = sorted(range(len(distinct)), key=lambda field: len(distinct[field][0]) == 1)
        features, distinct = [features[field] for field in order], [distinct[field] for field in order]
        batches = [_batches(texts) for texts, _ in distinct]
        read = partial(self._reader.read, role="query")
        if sum(len(text) for texts, _ in distinct for text in texts) <= CHARACTERS_KEPT:
            read = cache(read)  # type: ignore[assignment]
        centres = np.zeros((len(features), self._catalog.described.embeddings.shape[1]), np.float32)

        def corpus() -> Iterator[Terms]:
            yield self._catalog.described
            for centre, field, (texts, _) in zip(centres, batches, distinct, strict=True):
                for terms in map(read, field):
                    centre += terms.embeddings.sum(axis=0) / (len(texts) + 1)
                    yield terms

        space = TextSpace.fit(corpus(), "characters" not in without, "embedding" not in without)
        if self._is_bulky:
            space.max_terms = max(FEWEST_TERMS, space.max_terms // 2)
        columns = [
            Column(
                Vectors.stack([_as_stored(space.vectors(space.pruned(read(each)), centre), space) for each in field]),
                value_of,
            )
            for field, centre, (_, value_of) in zip(batches, centres, distinct, strict=True)
        ]
        centring = ("centring" not in without) * len(distinct[0][0]) / (len(distinct[0][0]) + CENTRING_DECISIONS)
        means = Vectors.stack([_mean(column.values, centring) for column in columns])
        catalog = Catalog.of(self._catalog, space, means)
        profiles, held_profiles = None, list[Floats]()
        if not self._is_one_shard:  # A single shard's ridge has already seen all of training.
            profiles, held_profiles = fit_profiles(columns[0], centres.shape[1], space, self.outcomes, sample)
        stacks = (Vectors.stack([each.take(sample[part]) for each in columns]) for part in chunks(len(sample), 128))
        matches = np.concatenate(list(map(catalog.matches, stacks)))
        meaning = None
        if self._transformer and catalog.keywords:
            keywords = catalog.keywords.matches(columns[0].take(sample).bags)
            meaning = self._read_meanings(self._transformer, *distinct[0], centring, keywords)
        return _Texts(
            list(features), space, centres, columns, means, catalog, profiles, held_profiles, matches, meaning
        )

    def _read_meanings(
        self, transformer: Transformer, requests: list[str], value_of: Ints, centring: float, keywords: Floats
    ) -> tuple[MeaningSpace, MeaningColumn, list[Floats]]:
        whole = np.concatenate([transformer.requests(batch).whole for batch in _batches(requests)])
        space = MeaningSpace.of(transformer, self.train.candidates, whole.mean(axis=0) * np.float32(centring))
        if not self.outcomes.is_policy and self.labels.sum(axis=1).mean() < MOSTLY_ONE_CHOICE:
            space.agreement_weight = AGREEMENT_WEIGHT
        column = MeaningColumn(
            space.centred(whole), space.centred_descriptions, 1.0 if self.crosses_languages else JOINT_SHARE
        )
        matches = []
        for part in chunks(len(self.sample), 256):
            sampled = transformer.requests([requests[value] for value in value_of[self.sample[part]]])
            matches.append(space.matches(sampled, keywords[part], self.offers.offered[part]))
        return space, column, list(np.concatenate(matches, axis=1))


def _distinct(values: Sequence[Value]) -> tuple[list[Value], Ints]:
    places: dict[Value, int] = {}
    value_of = np.array([places.setdefault(value, len(places)) for value in values])
    return list(places), value_of


def _batches(texts: list[str]) -> list[tuple[str, ...]]:
    """Split texts into runs of about `CHARACTERS_AT_ONCE`, where each text also counts for its embedding's size."""
    numbers = np.cumsum([len(text) + 64 for text in texts]) // CHARACTERS_AT_ONCE
    starts = [0, *(np.diff(numbers).nonzero()[0] + 1).tolist(), len(texts)]
    return [tuple(texts[start:stop]) for start, stop in pairwise(starts)]


def _as_stored(vectors: Vectors, space: TextSpace) -> Vectors:
    """Drop the ignored terms, and round the rest to the precision at which a head is saved."""
    size, bags = vectors.dense.shape[1] - space.dense_terms, vectors.bags.where(vectors.bags.weights > 0)
    bags = Bags(bags.count, bags.rows.astype(np.int32), bags.columns.astype(np.int32), half_precision(bags.weights))
    return Vectors(np.hstack([on_grid(vectors.dense[:, :size]), half_precision(vectors.dense[:, size:])]), bags)


def _mean(vectors: Vectors, weight: float) -> Vectors:
    means = np.bincount(vectors.bags.columns, vectors.bags.weights) * weight / vectors.bags.count
    columns = means.nonzero()[0]
    bags = Bags(1, np.zeros_like(columns), columns, means[columns].astype(np.float32))
    return Vectors(vectors.dense.mean(axis=0, keepdims=True) * np.float32(weight), bags)


def wordings(train: DecisionSet) -> list[str]:
    """List the requests or, without any, the descriptions."""
    requests = [plain_text(each.context.get("request", each.context)) for each in train.decisions]
    return requests or [each.description for each in train.candidates]
