"""The downloader, on a stand-in `appworld` wheel and a local server. Nothing here leaves this computer."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tabagent_cli.base import downloads
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.benchmarks import Pin, Source
from tabagent_cli.benchmarks.appworld import download
from tabagent_cli.benchmarks.own_environment import STAGING_PREFIX
from tests.appworld_files import write, write_experiment, write_root

# Like the real one, it needs `install` first, deletes `data`, and exits with 0 after an HTTP error.
STAND_IN = """
import argparse, json, os, pathlib, shutil, time

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["install", "download", "unpack"])
parser.add_argument("entity", nargs="?")
parser.add_argument("--root", default=".")
given = parser.parse_args()
host = pathlib.Path(os.environ["STAND_IN_HOST"])
with (host / "calls.jsonl").open("a") as log:
    places = [given.root, os.getcwd(), os.environ["APPWORLD_ROOT"], os.environ["APPWORLD_CACHE"], __file__]
    print(json.dumps({"step": given.entity or given.command, "places": [*map(os.path.abspath, places)]}), file=log)
installed = pathlib.Path(__file__).with_name("installed")
if given.command == "install":
    installed.touch()
elif given.command == "unpack":
    assert installed.exists()
    outputs = pathlib.Path(given.root, "experiments", "outputs")
    shutil.unpack_archive(outputs / given.entity / "leaderboard.bundle", outputs, "zip")
else:
    assert installed.exists()
    part = "data" if given.entity == "data" else "experiments"
    while part == "experiments" and (host / "stall").exists():
        time.sleep(0.05)
    shutil.rmtree(pathlib.Path(given.root, part), ignore_errors=True)
    if (host / part).exists():
        shutil.copytree(host / part, pathlib.Path(given.root, part))
    else:
        print("Failed to download file. Status code: 503")
