"""Test each claim of the paper on what was measured."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.report.cells import NO_SUCH_CELL, STUDY, Cell, Summary, as_rows, reasons, written
from tabagent_cli.report.paper import Claim, Key, claims, label

HOLDS, FAILS, INCONCLUSIVE, NOT_TESTED = VERDICTS = "holds", "fails", "inconclusive", "not tested"
_WORST_FIRST = (FAILS, NOT_TESTED, INCONCLUSIVE, HOLDS)
_ABOUT_A_VALUE = ("reaches", "stays-under")
_LOWER_IS_CLAIMED = ("stays-under", "loss")

LEGEND = (
    "A claim about a value is tested only on the paper's data and protocol. A claim about a direction is tested on"
    " whatever data ran, and is inconclusive where the interval does not settle it. Where a claim covers several"
    " cells, the figure is the one least in its favour. tabagent-paper is the paper's recipe; tabagent is our head."
)


@dataclass(kw_only=True)
class Finding:
    """A row of scorecard.csv: one claim, for one head under one protocol."""

    claim: str
    paper: str
    verdict: str = NOT_TESTED
    head: str = ""
    basis: str = ""
    cell: str = ""
    metric: str = ""
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    reason: str = ""

    @property
    def ours(self) -> str:
        return "" if self.value is None else written(self.metric, Interval(self.value, self.ci_low, self.ci_high))


Scorecard = list[list[Finding]]
"""By claim. The first finding is the verdict on the claim, and the nearest to what the paper did."""


def scorecard(summary: Summary) -> Scorecard:
    """Empty for results that no claim is about, such as those of a user's own set."""
    by_protocol = {
        name: {cell.key: cell for cell in as_rows(summary.under(name), Cell)} for name in set(summary.cells.protocol)
    }
    card = [_telling(_findings(claim, by_protocol)) for claim in claims()]
    if not any(card):
        return []
    card = [findings or [_absent(claim, summary)] for claim, findings in zip(claims(), card, strict=True)]
    return sorted(card, key=lambda findings: (not findings[0].ours, findings[0].verdict == NOT_TESTED))


def tally(card: Scorecard) -> dict[str, int]:
    counts = Counter(findings[0].verdict for findings in card)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def scorecard_table(card: Scorecard) -> Table:
    sections = [
        [
            [
                *(["", ""] if number else [each.claim, each.paper]),
                each.verdict,
                each.ours,
                "; ".join(filter(None, [each.head, each.cell, each.basis, each.reason])),
            ]
            for number, each in enumerate(findings)
        ]
        for findings in card
    ]
    return Table(_title(card), ["Claim", "Paper", "Verdict", "Here [95%]", "Basis"], [3], sections, [LEGEND])


def brief_scorecard(card: Scorecard) -> Table:
    """For a terminal: the claims that could be tested."""
    rows = [[each.verdict, each.claim, each.ours, each.head] for each, *_ in card if each.verdict != NOT_TESTED]
    notes = ["report.html has each claim's edition and protocol, and why the others could not be tested."]
    return Table(_title(card), ["Verdict", "Claim", "Here [95%]", "Head"] if rows else [], [2], [rows], notes)


def _title(card: Scorecard) -> str:
    return "The paper's claims: " + ", ".join(f"{verdict} {count}" for verdict, count in tally(card).items())


def _telling(findings: Iterable[Finding]) -> list[Finding]:
    """A head whose test was not possible under one protocol need not say so under the other."""
    kept: list[Finding] = []
    for finding in findings:
        if finding.verdict != NOT_TESTED or all(each.head != finding.head for each in kept):
            kept.append(finding)
    return kept


def _findings(claim: Claim, by_protocol: dict[str, dict[Key, Cell]]) -> Iterator[Finding]:
    for head, protocol in product(claim.heads, [STUDY + claim.study] if claim.study else ["paper", "strict"]):
        cells = by_protocol.get(protocol, {})
        found = {key: _measured(claim, key, cells) for key in _keys(claim, head)}
        outcomes = [(_outcome(claim, cell, cells), cell) for cell in found.values() if cell]
        if not outcomes:
            continue
        verdict, weakest = min(outcomes, key=lambda pair: (_WORST_FIRST.index(pair[0]), _margin(claim, pair[1])))
        # What keeps a value from being comparable also bounds what a direction shows.
        reason = "" if weakest.reason == NO_SUCH_CELL else weakest.reason
        if (missing := [key for key, cell in found.items() if not cell]) and verdict in (HOLDS, INCONCLUSIVE):
            lacking = ", ".join(_names(missing, list(found)))
            reason = reasons([f"{verdict} on {len(outcomes)} of {len(found)} cells, and not run: {lacking}", reason])
            verdict = NOT_TESTED
        yield Finding(
            claim=claim.says,
            paper=claim.paper,
            verdict=verdict,
            head=head,
            basis=weakest.basis,
            cell=", ".join(dict.fromkeys([label(weakest.metric), *_names([weakest.key], list(found))])),
            metric=weakest.metric,
            value=weakest.value,
            ci_low=weakest.ci_low,
            ci_high=weakest.ci_high,
            reason=reason,
        )


