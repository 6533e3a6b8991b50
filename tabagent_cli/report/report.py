"""Make every table, figure and page of a set of results, and write them to its folder."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tabagent_cli.base.charts import Picture
from tabagent_cli.base.latex import as_latex, latex_table
from tabagent_cli.base.page import render
from tabagent_cli.base.tables import Chapter, Table, as_csv, as_markdown, markdown_table
from tabagent_cli.evaluation.results import Results, write_results
from tabagent_cli.report.cells import CELL_COLUMNS, COMPARISON_COLUMNS, NOT_RUN, STUDY, plain_values, summarise
from tabagent_cli.report.comparison import ComparisonTable
from tabagent_cli.report.grids import against_published, arrange
from tabagent_cli.report.paired import protocol_tables
from tabagent_cli.report.paper import PAPER, RECIPE, is_our_head, label, table_specs
from tabagent_cli.report.scorecard import LEGEND, Finding, Scorecard
from tabagent_cli.report.tables import decision_tables, overview

_AT_A_GLANCE = "benchmarks-overview"


class Report:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.summary = summary = summarise(results.tasks, results.measurements)
        self.cells = summary.cells
        self.scorecard = Scorecard(summary)
        self.comparison = ComparisonTable(summary, results.comparison) if results.comparison else None
        self._grids = {name: grid for name, spec in table_specs().layouts.items() if (grid := arrange(spec, summary))}
        self._laid_out = {name: grid.measured().table() for name, grid in self._grids.items() if grid.spec.table}
        self._benchmarks = [task for task in summary.tasks if not task.study]
        self._by_decision = Chapter("Each decision", [*decision_tables(summary), *protocol_tables(self._benchmarks)])
        of_studies = [table for name, table in self._laid_out.items() if self._grids[name].spec.study]
        self._studies = Chapter("Studies", of_studies, list(self._not_run_in_studies()))

    def save(self, folder: Path, every_figure: bool = False, further: Mapping[str, str] | None = None) -> None:
        """Write the folder. Drawing takes seconds, so unless asked only the studies get their figures."""
        drawn = {
            name: picture
            for name, grid in self._grids.items()
            if grid.spec.chart and (every_figure or grid.spec.study) and (picture := grid.figure())
        }
        files = {name: text.encode() for name, text in (*self._texts(drawn), *(further or {}).items())}
        for name, picture in drawn.items():
            files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
        write_results(self.results, files, folder)

    def for_terminal(self) -> list[Table]:
        """Choose the tables to print. Several benchmarks would fill many screens, so they get an overview."""
        compared = [self.comparison.table()] if self.comparison else []
        if self.comparison and self.comparison.baseline:
            return compared
        if len({task.benchmark for task in self._benchmarks}) > 1:
            shown = [overview(self.summary)]
        else:
            shown = self._by_decision.tables + self._studies.tables
        if self._studies.notes:
            shown.append(Table("Studies", notes=self._studies.notes))
        return shown + compared + [self.scorecard.brief_table()] * bool(self.scorecard.claims)

    def as_json(self) -> dict[str, Any]:
        return {
            "cells": _records(self.cells[CELL_COLUMNS]),
            "comparisons": _records(self.summary.comparisons[COMPARISON_COLUMNS]),
            "scorecard": [finding._asdict() for finding in self.scorecard.verdicts],
            "findings": [finding._asdict() for finding in self.scorecard.details],
            **({"comparison": self.comparison.records()} if self.comparison else {}),
            "notes": self.results.notes,
            "failures": self.results.failures,
        }

    def _texts(self, drawn: dict[str, Picture]) -> Iterator[tuple[str, str]]:
        chapters = self._chapters()
        yield "cells.csv", as_csv(CELL_COLUMNS, plain_values(self.cells[CELL_COLUMNS]))
        yield "comparisons.csv", as_csv(COMPARISON_COLUMNS, plain_values(self.summary.comparisons[COMPARISON_COLUMNS]))
        if scatter := self._scatter():
            yield "figures/published-against-ours.svg", scatter
        yield "report.html", self._page(chapters, drawn, scatter)
        if self.comparison:
            yield from self.comparison.files().items()
        if (card := self.scorecard).claims:
            yield "scorecard.csv", as_csv(Finding._fields, card.verdicts)
            yield "findings.csv", as_csv(Finding._fields, card.details)
            chapters = [Chapter("Scorecard", [card.table()], details=card.details_table()), *chapters]
        yield "report.md", as_markdown(chapters)
        yield "report.tex", as_latex(chapters)
        for name, table in self._laid_out.items():
            yield f"tables/{name}.md", markdown_table(table)
            yield f"tables/{name}.tex", latex_table(table)
            yield f"tables/{name}.csv", self._grids[name].measured().csv()

    def _chapters(self) -> list[Chapter]:
        of_paper = [table for name, table in self._laid_out.items() if not self._grids[name].spec.study]
        chapters = [
            Chapter("Comparison", [self.comparison.table()] if self.comparison else []),
            Chapter("The paper's tables", of_paper, list(table_specs().not_rebuilt) if of_paper else []),
            self._studies,
            self._by_decision,
            Chapter("Data", [], self.results.notes),
        ]
        return [chapter for chapter in chapters if chapter.tables or chapter.notes]

    def _scatter(self) -> str:
        """Draw each published value against ours. As SVG it needs no plotting library, and each point has a tooltip."""
        panels = against_published(self.summary)
        methods = sorted({cell.method for cells in panels.values() for cell in cells})
        methods.sort(key=lambda name: not name.startswith(RECIPE))  # The recipe gets the warm colours.
        return render("report/templates/published.svg", panels=panels, methods=methods, label=label) if panels else ""

    def _page(self, chapters: list[Chapter], drawn: dict[str, Picture], scatter: str) -> str:
        """Render report.html, with only the figures that are always drawn, so that a run and `report` agree."""
        measured = self.cells.dropna(subset="value")
        glance = self._grids.get(_AT_A_GLANCE)
        return render(
            "report/templates/report.html",
            paper=PAPER,
            subjects=sorted(set(measured.benchmark + " (" + measured.edition + " data)")),
            failures=self.results.failures,
            card=self.scorecard,
            scatter=scatter,
            is_our_head=is_our_head,
            legend=LEGEND,
            glance=list(glance.measured().panels()) if glance else [],
            chapters=chapters,
            folded=self._by_decision,
            pictures={
                self._grids[name].spec.title: picture for name, picture in drawn.items() if self._grids[name].spec.study
            },
        )

    def _not_run_in_studies(self) -> Iterator[str]:
        cells = self.cells[self.cells.protocol.str.startswith(STUDY) & (self.cells.verdict == NOT_RUN)]
        names = cells.method.mask(cells.method == "", cells.benchmark)
        for (study, reason), which in names.groupby([cells.protocol, cells.reason.str.rstrip(".")], sort=False):
            yield f"{NOT_RUN.capitalize()} ({study.removeprefix(STUDY)}: {', '.join(which.unique())}): {reason}."


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(frame.columns, row, strict=True)) for row in plain_values(frame)]
