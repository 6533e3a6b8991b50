import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.synth import source_id, synthesize
from tabagent_cli.synth.variants import MAX_VARIANTS, paraphrase

CATALOG = [Candidate(id="a"), Candidate(id="b")]
texts = st.text("ab .?\n", max_size=12)


def make_set(*contexts, ids=None):
    decisions = [
        Decision(id=name, group=f"g{n % 2}", context=context, chosen="ab"[n % 2], history=["a"], fold=n % 2, note=n)
        for n, (name, context) in enumerate(zip(ids or range(len(contexts)), contexts, strict=True))
    ]
    return DecisionSet.build(CATALOG, decisions)


def added(decision_set):
    return [decision for decision in decision_set.decisions if decision.synthetic]


def test_the_four_rules():
    assert [paraphrase(" Pay $3.50 now.\n Then  stop! Thanks", index) for index in range(4)] == [
        "To do: Pay $3.50 now. Then stop! Thanks",
        "Then stop! Thanks Pay $3.50 now.",
        "The user asks: Pay $3.50 now. Then stop! Thanks",
        "Pay $3.50 now. Then stop! Thanks That is all for now.",
    ]
    assert paraphrase("Pay now.", 1) == "If you would be so kind: Pay now."


def test_a_sentence_has_as_many_variants_as_are_allowed():
    assert len({paraphrase("Pay now.", index) for index in range(MAX_VARIANTS)}) == MAX_VARIANTS


@given(texts, st.integers(0, 30))
def test_no_rule_loses_a_word(text, index):
    words = paraphrase(text, index).split()
    assert all(words.count(word) >= text.split().count(word) for word in text.split())


@given(st.lists(texts, min_size=1, max_size=5), st.integers(0, MAX_VARIANTS))
def test_variants_are_marked_copies_and_a_second_run_adds_none(requests, variants):
    real = make_set(*requests)
    larger = synthesize(real, variants)
    sources = {decision.id: decision for decision in real.decisions}
    assert DecisionSet.build(CATALOG, larger.decisions) == larger
    assert tuple(decision for decision in larger.decisions if not decision.synthetic) == real.decisions
    assert len(added(larger)) <= variants * len(requests)
    for variant in added(larger):
        own = {"id", "context", "synthetic", "source", "made_by"}
        assert variant.model_dump(exclude=own) == sources[source_id(variant)].model_dump(exclude=own)
        assert variant.context["request"] not in requests
    assert synthesize(larger, variants) == larger


def test_asking_for_more_adds_only_the_rest():
    real = make_set("Pay now.", "Stop.")
    assert synthesize(synthesize(real, 2), 4) == synthesize(real, 4)
    assert len(added(synthesize(real, 4))) == 8


def test_only_free_text_changes():
    contexts = [
        {
            "request": f"task{n}",
            "agent": {"thought": f"I am at step {n}", "mood": ["very calm", "very busy"][n % 2]},
            "step": n,
            "order": f"W-{n}",
            "result": f'{{"count": {n}}}',
            "seen": [f"page {n}"],
        }
        for n in range(6)
    ]
    assert added(synthesize(make_set(*contexts), 1))[0].context == {
        **contexts[0],
        "request": "To do: task0",
        "agent": {"thought": "To do: I am at step 0", "mood": "very calm"},
    }


def test_a_variant_that_equals_a_real_decision_is_dropped():
    larger = synthesize(make_set("Pay. Stop.", "Stop. Pay.", " "))
    assert [variant.context["request"] for variant in added(larger)] == ["To do: Pay. Stop.", "To do: Stop. Pay."]


def test_a_new_id_is_never_one_in_use():
    larger = synthesize(make_set("Pay.", "Stop.", ids=["x", "x~synth1"]), 1)
    assert [variant.id for variant in added(larger)] == ["x~synth1~synth1", "x~synth2"]


@pytest.mark.parametrize("variants", [-1, MAX_VARIANTS + 1])
def test_an_impossible_count_is_refused(variants):
    with pytest.raises(TabAgentError, match="expected 0 to 12"):
        synthesize(make_set("Pay."), variants)
