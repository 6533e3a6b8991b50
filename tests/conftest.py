import io
import logging
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from tabagent_cli.cli import main

# Heads are static unless a test asks for a transformer, so that the suite is quick and needs no download.
os.environ["TABAGENT_ENCODER"] = "static"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DATA_VARIABLES = ("APPWORLD_ROOT", "TABAGENT_MIRROR", "TABAGENT_SETS")


@pytest.fixture(scope="session", autouse=True)
def never_the_users_cache(tmp_path_factory):
    os.environ["TABAGENT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("GITHUB_STEP_SUMMARY", None)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Tests patch the code, which a cached unit's key cannot see."""
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path / "cache"))


def run_in_this_process(arguments, cwd, env):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.dict(os.environ, env, clear=True),
        patch.object(sys, "argv", ["tabagent", *arguments]),
        patch.object(logging.root, "handlers", []),  # With pytest's handlers, warnings would not reach stderr.
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def run_in_own_process(arguments, cwd, env):
    command = [sys.executable, "-m", "tabagent_cli", *arguments]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


@pytest.fixture
def tabagent(tmp_path):
    """Run the command as a user would, in an empty folder, with an empty cache and no real data in sight.

    A new interpreter costs seconds of imports, so ask for `own_process` only where the process itself is under test.
    """

    def run(*arguments, env=None, status=0, own_process=False):
        base = {key: value for key, value in os.environ.items() if key not in DATA_VARIABLES}
        start = run_in_own_process if own_process else run_in_this_process
        done = start([*map(str, arguments)], tmp_path, base | {"TABAGENT_CACHE": str(tmp_path / "cache")} | (env or {}))
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


def real_data(variable):
    if not os.environ.get(variable):
        pytest.skip(f"needs the real data: {variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def appworld_root():
    return real_data("APPWORLD_ROOT")


@pytest.fixture(scope="session")
def reference_sets():
    return real_data("TABAGENT_SETS")


@pytest.fixture(scope="session")
def mirror():
    return real_data("TABAGENT_MIRROR")


def transformer_weights(name):
    from tabagent_cli.base.weights import WEIGHTS, WeightsUnavailable

    try:
        WEIGHTS[name].paths()
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    return name


@pytest.fixture(scope="session")
def minilm():
    return transformer_weights("minilm")


@pytest.fixture(scope="session")
def e5():
    return transformer_weights("e5")


@pytest.fixture(scope="session")
def multilingual():
    return transformer_weights("multilingual")
