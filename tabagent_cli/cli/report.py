from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.cli.options import Against, DoCheck, Tolerance
from tabagent_cli.cli.output import AsJson, examples, fail, warn
from tabagent_cli.cli.results import finish, publish, reference

EXAMPLES = examples(
    "report results/appworld",
    "report results/appworld --out tables --json",
    "report mine results/all --baseline tabagent-paper --out merged",
    "report shards --out merged --check --against results/all",
)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS...", help="Folders that reproduce or eval wrote, or folders with shards."),
    ],
    out: Annotated[Path | None, typer.Option(help="Write there, and leave RESULTS as it is.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Test each method against this one, in tables/comparison.*")
    ] = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", "-m", help="A row of that table. Repeatable.")
    ] = None,
    decisions: Annotated[
        list[str] | None,
        typer.Option("--decision", "-d", help="A column of it: BENCHMARK, DECISION or BENCHMARK/DECISION. Repeatable."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", help="Its metric, in place of each decision's first. Repeatable."),
    ] = None,
    as_json: AsJson = False,
    check: DoCheck = False,
    against: Against = None,
    tolerance: Tolerance = None,
) -> None:
    """Make the scorecard, every table and every figure from stored results or shards, with no data and no network.

    Several runs with the same data and folds are merged, so that their methods are compared in pairs.
    """
    from tabagent_cli.evaluation.collect import read_runs
    from tabagent_cli.evaluation.results import ComparisonChoice
    from tabagent_cli.report.merge import merge

    if out is None and len(folders) > 1:
        fail("several folders need --out, for the merged results")
    runs, from_shards = read_runs(folders)
    results = runs[0]
    if len(runs) > 1:
        if out and out.resolve() in map(Path.resolve, folders):
            fail(f"{out}: is one of the runs to merge, which must stay as it is; choose another --out")
        results, notes = merge(list(zip(folders, runs, strict=True)))
        for note in notes:
            warn(note)
    if baseline or methods or decisions or metrics:
        kept = results.comparison or ComparisonChoice()
        given = {"baseline": baseline, "methods": methods, "decisions": decisions, "metrics": metrics}
        results.comparison = kept.model_copy(update={name: value for name, value in given.items() if value})
    out = out or folders[0]
    names = {each.study or each.benchmark for each in results.tasks} | {each.study for each in results.measurements}
    stored = reference(names.pop() if len(names) == 1 else "all", out, check, against, tolerance)
    has_drifted = publish(results, out, as_json, every_figure=True, stored=stored)
    # Stored failures were reported by the run itself. Those of shards show here first.
    finish(results.failures if from_shards or stored else [], has_drifted)