def _keys(claim: Claim, head: str) -> list[Key]:
    names = (name for each in claim.cells for name in product(*(each.get(field, ("all",)) for field in Key._fields)))
    return [key._replace(method=key.method.format(M=head)) for key in map(Key._make, names)]


def _measured(claim: Claim, key: Key, cells: dict[Key, Cell]) -> Cell | None:
    cell, other = cells.get(key), cells.get(key._replace(**claim.minus))
    if not cell or not other or cell.value is None or other.value is None:
        return None
    if not claim.minus:
        return cell
    # The two cells are not resampled together, so this interval is the widest that theirs allow.
    (low, high), (other_low, other_high) = _bounds(cell), _bounds(other)
    delta = cell._replace(metric=f"{key.metric}_delta", value=cell.value - other.value)
    if cell.ci_low is None and other.ci_low is None:
        return delta
    return delta._replace(ci_low=low - other_high, ci_high=high - other_low)


def _bounds(cell: Cell) -> tuple[float, float]:
    assert cell.interval
    return cell.interval.bounds


def _outcome(claim: Claim, cell: Cell, cells: dict[Key, Cell]) -> str:
    if claim.test in _ABOUT_A_VALUE and claim.bound is None:
        wrong_side = "above" if claim.test in _LOWER_IS_CLAIMED else "below"
        return NOT_TESTED if not cell.comparable else FAILS if cell.verdict == wrong_side else HOLDS
    if claim.test in _ABOUT_A_VALUE and cell.reason not in ("", NO_SUCH_CELL):
        return NOT_TESTED
    side = _side(claim, cell, cells) * (-1 if claim.test in _LOWER_IS_CLAIMED else 1)
    if claim.test == "no-loss" and side == 0 and _bounds(cell)[1] < (claim.bound or 0):
        return INCONCLUSIVE  # The interval shows a loss that the p-value does not confirm, which is no tie.
    return FAILS if side < 0 else HOLDS if side > 0 or claim.test not in ("gain", "loss") else INCONCLUSIVE


def _side(claim: Claim, cell: Cell, cells: dict[Key, Cell]) -> int:
    """1, -1, or 0 where the interval, or Holm's correction if it applies, leaves the sign open."""
    if cell.ci_low is None and not claim.minus:  # Two plain figures, such as prices, need no interval.
        return 0
    low, high = _bounds(cell)
    if claim.bound is not None:
        return (low > claim.bound) - (high < claim.bound)
    side = (low > 0) - (high < 0)
    winner_first = "-minus-".join(cell.method.split("-minus-")[:: side or 1])
    clear = cells.get(cell.key._replace(method=winner_first, metric=cell.metric.replace("_delta", "_significant")))
    return side if clear is None or clear.value else 0


def _margin(claim: Claim, cell: Cell) -> float:
    margin = (cell.value or 0) - ((cell.paper_value or 0) if claim.test in _ABOUT_A_VALUE else 0)
    return -margin if claim.test in _LOWER_IS_CLAIMED else margin


def _names(keys: Sequence[Key], among: Sequence[Key]) -> Iterator[str]:
    """What tells these keys from the others: in each field, the names, unless they are all the names."""
    for at in range(len(Key._fields)):
        names = dict.fromkeys(key[at] for key in keys)
        if len(names) < len({key[at] for key in among}):
            yield from (label(name.rpartition("-minus-")[2]) for name in names)


def _absent(claim: Claim, summary: Summary) -> Finding:
    """Why nothing bears on the claim: what the stored cells say, or else the command that measures it."""
    keys = _keys(claim, claim.heads[0])
    methods = {name for key in keys for name in key.method.split("-minus-")}
    cells = summary.preferring(STUDY + claim.study if claim.study else "paper")
    stored = as_rows(cells[(cells.benchmark == keys[0].benchmark) & (cells.decision == keys[0].decision)], Cell)
    nothing_ran = all(cell.value is None for cell in stored)
    why = reasons(cell.reason for cell in stored if cell.value is None and (nothing_ran or cell.method in methods))
    lacking = ", ".join(sorted(methods - {cell.method for cell in stored})) if stored else ""
    command = f"tabagent reproduce {claim.study or keys[0].benchmark}"
    reason = f"not run: {why}" if why else f"these results lack {lacking or 'it'}; see `{command}`"
    return Finding(claim=claim.says, paper=claim.paper, reason=reason)
