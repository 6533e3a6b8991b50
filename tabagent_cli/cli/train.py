from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.cli.options import KindName, Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples, print_json, progress_bar, say, warn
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
        Path | None, typer.Option(metavar="FILE", help="The features, as in the card.yaml that `onboard` writes.")
    ] = None,
    synth: Annotated[
        str, typer.Option(metavar="KIND", help=f"Also train on synthetic decisions: {KINDS}; auto picks by validation.")
    ] = "none",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train a head on a whole decision set, and save it."""
    from tabagent_cli.base.reading import with_overrides
    from tabagent_cli.head.calibration import MIN_GROUPS
    from tabagent_cli.head.settings import HeadSettings
    from tabagent_cli.head.storage import HEAD_FORMAT
    from tabagent_cli.head.training import train_head, training_inputs
    from tabagent_cli.schema.guard import leak_warnings

    of_synthesis = [each for each in overrides or () if each.strip().startswith(("synth.", "llm."))]
    synthesis = synthesis_settings({"kind": synth}, of_synthesis)
    settings = with_overrides(HeadSettings(), [each for each in overrides or () if each not in of_synthesis])
    out = out or DEFAULT_OUT / f"{folder.resolve().name}-head"
    refuse_writing_into(folder, out)
    HEAD_FORMAT.check_writable(out)
    with progress_bar() as progress, training_inputs(folder, kind, card) as (decisions, features):
        progress("Training", 0, None)
        if synthesis.synth.kind == "none":
            head, used = train_head(decisions, settings, features), "none"
        else:
            from tabagent_cli.evaluation.synthesis import train_with_synthesis

            head, used = train_with_synthesis(decisions, features, synthesis, settings)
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
    if synthesis.synth.kind != "none":
        found = "none, as validation showed no gain" if used == "none" else f"{used}; only real decisions are scored"
        say(f"Synthesis: {found}.")
    unit = "group" if quality["groups"] >= MIN_GROUPS else "decision"
    say(
        f"With each {unit} held out, its first choice is right in {quality['first_choice_right']:.0%} of decisions,"
        f" it defers {quality['deferred']:.0%}, and an answer has {quality['mean_answer_length']:.1f} ids on average."
    )
