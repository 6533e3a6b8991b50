"""An experiment together with its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabagent_cli.benchmarks import Benchmark, Report, Source, Task
from tabagent_cli.decisions import read_set
from tabagent_cli.decisions.storage import DECISIONS
from tabagent_cli.errors import TabAgentError, suggestion
from tabagent_cli.evaluation.config import ALL, DecisionSettings, Experiment, config_paths, read_experiment
from tabagent_cli.schema.card_files import read_card

GIVEN_CARD = (
    "tabagent read the given card in every fold. If that card was discovered on this set, the score is optimistic;"
    " --method tabagent-discovered discovers one inside each fold."
)


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    benchmark: Benchmark
    place: Path
    """The file to name in an error."""
    one_of_many: bool = False
    """Whether a failure is recorded, so that the other jobs go on, and not raised."""
    failure: str = ""
    """Why the data could not be loaded."""

    def as_failure(self, error: Exception) -> str:
        if not self.one_of_many:
            raise error
        return describe_failure(error)


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, TabAgentError) else f"{type(error).__name__}: {error}"


def benchmark_jobs(
    name: str,
    overrides: Sequence[str] = (),
    methods: Sequence[str] = (),
    decisions: Sequence[str] = (),
    report: Report = lambda *_: None,
    **switches: Any,
) -> list[Job]:
    """`switches` are top-level keys of the configs, such as `edition`. One that is off leaves the config's own."""
    chosen = {key: value for key, value in switches.items() if value}
    experiments = {
        path: read_experiment(path, overrides).with_methods(methods).model_copy(update=chosen)
        for path in config_paths(name)
    }
    if decisions:
        experiments = _with_only(decisions, experiments)
    return [_loaded(experiment, path, name == ALL, report) for path, experiment in experiments.items()]


def own_set_job(
    folder: Path,
    settings: DecisionSettings,
    overrides: Sequence[str] = (),
    methods: Sequence[str] = (),
    card: Path | None = None,
) -> Job:
    experiment = Experiment(benchmark=folder.resolve().name, **settings.given).overridden(overrides)
    decision_set = read_set(folder, experiment.kind)
    task = Task(decision_set.kind.value, decision_set, differs_from_paper="your own data")
    if card:
        experiment = experiment.model_copy(update={"card": read_card(card, decision_set)})
    benchmark = Benchmark("own", [task], notes=[GIVEN_CARD] if card else [])
    return Job(experiment.with_methods(methods), benchmark, folder / DECISIONS)


def _loaded(experiment: Experiment, path: Path, one_of_many: bool, report: Report) -> Job:
    empty = Job(experiment, Benchmark(experiment.edition or "no", []), path, one_of_many)
    try:
        report(f"Loading {experiment.benchmark}", 0, None)
        benchmark = Source(experiment.benchmark, experiment.data, path).load(experiment.edition, report)
        known = [*(task.name for task in benchmark.tasks), *benchmark.missing]
        for name in experiment.decisions:
            if name not in known:
                raise TabAgentError(f"{path}: decisions: unknown decision {name!r}{suggestion(name, known)}")
    except Exception as error:
        return Job(experiment, empty.benchmark, path, one_of_many, empty.as_failure(error))
    return Job(experiment, benchmark, path, one_of_many)


def _with_only(names: Sequence[str], experiments: dict[Path, Experiment]) -> dict[Path, Experiment]:
    """A config that lists no decisions stands for any; one that lists none of these is left out."""
    listed = {path: each.decisions or dict.fromkeys(names, DecisionSettings()) for path, each in experiments.items()}
    known = [name for decisions in listed.values() for name in decisions]
    for name in names:
        if name not in known:
            raise TabAgentError(f"--decision: unknown decision {name!r}{suggestion(name, known)}")
    return {
        path: experiment.model_copy(update={"decisions": kept})
        for path, experiment in experiments.items()
        if (kept := {name: settings for name, settings in listed[path].items() if name in names})
    }
