"""One tree of settings: each spelling works in each command, and an override takes effect or is an error."""

import json

import pytest

import tabagent_cli
from tabagent_cli import TabAgentError
from tabagent_cli.base.reading import parse_yaml
from tabagent_cli.base.yaml_dialect import dump_yaml
from tabagent_cli.evaluation.config import read_experiment, shipped_configs
from tests.set_files import travel_decisions, write_folder


@pytest.fixture(autouse=True)
def my_set(tmp_path):
    return write_folder(tmp_path / "set", travel_decisions(6))


@pytest.mark.parametrize("key", ["risk", "head.risk"])
def test_both_spellings_reach_the_head(tabagent, tmp_path, key):
    tabagent("train", "set", "--set", f"{key}=0.25", "--out", "head")
    assert json.loads((tmp_path / "head" / "head.json").read_text())["settings"]["risk"] == 0.25
    assert read_experiment(shipped_configs()["oak"], [f"{key}=0.25"]).choices("tool-shortlisting").head.risk == 0.25
    for command in ("eval set", "schema discover set", "onboard set", "reproduce example", "reproduce calibration"):
        assert (
            "head.risk: Input should be less than 1" in tabagent(*command.split(), "--set", f"{key}=2", status=2).stderr
        )


def test_an_override_wins_over_a_decisions_own_choice(tabagent):
    assert "nonsense" in tabagent("reproduce", "example", "--set", "metrics=[nonsense]", status=2).stderr
    tau2 = read_experiment(shipped_configs()["tau2"], ["synth.kind=swap", "metrics=[p_at_r]", "seed=7"])
    choices = tau2.choices("tool-shortlisting", "paper")
    assert (choices.synth.kind, choices.metrics, choices.seeds) == ("swap", ("p_at_r",), (7,))


@pytest.mark.parametrize(
    "command",
    [
        "train set --set dsr.epochs=1",
        "train set --set llm.model=x",
        "synth set --set risk=0.2",
        "train set --set synth.variants=3",
        "train set --synth auto --set llm.model=x",
        "synth set --set synth.rows=3",
        "synth set --using cold-start --variants 5",
    ],
)
def test_an_override_that_the_command_never_reads_is_an_error(tabagent, command):
    assert "has no effect" in tabagent(*command.split(), status=2).stderr


def test_a_card_may_be_named_by_its_folder(tabagent, tmp_path, my_set):
    tabagent("schema", "discover", "set", "--out", "card")
    tabagent("train", "set", "--card", "card", "--out", "head")
    tabagent("eval", "set", "--card", "card", "-m", "tabagent")
    by_file = tabagent_cli.train(my_set, card=tmp_path / "card" / "card.yaml")
    assert tabagent_cli.load(tmp_path / "head").decide("fly me home") == by_file.decide("fly me home")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("no", "no"),
        ("On", "On"),
        ("2024-01-31", "2024-01-31"),
        ("1:30", "1:30"),
        ("010", 10),
        ("1e-3", 0.001),
        ("{why: Is it?}", {"why": "Is it?"}),
    ],
)
def test_yaml_is_read_by_the_rules_of_version_1_2(text, value):
    assert parse_yaml(text, "card.yaml") == value
    assert parse_yaml(dump_yaml([text]), "card.yaml") == [text]


def test_a_repeated_key_is_an_error_but_a_merged_one_may_be_replaced():
    with pytest.raises(TabAgentError, match=r"card.yaml, line 2: .*duplicate key 'a'"):
        parse_yaml("a: 1\na: 2", "card.yaml")
    assert parse_yaml("a: &a {b: 1}\nc: {<<: *a, b: 2}", "card.yaml")["c"] == {"b": 2}
