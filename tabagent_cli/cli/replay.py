"""`tabagent replay`: what the tool filter would have hidden and cost on logged conversations."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.log_options import filters_tools
from tabagent_cli.cli.output import AsJson, examples, print_json

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options
    from tabagent_cli.filtering import FilterSettings

EXAMPLES = examples(
    "replay head/ recent.jsonl --compare",
    "replay head/ logs/ --catalog tools.json --max-tools 10 --input-price 3 --cached-price 0.3 --json",
)


@shared.reads_logs
@filters_tools
def replay(
    head: Annotated[Path, typer.Argument(metavar="HEAD", help="A head trained on next-tool or task-tools.")],
    logs: shared.LogPaths,
    options: "Options",
    settings: "FilterSettings",
    compare: Annotated[bool, typer.Option("--compare", help="Also show grow, frozen and rerank.")] = False,
    search: Annotated[
        Literal["append", "resend", "none"] | None,
        typer.Option(help="How found tools reach the model. Default: as the proxy would do it on the logs' API."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Play logged conversations through the tool filter: what it would cost, and how often the model must search."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.filtering.conversations import read_logged
    from tabagent_cli.filtering.replay import replay as play
    from tabagent_cli.head.head import load_head

    loaded = load_head(head)
    names = dict.fromkeys([settings.policy, *(("grow", "frozen", "rerank") if compare else ())])
    with progress_bar() as progress:
        logged = read_logged(logs, options, loaded.decision, loaded.ids, progress)
        for each in logged.conversations if search else ():
            each.provider = each.provider._replace(search=None if search == "none" else search)
        found = play(loaded, logged, [settings.model_copy(update={"policy": name}) for name in names], progress)
    if as_json:
        print_json({**asdict(found), "read": asdict(logged.summary)})
    else:
        shared.say_what_was_read(logged.summary)
        print_tables([found.table()], found.notes)
