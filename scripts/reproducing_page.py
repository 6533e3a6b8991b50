"""Rewrite the verdicts at the top of docs/reproducing.md from results/all/scorecard.csv."""

import csv
import re
from itertools import groupby
from pathlib import Path

from tabagent_cli.report.paper import label
from tabagent_cli.report.scorecard import FAILS, INCONCLUSIVE, SMALLER, Finding

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reproducing.md"
GENERATED = re.compile(r"(?<=<!-- Made by scripts/reproducing_page.py -->\n).*?(?=<!-- End -->)", re.DOTALL)
NUMBERS = ("value", "ci_low", "ci_high", "ci_level", "paper_value")


def read_verdicts():
    with (ROOT / "results" / "all" / "scorecard.csv").open(encoding="utf-8", newline="") as file:
        return [
            Finding(**row | {name: float(row[name]) if row[name] else None for name in NUMBERS})
            for row in csv.DictReader(file)
        ]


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


def current_page():
    lines = ["", "| Verdict | The paper's claims |", "|---|---|"]
    for verdict, findings in groupby(read_verdicts(), key=lambda finding: finding.verdict):
        own = list(map(described, findings))
        separator = "<br>" if verdict in (SMALLER, FAILS) else " · "
        lines.append(f"| **{verdict}** ({len(own)}) | {separator.join(own)} |")
    return GENERATED.sub(lambda _: "\n".join([*lines, "", ""]), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
