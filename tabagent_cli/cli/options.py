"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.errors import TabAgentError

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        "-m",
        help="Run only this method; repeat for more. tabagent, tabagent-discovered, tabagent-llm-card, tabagent-synth,"
        " tabagent-paper, tabagent-paper-synth, bm25, popularity, best-fixed, chance, tag-lookup, dsr-zs, dsr-ft,"
        " dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, cross-encoder, few-shot, ft-slm or oracle.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one setting; repeat for more. The value is YAML."),
]
KindName = Annotated[
    str | None,
    typer.Option(
        "--kind", help="ranking, multi-label, single-class or policy. Default: policy with rewards, else ranking."
    ),
]


def refuse_writing_into(decision_set: Path, out: Path) -> None:
    if out.resolve() == decision_set.resolve():
        raise TabAgentError(f"{out}: is the set being read; give --out another folder")
