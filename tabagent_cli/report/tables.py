"""The tables of each decision: its cells, its paired differences, and the overview of many decisions."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.registry import ORACLE
from tabagent_cli.evaluation.results import WHOLE, TaskResult
from tabagent_cli.report.cells import NOT_RUN, OTHER_METRICS, Cell, Difference, Summary, merit, reasons, written
from tabagent_cli.report.paper import PAPER, RECIPE, is_our_head


def title_of(task: TaskResult) -> str:
    how = f"{task.study} study" if task.study else f"{task.protocol} protocol"
    return f"{task.benchmark}: {task.name} ({task.edition} data, {how})"


def metric_title(task: TaskResult, metric: str) -> str:
    return metric_named(metric, task.kind).title if task.kind else metric


def decision_tables(summary: Summary) -> Iterator[Table]:
    """Make the tables of each decision that is no part of a study."""
    for number, task in enumerate(summary.tasks):
        if task.study:
            continue
        if not task.methods_run:
            notes = list(_not_run(task)) if task.kind else [f"{NOT_RUN.capitalize()}: {task.reason}"]
            yield Table(title_of(task), notes=notes)
            continue
        yield _cells_table(task, summary.cells_of(number))
        if (differences := _differences_table(task, summary.comparisons_of(number))).rows:
            yield differences


def _cells_table(task: TaskResult, all_cells: list[Cell]) -> Table:
    measured = [cell for cell in all_cells if cell.verdict != NOT_RUN or cell.reason == OTHER_METRICS]
    published = {cell.metric for cell in measured if cell.paper_value is not None}
    judged = next((name for name in task.metrics if name in published), None)
    columns = [("", "Slice"), ("", "Method")]
    for name in task.metrics:
        title = metric_title(task, name)
        parts = ["Here [95%]"] + ["Paper"] * (name in published) + ["Verdict"] * (name == judged)
        columns += [(title, part) for part in parts] if published else [("", f"{title} [95%]")]
    spans, header = map(list, zip(*columns, strict=True))
    numeric = [at for at, name in enumerate(header) if name not in ("Slice", "Method", "Verdict")]
    table = Table(title_of(task), header, numeric, notes=list(_notes(task, all_cells)), spans=spans)
    for slice_name, in_slice in groupby(measured, key=lambda cell: cell.slice):
        rows: list[list[str]] = []
        for method, of_method in groupby(in_slice, key=lambda cell: cell.method):
            cells = list(of_method)
            ours = " (our head)" * bool(published and is_our_head(method))
            row = ["" if rows else f"{slice_name} ({cells[0].n_decisions})", method + ours]
            for cell in cells:
                row.append(NOT_RUN if cell.verdict == NOT_RUN else written(cell.metric, cell.interval))
                if cell.metric == judged:
                    row += [_paper(cell), _verdict(cell)]
                elif cell.metric in published:
                    row.append(_paper(cell) + f", {cell.verdict}" * cell.comparable)
            rows.append(row)
        table.sections.append(rows)
    return table


def overview(summary: Summary) -> Table:
    """Make a line for each decision and protocol, on its first metric: the first method, then the paper's recipe."""
    tasks = [(task, summary.cells_of(number)) for number, task in enumerate(summary.tasks) if not task.study]
    names = ([run.name for run in task.methods_run if run.name != RECIPE] for task, _ in tasks)
    leader = next((own[0] for own in names if own), "")
    header = ["Decision", "Metric", leader, "Best baseline", RECIPE, "Paper", "Verdict"]
    notes = ["With 95% intervals, under the strict protocol unless marked. The report has the rest."]
    table = Table("Overview", header, [2, 4, 5], notes=notes, spans=[""] * 4 + ["The paper's recipe"] * 3)
    by_benchmark = defaultdict(list)
    for task, cells in tasks:
        by_benchmark[f"{task.benchmark} ({task.edition})"].append((task, cells))
    for benchmark, own in by_benchmark.items():
        rows = [[benchmark] + [""] * (len(header) - 1)]
        for task, cells in sorted(own, key=lambda each: each[0].name):
            if task.methods_run:
                name = task.name + ", paper" * (task.protocol == "paper")
                rows.append([f"  {name}", *_headline(task, cells, leader)])
            else:
                rows.append([f"  {task.name}", NOT_RUN, *[""] * (len(header) - 2)])
                why = reasons(cell.reason for cell in cells)
                table.notes.append(f"{NOT_RUN.capitalize()} ({task.benchmark}: {task.name}): {why}.")
        table.sections.append(rows)
    return table.without_empty_columns()


