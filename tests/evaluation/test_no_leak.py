"""Where labels are random for each group, nothing can be learned, and any score above chance is a leak."""

import random
from functools import partial

import numpy as np
import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.evaluation.cross_validation import CrossValidation, FoldSettings, fold_of_groups
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.registry import METHODS

ARMS = ["north", "south", "east", "west"]
GROUPS = 80
MARGIN = 3 * (0.25 * 0.75 / GROUPS) ** 0.5
WITHOUT_EXTRAS = [name for name, entry in METHODS.items() if entry.cost != "neural"]


def random_labels(kind, grouped=True):
    rng, decisions = random.Random(0), []
    for group in range(GROUPS):
        words = " ".join("".join(rng.choices("bcdfgklmnaeiou", k=7)) for _ in range(2))
        right = rng.choice(ARMS)
        rewards = {arm: float(arm == right) for arm in ARMS}
        outcome = {"rewards": rewards} if kind is Kind.POLICY else {"chosen": [right]}
        context = {"request": words, "target": f"[{words}]"}
        for run in range(4):
            name = f"{group}-{run}"
            decisions.append(Decision(id=name, group=str(group) if grouped else name, context=context, **outcome))
    return DecisionSet.build([Candidate(id=arm) for arm in ARMS], decisions, kind)


def measured(decisions, make):
    name = "route_at_1" if decisions.kind is Kind.POLICY else "p_at_r"
    folds = fold_of_groups(decisions, FoldSettings(count=3))
    validation = CrossValidation(decisions, folds, {"hit": metric_named(name, decisions.kind)})
    return validation.measures(validation.held_out([make]))


def assert_at_chance(method, decisions):
    measures = measured(decisions, partial(METHODS[method].make, MethodSettings(), 0))
    hits = np.mean([measure["hit"] for measure in measures.values()])
    assert abs(hits - 0.25) < MARGIN, f"{hits:.0%} is not chance"


@pytest.mark.parametrize("kind", list(Kind))
@pytest.mark.parametrize("method", WITHOUT_EXTRAS)
def test_every_method_scores_at_chance(method, kind):
    assert_at_chance(method, random_labels(kind))


@pytest.mark.parametrize("kind", [Kind.RANKING, Kind.POLICY])
@pytest.mark.parametrize("method", ["tabagent", "tabagent-paper", "tabagent-paper-synth", "tag-lookup"])
def test_the_same_check_fails_when_the_grouping_is_broken(method, kind):
    with pytest.raises(AssertionError, match="is not chance"):
        assert_at_chance(method, random_labels(kind, grouped=False))


def test_a_method_never_trains_on_a_tested_group_and_scores_bare_queries():
    real = random_labels(Kind.RANKING)
    copies = [each.model_copy(update={"id": each.id + "s", "synthetic": True}) for each in real.decisions]
    tested = []

    class Spy:
        def fit(self, train):
            self.known = {decision.context["request"] for decision in train.decisions}
            assert any(decision.synthetic for decision in train.decisions)
            return self

        def score(self, queries):
            assert all(query._fields == ("context", "history", "candidates") for query in queries)
            assert not self.known & {query.context["request"] for query in queries}
            tested.extend(queries)
            return [np.zeros(len(ARMS)) for _ in queries]

    measures = measured(real.with_decisions([*real.decisions, *copies]), Spy)
    assert sorted(measures) == [decision.id for decision in real.decisions]
    assert len(tested) == len(real.decisions)
