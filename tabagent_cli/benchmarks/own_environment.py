"""Run a data set's own package in a virtual environment of its own, since its dependencies are not ours."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report

# Such programs often set no timeout of their own.
STEP_SECONDS = 3600
# These would point the children at the user's folders.
WITHHELD_VARIABLES = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PYTHONPATH", "PYTHONHOME")


class StepFailed(TabAgentError):
    """The message is a clause, for the caller to put into a sentence."""


class Step(NamedTuple):
    label: str
    arguments: Sequence[str]
    """For the environment's Python."""
    left_its_files: Callable[[], object] = lambda: True
    """For a program that exits with 0 after a failure."""


def supported_python(versions: Sequence[str]) -> str:
    if f"{sys.version_info.major}.{sys.version_info.minor}" in versions:
        return sys.executable
    for version in versions:
        # A version manager's shim is on the PATH also where it cannot start.
        python = shutil.which(f"python{version}")
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    raise StepFailed(f"its makers' package needs Python {versions[0]} to {versions[-1]}, and there is none on the PATH")


def run_package(
    python: str,
    requirement: str,
    steps: Sequence[Step],
    venv: Path,
    working_folder: Path,
    report: Report,
    variables: Mapping[str, str] | None = None,
    withheld: tuple[str, ...] = (),
) -> None:
    """Make `venv`, install `requirement` in it, and take the steps. `withheld` holds prefixes of variables."""
    inner = str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    pip = ["-m", "pip", "install", "--no-user", "--no-input", "--disable-pip-version-check", "--retries", "2"]
    commands = [
        (python, Step(f"Making an environment for {requirement}", ["-m", "venv", str(venv)])),
        (inner, Step(f"Installing {requirement}", [*pip, requirement])),
        *((inner, step) for step in steps),
    ]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(WITHHELD_VARIABLES + withheld)}
    for done, (program, step) in enumerate(commands):
        report(step.label, done, len(commands))
        try:
            child = subprocess.run(
                [program, *step.arguments],
                cwd=working_folder,
                env={**inherited, **(variables or {}), "PYTHONUTF8": "1"},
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
