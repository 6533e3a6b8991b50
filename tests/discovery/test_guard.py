import random

import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, read_set
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.card_files import paper_card
from tabagent_cli.schema.guard import Guard, leak_warnings, safe_fields
from tests.set_files import CANDIDATES, travel_decisions


def travel(extra, candidates=CANDIDATES):
    """`extra(number, line)` gives further fields of a context."""
    lines = travel_decisions()
    decisions = [
        Decision(**{**line, "context": {**line["context"], **extra(number, line)}}) for number, line in enumerate(lines)
    ]
    return DecisionSet.build([Candidate(**each) for each in candidates], decisions)


def routing(extra):
    rng = random.Random(0)
    outcomes = [{"large": round(rng.random(), 2), "small": float(rng.random() < 0.5)} for _ in range(60)]
    decisions = [
        Decision(id=f"d{number}", group=f"g{number}", context={"request": "solve", "x": extra(each)}, rewards=each)
        for number, each in enumerate(outcomes)
    ]
    return DecisionSet.build([Candidate(id="large"), Candidate(id="small")], decisions)


def refusal(feature, train):
    return Guard(train).refusal(feature)


def reading(source, family="state", operator="text", **more):
    return Feature(name="f", family=family, type="text", operator=operator, source=source, **more)


@pytest.mark.parametrize(
    ("field", "why"),
    [("reward", "outcome"), ("isCorrect", "outcome"), ("next_tool", "future"), ("final_answer", "future"),
     ("Task-ID", "identifier")],
)  # fmt: skip
def test_a_field_is_refused_by_its_name(field, why):
    assert why in refusal(reading(f'context."{field}"'), travel(lambda number, _: {field: number % 2}))


@pytest.mark.parametrize(
    "source",
    ["@", "context", "context.*", "*.meta", "values(context)", "to_string(context.meta)", "context.meta[*].reward",
     "context.meta[].*", "context.meta[?reward > `0`].app", "length(context.meta[?reward == `1`])",
     "max_by(context.meta, &reward).app", "context.missing || context.meta", "{a: context}.a.meta[0]"],
)  # fmt: skip
def test_no_expression_sweeps_a_leaking_field_in(source):
    train = travel(lambda number, _: {"meta": [{"app": "web", "reward": number % 2}]})
    assert "reads context.meta.reward" in refusal(reading(source), train)
    assert refusal(reading("context.meta[0].app"), train) is None


@pytest.mark.parametrize("source", ["context.x", "@", "context.*"])
@pytest.mark.parametrize(
    ("value", "why"),
    [
        (lambda _, line: line["chosen"], "names the right candidate"),
        (lambda _, line: f"closed with {line['chosen'][0].upper()}.", "names the right candidate"),
        (lambda _, line: {line["chosen"][0]: 1}, "names the right candidate"),
        (lambda number, line: line["chosen"][0] if number % 7 == 0 else None, "names the right candidate"),
        (lambda _, line: f"ref-{line['group']}", "identifies"),
        (lambda number, _: 1000 + number, "identifies"),
        (lambda number, _: 1_700_000_000 + number**3, "identifies"),
    ],
)
def test_a_leak_under_an_innocent_name_is_measured(source, value, why):
    assert why in refusal(reading(source), travel(lambda number, line: {"x": value(number, line)}))


@pytest.mark.parametrize(
    "value",
    [lambda each: each["large"] * 100, lambda each: each["small"] > 0, lambda each: list(each.values()),
     lambda each: each, lambda each: str(sum(each.values())), lambda each: max(each, key=each.get)],
)  # fmt: skip
def test_a_reward_under_an_innocent_name_is_measured(value):
    assert refusal(reading("context.x"), routing(value))


@pytest.mark.parametrize(
    "extra",
    [
        lambda _, line: {"desk": f"desk {len(line['chosen'][0])}{line['chosen'][0][-1]}"},
        lambda number, _: {"app_id": ["web", "ios", "android"][number % 3]},
        lambda _, line: dict.fromkeys(["request", "last_user"], f"please use {line['chosen'][0]}"),
        lambda number, line: {"thought": f"use {line['chosen'][0]}" if number % 3 == 0 else "let me see"},
        lambda number, _: {"last_result": {"success": number % 2 == 0}, "next_billing_day": number % 28},
        lambda number, _: {"cents": random.Random(number).randrange(10**6), "note": f"第{number}个问题"},
        lambda number, _: {"file": f"src/part{number}.py", "site": "".join(chr(97 + int(d)) for d in str(number))},
        lambda *_: {"tools": [each["id"] for each in CANDIDATES]},
    ],
)
def test_a_merely_useful_field_passes(extra):
    assert refusal(reading("@"), travel(extra)) is None


def test_a_search_result_may_name_the_next_tool():
    train = travel(lambda _, line: dict.fromkeys(["last_result", "verdict"], f"found {line['chosen'][0]}"))
    assert [field.name for field in safe_fields(train)] == ["request", "last_result"]


def test_a_hint_at_the_reward_passes():
    assert refusal(reading("context.x"), routing(lambda each: each["large"] > 0.5)) is None


def test_a_candidates_outcome_is_refused_and_its_id_is_not():
    train = travel(lambda *_: {"reward": 1}, [{**each, "mean_reward": 0.5} for each in CANDIDATES])
    assert "mean_reward" in refusal(reading("@", "schema"), train)
    assert "mean_reward" in refusal(reading("context.request", operator="jaccard", against="*"), train)
    assert refusal(reading("id", "schema"), train) is None
    assert refusal(reading("@", "dependency", "prior"), train) is None


def test_the_recipe_leaves_out_an_arms_attribute_that_is_named_as_the_outcome():
    arms = [Candidate(id="large", vendor="a", mean_reward=0.9), Candidate(id="small", vendor="b", mean_reward=0.4)]
    names = {feature.name for feature in paper_card(DecisionSet.build(arms, routing(lambda _: 0).decisions)).features}
    assert names & {"vendor", "mean_reward"} == {"vendor"}


def test_no_reference_set_has_a_field_that_is_refused(reference_sets):
    for folder in sorted(reference_sets.iterdir()):
        assert not leak_warnings(read_set(folder), None), folder.name


def test_naming_the_only_candidate_on_offer_is_no_leak():
    train = travel(lambda _, line: {"offer": line["chosen"][0]})
    single = (each for each in train.decisions if len(each.chosen) == 1)
    forced = train.with_decisions(each.model_copy(update={"candidates": each.chosen}) for each in single)
    assert "names the right candidate" in refusal(reading("context.offer"), train)
    assert refusal(reading("context.offer"), forced) is None


def test_counting_repeated_calls_is_no_leak():
    train = travel(lambda *_: {})
    repeating = train.with_decisions(each.model_copy(update={"history": each.chosen}) for each in train.decisions)
    assert "names the right candidate" in refusal(reading("history"), repeating)
    assert refusal(reading("history", operator="count"), repeating) is None
