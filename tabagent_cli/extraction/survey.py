"""Find the repeated closed-set decisions in logs, with their counts and logged usage, and a sample of each."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from tabagent_cli.base.progress import Report
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.extraction.builder import SetBuilder
from tabagent_cli.extraction.choices import (
    ARGUMENT,
    NEXT_TOOL,
    TASK_TOOLS,
    TOOL_DECISIONS,
    USAGE_FIELDS,
    allowed_values,
    answers_of,
    summed,
)
from tabagent_cli.extraction.grouping import as_compared
from tabagent_cli.extraction.selection import Options, RunSelector, Summary
from tabagent_cli.extraction.steps import StepFinder
from tabagent_cli.extraction.tables import TABLE, apply_corrections, from_table
from tabagent_cli.traces import ModelStep, Run, ToolCall, Usage, UserText

SAMPLE_SIZE = 2000
FEWEST_ANSWERS = 10
MOST_LABELS, MOST_ARGUMENT_LABELS = 100, 1000
SHORT_SHARE = 0.8
MAX_TALLIES = 2000
MOST_ARGUMENTS = 8
_DATA = re.compile(r"\d{3}|^[\W\d]*$|^[/~.]|[@*]|://|(?:\s\S+){5}")
"""An id, a number, a path, an address or a sentence, as against the name of an option."""
_NAMES_A_CHOICE = re.compile(
    r"(?i)skill|tool|agent|rout|team|intent|handoff|transfer|dispatch|model|categor|queue|department|label"
)

StepNamer = Callable[[ModelStep], str]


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
    is_declared: bool = False
    """Whether a tool's schema lists the values of this argument."""
    quoted: int = 0
    """How often an argument only repeated the user's words, as a name or a city does."""

    def add(self, labels: Sequence[str], usage: Usage | None) -> None:
        self.count += 1
        self.labels.update(labels)
        for name in USAGE_FIELDS if usage else ():
            if (amount := getattr(usage, name)) is not None:
                self.totals[name] = self.totals.get(name, 0) + amount
                self.replies[name] += 1

    @property
    def is_closed(self) -> bool:
        """Whether the answers are short, chosen rather than quoted, and few enough that they recur."""
        is_short = self.count >= max(FEWEST_ANSWERS, SHORT_SHARE * (self.count + self.free_text))
        return is_short and 2 <= len(self.labels) <= self.count / 2 and self.quoted <= SHORT_SHARE * self.count


def survey(
    paths: Sequence[str | Path], options: Options, progress: Report | None = None
) -> tuple[Summary, dict[str, Tally]]:
    """Tally the decisions by the name that `extract` takes: tool choices first, then others from the most frequent."""
    steps = StepFinder(FEWEST_ANSWERS)
    found = _survey(RunSelector(paths, options), progress, attrgetter("name"), steps)
    # Which places of a prompt vary shows only in all the logs, so logs with such steps are read a second time.
    return _survey(RunSelector(paths, options), progress, steps.name) if steps.recurring else found


