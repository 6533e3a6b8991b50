"""What an experiment measured: enough to make every table again, with no text and no labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import not_
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, Field

from tabagent_cli.base.errors import TabAgentError, naming
from tabagent_cli.base.folders import MANIFEST, FolderFormat
from tabagent_cli.base.reading import validate
from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.cross_validation import Measures
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.statistics import BootstrapSettings

WHOLE = "all"
"""The name of the slice that has every decision."""
SCORES = "scores.jsonl"
REPORTS = (
    *("cells.csv", "comparisons.csv", "scorecard.csv", "findings.csv", "report.md", "report.tex", "report.html"),
    *("check.xml", "check.md", "figures/published-against-ours.svg"),
    *(f"tables/comparison.{suffix}" for suffix in ("md", "tex", "csv")),
    # The prefixes leave a user's own files in these two folders alone.
    *(f"tables/{prefix}-*.{suffix}" for prefix in ("v[12]", "study") for suffix in ("md", "tex", "csv")),
    *(f"figures/{prefix}-*.{suffix}" for prefix in ("v[12]", "study", "benchmarks") for suffix in ("png", "pdf")),
)
RESULTS_FORMAT = FolderFormat("results folder", 1, (SCORES, *REPORTS))
NEURAL_IS_OFF = "neural methods take hours on a CPU; add --neural, or name one with --method"
QUOTED = "quoted from the config, not measured"
"""The reason of a measurement that only repeats a published figure."""
_KEYS = ("study", "benchmark", "protocol", "decision")


class DecisionResult(BaseModel):
    id: str
    group: str
    slice: str | None
    fold: int
    scores: dict[str, Measures]
    """By method, on a scale of 0 to 1."""
    apart: bool = False
    """From a cross-validation of its slice alone, and so no part of the slice `all`."""


class MethodRun(BaseModel):
    name: str
    model: str = ""
    seconds: float = 0.0
    not_run: str = ""
    """Why the method has no scores, and how to enable it."""
    caveat: str = ""
    """Why this method's scores cannot be compared with the paper's, even where the task's can."""
    checksums: dict[str, str] = Field(default={}, exclude_if=not_)
    """By file: the SHA-256 of its model's weights, of the user's own sources, or of its run file."""
    parameters: dict[str, Any] = Field(default={}, exclude_if=not_)
    """What `--set` gave a method of the user's own, with secrets masked."""
    source: str = Field(default="", exclude_if=not_)
    """In merged results: the run that gave these scores, as a key of `Results.sources`."""
    lacks: list[str] = Field(default=[], exclude_if=not_)
    """In merged results: the metrics of the task that only other runs measured."""


class TaskResult(BaseModel):
    benchmark: str
    edition: str
    protocol: str
    name: str
    kind: Kind | None
    """None when the task was not run."""
    reason: str
    """Why the task was not run, or else why it cannot be compared with the paper."""
    metrics: list[str]
    methods: list[MethodRun]
    bootstrap: BootstrapSettings
    data_sha256: str = ""
    unscored: int = 0
    """Decisions that were synthetic or had no right id."""
    decisions: list[DecisionResult] = []
    study: str = ""
    """Empty for a benchmark's own run."""

    @property
    def key(self) -> dict[str, str]:
        """What tells this task's stored decisions from those of all others."""
        values = self.study, self.benchmark, self.protocol, self.name
        return {key: value for key, value in zip(_KEYS, values, strict=True) if value}

    @property
    def methods_run(self) -> list[MethodRun]:
        return [method for method in self.methods if not method.not_run] if self.kind else []


class Measurement(BaseModel):
    """A study's figure that stands by itself: a time, a count, a share, a point of a curve, a fitted parameter."""

    study: str
    benchmark: str
    edition: str
    decision: str
    slice: str
    method: str
    model: str = ""
    metric: str
    value: float | None = None
    """Quality and shares are on a scale of 0 to 100. None when it was not run."""
    ci_low: float | None = None
    ci_high: float | None = None
    reason: str = ""
    """Why there is no value, or else why it cannot be compared with the paper's."""
    protocol: str = Field(default="", exclude_if=not_)
    data_sha256: str = Field(default="", exclude_if=not_)
    source: str = Field(default="", exclude_if=not_)


