"""`tabagent promote`: swap a new head in, if it is no worse."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options

EXAMPLES = examples(
    "promote new-head/ head/ recent.jsonl",
    "promote new-head/ head/ recent-set/ --dry-run --json",
    "promote head.previous/3f9c2a71b0de head/ --force",
)


@shared.reads_logs
def promote(
    new: Annotated[Path, typer.Argument(metavar="NEW_HEAD", help="The head to swap in.")],
    live: Annotated[Path, typer.Argument(metavar="LIVE_HEAD", help="The folder that serve or proxy follows.")],
    options: "Options",
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUNS...", help="Recent logs, tables or a set.")] = None,
    decision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="As for extract. Default: the one that the live head makes."),
    ] = None,
    margin: Annotated[float, typer.Option(metavar="POINTS", help="The loss that the evidence must rule out.")] = 2,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Compare, and change nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Swap whatever the runs say, as to roll back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Swap a new head into a live head's folder if it is no worse on recent runs. Exits with 1 if it is refused."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.filtering.promotion import Comparison, Promotion

    if not (runs or force):
        fail("give recent runs to compare the heads on: logs, tables or a decision set")
    if not 0 <= margin <= 100:
        fail(f"--margin: expected points from 0 to 100, not {margin}")
    promotion = Promotion(new, live, compares=bool(runs))
    with progress_bar() as progress:
        found = promotion.compare(promotion.read(runs, options, decision, progress), margin) if runs else Comparison()
    accepted = force or not found.objections
    promoted = accepted and not dry_run
    kept = promotion.swap() if promoted else None
    if as_json:
        print_json({"accepted": accepted, "promoted": promoted, "previous": kept and str(kept), **asdict(found)})
    else:
        left_out = f"Left out {shared.counted(found.trained_groups, 'task')} that one of the heads was trained on."
        print_tables([found.table()] if found.measures else [], [left_out] if found.trained_groups else [])
        for objection in found.objections:
            say(f"{'Overruled' if force else 'Refused'}: {objection}.")
        if promoted:
            say(f"Promoted {new} into {live}. The old head {f'is in {kept}' if kept else 'was damaged, and is gone'}.")
        elif accepted:
            say(f"{new} would be promoted.")
    raise typer.Exit(0 if accepted else 1)
