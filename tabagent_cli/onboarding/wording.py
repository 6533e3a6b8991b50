"""The findings as sentences and tables, the same on a terminal and on the page.

All that onboarding found. `--json` prints it, and the terminal and the page put it into words.
The report of onboarding, as one HTML page.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

from tabagent_cli.base.charts import Panel, Picture, Point, draw, lines
from tabagent_cli.base.masking import mask
from tabagent_cli.base.page import render
from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.extraction import Summary
from tabagent_cli.onboarding.measurement import FOLDS, HEAD, POPULARITY, Figure, Measurement
from tabagent_cli.onboarding.saving import Assumptions, Bill, Saving
from tabagent_cli.onboarding.verdict import MOST_DEFERRED, Verdict
from tabagent_cli.report.cells import written


@dataclass(frozen=True)
class Findings:
    decision: str
    verdict: Verdict
    grounds: list[str]
    card: dict[str, Any]
    held_out: Measurement | None
    saving: Saving | None
    assumptions: Assumptions
    next_steps: str
    code: str
    remarks: list[str]


_METRICS = {
    "P@R": "P@R is the share of the R needed candidates among the first R. With one needed, it is accuracy.",
    "Route@1": "Route@1 is the mean reward of the chosen arm, times 100. Popularity is the best fixed arm.",
}


def grounds(measured: Measurement, saving: Saving | None) -> Iterator[str]:
    head, right = measured.methods[HEAD], measured.right_when_answering
    if head.size_for_95:
        yield (
            f"Of {measured.mean_offered:.0f} candidates on offer, the first {head.size_for_95} hold 95% of the needed"
            f" ones, and the first {head.size_for_99} hold 99%."
        )
    rest = "" if right is None else f", and its first choice is right in {right:.0%} of the rest"
    advice = " Its first choice alone cannot replace the LLM's." if measured.deferred > MOST_DEFERRED else ""
    yield f"It defers {measured.deferred:.0%} of decisions{rest}.{advice}"
    *_, half, whole = measured.learning_curve
    yield (
        f"From {half.training_groups:,} to {whole.training_groups:,} training tasks, {measured.metric} goes from"
        f" {half.score.value:.1f} to {whole.score.value:.1f}."
    )
    if saving is None:
        yield "No saving is estimated: that takes a cost for each arm (--cost)."
    elif saving.best.cost < saving.today.cost:
        share = 1 - saving.best.cost / saving.today.cost
        yield f"Expected saving after prompt caching: {share:.0%} ({saving.best.way})."
    else:
        yield (
            f"Expect no saving after prompt caching: at best, the bill changes by {_change(saving.best, saving.today)}"
            f" ({saving.best.way}). Cost alone is no reason to use the head."
        )


def code_title(findings: Findings) -> str:
    return (
        "The code to paste" if findings.verdict is Verdict.DEPLOY else "The head is not ready. To try it all the same"
    )


def tables(findings: Findings) -> list[Table]:
    if not (measured := findings.held_out):
        return []
    bills = [_bills(findings.saving, findings)] if findings.saving else []
    return [_methods(measured), _curve(measured), *bills, *([_misses(measured)] if measured.worst_misses else [])]


def _methods(measured: Measurement) -> Table:
    header = ["method", measured.metric, "the head's lead", "list for 95%", "list for 99%"]
    rows = [
        [
            name,
            _written(result.score),
            "" if name == HEAD else _written(result.head_lead, "score_delta"),
            str(result.size_for_95),
            str(result.size_for_99),
        ]
        for name, result in measured.methods.items()
    ]
    width = len(header) if measured.methods[HEAD].size_for_95 else 3
    basis = f"{measured.decisions:,} decisions of {measured.groups:,} tasks in {FOLDS} folds, with 95% intervals."
    notes = [basis, _METRICS[measured.metric]]
    return Table("On held-out tasks", header[:width], range(1, width), [[row[:width] for row in rows]], notes)


def _curve(measured: Measurement) -> Table:
    rows = [[f"{point.training_groups:,}", _written(point.score)] for point in measured.learning_curve]
    return Table("Learning curve", ["training tasks", measured.metric], (1,), [rows])


def _bills(saving: Saving, findings: Findings) -> Table:
    today, assumed = saving.today, findings.assumptions
    rows = [[bill.way, f"{bill.cost:,.2f}", _change(bill, today)] for bill in (today, *saving.with_head)]
    if today.cost_without_caching is None:
        return Table("Cost of 1,000 requests", ["way", "cost", "change"], (1, 2), [rows], [saving.basis])
    for row, bill in zip(rows, (today, *saving.with_head), strict=True):
        row.append(f"{bill.cost_without_caching:,.2f}")
    options = " ".join(f"--{name.replace('_', '-')} {amount:g}" for name, amount in vars(assumed).items())
    notes = [saving.basis, f"Assumed, in USD per million tokens and in tokens where the logs give none: {options}"]
    header = ["way", "with caching", "change", "without caching"]
    return Table("USD for 1,000 calls", header, (1, 2, 3), [rows], notes)


def _misses(measured: Measurement) -> Table:
    rows = [
        [miss.text, miss.needed, str(miss.rank), miss.answered, "yes" if miss.deferred else "no"]
        for miss in measured.worst_misses
    ]
    return Table(
        "Worst misses", ["the user's latest words", "needed", "its rank", "first choice", "deferred"], (), [rows]
    )


def _written(figure: Figure, style: str = "score") -> str:
    return written(style, Interval(*astuple(figure)))


def _change(bill: Bill, today: Bill) -> str:
    return "" if bill is today else f"{bill.cost / today.cost - 1:+z.0%}" if today.cost else f"{bill.cost:+,.2f}"


_TONES = {Verdict.DEPLOY: "good", Verdict.COLLECT_MORE: "open", Verdict.DO_NOT_DEPLOY: "bad"}


def page(summary: Summary, findings: Findings, card: list[Table]) -> str:
    skipped = [f"Skipped {reason}: {count:,}" for reason, count in summary.skipped.items()]
    return render(
        "onboarding/templates/onboarding.html",
        summary=summary,
        findings=findings,
        tone=_TONES[findings.verdict],
        tables=[*tables(findings), *card],
        curve=findings.held_out and _curve_chart(findings.held_out),
        code_title=code_title(findings),
        reading_notes=[mask(note) for note in (*skipped, *summary.notes)],
    )


def _curve_chart(measured: Measurement) -> Picture:
    curve, popularity = measured.learning_curve, measured.methods[POPULARITY].score.value
    points = [Point(str(point.training_groups), HEAD, *astuple(point.score)) for point in curve]
    points += [Point(str(point.training_groups), "popularity, from all tasks", popularity) for point in curve]
    return draw(lines, [Panel("", points, "training tasks", measured.metric)], with_pdf=False)
