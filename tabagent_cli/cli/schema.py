"""`tabagent schema`: discover a card, and show, check and compare cards."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli.options import KindName, Overrides, refuse_writing_into
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say
from tabagent_cli.cli.synth import say_dry_run

app = typer.Typer(help="Discover a card of features, and show, check or compare cards.", no_args_is_help=True)

SetFolder = Annotated[Path, typer.Argument(metavar="SET", help="A decision set.")]
CardPath = Annotated[Path, typer.Argument(metavar="CARD", help="A card, or a folder of `discover` or `onboard`.")]


@app.command(
    epilog=examples(
        "schema discover my-set --out my-card",
        "schema discover my-set --llm --dry-run",
        "schema discover my-set --llm --set llm.base_url=http://127.0.0.1:8000/v1 --set llm.model=NAME",
    )
)
def discover(
    folder: SetFolder,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=f"Default: {DEFAULT_OUT}/SET-card.")] = None,
    kind: KindName = None,
    llm: Annotated[bool, typer.Option("--llm", help="Send masked samples to the LLM that --set llm.* names.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what --llm would send and cost.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Find the features that a head should read. By default this measures them, offline."""
    from tabagent_cli.base.llm import RUN_BUDGET, LlmClient
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.decisions import kind_named, read_set
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused
    from tabagent_cli.head.card_losses import discover_card
    from tabagent_cli.schema import llm_discovery
    from tabagent_cli.schema.card_files import CARD
    from tabagent_cli.schema.discovery import DISCOVERY_FORMAT, VERDICTS, discovery_files, discovery_tables

    refuse_unused(overrides or (), ["head", "discovery", *["llm"] * (llm or dry_run)])
    settings = MethodSettings().overridden(overrides or ())
    train, points, seed = read_set(folder, kind_named(kind)), settings.discovery.points, settings.head.seed
    if dry_run:
        client = LlmClient(settings.llm.for_dry_run())
        say_dry_run(settings.llm, as_json, *llm_discovery.dry_run(train, client, points, seed))
        return
    out = out or DEFAULT_OUT / f"{folder.resolve().name}-card"
    refuse_writing_into(folder, out)
    DISCOVERY_FORMAT.check_writable(out)
    with progress_bar() as progress:
        progress("Discovering", 0, None)
        if llm:
            found = llm_discovery.discover_with_llm(train, LlmClient(settings.llm), points, seed, progress)
        else:
            found = discover_card(train, settings.discovery, settings.head)
    DISCOVERY_FORMAT.write(out, discovery_files(found))
    if as_json:
        print_json({"out": str(out), "dollars": RUN_BUDGET.spent, **found.model_dump()})
        return
    print_tables(discovery_tables(found)[:1], found.notes)
    spent = f" The LLM cost ${RUN_BUDGET.spent:.4f}." if llm else ""
    say(f"Wrote {CARD} and {VERDICTS} in {out}.{spent} For the verdicts: tabagent schema show {out}")


@app.command(epilog=examples("schema show my-card", "schema show onboarded --feature last_user"))
def show(
    path: CardPath,
    feature: Annotated[str | None, typer.Option(metavar="NAME", help="Every verdict on this feature.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a card, and for a folder, why each proposed feature was kept or left out."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.schema.card_files import card_table, stored_card
    from tabagent_cli.schema.discovery import discovery_tables, stored_discovery, verdict_table

    card, found = stored_card(path), stored_discovery(path)
    if feature is not None:
        if found is None:
            fail(f"{path}: has no verdicts; name a folder that `schema discover` or `onboard` wrote")
        proposal = found.proposal_named(feature)
        if as_json:
            print_json(proposal.model_dump())
        else:
            print_tables([verdict_table(proposal)], [])
    elif as_json:
        print_json({**(found.model_dump() if found else {}), "card": card.model_dump()})
    elif found is None:
        print_tables([card_table(card)], [])
    elif found.card == card:
        print_tables(discovery_tables(found), found.notes)
    else:
        print_tables([card_table(card)], ["The card was edited after discovery; --feature still shows verdicts."])


@app.command(epilog=examples("schema check my-card my-set", "schema check card.yaml next-months-set --json"))
def check(path: CardPath, folder: SetFolder, kind: KindName = None, as_json: AsJson = False) -> None:
    """Try each feature of a card on a set. The exit status is 2 if one fails, or reads a leak."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.decisions import kind_named, read_set
    from tabagent_cli.schema.card_files import Checker, card_file, card_problems, check_table, stored_card

    card, checker = stored_card(path), Checker(read_set(folder, kind_named(kind)))
    checks = [checker.check(feature) for feature in card.features]
    problems = [f"{card_file(path)}: {problem}" for problem in card_problems(card, checks)]
    if as_json:
        features = [{"name": each.name, **asdict(checked)} for each, checked in zip(card.features, checks, strict=True)]
        print_json({"features": features, "problems": problems})
    else:
        print_tables([check_table(card, checks)], [])
    if problems:
        fail("\n".join(problems))


@app.command(epilog=examples("schema compare measured-card llm-card", "schema compare a.yaml b.yaml c.yaml --json"))
def compare(
    paths: Annotated[list[Path], typer.Argument(metavar="CARD CARD...", help="Cards, or their folders.")],
    as_json: AsJson = False,
) -> None:
    """Show which features two or more cards share, by what they compute and not by their names."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.schema.card_files import aligned, comparison_table, stored_card

    if len(paths) < 2:
        fail("compare needs at least two cards")
    names, rows = list(map(str, paths)), aligned(list(map(stored_card, paths)))
    if as_json:
        features = [[each and each.model_dump() for each in row] for row in rows]
        print_json({"cards": names, "shared": sum(map(all, rows)), "features": features})
    else:
        print_tables([comparison_table(names, rows)], [])
