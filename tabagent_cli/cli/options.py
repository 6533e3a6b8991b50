"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.errors import TabAgentError
from tabagent_cli.evaluation.registry import METHOD_NAMES

KINDS = "ranking", "multi-label", "single-class", "policy"

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        "-m",
        help=f"Run only this method; repeat for more. {', '.join(METHOD_NAMES[:-1])} or {METHOD_NAMES[-1]}.",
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
