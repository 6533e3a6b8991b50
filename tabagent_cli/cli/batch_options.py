"""The options for unattended runs: where units are computed, and the check against stored results."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_TOLERANCE = 0.5
_BATCH, _CHECK = "Batch", "Check against stored results"

Jobs = Annotated[
    int,
    typer.Option("--jobs", "-j", min=0, max=1024, help="Processes to use; 0 is one per core.", rich_help_panel=_BATCH),
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Send the data to this Dask scheduler's workers.", rich_help_panel=_BATCH),
]
ShardName = Annotated[
    str | None,
    typer.Option(metavar="I/N", help="Run one of N shares; `tabagent report` merges them.", rich_help_panel=_BATCH),
]
UseCache = Annotated[bool, typer.Option(help="Keep each fit's scores, and reuse them.", rich_help_panel=_BATCH)]
DoCheck = Annotated[
    bool, typer.Option("--check", help="Exit with 1 if a cell has drifted; write check.xml.", rich_help_panel=_CHECK)
]
Against = Annotated[
    Path | None,
    typer.Option(
        metavar="RESULTS", help="Implies --check. Default: results/NAME, else results/all.", rich_help_panel=_CHECK
    ),
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        help=f"Points of 100, or percent of any other figure. Implies --check. Default: {DEFAULT_TOLERANCE}.",
        rich_help_panel=_CHECK,
    ),
]
