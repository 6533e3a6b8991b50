"""Our head with cards that name operators."""

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tabagent_cli
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.head.computed import OperatorTrainer
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.operators import OPERATORS, register_operator

NAMES = [f"tool{letter}" for letter in "abcdefgh"]
TOOLS = [
    Candidate(id=name, required=[f"{name}_key"], argument_types=["string"], team=name[-1] < "e", price=1e300 * number)
    for number, name in enumerate(NAMES)
]
REQUEST = Feature(name="request", family="state", type="text", operator="text", source="context.request")
OF_CANDIDATES = {"shared-prior": "team", "argument-types": "argument_types"}


def made_up(count=40):
    """The right tool is the one whose argument is among the keys."""
    rng = random.Random(0)
    decisions = [
        Decision(
            id=f"d{number:02}",
            group=f"g{number // 2}",
            context={"request": f"go on {rng.choice('xyz')}", "keys": f"{(right := rng.choice(NAMES))}_key"},
            history=rng.sample(NAMES, number % 3),
            chosen=[right],
        )
        for number in range(count)
    ]
    return DecisionSet.build(TOOLS, decisions)


def feature(operator, source="context.keys", family="dependency"):
    gives = OPERATORS[operator].gives
    return Feature(name=f"{family} {operator}", family=family, type=gives, operator=operator, source=source)


def every_operator():
    for name in OPERATORS:
        if name in OF_CANDIDATES:
            yield feature(name, OF_CANDIDATES[name], "schema")
        else:
            yield feature(name, "[context.request, context.keys]" if name.startswith("pair-") else "context.keys")
    yield from (feature(*each, "schema") for each in (("text", "id"), ("category", "team"), ("number", "price")))


def trained(*features, decisions=None, **settings):
    return train_head(decisions or made_up(), HeadSettings(**settings), Card(features=(REQUEST, *features)))


@pytest.fixture
def registry():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)


def test_a_head_with_every_operator_decides_alike_alone_in_a_batch_and_loaded_with_no_heavy_library(tmp_path):
    head = trained(*every_operator())
    requests = [{"context": each.context, "history": each.history, "k": 8} for each in made_up(6).decisions]
    requests += [{"context": "", "history": ["gone"], "candidates": ["toolb", {"id": "new"}], "k": 2}]
    answers = head.decide_many(requests)
    for request, answer in zip(requests, answers, strict=True):
        assert head.decide(**request).probabilities == pytest.approx(answer.probabilities, abs=1e-4)
    head.save(tmp_path)
    assert tabagent_cli.load(tmp_path).decide_many(requests) == answers
    assert pickle.loads(pickle.dumps(head)).decide_many(requests) == answers
    assert "`arguments-seen: context.keys`" in (tmp_path / "model-card.md").read_text()
    assert not any(b"go on" in path.read_bytes() for path in tmp_path.iterdir())
    program = (
        "import sys, tabagent_cli; print(tabagent_cli.load(sys.argv[1]).decide({'keys': 'toolc_key'}, k=1).ids,"
        " [name for name in ('sklearn', 'scipy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "['toolc'] []\n"


@pytest.mark.parametrize("learner", ["linear", "lightgbm"])
def test_an_operator_decides_and_its_family_gets_the_credit(learner):
    head = trained(feature("arguments-seen"), learner=learner)
    contexts = [{"request": "go on x", "keys": f"{name}_key"} for name in NAMES]
    assert [head.decide(context, k=1).ids[0] for context in contexts] == NAMES
    families = head.explain(contexts[0], k=1).families["toola"]
    assert families["dependency"] > 1 + abs(families["schema"]) + abs(families["state"])


@pytest.mark.parametrize("name", [name for name, operator in OPERATORS.items() if operator.uses_labels])
def test_a_training_row_never_reads_the_labels_of_its_own_group(name):
    def held_out(decisions):
        trainer = OperatorTrainer(decisions, np.arange(20) // 2, np.arange(20))
        return trainer.fit(feature(name, OF_CANDIDATES[name], "schema") if name in OF_CANDIDATES else feature(name))[1]

    def rewarded(first_group):
        outcomes = (dict.fromkeys(NAMES, 0.0) | {"toola": first_group if row < 2 else row % 3} for row in range(20))
        changes = ({"chosen": None, "rewards": outcome, "costs": outcome} for outcome in outcomes)
        pairs = zip(made_up(20).decisions, changes, strict=True)
        return DecisionSet.build(TOOLS, [decision.model_copy(update=change) for decision, change in pairs])

    low, high = held_out(rewarded(-50)), held_out(rewarded(50))
    assert np.array_equal(low[:2], high[:2])
    assert not np.array_equal(low[2:], high[2:])


def test_a_users_operator_is_saved_by_name_and_missed_clearly(registry, tmp_path):
    register_operator("own-key", lambda value, candidate: 1 if value in candidate["required"] else float("nan"))
    trained(feature("own-key")).save(tmp_path)
    assert tabagent_cli.load(tmp_path).decide({"request": "go on", "keys": "toolf_key"}, k=1).ids == ["toolf"]
    with pytest.raises(tabagent_cli.TabAgentError, match="already an operator named 'prior'"):
        register_operator("prior", max)
    del OPERATORS["own-key"]
    with pytest.raises(tabagent_cli.TabAgentError, match=f"{tmp_path.name}: .*unknown operator 'own-key'; register it"):
        tabagent_cli.load(tmp_path)


def test_an_installed_package_gives_an_operator(registry, tmp_path, monkeypatch):
    (tmp_path / "my_keys.py").write_text("def own(value, candidate):\n    return value in candidate['required']\n")
    (info := tmp_path / "my_keys-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-keys\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tabagent_cli.operators]\nown = my_keys:own\n")
    monkeypatch.syspath_prepend(tmp_path)
    head = trained(Feature(name="own", family="state", type="number", operator="own", source="context.keys"))
    assert head.decide({"request": "go on", "keys": "toolf_key"}, k=1).ids == ["toolf"]


def test_a_single_decision_trains_with_every_operator():
    assert trained(*every_operator(), decisions=made_up(1)).decide("go on", k=8).probabilities[0] > 0


def test_a_stored_head_of_version_1_is_saved_again_in_the_current_version_with_the_same_answers(tmp_path):
    old = tabagent_cli.load(Path(__file__).parent / "stored-v1")
    old.save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 4
    assert tabagent_cli.load(tmp_path).decide("rain in Oslo", k=3) == old.decide("rain in Oslo", k=3)
