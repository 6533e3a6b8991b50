from functools import partial
from pathlib import Path
from typing import Annotated, Literal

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
    "reproduce tau2 --decision tool-shortlisting --protocol paper --method dsr-ft",
    "reproduce transfer",
    "reproduce appworld oak my-benchmark.yaml --method mine.py:Overlap --out mine",
    "reproduce all --edition compact --jobs 0 --check",
    "reproduce appworld --method tabagent --out runs/appworld",
    "reproduce appworld --set folds.seed=1 --set 'seeds=[1]'",
)


def _names() -> list[str]:
    return ["all", *sorted(path.stem for path in shipped("configs").rglob("*.yaml"))]


def reproduce(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="A benchmark from `tabagent data list`, example (made-up data), a study such as transfer or cost,"
            " all, or the path of a config. Several make one results folder.",
            autocompletion=_names,
        ),
    ],
    out: Annotated[Path | None, typer.Option(help=f"The results folder. Default: {DEFAULT_OUT}/NAME.")] = None,
    edition: EditionName = None,
    decisions: Annotated[
        list[str] | None, typer.Option("--decision", help="Run only this decision; repeat for more.")
    ] = None,
    protocol: Annotated[
        Literal["strict", "paper"] | None,
        typer.Option(help="Where a decision has both protocols, run only this one. Default: both."),
    ] = None,
    methods: Methods = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Our head and the cheap baselines, one seed, no studies.")
    ] = False,
    neural: Annotated[bool, typer.Option("--neural", help="Also the neural baselines: hours on a CPU.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
    trec: batch.Trec = None,
    jobs: batch.Jobs = 1,
    cluster: batch.Cluster = None,
    shard: batch.ShardName = None,
    cache: batch.UseCache = True,
    check: batch.DoCheck = False,
    against: batch.Against = None,
    tolerance: batch.Tolerance = None,
) -> None:
    """Cross-validate benchmarks or run studies, and show our cells beside the paper's."""
    from tabagent_cli.evaluation.plan import Request, plan_reproduction

    if quick and neural:
        fail("--quick leaves out the neural baselines, and --neural asks for them; give one of the two")
    request = Request(overrides or (), methods or (), decisions or (), edition, quick, neural, protocol)
    name = "+".join(dict.fromkeys(Path(name).stem for name in names))
    out = out or DEFAULT_OUT / name
    stored = reference(name, out, check, against, tolerance)
    make_plan = partial(plan_reproduction, names, request)
    measure_and_publish(make_plan, out, as_json, stored, jobs, cluster, shard, cache, trec)
