"""Synthetic decisions train and are never scored, and `auto` adopts them only for a gain."""

import json
import re
from random import Random

import numpy as np
import pytest

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, write_set
from tabagent_cli.evaluation import synthesis
from tabagent_cli.evaluation.config import read_experiment, shipped_configs
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.synthesis import recipe_with_synthesis
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.synth import synthesize
from tabagent_cli.synth.variants import cold_start

CATALOG = [Candidate(id=f"tool_{letter}", description=f"Does job {letter}.") for letter in "abcd"]
AUTO = MethodSettings(synth={"kind": "auto"})


def noise(groups, count=60):
    """Nothing predicts the label, so only a leak can beat chance."""
    random = Random(0)
    decisions = [
        Decision(
            id=n,
            group=n % groups,
            context=" ".join("".join(random.choices("bcdfgklmnprstaeiou", k=6)) for _ in range(8)),
            chosen=random.choice(CATALOG).id,
        )
        for n in range(count)
    ]
    return DecisionSet.build(CATALOG, decisions)


@pytest.mark.parametrize("groups", [1, 2, 30])
def test_the_heads_own_figures_count_real_decisions_and_gain_nothing_from_copies(groups):
    real = noise(groups)
    plain, mixed = (train_head(each, HeadSettings()).parts for each in (real, cold_start(synthesize(real, 3))))
    assert (mixed.quality["decisions"], mixed.quality["groups"]) == (60, groups)
    assert mixed.quality["first_choice_right"] < 0.5
    assert mixed.quality["deferred"] > 0.9
    assert np.allclose(mixed.featurizer.prior, plain.featurizer.prior)
    assert (mixed.card, mixed.featurizer.usual_offer) == (plain.card, plain.featurizer.usual_offer)


def test_that_check_fails_when_copies_leave_their_group():
    larger = synthesize(noise(30), 3)
    strayed = larger.with_decisions(each.model_copy(update={"group": each.id}) for each in larger.decisions)
    assert train_head(strayed, HeadSettings()).parts.quality["first_choice_right"] > 0.9


def test_synth_and_then_eval_or_train_score_only_the_real_decisions(tabagent, tmp_path):
    real = noise(30)
    pinned = (each.model_copy(update={"fold": int(each.group) % 3}) for each in real.decisions)
    write_set(real.with_decisions(pinned), tmp_path / "set")
    tabagent("synth", "set", "--out", "once", "--using", "swap")
    tabagent("synth", "once", "--out", "twice", "--using", "cold-start")
    methods = ("-m", "tabagent", "-m", "tabagent-synth", "--metric", "p_at_r")
    cells = json.loads(tabagent("eval", "twice", "--out", "results", *methods, "--json").stdout)["cells"]
    assert [(cell["n_decisions"], cell["n_groups"], cell["value"] < 50) for cell in cells] == [(60, 30, True)] * 2
    trained = json.loads(tabagent("train", "set", "--synth", "rules", "--set", "synth.variants=3", "--json").stdout)
    assert (trained["synthesis"], trained["decisions"], trained["held_out"]["decisions"]) == ("rules", 240, 60)


def test_auto_adopts_nothing_on_noise_or_with_few_groups():
    assert METHODS["tabagent-synth"].make(AUTO, 0).fit(noise(30)).transform.kind == "none"
    assert METHODS["tabagent-synth"].make(AUTO, 0).fit(noise(2)).transform.kind == "none"


def test_auto_adopts_cold_start_where_only_it_can_find_the_candidates():
    things = re.findall(r"\w+", "apple bridge candle doctor engine forest guitar harbour island jacket kitten ladder")
    catalog = [Candidate(id=f"t{n}", description=f"About the {thing}.") for n, thing in enumerate(things)]
    decisions = [Decision(id=n, group=n, context=f"My {thing}", chosen=f"t{n}") for n, thing in enumerate(things)]
    # Each candidate is chosen once, and this head has no other way to read a description.
    blind = HeadSettings(without=["description-match", "name-match", "descriptions-as-examples", "seen", "prior"])
    method = (
        METHODS["tabagent-synth"]
        .make(AUTO.model_copy(update={"head": blind}), 0)
        .fit(DecisionSet.build(catalog, decisions))
    )
    assert method.transform.kind == "cold-start"


@pytest.mark.parametrize(("best", "picked"), [((), "none"), (("swap", "allocation"), "swap")])
def test_the_papers_choice_takes_the_best_kind_and_the_earlier_on_a_tie(monkeypatch, best, picked):
    """Trees are slow, so in their place stands a learner that knows the answers if it was given the right kind."""
    real, sizes = noise(12, 24), []
    right = {each.context["request"]: each.chosen[0] for each in real.decisions}

    def fit(self, train):
        sizes.append(len({each.group for each in train.decisions}))
        self.knows = any(getattr(each, "made_by", None) in best for each in train.decisions)
        return self

    def score(self, queries):
        return [
            np.array([self.knows and right[each.context["request"]] == name for name in real.ids], float)
            for each in queries
        ]

    monkeypatch.setattr(synthesis.PaperRecipe, "fit", fit)
    monkeypatch.setattr(synthesis.PaperRecipe, "score", score)
    monkeypatch.setattr(synthesis, "_paper_choices", {})
    recipes = [recipe_with_synthesis(None, AUTO.synth, AUTO.llm, seed, STATIC) for seed in (1, 2)]
    assert [each.fit(real).transform.kind for each in recipes] == [picked] * 2
    assert sizes == [9] * 20 + [12] * 2


def test_the_paper_edition_of_tau2_makes_the_papers_choice():
    choices = read_experiment(shipped_configs()["tau2"]).choices("tool-shortlisting", "paper", "paper")
    assert (choices.synth.kind, choices.synth.variants) == ("auto", 4)
    assert "tabagent-paper-synth" not in choices.caveats


def test_a_given_card_is_read_with_synthesis_and_without():
    card = Card(features=[Feature(name="own", family="state", type="text", operator="text", source="context.request")])
    for name in ("tabagent", "tabagent-synth"):
        assert trained_method(METHODS[name].make(MethodSettings(card=card), 0).fit(noise(10))).head.parts.card == card
