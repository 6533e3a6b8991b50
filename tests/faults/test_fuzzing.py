"""A damaged file is either read or refused with a message that names it. Request bodies are fuzzed with the service."""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import tabagent_cli
from tabagent_cli import TabAgentError
from tabagent_cli.decisions import read_set
from tabagent_cli.evaluation.config import read_experiment, shipped_configs
from tabagent_cli.extraction import Options, extract
from tests.extraction.test_formats import SHAPES
from tests.faults.mutations import changed_bytes, changed_documents
from tests.log_files import TOOLS, write_json, write_lines
from tests.set_files import CANDIDATES, travel_decisions, write_folder

CARD = {
    "version": 1,
    "features": [
        {"name": "request", "family": "state", "type": "text", "operator": "text", "source": "context.request"},
        {"name": "size", "family": "state", "type": "number", "operator": "length", "source": "context.request"},
        {"name": "last", "family": "state", "type": "category", "operator": "category", "source": "history[-1]"},
    ],
}
DECISIONS = [{**each, "history": ["sign_in"], "slice": "a", "fold": 0} for each in travel_decisions(5)]


@contextmanager
def read_or_refused(name):
    try:
        yield
    except TabAgentError as error:
        if name not in str(error) or len(str(error)) > 2000:
            raise AssertionError(f"the refusal does not name {name}, or is too long") from error


def as_json(documents):
    return (json.dumps(document).encode() for document in documents)


def damaged(document, count):
    return *as_json(changed_documents(document, count)), *changed_bytes(json.dumps(document).encode(), count // 4)


@pytest.mark.parametrize(("format", "shape"), [(format, shape) for format in SHAPES for shape in SHAPES[format]])
def test_logs(tmp_path, format, shape):
    whole = write_lines(tmp_path / "whole", SHAPES[format][shape])
    assert extract([whole], tmp_path / "set", "next-tool", Options()).summary.runs
    for number, records in enumerate(changed_documents(SHAPES[format][shape], 15)):
        log = (write_lines, write_json)[number % 2](tmp_path / "my-log", records)
        with read_or_refused("my-log"):
            if not extract([log], tmp_path / "set", "next-tool", Options()).summary.problem:
                assert read_set(tmp_path / "set").decisions


def test_the_bytes_of_logs_and_tables(tmp_path):
    log = write_lines(tmp_path / "my-log", SHAPES["openai-chat"]["exchanges"]).read_bytes()
    table = b"request,label\n" + b"".join(b'"where, then, is %d",tool%d\n' % (row, row % 2) for row in range(6))
    for whole in (log, table):
        (tmp_path / "my-log").write_bytes(whole)
        assert not extract([tmp_path / "my-log"], tmp_path / "set", "next-tool", Options()).summary.problem
    for content in (*changed_bytes(log, 30), *changed_bytes(table, 30)):
        (tmp_path / "my-log").write_bytes(content)
        with read_or_refused("my-log"):
            extract([tmp_path / "my-log"], tmp_path / "set", "next-tool", Options())


def test_catalogs(tmp_path):
    log = write_lines(tmp_path / "log", SHAPES["openai-chat"]["bare list"])
    options = Options(catalog=write_json(tmp_path / "tools.json", TOOLS))
    assert not extract([log], tmp_path / "set", "next-tool", options).summary.problem
    for content in damaged(TOOLS, 40):
        (tmp_path / "tools.json").write_bytes(content)
        with read_or_refused("tools.json"):
            extract([log], tmp_path / "set", "next-tool", options)


def test_sets(tmp_path):
    assert tabagent_cli.train(write_folder(tmp_path / "my-set", DECISIONS, CANDIDATES)).decide("fly me home").ids
    for files in changed_documents([DECISIONS, CANDIDATES], 60):
        if len(files) == 2 and all(isinstance(lines, list) for lines in files):
            with read_or_refused("my-set"):
                assert tabagent_cli.train(write_folder(tmp_path / "my-set", *files)).decide("fly me home").ids


def test_cards(tmp_path):
    folder, card = write_folder(tmp_path / "set", DECISIONS), tmp_path / "card.yaml"
    card.write_text(yaml.safe_dump(CARD))
    assert tabagent_cli.train(folder, card=card).decide("fly me home").ids
    for content in (*changed_bytes(card.read_bytes(), 40), *as_json(changed_documents(CARD, 60))):
        card.write_bytes(content)
        with read_or_refused("card.yaml"):
            assert tabagent_cli.train(folder, card=card).decide("fly me home").ids


@pytest.mark.parametrize("name", shipped_configs())
def test_configs(tmp_path, name):
    text = shipped_configs()[name].read_bytes()
    assert read_experiment(shipped_configs()[name]).benchmark == name
    for content in (*changed_bytes(text, 10), *as_json(changed_documents(yaml.safe_load(text), 15))):
        (tmp_path / "mine.yaml").write_bytes(content)
        with read_or_refused("mine.yaml"):
            read_experiment(tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", ["manifest.json", "head.json"])
def test_heads_even_with_checksums_that_fit(tmp_path, name):
    folder = shutil.copytree(Path(__file__).parents[1] / "head" / "stored-v1", tmp_path / "my-head")
    assert tabagent_cli.load(folder).decide("fly me home", ["sign_in"]).ids
    manifest = json.loads((folder / "manifest.json").read_text())
    for content in damaged(json.loads((folder / name).read_text()), 80):
        manifest["files"]["head.json"] = hashlib.sha256(content).hexdigest()
        if name == "head.json":
            write_json(folder / "manifest.json", manifest)
        (folder / name).write_bytes(content)
        with read_or_refused("my-head"):
            tabagent_cli.load(folder).decide("fly me home", ["sign_in"])
