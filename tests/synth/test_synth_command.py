import json

import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, read_set, write_set
from tabagent_cli.synth import synthesize


@pytest.fixture
def small(tmp_path):
    decisions = [Decision(id=n, group=n, context=f"Pay bill {n}.", chosen=["pay"], fold=n) for n in range(3)]
    decision_set = DecisionSet.build([Candidate(id="pay")], decisions)
    write_set(decision_set, tmp_path / "small")
    return decision_set


def test_it_writes_the_larger_set_to_the_default_folder(tabagent, tmp_path, small):
    assert "3 real decisions and 6 synthetic ones" in tabagent("synth", "small").stdout
    assert read_set(tmp_path / "tabagent-out" / "small-synth") == synthesize(small)


def test_its_output_can_be_its_next_input(tabagent, small):
    tabagent("synth", "small", "--out", "once")
    summary = json.loads(tabagent("synth", "once", "--out", "twice", "--variants", 3, "--json").stdout)
    assert summary == {"out": "twice", "decisions": 12, "real": 3, "synthetic": 9, "added": 3}


def test_eval_refuses_a_set_whose_synthesis_read_all_its_labels(tabagent, tmp_path):
    names = ["pay", "ask"]
    decisions = [Decision(id=n, group=n, context=f"Do {names[n % 2]} {n}.", chosen=[names[n % 2]]) for n in range(10)]
    write_set(DecisionSet.build([Candidate(id=name) for name in names], decisions), tmp_path / "real")
    for kind in ("swap", "allocation"):
        tabagent("synth", "real", "--using", kind, "--out", kind)
    tabagent("eval", "swap", "-m", "popularity")
    assert "synthesis (allocation) read" in tabagent("eval", "allocation", "-m", "popularity", status=2).stderr


def test_it_never_writes_over_its_input(tabagent, tmp_path, small):
    (tmp_path / "link").symlink_to("small")
    assert "link: is the set being read" in tabagent("synth", "small", "--out", "link", status=2).stderr
    assert read_set(tmp_path / "small") == small


def test_a_dry_run_needs_no_endpoint(tabagent, small):
    assert "Pay bill 0." in tabagent("synth", "small", "--using", "llm", "--dry-run").stdout


def test_a_missing_set_is_one_message(tabagent):
    assert "nowhere: no such folder" in tabagent("synth", "nowhere", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--using", "magic"], "synth.kind: Input should be"),
        (["--using", "auto"], "use tabagent train --synth auto"),
        (["--using", "llm"], "needs an OpenAI-compatible endpoint"),
        (["--dry-run"], "needs --using llm"),
    ],
)
def test_a_wrong_option_is_one_message_and_writes_nothing(tabagent, tmp_path, small, options, message):
    assert message in tabagent("synth", "small", "--out", "more", *options, status=2).stderr
    assert not (tmp_path / "more").exists()
