"""Results written by hand, as a run would have stored them."""

import csv
import subprocess

from tabagent_cli.evaluation.results import DecisionResult, Measurement, MethodRun, Results, TaskResult
from tabagent_cli.evaluation.statistics import BootstrapSettings

GROUPS = 20
APPS = ("amazon", "gmail", "phone", "simple_note", "spotify")
SKILLS = {"benchmark": "skillsbench", "name": "skill-selection"}
SHORTLISTING = {"benchmark": "appworld", "name": "tool-shortlisting"}


def around(percent, spread=5):
    """A value for each group, with exactly this mean."""
    return [(percent + spread * (-1) ** number) / 100 for number in range(GROUPS)]


def task(values, slices=(None,), metrics=("p_at_r",), not_run=(), caveats=None, **fields):
    """`values` has each method's value by group: one list for every slice, or a list by slice."""
    decisions = [
        DecisionResult(
            id=f"{name}/{number}",
            group=f"{name}/{number}",
            slice=name,
            fold=number % 5,
            scores={
                method: dict.fromkeys(metrics, (own[name] if isinstance(own, dict) else own)[number])
                for method, own in values.items()
            },
        )
        for name in slices
        for number in range(GROUPS)
    ]
    methods = [MethodRun(name=name, model=f"{name} model", caveat=(caveats or {}).get(name, "")) for name in values]
    methods += [MethodRun(name=name, not_run="add --neural") for name in not_run]
    usual = {**SKILLS, "edition": "paper", "protocol": "strict", "kind": "ranking", "reason": "", "data_sha256": "abc"}
    bootstrap = BootstrapSettings(resamples=400)
    return TaskResult(
        **usual | fields, metrics=list(metrics), methods=methods, bootstrap=bootstrap, decisions=decisions
    )


def measurement(study, metric, value, interval=(None, None), **fields):
    usual = {"benchmark": "appworld", "decision": "tool-shortlisting", "edition": "paper", "slice": "all"}
    figures = {"value": value, "ci_low": interval[0], "ci_high": interval[1]}
    return Measurement(**usual | {"method": "tabagent-paper"} | fields, study=study, metric=metric, **figures)


def results(*records, notes=()):
    return Results(
        tasks=[each for each in records if isinstance(each, TaskResult)],
        measurements=[each for each in records if isinstance(each, Measurement)],
        notes=list(notes),
        configs=[],
        versions={},
        started="2026-01-01T00:00:00+00:00",
        seconds=1,
    )


def rows(path, **wanted):
    with path.open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def row(path, **wanted):
    (only,) = rows(path, **wanted)
    return only


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def compiled(folder, body, options="", width="5.5in"):
    """Compile a document with this body, and give pdfLaTeX's log."""
    packages = rf"\usepackage[textwidth={width}]{{geometry}}\usepackage{{array,booktabs}}"
    source = folder / "own.tex"
    source.write_text(rf"\documentclass[{options}]{{article}}{packages}\begin{{document}}{body}\end{{document}}")
    return compiled_file(source, folder)


def compiled_file(source, folder):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", source]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    return done.stdout
