"""`tabagent synth`: add synthetic training decisions to a set."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.cli.options import Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples, print_json, say

if TYPE_CHECKING:
    from tabagent_cli.base.llm import LlmSettings, Quote
    from tabagent_cli.evaluation.methods import MethodSettings

KINDS = "rules, recompute, swap, allocation, cold-start or llm"
EXAMPLES = examples(
    "synth my-set --out my-larger-set",
    "synth my-set --using allocation --variants 4 --json",
    "synth my-set --using llm --set llm.base_url=http://127.0.0.1:8000/v1 --set llm.model=NAME --dry-run",
)


def synth(
    folder: Annotated[Path, typer.Argument(metavar="SET", help="The folder of a decision set.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="SET2", help="The folder for the new set.", show_default=f"{DEFAULT_OUT}/SET-synth"),
    ] = None,
    using: Annotated[str, typer.Option(metavar="KIND", help=f"The kind of synthesis: {KINDS}.")] = "rules",
    variants: Annotated[int, typer.Option(min=1, help="Paraphrases to make of each real decision.")] = 2,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With llm: show what would be sent and its cost, and send nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a decision set, adding marked decisions that train and are never scored."""
    from tabagent_cli.decisions import SET_FORMAT, read_set, write_set
    from tabagent_cli.synth import with_synthesis
    from tabagent_cli.synth.llm import LlmSynthesis

    settings = synthesis_settings({"kind": using, "variants": variants}, overrides or ())
    given = read_set(folder)
    out = out or DEFAULT_OUT / f"{folder.resolve().name}-synth"
    refuse_writing_into(folder, out)
    SET_FORMAT.check_writable(out)
    llm = settings.llm.for_dry_run() if dry_run else settings.llm
    writer = LlmSynthesis(given, settings.synth.rows, llm) if settings.synth.kind == "llm" else None
    if dry_run:
        if not writer:
            raise TabAgentError("--dry-run shows what an LLM would be sent, so it needs --using llm")
        say_dry_run(settings.llm, as_json, writer.quotes())
        return
    larger = writer.run() if writer else with_synthesis(given, settings.synth, settings.llm)
    write_set(larger, out)

    total = len(larger.decisions)
    synthetic = sum(decision.synthetic for decision in larger.decisions)
    added = total - len(given.decisions)
    if as_json:
        counts = {"decisions": total, "real": total - synthetic, "synthetic": synthetic, "added": added}
        print_json(
            {"out": str(out), **counts, **({"faults": writer.faults, "failed": writer.failed} if writer else {})}
        )
        return
    say(f"Wrote {out}: {total - synthetic} real decisions and {synthetic} synthetic ones, {added} of them new.")
    if writer:
        faults = ", ".join(f"{count} {check}" for check, count in writer.faults.items()) or "none"
        say(f"Faults: {faults}. {len(writer.failed)} of {len(given.ids)} candidates got no rows.")


def synthesis_settings(given: dict[str, Any], overrides: Sequence[str], *also_used: str) -> "MethodSettings":
    from tabagent_cli.base.reading import validate
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused

    refuse_unused(overrides, [*also_used, "synth", "llm"])  # First, since it knows what a misspelt key was meant to be.
    settings = validate(MethodSettings, {"synth": given}, "").overridden(overrides)
    refuse_unused(overrides, [*also_used, *settings.synth.branches_read()])
    return settings


def say_dry_run(llm: "LlmSettings", as_json: bool, first: "Sequence[Quote]", later: "Sequence[Quote]" = ()) -> None:
    """Print the first requests that an LLM would get, and what they and the `later` ones would cost."""
    dollars = sum(quote.dollars for quote in (*first, *later) if not quote.cached)
    cached = sum(quote.cached for quote in first)
    if as_json:
        counts = {"cached": cached, "later_requests": len(later), "dollars": round(dollars, 4)}
        print_json({"requests": [quote.request for quote in first], **counts})
        return
    say("\n\n".join(dict.fromkeys(message["content"] for quote in first for message in quote.request["messages"])))
    more = f" {len(later)} later ones would hold the same decisions and the LLM's replies." if later else ""
    say(
        f"\nNothing was sent. These are {len(first)} requests, {cached} of them cached.{more} In all they cost about"
        f" ${dollars:.2f} if each reply is as long as it may be, at ${llm.input_price:g} and ${llm.output_price:g} a"
        f" million tokens in and out. Those that fail are repeated, up to the spend cap of ${llm.spend_cap:g}."
    )
