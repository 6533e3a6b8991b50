"""The operators that the benchmarks' cards add to the paper's recipe."""

import pytest

from tabagent_cli.base.encoders import STATIC, encoder_named
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.operators import operator_for
from tabagent_cli.schema.table import TrainingTable


def values(operator, source="context.request", **keys):
    arms = [Candidate(id="a", domains=["air", "rail"]), Candidate(id="b", domains="air")]
    rows = [("red fox", "red fox", "rail", 1, 2), ("blue sea", "blue invoice", "air", 0, 4)]
    decisions = [
        Decision(
            id=f"d{number}",
            group=request,
            context={"request": request, "other": other, "domain": domain},
            rewards={"a": reward, "b": 0},
            costs={"a": cost, "b": 1},
        )
        for number, (request, other, domain, reward, cost) in enumerate(rows)
    ]
    table = TrainingTable.of(DecisionSet.build(arms, decisions))
    feature = Feature(name="f", family="state", type="number", operator=operator, source=source, **keys)
    fitted = operator_for(feature, encoder_named(STATIC))
    fitted.fit(table)
    return fitted.compute(table).values.toarray().ravel().tolist()


def test_listed_takes_a_list_or_one_value():
    assert values("listed", "context.domain", against="domains") == [1, 0, 1, 1]
    assert values("listed", "context.absent", against="absent") == [0, 0, 0, 0]


def test_pairs_compare_two_texts_of_the_decision():
    assert values("pair-jaccard", "[context.request, context.other]") == pytest.approx([1, 1 / 3])
    same, different = values("pair-cosine", "[context.request, context.other]")
    assert same == pytest.approx(1, abs=1e-4)
    assert different < 0.9
    with pytest.raises(TabAgentError, match="a list of two texts"):
        values("pair-jaccard")


def test_mean_cost_is_per_arm():
    assert values("mean-cost") == [3, 1]


def test_ease_never_counts_the_task_itself():
    assert values("neighbour-ease") == [0, 0.5]
