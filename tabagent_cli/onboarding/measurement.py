"""Cross-validate the head beside its baselines. Every figure here comes from held-out groups."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tabagent_cli.base.masking import mask_start
from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.evaluation.config import BootstrapSettings, FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import Scored, metric_named
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.runner import CrossValidation, HeldOut, fold_of_groups, is_scored
from tabagent_cli.evaluation.statistics import Estimate, bootstrap
from tabagent_cli.head.head import Answer
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Card
from tabagent_cli.traces.logs import Progress

HEAD, POPULARITY, BM25, CHANCE = "tabagent", "popularity", "bm25", "chance"
FOLDS = 5
TRAINING_SHARES = (0.25, 0.5)
MAX_DECISIONS = 10_000
MISSES_SHOWN = 5
QUOTED_LENGTH = 160

CardFinder = Callable[[DecisionSet], Card]


@dataclass(frozen=True)
class Figure:
    """With its 95% interval over groups."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class MethodResult:
    score: Figure
    head_lead: Figure
    """The head's score minus this one, paired."""
    size_for_95: int | None
    size_for_99: int | None
    """The shortest list of fixed length that holds this percentage of the needed ids. A policy has none."""


@dataclass(frozen=True)
class CurvePoint:
    training_groups: int
    score: Figure


@dataclass(frozen=True)
class Miss:
    group: str
    text: str
    needed: str
    rank: int
    answered: str
    deferred: bool


@dataclass(frozen=True)
class Measurement:
    metric: str
    decisions: int
    groups: int
    mean_offered: float
    methods: dict[str, MethodResult]
    deferred: float
    right_when_answering: float | None
    learning_curve: list[CurvePoint]
    worst_misses: list[Miss]


class Trial(NamedTuple):
    """A decision, and the answer of a head that never saw its group."""

    decision: Decision
    answer: Answer

    @property
    def is_right(self) -> bool:
        labels = self.decision.labels
        return labels.get(self.answer.ids[0]) == max(labels.values())


def measure(
    decision_set: DecisionSet, settings: HeadSettings, card_for: CardFinder, progress: Progress
) -> tuple[Measurement, list[Trial]]:
    """`card_for` sees the training part of one fold at a time. The trials are in the order of the set.

    Decisions with one candidate are among the trials, since they are billed, and count in no figure.
    """
    sample = _sample(decision_set)
    is_policy = sample.kind is Kind.POLICY
    name = "route_at_1" if is_policy else "p_at_r"
    metric = metric_named(name, sample.kind)
    validation = CrossValidation(sample, fold_of_groups(sample, FoldSettings(count=FOLDS)), {name: metric})
    held, answers, training_groups = _head_held_out(validation, settings, card_for, progress)
    baselines = (POPULARITY, CHANCE) if is_policy else (POPULARITY, BM25, CHANCE)
    for baseline in baselines:
        held[baseline] = _by_id(validation.held_out([partial(METHODS[baseline].make, MethodSettings(), 0)]))

    decisions = validation.scored
    columns = {key: (metric, [metric.measure(rows[each.id]) for each in decisions]) for key, rows in held.items()}
    groups = [decision.group for decision in decisions]
    estimates = bootstrap(columns, groups, BootstrapSettings())
    methods = {
        method: MethodResult(
            _figure(estimates[method]),
            _figure(estimates[HEAD].minus(estimates[method])),
            *(
                (None, None)
                if is_policy
                else _shortlist_sizes((held[method][each.id] for each in decisions), len(sample.ids))
            ),
        )
        for method in (HEAD, *baselines)
    }
    trials = [Trial(decision, answers[decision.id]) for decision in filter(is_scored, sample.decisions)]
    answered = [trial.is_right for trial in trials if not trial.answer.defer and sample.has_choice(trial.decision)]
    curve = {round(fmean(counts)): _figure(estimates[key]) for key, counts in training_groups.items()}
    return Measurement(
        metric=metric.title,
        decisions=len(decisions),
        groups=len(set(groups)),
        mean_offered=fmean(len(sample.offered(decision)) for decision in decisions),
        methods=methods,
        deferred=1 - len(answered) / len(decisions),
        right_when_answering=fmean(answered) if answered else None,
        learning_curve=[CurvePoint(*point) for point in curve.items()],
        worst_misses=_worst_misses(trials, held[HEAD], sample.ids),
    ), trials


def groups_with_a_choice(decision_set: DecisionSet) -> set[str]:
    return {each.group for each in decision_set.decisions if is_scored(each) and decision_set.has_choice(each)}


