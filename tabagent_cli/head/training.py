"""Train a head: fit the features, then their weights, then how far to trust the result."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from tabagent_cli.base.encoders import MINILM, STATIC, model_checksums
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.weights import WeightsUnavailable
from tabagent_cli.decisions import DecisionSet, Kind, Query, Scores
from tabagent_cli.head.calibration import Calibrator, HeldOut, measure_quality
from tabagent_cli.head.computed import Computed, Roles, roles_of
from tabagent_cli.head.feature_training import FeatureTrainer, wordings
from tabagent_cli.head.features import (
    FROM_DESCRIPTIONS,
    Featurizer,
)
from tabagent_cli.head.head import Head
from tabagent_cli.head.learner import (
    SURE_LEAD,
    Cascade,
    Linear,
    fit_choices,
    fit_linear,
    fit_policy,
    fit_trees,
    floor_margins,
    floored,
    left_out,
    precision_at_r,
    starting_weights,
)
from tabagent_cli.head.memory import Memory, StateSpace
from tabagent_cli.head.settings import AUTO, HeadSettings
from tabagent_cli.head.space import Catalog, Reader, TextSpace, centred, read_candidates
from tabagent_cli.head.sparse import Floats, Mask
from tabagent_cli.head.storage import Parts, TrainingRecord, description_hash, hashes_of
from tabagent_cli.head.token_matching import tokens_pay
from tabagent_cli.head.transformer import MeaningSpace, Transformer, encoder_for
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.guard import safe_fields

MAX_CANDIDATES = 100_000
TRY_WITHOUT_HISTORY = 2000
"""A history that says nothing still splits the examples that a decision can learn from. Up to this many decisions that
hurts, and a second fit to find out is cheap."""


def train_head(train: DecisionSet, settings: HeadSettings, card: Card | None = None) -> Head:
    """Train a head to keep. Where no transformer's weights can be had, `encoder=auto` gives a static head."""
    from tabagent_cli.extraction.grouping import request_hashes

    settings, notes = usable_settings(train, settings)
    head = _fitted_head(train, settings, card)
    record, queries = head.parts.record, [decision.query for decision in train.decisions]
    record.hashes, record.notes = np.unique(hashes_of(queries, head.parts.featurizer.text_features)), notes
    record.tasks = request_hashes(train.decisions)
    return head


def usable_settings(train: DecisionSet, settings: HeadSettings) -> tuple[HeadSettings, list[str]]:
    """Replace `encoder=auto` by the best encoder whose weights can be had. Also return what to tell the user."""
    if settings.encoder != AUTO:
        return settings, []
    wanted = encoder_for(wordings(train))
    for name in dict.fromkeys((wanted, MINILM, STATIC)):
        with suppress(WeightsUnavailable):
            _transformer_named(name, with_tokens=False)
            break
    note = (
        f"This head has the {name} encoder, and is less accurate for it: the weights of {wanted} are not here and could"
        f" not be downloaded. `tabagent data get {wanted}` fetches them."
    )
    return settings.model_copy(update={"encoder": name}), [note] * (name != wanted)


def _transformer_named(name: str, with_tokens: bool) -> Transformer | None:
    return None if name == STATIC else Transformer(name, with_tokens=with_tokens)


def _fitted_head(train: DecisionSet, settings: HeadSettings, card: Card | None) -> Head:
    if len(train.ids) > MAX_CANDIDATES:
        raise TabAgentError(f"{len(train.ids):,} candidates are more than the limit of {MAX_CANDIDATES:,}")
    with_tokens = "tokens" not in settings.without and tokens_pay(len(train.ids), len(train.decisions))
    transformer, reader = _transformer_named(settings.encoder, with_tokens), Reader()
    try:
        with one_thread():
            if not train.decisions:
                return Head(_from_catalog(train, settings, card, reader, transformer), reader)
            training, card = FeatureTrainer(train, settings, reader, transformer), card or default_card(train)
            fits = [_fit(training, card)]
            if fits[0].featurizer.state_space.with_history and len(train.decisions) <= TRY_WITHOUT_HISTORY:
                fits.append(_fit(training.without_history(), card))
            return Head(min(fits, key=lambda parts: parts.quality["brier_score"]), reader)
    except MemoryError:
        raise TabAgentError(
            f"ran out of memory while training on {len(train.decisions):,} decisions over {len(train.ids):,}"
            " candidates; train on fewer decisions or fields, or with encoder=static"
        ) from None


