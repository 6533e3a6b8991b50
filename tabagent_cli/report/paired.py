"""Paired differences between two runs over the same decisions: two protocols, or two results folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.results import TaskResult, read_results
from tabagent_cli.evaluation.statistics import bootstrap
from tabagent_cli.report.cells import Comparison, comparison, correct, slices, with_interval
from tabagent_cli.report.paper import label
from tabagent_cli.report.tables import title_of


@dataclass(kw_only=True)
class Difference(Comparison):
    """`method` in the first run minus `against` in the second."""

    a: float
    b: float


@dataclass
class FolderComparison:
    differences: list[Difference]
    tables: list[Table]
    notes: list[str]


def protocol_tables(tasks: Sequence[TaskResult]) -> Iterator[Table]:
    """How much the paper's protocol flatters: one table for each decision that ran both ways, on its first metric."""
    by_key = {(task.benchmark, task.name, task.protocol): task for task in tasks}
    for (benchmark, name, protocol), paper in by_key.items():
        strict = by_key.get((benchmark, name, "strict"))
        if protocol != "paper" or not strict:
            continue
        if rows := _differences(paper, strict, _same_methods(paper, strict), _same_metrics(paper, strict)[:1]):
            table = _table(f"{benchmark}: {name} ({strict.edition} data), paper protocol minus strict", rows)
            table.header[2:4] = "Paper", "Strict"
            table.notes = ["Paired over the decisions that both protocols score, on resamples of the strict groups."]
            yield table


def compare_folders(a: Path, b: Path) -> FolderComparison:
    """Each method of A minus the same one of B; where they share none, each of A minus each of B."""
    first, second = ([task for task in read_results(folder).tasks if task.methods_run] for folder in (a, b))
    result = FolderComparison([], [], [f"A is {a}, and B is {b}. p is corrected by Holm over the slices."])
    for task in first:
        other = next((each for each in second if _is_same_decision(task, each)), None)
        if other is None:
            result.notes.append(f"Only in A: {title_of(task)}.")
            continue
        second.remove(other)
        _check_same_data(task, other, f"{a} and {b} cannot be paired: {task.benchmark}: {task.name}")
        methods = _same_methods(task, other) or list(product(_names(task), _names(other)))
        rows = _differences(task, other, methods, _same_metrics(task, other))
        if not rows:
            result.notes.append(f"No metric in common: {title_of(task)}.")
        if {each.id: each.fold for each in task.decisions} != {each.id: each.fold for each in other.decisions}:
            result.notes.append(f"The folds differ, which adds noise: {title_of(task)}.")
        result.differences += rows
        for metric in dict.fromkeys(row.metric for row in rows):
            result.tables.append(_table(title_of(task), [row for row in rows if row.metric == metric]))
    result.notes += [f"Only in B: {title_of(task)}." for task in second]
    if not result.differences:
        found = " ".join(result.notes[1:])
        raise TabAgentError(f"{a} and {b} cannot be paired: they share no decision with a metric in common. {found}")
    return result


def _is_same_decision(a: TaskResult, b: TaskResult) -> bool:
    """A user's set is named after its folder, so the same data may come under two names."""
    same_set = a.benchmark == b.benchmark or a.data_sha256 == b.data_sha256 != ""
    return same_set and (a.study, a.name, a.protocol) == (b.study, b.name, b.protocol)


def _check_same_data(a: TaskResult, b: TaskResult, place: str) -> None:
    if a.kind != b.kind:
        raise TabAgentError(f"{place}: it is a {a.kind} decision in one, and a {b.kind} decision in the other")
    if a.data_sha256 != b.data_sha256:
        sides = (f"{task.edition} data with checksum {task.data_sha256[:12]}" for task in (a, b))
        raise TabAgentError(f"{place}: the data differs: {' against '.join(sides)}")
    if odd := {each.id for each in a.decisions} ^ {each.id for each in b.decisions}:
        raise TabAgentError(f"{place}: {len(odd)} decisions are in only one of them, such as {min(odd)!r}")


def _names(task: TaskResult) -> list[str]:
    return [run.name for run in task.methods_run]


def _same_methods(a: TaskResult, b: TaskResult) -> list[tuple[str, str]]:
    return [(name, name) for name in _names(a) if name in _names(b)]


def _same_metrics(a: TaskResult, b: TaskResult) -> list[str]:
    return [name for name in a.metrics if name in b.metrics]


def _differences(a: TaskResult, b: TaskResult, methods: list[tuple[str, str]], metrics: list[str]) -> list[Difference]:
    """Over the decisions that both have, with the groups and the bootstrap settings of `b`."""
    if not (b.kind and methods and metrics):
        return []
    rows, slices_of_a = [], slices(a.decisions)
    for slice_name, decisions in slices(b.decisions).items():
        in_a = {decision.id: decision for decision in slices_of_a.get(slice_name, ())}
        pairs = [(in_a[decision.id], decision) for decision in decisions if decision.id in in_a]
        if not pairs:
            continue
        columns = {
            (side, name, metric): (metric_named(metric, b.kind), [pair[side].scores[name][metric] for pair in pairs])
            for names, metric in product(methods, metrics)
            for side, name in enumerate(names)
        }
        estimates = bootstrap(columns, [in_b.group for _, in_b in pairs], b.bootstrap)
        for (method, against), metric in product(methods, metrics):
            of_a, of_b = estimates[0, method, metric], estimates[1, against, metric]
            if row := comparison(b, slice_name, method, against, metric, of_a.minus(of_b)):
                rows.append(Difference(**vars(row), a=of_a.value, b=of_b.value))
    correct(rows)
    return rows


def _table(title: str, differences: list[Difference]) -> Table:
    """Of one metric."""
    metric = differences[0].metric
    header = ["Slice", "Method", "A", "B", "Difference [95%]", "p", "Verdict"]
    table = Table(f"{title}: {label(metric)}", header, range(2, 6))
    for slice_name, rows in groupby(differences, key=lambda row: row.slice):
        table.sections.append(
            [
                [
                    "" if number else slice_name,
                    row.method if row.method == row.against else f"{row.method} - {row.against}",
                    with_interval(metric, row.a),
                    with_interval(metric, row.b),
                    with_interval(f"{metric}_delta", row.difference, row.ci_low, row.ci_high),
                    f"{row.p_holm:.4f}",
                    row.verdict if row.verdict in ("above", "below") else "unclear",  # Fits 80 columns.
                ]
                for number, row in enumerate(rows)
            ]
        )
    return table
