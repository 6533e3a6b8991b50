"""`tabagent data`: see, get and check the benchmarks' files ahead of a run."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.cli.options import Overrides
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, progress_bar, say

if TYPE_CHECKING:
    from tabagent_cli.benchmarks import Source
    from tabagent_cli.benchmarks.benchmark import Holding

app = typer.Typer(help="List, get and verify the data of the benchmarks.", no_args_is_help=True)


EditionName = Annotated[
    Literal["paper", "compact"] | None,
    typer.Option(
        "--edition",
        help="paper: the official files. compact: small public ones. Default: paper if it is under 100 MB.",
    ),
]
Name = Annotated[str, typer.Argument(help="A benchmark, all, or the path of a config.")]


@app.command("list", epilog=examples("data list", "data list tau2 --json"))
def list_data(name: Name = "all", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show each data set's editions, their sizes and licences, and how much of them is on this machine."""
    _show(_holdings(name, overrides, None, by_size_only=True), as_json)


@app.command(epilog=examples("data get appworld", "data get tau2 --edition paper", "data get all --edition compact"))
def get(name: Name, edition: EditionName = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Download what is in neither the mirror nor the cache. A damaged file is fetched again."""
    from tabagent_cli.benchmarks.benchmark import get_data

    ready, failures = [], []
    with progress_bar() as report:
        for source in _sources(name, overrides):
            try:
                ready.append(get_data(source, edition, report))
            except TabAgentError as error:
                failures.append(str(error))
    if not as_json:
        for facts in ready:
            say(f"{facts.pop('name')} is ready. " + "; ".join(f"{key}: {value}" for key, value in facts.items()))
    elif name == "all":
        print_json({"data_sets": ready, "failures": failures})
    elif ready:
        print_json(ready[0])
    if failures:
        fail("\n".join(failures))


@app.command(epilog=examples("data verify", "data verify mind2web --edition paper"))
def verify(
    name: Name = "all", edition: EditionName = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Check the files here against their checksums, offline. Damage fails, and so does a named set that is absent."""
    found = _holdings(name, overrides, edition, by_size_only=False)
    _show(found, as_json)
    fetch = f"`tabagent data get {name}{f' --edition {edition}' if edition else ''}`"
    if damaged := [damage for holding in found for damage in holding.damaged]:
        fail("\n".join([*damaged, f"{fetch} fetches good copies into the cache."]))
    if name != "all" and not any(holding.complete for holding in found):
        fail(f"{name}: files are missing; {fetch} fetches them")


def _sources(name: str, overrides: list[str] | None) -> list["Source"]:
    from tabagent_cli.benchmarks import Source
    from tabagent_cli.evaluation.config import config_paths, read_experiment

    experiments = {path: read_experiment(path, overrides or ()) for path in config_paths(name)}
    return [Source(experiment.benchmark, experiment.data, path) for path, experiment in experiments.items()]


def _holdings(name: str, overrides: list[str] | None, only: EditionName, by_size_only: bool) -> list["Holding"]:
    from tabagent_cli.benchmarks.benchmark import holdings

    with progress_bar() as report:
        return [each for source in _sources(name, overrides) for each in holdings(source, only, report, by_size_only)]


def _show(found: list["Holding"], as_json: bool) -> None:
    from rich.filesize import decimal

    from tabagent_cli.base.tables import Table
    from tabagent_cli.base.terminal import print_tables

    if as_json:
        print_json({"data_sets": [asdict(holding) for holding in found]})
        return
    rows = [
        [
            holding.name,
            holding.edition + " (default)" * holding.default,
            "from its makers" if holding.download_bytes is None else decimal(holding.download_bytes),
            ("yes" if holding.complete else "no") if holding.files is None else f"{holding.files_here}/{holding.files}",
            "; ".join(holding.licences),
        ]
        for holding in found
    ]
    print_tables([Table("Data sets", ["Name", "Edition", "Download", "Here", "Licences"], range(2, 4), [rows])], [])
