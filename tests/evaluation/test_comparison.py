import numpy as np
import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.evaluation.comparison import cross_validate
from tabagent_cli.evaluation.statistics import Interval

TOOLS = ("flight", "pizza", "rain")


def decision_set(*more):
    decisions = [
        Decision(id=f"d{n:02}", group=f"g{n // 2:02}", context=f"about {TOOLS[n % 3]}", chosen=[TOOLS[n % 3]])
        for n in range(40)
    ]
    return DecisionSet.build([Candidate(id=tool) for tool in TOOLS], [*decisions, *more])


class Mentioned:
    """Right whenever it was fitted on at least `needs` decisions, and else no better than chance."""

    model = "mentions"

    def __init__(self, needs=0):
        self.needs, self.seen = needs, []

    def fit(self, train):
        self.seen += train.decisions
        return self

    def score(self, queries):
        knows = len(self.seen) >= self.needs
        offers = [(query.context["request"], query.candidates or TOOLS) for query in queries]
        return [np.array([float(knows and tool in request) for tool in tools]) for request, tools in offers]


def test_names_objects_and_classes_are_compared_on_the_same_folds():
    comparison = cross_validate(decision_set(), ["chance", Mentioned, Mentioned(needs=99), "oracle"], 4, ["p_at_r"])
    assert comparison.methods == ["chance", "Mentioned", "Mentioned-2", "oracle"]
    assert comparison.estimate("Mentioned") == comparison.estimate("oracle") == Interval(100, 100, 100)
    assert str(comparison.lead("Mentioned", "chance")) == "66.7 [66.7, 66.7]"
    assert comparison.lead("Mentioned-2", "chance") == Interval(0, 0, 0)


def test_an_object_is_copied_for_each_fit_so_nothing_crosses_folds():
    mine = Mentioned()
    held_out = cross_validate(decision_set(), {"mine": mine}).held_out["mine"]
    assert not mine.seen
    assert len(held_out) == 40
    assert all(each.decision.group not in {seen.group for seen in each.method.seen} for each in held_out)


def test_decisions_without_a_choice_a_label_or_a_real_origin_only_train():
    extra = [
        Decision(id="forced", group="x", context="a", candidates=["rain"], chosen=["rain"]),
        Decision(id="unlabelled", group="x", context="a", chosen=[]),
        Decision(id="made", group="x", context="a", chosen=["rain"], synthetic=True),
    ]
    comparison = cross_validate(decision_set(*extra), ["chance", Mentioned])
    assert comparison.estimate("chance").value == pytest.approx(100 / 3)
    assert len(comparison.held_out["chance"]) == 40
    assert all(len(each.method.seen) == 35 for each in comparison.held_out["Mentioned"])


@pytest.mark.parametrize(
    ("by_group", "expected"), [(False, {4: 33, 8: 33, 20: 100, 32: 100}), (True, {4: 33, 8: 100, 16: 100})]
)
def test_a_learning_curve_counts_decisions_or_groups_and_ends_at_the_whole_fold(by_group, expected):
    curve = cross_validate(decision_set(), {"mine": Mentioned(needs=10)}).learning_curve("mine", [4, 8, 20], by_group)
    assert {size: round(point.value) for size, point in curve.items()} == expected


def test_an_unknown_name_is_refused_before_any_fit():
    with pytest.raises(TabAgentError, match="unknown method 'bm26'"):
        cross_validate(decision_set(), ["bm26"])


def test_a_comparison_prints_as_a_table_and_names_what_it_lacks():
    comparison = cross_validate(decision_set(), ["chance", Mentioned], metrics=["mrr"])
    assert str(comparison) == "chance     mrr 61.1 [61.1, 61.1]\nMentioned  mrr 100.0 [100.0, 100.0]"
    with pytest.raises(TabAgentError, match="no method 'mentioned'; did you mean 'Mentioned'"):
        comparison.lead("mentioned", "chance")
    with pytest.raises(TabAgentError, match="no metric 'map'; choose from mrr"):
        comparison.estimate("chance", "map")


def test_an_interval_prints_in_any_style_and_knows_its_side():
    lead = Interval(1.26, 0.04, 2.5)
    assert (str(lead), f"{lead:+.2f}", str(Interval(-0.01))) == ("1.3 [0.0, 2.5]", "+1.26 [+0.04, +2.50]", "0.0")
    assert (lead.is_above(), lead.is_above(1), lead.is_below(3), Interval(5).is_above()) == (True, False, True, False)
