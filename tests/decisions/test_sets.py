import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Kind, read_set, write_set
from tests.set_files import CANDIDATES, travel_decisions, write_folder

GOOD = {"id": "a", "group": "g", "context": {"request": "rain?"}, "chosen": ["get_weather"]}
REWARDS = {candidate["id"]: 0.5 for candidate in CANDIDATES}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chosen": ["get_wether"]}, "unknown candidate 'get_wether'; did you mean 'get_weather'?"),
        ({"history": ["nope"]}, "'history' names the unknown candidate 'nope'"),
        ({"candidates": ["sign_in"]}, "'get_weather' has an outcome but is not among"),
        ({"candidates": []}, "'candidates' is empty"),
        ({"id": "a"}, "the id 'a' is used twice"),
        ({"group": None}, "group: Field required"),
        ({"chosen": None}, "needs either 'chosen' or 'rewards'"),
        ({"chosen": None, "rewards": REWARDS}, "this is a ranking set, so every decision needs 'chosen'"),
        ({"history": "sign_in"}, "history: expected a list"),
        ({"fold": -1}, "fold: Input should be greater than or equal to 0"),
        ({"Group": "h"}, "'group' is there twice"),
        ({"context": json.loads('{"a":' * 70 + "1" + "}" * 70)}, "nested deeper than the limit of 64"),
    ],
)
def test_a_bad_decision_is_named_by_file_line_and_cause(tmp_path, change, message):
    with pytest.raises(TabAgentError) as error:
        read_set(write_folder(tmp_path, [GOOD, {**GOOD, "id": "b", **change}]))
    assert str(error.value).startswith(f"{tmp_path / 'decisions.jsonl'}, line 2: ")
    assert message in str(error.value)


def test_a_policy_needs_a_reward_for_every_arm_on_offer(tmp_path):
    partial = {"id": "a", "group": "g", "context": "hi", "rewards": {"sign_in": 1}}
    with pytest.raises(TabAgentError, match="no reward for 'book_flight'"):
        read_set(write_folder(tmp_path, [partial]))
    assert read_set(write_folder(tmp_path, [{**partial, "candidates": ["sign_in"]}])).kind is Kind.POLICY


def test_a_single_class_set_refuses_two_chosen_ids(tmp_path):
    with pytest.raises(TabAgentError, match="line 3: a single-class decision has one chosen id, and this one has 2"):
        read_set(write_folder(tmp_path, travel_decisions()), Kind.SINGLE_CLASS)


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    clean = read_set(write_folder(tmp_path / "clean", [{**GOOD, "group": "7", "candidates": ["get_weather"]}]))
    typed = {"ID": "a", "Group": 7, "context": "rain?", "chosen": "get_weather", "Candidates ": ["get_weather"] * 2}
    folder = write_folder(tmp_path / "typed", [], CANDIDATES[::-1])
    (folder / "decisions.jsonl").write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(typed).encode() + b"\r\n \r\n")
    assert read_set(folder) == clean


def test_nan_as_python_writes_it_is_a_missing_value(tmp_path):
    missing = {**GOOD, "context": {"request": "rain?", "age": float("nan")}, "slice": float("nan")}
    (decision,) = read_set(write_folder(tmp_path, [missing])).decisions
    assert (decision.context, decision.slice) == ({"request": "rain?", "age": None}, None)
    with pytest.raises(TabAgentError, match=r"line 1: rewards\.sign_in: Input should be a valid number"):
        read_set(write_folder(tmp_path, [{**GOOD, "chosen": None, "rewards": REWARDS | {"sign_in": float("nan")}}]))


def test_an_indented_file_is_told_to_be_json_lines(tmp_path):
    (write_folder(tmp_path, []) / "decisions.jsonl").write_text(json.dumps([GOOD], indent=2))
    with pytest.raises(TabAgentError, match=r"line 1.*each line must hold one whole record"):
        read_set(tmp_path)


def test_writing_keeps_further_keys_and_never_replaces_an_edit(tmp_path):
    original = read_set(write_folder(tmp_path / "own", [{**GOOD, "agent": "x", "fold": 0}]))
    with pytest.raises(TabAgentError, match="is not part of a decision set that tabagent wrote"):
        write_set(original, tmp_path / "own")
    for _ in range(2):
        write_set(original, tmp_path / "copy")
    assert read_set(tmp_path / "copy") == original
    assert original.decisions[0].model_extra == {"agent": "x"}

    with (tmp_path / "copy" / "decisions.jsonl").open("a") as file:
        file.write(json.dumps({**GOOD, "id": "mine"}) + "\n")
    with pytest.raises(TabAgentError, match="was edited after tabagent wrote it"):
        write_set(original, tmp_path / "copy")
    assert len(read_set(tmp_path / "copy").decisions) == 2


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "sign_in", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["request", "sign_in"]), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from([*GOOD, "history", "candidates", "rewards", "costs", "fold", "slice"]), JSON))
def test_any_record_is_read_or_clearly_refused(tmp_path_factory, change):
    folder = write_folder(tmp_path_factory.mktemp("set"), [{**GOOD, **change}])
    try:
        outcome = len(read_set(folder).decisions) == 1
    except TabAgentError as error:
        outcome = "decisions.jsonl, line 1" in str(error)
    assert outcome


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_set_in_another_encoding_is_to_be_saved_as_utf_8(tmp_path, encoding):
    path = write_folder(tmp_path / "set", [GOOD]) / "decisions.jsonl"
    path.write_text(path.read_text().replace("rain?", "café?"), encoding)
    with pytest.raises(TabAgentError, match=r"decisions\.jsonl, line 1: .*save it as UTF-8"):
        read_set(path.parent)
