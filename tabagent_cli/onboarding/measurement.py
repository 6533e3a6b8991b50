"""Cross-validate a head beside its baselines, and say whether it has learned the decision.

`onboard` measures in full. `scan` takes a quick look at every decision that recurs in the logs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np

from tabagent_cli.base.encoders import MINILM, STATIC
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.masking import mask_start
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.evaluation.baselines.embedding import EmbeddingClassifier
from tabagent_cli.evaluation.comparison import Comparison, MethodLike, cross_validate
from tabagent_cli.evaluation.metrics import Scored
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.evaluation.wrappers import WithCard
from tabagent_cli.extraction import Options, Summary
from tabagent_cli.extraction.survey import survey
from tabagent_cli.head.head import Answer, Head
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.token_matching import tokens_pay
from tabagent_cli.head.transformer import Transformer
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.guard import safe_fields
from tabagent_cli.schema.table import best_ids

HEAD, EMBEDDING, BM25, POPULARITY, CHANCE = "tabagent", "minilm-lr", "bm25", "popularity", "chance"
FOLDS, QUICK_FOLDS = 5, 3
FEWEST_GROUPS = 5
MAX_DECISIONS = 10_000
LARGE_CATALOG = 100
"""With more candidates, five logistic regressions would take longer than all of the head's fits."""
MISSES_SHOWN = 5
QUOTED_LENGTH = 160


@dataclass(frozen=True)
class MethodResult:
    score: Interval
    head_lead: Interval
    """The head's score minus this one, paired."""
    size_for_95: int | None = None
    size_for_99: int | None = None
    """The shortest list of fixed length that holds this percentage of the needed ids. A policy has none."""


@dataclass(frozen=True)
class CurvePoint:
    training_groups: int
    score: Interval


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
    """Every figure comes from held-out groups."""

    metric: str
    decisions: int
    groups: int
    mean_offered: float
    methods: dict[str, MethodResult]
    not_run: dict[str, str]
    """Why a baseline is missing from `methods`."""
    deferred: float
    right_when_answering: float | None
    learning_curve: list[CurvePoint]
    worst_misses: list[Miss]
    on_half: list[str]
    """The baselines that trained on half of the groups. The head's lead is that of a head which did so too."""


class Answered(NamedTuple):
    """A decision, as answered and scored by a head that was trained without its group."""

    decision: Decision
    head: Head
    answer: Answer
    scored: Scored

    @property
    def is_right(self) -> bool:
        return self.answer.ids[0] in best_ids(self.decision)


class Learned(StrEnum):
    YES = "learnable"
    UNCLEAR = "unclear"
    NO = "no better than popularity"
    TOO_FEW = "too few tasks"


def learned(methods: dict[str, MethodResult]) -> tuple[Learned, str]:
    """Say whether the head beats both popularity and chance, and name the one that is harder to beat."""
    # Among evenly used answers popularity scores below chance, since a training fold lacks what its test fold has.
    rival = min((POPULARITY, CHANCE), key=lambda name: methods[name].head_lead.bounds)
    lead = methods[rival].head_lead
    return Learned.YES if lead.is_above() else Learned.UNCLEAR if lead.value > 0 else Learned.NO, rival


def count_groups(decision_set: DecisionSet) -> int:
    return len({decision.group for decision in decision_set.scored})


