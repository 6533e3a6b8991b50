"""`tabagent onboard`: from an agent's logs to a head, and whether to deploy it."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.options import Overrides
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say
from tabagent_cli.onboarding.saving import Assumptions

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options

DEFAULT_FOLDER = DEFAULT_OUT / "onboarded"
EXAMPLES = examples(
    "onboard logs/ --out onboarded",
    "onboard logs/ --decision task-tools --input-price 3 --cached-price 0.3 --set risk=0.05",
    "onboard routing.csv --request prompt --choice model --reward score",
)


def _assumed(help: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, rich_help_panel="Assumed for the saving")


@shared.reads_logs
def onboard(
    logs: shared.LogPaths,
    options: "Options",
    decision: shared.DecisionName = "next-tool",
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the set, card, head and report.")] = DEFAULT_FOLDER,
    overrides: Overrides = None,
    input_price: Annotated[float, _assumed("USD per million input tokens.")] = Assumptions.input_price,
    cached_price: Annotated[float, _assumed("USD per million cached input tokens.")] = Assumptions.cached_price,
    output_price: Annotated[float, _assumed("USD per million output tokens.")] = Assumptions.output_price,
    prompt_tokens: Annotated[int, _assumed("A first prompt less its tools, if unlogged.")] = Assumptions.prompt_tokens,
    turn_tokens: Annotated[int, _assumed("What a turn adds to the prompt, if unlogged.")] = Assumptions.turn_tokens,
    reply_tokens: Annotated[int, _assumed("A reply, if unlogged.")] = Assumptions.reply_tokens,
    tool_tokens: Annotated[int, _assumed("A tool's definition, if unlogged.")] = Assumptions.tool_tokens,
    as_json: AsJson = False,
) -> None:
    """Extract decisions from logs, discover a card, cross-validate and train a head, and say whether to deploy it."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused
    from tabagent_cli.onboarding import pipeline, wording

    refuse_unused(overrides or (), ["head", "discovery"])
    settings = MethodSettings().overridden(overrides or ())
    assumed = Assumptions(
        input_price, cached_price, output_price, prompt_tokens, turn_tokens, reply_tokens, tool_tokens
    )
    with progress_bar() as progress:
        summary, findings = pipeline.onboard(logs, out, decision, options, settings, assumed, progress)
    if as_json:
        print_json({**asdict(summary), **(asdict(findings) if findings else {}), "out": str(out) if findings else None})
    else:
        shared.say_what_was_read(summary)
    if findings is None:
        fail(f"{', '.join(logs[:3])}: {summary.problem}")
    if not as_json:
        say(f"Wrote the set, the card, the head and report.html in {out}.\n")
        print_tables(wording.tables(findings), findings.remarks)
        say(f"\nWays to use the head:\n\n{findings.next_steps}\n{wording.code_title(findings)}:\n\n{findings.code}")
        say("\n".join([f"Verdict: {findings.verdict}", *(f"- {ground}" for ground in findings.grounds)]))
