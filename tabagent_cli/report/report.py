"""Everything that is made from a set of results.

From a grid to a figure, with a panel for each data set.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import groupby, product
from pathlib import Path
from typing import Any

from tabagent_cli.base import charts
from tabagent_cli.base.charts import Panel, Picture, Point
from tabagent_cli.base.latex import as_latex, latex_table
from tabagent_cli.base.page import render
from tabagent_cli.base.tables import Chapter, Table, as_csv, as_markdown, markdown_table, records_as_csv
from tabagent_cli.evaluation.results import Results, write_results
from tabagent_cli.report.cells import NOT_RUN, STUDY, Cell, Comparison, measured_cell, summarise
from tabagent_cli.report.grids import Evidence, Grid, arrange, basis, fits, grid_numbers, grid_table
from tabagent_cli.report.paired import protocol_tables
from tabagent_cli.report.paper import PAPER, label, layouts
from tabagent_cli.report.scorecard import LEGEND, Finding, brief_scorecard, scorecard, scorecard_table, tally
from tabagent_cli.report.tables import overview, tables

_CHARTS: dict[str | None, charts.Chart] = {
    "dots": charts.dots,
    "lines": charts.lines,
    "log-lines": charts.log_lines,
    "heatmap": charts.heatmap,
    "pareto": charts.pareto,
}
_PLACE_ON_A_CURVE = re.compile(r"(?:(?P<curve>.*)/)?[a-z]+-(?P<x>\d+)", re.DOTALL)


def figure(grid: Grid) -> Picture | None:
    drawn = list(panels(grid))
    return charts.draw(_CHARTS[grid.layout.chart], drawn) if drawn else None


def panels(grid: Grid) -> Iterator[Panel]:
    """One for each data set on which something was measured."""
    layout = grid.layout
    for (benchmark, decision), rows in groupby(grid.rows, key=lambda row: row[:2]):
        points, measured = [], None
        for row, column in product(rows, grid.columns):
            if (cell := grid.cells.get((row, column))) and fits(cell.key, layout.drawn):
                name, series = (", ".join(map(label, names)) for names in (row[2:], column))
                if layout.chart in ("lines", "log-lines"):
                    if not (place := _PLACE_ON_A_CURVE.fullmatch(cell.slice)):
                        continue
                    name, series = place["x"], ", ".join(filter(None, [series, place["curve"]]))
                points.append(Point(name, series, cell.value, cell.ci_low, cell.ci_high, cell.paper_value))
                measured = cell if cell.value is not None else measured
        if measured:
            title = f"{benchmark}: {decision}\n{basis(measured)}"
            yield Panel(title, points, layout.x or label(measured.metric), layout.y)


_AT_A_GLANCE = "benchmarks-overview"


class Report:
    def __init__(self, results: Results) -> None:
        self.results = results
        summaries = [summarise(task) for task in sorted(results.tasks, key=lambda task: bool(task.study))]
        measured = [measured_cell(each) for each in results.measurements]
        self.cells = [cell for summary in summaries for cell in summary.cells] + measured
        self.comparisons = [row for summary in summaries for row in summary.comparisons]
        evidence = Evidence(summaries, measured)
        self.scorecard = scorecard(evidence)
        grids = (arrange(name, layout, evidence) for name, layout in layouts().layouts.items())
        self._grids = {grid.name: grid for grid in grids if grid}
        self._laid_out = {name: grid_table(grid) for name, grid in self._grids.items() if grid.layout.table}
        self._benchmarks = [summary for summary in summaries if not summary.task.study]
        self._by_decision = Chapter("Each decision", [table for each in self._benchmarks for table in tables(each)])
        self._by_decision.tables += protocol_tables([summary.task for summary in self._benchmarks])
        of_studies = [table for name, table in self._laid_out.items() if self._grids[name].layout.study]
        self._studies = Chapter("Studies", of_studies, list(self._not_run_in_studies()))

    def save(self, folder: Path, every_figure: bool = False, further: Mapping[str, str] | None = None) -> None:
        """Drawing takes seconds, so unless asked only studies get their figures."""
        drawn = {
            name: picture
            for name, grid in self._grids.items()
            if grid.layout.chart and (every_figure or grid.layout.study) and (picture := figure(grid))
        }
        files = {name: text.encode() for name, text in (*self._texts(drawn), *(further or {}).items())}
        for name, picture in drawn.items():
            files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
        write_results(self.results, files, folder)

    def for_terminal(self) -> list[Table]:
        """Several benchmarks would fill many screens, so they get a line for each decision."""
        if len({summary.task.benchmark for summary in self._benchmarks}) > 1:
            shown = [overview(self._benchmarks)]
        else:
            shown = self._by_decision.tables + self._studies.tables
        if self._studies.notes:
            shown.append(Table("Studies", notes=self._studies.notes))
        return shown + [brief_scorecard(self.scorecard)] * bool(self.scorecard)

    def as_json(self) -> dict[str, Any]:
        return {
            "cells": [asdict(cell) for cell in self.cells],
            "comparisons": [asdict(row) for row in self.comparisons],
            "scorecard": [asdict(finding) for findings in self.scorecard for finding in findings],
            "notes": self.results.notes,
            "failures": self.results.failures,
        }

    def _texts(self, drawn: dict[str, Picture]) -> Iterator[tuple[str, str]]:
        chapters = self._chapters()
        yield "cells.csv", records_as_csv(Cell, self.cells)
        yield "comparisons.csv", records_as_csv(Comparison, self.comparisons)
        yield "report.html", self._page(chapters, drawn)
        if self.scorecard:
            yield "scorecard.csv", records_as_csv(Finding, (each for findings in self.scorecard for each in findings))
            chapters = [Chapter("Scorecard", [scorecard_table(self.scorecard)]), *chapters]
        yield "report.md", as_markdown(chapters)
        yield "report.tex", as_latex(chapters)
        for name, table in self._laid_out.items():
            yield f"tables/{name}.md", markdown_table(table)
            yield f"tables/{name}.tex", latex_table(table)
            yield f"tables/{name}.csv", as_csv(*grid_numbers(self._grids[name]))

    def _chapters(self) -> list[Chapter]:
        of_paper = [table for name, table in self._laid_out.items() if not self._grids[name].layout.study]
        chapters = [
            Chapter("The paper's tables", of_paper, list(layouts().not_rebuilt) if of_paper else []),
            self._studies,
            self._by_decision,
            Chapter("Data", [], self.results.notes),
        ]
        return [chapter for chapter in chapters if chapter.tables or chapter.notes]

    def _page(self, chapters: list[Chapter], drawn: dict[str, Picture]) -> str:
        """It holds only the figures that are always drawn, so that `report` gives the same page as the run did."""
        glance = self._grids.get(_AT_A_GLANCE)
        return render(
            "report/templates/report.html",
            paper=PAPER,
            subjects=sorted(
                {f"{cell.benchmark} ({cell.edition} data)" for cell in self.cells if cell.value is not None}
            ),
            failures=self.results.failures,
            card=self.scorecard,
            tally=tally(self.scorecard),
            legend=LEGEND,
            glance=list(panels(glance)) if glance else [],
            chapters=chapters,
            folded=self._by_decision,
            pictures={
                self._grids[name].layout.title: picture
                for name, picture in drawn.items()
                if self._grids[name].layout.study
            },
        )

    def _not_run_in_studies(self) -> Iterator[str]:
        names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for cell in self.cells:
            if cell.protocol.startswith(STUDY) and cell.verdict == NOT_RUN:
                names[cell.protocol.removeprefix(STUDY), cell.reason.rstrip(".")][cell.method or cell.benchmark] = None
        for (study, reason), which in names.items():
            yield f"{NOT_RUN.capitalize()} ({study}: {', '.join(which)}): {reason}."
