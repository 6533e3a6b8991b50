"""Does a method know when its first choice is wrong, and what does deferring those decisions buy?"""

from functools import partial

import numpy as np

from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.metrics import Floats, Scored, top_shares
from tabagent_cli.evaluation.results import MethodRun
from tabagent_cli.evaluation.studies.study import WHOLE, Evaluated, Findings, SetStudy, Subject
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.training import HeadMethod

BINS = 10
COVERAGES = np.arange(10, 101, 10)

Figures = dict[tuple[str, str], float]
"""By slice and metric."""


class Calibration(SetStudy):
    metrics = ()
    kinds = tuple(Kind)
    differs_from_paper = "an error here is a wrong first choice, and the paper does not say what it counts as one"

    def measure(self, subject: Subject) -> Findings:
        for method in subject.methods:
            result = subject.evaluate(method)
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
