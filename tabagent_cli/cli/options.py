"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.registry import METHOD_NAMES

KINDS = "ranking", "multi-label", "single-class", "policy"

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        "-m",
        help=f"Run only this method; repeat for more. {', '.join(METHOD_NAMES)};"
        " your own, as FILE.py:Class or module:Class; or a TREC run file.",
        autocompletion=lambda: METHOD_NAMES,
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one setting; repeat for more. The value is YAML."),
]
KindName = Annotated[
    str | None,
    typer.Option(
        "--kind",
        help=f"{', '.join(KINDS[:-1])} or {KINDS[-1]}. Default: policy with rewards, else ranking.",
        autocompletion=lambda: KINDS,
    ),
]


def refuse_writing_into(decision_set: Path, out: Path) -> None:
    if out.resolve() == decision_set.resolve():
        raise TabAgentError(f"{out}: is the set being read; give --out another folder")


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
Trec = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Also write the held-out rankings there, as TREC runs and qrels.")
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
