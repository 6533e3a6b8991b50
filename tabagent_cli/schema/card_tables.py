"""Cards and their verdicts as tables, for a terminal or a page."""

from collections import Counter
from collections.abc import Sequence

from tabagent_cli.base.tables import Table
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.card_files import Checked, formula
from tabagent_cli.schema.discovery import Discovery, Proposal

_HEADER = ["feature", "family", "computes"]


def card_table(card: Card) -> Table:
    return Table("The card", [*_HEADER, "reason"], (), [[[*_named(each), each.reason] for each in card.features]])


def discovery_tables(found: Discovery) -> list[Table]:
    """The card, and what was left out of it."""
    kept = [[*_named(each.feature), _scores(each) or each.feature.reason] for each in found.proposals if each.kept]
    rest = [[*_named(each.feature), _objection(each)] for each in found.proposals if not each.kept]
    note = f"Found by {found.by}: {len(kept)} of {len(found.proposals)} proposed features."
    tables = [Table("The card", [*_HEADER, "verdicts"], (), [kept], [note])]
    return [*tables, Table("Left out of the card", [*_HEADER, "why"], (), [rest])] if rest else tables


def verdict_table(proposal: Proposal) -> Table:
    rows = [
        [each.judge, "yes" if each.passed else "no", _number(each.score), _number(each.confidence), each.reason]
        for each in proposal.verdicts
    ]
    feature = proposal.feature
    title = f"{feature.name}: {formula(feature)} ({'kept' if proposal.kept else 'left out'})"
    return Table(title, ["judge", "passed", "score", "confidence", "reason"], (), [rows], [feature.reason])


def check_table(card: Card, checks: Sequence[Checked]) -> Table:
    def finding(checked: Checked) -> list[str]:
        state = "leaks" if checked.refusal else "fine" if checked.varies else "never varies"
        return ["", "fails"] if checked.fault else [f"{checked.coverage:.0%}", state]

    rows = [[*_named(each), *finding(checked)] for each, checked in zip(card.features, checks, strict=True)]
    note = "Coverage is the share of decisions, or of candidates, in which the source finds a value."
    return Table("The card on this set", [*_HEADER, "coverage", "finding"], (), [rows], [note])


def comparison_table(names: Sequence[str], rows: Sequence[Sequence[Feature | None]]) -> Table:
    body = [[*_named(next(filter(None, row)))[1:], *(each.name if each else "-" for each in row)] for row in rows]
    families = [Counter(each.family for row in rows if (each := row[at])) for at in range(len(names))]
    sums = [[family, "in all", *(str(each[family]) for each in families)] for family in sorted(set().union(*families))]
    sums.append(["all", "in all", *(str(each.total()) for each in families)])
    note = f"{sum(map(all, rows))} of {len(rows)} distinct features are in every card."
    return Table("Features by card", ["family", "computes", *names], (), [body, sums], [note])


def _named(feature: Feature) -> list[str]:
    return [feature.name, feature.family, formula(feature)]


def _scores(proposal: Proposal) -> str:
    return ", ".join(f"{each.judge} {_number(each.score)}" for each in proposal.verdicts if each.score is not None)


def _objection(proposal: Proposal) -> str:
    against = [each for each in proposal.verdicts if not each.passed]
    return f"{against[-1].judge}: {against[-1].reason}" if against else ""


def _number(number: float | None) -> str:
    return "" if number is None else f"{number:.3g}"
