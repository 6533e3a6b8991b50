from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.cli import options as batch
from tabagent_cli.cli.options import KindName, Methods, Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples
from tabagent_cli.cli.results import measure_and_publish, reference

EXAMPLES = examples(
    "eval my-set",
    "eval my-set --kind single-class --method tabagent --method popularity",
    "eval my-set --method mine.py:Overlap --set Overlap.power=2 --method bm25",
    "eval my-set --metric recall_at_5 --set head.learner=lightgbm",
)


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="SET", help="A decision set.")],
    out: Annotated[Path | None, typer.Option(help=f"The results folder. Default: {DEFAULT_OUT}/SET-results.")] = None,
    kind: KindName = None,
    methods: Methods = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", help="Report this metric; repeat for more. Default: by kind.")
    ] = None,
    cost_weight: Annotated[float, typer.Option(help="For a policy: the reward that one unit of cost is worth.")] = 0.0,
    card: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The card that `tabagent` reads, or its folder.")
    ] = None,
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
    """Cross-validate methods on your own decision set."""
    from tabagent_cli.base.reading import validate
    from tabagent_cli.decisions import kind_named
    from tabagent_cli.evaluation.config import DecisionSettings
    from tabagent_cli.evaluation.plan import Request, plan_evaluation

    given = {"kind": kind_named(kind), "metrics": metrics or (), "cost_weight": cost_weight}
    settings, name = validate(DecisionSettings, given, "option"), folder.resolve().name
    out = out or DEFAULT_OUT / f"{name}-results"
    refuse_writing_into(folder, out)
    stored = reference(name, out, check, against, tolerance)
    request = Request(overrides or (), methods or ())
    measure_and_publish(
        lambda _: plan_evaluation(folder, settings, request, card),
        out,
        as_json,
        stored,
        jobs,
        cluster,
        shard,
        cache,
        trec,
    )
