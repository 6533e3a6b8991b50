"""The report of onboarding, as one HTML page."""

from dataclasses import astuple

from tabagent_cli.extraction import Summary
from tabagent_cli.masking import mask
from tabagent_cli.onboarding import wording
from tabagent_cli.onboarding.findings import Findings
from tabagent_cli.onboarding.measurement import HEAD, POPULARITY, Measurement
from tabagent_cli.onboarding.verdict import Verdict
from tabagent_cli.report.charts import Panel, Picture, Point, draw, lines
from tabagent_cli.report.page import render
from tabagent_cli.report.tables import Table

_TONES = {Verdict.DEPLOY: "good", Verdict.COLLECT_MORE: "open", Verdict.DO_NOT_DEPLOY: "bad"}


def page(summary: Summary, findings: Findings, card: list[Table]) -> str:
    skipped = [f"Skipped {reason}: {count:,}" for reason, count in summary.skipped.items()]
    return render(
        "onboarding.html",
        summary=summary,
        findings=findings,
        tone=_TONES[findings.verdict],
        tables=[*wording.tables(findings), *card],
        curve=findings.held_out and _curve(findings.held_out),
        code_title=wording.code_title(findings),
        reading_notes=[mask(note) for note in (*skipped, *summary.notes)],
    )


def _curve(measured: Measurement) -> Picture:
    curve, popularity = measured.learning_curve, measured.methods[POPULARITY].score.value
    points = [Point(str(point.training_groups), HEAD, *astuple(point.score)) for point in curve]
    points += [Point(str(point.training_groups), "popularity, from all tasks", popularity) for point in curve]
    return draw(lines, [Panel("", points, "training tasks", measured.metric)], with_pdf=False)
