"""Test each claim of the paper on what was measured, weighing both the direction and the size of an effect."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.report.cells import (
    CONSISTENT,
    HIGHER,
    LOWER,
    NOT_COMPARABLE,
    STUDY,
    USUAL_LEVEL,
    Cell,
    Summary,
    as_rows,
    estimate,
    judge,
    plain_values,
    reasons,
    slices,
    written,
)
from tabagent_cli.report.paper import KEY, OUR_HEADS, RECIPE, Claim, Key, claims, is_our_head, label, published_for

HOLDS, FAILS, INCONCLUSIVE, NOT_TESTED = "holds", "fails", "inconclusive", "not tested"
SMALLER = "smaller than published"
VERDICTS = (HOLDS, SMALLER, FAILS, INCONCLUSIVE, CONSISTENT, LOWER, HIGHER, NOT_TESTED)
LARGEST_LOSS_IN_A_TIE = 5
"""In points. An interval that reaches further below 0 does not show a tie."""
_ABOUT_A_VALUE = ("reaches", "stays-under")
_LOWER_IS_CLAIMED = ("stays-under", "loss")

LEGEND = (
    f"Verdicts are those of the paper's recipe, {RECIPE}; our own head is tested apart, in the details. An effect is"
    " smaller than published where it is clear but our interval rules out the paper's size. It fails where it has the"
    " other sign, or is not clear and that size is ruled out. A value that we measured on other data is only called"
    " consistent, lower or higher. Where a claim covers several cells, the figure is that of the cell which gives the"
    " verdict. Intervals are at 95%, or at the level shown after Holm's correction. The paper's figures are"
    " rounded, so one that an interval misses by no more than that rounding counts as reached."
)


class Finding(NamedTuple):
    """A verdict on a claim, or on one of its cells: a row of scorecard.csv and findings.csv."""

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
    ci_level: float = USUAL_LEVEL
    paper_value: float | None = None
    counts: str = ""
    """For how many of its cells the claim holds, and which were not run."""
    if_strict: str = ""
    """The verdict under the strict protocol, where that is another."""
    topic: str = ""

    @property
    def interval(self) -> Interval | None:
        return None if self.value is None else Interval(self.value, self.ci_low, self.ci_high)

    @property
    def ours(self) -> str:
        return written(self.metric, self.interval, self.ci_level) if self.interval else ""

    @property
    def theirs(self) -> str:
        return "" if self.paper_value is None else f"{self.paper_value:{'+' * self.metric.endswith('_delta')}.4g}"

    @property
    def scope(self) -> str:
        if_strict = self.if_strict and f"under the strict protocol: {self.if_strict}"
        return "; ".join(filter(None, [self.cell, self.counts, if_strict]))


@dataclass
class ScoredClaim:
    verdict: Finding
    """Of the paper's recipe under the paper's protocol, or the nearest to that which ran."""
    cells: Sequence[Finding] = ()
    """Those behind the verdict, if there are several."""
    others: Sequence[Finding] = ()
    """The verdicts under the other protocol, for the recipe's other variant, and for our own heads."""

    @property
    def details(self) -> list[Finding]:
        return [*self.cells, *self.others]


