import shlex
from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli import train_with_notes
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli.options import KindName, Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples, print_json, say, warn
from tabagent_cli.cli.synth import KINDS, synthesis_settings

EXAMPLES = examples(
    "train my-set --out my-head",
    "train --catalog tools.json --out my-head",
    "train onboarded/set --card onboarded/card.yaml --out my-head",
    "train my-set --set coverage=0.99 --set risk=0.05",
    "train my-set --set encoder=static",
    "train my-set --synth auto",
    "train my-set --kind single-class --set learner=lightgbm",
)


def train(
    folder: Annotated[Path | None, typer.Argument(metavar="[SET]", help="A decision set.")] = None,
    catalog: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="In place of a set: tool definitions, to rank by their descriptions alone."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help=f"The head's folder. Default: {DEFAULT_OUT}/SET-head.")] = None,
    kind: KindName = None,
    card: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A card, or a folder of `schema discover` or `onboard`."),
    ] = None,
    synth: Annotated[
        str, typer.Option(metavar="KIND", help=f"Also train on synthetic decisions: {KINDS}; auto picks by validation.")
    ] = "none",
    with_weights: Annotated[
        bool, typer.Option("--with-weights", help="Save the encoder's weights too, for a machine with no network.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train a head on a whole decision set, or from a catalog alone, and save it."""
    from tabagent_cli.decisions import DecisionSet, kind_named, read_set
    from tabagent_cli.head.calibration import MIN_GROUPS
    from tabagent_cli.head.storage import HEAD_FORMAT
    from tabagent_cli.traces.catalogs import read_catalog

    settings = synthesis_settings({"kind": synth}, overrides or (), "head")
    if bool(folder) == bool(catalog):
        raise TabAgentError("give either a decision set or --catalog FILE; `extract --catalog` puts one in a set")
    source = folder or (catalog or [])[0]
    out = out or DEFAULT_OUT / f"{source.resolve().name if folder else source.stem}-head"
    refuse_writing_into(source, out)
    HEAD_FORMAT.check_writable(out)
    if catalog:
        decisions = DecisionSet.build(read_catalog(*catalog), [], kind_named(kind), may_be_empty=True)
    else:
        decisions = read_set(source, kind_named(kind), may_be_empty=True)
    with progress_bar() as progress:
        progress("Training", 0, None)
        head, used, notes = train_with_notes(decisions, source, card, settings)
    head.save(out, with_weights)
    for note in notes:
        warn(note)

    parts, quality = head.parts, head.parts.quality
    if as_json:
        counts = {"decisions": len(parts.examples), "candidates": len(parts.candidates)}
        made = {"encoder": parts.settings.encoder, "synthesis": used}
        print_json({"out": str(out), "kind": parts.kind, **counts, **made, "held_out": quality})
        return
    if not parts.examples:
        say(f"Wrote {out}: a {parts.kind} head from the descriptions of {len(parts.candidates)} candidates.")
        say("Nothing could be measured, so it ranks them but promises no risk or coverage: it always defers.")
        say("It can still hide tools, since the model can search for one that it misses. Before your provider:")
        say(f"tabagent proxy {shlex.quote(str(out))} --upstream https://api.openai.com/v1")
        return
    sizes = f"{len(parts.examples)} decisions over {len(parts.candidates)} candidates"
    say(f"Wrote {out}: a {parts.kind} head from {sizes}.")
    if settings.synth.kind != "none":
        found = "none, as validation showed no gain" if used == "none" else f"{used}; only real decisions are scored"
        say(f"Synthesis: {found}.")
    unit = "group" if quality["groups"] >= MIN_GROUPS else "decision"
    say(
        f"With each {unit} held out, its first choice is right in {quality['first_choice_right']:.0%} of decisions,"
        f" it defers {quality['deferred']:.0%}, and an answer has {quality['mean_answer_length']:.1f} ids on average."
    )
