"""`tabagent extract`: make a decision set from an agent's logs or a table."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.options import Cluster
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options

EXAMPLES = examples(
    "extract logs/ --out my-set",
    "extract 'logs/*.jsonl.gz' --decision task-tools --catalog tools.json --success 'reward > 0.5'",
    "extract routing.csv --request prompt --choice model --reward score",
)


@shared.reads_logs
def extract(
    logs: shared.LogPaths,
    options: "Options",
    decision: shared.DecisionName = "next-tool",
    out: Annotated[Path, typer.Option(metavar="SET", help="The folder for the set.")] = DEFAULT_OUT / "set",
    as_json: AsJson = False,
    cluster: Cluster = None,
) -> None:
    """Make a decision set from an agent's logs or a plain table. The format is recognised by content."""
    from tabagent_cli import extraction

    with progress_bar() as progress, ExitStack() as stack:
        spread = None
        if cluster is not None:
            from tabagent_cli.evaluation.workers import cluster_workers

            spread = stack.enter_context(cluster_workers(cluster)).in_order
        summary = extraction.extract(logs, out, decision, options, progress, spread).summary
    if as_json:
        print_json({**asdict(summary), "out": None if summary.problem else str(out)})
    else:
        shared.say_what_was_read(summary)
    if summary.problem:
        fail(f"{', '.join(logs[:3])}: {summary.problem}")
    if not as_json:
        sizes = (summary.decisions, "decision"), (summary.groups, "group"), (summary.candidates, "candidate")
        say("Wrote {}: {} in {}, among {}.".format(out, *(shared.counted(*size) for size in sizes)))
