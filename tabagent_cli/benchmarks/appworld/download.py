"""Find the AppWorld root that a config names, or get one through its makers' downloader.

That program deletes the `data` folder of whichever root it is given, and it needs pydantic 1. So it gets an
environment and a root of its own in a staging folder, and the root moves into place only when it is whole.
"""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tabagent_cli.base.downloads import NotFetched, fetch, why_unreachable
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import cache_folder
from tabagent_cli.base.progress import Report
from tabagent_cli.base.reading import Settings
from tabagent_cli.benchmarks import shipped_pins
from tabagent_cli.benchmarks.appworld.world import BUNDLE, OUTPUTS, experiments_in, holds_data, read_world
from tabagent_cli.benchmarks.own_environment import Step, StepFailed, make_once, run_package

PAPER_APPS = ("amazon", "gmail", "phone", "simple_note", "spotify")
# Its author reports a bug in saving state that failed correct runs. The successes still hold.
KNOWN_INVALID_OUTCOMES = ("funcall_deepseekv4flash_test_normal",)

REQUIREMENT = "appworld==0.1.3.post1"
# What that release fetches first. We only ask whether it is there.
DATA_URL = "https://s3.us-west-2.amazonaws.com/appworld.dev/data-0.1.0.bundle"
# It pins uvloop 0.21, which has no wheels for later Pythons.
PYTHONS = ("3.11", "3.12", "3.13")
CUGA = "cuga"
LEADERBOARD_PINS = shipped_pins("appworld")

ADVICE = f"""\
With a network, run `tabagent data get appworld`. Or run this in an empty folder on any machine that has one:
  python3 -m venv env && env/bin/pip install {REQUIREMENT} && env/bin/appworld install
  env/bin/appworld download data && env/bin/appworld download experiment-outputs
and set APPWORLD_ROOT to that folder, or to a copy of it.
With no data, `tabagent report results/appworld` shows our stored tables."""
LEADERBOARD_ADVICE = """\
On a machine with a network, clone StonyBrookNLP/appworld-leaderboard with Git LFS, run `appworld unpack` in it for
cuga_test_normal and cuga_test_challenge, and add `--set data.outputs=CLONE`."""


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
    labels: str | None = None
    """A system whose successful runs alone give the labels. `cuga` is fetched from the leaderboard if need be."""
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
    try:
        make_once(_cached(), holds_data, partial(_download_root, report), report)
    except StepFailed as error:
        raise TabAgentError(f"AppWorld's data is not here, and could not be downloaded: {error}.\n{ADVICE}") from None
    return _cached()


def get(options: Options, report: Report) -> dict[str, Any]:
    root = find_root(options.root, report)
    if options.labels == CUGA and not options.outputs:
        leaderboard_runs(report)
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


def leaderboard_runs(report: Report) -> Path:
    """Return a folder with CUGA's two experiments from the leaderboard, which AppWorld's package decrypts once."""
    target = cache_folder().absolute() / "appworld-leaderboard-cuga"
    try:
        make_once(target, lambda folder: (folder / OUTPUTS).is_dir(), partial(_unpack_leaderboard, report), report)
    except (StepFailed, NotFetched) as error:
        raise TabAgentError(f"CUGA's leaderboard runs could not be had: {error}.\n{LEADERBOARD_ADVICE}") from None
    return target


def _download_root(report: Report, root: Path) -> None:
    """Fill a root with the tasks and the baseline agents' runs."""
    if reason := why_unreachable(DATA_URL):
        raise StepFailed(f"cannot reach {DATA_URL} ({reason})")
    # The downloader exits with 0 after an HTTP error, so its steps are judged by what they leave.
    steps = [
        Step("Downloading AppWorld's tasks", ["download", "data"], lambda: holds_data(root) and read_world(root)),
        Step(
            "Downloading the baseline runs",
            ["download", "experiment-outputs"],
            lambda: any(experiments_in(root / OUTPUTS)),
        ),
    ]
    _run_appworld(steps, root, report)


def _unpack_leaderboard(report: Report, root: Path) -> None:
    steps = []
    for name, bundle in fetch(LEADERBOARD_PINS, report).items():
        folder = root / OUTPUTS / name.split("/")[-2]
        folder.mkdir(parents=True)
        shutil.copyfile(bundle, folder / BUNDLE)
        steps.append(Step(f"Unpacking {folder.name}", ["unpack", folder.name], (folder / "tasks").is_dir))
    _run_appworld(steps, root, report)


def _run_appworld(commands: list[Step], root: Path, report: Report) -> None:
    """Run commands of AppWorld's program on `root`, from an environment beside it."""
    program = ["-m", "appworld.cli"]
    steps = [Step("Unpacking AppWorld's code", [*program, "install"])]
    steps += [each._replace(arguments=[*program, *each.arguments, "--root", str(root)]) for each in commands]
    # Set, not merely withheld: AppWorld fills in absent variables from any `.env` file in a folder above it.
    variables = {"APPWORLD_ROOT": str(root), "APPWORLD_CACHE": str(root.with_name("cache"))}
    run_package(REQUIREMENT, PYTHONS, steps, root, report, **variables)