def quoted(text: str) -> str:
    """Masked whether the set is or not, since a report gets passed around."""
    return " ".join(mask_start(text, QUOTED_LENGTH).split())


def _head_held_out(
    validation: CrossValidation, settings: HeadSettings, card_for: CardFinder, progress: Progress
) -> tuple[dict[str, dict[str, Scored]], dict[str, Answer], dict[str, list[int]]]:
    """The scores and the numbers of training groups at each point of the curve, and the answers at its last."""
    shares = {**{f"{share:.0%}": share for share in TRAINING_SHARES}, HEAD: 1.0}
    held: dict[str, dict[str, Scored]] = {key: {} for key in shares}
    training_groups: dict[str, list[int]] = {key: [] for key in shares}
    answers: dict[str, Answer] = {}
    for done, (train, test) in enumerate(validation.splits()):
        progress("Cross-validating", done, FOLDS)
        groups, card = _shuffled_groups(train.decisions, seed=done), card_for(train)
        for key, share in shares.items():
            kept = set(groups[: math.ceil(share * len(groups))])
            part = train.with_decisions(each for each in train.decisions if each.group in kept)
            fitted = HeadMethod(settings, card).fit(part)
            held[key] |= _by_id(validation.score(fitted, train, test))
            training_groups[key].append(len(kept))
        billed = [each for each in validation.decision_set.decisions if validation.fold_of.get(each.group, 0) == done]
        given = fitted.head.decide_many(decision.query._asdict() for decision in billed)
        answers.update(zip((decision.id for decision in billed), given, strict=True))
    return held, answers, training_groups


def _sample(decision_set: DecisionSet) -> DecisionSet:
    """Whole groups, until they have enough decisions."""
    sizes = Counter(decision.group for decision in decision_set.decisions)
    kept: set[str] = set()
    choosing = groups_with_a_choice(decision_set)
    total = telling = 0
    for group in _shuffled_groups(decision_set.decisions, seed=0):
        if total >= MAX_DECISIONS and telling >= 20 * FOLDS:
            break
        kept.add(group)
        total += sizes[group]
        telling += group in choosing
    return decision_set.with_decisions(decision for decision in decision_set.decisions if decision.group in kept)


def _shuffled_groups(decisions: Iterable[Decision], seed: int) -> list[str]:
    groups = sorted({decision.group for decision in decisions if is_scored(decision)})
    return Random(seed).sample(groups, len(groups))


def _by_id(held_out: Iterable[HeldOut]) -> dict[str, Scored]:
    return {each.decision.id: each.scored for each in held_out}


def _figure(estimate: Estimate) -> Figure:
    low, high = estimate.interval("percentile") or (math.nan, math.nan)
    return Figure(estimate.value, low, high)


def _shortlist_sizes(held_out: Iterable[Scored], catalog_size: int) -> tuple[int, int]:
    needed_at_rank = np.zeros(catalog_size)
    for scored in held_out:
        for score in scored.scores[scored.labels > 0]:
            above, tied = np.count_nonzero(scored.scores > score), np.count_nonzero(scored.scores == score)
            needed_at_rank[above : above + tied] += 1 / tied
    recall = (needed_at_rank.cumsum() / needed_at_rank.sum()).round(9)
    return int(recall.searchsorted(0.95)) + 1, int(recall.searchsorted(0.99)) + 1


def _worst_misses(trials: Sequence[Trial], held: dict[str, Scored], ids: Sequence[str]) -> list[Miss]:
    """Those that the head would have acted on come first, then the lowest ranks. A group shows once."""
    misses = []
    for trial in trials:
        if not trial.is_right:
            (decision, answer), scored = trial, held[trial.decision.id]
            best = int(np.where(scored.labels == scored.labels.max(), scored.scores, -np.inf).argmax())
            rank = int(np.count_nonzero(scored.scores >= scored.scores[best]))
            misses.append((answer.defer, -rank, decision.id, trial, ids[scored.columns[best]]))
    worst: dict[str, Miss] = {}
    for deferred, negated_rank, _, (decision, answer), needed in sorted(misses):
        if len(worst) < MISSES_SHOWN and decision.group not in worst:
            text = quoted(decision.context.get("last_user") or decision.context["request"])
            worst[decision.group] = Miss(quoted(decision.group), text, needed, -negated_rank, answer.ids[0], deferred)
    return list(worst.values())
