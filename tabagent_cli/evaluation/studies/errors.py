"""Two studies of the answers: how many right candidates there are, and where a method's misses fall."""

from collections import Counter

import numpy as np
from pydantic import Field

from tabagent_cli.benchmarks.appworld import LEVELS
from tabagent_cli.decisions import Decision
from tabagent_cli.evaluation.metrics import Floats, top_shares
from tabagent_cli.evaluation.statistics import percentages
from tabagent_cli.evaluation.studies.study import (
    DATASET,
    WHOLE,
    Evaluated,
    Findings,
    SetStudy,
    Subject,
    in_slice,
    set_apart,
    slice_names,
)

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
