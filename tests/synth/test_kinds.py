"""Entity swap, allocation, cold start and name dropout."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.evaluation.baselines import paper_recipe as boosting
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.synth import SynthSettings, source_id, synthesize, with_synthesis
from tabagent_cli.synth.variants import cold_start, swap_entities

CATALOG = [
    Candidate(id="pay_bill", description="Settle an invoice. Parameters: bill_id, amount"),
    Candidate(id="search", description="Look a thing up.", parameters=["queryText"]),
    Candidate(id="AB12CD"),
]
KINDS = ("rules", "recompute", "swap", "allocation", "cold-start")


def make_set(*rows):
    decisions = [
        Decision(id=n, group=f"g{n}", fold=n % 2, **{"chosen": ["search"], **row}) for n, row in enumerate(rows)
    ]
    return DecisionSet.build(CATALOG, decisions)


def added(decision_set):
    return [decision for decision in decision_set.decisions if decision.synthetic]


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("Write to ann.lee@mail.org.", r"Write to [a-z.]+\d+@example\.com\."),
        ("I am ann_lee_4821", r"I am [a-z]+_[a-z]+_\d{4}"),
        ("Order #W1234567", r"Order #W\d{7}"),
        ("Use gift_card_7711863", r"Use gift_card_\d{7}"),
        ("Call 555-123-2002", r"Call \d{3}-\d{3}-\d{4}"),
        ("Booking ZFA04Y!", r"Booking [A-Z]{3}\d\d[A-Z]!"),
        ("It was $1,250.50.", r"It was \$\d,\d{3}\.\d\d\."),
        ("Zip 19122", r"Zip \d{5}"),
        ("My name is Ann Lee, hello", r"My name is \w+ \w+, hello"),
        ("Hi, I'm Ann Lee", r"Hi, I'm \w+ \w+"),
    ],
)
def test_an_entity_becomes_another_of_its_form(text, form):
    swapped = {swap_entities(text, index) for index in range(3)}
    assert len(swapped - {text}) > 1
    assert all(re.fullmatch(form, each) for each in swapped)


@pytest.mark.parametrize("text", ["I'm Canadian", "CANCEL 2 of 300 by 2024-05-15", "get_user_details", "Ask [EMAIL]"])
def test_what_is_no_entity_stays(text):
    assert swap_entities(text, 0) == text


def test_a_swap_holds_across_fields_and_spares_candidates_and_json():
    rows = [
        {"context": {"request": f"W{n}234567 AB12CD", "result": f'{{"id": "W{n}234567", "zip": 1912{n}}}'}}
        for n in range(3)
    ]
    context = added(synthesize(make_set(*rows), 1, "swap"))[0].context
    order = json.loads(context["result"])["id"]
    assert order != "W0234567"
    assert context["request"] == f"To do: {order} AB12CD"


def test_allocation_favours_rare_candidates_and_keeps_the_mean():
    rows = [{"context": f"Find thing {n}."} for n in range(9)] + [{"context": "Pay.", "chosen": ["pay_bill", "search"]}]
    counts = Counter(map(source_id, added(synthesize(make_set(*rows), 4, "allocation"))))
    assert counts == {**{str(n): 3 for n in range(9)}, "9": 10}


def test_recompute_gives_a_variant_its_own_similarities(monkeypatch):
    matrices = []
    monkeypatch.setattr(boosting.RewardTrees, "fit", lambda _, features, labels: matrices.append(features.toarray()))
    train = make_set({"context": "Look it up."}, {"context": "Settle it.", "chosen": ["pay_bill"]})
    for kind in ("rules", "recompute"):
        PaperRecipe(0, STATIC).fit(synthesize(train, 1, kind))
    # The card ends with cosine, Jaccard, prior and co-usage.
    copied, recomputed = (matrix[len(CATALOG) : 2 * len(CATALOG), -4:] for matrix in matrices)
    assert (copied[:, :2] != recomputed[:, :2]).any(axis=0).all()
    assert np.array_equal(copied[:, 2:], recomputed[:, 2:])


def test_cold_start_reads_the_catalog_and_no_decision():
    one, other = make_set({"context": "Hello."}), make_set({"context": "Bye.", "chosen": ["pay_bill"]})
    made = added(cold_start(one))
    assert made == added(cold_start(other))
    assert [(*each.chosen, each.context["request"]) for each in made if each.chosen != ("AB12CD",)] == [
        ("pay_bill", "Settle an invoice."),
        ("pay_bill", "pay bill"),
        ("pay_bill", "Settle an invoice. With bill id, amount."),
        ("search", "Look a thing up."),
        ("search", "search"),
        ("search", "Look a thing up. With query text."),
    ]
    assert {(each.group.startswith("~described:"), each.fold, source_id(each)) for each in made} == {(True, None, None)}


def test_no_reward_is_made_up():
    policy = DecisionSet.build(CATALOG[:1], [Decision(id=1, group=1, context="Hi", rewards={"pay_bill": 1})])
    for kind in ("cold-start", "llm"):
        with pytest.raises(NotAvailable, match="rewards must be observed"):
            with_synthesis(policy, SynthSettings(kind=kind), LlmSettings())


@given(st.lists(st.text("ab1 .$@_W\n", max_size=14), min_size=1, max_size=4), st.sampled_from(KINDS))
def test_every_kind_gives_a_valid_set_in_which_copies_stay_with_their_source(requests, kind):
    real = make_set(*({"context": request, "history": ["pay_bill"]} for request in requests))
    larger = with_synthesis(real, SynthSettings(kind=kind), LlmSettings())
    assert DecisionSet.build(CATALOG, larger.decisions) == larger
    assert tuple(each for each in larger.decisions if not each.synthetic) == real.decisions
    places = {each.id: (each.group, each.fold, each.chosen) for each in real.decisions}
    for each in added(larger):
        assert each.made_by == kind
        assert kind == "cold-start" or places[source_id(each)] == (each.group, each.fold, each.chosen)
    assert with_synthesis(larger, SynthSettings(kind=kind), LlmSettings()) == larger
