import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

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


@pytest.fixture
def tabagent(tmp_path):
    """Run the command as a user would, in an empty folder, with an empty cache and no real data in sight."""

    def run(*arguments, env=None, status=0):
        base = {key: value for key, value in os.environ.items() if key not in DATA_VARIABLES}
        done = subprocess.run(
            [sys.executable, "-m", "tabagent_cli", *map(str, arguments)],
            cwd=tmp_path,
            env={**base, "TABAGENT_CACHE": str(tmp_path / "cache"), **(env or {})},
            capture_output=True,
            text=True,
        )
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
