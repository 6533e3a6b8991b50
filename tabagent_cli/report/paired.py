"""Subtract two runs over the same decisions: those of two protocols, or of two results folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.results import TaskResult, read_results
from tabagent_cli.report.cells import COMPARISON_COLUMNS, Difference, Pair, differences, estimate, slices, written
from tabagent_cli.report.tables import metric_title, title_of


@dataclass
class FolderComparison:
    differences: list[Difference]
    tables: list[Table]
    notes: list[str]

    def records(self) -> list[dict[str, object]]:
        return [{name: getattr(row, name) for name in (*COMPARISON_COLUMNS, "a", "b")} for row in self.differences]


def protocol_tables(tasks: Sequence[TaskResult]) -> Iterator[Table]:
    """Show how much the paper's protocol flatters, for each decision that ran both ways, on its first metric."""
    by_key = {(task.benchmark, task.name, task.protocol): task for task in tasks}
    for (benchmark, name, protocol), paper in by_key.items():
        strict = by_key.get((benchmark, name, "strict"))
        if protocol != "paper" or not strict:
            continue
        if rows := _differences(paper, strict, _same_methods(paper, strict), _same_metrics(paper, strict)[:1]):
            table = _table(f"{benchmark}: {name} ({strict.edition} data), paper protocol minus strict", strict, rows)
            table.header[2:4] = "Paper protocol", "Strict"
            table.notes = ["Paired over the decisions that both protocols score, on resamples of the strict groups."]
            yield table


def compare_folders(a: Path, b: Path) -> FolderComparison:
    """Subtract each method of B from the same one of A. Where they share none, subtract each from each."""
    first, second = ([task for task in read_results(folder).tasks if task.methods_run] for folder in (a, b))
    result = FolderComparison([], [], [f"A is {a}, and B is {b}. Holm corrects p and the intervals over the slices."])
    for task in first:
        other = next((each for each in second if is_same_decision(task, each)), None)
        if other is None:
            result.notes.append(f"Only in A: {title_of(task)}.")
            continue
        second.remove(other)
        check_same_data(task, other, f"{a} and {b} cannot be paired: {task.benchmark}: {task.name}")
        methods = _same_methods(task, other) or list(product(_names(task), _names(other)))
        rows = _differences(task, other, methods, _same_metrics(task, other))
        if not rows:
            result.notes.append(f"No metric in common: {title_of(task)}.")
        if {each.id: each.fold for each in task.decisions} != {each.id: each.fold for each in other.decisions}:
            result.notes.append(f"The folds differ, which adds noise: {title_of(task)}.")
        result.differences += rows
        for metric in dict.fromkeys(row.metric for row in rows):
            result.tables.append(_table(title_of(task), task, [row for row in rows if row.metric == metric]))
    result.notes += [f"Only in B: {title_of(task)}." for task in second]
    if not result.differences:
        found = " ".join(result.notes[1:])
        raise TabAgentError(f"{a} and {b} cannot be paired: they share no decision with a metric in common. {found}")
    return result


def is_same_decision(a: TaskResult, b: TaskResult) -> bool:
    """Match two tasks. A user's set is named after its folder, so the same data may come under two names."""
    same_set = a.benchmark == b.benchmark or a.data_sha256 == b.data_sha256 != ""
    return same_set and (a.study, a.name, a.protocol) == (b.study, b.name, b.protocol)


def check_same_data(a: TaskResult, b: TaskResult, place: str) -> None:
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
    """Subtract over the decisions that both runs have, with the groups and the bootstrap settings of `b`."""
    if not (b.kind and methods and metrics):
        return []
    pairs, slices_of_a = [], slices(a.decisions)
    for name, decisions in slices(b.decisions).items():
        by_id = {decision.id: decision for decision in slices_of_a.get(name, ())}
        if in_b := [decision for decision in decisions if decision.id in by_id]:
            in_a = [by_id[decision.id].model_copy(update={"group": decision.group}) for decision in in_b]
            of_a, of_b = estimate(a.model_copy(update={"bootstrap": b.bootstrap}), in_a), estimate(b, in_b)
            for (method, against), metric in product(methods, metrics):
                if (method, metric) in of_a and (against, metric) in of_b:
                    pairs.append(Pair(name, method, against, metric, of_a[method, metric], of_b[against, metric]))
    return differences(b, pairs)


def _table(title: str, task: TaskResult, of_one_metric: list[Difference]) -> Table:
    metric = of_one_metric[0].metric
    header = ["Slice", "Method", "A", "B", "Difference [95%]", "p", "Verdict"]
    table = Table(f"{title}: {metric_title(task, metric)}", header, range(2, 6))
    for slice_name, rows in groupby(of_one_metric, key=lambda row: row.slice):
        table.sections.append(
            [
                [
                    "" if number else slice_name,
                    row.method if row.method == row.against else f"{row.method} - {row.against}",
                    written(metric, row.a),
                    written(metric, row.b),
                    written(f"{metric}_delta", row.interval, row.ci_level),
                    f"{row.p_holm:.4f}",
                    row.verdict if row.verdict in ("above", "below") else "unclear",  # Fits 80 columns.
                ]
                for number, row in enumerate(rows)
            ]
        )
    return table
