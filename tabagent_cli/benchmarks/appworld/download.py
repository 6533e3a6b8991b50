"""Find the AppWorld root that a config names, or get one through its makers' downloader.

That program deletes the `data` folder of whichever root it is given, and it needs pydantic 1. So it gets an
environment and a root of its own in a staging folder, and the root moves into place only when it is whole.
"""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock, Timeout
from pydantic import BeforeValidator, Field

from tabagent_cli.base.downloads import why_unreachable
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import cache_folder
from tabagent_cli.base.progress import Report
from tabagent_cli.base.reading import Settings
from tabagent_cli.benchmarks.appworld.world import OUTPUTS, experiments_in, holds_data, read_world
from tabagent_cli.benchmarks.own_environment import Step, StepFailed, run_package, supported_python

PAPER_APPS = ("amazon", "gmail", "phone", "simple_note", "spotify")
# Its author reports a bug in saving state that failed correct runs. The successes still hold.
KNOWN_INVALID_OUTCOMES = ("funcall_deepseekv4flash_test_normal",)

REQUIREMENT = "appworld==0.1.3.post1"
# What that release fetches first. We only ask whether it is there.
DATA_URL = "https://s3.us-west-2.amazonaws.com/appworld.dev/data-0.1.0.bundle"
# It pins uvloop 0.21, which has no wheels for later Pythons.
PYTHONS = ("3.11", "3.12", "3.13")
STAGING_PREFIX = ".appworld-staging-"

ADVICE = f"""\
With a network, run `tabagent data get appworld`. Or run this in an empty folder on any machine that has one:
  python3 -m venv env && env/bin/pip install {REQUIREMENT} && env/bin/appworld install
  env/bin/appworld download data && env/bin/appworld download experiment-outputs
and set APPWORLD_ROOT to that folder, or to a copy of it.
With no data, `tabagent report results/appworld` shows our stored tables."""


def _as_list(given: Any) -> Any:
    return [] if given is None else [given] if isinstance(given, str | Path) else given


def _as_path(given: Any) -> Path:
    if not isinstance(given, str | Path) or not given or "\0" in str(given):
        raise ValueError("expected the path of a folder")
    try:
        return Path(given).expanduser()
    except RuntimeError:
        raise ValueError(f"{given}: there is no such home folder") from None


Folder = Annotated[Path, BeforeValidator(_as_path)]


OneOrMany = BeforeValidator(_as_list)


class Options(Settings):
    root: Folder | None = None
    """The folder that holds `data`. By default $APPWORLD_ROOT, else our cache."""
    outputs: Annotated[tuple[Folder, ...], OneOrMany] = ()
    """Experiments to read besides those of the root."""
    cuga: Annotated[tuple[Folder, ...], OneOrMany] = ()
    """CUGA's trajectories. With these, tool shortlisting has one decision per shortlister call."""
    apps: Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)] = PAPER_APPS
    """The apps whose tools are shortlisted."""
    invalid_outcomes: Annotated[tuple[str, ...], OneOrMany] = KNOWN_INVALID_OUTCOMES
    """Experiments whose failures cannot be trusted. They give labels, and never rewards."""


def find_root(given: Path | None, report: Report) -> Path:
    """Take the given root, else $APPWORLD_ROOT, else our cache. Only the cache is ever downloaded into."""
    if given:
        return _checked(given, "data.root")
    if variable := os.environ.get("APPWORLD_ROOT"):
        return _checked(Path(variable), "APPWORLD_ROOT")
    if not holds_data(_cached()):
        download(_cached(), report)
    return _cached()


def get(options: Options, report: Report) -> dict[str, Any]:
    root = find_root(options.root, report)
    return {"root": str(root), "tasks": len(read_world(root).tasks)}


def is_here(options: Options) -> bool:
    return holds_data(Path(options.root or os.environ.get("APPWORLD_ROOT") or _cached()))


def _cached() -> Path:
    return cache_folder().absolute() / "appworld"


def _checked(root: Path, named_by: str) -> Path:
    if holds_data(root):
        return root
    cause = "there is no data/datasets folder in it" if root.is_dir() else "no such folder"
    remedy = (
        "name the folder that holds AppWorld's `data`, or unset it and tabagent downloads a copy into its own cache"
    )
    raise TabAgentError(f"{root}: {cause} (named by {named_by}); {remedy}")


def download(target: Path, report: Report) -> None:
    """Make `target` an AppWorld root with the tasks and the baseline agents' runs."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(target.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            report("Waiting for another tabagent that is downloading AppWorld", 0, None)
            lock.acquire()
        try:
            if not holds_data(target):
                _stage_and_move(target, report)
        finally:
            lock.release()
    except StepFailed as error:
        raise _failure(str(error)) from None
    except OSError as error:
        raise _failure(f"{error.filename or target}: {error.strerror}") from None


def _stage_and_move(target: Path, report: Report) -> None:
    if os.path.lexists(target):
        raise TabAgentError(f"{target}: is in the way of the download and has no AppWorld data; move or remove it")
    python = supported_python(PYTHONS)
    if reason := why_unreachable(DATA_URL):
        raise _failure(f"cannot reach {DATA_URL} ({reason})")
    for left_by_a_killed_run in target.parent.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(left_by_a_killed_run, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent, ignore_cleanup_errors=True) as staging:
        _fill(Path(staging), python, report).rename(target)


def _fill(stage: Path, python: str, report: Report) -> Path:
    root = stage / "root"
    root.mkdir()
    appworld = ["-m", "appworld.cli"]
    fetch_tasks, fetch_runs = (
        [*appworld, "download", part, "--root", str(root)] for part in ("data", "experiment-outputs")
    )
    # The downloader exits with 0 after an HTTP error, so its steps are judged by what they leave.
    steps = [
        Step("Unpacking AppWorld's code", [*appworld, "install"]),
        Step("Downloading AppWorld's tasks", fetch_tasks, lambda: holds_data(root) and read_world(root)),
        Step("Downloading the baseline runs", fetch_runs, lambda: any(experiments_in(root / OUTPUTS))),
    ]
    # Set, not merely withheld: AppWorld fills in absent variables from any `.env` file in a folder above it.
    variables = {"APPWORLD_ROOT": str(root), "APPWORLD_CACHE": str(stage / "cache")}
    run_package(python, REQUIREMENT, steps, stage / "venv", root, report, variables, withheld=("APPWORLD_",))
    return root


def _failure(cause: str) -> TabAgentError:
    return TabAgentError(f"AppWorld's data is not here, and could not be downloaded: {cause}.\n{ADVICE}")
