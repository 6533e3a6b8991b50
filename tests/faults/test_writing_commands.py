"""Each command that writes, when it is killed, the disk is full, or a second one writes to the same folder."""

import hashlib
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tabagent_cli.base.folders import current_file
from tests.log_files import chat_run, write_lines
from tests.set_files import travel_decisions, write_folder

CHEAP = ("-m", "popularity")
COMMANDS = {
    "extract": lambda size: ("extract", f"log{size}", "--decision", "next-tool"),
    "onboard": lambda size: ("onboard", f"log{size}"),
    "synth": lambda size: ("synth", f"set{size}"),
    "train": lambda size: ("train", f"set{size}"),
    "eval": lambda size: ("eval", f"set{size}", *CHEAP),
    "schema discover": lambda size: ("schema", "discover", f"set{size}"),
}
SIZES = OLD, NEW = 10, 15

# Counts what the command does to the disk once it has begun to write, and dies at the given step.
KILLABLE = """
import os, sys
from tabagent_cli.cli import main
fatal, steps = int(sys.argv.pop(1)), []
def count(event, details):
    if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir") and "my-output" in str(details[0]):
        if steps or ".tabagent-staged" in str(details[0]):
            steps.append(event)
        if steps and len(steps) == fatal:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
try:
    main()
finally:
    print(len(steps), file=sys.stderr)
"""


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path, tabagent, monkeypatch):
    """With an earlier output in `my-output`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path / "cache"))
    for size in SIZES:
        decisions = travel_decisions(size)
        write_folder(tmp_path / f"set{size}", decisions)
        runs = [chat_run(each["context"]["request"], *each["chosen"]) for each in decisions]
        write_lines(tmp_path / f"log{size}", runs)
    tabagent(*COMMANDS[request.param](OLD), "--out", "my-output")
    return lambda size, out="my-output": (*COMMANDS[request.param](size), "--out", out)


def checksums_of_whole(folder):
    listed = json.loads(current_file(folder, "manifest.json").read_text())["files"]
    for name, checksum in listed.items():
        path = current_file(folder, name)
        path = path if path != folder / name else current_file(path.parent, path.name)
        assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum, name
    return listed


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_kill_leaves_a_whole_output_and_the_next_run_works(command, tmp_path, tabagent):
    def run(fatal_step):
        folder = shutil.copytree(tmp_path / "my-output", tmp_path / f"my-output-{fatal_step}")
        arguments = [sys.executable, "-c", KILLABLE, str(fatal_step), *command(NEW, folder.name)]
        return folder, subprocess.run(arguments, capture_output=True)

    folder, unharmed = run(0)
    assert checksums_of_whole(folder) != checksums_of_whole(tmp_path / "my-output")
    steps, rng = int(unharmed.stderr.split()[-1]), random.Random(0)
    for step in (rng.randrange(1, steps // 2), rng.randrange(steps * 3 // 4, steps - 2)):
        folder, killed = run(step)
        assert killed.returncode == -signal.SIGKILL
        checksums_of_whole(folder)
    tabagent(*command(OLD, folder.name))
    assert not list(folder.rglob(".tabagent-*"))


def test_a_full_disk_is_named_and_changes_nothing(command, tmp_path):
    before = snapshot(tmp_path / "my-output")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "tabagent_cli", *command(NEW)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "File too large" in done.stderr.splitlines()[-1]
    assert snapshot(tmp_path / "my-output") == before


def test_two_at_once_leave_the_whole_output_of_one(command, tmp_path, tabagent):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda size: tabagent(*command(size)), SIZES))
    assert checksums_of_whole(tmp_path / "my-output")
