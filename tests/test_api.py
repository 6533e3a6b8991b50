"""The public API takes the same data from memory as from files, with the same results."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tabagent_cli
from tabagent_cli import Decision, TabAgentError
from tests.log_files import TOOLS, chat_run, write_lines
from tests.set_files import CANDIDATES, travel_decisions, write_folder

DECISIONS = travel_decisions(8)
ROWS = [{"request": each["context"]["request"], "label": each["chosen"][0]} for each in DECISIONS]
REQUEST = "fly me home"


@pytest.mark.parametrize(
    "given", [DECISIONS, pd.DataFrame(DECISIONS), [Decision(**each) for each in DECISIONS]], ids=type
)
def test_decisions_in_memory_give_the_head_that_their_folder_gives(tmp_path, given):
    expected = tabagent_cli.train(write_folder(tmp_path / "set", DECISIONS)).decide(REQUEST)
    assert tabagent_cli.train(given, candidates=CANDIDATES).decide(REQUEST) == expected


def test_a_catalog_may_be_ids_descriptions_or_tool_definitions():
    described = {each["id"]: each["description"] for each in CANDIDATES}
    tools = [{"type": "function", "function": {"name": name, "description": text}} for name, text in described.items()]
    expected = tabagent_cli.train(DECISIONS, candidates=CANDIDATES).decide(REQUEST)
    for catalog in (described, tools, pd.DataFrame(CANDIDATES)):
        assert tabagent_cli.train(DECISIONS, candidates=catalog).decide(REQUEST).ids == expected.ids
    assert tabagent_cli.train(DECISIONS, candidates=list(described)).ids == sorted(described)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_catalog_with_no_decisions_gives_a_head_that_ranks_by_descriptions():
    head = tabagent_cli.train([], candidates={"t1": "Get the weather forecast.", "t2": "Send an email."})
    assert head.decide("email my boss").ids == ["t2", "t1"]


def test_a_plain_table_trains_as_its_file_does(tmp_path):
    pd.DataFrame(ROWS).to_csv(tmp_path / "rows.csv", index=False)
    expected = tabagent_cli.train(tabagent_cli.extract(tmp_path / "rows.csv")).decide(REQUEST)
    for given in (ROWS, pd.DataFrame(ROWS)):
        assert tabagent_cli.train(given).decide(REQUEST).ids == expected.ids
    renamed = pd.DataFrame(ROWS).set_axis(["a", "b"], axis=1)
    assert len(tabagent_cli.extract(renamed, request="a", choice="b").decisions) == len(ROWS)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_logs_in_memory_give_the_set_that_their_file_gives(tmp_path, tabagent):
    runs = [chat_run(row["request"], row["label"], reward=1) for row in ROWS]
    in_memory = tabagent_cli.extract(runs, "task-tools", catalog=TOOLS)
    in_file = tabagent_cli.extract(write_lines(tmp_path / "log.jsonl", runs), "task-tools", catalog=TOOLS)
    assert [each.chosen for each in in_memory.decisions] == [each.chosen for each in in_file.decisions]
    in_memory.save(tmp_path / "set")
    tabagent("train", "set")


def test_repeats_with_no_group_share_a_fold():
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefghijklmnop"), 7)) for _ in range(400)]
    once = [{"context": " ".join(words[row::50]), "chosen": str(generator.integers(5))} for row in range(50)]
    comparison = tabagent_cli.evaluate(once * 4, ["tabagent"])
    assert comparison.estimate("tabagent").value < 45  # Chance is 20, and a leak would give 100.


def test_a_users_method_is_compared_with_ours():
    class Last:
        model = "the last id"

        def fit(self, train):
            self.ids = train.ids
            return self

        def score(self, queries):
            return [np.arange(len(query.candidates or self.ids), dtype=float) for query in queries]

    comparison = tabagent_cli.evaluate(DECISIONS, ["tabagent", Last()], ["p_at_r"], candidates=CANDIDATES, risk=0.2)
    assert comparison.lead("tabagent", "Last").low > 0
    assert comparison.held_out["tabagent"][0].method.head.parts.settings.risk == 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tabagent_cli.train([*DECISIONS, {"context": "x"}]), f"decision {len(DECISIONS) + 1}: .* 'chosen'"),
        (lambda: tabagent_cli.train(DECISIONS, candidates=["a", "a"]), "candidate 2: the id 'a' is used twice"),
        (lambda: tabagent_cli.train(5), "got int"),
        (lambda: tabagent_cli.extract(ROWS, choise="label"), "did you mean 'choice'"),
        (lambda: tabagent_cli.evaluate(DECISIONS, ["bm52"]), "did you mean 'bm25'"),
        (lambda: tabagent_cli.evaluate(DECISIONS, ["bm25"], dsr={"epochs": 2}), "settings: dsr: has no effect"),
        (lambda: tabagent_cli.evaluate(DECISIONS, ["tabagent"], head=None), "settings: head: expected an object"),
        (lambda: tabagent_cli.train(DECISIONS, llm={"model": "m"}), "settings: llm: has no effect"),
        (lambda: tabagent_cli.train(DECISIONS, rsik=0.1), "did you mean 'risk'"),
    ],
)
def test_a_mistake_names_its_place(call, message):
    with pytest.raises(TabAgentError, match=message):
        call()


def test_train_takes_the_settings_that_the_command_takes(tmp_path, tabagent):
    write_folder(tmp_path / "set", DECISIONS)
    tabagent("train", "set", "--synth", "cold-start", "--set", "risk=0.2", "--set", "coverage=0.8", "--out", "head")
    head = tabagent_cli.train(tmp_path / "set", risk=0.2, head={"coverage": 0.8}, synth={"kind": "cold-start"})
    assert (head.parts.settings.risk, head.parts.settings.coverage) == (0.2, 0.8)
    assert head.decide(REQUEST) == tabagent_cli.load(tmp_path / "head").decide(REQUEST)
    assert head.decide(REQUEST) != tabagent_cli.train(tmp_path / "set", risk=0.2, coverage=0.8).decide(REQUEST)


def test_a_warning_points_at_the_callers_line():
    leaking = [each | {"context": each["context"] | {"reward": number}} for number, each in enumerate(DECISIONS)]
    with pytest.warns(UserWarning, match="Left out as a leak: reward") as caught:
        tabagent_cli.train(leaking)
    assert {each.filename for each in caught} == {__file__}


def test_every_public_name_exists_and_importing_the_package_loads_none_of_them():
    assert all(hasattr(tabagent_cli, name) for name in tabagent_cli.__all__)
    subprocess.run([sys.executable, "-c", "import sys, tabagent_cli; assert 'numpy' not in sys.modules"], check=True)
