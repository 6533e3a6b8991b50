"""`load`, `serve` and `proxy` run on the packages of serve-requirements.txt and on no others, with no network."""

import os
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest

import tabagent_cli
from tests.proxied import CHAT, RAIN, Agent, RunningProxy
from tests.running_service import PATIENCE, listening, until
from tests.scripted_upstream import ScriptedUpstream, needs
from tests.set_files import travel_decisions, write_folder

ROOT = Path(__file__).parents[2]
PINS = [line for line in (ROOT / "serve-requirements.txt").read_text().splitlines() if not line.startswith("#")]
MAX_MEGABYTES = 300
ONLY_LOOPBACK = """
import os, sys

def refuse_other_hosts(event, arguments):
    host = {"socket.connect": lambda: arguments[1][0], "socket.getaddrinfo": lambda: arguments[0]}.get(event, str)()
    if host not in ("", "127.0.0.1"):
        os._exit(9)  # An exception could be caught.

sys.addaudithook(refuse_other_hosts)
"""

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14), reason="not the list's platform"
)


@pytest.fixture(scope="module")
def files():
    """The installed files of the listed packages, by their paths in site-packages."""
    listed = (file for pin in PINS for file in distribution(pin.partition("==")[0]).files)
    return {file: Path(file.locate()) for file in listed if file.parts[0] != ".."}


@pytest.fixture(scope="module")
def python(tmp_path_factory, files):
    """An interpreter that finds the listed packages and ours, and nothing else."""
    folder = tmp_path_factory.mktemp("small")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    ours = [file for file in distribution("tabagent-cli").files if file.parts[0].endswith(".dist-info")]
    tops = {file.parts[0]: Path(file.locate()).parents[len(file.parts) - 1] for file in [*files, *ours]}
    for name, site in tops.items():
        (packages / name).symlink_to(site / name)
    (packages / "tabagent_cli").symlink_to(Path(tabagent_cli.__file__).parent)
    (packages / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    return folder / "bin" / "python"


def test_the_list_has_the_tested_versions_and_is_small(files):
    assert set(PINS) <= {line.partition(";")[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}
    ours = Path(tabagent_cli.__file__).parent.rglob("*")
    assert sum(path.stat().st_size for path in [*files.values(), *ours] if path.is_file()) < MAX_MEGABYTES * 10**6


def test_a_command_that_needs_more_says_so(python, tmp_path):
    command = [
        python,
        "-m",
        "tabagent_cli",
        "train",
        write_folder(tmp_path / "set", travel_decisions(30)),
        "--out",
        "h",
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": ""}, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert done.stderr.endswith("which is not installed; in the checkout, run pip install .\n")


@pytest.mark.parametrize("encoder", ["static", "minilm"])
def test_a_head_loads_serves_and_filters_on_the_list_alone(request, python, tmp_path, encoder):
    encoder = encoder if encoder == "static" else request.getfixturevalue("minilm")
    head = tabagent_cli.train(write_folder(tmp_path / "set", travel_decisions(30)), encoder=encoder)
    head.save(tmp_path / "head", with_weights=True)
    env = {
        "PYTHONPATH": "",
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_CACHE": str(tmp_path / "empty"),
        "TABAGENT_MIRROR": "",
    }
    small = {"python": python, "env": env, "cwd": tmp_path}

    program = f"import tabagent_cli; print(tabagent_cli.load('head').decide({RAIN!r}).ids); import sklearn"
    done = subprocess.run([python, "-c", program], env=os.environ | env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr.splitlines()[-1]) == (
        str(head.decide(RAIN).ids),
        "ModuleNotFoundError: No module named 'sklearn'",
    )

    options = "head", "--workers", 1, "--budget-ms", 100_000
    with (
        listening(tmp_path / "log", "serve", *options, **small) as (_, url),
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        answer = client.post("/v1/decide", json={"context": RAIN, "explain": True})
        assert (answer.json()["ids"][0], client.get("/docs").status_code) == ("get_weather", 200)

    with ScriptedUpstream(needs("find_food")) as upstream:
        options = "head", "--upstream", upstream.url, "--record", "runs", "--max-tools", 1, "--set", "weigh_cost=false"
        with listening(tmp_path / "log", "proxy", *options, **small) as (process, url):
            proxy = RunningProxy(process, url, tmp_path / "log")
            assert Agent(proxy, CHAT).say(f"{RAIN}? Call +47 22 12 34 56") == ["find_food"]
            assert until(lambda: (report := proxy.get("/report"))["recorded"] == 2 and report)["searches"] == 1
