"""BPO: tool shortlisting for a recruiting-analytics agent, and the format of test suites that it shares with OAK."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tabagent_cli.base.reading import read_text
from tabagent_cli.benchmarks import Benchmark, Files, PinnedOptions, Task, shipped_pins
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind

PINS = shipped_pins("bpo")
REWORDINGS = (("task_11", "task_12"), ("task_28", "task_41"))
OTHER_LABELS = "not the paper's data: its agent's runs are not public, so the labels are the expected calls"

_LISTED_TOOL = re.compile(r"^- `((?:candidate_source|skills)_\w+)` - (.+)$", re.MULTILINE)

Options = PinnedOptions


def load(options: Options, files: Files) -> Benchmark:
    cases = read_cases(files.some("*.json").values())
    # The README has the core tools, some of which no task expects. The others are known only from the labels.
    listed = dict(_LISTED_TOOL.findall(read_text(files.one("*/README.md"))))
    names = {*listed, *(tool for _, case in cases for tool in case.tools)}
    catalog = [
        Candidate(id=name, description=f"{name.replace('_', ' ')}. {listed.get(name, '')}".strip()) for name in names
    ]
    return shortlisting(files.edition, cases, catalog, REWORDINGS)


class _Call(Record):
    name: str


class _Expected(Record):
    tool_calls: tuple[_Call, ...] = ()


class Case(Record):
    """A question and the calls that it expects. `description` and `difficulty` stay unread, as they give those away."""

    name: str
    intent: str
    expected_output: _Expected

    @property
    def tools(self) -> list[str]:
        return [call.name for call in self.expected_output.tool_calls]


class _Suite(Record):
    test_cases: list[Case]


def read_cases(paths: Iterable[Path]) -> list[tuple[Path, Case]]:
    return [(path, case) for path in paths for suite in read_as(list[_Suite], path) for case in suite.test_cases]


def shortlisting(
    edition: str,
    cases: Sequence[tuple[Path, Case]],
    catalog: Iterable[Candidate],
    rewordings: Iterable[Sequence[str]],
    tool_id: Callable[[str], str] = str,
) -> Benchmark:
    """Make a decision of each case. `rewordings` are the cases that ask the same thing, and so must share a fold."""
    group_of = {name: names[0] for names in rewordings for name in names}
    labelled = [(path, case) for path, case in cases if case.tools]
    decisions = [
        Decision(
            id=case.name,
            group=group_of.get(case.name, case.name),
            context={"request": case.intent},
            chosen=tuple(map(tool_id, case.tools)),
        )
        for _, case in labelled
    ]
    tools = DecisionSet.build(catalog, decisions, Kind.RANKING, [f"{path}: {case.name}" for path, case in labelled])
    note = f"{len(cases)} tasks and {len(tools.ids)} tools; {len(cases) - len(labelled)} left out that expect no call."
    return Benchmark(edition, [Task("tool-shortlisting", tools, differs_from_paper=OTHER_LABELS)], notes=[note])
