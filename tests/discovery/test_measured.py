import random

import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, Query
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.head import card_losses as trial
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.schema.card import Card, DiscoverySettings
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.guard import leak_warnings

DESK_OF = {"north": "billing", "south": "repairs", "west": "sales"}
DESKS = [Candidate(id=name) for name in DESK_OF.values()]


def planted(kind=Kind.RANKING, count=90, without=()):
    """Made up. Only `region` tells the desk before the decision; `note` is written afterwards."""
    rng, decisions = random.Random(0), []
    for number in range(count):
        region = rng.choice(list(DESK_OF))
        desk = DESK_OF[region] if rng.random() < 0.9 else rng.choice(DESKS).id
        context = {
            "request": f"help me {rng.choice(['now', 'please', 'today'])}",
            "region": region,
            "region_copy": region,
            "mood": rng.choice(["calm", "cross"]),
            "note": f"sent to {desk}",
            "ticket": f"T-{rng.getrandbits(40):x}",
            "final_status": rng.choice(["open", "closed"]),
        }
        rewards = {each.id: float(each.id == desk) for each in DESKS}
        outcome = {"rewards": rewards} if kind is Kind.POLICY else {"chosen": [desk]}
        context = {key: value for key, value in context.items() if key not in without}
        decisions.append(Decision(id=f"d{number:03}", group=f"g{number}", context=context, **outcome))
    return DecisionSet.build(DESKS, decisions, kind)


def discovered(decisions, **settings):
    return discover_card(decisions, DiscoverySettings(**settings), HeadSettings())


def sources(discovery):
    return {feature.source for feature in discovery.card.features}


def refused(discovery):
    failed = ((each.feature.name, verdict) for each in discovery.proposals for verdict in each.verdicts)
    return {name: verdict.judge for name, verdict in failed if not verdict.passed}


@pytest.mark.parametrize("kind", list(Kind))
def test_the_useful_field_is_kept_and_the_leaking_ones_are_refused(kind):
    found = discovered(planted(kind, without=["region_copy"]))
    assert sources(found) == {"context.request", "context.region"}
    assert {name for name, judge in refused(found).items() if judge == "guard"} == {"note", "ticket", "final_status"}
    assert all(each.kept != (each.feature.name in refused(found)) for each in found.proposals)


def test_a_copy_is_relevant_but_has_no_impact_and_a_second_run_agrees():
    found = discovered(planted())
    assert refused(found)["region_copy"] == "impact"
    assert discovered(planted()) == found


def test_where_nothing_helps_the_card_is_the_request():
    assert sources(discovered(planted(without=["region", "region_copy"]))) == {"context.request"}


def test_a_seventh_text_is_left_out():
    texts = {f"text_{n}": f"a longer text about topic {n}, which is no category" for n in range(7)}
    decisions = [
        Decision(id=n, group=n, context={"request": "help", **(texts if n else {})}, chosen=["sales"]) for n in range(2)
    ]
    found = discovered(DecisionSet.build(DESKS, decisions))
    assert sum(feature.type == "text" for feature in found.card.features) == 6
    assert refused(found)["text_6"] == "compile"


@pytest.mark.parametrize("count", [1, 4])
def test_too_few_groups_keep_the_fields_and_say_that_nothing_was_measured(count):
    found = discovered(planted(count=count))
    assert found.card.features[0].source == "context.request"
    assert "context.final_status" not in sources(found)
    assert ("context.region" in sources(found)) == (count > 1)
    assert all("not measured" in each.verdicts[0].reason for each in found.proposals[1:] if each.kept)


def test_an_operator_is_found_where_no_field_alone_would_do():
    """Each of 60 tools is right about once, so only its arguments can tell."""
    names = [f"t{number}" for number in range(60)]
    tools = [Candidate(id=name, required=[f"k{number * 7 % 60}"]) for number, name in enumerate(names)]
    contexts = ({"request": "next", "keys": f"the result had {tool.required[0]} in it"} for tool in tools)
    decisions = [
        Decision(id=name, group=name, context=each, chosen=[name]) for name, each in zip(names, contexts, strict=True)
    ]
    assert "arguments-seen" in [each.operator for each in discovered(DecisionSet.build(tools, decisions)).card.features]


def test_a_large_set_is_sampled_to_a_bounded_table_of_real_decisions():
    tools = [Candidate(id=f"t{number}") for number in range(2000)]
    decisions = [
        Decision(
            id=f"d{number}", group=f"g{number}", context="x", chosen=[f"t{number % 2000}"], synthetic=number % 7 == 0
        )
        for number in range(4000)
    ]
    sample = trial.sample_of(DecisionSet.build(tools, decisions), 1500, 0)
    assert trial.FEWEST_DECISIONS < len(sample.decisions) <= trial.MAX_PAIRS / len(sample.ids)
    assert not any(each.synthetic for each in sample.decisions)
    DecisionSet.build(sample.candidates, sample.decisions)


@pytest.mark.parametrize("method", ["tabagent", "tabagent-discovered", "tabagent-paper", "bm25"])
def test_no_method_reads_a_leak_by_default(method):
    train = planted()
    fitted = METHODS[method].make(MethodSettings(), 0).fit(train)
    queries = [Query({"request": "help", "region": "north", "note": f"sent to {desk}"}) for desk in train.ids]
    first, *others = fitted.score(queries)
    assert all(scores == pytest.approx(first) for scores in others)
    assert train.ids[first.argmax()] == "billing"


def test_a_leak_that_the_users_card_names_is_read():
    train = planted(without=["region", "region_copy"])
    card = Card(features=[each for each in context_features(train.decisions) if each.name in ("request", "note")])
    fitted = METHODS["tabagent"].make(MethodSettings(card=card), 0).fit(train)
    assert train.ids[fitted.score([Query({"request": "help", "note": "sent to sales"})])[0].argmax()] == "sales"
    assert "Possible leak: the feature 'note'" in leak_warnings(train, card)[0]