def _parts(train: DecisionSet, **fitted: Any) -> Parts:
    """Join what was `fitted` with the facts of the set."""
    hashes = np.array([description_hash(candidate.description) for candidate in train.candidates])
    return Parts(
        kind=train.kind,
        masked=train.masked,
        candidates=list(train.ids),
        examples=[decision.id for decision in train.decisions],
        record=TrainingRecord(train.decision, descriptions=hashes),
        **fitted,
    )


def _from_catalog(
    train: DecisionSet, settings: HeadSettings, card: Card | None, reader: Reader, transformer: Transformer | None
) -> Parts:
    """Make a head that only matches requests with descriptions, by weights that were fitted on other catalogs."""
    if card or train.kind is Kind.POLICY or settings.learner != "linear":
        raise TabAgentError("a card, a policy and a tree learner need decisions to learn from, and there are none")
    terms, card = read_candidates(reader, train.candidates), Card(features=context_features(()))
    space = TextSpace.fit([terms.described], "characters" not in settings.without, "embedding" not in settings.without)
    centre, nothing = centred(terms.described.embeddings)[1], np.zeros(len(train.ids), np.float32)
    no_text = space.vectors(reader.read([""], "query"), centre)
    featurizer = Featurizer(
        text_features=list(card.features),
        space=space,
        centres=centre[None],
        mean_texts=no_text,
        state_space=StateSpace([], [], with_history=False),
        catalog=Catalog.of(terms, space, no_text),
        memory=Memory([], np.empty((0, 0), np.float32)),
        profiles=None,
        prior=nothing,
        lookalikes=nothing,
        usual_offer=len(train.ids),
        computed=Computed(),
        meaning=MeaningSpace.of(transformer, train.candidates, None) if transformer else None,
    )
    layout = featurizer.layout
    used = layout.named(FROM_DESCRIPTIONS) & ~left_out(layout, settings.without)
    static = Linear(starting_weights(layout, used & layout.is_static)[: layout.static_count], np.zeros(1, np.float32))
    full = Linear(starting_weights(layout, used), static.bias)
    sure_lead = SURE_LEAD if settings.encoder == MINILM else None
    return _parts(
        train,
        settings=settings,
        card=card,
        reward_range=[0.0, 1.0],
        featurizer=featurizer,
        linear=static,
        newcomer=static,
        trees=None,
        cascade=Cascade(full, full, sure_lead=sure_lead) if transformer else None,
        calibrator=Calibrator.unmeasured(train.kind, layout.static_count),
        quality={"decisions": 0, "groups": 0},
    )


