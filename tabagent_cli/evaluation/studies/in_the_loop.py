"""Does the agent still finish its tasks with the head in place of the LLM? The live runs are the user's."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_json_lines, validate
from tabagent_cli.benchmarks.appworld.download import Folder
from tabagent_cli.benchmarks.appworld.world import experiments_in
from tabagent_cli.benchmarks.records import Record
from tabagent_cli.evaluation.results import Measurement
from tabagent_cli.evaluation.statistics import BootstrapSettings, Estimate, bootstrap_statistics, percentages
from tabagent_cli.evaluation.studies.study import DATASET, Findings, Study, with_value
from tabagent_cli.traces.formats.appworld import SCENARIO_LENGTH

HOW_TO_SUPPLY = (
    "needs live runs of an agent with the head and with the LLM:"
    " tabagent reproduce in-the-loop --set with_head=FOLDER --set with_llm=FOLDER"
)
OWN_RUNS = "your own live runs, not the paper's"


class _Outcome(Record):
    task: str
    success: bool
    group: str | None = None


class InTheLoop(Study):
    with_head: Folder | None = None
    with_llm: Folder | None = None
    benchmark: str = "appworld"
    decision: str = "tool-shortlisting"
    """These two only label the rows."""
    bootstrap: BootstrapSettings = BootstrapSettings()

    def standalone(self) -> Findings:
        if self.with_head and self.with_llm:
            for (method, metric), value in self._compared(self.with_head, self.with_llm).items():
                yield with_value(self._row(method, metric, OWN_RUNS), value, self.bootstrap.interval)
        elif self.with_head or self.with_llm:
            raise TabAgentError(f"in-the-loop: one of the two folders is missing; it {HOW_TO_SUPPLY}")
        else:
            yield self._row("tabagent-minus-llm", "task_success_delta", HOW_TO_SUPPLY)

    def _compared(self, *folders: Path) -> dict[tuple[str, str], Estimate | float]:
        head, llm = map(_by_task, folders)
        if not (tasks := sorted(head.keys() & llm.keys())):
            raise TabAgentError(f"{folders[0]}: has no task in common with {folders[1]}")
        ours, theirs = ([fmean(outcome.success for outcome in arm[task]) for task in tasks] for arm in (head, llm))
        # The chance that one run of each arm ends the same way.
        agreement = [one * other + (1 - one) * (1 - other) for one, other in zip(ours, theirs, strict=True)]
        groups = [head[task][0].group or llm[task][0].group or task for task in tasks]
        means = bootstrap_statistics(
            percentages({"head": ours, "llm": theirs, "same": agreement}), groups, self.bootstrap
        )
        return {
            ("tabagent", "task_success"): means["head"],
            ("llm", "task_success"): means["llm"],
            ("tabagent-minus-llm", "task_success_delta"): means["head"].minus(means["llm"]),
            ("tabagent-vs-llm", "verdict_agreement_pct"): means["same"],
            (DATASET, "n_tasks"): len(tasks),
            (DATASET, "n_tasks_unpaired"): len(head.keys() ^ llm.keys()),
        }

    def _row(self, method: str, metric: str, reason: str) -> Measurement:
        where = self.model_dump(include={"study", "benchmark", "decision"})
        return Measurement(**where, edition="own", slice="live", method=method, metric=metric, reason=reason)


def _by_task(folder: Path) -> dict[str, list[_Outcome]]:
    if not folder.is_dir():
        raise TabAgentError(f"{folder}: no such folder")
    by_task = defaultdict(list)
    for outcome in _outcomes(folder):
        by_task[outcome.task].append(outcome)
    if not by_task:
        raise TabAgentError(
            f"{folder}: there are no outcomes here: expected AppWorld experiments with evaluations/SPLIT.json,"
            " or .jsonl files with 'task' and 'success' in each line"
        )
    return by_task


def _outcomes(folder: Path) -> Iterator[_Outcome]:
    for experiment in experiments_in(folder):
        for task, success in experiment.outcomes.items():
            yield _Outcome(task=task, success=success, group=task[:SCENARIO_LENGTH])
    for path in sorted(folder.glob("*.jsonl")):
        yield from (validate(_Outcome, line, place) for place, line in read_json_lines(path))
