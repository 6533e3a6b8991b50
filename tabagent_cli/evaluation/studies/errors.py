"""Three studies of answers: how many are right, where the misses fall, and whether a method foresees them."""

from collections import Counter
from functools import partial

import numpy as np
from pydantic import Field

from tabagent_cli.benchmarks.appworld import LEVELS
from tabagent_cli.decisions import Decision, Kind
from tabagent_cli.evaluation.metrics import Floats, Scored, top_shares
from tabagent_cli.evaluation.results import WHOLE, MethodRun
from tabagent_cli.evaluation.statistics import percentages
from tabagent_cli.evaluation.studies.study import (
    DATASET,
    Evaluated,
    Findings,
    SetStudy,
    Subject,
    in_slice,
    set_apart,
    slice_names,
)
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.training import HeadMethod

LARGEST_SIZE = 6


class Statistics(SetStudy):
    """How large is a set, and how many right candidates do its decisions have?"""

    fits_methods = False

    def measure(self, subject: Subject) -> Findings:
        total, offered = len(subject.decisions), subject.validation.decision_set.offered
        for name in slice_names(subject.decisions):
            decisions = in_slice(subject.decisions, name)
            sizes = np.array([len(decision.labels) for decision in decisions])
            spread = sizes.std(ddof=1) if len(sizes) > 1 else 0.0
            of_sizes = {"mean": sizes.mean(), "median": np.median(sizes), "sd": spread}
            of_sizes |= {"min": sizes.min(), "max": sizes.max(), "cv": spread / sizes.mean()}
            levels = Counter(str(level) for each in decisions if (level := getattr(each, "difficulty", None)))
            figures = {
                "n_tasks": len(decisions),
                "n_groups": len({decision.group for decision in decisions}),
                "n_apis": len(set().union(*map(offered, decisions))),
                "share_pct": 100 * len(decisions) / total,
                **{f"tools_per_task_{statistic}": value for statistic, value in of_sizes.items()},
                **{f"n_tasks_{level}": levels[level] for level in LEVELS.values() if levels.keys() & LEVELS.values()},
            }
            yield from subject.rows(name, DATASET, figures)
        for name, count in sorted(Counter(map(size_slice, subject.decisions)).items()):
            yield from subject.rows(name, DATASET, {"n_tasks": count, "share_pct": 100 * count / total})


def size_slice(decision: Decision) -> str:
    return f"tools-{min(len(decision.labels), LARGEST_SIZE)}"


SEEN, NEW_COMBINATION, NEW_TOOL = "seen-combination", "unseen-combination", "unseen-tool"
FREQUENCIES = ("unseen", "rare", "common")


class Errors(SetStudy):
    """Do the misses fall on large answers, on rare tools, or on combinations that training never saw?"""

    rare: int = Field(default=5, ge=1)
    """A tool is rare if at most this many training decisions chose it."""

    metrics = ("p_at_r", "recall_at_9")

    def measure(self, subject: Subject) -> Findings:
        novelty, uses = _against_training(subject)
        for name in slice_names(subject.decisions):
            yield from _novel_shares(subject, name, novelty)
        results = [subject.evaluate(method) for method in subject.methods]
        for result in (result for result in results if result.measures):
            yield from self._misses(subject, result, uses)
        task = subject.task(results)
        task.decisions += [
            set_apart(result, name)
            for decision, result in zip(subject.decisions, task.decisions, strict=True)
            for name in (novelty[decision.id], size_slice(decision))
        ]
        yield task

    def _misses(self, subject: Subject, result: Evaluated, uses: dict[str, Floats]) -> Findings:
        """Share out the misses, the right tools that are not among the best R, by how often training chose them."""
        rows = []
        for decision, scored, _ in result.held_out:
            missed = scored.labels * (1 - top_shares(scored.scores, int(scored.labels.sum())))
            frequency = np.searchsorted([0, self.rare], uses[decision.id][scored.columns])
            rows.append(np.bincount(frequency, missed, len(FREQUENCIES)))
        misses, names = np.array(rows), [f"misses_{name}_pct" for name in FREQUENCIES]

        def shares(times: Floats) -> dict[str, float]:
            counts = times @ misses
            return dict(zip(names, 100 * counts / counts.sum(), strict=True))

        return subject.rows(WHOLE, result.run, subject.bootstrap(shares, (each.decision for each in result.held_out)))


def _against_training(subject: Subject) -> tuple[dict[str, str], dict[str, Floats]]:
    """Return, by decision, how new its answer is to its training fold, and how often that fold chose each tool."""
    novelty, uses = {}, {}
    for train, test in subject.validation.splits():
        combinations = {decision.chosen for decision in train.decisions}
        counts = Counter(name for decision in train.decisions if not decision.synthetic for name in decision.labels)
        by_column = np.array([counts[name] for name in train.ids], float)
        for decision in test:
            has_new_tool = not all(counts[name] for name in decision.labels)
            novelty[decision.id] = (
                NEW_TOOL if has_new_tool else SEEN if decision.chosen in combinations else NEW_COMBINATION
            )
            uses[decision.id] = by_column
    return novelty, uses