def _survey(
    selector: RunSelector, progress: Report | None, name_of: StepNamer, learner: StepFinder | None = None
) -> tuple[Summary, dict[str, Tally]]:
    tallies = {NEXT_TOOL: Tally(), TASK_TOOLS: Tally()}
    builders: dict[str, SetBuilder] = {}
    with ExitStack() as cleanup:
        for run, is_kept in selector.runs(progress):
            if learner:
                _show_steps(run, learner)
            for name in _count(run, tallies, selector, name_of):
                if name not in builders:
                    builders[name] = cleanup.enter_context(closing(SetBuilder(name, selector)))
                if is_kept and builders[name].decisions < SAMPLE_SIZE:
                    builders[name].add(run)
        if selector.is_table:
            summary, built = from_table(selector)
            summary.notes, summary.skipped = built.notes, dict(Counter(summary.skipped) + built.skipped)
            whole = built.decision_set() if built.decisions else None
            sample = whole and whole.with_decisions(whole.decisions[:: -(-built.decisions // SAMPLE_SIZE)])
            labels = {candidate.id for candidate in built.candidates}
            return summary, {TABLE: Tally(built.decisions, labels=labels, sample=sample)}
        closed = (name for name in builders if name in TOOL_DECISIONS or tallies[name].is_closed)
        names = sorted(closed, key=lambda name: (name not in TOOL_DECISIONS, -tallies[name].count, name))
        rare_arguments = [name for name in names if name.startswith(ARGUMENT)][MOST_ARGUMENTS:]
        found = {name: tallies[name] for name in names if name not in rare_arguments}
        for name, tally in found.items():
            if name in TOOL_DECISIONS:
                apply_corrections(selector, builders[name])
            built = builders[name].build()
            tally.sample = built.decision_set() if built.decisions else None
    summary = selector.summary()
    if rare_arguments:
        summary.notes.append(f"Rarer choices in arguments, which were not measured: {', '.join(rare_arguments[:50])}.")
    return summary, found


def _show_steps(run: Run, learner: StepFinder) -> None:
    """Show the learner those prompts of a run that got only short answers."""
    steps = [event for event in run.events[run.repeated :] if isinstance(event, ModelStep) and event.prompt]
    talkative = {step.prompt for step in steps if not any(answers_of(step).values())}
    for step in steps:
        if step.prompt not in talkative:
            learner.add(step)


def _count(run: Run, tallies: dict[str, Tally], selector: RunSelector, name_of: StepNamer) -> set[str]:
    """Add a run to the tallies, and return the decisions that it shows and that may yet prove closed."""
    shown = set()
    events = [event for event in run.events[run.repeated :] if isinstance(event, ModelStep | ToolCall)]
    if calls := [event for event in events if isinstance(event, ToolCall)]:
        shown = {NEXT_TOOL, TASK_TOOLS}
        tallies[TASK_TOOLS].add([call.name for call in calls], summed([call.usage for call in calls]))
        for call in calls:
            tallies[NEXT_TOOL].add([call.name], call.usage)
    said = " ".join(event.text for event in run.events if isinstance(event, UserText)).casefold() if calls else ""
    for event in (event for event in events if not event.by_head):
        answers = answers_of(replace(event, name=name_of(event)) if isinstance(event, ModelStep) else event)
        for name, labels in answers.items():
            if name not in tallies:
                if len(tallies) >= MAX_TALLIES:
                    continue
                tools = [*(getattr(event, "offered", None) or run.catalog or ()), *(selector.catalog or ())]
                tallies[name] = Tally(is_declared=bool(allowed_values(name, tools)))
            tally, is_step = tallies[name], isinstance(event, ModelStep)
            if labels is None or not (is_step or tally.is_declared or _may_be_chosen(name, answers, event)):
                tally.free_text += 1
            elif len(tally.labels) > (MOST_LABELS if is_step else MOST_ARGUMENT_LABELS):
                tally.free_text += tally.count  # With this many labels it can never be closed.
            else:
                tally.add(list(map(as_compared, labels)), event.usage)
                is_open = not (is_step or tally.is_declared or _NAMES_A_CHOICE.search(name))
                tally.quoted += is_open and labels[0].casefold() in said
                shown.add(name)
    return shown


def _may_be_chosen(name: str, answers: dict[str, list[str] | None], call: ModelStep | ToolCall) -> bool:
    """Tell a choice from data in an argument whose values no schema lists.

    Either its name or its tool's says that it is one, or it is the call's only short value.
    """
    argument = name.removeprefix(f"{ARGUMENT}{call.name}.")
    if _NAMES_A_CHOICE.search(argument):
        return True
    short = {other: labels for other, labels in answers.items() if labels and not any(map(_DATA.search, labels))}
    if name not in short or "." in argument or argument.lower().endswith("id"):
        return False
    return len(short) == 1 or bool(_NAMES_A_CHOICE.search(call.name))
