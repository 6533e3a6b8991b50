"""The torch-free encoder: on a small made-up BERT from a local hub, and on the real weights where they can be had."""

import hashlib
import json
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save
from scipy.special import erf, softmax
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tabagent_cli.base import downloads, weights
from tabagent_cli.base.encoders import E5, MINILM, OnnxEncoder, VectorCache, _load_bert, encoder_named, forget_vectors
from tabagent_cli.base.weights import CONFIG, TENSORS, TOKENIZER, WEIGHTS, Weights, WeightsUnavailable, weights_named
from tests.benchmarks.conftest import site  # noqa: F401

WORDS = ["[UNK]", "[CLS]", "[SEP]", *"abcdefghij"]
WIDTH, HEADS = 32, 4
TEXTS = ["a b c", "j", "c b a", "", "a b c", "d e f g h i j a", "b b b"]


def made_up_tensors():
    shapes = {
        "embeddings.word_embeddings": (len(WORDS), WIDTH),
        "embeddings.position_embeddings": (64, WIDTH),
        "embeddings.token_type_embeddings": (2, WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
    }
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{layer}.attention.{part}"] = WIDTH, WIDTH
        shapes[f"{layer}.intermediate.dense"], shapes[f"{layer}.output.dense"] = (64, WIDTH), (WIDTH, 64)
        shapes[f"{layer}.attention.output.LayerNorm"] = shapes[f"{layer}.output.LayerNorm"] = (WIDTH,)
    random, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = random.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
        tensors[f"{name}.bias"] = random.normal(0, 0.1, shape[0]).astype(np.float32)
    return tensors


TENSOR = made_up_tensors()


def textbook_bert(text):
    def dense(states, name):
        return states @ TENSOR[f"{name}.weight"].T + TENSOR[f"{name}.bias"]

    def norm(states, block):
        standard = (states - states.mean(-1, keepdims=True)) / states.std(-1, keepdims=True)
        return standard * TENSOR[f"{block}.LayerNorm.weight"] + TENSOR[f"{block}.LayerNorm.bias"]

    ids = [1, *map(WORDS.index, text.split()), 2]
    words, places, types = (TENSOR[f"embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type"))
    states = norm(words[ids] + places[: len(ids)] + types[0], "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        query, key, value = (
            dense(states, f"{layer}.attention.self.{part}").reshape(len(ids), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attended = softmax(query @ key.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS), axis=-1) @ value
        projected = dense(attended.swapaxes(0, 1).reshape(len(ids), -1), f"{layer}.attention.output.dense")
        states = norm(states + projected, f"{layer}.attention.output")
        wide = dense(states, f"{layer}.intermediate.dense")
        states = norm(states + dense(wide * (1 + erf(wide / 2**0.5)) / 2, f"{layer}.output.dense"), f"{layer}.output")
    return states.mean(0) / np.linalg.norm(states.mean(0))


@pytest.fixture
def tiny(site, tmp_path, monkeypatch):  # noqa: F811
    """A small model that the local site publishes as the hub would, and an empty cache."""
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    config = {"num_hidden_layers": 2, "num_attention_heads": HEADS, "layer_norm_eps": 1e-12}
    files = {CONFIG: json.dumps(config).encode(), TOKENIZER: tokenizer.to_str().encode(), TENSORS: save(TENSOR)}
    site.files.update({f"acme/tiny/resolve/r1/{name}": content for name, content in files.items()})
    pins = {name: (len(content), hashlib.sha256(content).hexdigest()) for name, content in files.items()}
    monkeypatch.setitem(WEIGHTS, "tiny", Weights("tiny", "acme/tiny", "r1", "MIT", 64, pins))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{site.server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(weights, "_failures", {})
    # A model that an earlier test loaded would work without its files.
    forget_vectors()
    _load_bert.cache_clear()
    return WEIGHTS["tiny"]


def fresh(model, name="acme/tiny", folder=None, max_tokens=64, end_tokens=0):
    """An encoder that shares nothing loaded or cached with another."""
    return OnnxEncoder(name, replace(model), folder, max_tokens, end_tokens)


def test_float32_is_bert_and_int8_is_close_to_it(tiny):
    expected = np.array([textbook_bert(text) for text in TEXTS])
    assert fresh(tiny).encode(TEXTS, "query") == pytest.approx(expected, abs=1e-5)
    assert np.vecdot(fresh(tiny, "tiny").encode(TEXTS, "query"), expected).min() > 0.99


@pytest.mark.parametrize("name", ["tiny", "acme/tiny"])
def test_a_vector_does_not_depend_on_its_batch_or_on_threads(tiny, name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    alone = fresh(tiny, name)
    together = fresh(tiny, name).encode(TEXTS, "query")
    assert np.array_equal(together, [alone.encode([text], "query")[0] for text in TEXTS])
    assert alone.encode([], "query").shape == (0, WIDTH)


def test_a_long_text_keeps_its_start_and_as_much_of_its_end_as_asked(tiny):
    text = "a b c" + " " * 500 + "d " * 5000 + "i j \ud83d"
    assert fresh(tiny, max_tokens=7).token_ids(text) == (1, 3, 4, 5, 6, 6, 2)
    assert fresh(tiny, max_tokens=8, end_tokens=3).token_ids(text) == (1, 3, 4, 5, 11, 12, 0, 2)
    assert fresh(tiny, max_tokens=8, end_tokens=3).token_ids("a b c d") == (1, 3, 4, 5, 6, 2)


def test_the_cache_computes_each_text_once_and_is_bounded():
    asked, cache = [], VectorCache(max_bytes=12)

    def lengths(texts):
        asked.append(texts)
        return np.array([[len(text)] for text in texts], np.float32)

    for texts in (["a", "bb", "a"], ["bb", "ccc"], ["ccc", "dddd"], ["a"]):
        assert np.ravel(cache.get(texts, lengths)).tolist() == list(map(len, texts))
    assert asked == [["a", "bb"], ["ccc"], ["dddd"], ["a"]]


def test_weights_are_downloaded_once_and_again_when_damaged(tiny, site, monkeypatch):  # noqa: F811
    path = tiny.paths()[TENSORS]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert tiny.paths()[TENSORS] == path
    assert len(site.requests) == 3
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(WeightsUnavailable, match=r"checksum is not the pinned one; HF_HUB_OFFLINE.*data get tiny"):
        tiny.paths()
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert tiny.paths()[TENSORS].read_bytes() == save(TENSOR)


def test_a_folder_of_the_files_needs_neither_network_nor_torch(tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny.paths()[TENSORS].parent, tmp_path / "folder")
    shutil.rmtree(tmp_path / "hub")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for encoder in (encoder_named(str(folder)), encoder_named("acme/tiny", folder)):
        assert encoder.encode(["a b"], "query")[0] == pytest.approx(textbook_bert("a b"), abs=1e-5)


def test_a_hub_that_never_answers_is_given_up_on_and_not_asked_again(tiny, monkeypatch):
    monkeypatch.setattr(downloads, "PROBE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(WeightsUnavailable, match="no answer in"):
            tiny.paths()
    # The port is closed now, so a second attempt would give another cause.
    with pytest.raises(WeightsUnavailable, match="no answer in"):
        tiny.paths()


def test_data_get_list_and_verify_know_the_models(tiny, tabagent):
    assert "files are missing" in tabagent("data", "verify", "tiny", status=2).stderr
    assert "HF_HUB_OFFLINE" in tabagent("data", "get", "tiny", env={"HF_HUB_OFFLINE": "1"}, status=2).stderr
    assert json.loads(tabagent("data", "get", "tiny", "--json").stdout)["sha256"] == tiny.checksum
    assert "3/3" in tabagent("data", "list", "tiny").stdout
    tabagent("data", "verify", "tiny")


@pytest.mark.parametrize(
    ("exact", "quick", "start"),
    [(WEIGHTS[MINILM].repository, MINILM, [0.069231, 0.051602, 0.062032]), (E5, "e5", [-0.011943, 0.066402, 0.058478])],
)
def test_the_real_weights_give_the_vectors_of_sentence_transformers(exact, quick, start):
    try:
        vector, rounded = (encoder_named(name).encode(["Cancel my flight."], "query")[0] for name in (exact, quick))
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    assert vector[:3] == pytest.approx(start, abs=1e-5)
    assert vector @ rounded > 0.97


def test_a_model_that_its_makers_pool_otherwise_is_ours_only_by_its_short_name():
    assert weights_named("labse") is WEIGHTS["labse"]
    assert weights_named(WEIGHTS["labse"].repository) is None
    assert weights_named(WEIGHTS[MINILM].repository) is WEIGHTS[MINILM]
