"""Train a head: fit the features, then their weights, then how far to trust the result."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy, deepcopy
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from tabagent_cli.base.errors import TabAgentError, naming
from tabagent_cli.decisions import DecisionSet, Query, Scores, kind_named, read_set
from tabagent_cli.head.calibration import Calibrator, HeldOut, measure_quality
from tabagent_cli.head.computed import Computed, OperatorTrainer, Roles, needs_operator, roles_of
from tabagent_cli.head.features import FeatureLayout, Featurizer, Signals, assemble, familiarity, layout_of
from tabagent_cli.head.head import Head
from tabagent_cli.head.learner import Linear, Pairs, fit_linear, fit_policy, fit_trees, left_out, sample_pairs
from tabagent_cli.head.memory import Profiles, StateSpace, state_vectors
from tabagent_cli.head.memory_training import Column, MemoryTrainer, Outcomes, fit_profiles, fits_one_shard
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.space import MATCHES, Catalog, Reader, TextSpace, read_candidates
from tabagent_cli.head.sparse import Bags, Floats, Ints, Mask, Offers, Vectors, chunks
from tabagent_cli.head.storage import Parts, TrainingRecord, hashes_of
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.card_files import read_card
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.guard import safe_fields
from tabagent_cli.schema.table import state_record

MAX_CANDIDATES = 100_000
MAX_HELD_OUT = 5000
MIN_HELD_OUT = 200
HELD_OUT_PAIRS = 6_000_000
"""A few dozen weights need no more decisions than this, however many there are."""
TEXTS_AT_ONCE = 2048
TEXTS_KEPT = 2
TRY_WITHOUT_HISTORY = 2000
"""A history that says nothing still splits the examples that a decision can learn from. Up to this many decisions that
hurts, and a second fit to find out is cheap."""

Value = TypeVar("Value", bound=Hashable)


def train_head(train: DecisionSet, settings: HeadSettings, card: Card | None = None) -> Head:
    training, card = Training(train, settings), card or default_card(train)
    heads = [_train(training, card)]
    if heads[0].parts.featurizer.state_space.with_history and len(train.decisions) <= TRY_WITHOUT_HISTORY:
        heads.append(_train(training.without_history(), card))
    return min(heads, key=lambda head: head.parts.quality["brier_score"])


def _train(training: "Training", card: Card) -> Head:
    train, settings = training.train, training.settings
    outcomes, sample, roles = training.outcomes, training.sample, roles_of(card)
    if "other-fields" in settings.without:
        roles = Roles(roles.texts[:1], [], [])
    with one_thread():
        featurizer, signals = training.learn(roles)
        features, layout, used, pairs = training.design(signals, roles, training.random)
        labels, offers = training.labels, training.offers

        def earned(model: Linear) -> Floats:
            best = np.where(offers.offered, model.logits(features), -np.inf).argmax(axis=1)
            return labels[np.arange(len(sample)), best]

        if outcomes.is_policy:
            linear = fit_policy(pairs, layout, used, earned, outcomes.groups[sample])
        else:
            linear = fit_linear(pairs, layout, used)
        newcomer = fit_linear(pairs, layout, used & layout.named(MATCHES))
        trees, scores = None, linear.logits(features)
        if settings.learner != "linear":
            trees, corrections = fit_trees(
                settings.learner, pairs, linear, features, outcomes.groups[sample], settings.seed
            )
            scores += corrections
        held = HeldOut(features, scores, labels, offers, signals.familiarity, outcomes.true_groups[sample])
        calibrator = Calibrator.fit(held, layout.named(MATCHES), train.kind, settings)

    hashes = hashes_of(train.decisions, [each.query for each in train.decisions], featurizer.text_features)
    parts = Parts(
        kind=train.kind,
        settings=settings,
        card=card,
        masked=train.masked,
        candidates=list(train.ids),
        examples=[decision.id for decision in train.decisions],
        reward_range=[outcomes.low, outcomes.high],
        featurizer=featurizer,
        linear=linear,
        newcomer=newcomer,
        trees=trees,
        calibrator=calibrator,
        quality=measure_quality(calibrator, held),
        record=TrainingRecord(train.decision, np.unique(hashes)),
    )
    return Head(parts, training.reader)


def default_card(train: DecisionSet) -> Card:
    """Make the card of every field of the context that varies and that the guard does not call a leak."""
    return Card(features=safe_fields(train))


def one_thread() -> AbstractContextManager:
    """On matrices of this size more threads mostly wait for each other, and they make the last digits vary."""
    return _thread_pools().limit(limits=1, user_api="blas")


class Design(NamedTuple):
    features: Floats
    layout: FeatureLayout
    used: Mask
    pairs: Pairs


class _Texts(NamedTuple):
    """All that follows from a card's text features alone."""

    features: list[Feature]
    space: TextSpace
    centres: Floats
    columns: list[Column]
    means: Vectors
    catalog: Catalog
    profiles: Profiles
    held_profiles: list[Floats]
    matches: Floats


