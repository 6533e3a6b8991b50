"""Find the repeated closed-set decisions in logs, with their counts and logged usage, and a sample of each."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.extraction.builder import SetBuilder
from tabagent_cli.extraction.census import Census, Options, Summary
from tabagent_cli.extraction.choices import NEXT_TOOL, STEP, TASK_TOOLS, USAGE_FIELDS, answers_of, summed
from tabagent_cli.extraction.extract import TABLE, from_table
from tabagent_cli.extraction.grouping import as_compared
from tabagent_cli.traces import ModelStep, Run, ToolCall, Usage
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.logs import Progress

SAMPLE_SIZE = 2000
FEWEST_ANSWERS = 10
MOST_LABELS = 100
SHORT_SHARE = 0.8
MAX_STEPS = 2000


@dataclass
class Tally:
    """One decision over all runs, the failed ones too, since those were paid for as well."""

    count: int = 0
    free_text: int = 0
    labels: set[str] = field(default_factory=set)
    totals: dict[str, float] = field(default_factory=dict)
    """By the field of `Usage`, over the replies that log it."""
    replies: Counter[str] = field(default_factory=Counter)
    """How many those are."""
    sample: DecisionSet | None = None
    """The first decisions that `extract` would give, in whole runs."""

    def add(self, labels: Sequence[str], usage: Usage | None) -> None:
        self.count += 1
        self.labels.update(labels)
        for name in USAGE_FIELDS if usage else ():
            if (amount := getattr(usage, name)) is not None:
                self.totals[name] = self.totals.get(name, 0) + amount
                self.replies[name] += 1

    @property
    def is_closed(self) -> bool:
        """Whether a step's answers are short, and few enough that they recur."""
        is_short = self.count >= max(FEWEST_ANSWERS, SHORT_SHARE * (self.count + self.free_text))
        return is_short and 2 <= len(self.labels) <= min(MOST_LABELS, self.count / 2)


def survey(
    paths: Sequence[str | Path], options: Options, progress: Progress | None = None
) -> tuple[Summary, dict[str, Tally]]:
    """The tallies by the name that `extract` takes: tool choices first, then steps from the most frequent."""
    catalog = read_catalog(options.catalog) if options.catalog else None
    census = Census(paths, options)
    tallies = {NEXT_TOOL: Tally(), TASK_TOOLS: Tally()}
    builders: dict[str, SetBuilder] = {}
    with ExitStack() as cleanup:
        for run, is_kept in census.runs(progress):
            for name in _count(run, tallies):
                if name not in builders:
                    builders[name] = cleanup.enter_context(closing(SetBuilder(name, options.masked, catalog)))
                if is_kept and builders[name].decisions < SAMPLE_SIZE:
                    builders[name].add(run)
        if census.rows:
            summary, built = from_table(census, options, catalog)
            whole = built.decision_set() if built.decisions else None
            sample = whole and whole.with_decisions(whole.decisions[:: -(-built.decisions // SAMPLE_SIZE)])
            return summary, {
                TABLE: Tally(built.decisions, labels={tool.id for tool in built.candidates}, sample=sample)
            }
        found = {name: tallies[name] for name in builders if tallies[name].is_closed or not name.startswith(STEP)}
        for name, tally in found.items():
            built = builders[name].build(census)
            tally.sample = built.decision_set() if built.decisions else None
    order = sorted(found, key=lambda name: (name.startswith(STEP), -found[name].count, name))
    return census.summary(), {name: found[name] for name in order}


def _count(run: Run, tallies: dict[str, Tally]) -> set[str]:
    """Adds the run to the tallies, and returns the decisions that it shows and that may yet prove closed."""
    shown = set()
    if calls := [event for event in run.events if isinstance(event, ToolCall)]:
        shown = {NEXT_TOOL, TASK_TOOLS}
        tallies[TASK_TOOLS].add([call.name for call in calls], summed([call.usage for call in calls]))
        for call in calls:
            tallies[NEXT_TOOL].add([call.name], call.usage)
    for step in (event for event in run.events if isinstance(event, ModelStep)):
        for name, labels in answers_of(step).items():
            if name not in tallies and len(tallies) >= MAX_STEPS:
                continue
            tally = tallies.setdefault(name, Tally())
            if labels is None or len(tally.labels) > MOST_LABELS:
                tally.free_text += 1
            else:
                tally.add(list(map(as_compared, labels)), step.usage)
                shown.add(name)
    return shown
