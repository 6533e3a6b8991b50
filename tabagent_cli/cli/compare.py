from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.cli.output import AsJson, examples, print_json

EXAMPLES = examples("compare runs/after runs/before", "compare tabagent-out/appworld results/appworld --json")


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A results folder.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, from the same decisions.")],
    as_json: AsJson = False,
) -> None:
    """Show A minus B for two results folders, paired by decision, with intervals."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.report.paired import compare_folders

    found = compare_folders(a, b)
    if as_json:
        print_json({"a": str(a), "b": str(b), "differences": found.records(), "notes": found.notes})
    else:
        print_tables(found.tables, found.notes)
