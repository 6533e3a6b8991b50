"""Join the results of several runs on the same data and folds, so that their methods can be compared in pairs."""

from collections.abc import Sequence
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.results import (
    ComparisonChoice,
    DecisionResult,
    Measurement,
    MethodRun,
    Results,
    TaskResult,
)
from tabagent_cli.report.comparison import column_name
from tabagent_cli.report.paired import check_same_data, is_same_decision


def merge(runs: Sequence[tuple[Path, Results]]) -> tuple[Results, list[str]]:
    """Add each run to the first, whose bootstrap settings apply. Also return warnings about what was changed."""
    every = [results for _, results in runs]
    merged = Results(
        tasks=[],
        notes=list(dict.fromkeys(note for each in every for note in each.notes)),
        configs=[config for each in every for config in each.configs],
        versions=dict(sorted(set.intersection(*(set(each.versions.items()) for each in every)))),
        started=min(each.started for each in every),
        seconds=sum(each.seconds for each in every),
        failures=[failure for each in every for failure in each.failures],
    )
    if columns := _columns_in_focus(every):
        merged.comparison = ComparisonChoice(decisions=columns)
    warnings: list[str] = []
    for number, (folder, results) in enumerate(runs):
        earlier = ", ".join(str(path) for path, _ in runs[:number])
        place = f"{earlier} and {folder} cannot be merged"
        _add_sources(merged, results, folder.resolve().name)
        _add_tasks(merged, results.tasks, place, warnings)
        _add_measurements(merged, results.measurements, place, warnings)
    # A row with no method says that a study could not run on a set, which no longer holds if another run studied it.
    studied = {(task.study, task.benchmark, task.name) for task in merged.tasks}
    studied |= {_studied_set(row) for row in merged.measurements if row.method}
    merged.measurements = [row for row in merged.measurements if row.method or _studied_set(row) not in studied]
    return merged, list(dict.fromkeys(warnings))


def _add_sources(merged: Results, results: Results, folder_name: str) -> None:
    """Record the run, or the runs that it was itself merged from, and mark all that it measured with their names."""
    names = {}
    for old_name, source in results.sources_by_name.items():
        name = old_name or folder_name
        while name in merged.sources:
            name += "'"
        names[old_name], merged.sources[name] = name, source
    for run in (run for task in results.tasks for run in task.methods_run):
        run.source = names.get(run.source, "")
    for row in (row for row in results.measurements if row.value is not None):
        row.source = names.get(row.source, "")


def _add_tasks(merged: Results, tasks: list[TaskResult], place: str, warnings: list[str]) -> None:
    unmatched = dict(enumerate(merged.tasks))
    for task in tasks:
        same = [at for at, other in unmatched.items() if is_same_decision(other, task)]
        if not same:
            merged.tasks.append(task)
            continue
        at = next((at for at in same if unmatched[at].benchmark == task.benchmark), same[0])
        first = unmatched.pop(at)
        if first.methods_run and task.methods_run:
            _add_methods(first, task, f"{place}: {first.benchmark}: {first.name}", warnings)
        elif task.methods_run:
            merged.tasks[at] = task


def _add_methods(first: TaskResult, later: TaskResult, place: str, warnings: list[str]) -> None:
    """Give a task the methods of a later run. Each method keeps the metrics that it was measured on."""
    check_same_data(first, later, place)
    pairs = _in_the_same_folds(first, later, place)
    if set(first.metrics).isdisjoint(later.metrics):
        sides = (", ".join(task.metrics) for task in (first, later))
        raise TabAgentError(f"{place}: no metric is in both: {' against '.join(sides)}")

    def has_other_scores(name: str, run: MethodRun) -> bool:
        both = ((own.scores.get(name, {}), other.scores[run.name]) for own, other in pairs)
        return any(ours[metric] != theirs[metric] for ours, theirs in both for metric in ours.keys() & theirs.keys())

    methods = {run.name: run for run in first.methods}
    for run in later.methods_run:
        name = run.name
        if first.study and has_other_scores(name, run):  # Its measurements go by the method's name too.
            warnings.append(_kept_first(first.study, run.source, methods[name].source))
            continue
        while has_other_scores(name, run):
            name += f" ({run.source})"
        if name != run.name:
            warnings.append(f"{run.name} has other scores in {run.source}; they are kept as {name}.")
        if name not in methods or methods[name].not_run:
            methods[name] = run.model_copy(update={"name": name})
        for own, other in pairs:
            own.scores[name] = own.scores.get(name, {}) | other.scores[run.name]
    first.methods, first.reason = list(methods.values()), first.reason or later.reason
    first.metrics = list(dict.fromkeys([*first.metrics, *later.metrics]))
    for run in first.methods_run:
        run.lacks = [metric for metric in first.metrics if metric not in first.decisions[0].scores[run.name]]


def _in_the_same_folds(a: TaskResult, b: TaskResult, place: str) -> list[tuple[DecisionResult, DecisionResult]]:
    """Pair the decisions of two runs, which must have the same groups and folds."""
    of_b = {(each.id, each.apart): each for each in b.decisions}
    if {(each.id, each.apart) for each in a.decisions} != set(of_b):
        raise TabAgentError(f"{place}: the folds differ: only one of them cross-validates each slice apart")
    pairs = [(each, of_b[each.id, each.apart]) for each in a.decisions]
    if moved := [own.id for own, other in pairs if (own.fold, own.group) != (other.fold, other.group)]:
        raise TabAgentError(
            f"{place}: the folds differ for {len(moved)} of {len(pairs)} decisions, such as {moved[0]!r};"
            " run both with the same `folds` settings"
        )
    return pairs


def _add_measurements(merged: Results, later: list[Measurement], place: str, warnings: list[str]) -> None:
    checksums = {_studied_set(row): row.data_sha256 for row in merged.measurements if row.data_sha256}
    rows = {(*_studied_set(row), row.slice, row.method, row.metric): row for row in merged.measurements}
    for row in later:
        if row.data_sha256 not in ("", checksums.get(_studied_set(row), row.data_sha256)):
            raise TabAgentError(f"{place}: {row.benchmark}: {row.decision}: the data of the {row.study} study differs")
        key = *_studied_set(row), row.slice, row.method, row.metric
        if key not in rows or rows[key].value is None:
            rows[key] = row
        elif row.value not in (None, rows[key].value):
            warnings.append(_kept_first(row.study, row.source, rows[key].source))
    merged.measurements = list(rows.values())


def _studied_set(row: Measurement) -> tuple[str, str, str]:
    return row.study, row.benchmark, row.decision


def _kept_first(study: str, later: str, first: str) -> str:
    return f"The {study} study has other figures in {later}; those of {first} are kept."


def _columns_in_focus(runs: Sequence[Results]) -> list[str]:
    """Choose the comparison's columns. A run that shares decisions with those before it adds no column of its own.

    That keeps a stored run of every benchmark from filling the table with columns that the new method lacks.
    """
    chosen: dict[str, None] = {}
    checksums: set[str] = set()
    for results in runs:
        tasks = [task for task in results.tasks if task.methods_run and not task.study]
        if not any(column_name(task) in chosen or task.data_sha256 in checksums - {""} for task in tasks):
            chosen |= dict.fromkeys(map(column_name, tasks))
            checksums |= {task.data_sha256 for task in tasks}
    return list(chosen)
