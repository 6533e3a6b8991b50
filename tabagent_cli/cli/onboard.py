"""`tabagent onboard`: from an agent's logs to a head, and whether to deploy it."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.options import Overrides
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options
    from tabagent_cli.onboarding.verdict import Assumptions

DEFAULT_FOLDER = DEFAULT_OUT / "onboarded"
EXAMPLES = examples(
    "onboard logs/ --out onboarded",
    "onboard logs/ --decision task-tools --input-price 3 --cached-price 0.3 --set risk=0.05",
    "onboard routing.csv --request prompt --choice model --reward score",
)


def _assumed(help: str, metavar: str = "TOKENS") -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Assumed for the saving")


def _assumptions(
    input_price: Annotated[float | None, _assumed("Per million input tokens: 2.5.", "USD")] = None,
    cached_price: Annotated[float | None, _assumed("Per million cached input tokens: 0.25.", "USD")] = None,
    output_price: Annotated[float | None, _assumed("Per million output tokens: 10.", "USD")] = None,
    prompt_tokens: Annotated[int | None, _assumed("A first prompt less its tools, if unlogged: 2000.")] = None,
    turn_tokens: Annotated[int | None, _assumed("What a turn adds to the prompt, if unlogged: 300.")] = None,
    reply_tokens: Annotated[int | None, _assumed("A reply, if unlogged: 50.")] = None,
    tool_tokens: Annotated[int | None, _assumed("A tool's definition, if unlogged: 150.")] = None,
    cache: Annotated[str | None, _assumed("For tools: shared (a busy agent; the default) or cold.", "NAME")] = None,
) -> "Assumptions":
    given = {name: amount for name, amount in locals().items() if amount is not None}
    from tabagent_cli.base.reading import validate
    from tabagent_cli.onboarding.verdict import Assumptions

    return validate(Assumptions, given, "the prices and sizes")


@shared.reads_logs
@partial(shared.as_options, _assumptions, "assumed")
def onboard(
    logs: shared.LogPaths,
    options: "Options",
    assumed: "Assumptions",
    decision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{shared.DECISIONS} Default: next-tool, or a router's only one."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the set, card, head and report.")] = DEFAULT_FOLDER,
    discover: Annotated[
        bool, typer.Option("--discover", help="Find the card by measurement. Slower, and seldom more accurate.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Extract decisions from logs, train a head, play held-out runs through it, and say whether to deploy it."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused
    from tabagent_cli.onboarding import pipeline, wording

    refuse_unused(overrides or (), ["head", "discovery"])
    settings = MethodSettings().overridden(overrides or ())
    discover = discover or any(each.lstrip().startswith("discovery") for each in overrides or ())
    with progress_bar() as progress:
        summary, findings = pipeline.onboard(logs, out, decision, options, settings, assumed, discover, progress)
    if as_json:
        found = {**asdict(findings), "assumptions": dict(assumed), "out": str(out)} if findings else {"out": None}
        print_json(asdict(summary) | found)
    else:
        shared.say_what_was_read(summary)
    if findings is None:
        fail(f"{', '.join(logs[:3])}: {summary.problem}")
    if not as_json:
        say(f"Wrote the set, the card, the head and report.html in {out}.\n")
        print_tables(wording.tables(findings), findings.remarks)
        say(f"\nWays to use the head:\n\n{findings.next_steps}\n{findings.code_title}:\n\n{findings.code}")
        say("\n".join([f"Verdict: {findings.verdict}", *(f"- {ground}" for ground in findings.grounds)]))