def _headline(task: TaskResult, cells: list[Cell], leader: str) -> list[str]:
    metric = task.metrics[0]
    found = {c.method: c for c in cells if (c.slice, c.metric) == (WHOLE, metric) and c.verdict != NOT_RUN}
    baselines = [cell for name, cell in found.items() if name not in (leader, ORACLE) and "tabagent" not in name]
    best = max(baselines, key=lambda cell: merit(metric, cell.value), default=None)
    first, recipe = found.get(leader), found.get(RECIPE)
    return [
        metric_title(task, metric),
        written(metric, first.interval) if first else "",
        f"{written(metric, best.value)} {best.method}" if best else "",
        *([written(metric, recipe.interval), _paper(recipe), _verdict(recipe)] if recipe else [""] * 3),
    ]


def _verdict(cell: Cell) -> str:
    return "" if cell.paper_value is None else cell.verdict


def _paper(cell: Cell) -> str:
    return "" if cell.paper_value is None else f"{cell.paper_value:g}"


def _differences_table(task: TaskResult, comparisons: list[Difference]) -> Table:
    """Set the first method against each other one, on the first metric. comparisons.csv has all the rest."""
    first, metric = task.methods_run[0].name, task.metrics[0]
    rows = [
        [row.against, written(f"{metric}_delta", row.interval), f"{row.p_holm:.4f}", row.verdict]
        for row in comparisons
        if (row.slice, row.method, row.metric) == (WHOLE, first, metric)
    ]
    header = [f"{first} minus", f"{metric_title(task, metric)} [95%]", "p", "Verdict"]
    return Table(f"{title_of(task)}, paired differences", header, range(1, 3), [rows])


def _notes(task: TaskResult, cells: list[Cell]) -> Iterator[str]:
    whole = cells[0]
    interval = "BCa" if task.bootstrap.interval == "bca" else task.bootstrap.interval
    yield (
        f"{whole.n_decisions} decisions in {whole.n_groups} groups,"
        f" {len({decision.fold for decision in task.decisions})} folds by group;"
        f" {interval} intervals from {task.bootstrap.resamples} resamples of groups."
        + (f" Not scored: {task.unscored} that are synthetic or have no right id." if task.unscored else "")
    )
    yield "Models. " + "; ".join(f"{run.name}: {run.model}" for run in task.methods_run) + "."
    if any(decision.apart for decision in task.decisions):
        yield f"Each slice has its own catalog, folds and models; `{WHOLE}` is one model over the merged catalog."
    yield from _not_run(task)
    if task.reason:
        yield f"Not comparable with the paper: {task.reason.rstrip('.')}."
    yield from (f"{run.name}: {run.caveat.rstrip('.')}." for run in task.methods_run if run.caveat)
    if sources := sorted({cell.source for cell in cells if cell.source}):
        yield f"Paper: {PAPER}, {', '.join(sources)}. Its values for TabAgent stand beside {RECIPE}, its recipe."


def _not_run(task: TaskResult) -> Iterator[str]:
    by_reason = defaultdict(list)
    for run in task.methods:
        if run.not_run:
            by_reason[run.not_run].append(run.name)
    for reason, names in by_reason.items():
        yield f"{NOT_RUN.capitalize()} ({', '.join(names)}): {reason.rstrip('.')}."
