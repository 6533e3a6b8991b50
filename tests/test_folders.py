"""Output folders under a kill at every step, and with other writers and readers at work."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import FolderFormat
from tests.set_files import travel_decisions, write_folder

INNER = FolderFormat("page", 1, ("x", "y"))
NOTES = FolderFormat("note", 1, ("a", "b", "c", "page/x", "page/y", "page/manifest.json"))

# Dies before its n-th change to the file system.
KILLED_WRITER = """
import itertools, os, sys, filelock
from pathlib import Path
from tests.test_folders import NOTES, contents
folder, steps, files = Path(sys.argv[1]), itertools.count(), contents(Path(sys.argv[2]), "ab", b"new")
for step in itertools.count():
    if child := os.fork():
        if os.waitpid(child, 0)[1] == 0:
            break
        continue
    changes = {"os.rename", "os.remove", "os.rmdir", "os.mkdir"}
    sys.addaudithook(lambda event, _: event in changes and next(steps) == step and os.kill(os.getpid(), 9))
    NOTES.write(folder / str(step), files)
    os._exit(0)
print(step)
"""


def contents(scratch, names, text):
    INNER.write(scratch, dict.fromkeys("xy", text))
    return dict.fromkeys(names, text) | {
        f"page/{name}": (scratch / name).read_bytes() for name in ("x", "y", "manifest.json")
    }


def texts(kind, folder):
    return kind.read(folder, ("a", "b", "c", "x", "y"))[1]


@pytest.mark.parametrize("written_before", [True, False])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_and_the_next_write_tidies_up(tmp_path, written_before):
    old, last = contents(tmp_path / "old", "abc", b"old"), contents(tmp_path / "last", "c", b"last")
    for step in range(30 * written_before):
        NOTES.write(tmp_path / str(step), old)
    command = [sys.executable, "-c", KILLED_WRITER, tmp_path, tmp_path / "new"]
    steps = int(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    assert 10 < steps < 30

    found = []
    for folder in (tmp_path / str(step) for step in range(steps + 1)):
        if written_before:
            assert len(set(texts(INNER, folder / "page").values())) == 1
        try:
            found.append(texts(NOTES, folder))
        except TabAgentError:
            found.append(None)
        NOTES.write(folder, last)
        left = {path.relative_to(folder).as_posix() for path in folder.rglob("*")} - {".tabagent.lock"}
        assert left == {*last, "page", "manifest.json"}
    before = dict.fromkeys("abc", b"old") if written_before else None
    assert [state for state, _ in itertools.groupby(found)] == [before, dict.fromkeys("ab", b"new")]


def test_a_reader_sees_one_whole_write_while_two_writers_take_turns(tmp_path):
    INNER.write(tmp_path, dict.fromkeys("xy", b"first"))

    def write(text):
        for number in range(20):
            INNER.write(tmp_path, dict.fromkeys("xy", f"{text}{number}".encode()))

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, text) for text in "ab"]
        while not all(writer.done() for writer in writers):
            assert len(set(texts(INNER, tmp_path).values())) == 1
        for writer in writers:
            writer.result()
    assert texts(INNER, tmp_path)["x"] in (b"a19", b"b19")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train set", "model-card.md"),
        ("train set", "head.json"),
        ("synth set", "decisions.jsonl"),
        ("schema discover set", "card.yaml"),
        ("eval set -m chance", "report.tex"),
        ("eval set -m chance", "cells.csv"),
    ],
)
def test_an_edited_output_is_never_replaced_and_deleting_it_lets_the_command_run(tabagent, tmp_path, command, name):
    write_folder(tmp_path / "set", travel_decisions(6))
    arguments, edited = [*command.split(), "--out", "out"], tmp_path / "out" / name
    tabagent(*arguments)
    edited.write_text(mine := edited.read_text() + "\nApproved.\n")
    assert f"{name}: was edited" in tabagent(*arguments, status=2).stderr
    assert edited.read_text() == mine
    edited.unlink()
    tabagent(*arguments)
    assert "Approved." not in edited.read_text()
