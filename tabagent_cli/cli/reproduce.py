from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT, shipped
from tabagent_cli.cli import options as batch
from tabagent_cli.cli.data import EditionName
from tabagent_cli.cli.options import Methods, Overrides
from tabagent_cli.cli.output import AsJson, examples, fail
from tabagent_cli.cli.results import measure_and_publish, reference

EXAMPLES = examples(
    "reproduce example",
    "reproduce all --edition compact --quick",
    "reproduce tau2 --edition paper --decision tool-shortlisting --neural",
    "reproduce transfer",
    "reproduce all --edition compact --jobs 0 --check",
    "reproduce appworld --method tabagent --out runs/appworld",
    "reproduce appworld --set folds.seed=1 --set 'seeds=[1]'",
)


def _names() -> list[str]:
    return ["all", *sorted(path.stem for path in shipped("configs").rglob("*.yaml"))]


def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            help="A benchmark from `tabagent data list`, example (made-up data), a study such as transfer or cost,"
            " all, or the path of a config.",
            autocompletion=_names,
        ),
    ],
    out: Annotated[Path | None, typer.Option(help=f"The results folder. Default: {DEFAULT_OUT}/NAME.")] = None,
    edition: EditionName = None,
    decisions: Annotated[
        list[str] | None, typer.Option("--decision", help="Run only this decision; repeat for more.")
    ] = None,
    methods: Methods = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Our head and the cheap baselines, one seed, no studies.")
    ] = False,
    neural: Annotated[bool, typer.Option("--neural", help="Also the neural baselines: hours on a CPU.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
    jobs: batch.Jobs = 1,
    cluster: batch.Cluster = None,
    shard: batch.ShardName = None,
    cache: batch.UseCache = True,
    check: batch.DoCheck = False,
    against: batch.Against = None,
    tolerance: batch.Tolerance = None,
) -> None:
    """Cross-validate a benchmark or run a study, and show our cells beside the paper's."""
    from tabagent_cli.evaluation.reproduction import Request, work_of_request

    if quick and neural:
        fail("--quick leaves out the neural baselines, and --neural asks for them; give one of the two")
    request = Request(name, overrides or (), methods or (), decisions or (), edition, quick, neural)
    out, lay_out = out or DEFAULT_OUT / Path(name).stem, partial(work_of_request, request)
    stored = reference(Path(name).stem, out, check, against, tolerance)
    measure_and_publish(lay_out, out, as_json, stored, jobs=jobs, cluster=cluster, shard=shard, cache=cache)