def joined(reasons: Iterable[str]) -> str:
    """Join reasons into one clause, in which each part stands once."""
    return "; ".join(dict.fromkeys(part for text in reasons if text for part in text.rstrip(".").split("; ")))


def departures(of_data: str, *runs: MethodRun) -> str:
    """Say how the data and each of these methods differ from the paper's."""
    return joined([of_data, *(f"{run.name}: {run.caveat}" for run in runs if run.caveat)])


class UnitCounts(BaseModel):
    total: int
    cached: int
    """Their times are those measured when they were computed, and are no part of this run's."""


class ComparisonChoice(BaseModel):
    """What the table of methods by benchmarks shows. An empty list stands for all."""

    baseline: str = ""
    methods: list[str] = []
    decisions: list[str] = []
    """Each as `BENCHMARK`, `DECISION` or `BENCHMARK/DECISION`."""
    metrics: list[str] = []
    """Empty for the first metric of each decision."""


class Source(BaseModel):
    """How one of the runs behind merged results was made."""

    started: str
    seconds: float
    versions: dict[str, str]
    configs: list[dict[str, Any]]


class Results(BaseModel):
    tasks: list[TaskResult]
    measurements: list[Measurement] = []
    notes: list[str]
    configs: list[dict[str, Any]]
    versions: dict[str, str]
    started: str
    seconds: float
    failures: list[str] = []
    """A message for each benchmark that failed or gave no result."""
    units: UnitCounts | None = Field(default=None, exclude_if=not_)
    comparison: ComparisonChoice | None = Field(default=None, exclude_if=not_)
    """Kept so that `report` makes the same table again."""
    sources: dict[str, Source] = Field(default={}, exclude_if=not_)
    """In merged results: each run, by the name of its folder."""

    @property
    def sources_by_name(self) -> dict[str, Source]:
        """The runs behind these results. Results that were never merged have one, with an empty name."""
        return self.sources or {"": Source(**self.model_dump(include=set(Source.model_fields)))}


def write_results(results: Results, reports: Mapping[str, bytes], folder: Path) -> None:
    lines = (
        orjson.dumps({**task.key, **decision.model_dump(exclude_defaults=True)}, option=orjson.OPT_APPEND_NEWLINE)
        for task in results.tasks
        for decision in task.decisions
    )
    details = results.model_dump(mode="json", exclude={"tasks": {"__all__": {"decisions"}}})
    RESULTS_FORMAT.write(folder, {SCORES: lines, **reports}, details)


def read_results(folder: Path) -> Results:
    manifest = RESULTS_FORMAT.read_manifest(folder)
    results = validate(Results, manifest, folder / MANIFEST)
    lines = defaultdict(list)
    for line in map(orjson.loads, RESULTS_FORMAT.read_file(folder, manifest, SCORES).splitlines()):
        lines[tuple(map(line.get, _KEYS))].append(line)
    for task in results.tasks:
        own = lines[tuple(map(task.key.get, _KEYS))]
        task.decisions = [validate(DecisionResult, line, folder / SCORES) for line in own]
        _check_complete(task, folder)
    return results


def _check_complete(task: TaskResult, folder: Path) -> None:
    """Check the manifest against the scores, since the manifest itself has no checksum."""
    place = f"{folder / MANIFEST}: is damaged: {task.benchmark}: {task.name}"
    if task.kind is None:
        return
    if not task.metrics:
        raise TabAgentError(f"{place}: it lists no metric")
    for metric in task.metrics:
        with naming(place):
            metric_named(metric, task.kind)
        for run in (run for run in task.methods_run if metric not in run.lacks):
            if not task.decisions or any(metric not in each.scores.get(run.name, ()) for each in task.decisions):
                raise TabAgentError(f"{place}: {SCORES} lacks the {metric} of {run.name}")