"""


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path == "/data" else 404)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Answer) as running:
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def host(tmp_path, cache, server, stand_in_package, monkeypatch):
    """The folder that the stand-in downloads from."""
    folder = write_root(tmp_path / "host")
    for system in ("a", "b"):
        write_experiment(folder / "experiments/outputs" / system, "test_normal", {"2222222_1": True})
    stand_in_package(download.REQUIREMENT, {"appworld/__init__.py": "", "appworld/cli.py": STAND_IN})
    for name, value in {"no_proxy": "127.0.0.1", "STAND_IN_HOST": folder, "TABAGENT_CACHE": cache}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("APPWORLD_ROOT", raising=False)
    monkeypatch.setattr(download, "DATA_URL", f"{server}/data")
    return folder


@pytest.fixture
def start(tmp_path):
    """Start `tabagent data get appworld --json` with the local server in place of the real host."""
    children = []

    def started():
        program = (
            "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
            f"from tabagent_cli.benchmarks.appworld import download; download.DATA_URL = {download.DATA_URL!r};"
            "from tabagent_cli.cli import main; main()"
        )
        command = [sys.executable, "-c", program, "data", "get", "appworld", "--json"]
        children.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        return children[-1]

    yield started
    for child in children:
        child.kill()
        child.communicate()


def stand_in_calls(host):
    log = host / "calls.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def folders_in(cache):
    return [path.name for path in cache.iterdir() if path.is_dir()]


def load():
    return Source("appworld", {}, "config").load()


def test_two_at_once_download_once_and_only_inside_the_cache(start, host, cache, tmp_path, monkeypatch):
    mine = write(tmp_path / "data" / "thesis.txt", "mine")
    monkeypatch.setenv("APPWORLD_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "data"))
    write(cache / f"{STAGING_PREFIX}killed" / "half", "")
    for child in [start(), start()]:
        output, errors = child.communicate(timeout=120)
        assert child.returncode == 0, errors
        assert json.loads(output) == {"name": "appworld", "root": str(cache / "appworld"), "tasks": 5}
    assert not load().missing
    calls = stand_in_calls(host)
    assert [call["step"] for call in calls] == ["install", "data", "experiment-outputs"]
    assert all(place.startswith(str(cache / STAGING_PREFIX)) for call in calls for place in call["places"])
    assert folders_in(cache) == ["appworld"]
    assert list(mine.parent.iterdir()) == [mine]


def test_ctrl_c_leaves_no_half_download(start, host, cache):
    stall = write(host / "stall", "")
    child = start()
    try:
        deadline = time.monotonic() + 120
        while len(stand_in_calls(host)) < 3:
            assert child.poll() is None, child.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert not (cache / "appworld").exists()
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=30)
    finally:
        stall.unlink()
    assert child.returncode == 130
    assert "Traceback" not in errors
    assert folders_in(cache) == []


def test_a_download_that_fails_quietly_is_not_kept(host, cache):
    (host / "experiments").rename(host / "elsewhere")
    with pytest.raises(TabAgentError, match=r"baseline runs failed \(Failed to download file. Status code: 503\)"):
        load()
    assert folders_in(cache) == []


@pytest.mark.parametrize("fault", ["refused", "no answer", "Not Found"])
def test_offline_fails_before_installing_and_says_what_to_run(cache, server, monkeypatch, fault):
    monkeypatch.setattr(downloads, "PROBE_SECONDS", 0.2 if fault == "no answer" else 5)
    monkeypatch.setattr(download, "_run_appworld", lambda *arguments: pytest.fail("began to install"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if fault == "no answer":
            silent.listen()
        address = server if fault == "Not Found" else f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(download, "DATA_URL", f"{address}/other")
        with pytest.raises(TabAgentError, match=fault) as error:
            load()
    for advice in ("tabagent data get appworld", "appworld download data", "tabagent report results/appworld"):
        assert advice in str(error.value)
    assert folders_in(cache) == []


def test_an_unsupported_python_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "PYTHONS", ("2.6", "2.7"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TabAgentError, match=r"needs Python 2\.6 to 2\.7"):
        load()


def test_a_folder_in_the_way_is_left_alone(cache):
    mine = write(cache / "appworld" / "notes.txt", "mine")
    with pytest.raises(TabAgentError, match="is in the way"):
        load()
    assert mine.read_text() == "mine"


def test_appworld_root_is_used_and_never_downloaded_into(start, host, cache, tmp_path, monkeypatch):
    mine = write(tmp_path / "project" / "data" / "thesis.txt", "mine")
    monkeypatch.setenv("APPWORLD_ROOT", str(tmp_path / "project"))
    child = start()
    assert "no data/datasets folder in it (named by APPWORLD_ROOT)" in child.communicate(timeout=60)[1]
    assert child.returncode == 2
    assert list(mine.parent.iterdir()) == [mine]
    monkeypatch.setenv("APPWORLD_ROOT", str(host))
    assert json.loads(start().communicate(timeout=60)[0])["root"] == str(host)
    assert not cache.exists()


def test_one_option_takes_the_labels_from_cugas_leaderboard_runs(site, host, tmp_path, monkeypatch):
    runs = {
        "test_normal": ({"2222222_1": True, "2222222_2": False}, "POST /spotify/hums"),
        "test_challenge": ({"3333333_1": True}, "DELETE /phone/rings/4"),
    }
    for split, (outcomes, call) in runs.items():
        name = f"cuga_{split}"
        write_experiment(tmp_path / "packed" / name, split, outcomes, {task: [call] for task in outcomes})
        bundle = Path(shutil.make_archive(tmp_path / name, "zip", tmp_path / "packed", name))
        site.publish(f"board/runs/{name}/leaderboard.bundle", bundle.read_bytes())
    monkeypatch.setattr(download, "LEADERBOARD_PINS", [Pin(**row) for row in site.rows.values()])
    for _ in range(2):
        tools, *_, routing = Source("appworld", {"root": str(host), "labels": "cuga"}, "config").load().tasks
        chosen = {decision.id: decision.chosen for decision in tools.decisions.decisions}
        assert chosen == {"2222222_1:spotify": ("spotify.hum",), "3333333_1:phone": ("phone.delete_ring",)}
        assert "the runs of cuga" in tools.differs_from_paper
        assert list(routing.decisions.ids) == ["a", "b"]
    assert [call["step"] for call in stand_in_calls(host)] == ["install", "cuga_test_normal", "cuga_test_challenge"]


def test_offline_the_leaderboard_says_how_to_bring_a_clone(site, host, monkeypatch):
    site.publish("board/runs/cuga_test_normal/leaderboard.bundle", "")
    site.go_offline()
    monkeypatch.setattr(download, "LEADERBOARD_PINS", [Pin(**row) for row in site.rows.values()])
    with pytest.raises(TabAgentError, match=r"(?s)cannot be reached.*appworld unpack.*data.outputs=CLONE"):
        Source("appworld", {"root": str(host), "labels": "cuga"}, "config").load()
