import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import tabagent_cli
from tabagent_cli.decisions import Decision
from tests.set_files import travel_decisions, write_folder

REQUESTS = [{**each, "k": 6, "history": ["sign_in"]} for each in travel_decisions(5, seed=1)]


@pytest.mark.parametrize("learner", ["linear", "lightgbm", "xgboost", "catboost"])
def test_a_loaded_head_and_a_retrained_one_give_the_same_answers(train, tmp_path, learner):
    decisions = [{**each, "history": each["chosen"][1:]} for each in travel_decisions(noise=0.3)]
    head = train(decisions, learner=learner)
    head.save(tmp_path)
    answers = head.decide_many(REQUESTS)
    assert tabagent_cli.load(tmp_path).decide_many(REQUESTS) == answers
    assert pickle.loads(pickle.dumps(head)).decide_many(REQUESTS) == answers
    assert train(decisions[::-1], learner=learner).decide_many(REQUESTS) == answers
    assert (answers == train(decisions).decide_many(REQUESTS)) == (learner == "linear")


def test_the_command_saves_a_head_that_decides_without_heavy_libraries_or_its_texts(tabagent, tmp_path):
    summary = json.loads(tabagent("train", write_folder(tmp_path / "set", travel_decisions()), "--json").stdout)
    assert (summary["decisions"], summary["candidates"], summary["kind"]) == (120, 6, "ranking")
    program = (
        "import sys, tabagent_cli; print(tabagent_cli.load(sys.argv[1]).decide('forecast for Lima').ids,"
        " [name for name in ('torch', 'sklearn', 'scipy', 'pandas', 'lightgbm', 'requests') if name in sys.modules])"
    )
    folder = tmp_path / summary["out"]
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "['get_weather'] []\n"
    assert not any(b"oslo" in path.read_bytes().lower() for path in folder.iterdir())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("arrays.safetensors", lambda content: content[:-1], "arrays.safetensors: is damaged"),
        ("head.json", lambda content: content.replace(b"sign_in", b"sign_up"), "head.json: is damaged"),
        ("manifest.json", lambda content: content.replace(b'"version": 4', b'"version": 9'), "upgrade tabagent-cli"),
        ("manifest.json", lambda content: b"[]", "does not describe a head"),
    ],
)
def test_a_damaged_or_newer_head_says_so(head, tmp_path, name, change, message):
    head.save(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(tabagent_cli.TabAgentError, match=message):
        tabagent_cli.load(tmp_path)


@pytest.mark.parametrize("version", ["1", "2", "3", "3-minilm", "4-minilm"])
def test_a_stored_head_gives_the_answer_that_it_gave_when_it_was_saved(version, request):
    tolerance = 1e-4
    if version.endswith("minilm"):
        request.getfixturevalue("minilm")
        tolerance = 0.01  # Processors round int8 inputs differently.
    folder = Path(__file__).parent / f"stored-v{version}"
    recorded = json.loads(folder.with_suffix(".json").read_text())
    answer = tabagent_cli.load(folder).decide(**recorded["request"])
    assert answer.ids == recorded["ids"]
    assert [answer.confidence, *answer.probabilities] == pytest.approx(recorded["figures"], abs=tolerance)


def test_a_head_whose_card_needs_a_field_loads(train, tmp_path):
    text = {"name": "request", "family": "state", "type": "text", "operator": "text", "source": "context.request"}
    size = {"name": "size", "family": "state", "type": "number", "operator": "number", "source": "length(context.bags)"}
    (tmp_path / "card.yaml").write_text(json.dumps({"features": [text, size]}))
    decisions = [{**each, "context": each["context"] | {"bags": each["chosen"]}} for each in travel_decisions(10)]
    train(decisions, card=tmp_path / "card.yaml").save(tmp_path / "head")
    assert tabagent_cli.load(tmp_path / "head").decide({"request": "forecast for Lima", "bags": [1]}, k=1).ids


def test_a_saved_head_states_what_it_was_trained_on(head, tmp_path):
    head.save(tmp_path)
    loaded, first = tabagent_cli.load(tmp_path), travel_decisions()[0]
    asked = [
        first | {"context": "something else"},
        first | {"group": "other", "context": f" {first['context']['request'].upper()}"},
        first | {"group": "third", "context": "something else"},
    ]
    overlap = loaded.overlap([Decision.model_validate(each) for each in asked])
    assert (overlap.task.tolist(), overlap.request.tolist()) == ([True, True, False], [False, True, False])
    assert (loaded.decision, loaded.reads_history) == ("task-tools", False)
    assert loaded.training_choices()[str(first["id"])] == set(first["chosen"])
