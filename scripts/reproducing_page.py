"""Rewrite the verdicts and the table of baselines in docs/reproducing.md from results/all."""

import csv
import re
from itertools import groupby
from pathlib import Path

from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.report.cells import written
from tabagent_cli.report.paper import RECIPE, label
from tabagent_cli.report.scorecard import FAILS, INCONCLUSIVE, SMALLER, Finding

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reproducing.md"
GENERATED = re.compile(r"(?<=<!-- Made by scripts/reproducing_page.py -->\n).*?(?=<!-- End -->)", re.DOTALL)
NUMBERS = ("value", "ci_low", "ci_high", "ci_level", "paper_value")
SETS = {
    "AppWorld": ("appworld", "tool-shortlisting"),
    "τ², merged catalog": ("tau2", "tool-shortlisting"),
    "SkillsBench": ("skillsbench", "skill-selection"),
}
BASELINES = ("dsr-zs", "dsr-ft", "dsr-ft-masked", "cross-encoder", "popularity", "minilm-lr")


def read_rows(name):
    with (ROOT / "results" / "all" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_verdicts():
    return [
        Finding(**row | {name: float(row[name]) if row[name] else None for name in NUMBERS})
        for row in read_rows("scorecard")
    ]


def p_at_r_rows(name):
    """Give the rows about the whole of each set under the paper's protocol, by its benchmark and decision."""
    rows = [
        row for row in read_rows(name) if (row["protocol"], row["slice"], row["metric"]) == ("paper", "all", "p_at_r")
    ]
    return [[row for row in rows if (row["benchmark"], row["decision"]) == place] for place in SETS.values()]


def score_and_lead(method, cells, comparisons):
    score = next((f"{float(row['value']):.1f}" for row in cells if row["method"] == method and row["value"]), "not run")
    for row in comparisons:
        if {row["method"], row["against"]} == {RECIPE, method}:
            sign = 1 if row["method"] == RECIPE else -1
            low, high = sorted(sign * float(row[end]) for end in ("ci_low", "ci_high"))
            return f"{score} ({written('p_at_r_delta', Interval(sign * float(row['difference']), low, high))})"
    return score


def baselines_table():
    yield f"| Method | {' | '.join(SETS)} |"
    yield "|---|" + "---:|" * len(SETS)
    columns = list(zip(p_at_r_rows("cells"), p_at_r_rows("comparisons"), strict=True))
    names = {RECIPE: "The paper's recipe", **{name: f"`{name}`" for name in BASELINES}, "tabagent": "Our head"}
    for method, name in names.items():
        yield f"| {name} | {' | '.join(score_and_lead(method, *column) for column in columns)} |"


def described(finding):
    """Name a claim. One screen has room for figures only where the paper's effect did not show in full."""
    remarks = []
    if finding.verdict in (SMALLER, FAILS):
        where = finding.cell.removeprefix(label(finding.metric)).lstrip(", ")
        remarks.append(f"{where}: " * bool(where) + " against ".join(filter(None, [finding.ours, finding.theirs])))
    if finding.verdict in (SMALLER, FAILS, INCONCLUSIVE) and finding.counts:
        remarks.append(finding.counts.replace(" (", ", ").replace(")", ""))
    if finding.if_strict:
        remarks.append(f"under the strict protocol: {finding.if_strict}")
    return finding.topic + f" *({'; '.join(remarks)})*" * bool(remarks)


def verdicts_table():
    yield from ["| Verdict | The paper's claims |", "|---|---|"]
    for verdict, findings in groupby(read_verdicts(), key=lambda finding: finding.verdict):
        own = list(map(described, findings))
        separator = "<br>" if verdict in (SMALLER, FAILS) else " · "
        yield f"| **{verdict}** ({len(own)}) | {separator.join(own)} |"


def current_page():
    tables = iter([verdicts_table(), baselines_table()])
    return GENERATED.sub(lambda _: "\n".join(["", *next(tables), "", ""]), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