def measure(
    sample: DecisionSet, settings: HeadSettings, find_card: Callable[[DecisionSet], Card], progress: Report
) -> tuple[Measurement, list[Answered]]:
    """Cross-validate in full. `find_card` sees the training part of one fold at a time."""
    baselines = (POPULARITY, CHANCE) if sample.kind is Kind.POLICY else (BM25, POPULARITY, CHANCE)
    comparison = _compare(sample, settings, find_card, baselines, FOLDS, progress)
    progress("Measuring the learning curve", 0, None)
    if not tokens_pay(len(sample.ids), len(sample.decisions) * (FOLDS - 1) // FOLDS):
        # Heads of fewer decisions would start to compare tokens, for which every text has to be read again.
        settings = settings.model_copy(update={"without": (*settings.without, "tokens")})
    # Two folds train on half of the tasks each, and still score every decision. That takes 4 fits, and not 10.
    halves = _compare(sample, settings, find_card, (), 2, no_report)
    beside = halves if len(sample.ids) > LARGE_CATALOG else comparison
    not_run = _add_embedding_baseline(beside, settings, progress)
    methods, groups = _results(comparison), count_groups(sample)
    on_half = [name for name in halves.methods if name != HEAD]
    methods |= {name: _results(halves)[name] for name in on_half}
    curve = {size: Interval.of(score) for size, score in halves.learning_curve(HEAD, [groups // 4], True).items()}
    curve[groups * (FOLDS - 1) / FOLDS] = methods[HEAD].score
    answers = _answers(comparison)
    kept = [each.is_right for each in answers if not each.answer.defer]
    return Measurement(
        metric=comparison.validation.metrics[comparison.metrics[0]].title,
        decisions=len(answers),
        groups=groups,
        mean_offered=fmean(len(sample.offered(decision)) for decision in sample.scored),
        methods=methods,
        not_run=not_run,
        deferred=1 - len(kept) / len(answers),
        right_when_answering=fmean(kept) if kept else None,
        learning_curve=[CurvePoint(round(size), score) for size, score in curve.items()],
        worst_misses=_worst_misses(answers, sample.ids),
        on_half=on_half,
    ), answers


def sample_of_groups(decision_set: DecisionSet) -> DecisionSet:
    """Draw whole groups until they have `MAX_DECISIONS` decisions, and until each fold has 20 groups to score."""
    sizes = Counter(decision.group for decision in decision_set.decisions)
    scored = {decision.group for decision in decision_set.scored}
    kept: set[str] = set()
    decisions = scored_groups = 0
    for group in Random(0).sample(sorted(sizes), len(sizes)):
        if decisions >= MAX_DECISIONS and scored_groups >= 20 * FOLDS:
            break
        kept.add(group)
        decisions += sizes[group]
        scored_groups += group in scored
    return decision_set.with_decisions(decision for decision in decision_set.decisions if decision.group in kept)


def quoted(text: str) -> str:
    """Shorten a text and mask it, whether the set is masked or not, since a report gets passed around."""
    return " ".join(mask_start(text, QUOTED_LENGTH).split())


def _compare(
    sample: DecisionSet,
    settings: HeadSettings,
    find_card: Callable[[DecisionSet], Card],
    baselines: Sequence[str],
    folds: int,
    progress: Report,
) -> Comparison:
    metric = "route_at_1" if sample.kind is Kind.POLICY else "p_at_r"
    methods: dict[str, MethodLike] = {
        HEAD: lambda _: WithCard(settings, find_card),
        **{name: name for name in baselines},
    }
    return cross_validate(sample, methods, folds, [metric], progress=progress)


def _add_embedding_baseline(comparison: Comparison, settings: HeadSettings, progress: Report) -> dict[str, str]:
    """Cross-validate what an engineer would otherwise build. Returns the reason, by its name, if it was not run."""
    if settings.encoder == STATIC:  # Whoever asks for the static head expects no download.
        return {EMBEDDING: "it needs a transformer, and this head has none"}
    progress(f"Cross-validating {EMBEDDING}", 0, None)
    fits: list[EmbeddingClassifier] = []
    # Where every prompt opens with the same worked example, the user's own words are in the latest message.
    field = "request" if len({each.context["request"] for each in comparison.validation.scored}) > 1 else "last_user"

    def make(seed: int) -> EmbeddingClassifier:
        # No verdict rests on it, so it takes the vectors that the head has made, and tries its two forms only once.
        encoder = Transformer(MINILM, with_tokens="tokens" not in settings.without)
        fits.append(EmbeddingClassifier(encoder, fits[-1].blends if fits else None, field))
        return fits[-1]

    try:
        comparison.add(EMBEDDING, make)
    except NotAvailable as error:
        return {EMBEDDING: str(error)}
    return {}


def _results(comparison: Comparison) -> dict[str, MethodResult]:
    estimates, sample = comparison.estimates(), comparison.validation.decision_set
    results = {}
    for name, estimate in estimates.items():
        scored = (each.scored for each in comparison.held_out[name])
        sizes = () if sample.kind is Kind.POLICY else _shortlist_sizes(scored, len(sample.ids))
        results[name] = MethodResult(Interval.of(estimate), Interval.of(estimates[HEAD].minus(estimate)), *sizes)
    return results


def _answers(comparison: Comparison) -> list[Answered]:
    by_head = defaultdict(list)
    for held_out in comparison.held_out[HEAD]:
        by_head[cast(WithCard, held_out.method).head].append(held_out)
    return [
        Answered(each.decision, head, answer, each.scored)
        for head, fold in by_head.items()
        for each, answer in zip(fold, head.decide_many(each.decision.query._asdict() for each in fold), strict=True)
    ]


def _shortlist_sizes(held_out: Iterable[Scored], catalog_size: int) -> tuple[int, int]:
    """Return how many of the best candidates hold 95% and 99% of the needed ids. Tied ids share their ranks."""
    needed_at_rank = np.zeros(catalog_size)
    for scored in held_out:
        for score in scored.scores[scored.labels > 0]:
            above, tied = np.count_nonzero(scored.scores > score), np.count_nonzero(scored.scores == score)
            needed_at_rank[above : above + tied] += 1 / tied
    recall = (needed_at_rank.cumsum() / needed_at_rank.sum()).round(9)
    return int(recall.searchsorted(0.95)) + 1, int(recall.searchsorted(0.99)) + 1


def _worst_misses(answers: Sequence[Answered], ids: Sequence[str]) -> list[Miss]:
    """Pick wrong first choices, one for each group: first those not deferred, then those that ranked lowest."""
    misses = []
    for decision, _, answer, (scores, labels, columns, _) in (each for each in answers if not each.is_right):
        best = int(np.where(labels == labels.max(), scores, -np.inf).argmax())
        rank, text = int(np.count_nonzero(scores >= scores[best])), decision.context.get("last_user")
        text = text or decision.context["request"]
        misses.append(Miss(decision.group, text, ids[columns[best]], rank, answer.ids[0], answer.defer))
    worst: dict[str, Miss] = {}
    for miss in sorted(misses, key=lambda miss: (miss.deferred, -miss.rank)):
        if len(worst) < MISSES_SHOWN and miss.group not in worst:
            worst[miss.group] = replace(miss, group=quoted(miss.group), text=quoted(miss.text))
    return list(worst.values())


@dataclass(frozen=True)
class Learnability:
    verdict: Learned
    decisions: int = 0
    groups: int = 0
    metric: str | None = None
    tabagent: float | None = None
    popularity: float | None = None
    gain_interval: tuple[float, float] | None = None
    """The 95% interval of the lead over popularity, or over chance if that is harder to beat."""


@dataclass(frozen=True)
class RecurringDecision:
    decision: str
    """What `extract --decision` takes."""
    count: int
    distinct_answers: int
    totals: dict[str, float]
    """Logged seconds, cost and tokens. What the logs do not give is absent."""
    means: dict[str, float]
    """The same, per reply that logs it."""
    learnability: Learnability


def scan(paths: Sequence[str | Path], options: Options, progress: Report) -> tuple[Summary, list[RecurringDecision]]:
    """List the decisions that recur in the logs, with what each costs and how well a head would learn it."""
    summary, tallies = survey(paths, options, progress)
    found = []
    for done, (name, tally) in enumerate(tallies.items()):
        progress(f"Trying {name}", done, len(tallies))
        means = {key: amount / tally.replies[key] for key, amount in tally.totals.items()}
        learnability = _quick_look(tally.sample) if tally.sample else Learnability(Learned.TOO_FEW)
        found.append(RecurringDecision(name, tally.count, len(tally.labels), tally.totals, means, learnability))
    return summary, found


def _quick_look(sample: DecisionSet) -> Learnability:
    """Use fewer folds and the static head, which is quick and needs no download."""
    counts = len(sample.scored), count_groups(sample)
    if count_groups(sample) < FEWEST_GROUPS:
        return Learnability(Learned.TOO_FEW, *counts)
    comparison = _compare(
        sample,
        HeadSettings(encoder=STATIC),
        lambda train: Card(features=safe_fields(train)),
        (POPULARITY, CHANCE),
        QUICK_FOLDS,
        no_report,
    )
    methods = _results(comparison)
    verdict, rival = learned(methods)
    head, popularity = (round(methods[name].score.value, 1) for name in (HEAD, POPULARITY))
    return Learnability(verdict, *counts, comparison.metrics[0], head, popularity, methods[rival].head_lead.bounds)
