from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.cli.options import Against, DoCheck, Tolerance
from tabagent_cli.cli.output import AsJson, examples, fail
from tabagent_cli.cli.results import finish, publish, reference

EXAMPLES = examples(
    "report results/appworld",
    "report results/appworld --out tables --json",
    "report shards --out merged --check --against results/all",
)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS...", help="A folder that reproduce or eval wrote, or folders with shards."),
    ],
    out: Annotated[Path | None, typer.Option(help="Write there, and leave RESULTS as it is.")] = None,
    as_json: AsJson = False,
    check: DoCheck = False,
    against: Against = None,
    tolerance: Tolerance = None,
) -> None:
    """Make the scorecard, every table and every figure from stored results or shards, with no data and no network."""
    from tabagent_cli.evaluation.shards import read_or_merge

    if out is None and len(folders) > 1:
        fail("several folders need --out, for the merged results")
    results, shards = read_or_merge(folders)
    out = out or folders[0]
    names = {each.study or each.benchmark for each in results.tasks} | {each.study for each in results.measurements}
    stored = reference(names.pop() if len(names) == 1 else "all", out, check, against, tolerance)
    has_drifted = publish(results, out, as_json, every_figure=True, stored=stored)
    # Stored failures were reported by the run itself. Those of shards show here first.
    finish(results.failures if shards or stored else [], has_drifted)
