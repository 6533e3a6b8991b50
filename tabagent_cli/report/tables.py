"""The tables of each decision, as plain text that each format then escapes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.registry import ORACLE
from tabagent_cli.evaluation.results import TaskResult
from tabagent_cli.report.cells import NOT_RUN, WHOLE, Cell, Summary, with_interval, written
from tabagent_cli.report.paper import PAPER


def title_of(task: TaskResult) -> str:
    how = f"{task.study} study" if task.study else f"{task.protocol} protocol"
    return f"{task.benchmark}: {task.name} ({task.edition} data, {how})"


def reasons(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(text.rstrip(".") for text in texts if text))


def tables(summary: Summary) -> Iterator[Table]:
    task = summary.task
    title = title_of(task)
    if not task.methods_run:
        yield Table(title, notes=list(_not_run(task)) if task.kind else [f"{NOT_RUN.capitalize()}: {task.reason}"])
        return
    yield _cells_table(title, summary)
    if (differences := _differences_table(title, summary)).sections[0]:
        yield differences


def _cells_table(title: str, summary: Summary) -> Table:
    measured = [cell for cell in summary.cells if cell.verdict != NOT_RUN]
    published = {cell.metric for cell in measured if cell.paper_value is not None}
    judged = next((name for name in summary.metrics if name in published), None)
    columns = [("", "Slice"), ("", "Method")]
    for name, metric in summary.metrics.items():
        parts = ["Here [95%]"] + ["Paper"] * (name in published) + ["Verdict"] * (name == judged)
        columns += [(metric.title, part) for part in parts] if published else [("", f"{metric.title} [95%]")]
    spans, header = map(list, zip(*columns, strict=True))
    numeric = [at for at, name in enumerate(header) if name not in ("Slice", "Method", "Verdict")]
    table = Table(title, header, numeric, notes=list(_notes(summary)), spans=spans)
    for slice_name, in_slice in groupby(measured, key=lambda cell: cell.slice):
        rows: list[list[str]] = []
        for method, of_method in groupby(in_slice, key=lambda cell: cell.method):
            cells = list(of_method)
            row = ["" if rows else f"{slice_name} ({cells[0].n_decisions})", method]
            for cell in cells:
                row.append(written(cell))
                if cell.metric == judged:
                    row += [_paper(cell), cell.verdict]
                elif cell.metric in published:
                    row.append(_paper(cell) + f", {cell.verdict}" * cell.comparable)
            rows.append(row)
        table.sections.append(rows)
    return table


def overview(summaries: Sequence[Summary]) -> Table:
    """A line for each decision and protocol: its first method, on its first metric."""
    header = ["Decision", "Metric", "Here [95%]", "Paper", "Verdict", "Best other"]
    table = Table("Overview", header, [2, 3])
    leaders = dict.fromkeys(each.task.methods_run[0].name for each in summaries if each.task.methods_run)
    table.notes.append(f"Here: {', '.join(leaders)}, under the strict protocol unless marked. The report has the rest.")
    by_benchmark = defaultdict(list)
    for summary in summaries:
        by_benchmark[f"{summary.task.benchmark} ({summary.task.edition})"].append(summary)
    for benchmark, its_summaries in by_benchmark.items():
        rows = [[benchmark] + [""] * (len(header) - 1)]
        for summary in sorted(its_summaries, key=lambda each: each.task.name):
            task = summary.task
            if task.methods_run:
                rows.append([f"  {task.name}" + ", paper" * (task.protocol == "paper"), *_headline(summary)])
            else:
                rows.append([f"  {task.name}", "", "", "", NOT_RUN, ""])
                why = reasons(cell.reason for cell in summary.cells)
                table.notes.append(f"{NOT_RUN.capitalize()} ({task.benchmark}: {task.name}): {why}.")
        table.sections.append(rows)
    return table


def _headline(summary: Summary) -> list[str]:
    name, metric = next(iter(summary.metrics.items()))
    first, *others = (c for c in summary.cells if (c.slice, c.metric) == (WHOLE, name) and c.verdict != NOT_RUN)
    best = max((c for c in others if c.method != ORACLE), key=lambda cell: cell.value or 0, default=None)
    rival = f"{with_interval(name, best.value)} {best.method}" if best else ""
    return [metric.title, written(first), _paper(first), first.verdict, rival]


def _paper(cell: Cell) -> str:
    return "" if cell.paper_value is None else f"{cell.paper_value:g}"


def _differences_table(title: str, summary: Summary) -> Table:
    """The first method against each other one, on the first metric. comparisons.csv has all the rest."""
    first, (name, metric) = summary.task.methods_run[0].name, next(iter(summary.metrics.items()))
    rows = [
        [
            row.against,
            with_interval(f"{name}_delta", row.difference, row.ci_low, row.ci_high),
            f"{row.p_holm:.4f}",
            row.verdict,
        ]
        for row in summary.comparisons
        if (row.slice, row.method, row.metric) == (WHOLE, first, name)
    ]
    header = [f"{first} minus", f"{metric.title} [95%]", "p", "Verdict"]
    return Table(f"{title}, paired differences", header, range(1, 3), [rows])


def _notes(summary: Summary) -> Iterator[str]:
    task, whole = summary.task, summary.cells[0]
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
    if sources := sorted({cell.source for cell in summary.paper_cells}):
        yield f"Paper: {PAPER}, {', '.join(sources)}. Beside tabagent stands the paper's better variant."


def _not_run(task: TaskResult) -> Iterator[str]:
    by_reason = defaultdict(list)
    for run in task.methods:
        if run.not_run:
            by_reason[run.not_run].append(run.name)
    for reason, names in by_reason.items():
        yield f"{NOT_RUN.capitalize()} ({', '.join(names)}): {reason.rstrip('.')}."
