"""Run a data set's own package in a virtual environment of its own, since its dependencies are not ours.

What the package writes goes to a staging folder, which moves into the cache only when it is whole.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report

STAGING_PREFIX = ".tabagent-staging-"
# Such programs often set no timeout of their own.
STEP_SECONDS = 3600
# These would point the children at the user's folders.
WITHHELD_VARIABLES = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PYTHONPATH", "PYTHONHOME", "APPWORLD_")


class StepFailed(TabAgentError):
    """The message is a clause, for the caller to put into a sentence."""


class Step(NamedTuple):
    label: str
    arguments: Sequence[str]
    """For the environment's Python."""
    left_its_files: Callable[[], object] = lambda: True
    """For a program that exits with 0 after a failure."""


def make_once(target: Path, is_whole: Callable[[Path], bool], fill: Callable[[Path], None], report: Report) -> None:
    """Have `fill` fill an empty folder and move that to `target`, unless this or another tabagent has done so."""
    if is_whole(target):
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        report("Waiting for any other tabagent that is downloading", 0, None)
        with FileLock(target.with_name(".tabagent-staging.lock")):
            if is_whole(target):
                return
            if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
                raise TabAgentError(f"{target}: is in the way of the download and lacks its data; move or remove it")
            for left_by_a_killed_run in target.parent.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(left_by_a_killed_run, ignore_errors=True)
            with TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent, ignore_cleanup_errors=True) as staging:
                (folder := Path(staging, "root")).mkdir()
                fill(folder)
                folder.replace(target)
    except OSError as error:
        raise StepFailed(f"{error.filename or target}: {error.strerror}") from None


def _supported_python(versions: Sequence[str]) -> str:
    if f"{sys.version_info.major}.{sys.version_info.minor}" in versions:
        return sys.executable
    for version in versions:
        # A version manager's shim is on the PATH also where it cannot start.
        python = shutil.which(f"python{version}")
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    raise StepFailed(f"its makers' package needs Python {versions[0]} to {versions[-1]}, and there is none on the PATH")


def run_package(
    requirement: str, pythons: Sequence[str], steps: Sequence[Step], folder: Path, report: Report, **variables: str
) -> None:
    """Install `requirement` beside the folder that `make_once` gave, and take the steps in that folder."""
    python, venv = _supported_python(pythons), folder.with_name("venv")
    inner = str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    pip = ["-m", "pip", "install", "--no-user", "--no-input", "--disable-pip-version-check", "--retries", "2"]
    commands = [
        (python, Step(f"Making an environment for {requirement}", ["-m", "venv", str(venv)])),
        (inner, Step(f"Installing {requirement}", [*pip, requirement])),
        *((inner, step) for step in steps),
    ]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(WITHHELD_VARIABLES)}
    for done, (program, step) in enumerate(commands):
        report(step.label, done, len(commands))
        try:
            child = subprocess.run(
                [program, *step.arguments],
                cwd=folder,
                env={**inherited, **variables, "PYTHONUTF8": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=STEP_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise StepFailed(f"{step.label} took more than {STEP_SECONDS // 60} minutes") from None
        if child.returncode or not step.left_its_files():
            output = (child.stderr.strip() if child.returncode else "") or child.stdout.strip() or "no message"
            raise StepFailed(f"{step.label} failed ({output.splitlines()[-1].strip()})")
