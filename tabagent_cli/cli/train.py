from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli.options import KindName, Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples, print_json, say, warn
from tabagent_cli.cli.synth import KINDS, synthesis_settings

EXAMPLES = examples(
    "train my-set --out my-head",
    "train onboarded/set --card onboarded/card.yaml --out my-head",
    "train my-set --set coverage=0.99 --set risk=0.05",
    "train my-set --synth auto",
    "train my-set --kind single-class --set learner=lightgbm",
)


def train(
    folder: Annotated[Path, typer.Argument(metavar="SET", help="A decision set.")],
    out: Annotated[Path | None, typer.Option(help=f"The head's folder. Default: {DEFAULT_OUT}/SET-head.")] = None,
    kind: KindName = None,
    card: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A card, or a folder of `schema discover` or `onboard`."),
    ] = None,
    synth: Annotated[
        str, typer.Option(metavar="KIND", help=f"Also train on synthetic decisions: {KINDS}; auto picks by validation.")
    ] = "none",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train a head on a whole decision set, and save it."""
    from tabagent_cli.head.calibration import MIN_GROUPS
    from tabagent_cli.head.storage import HEAD_FORMAT
    from tabagent_cli.head.training import train_head, training_inputs
    from tabagent_cli.schema.guard import leak_warnings

    settings = synthesis_settings({"kind": synth}, overrides or (), "head")
    out = out or DEFAULT_OUT / f"{folder.resolve().name}-head"
    refuse_writing_into(folder, out)
    HEAD_FORMAT.check_writable(out)
    with progress_bar() as progress, training_inputs(folder, kind, card) as (decisions, features):
        progress("Training", 0, None)
        if settings.synth.kind == "none":
            head, used = train_head(decisions, settings.head, features), "none"
        else:
            from tabagent_cli.evaluation.synthesis import train_with_synthesis

            head, used = train_with_synthesis(decisions, features, settings)
        leaks = leak_warnings(decisions, features)
    head.save(out)
    for leak in leaks:
        warn(leak)

    parts, quality = head.parts, head.parts.quality
    if as_json:
        counts = {"decisions": len(parts.examples), "candidates": len(parts.candidates)}
        print_json({"out": str(out), "kind": parts.kind, **counts, "synthesis": used, "held_out": quality})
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
