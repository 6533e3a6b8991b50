import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tabagent_cli
from tabagent_cli import cli
from tests.set_files import travel_decisions, write_folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command in this process, in a folder that holds a small set. Gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "set", travel_decisions(15, noise=0.3))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["tabagent", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("tabagent_cli.report.grids.Grid.figure", lambda grid: None)


def installation(folder):
    """A copy of the package, as each machine has its own. Gives the variables that make a process use it."""
    shutil.copytree(Path(tabagent_cli.__file__).parent, folder / "tabagent_cli")
    for shipped in ("configs", "datasets"):
        (folder / shipped).symlink_to(Path(tabagent_cli.__file__).parents[1] / shipped)
    return {"PYTHONPATH": str(folder)}


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, "the process ended too early"
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def start():
    """Start `python -m ...`. What is still running at the end is killed."""
    started = []

    def start(*arguments, cwd, env=None):
        cwd.mkdir(exist_ok=True)
        with (cwd / f"process-{len(started)}.log").open("w") as log:
            command = [sys.executable, "-m", *map(str, arguments)]
            started.append(subprocess.Popen(command, cwd=cwd, env=os.environ | (env or {}), stdout=log, stderr=log))
        started[-1].log = Path(log.name)
        return started[-1]

    yield start
    for process in started:
        process.send_signal(signal.SIGKILL)
        process.wait()