class Scorecard:
    """Every claim with its verdict. It has none for results that no claim is about, such as those of a user's set."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        frames = {protocol: summary.under(protocol) for protocol in set(summary.cells.protocol)}
        # Most decisions have only one protocol, which then is also the nearest to the paper's.
        frames["paper"] = summary.preferring("paper")
        self._cells = {
            protocol: {cell.key: cell for cell in as_rows(frame.dropna(subset="value"), Cell)}
            for protocol, frame in frames.items()
        }
        self._own_cells = as_rows(summary.cells, Cell)
        scored = [self._scored(claim) for claim in claims()]
        is_relevant = any(each.verdict.basis or each.others for each in scored)
        self.claims = sorted(scored, key=lambda each: VERDICTS.index(each.verdict.verdict)) if is_relevant else []
        self.verdicts = [each.verdict for each in self.claims]
        self.details = [finding for each in self.claims for finding in each.details]

    def tally(self) -> dict[str, int]:
        return dict(Counter(each.verdict for each in self.verdicts))

    def why_untested(self) -> list[str]:
        """Give a note for results without the paper's recipe, whose scorecard would otherwise look like a failure."""
        if any(cell.method.startswith(RECIPE) for cell in self._own_cells) or set(self.tally()) != {NOT_TESTED}:
            return []
        return [f"No claim was tested, as the paper's recipe, {RECIPE}, did not run. Run without --quick or --method."]

    def table(self) -> Table:
        """Make a row for each claim. How the data differs from the paper's is said once, in a numbered note."""
        differences = list(dict.fromkeys(each.reason for each in self.verdicts if each.verdict != NOT_TESTED))
        numbers = {reason: number for number, reason in enumerate(filter(None, differences), 1)}
        rows = []
        for each in self.verdicts:
            reason = f"note {numbers[each.reason]}" if each.reason in numbers else each.reason
            rows.append([each.claim, each.paper, each.verdict, each.ours, reasons([each.scope, each.basis, reason])])
        notes = [*self.why_untested(), LEGEND]
        notes += [f"Note {number}: {reason.rstrip('.')}." for reason, number in numbers.items()]
        return Table(self._title(), ["Claim", "Paper", "Verdict", "Here", "Measured on"], [3], [rows], notes)

    def details_table(self) -> Table:
        table = Table("Each cell, protocol and head", ["Head", "Basis", "Cell", "Here", "Paper", "Verdict"], [3, 4])
        for claim in self.claims:
            rows = [[each.head, each.basis, each.scope, each.ours, each.theirs, each.verdict] for each in claim.details]
            if rows:
                table.sections.append([[claim.verdict.claim, *[""] * 5], *rows])
        return table

    def brief_table(self) -> Table:
        """List the claims that were tested, for a terminal."""
        tested = [each for each in self.verdicts if each.verdict != NOT_TESTED]
        rows = [[each.verdict, each.topic, each.ours, each.theirs] for each in tested]
        whose = self.why_untested() or [f"These are the verdicts of {RECIPE}."]
        note = " ".join([*whose, "report.html has each claim in full, and tests our own head too."])
        return Table(self._title(), ["Verdict", "Claim", "Here", "Paper"] * bool(rows), [2, 3], [rows], [note])

    def _title(self) -> str:
        return "The paper's claims: " + ", ".join(f"{verdict} {count}" for verdict, count in self.tally().items())

    def _scored(self, claim: Claim) -> ScoredClaim:
        blank = Finding(claim.says, claim.paper, topic=claim.topic)
        names_a_head = any("{M}" in method for selector in claim.cells for method in selector["method"])
        heads = dict.fromkeys([*claim.heads, *OUR_HEADS]) if names_a_head else [""]
        tested: list[ScoredClaim] = []
        for head, protocol in product(heads, _protocols(claim)):
            if (found := self._test(claim, head, protocol)) and found not in tested:
                tested.append(found)
        if not tested:
            return ScoredClaim(blank._replace(reason=self._why_absent(claim)))
        first = tested[0].verdict
        if claim.needs and first.reason and claim.found_in not in first.reason:
            reason = f"it is about {claim.needs}, which this data lacks"
            return ScoredClaim(blank._replace(basis=first.basis, reason=reason))
        if first.head and first.head not in claim.heads:
            return ScoredClaim(blank._replace(reason=self._why_absent(claim)), (), [each.verdict for each in tested])
        others = [each.verdict for each in tested[1:]]
        # A verdict with no figure comes from cells that were not run, and says nothing of the protocol.
        if others and others[0].head == first.head and others[0].verdict != first.verdict and others[0].interval:
            first = first._replace(if_strict=others[0].verdict)
        return ScoredClaim(first, tested[0].cells, others)

    def _test(self, claim: Claim, head: str, protocol: str) -> ScoredClaim | None:
        """Test a claim for one head under one protocol. Give None if none of its cells was measured there."""
        keys = _keys(claim, head)
        in_paper = _keys(claim, claim.heads[0]) if is_our_head(head) else keys
        cells = {key: self._measured(claim, key, protocol) for key in keys}
        weighed = [
            _weighed(claim, head, cell, _published(claim, paper_key), list(_distinguishing([key], keys)))
            for (key, cell), paper_key in zip(cells.items(), in_paper, strict=True)
            if cell
        ]
        if not weighed:
            return None
        order, findings = _worst_first(claim), [finding for finding, _ in weighed]
        weighed.sort(key=lambda each: (order.index(each[0].verdict), each[1]))
        deciding, _ = weighed[(len(weighed) - 1) // 2 if claim.quorum == "most" else 0]
        if len(keys) == 1:
            return ScoredClaim(deciding)
        counts = _counts(claim, findings, len(keys))
        if missing := [key for key, cell in cells.items() if not cell]:
            counts += f"; not run: {', '.join(_distinguishing(missing, keys)) or 'the rest'}"
        # What was not run may yet refute the claim, unless what ran already does.
        if missing and order.index(deciding.verdict) > order.index(INCONCLUSIVE):
            deciding = deciding._replace(verdict=INCONCLUSIVE, cell="", paper_value=None)
            deciding = deciding._replace(value=None, ci_low=None, ci_high=None)
        return ScoredClaim(deciding._replace(counts=counts), findings)

    def _measured(self, claim: Claim, key: Key, protocol: str) -> Cell | None:
        cells = self._cells.get(protocol, {})
        cell, other = cells.get(key), cells.get(key._replace(**claim.minus))
        if not (cell and other and claim.minus):
            return cell if other else None
        lead = self._subtracted(cell, other)
        return cell._replace(metric=f"{key.metric}_delta", value=lead.value, ci_low=lead.low, ci_high=lead.high)

    def _subtracted(self, cell: Cell, other: Cell) -> Interval:
        """Subtract on paired resamples where both cells have the same groups, or else give the widest interval."""
        assert cell.interval
        assert other.interval
        if cell.task == other.task >= 0:
            task = self._summary.tasks[cell.task]
            parts = [slices(task.decisions)[each.slice] for each in (cell, other)]
            if {each.group for each in parts[0]} == {each.group for each in parts[1]}:
                first, second = (estimate(task, part) for part in parts)
                lead = first[cell.method, cell.metric].minus(second[other.method, other.metric])
                return Interval.of(lead, task.bootstrap.interval)
        (low, high), (other_low, other_high) = cell.interval.bounds, other.interval.bounds
        ends = () if cell.ci_low is None and other.ci_low is None else (low - other_high, high - other_low)
        return Interval(cell.interval.value - other.interval.value, *ends)

    def _why_absent(self, claim: Claim) -> str:
        """Say why nothing bears on a claim: as the stored cells say it, or else by the command that measures it."""
        keys = _keys(claim, claim.heads[0])
        methods = {name for key in keys for name in key.method.split("-minus-")}
        stored = [
            cell for cell in self._own_cells if cell.key[:2] == keys[0][:2] and cell.protocol in _protocols(claim)
        ]
        nothing_ran = all(cell.value is None for cell in stored)
        why = reasons(cell.reason for cell in stored if cell.value is None and (nothing_ran or cell.method in methods))
        lacking = ", ".join(sorted(methods - {cell.method for cell in stored})) if stored else ""
        command = f"tabagent reproduce {claim.study or keys[0].benchmark}"
        return f"not run: {why}" if why else f"these results lack {lacking or 'it'}; see `{command}`"


def _protocols(claim: Claim) -> list[str]:
    return [STUDY + claim.study] if claim.study else ["paper", "strict"]


def _keys(claim: Claim, head: str) -> list[Key]:
    names = (name for each in claim.cells for name in product(*(each.get(field, ("all",)) for field in KEY)))
    return [key._replace(method=key.method.format(M=head)) for key in map(Key._make, names)]


def _published(claim: Claim, key: Key) -> tuple[float | None, float]:
    """Give the paper's figure for one cell of a claim, and by how much rounding may have moved it."""
    if (stated := claim.size if claim.bound is None else claim.bound) is not None:
        return stated, 0
    values = _paper_values(claim.study)
    if claim.minus:
        parts = [key, key._replace(**claim.minus)]
    elif key in values or "-minus-" not in key.method:
        return values.get(key, (None, 0))
    else:
        metric = key.metric.removesuffix("_delta")
        parts = [key._replace(method=method, metric=metric) for method in key.method.split("-minus-")]
    if not all(part in values for part in parts):
        return None, 0
    (first, first_rounding), (second, second_rounding) = (values[part] for part in parts)
    return round(first - second, 9), first_rounding + second_rounding


@cache
def _paper_values(study: str) -> dict[Key, tuple[float, float]]:
    rows = plain_values(published_for(study)[[*KEY, "paper_value", "rounding"]])
    return {Key(*key): (value, rounding) for *key, value, rounding in rows}


def _weighed(
    claim: Claim, head: str, cell: Cell, published: tuple[float | None, float], names: list[str]
) -> tuple[Finding, float]:
    """Judge one cell of a claim. Also give the margin by which it favours the claim, to rank equal verdicts."""
    paper_value, verdict = published[0], _verdict(claim, cell, *published)
    finding = Finding(
        claim=claim.says,
        topic=claim.topic,
        paper=claim.paper,
        verdict=verdict,
        head=head,
        basis=cell.basis,
        cell=", ".join([label(cell.metric), *names]),
        reason=cell.differs,
        paper_value=None if claim.test == "no-loss" or is_our_head(head) else paper_value,
        **{name: getattr(cell, name) for name in ("metric", "value", "ci_low", "ci_high", "ci_level")},
    )
    against_paper = claim.test in _ABOUT_A_VALUE or verdict == SMALLER
    margin = (cell.value or 0) - (paper_value or 0) * against_paper
    return finding, -margin if claim.test in _LOWER_IS_CLAIMED else margin


def _verdict(claim: Claim, cell: Cell, paper_value: float | None, rounding: float) -> str:
    assert cell.interval
    if claim.test in _ABOUT_A_VALUE:
        side = judge(cell, paper_value, rounding)
        wrong_side = "above" if claim.test in _LOWER_IS_CLAIMED else "below"
        known = {NOT_COMPARABLE: INCONCLUSIVE, wrong_side: FAILS}
        return side if side in (CONSISTENT, LOWER, HIGHER) else known.get(side, HOLDS)
    if cell.ci_low is None and not claim.minus:  # Only two plain figures, such as prices, need no interval.
        return INCONCLUSIVE
    # From here on, more is in the claim's favour.
    sign = -1 if claim.test in _LOWER_IS_CLAIMED else 1
    low, high = sorted(sign * (end - (claim.bound or 0)) for end in cell.interval.bounds)
    if high < 0:
        return FAILS
    if claim.test == "no-loss":
        return HOLDS if low > -LARGEST_LOSS_IN_A_TIE else INCONCLUSIVE
    has_size = paper_value is not None and claim.bound is None and cell.ci_low is not None
    size = sign * (paper_value or 0) - rounding if has_size else 0
    if high < size:
        return SMALLER if low > 0 else FAILS
    return HOLDS if low > 0 else INCONCLUSIVE


def _worst_first(claim: Claim) -> list[str]:
    against, beyond = (HIGHER, LOWER) if claim.test in _LOWER_IS_CLAIMED else (LOWER, HIGHER)
    return [FAILS, against, INCONCLUSIVE, SMALLER, CONSISTENT, beyond, HOLDS]


def _counts(claim: Claim, findings: Sequence[Finding], total: int) -> str:
    """Say for how many of its cells a claim holds. An effect that is smaller than published counts."""
    verdicts = Counter(each.verdict for each in findings)
    if sides := [f"{side.split()[0]} for {verdicts[side]}" for side in (LOWER, CONSISTENT, HIGHER) if verdicts[side]]:
        return f"{', '.join(sides)} of {total} {claim.over}"
    text = f"holds for {verdicts[HOLDS] + verdicts[SMALLER]} of {total} {claim.over}"
    return text + f" ({verdicts[SMALLER]} {SMALLER})" * bool(verdicts[SMALLER])


def _distinguishing(keys: Sequence[Key], among: Sequence[Key]) -> Iterator[str]:
    """Name what tells these keys from the others: their decisions, slices and methods, unless those are all."""
    for at in map(KEY.index, ("decision", "slice", "method")):
        names = dict.fromkeys(key[at] for key in keys)
        if len(names) < len({key[at] for key in among}):
            yield from (name.rpartition("-minus-")[2] for name in names)
