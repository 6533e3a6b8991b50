"""Lay jobs out as units, and record what cannot be run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tabagent_cli.evaluation.draft import Draft, TaskDraft
from tabagent_cli.evaluation.jobs import Job
from tabagent_cli.evaluation.plan import Plan, methods_to_list
from tabagent_cli.evaluation.results import MethodRun, TaskResult
from tabagent_cli.evaluation.units import Unit


@dataclass
class Work:
    """All of it is laid out before anything is fitted, so that a mistake shows at once."""

    draft: Draft = field(default_factory=Draft)
    units: dict[str, Unit] = field(default_factory=dict)
    """By key. Two protocols often differ for only some methods, and the others then run once."""

    def describe(self, job: Job) -> None:
        self.draft.notes += [f"{job.experiment.benchmark}: {note}" for note in job.benchmark.notes]
        self.draft.configs.append(job.experiment.model_dump(mode="json"))


def work_of(jobs: Sequence[Job]) -> Work:
    work = Work()
    for job in jobs:
        work.describe(job)
        work.draft.benchmarks.append(job.experiment.benchmark)
        wanted, tasks = job.experiment.decisions, work.draft.tasks
        if job.failure:
            tasks += [_not_run(job, name, "strict", failure=job.failure) for name in wanted or [""]]
        for name, reason in job.benchmark.missing.items():
            if name in wanted or not wanted:
                tasks.append(_not_run(job, name, "strict", reason))
        for task in job.benchmark.tasks:
            if task.name in wanted or not wanted:
                try:
                    tasks.append(Plan(job, task).draft(work.units))
                except Exception as error:
                    tasks.append(_not_run(job, task.name, task.protocol, failure=job.as_failure(error)))
    return work


def _not_run(job: Job, decision: str, protocol: str, reason: str = "", failure: str = "") -> TaskDraft:
    choices = job.experiment.choices(decision, job.benchmark.edition, protocol)
    task = TaskResult(
        benchmark=job.experiment.benchmark,
        edition=job.benchmark.edition,
        protocol=protocol,
        name=decision,
        kind=None,
        reason=reason or f"failed: {failure}",
        metrics=list(choices.metrics),
        methods=[MethodRun(name=name) for name in methods_to_list(job.experiment, choices, None)],
        bootstrap=job.experiment.bootstrap,
    )
    return TaskDraft(task=task, failure=failure)