def _novel_shares(subject: Subject, name: str, novelty: dict[str, str]) -> Findings:
    decisions = in_slice(subject.decisions, name)
    kinds = np.array([novelty[decision.id] for decision in decisions])
    flags = {"novel_composition_share_pct": kinds != SEEN, "unseen_tool_share_pct": kinds == NEW_TOOL}
    return subject.rows(name, DATASET, subject.bootstrap(percentages(flags), decisions))


BINS = 10
COVERAGES = np.arange(10, 101, 10)

Figures = dict[tuple[str, str], float]
"""By slice and metric."""


class Calibration(SetStudy):
    """Does a method know when its first choice is wrong, and what does deferring those decisions buy?"""

    metrics = ()
    kinds = tuple(Kind)
    differs_from_paper = "an error here is a wrong first choice, and the paper does not say what it counts as one"

    def measure(self, subject: Subject) -> Findings:
        for method in subject.methods:
            # Our head is asked for its own confidence too. Of the paper's recipe only the scores count.
            result = subject.evaluate(method, None if method.startswith("tabagent-paper") else subject.maker(method))
            if result.measures:
                yield from _gates(subject, result)
            else:
                yield subject.row(WHOLE, result.run, "error_detection_auroc", None)


def _gates(subject: Subject, result: Evaluated) -> Findings:
    held_out = result.held_out
    wrong = np.array([_wrong(each.scored) for each in held_out])
    gaps = np.array([_score_gap(each.scored.scores, subject.plan.kind) for each in held_out])
    gap_rule = result.run.model_copy(update={"name": f"{result.run.name}-score-gap"})
    statistics: list[tuple[MethodRun, partial[Figures]]] = [(gap_rule, partial(_selection, _levels(gaps), wrong))]
    fitted = [(trained_method(each.method), each.decision.query) for each in held_out]
    answers = [method.head.decide(*query) for method, query in fitted if isinstance(method, HeadMethod)]
    if answers:
        confidence = np.array([answer.confidence for answer in answers])
        kept = np.array([not answer.defer for answer in answers], float)
        statistics.append((result.run, partial(_selection, _levels(confidence), wrong)))
        statistics.append((result.run, partial(_reliability, confidence, kept, wrong)))
    for run, statistic in statistics:
        for (name, metric), estimate in subject.bootstrap(statistic, (each.decision for each in held_out)).items():
            is_count = metric == "n_decisions"
            yield subject.row(name, run, metric, estimate.value / len(subject.choices.seeds) if is_count else estimate)


def _wrong(scored: Scored) -> float:
    return float(top_shares(scored.scores, 1) @ (scored.labels < scored.labels.max()))


def _score_gap(scores: Floats, kind: Kind) -> float:
    """Compute the paper's confidence: the largest drop between neighbouring scores, or a single class's top score."""
    return scores.max() if kind is Kind.SINGLE_CLASS else np.diff(np.sort(scores)).max(initial=0)


def _levels(confidence: Floats) -> np.ndarray:
    """Rank the decisions from 0, the most confident. Ties share a level."""
    return np.unique(-confidence, return_inverse=True)[1]


def _selection(levels: np.ndarray, wrong: Floats, times: Floats) -> Figures:
    """Measure how well confidence sorts right from wrong. Ties count as their expectation under a random order."""
    counts, errors = np.bincount(levels, times), np.bincount(levels, times * wrong)
    right = counts - errors
    auroc = errors @ (np.cumsum(right) - right / 2) / (errors.sum() * right.sum())
    kept, made = np.append(0, np.cumsum(counts)), np.append(0, np.cumsum(errors))
    sizes = np.arange(1, 101) / 100 * kept[-1]
    risks = 100 * np.interp(sizes, kept, made) / sizes
    curve = {(f"coverage-{share}", "risk_pct"): risks[share - 1] for share in COVERAGES}
    return {(WHOLE, "error_detection_auroc"): 100 * auroc, (WHOLE, "aurc"): risks.mean(), **curve}


def _reliability(confidence: Floats, kept: Floats, wrong: Floats, times: Floats) -> Figures:
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    counts, claimed, right = (np.bincount(bins, times * values) for values in (1, confidence, 1 - wrong))
    figures = {
        (WHOLE, "ece"): 100 * np.abs(claimed - right).sum() / times.sum(),
        (WHOLE, "brier"): 100 * times @ (wrong * confidence**2 + (1 - wrong) * (1 - confidence) ** 2) / times.sum(),
        (WHOLE, "coverage_pct"): 100 * times @ kept / times.sum(),
        (WHOLE, "risk_pct"): 100 * times @ (kept * wrong) / (times @ kept),
    }
    for at in np.flatnonzero(np.bincount(bins)):
        figures[f"bin-{at}", "confidence_pct"] = 100 * claimed[at] / counts[at]
        figures[f"bin-{at}", "accuracy"] = 100 * right[at] / counts[at]
        figures[f"bin-{at}", "n_decisions"] = counts[at]
    return figures