def _fit(training: FeatureTrainer, card: Card) -> Parts:
    train, settings, outcomes, roles = training.train, training.settings, training.outcomes, roles_of(card)
    if "other-fields" in settings.without:
        roles = Roles(roles.texts[:1], [], [])
    featurizer, signals, joint_scores, joint_familiarity = training.learn(roles)
    features, layout, used, pairs = training.design(signals, roles, training.random, joint_scores)
    labels, offers, groups = training.labels, training.offers, outcomes.groups[training.sample]
    static, familiarity = features[:, : layout.static_count], signals.familiarity

    def earned(model: Linear) -> Floats:
        return precision_at_r(model.logits(features), labels, labels * (not outcomes.is_policy), offers)

    def fit_stage(used: Mask) -> tuple[Linear, Linear]:
        """Fit the weights for trained candidates, and those for candidates of which only the description is known."""
        linear = (fit_policy if outcomes.is_policy else fit_choices)(pairs, layout, used, earned, groups)
        return linear, fit_linear(pairs, layout, used & layout.named(FROM_DESCRIPTIONS))

    stages = [fit_stage(used & layout.is_static)]
    if featurizer.meaning:
        # Words and their static vectors say nothing of a request in another language.
        neutral = ~layout.is_static | layout.where(lambda trait: trait.family == "dependency")
        stages.append(fit_stage(used & neutral if training.crosses_languages else used))
    trees, boost = None, np.zeros(1, np.float32)
    if settings.learner != "linear":
        trees, boost = fit_trees(settings.learner, pairs, stages[-1][0], static, groups, settings.seed)
    by_stage = [linear.logits(features) + boost for linear, _ in stages]
    margins = None
    if not outcomes.is_policy:
        margins = floor_margins(((outcomes.by_group @ outcomes.labels) > 0).sum(axis=0), labels.sum(axis=1).mean())
        for each, (_, newcomer) in zip(by_stage, stages, strict=True):
            floored(each, newcomer.logits(features), margins)

    scores, cascade, needed = by_stage[0], None, None
    if joint_familiarity is not None:
        cascade = Cascade(*stages[1])
        if not training.crosses_languages:
            cascade.fit_thresholds(scores, by_stage[1], labels, offers, familiarity, settings.unfamiliar)
        lowest = np.quantile([familiarity, joint_familiarity], settings.unfamiliar, axis=1)
        cascade.familiarity_shift, needed = float(lowest[0] - lowest[1]), cascade.is_needed(scores, offers, familiarity)
        scores = np.where(needed[:, None], by_stage[1], scores)
        familiarity = np.where(needed, joint_familiarity + cascade.familiarity_shift, familiarity)
    held = HeldOut(static, scores, labels, offers, familiarity, outcomes.true_groups[training.sample])
    calibrator = Calibrator.fit(held, layout.named(FROM_DESCRIPTIONS)[: layout.static_count], train.kind, settings)
    linear, newcomer = (Linear(each.weights[: layout.static_count], each.bias) for each in stages[0])
    return _parts(
        train,
        settings=settings,
        card=card,
        reward_range=[outcomes.low, outcomes.high],
        featurizer=featurizer,
        linear=linear,
        newcomer=newcomer,
        trees=trees,
        cascade=cascade,
        margins=margins,
        inherits=not outcomes.is_policy,
        calibrator=calibrator,
        quality=measure_quality(calibrator, held)
        | ({} if needed is None else {"transformer_share": float(needed.mean())}),
    )


def default_card(train: DecisionSet) -> Card:
    """Make the card of every field of the context that varies and that the guard does not call a leak."""
    return Card(features=safe_fields(train))


def one_thread() -> AbstractContextManager:
    """Keep BLAS to one thread: on matrices of this size more mostly wait, and make the last digits vary."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class HeadMethod:
    """Our head as a method that the runner can evaluate. Without its encoder's weights it does not run."""

    def __init__(self, settings: HeadSettings, card: Card | None = None) -> None:
        self.settings, self.card, self._encoder = settings, card, settings.encoder

    @property
    def model(self) -> str:
        settings = self.settings
        without = f", without {' and '.join(settings.without)}" if settings.without else ""
        return f"{settings.learner} learner, {self._encoder} encoder{without}"

    @property
    def checksums(self) -> dict[str, str]:
        return model_checksums(self._encoder)

    def fit(self, train: DecisionSet) -> Self:
        if self.settings.encoder == AUTO:
            self._encoder = encoder_for(wordings(train))
        self.head = _fitted_head(train, self.settings.model_copy(update={"encoder": self._encoder}), self.card)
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