class Training:
    """The steps of training that no card changes, and a sample of decisions on which to weigh any card's features."""

    def __init__(self, train: DecisionSet, settings: HeadSettings, reader: Reader | None = None) -> None:
        if len(train.ids) > MAX_CANDIDATES:
            raise TabAgentError(f"{len(train.ids):,} candidates are more than the limit of {MAX_CANDIDATES:,}")
        real = np.flatnonzero([not decision.synthetic for decision in train.decisions])
        if not any(train.decisions[row].labels for row in real):
            raise TabAgentError("there is nothing to learn from: no real decision has a chosen id or a reward")
        self.train, self.settings, self.random = train, settings, np.random.default_rng(settings.seed)
        size = min(len(real), MAX_HELD_OUT, max(MIN_HELD_OUT, HELD_OUT_PAIRS // len(train.ids)))
        self.sample = sample = np.sort(self.random.choice(real, size, replace=False))
        self.reader, self.outcomes = reader or Reader(settings.encoder), Outcomes(train)
        self.labels = self.outcomes.labels[sample].toarray()
        self.offers = Offers.of(self.outcomes.offered(sample), self.outcomes.usual_offer)
        self._histories = [[train.column_of[name] for name in train.decisions[row].history] for row in sample]
        self._fresh_random, self._last_texts = deepcopy(self.random), dict[tuple[Feature, ...], _Texts]()
        self._records = [state_record(decision.query) for decision in train.decisions]
        with one_thread():
            self._described, self._named = read_candidates(self.reader, train.candidates)
            self._usage, self._held_usage = self.outcomes.usage(self._described, sample)
        # A candidate that training never offered would lie far outside the range on which this weight is fitted.
        fitted_on = self._held_usage.lookalikes[self.offers.offered]
        self._usage.lookalikes.clip(fitted_on.min(), fitted_on.max(), out=self._usage.lookalikes)

    def without_history(self) -> "Training":
        """Equal to a new training with that setting, but what does not depend on it is not computed again."""
        other = copy(self)
        other.settings = self.settings.model_copy(update={"without": (*self.settings.without, "history")})
        other.random = deepcopy(self._fresh_random)
        return other

    @cached_property
    def _operators(self) -> OperatorTrainer:
        return OperatorTrainer(self.train, self.outcomes.groups, self.sample, self.settings.encoder)

    def design(self, signals: Signals, roles: Roles, random: np.random.Generator) -> Design:
        """The sample's features, each decision's without its group."""
        fitted = [self._operators.fit(feature) for feature in roles.pairs]
        layout = layout_of(len(roles.texts), [each.operator for each in fitted])
        signals = signals._replace(computed=[each.held_out for each in fitted])
        features = assemble(signals, layout, self._histories, self.offers.shares, self.train.kind)
        unused = left_out(layout, self.settings.without)
        features[:, unused] = 0
        weights = self.outcomes.weights[self.sample]
        pairs = sample_pairs(features, layout, self.labels, self.offers.offered, weights, random)
        return Design(features, layout, ~unused, pairs)

    def learn(self, roles: Roles) -> tuple[Featurizer, Signals]:
        """What all of training knows, and what it knows of each sampled decision without that decision's group."""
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
            descriptions = texts.space.vectors(self._described, self._described.embeddings.mean(axis=0))
        trainer = MemoryTrainer(texts.space, texts.columns, state, descriptions, outcomes, self._usage.prior)
        memory, neighbours = trainer.fit(sample, self._held_usage.prior, self.random)

        computed = Computed(
            [operator.feature for operator, _ in fitted],
            [operator.learned for operator, _ in fitted],
            list(train.candidates) if fitted else [],
            self.settings.encoder,
        )
        featurizer = Featurizer(
            texts.features,
            texts.space,
            texts.centres,
            texts.means,
            state_space,
            texts.catalog,
            memory,
            texts.profiles,
            *self._usage,
            outcomes.usual_offer,
            computed,
        )
        familiar = familiarity(texts.columns[0].take(sample), texts.centres[0], neighbours.nearest)
        return featurizer, Signals(texts.matches, neighbours, familiar, texts.held_profiles, *self._held_usage)

    def _texts(self, features: tuple[Feature, ...]) -> _Texts:
        """Most cards that are tried on one set differ in something other than their texts."""
        texts = self._last_texts.pop(features, None) or self._read_texts(features)
        if fits_one_shard(len(self._records)):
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
        read = [[self.reader.read(part, "query") for part in _batches(texts)] for texts, _ in distinct]
        corpus = [self._described, *(terms for field in read for terms in field)]
        space = TextSpace.fit(corpus, "characters" not in without, "embedding" not in without)
        centres = np.array([np.concatenate([terms.embeddings for terms in field]).mean(axis=0) for field in read])
        columns = [
            Column(Vectors.stack([space.vectors(terms, centre) for terms in field]), value_of)
            for field, centre, (_, value_of) in zip(read, centres, distinct, strict=True)
        ]
        del read, corpus
        means = Vectors.stack([_mean(column.values, "centring" not in without) for column in columns])
        catalog = Catalog.of(self._described, self._named, space, means)
        # A single shard's ridge has already seen every word of training.
        with_words = not fits_one_shard(len(self._records))
        profiles = fit_profiles(columns[0], centres.shape[1], space, self.outcomes, sample, with_words)
        stacks = (Vectors.stack([each.take(sample[part]) for each in columns]) for part in chunks(len(sample), 128))
        matches = np.concatenate(list(map(catalog.matches, stacks)))
        return _Texts(features, space, centres, columns, means, catalog, *profiles, matches)


def _distinct(values: Sequence[Value]) -> tuple[list[Value], Ints]:
    places: dict[Value, int] = {}
    value_of = np.array([places.setdefault(value, len(places)) for value in values])
    return list(places), value_of


def _batches(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + TEXTS_AT_ONCE] for start in range(0, len(texts), TEXTS_AT_ONCE)]


def _mean(vectors: Vectors, weight: float) -> Vectors:
    means = np.bincount(vectors.bags.columns, vectors.bags.weights) * weight / vectors.bags.count
    columns = means.nonzero()[0]
    bags = Bags(1, np.zeros_like(columns), columns, means[columns].astype(np.float32))
    return Vectors(vectors.dense.mean(axis=0, keepdims=True) * np.float32(weight), bags)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class HeadMethod:
    def __init__(self, settings: HeadSettings, card: Card | None = None) -> None:
        self.settings, self.card = settings, card

    @property
    def model(self) -> str:
        settings = self.settings
        without = f", without {' and '.join(settings.without)}" if settings.without else ""
        return f"{settings.learner} learner, {settings.encoder} embedding{without}"

    def fit(self, train: DecisionSet) -> Self:
        self.head = train_head(train, self.settings, self.card)
        self._catalog = train.with_decisions(())
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        low, high = self.head.parts.reward_range
        rows: list[Scores] = []
        for ranked in self.head.rank_in_parts(queries):
            in_catalog_order = np.empty_like(ranked.ranking.probabilities)
            np.put_along_axis(in_catalog_order, ranked.ranking.order, ranked.ranking.probabilities, 1)
            rows.extend(low + (high - low) * in_catalog_order)
        return [row[self._catalog.columns(query.candidates)] for row, query in zip(rows, queries, strict=True)]


@contextmanager
def training_inputs(folder: Path, kind: str | None, card: Path | None) -> Iterator[tuple[DecisionSet, Card | None]]:
    """An error in training names the files."""
    decisions = read_set(folder, kind_named(kind))
    features = read_card(card, decisions) if card else None
    with naming(f"{folder} with {card}" if card else folder):
        yield decisions, features
