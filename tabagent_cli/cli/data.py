"""`tabagent data`: see, get and check the benchmarks' files and the models' weights ahead of a run."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli.options import Overrides
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say, warn

if TYPE_CHECKING:
    from tabagent_cli.benchmarks import Holding, Source

app = typer.Typer(help="List, get and verify the benchmarks' data and the encoders' weights.", no_args_is_help=True)

EditionName = Annotated[
    Literal["paper", "compact"] | None,
    typer.Option(
        "--edition",
        help="paper: the official files. compact: small public ones. Default: paper if it is under 100 MB.",
    ),
]
Name = Annotated[
    str,
    typer.Argument(help="A benchmark, the path of a config, a model (minilm, e5, multilingual, labse), models or all."),
]
Holdings = dict[str, list["Holding"]]

MODELS = "models"


@app.command("list", epilog=examples("data list", "data list tau2 --json"))
def list_data(name: Name = "all", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show the editions of each data set and the models: their sizes and licences, and how much of them is here."""
    _show(_holdings(name, overrides, None, by_size_only=True), as_json)


@app.command(epilog=examples("data get", "data get multilingual", "data get tau2 --edition paper"))
def get(name: Name = MODELS, edition: EditionName = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Download what is in neither the mirror nor the cache. A damaged file is fetched again.

    With no name, get the models that the default methods use. A benchmark brings them too.
    """
    from tabagent_cli.base.weights import USED_BY_DEFAULT, WEIGHTS, WeightsUnavailable

    sources, data_sets, models, failures = _sources(name, overrides), [], [], []
    with progress_bar() as report:
        for source in sources:
            try:
                data_sets.append(source.get(edition, report))
            except TabAgentError as error:
                failures.append(str(error))
    wanted = [name] if name in WEIGHTS else USED_BY_DEFAULT
    for model in wanted if name != "example" else ():  # The made-up example uses no model.
        weights = WEIGHTS[model]
        try:
            weights.paths()
            models.append({"name": model, "model": weights.repository, "sha256": weights.checksum})
        except WeightsUnavailable as error:
            # A benchmark is of use without the models: the methods that need them say "not run".
            (warn if sources else failures.append)(str(error))
    if not as_json:
        for facts in data_sets + models:
            say(f"{facts.pop('name')} is ready. " + "; ".join(f"{key}: {value}" for key, value in facts.items()))
    elif name in ("all", MODELS):
        print_json({"data_sets": data_sets, "models": models, "failures": failures})
    elif ready := data_sets if sources else models:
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
    data_sets, models = found["data_sets"], found["models"]

    def command(what: str) -> str:
        return f"`tabagent data get {what}{f' --edition {edition}' if edition else ''}`"

    if damaged := [each for each in data_sets + models if each.damaged]:
        mend = dict.fromkeys(command(each.name if each in models else name) for each in damaged)
        damage = [sentence for each in damaged for sentence in each.damaged]
        fail("\n".join([*damage, f"{' and '.join(mend)} fetches good copies into the cache."]))
    # One edition of a data set is enough, and each model is needed.
    complete = any(each.complete for each in data_sets) if data_sets else all(each.complete for each in models)
    if name != "all" and not complete:
        fail(f"{name}: files are missing; {command(name)} fetches them")


def _sources(name: str, overrides: list[str] | None) -> list["Source"]:
    from tabagent_cli.base.weights import WEIGHTS
    from tabagent_cli.benchmarks import Source
    from tabagent_cli.evaluation.config import config_paths, read_experiment
    from tabagent_cli.evaluation.methods import refuse_unused

    refuse_unused(overrides or (), ["benchmark", "data"])
    if name == MODELS or name in WEIGHTS:
        return []
    experiments = {path: read_experiment(path, overrides or ()) for path in config_paths(name)}
    return [Source(experiment.benchmark, experiment.data, path) for path, experiment in experiments.items()]


def _holdings(name: str, overrides: list[str] | None, only: EditionName, by_size_only: bool) -> Holdings:
    from tabagent_cli.base.weights import USED_BY_DEFAULT, WEIGHTS
    from tabagent_cli.benchmarks import holding_of

    sources = _sources(name, overrides)
    models = [model for model in WEIGHTS if name in (model, "all") or (name == MODELS and model in USED_BY_DEFAULT)]
    with progress_bar() as report:
        return {
            "data_sets": [each for source in sources for each in source.holdings(only, report, by_size_only)],
            "models": [
                holding_of(model, "model", model in USED_BY_DEFAULT, WEIGHTS[model].pins, report, by_size_only)
                for model in models
            ],
        }


def _show(found: Holdings, as_json: bool) -> None:
    from rich.filesize import decimal

    from tabagent_cli.base.tables import Table
    from tabagent_cli.base.terminal import print_tables

    if as_json:
        print_json({kind: list(map(asdict, listed)) for kind, listed in found.items()})
        return
    rows = [
        [
            holding.name,
            holding.edition + " (default)" * holding.default,
            "from its makers" if holding.download_bytes is None else decimal(holding.download_bytes),
            ("yes" if holding.complete else "no") if holding.files is None else f"{holding.files_here}/{holding.files}",
            "; ".join(holding.licences),
        ]
        for holding in found["data_sets"] + found["models"]
    ]
    print_tables(
        [Table("Data sets and models", ["Name", "Edition", "Download", "Here", "Licences"], range(2, 4), [rows])], []
    )
