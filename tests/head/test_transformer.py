import csv
import json
import os
import pickle
import random
import subprocess
import sys

import pytest

import tabagent_cli
from tabagent_cli.base.encoders import forget_vectors
from tabagent_cli.base.weights import WEIGHTS
from tabagent_cli.decisions import Query
from tabagent_cli.head.requests import Newcomer
from tabagent_cli.head.transformer import Transformer, encoder_for
from tests.set_files import TOOLS, travel_decisions, write_folder

REWORDED = {
    "book_flight": "Buy an airline seat.",
    "book_hotel": "Arrange overnight lodging.",
    "get_weather": "Tell whether it will be sunny or wet.",
    "find_food": "Look for somewhere to dine.",
}


@pytest.fixture(scope="module")
def reader(train, minilm):
    return train(travel_decisions(noise=0.1), encoder="auto")


@pytest.fixture
def offline(tmp_path):
    return {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-models"), "TABAGENT_ENCODER": ""}


def test_it_understands_a_request_that_shares_no_word_with_training(reader):
    assert reader.parts.settings.encoder == "minilm"
    assert reader.decide("is a thunderstorm on its way?").ids[0] == "get_weather"
    assert reader.decide("I'm starving, any good sushi nearby?").ids[0] == "find_food"


def test_the_transformer_reads_only_the_requests_that_leave_doubt(reader, monkeypatch):
    read, original = [], Transformer.requests
    monkeypatch.setattr(Transformer, "requests", lambda self, texts: read.extend(texts) or original(self, texts))
    known = [each["context"]["request"] for each in travel_decisions(20, seed=1)]
    reader.decide_many([*known, "is a thunderstorm on its way?"])
    assert "is a thunderstorm on its way?" in read
    assert len(read) < len(known) / 2


def test_a_request_gets_the_same_answer_alone_in_a_batch_and_after_saving(reader, tmp_path):
    texts = ["fly me to Lima", "", "any good sushi? Also, will it snow, and can I sleep there?", "long " * 3000]
    requests = [{"context": text, "candidates": offer, "k": 9} for text in texts for offer in (None, [*TOOLS, "sing"])]
    reader.save(tmp_path)
    answers = reader.decide_many(requests)
    assert tabagent_cli.load(tmp_path).decide_many(requests) == answers
    assert pickle.loads(pickle.dumps(reader)).decide_many(requests) == answers
    for request, batched in zip(requests, answers, strict=True):
        assert reader.decide(**request).probabilities == pytest.approx(batched.probabilities, abs=1e-4)
        assert list(reader.explain(**request).families) == reader.decide(**request).ids


def test_on_random_labels_the_reported_quality_is_chance(train, minilm):
    rng, words = (
        random.Random(0),
        ["red", "fast", "tree", "cold", "song", "ship", "milk", "road", "lamp", "wolf", "rain", "door"],
    )
    decisions = [
        {"id": n, "group": n, "context": " ".join(rng.sample(words, 4)), "chosen": f"l{n}"} for n in range(150)
    ]
    quality = train(decisions, [{"id": f"l{n}"} for n in range(150)], encoder=minilm).parts.quality
    assert (quality["first_choice_right"] < 0.03, quality["deferred"]) == (True, 1)


def test_a_reworded_tool_keeps_its_training_and_a_repurposed_one_is_judged_by_its_new_description(reader):
    reworded = [{"id": name, "description": REWORDED.get(name, "")} for name in TOOLS]
    assert reader.decide("will it rain in Oslo", candidates=reworded) == reader.decide("will it rain in Oslo")
    repurposed = [*TOOLS, {"id": "find_food", "description": "Transfer money between two bank accounts."}]
    assert reader.decide("move 50 dollars to my savings account", candidates=repurposed).ids[0] == "find_food"
    before, after = (reader.decide(TOOLS["find_food"][1][0], candidates=offer, k=9) for offer in (None, repurposed))
    assert after.probabilities[after.ids.index("find_food")] < 0.5 < before.probabilities[before.ids.index("find_food")]


def test_a_multilingual_head_trained_in_english_takes_other_languages(train, multilingual):
    head = train(travel_decisions(noise=0.1), encoder=multilingual)
    asked = {
        "¿Va a llover mañana?": "get_weather",
        "我想找一家餐厅吃饭": "find_food",
        "Какая завтра погода?": "get_weather",
    }
    assert [answer.ids[0] for answer in head.decide_many(asked)] == list(asked.values())


@pytest.mark.parametrize(
    ("texts", "encoder"),
    [
        (["list storage accounts", "cancel my order", "kubectl get pods", "ok"], "minilm"),
        (["¿Dónde está mi pedido?", "Quiero cancelar la reserva"], "multilingual"),
        (["Bitte storniere meine Bestellung", "cancel my order", "where is it"], "multilingual"),
        (["请取消我的订单"], "multilingual"),
    ],
)
def test_the_requests_language_chooses_the_encoder(texts, encoder):
    assert encoder_for(texts) == encoder


def test_with_no_weights_and_no_network_train_makes_the_static_head_and_says_so(tabagent, tmp_path, offline):
    write_folder(tmp_path / "set", travel_decisions(20))
    done = tabagent("train", "set", "--out", "head", "--json", env=offline, own_process=True)
    assert json.loads(done.stdout)["encoder"] == "static"
    assert "static encoder" in " ".join(done.stderr.split())
    assert "tabagent data get minilm" in (tmp_path / "head" / "model-card.md").read_text()


def test_with_no_weights_only_the_static_method_has_results(tabagent, tmp_path, offline):
    write_folder(tmp_path / "set", travel_decisions(20))
    done = tabagent("eval", "set", "--out", "R", "--metric", "p_at_r", env=offline, own_process=True)
    with (tmp_path / "R" / "cells.csv").open(newline="") as file:
        scored = {row["method"] for row in csv.DictReader(file) if row["value"]}
    assert "tabagent-static" in scored
    assert "tabagent" not in scored
    assert "Not run (tabagent" in done.stdout


def test_a_head_that_was_saved_with_its_weights_decides_where_there_are_none(reader, tmp_path, offline):
    reader.save(tmp_path / "bare")
    reader.save(tmp_path / "whole", with_weights=True)
    program = """
import sys, tabagent_cli
try:
    tabagent_cli.load("bare")
except tabagent_cli.TabAgentError as error:
    print("data get minilm" in str(error))
print(tabagent_cli.load("whole").decide("is a thunderstorm on its way?").ids[0])
print([name for name in ("torch", "sklearn", "pandas", "lightgbm") if name in sys.modules])
"""
    env = {**os.environ, **offline, "TABAGENT_MIRROR": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True)
    assert printed.split() == ["True", "get_weather", "[]"]


def test_a_head_whose_encoder_was_a_folder_needs_that_folder_no_more_once_saved_with_its_weights(
    train, minilm, tmp_path, offline, monkeypatch
):
    (folder := tmp_path / "my-model").mkdir()
    for name, path in WEIGHTS[minilm].paths().items():
        (folder / name).symlink_to(path)
    for name, value in (offline | {"TABAGENT_MIRROR": ""}).items():
        monkeypatch.setenv(name, value)
    head, request = train(travel_decisions(20), encoder=str(folder)), "is a thunderstorm on its way?"
    head.save(tmp_path / "head", with_weights=True)
    folder.rename(tmp_path / "moved")
    forget_vectors()
    assert tabagent_cli.load(tmp_path / "head").decide(request, k=9) == head.decide(request, k=9)


def test_from_a_catalog_the_transformer_reads_only_the_requests_that_leave_doubt(train, minilm, monkeypatch):
    catalog = [{"id": name, "description": description} for name, (description, *_) in TOOLS.items()]
    others = ["email", "calendar", "invoice", "music", "camera", "printer", "password", "backup", "alarm", "resize"]
    head = train([], [*catalog, *({"id": name} for name in others)], encoder=minilm)
    read, original = [], Transformer.requests
    monkeypatch.setattr(Transformer, "requests", lambda self, texts: read.extend(texts) or original(self, texts))
    answers = head.decide_many([TOOLS["get_weather"][0], "I'm hungry"])
    assert [answer.ids[0] for answer in answers] == ["get_weather", "find_food"]
    assert read == ["I'm hungry"]


def test_matching_by_token_is_the_same_alone_in_a_batch_after_saving_and_for_a_new_candidate(train, minilm, tmp_path):
    head = train(travel_decisions()[: len(TOOLS)], encoder=minilm)
    head.save(tmp_path)
    twin = {"id": "get.weather", "description": TOOLS["get_weather"][0]}
    texts = ["is a thunderstorm on its way?", "", "any sushi? " * 200]
    requests = [{"context": text, "candidates": offer, "k": 9} for text in texts for offer in (None, [*TOOLS, twin])]
    answers = head.decide_many(requests)
    assert tabagent_cli.load(tmp_path).decide_many(requests) == answers
    for request, batched in zip(requests, answers, strict=True):
        assert head.decide(**request).probabilities == pytest.approx(batched.probabilities, abs=1e-4)

    ranked = head.rank([Query({"request": texts[0]}, [], None)], (Newcomer(**twin),))
    matches = ranked.features[0, head.parts.featurizer.layout.names.index("description-tokens")]
    assert matches[-1] == matches[ranked.ids.index("get_weather")] == matches.max() > 0
