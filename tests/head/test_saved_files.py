import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tabagent_cli
from tests.set_files import TOOLS, travel_decisions, write_folder


@pytest.fixture(scope="module")
def saved(train, tmp_path_factory):
    head, folder = train(travel_decisions(noise=0.3), learner="lightgbm"), tmp_path_factory.mktemp("head")
    head.save(folder)
    return head, folder


@pytest.mark.parametrize("name", ["manifest.json", "head.json", "arrays.safetensors", "trees.model"])
def test_a_file_that_is_missing_cut_or_changed_is_refused_or_changes_no_answer(saved, tmp_path, name):
    head, folder = saved
    shutil.copytree(folder, tmp_path / "head")
    path, rng = tmp_path / "head" / name, random.Random(0)
    whole = path.read_bytes()

    def load(content):
        path.unlink() if content is None else path.write_bytes(content)
        try:
            return tabagent_cli.load(path.parent).decide("fly me to Lima")
        except tabagent_cli.TabAgentError as error:
            return "refused" if str(path.parent) in str(error) else error

    assert [load(content) for content in (None, b"", whole[: len(whole) // 2])] == ["refused"] * 3
    # The manifest also has figures for people, on which nothing depends.
    allowed = ["refused", head.decide("fly me to Lima")] if name == "manifest.json" else ["refused"]
    for place in rng.sample(range(len(whole)), 30):
        assert load(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]) in allowed


def test_threads_get_the_scores_from_before_saving_while_they_fill_a_loaded_heads_caches(saved):
    head, loaded = saved[0], tabagent_cli.load(saved[1])
    requests = [
        {"context": f"fly me to city{number}", "candidates": [*TOOLS, f"tool_{number % 90}"], "k": 7}
        for number in range(200)
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda request: loaded.decide(**request), requests))
    finally:
        sys.setswitchinterval(interval)
    assert answers == [head.decide(**request) for request in requests]


def test_a_saved_head_has_its_model_card(saved):
    assert "First choice right" in (saved[1] / "model-card.md").read_text()


@pytest.mark.parametrize("step", ["head.training.FeatureTrainer", "head.head.save_head"])
def test_running_out_of_memory_is_one_clear_error(tabagent, tmp_path, monkeypatch, step):
    def exhaust(*_):
        raise MemoryError

    write_folder(tmp_path / "set", travel_decisions(20))
    monkeypatch.setattr(f"tabagent_cli.{step}", exhaust)
    assert "ran out of memory" in tabagent("train", "set", "--out", "head", status=2).stderr
    assert not (tmp_path / "head").exists()
