"""Build a decision set from a stream of runs. Decisions wait on disk until their groups and the catalog are known."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import orjson

from tabagent_cli.base.masking import mask
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, write_set_lines
from tabagent_cli.extraction.choices import (
    ARGUMENT,
    NEXT_TOOL,
    STEP,
    TASK_TOOLS,
    TOOL_DECISIONS,
    Choice,
    allowed_values,
    chooser,
    hidden,
    next_query,
    stored,
)
from tabagent_cli.extraction.grouping import Grouper, as_compared
from tabagent_cli.extraction.selection import NO_OUTCOME, DigestedRun, RunSelector
from tabagent_cli.traces import Event, Run, UserText
from tabagent_cli.traces.context import GAP, TEXT_LENGTH, shortened

IN_MEMORY_BYTES = 16 * 2**20
FEWEST_RUNS_WITH_PREAMBLE = 20
EXAMPLES = "examples that every prompt repeats"
_NAMES_SHOWN = 5


@dataclass
class Built:
    """A finished set. Its lines can be read once."""

    candidates: list[Candidate]
    lines: Iterator[bytes]
    decisions: int
    groups: int
    masked: bool
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    decision: str | None = None
    """As `--decision` names it. A table has none."""

    def write(self, folder: Path) -> None:
        write_set_lines(self.candidates, self.lines, folder, self.masked, decision=self.decision)

    def decision_set(self) -> DecisionSet:
        decisions = [Decision.model_validate(orjson.loads(line)) for line in self.lines]
        return replace(DecisionSet.build(self.candidates, decisions), masked=self.masked, decision=self.decision)


class _Preamble:
    """Finds what all runs open with: instructions or worked examples that the prompt holds as a user's messages.

    They are no requests, so runs are grouped by what follows them, and the examples' answers are no decisions.
    """

    def __init__(self, masked: bool) -> None:
        self.grouper = Grouper()
        self.runs = 0
        self._masked = masked
        self._said: list[str] = []
        self._choices: list[Any] = []
        self._waiting: list[tuple[str | None, list[str]]] = []
        """The first runs are grouped late, since few runs may share more than the preamble."""

    def add(self, task: str | None, events: Sequence[Event], choices: Sequence[Choice]) -> None:
        self.runs += 1
        if self.runs > 1 and not self._said:
            return
        said = {at: event.text for at, event in enumerate(events) if isinstance(event, UserText)}
        texts, last = list(said.values()), max(said, default=0)
        made = [(choice.context.get("last_user"), choice.chosen) for choice in choices if choice.event < last]
        self._said = _shared_start(self._said, texts[:-1]) if self.runs > 1 else texts[:-1]
        self._choices = _shared_start(self._choices, made) if self.runs > 1 else made
        self._waiting.append((task, texts))
        while self.is_found and self._waiting:
            task, texts = self._waiting.pop(0)
            self.grouper.add(task, [shortened(text, self._masked) for text in texts[len(self._said) :]])

    @property
    def is_found(self) -> bool:
        return bool(self._said) and self.runs >= FEWEST_RUNS_WITH_PREAMBLE

    @property
    def examples(self) -> int:
        """How many of each run's first choices are the same examples."""
        return len(self._choices) if self.is_found else 0


def _shared_start(one: list[Any], other: list[Any]) -> list[Any]:
    return [entry for entry, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


class SetBuilder:
    """`add` the runs, `correct` them if there are corrections, `build` the set, and `close`."""

    def __init__(self, decision: str, selector: RunSelector) -> None:
        self._decision, self._selector, self._masked = decision, selector, selector.options.masked
        self._choices_of = chooser(decision, self._masked)
        self._given = selector.catalog if decision in TOOL_DECISIONS else None
        self._grouper, self._preamble = Grouper(), _Preamble(self._masked)
        self._logged: dict[str, Candidate] = {}
        self._offers: dict[frozenset[str], int] = {frozenset(): 0}
        self._last_catalog: Sequence[Candidate] | None = None
        self._last_names: frozenset[str] = frozenset()
        self._clashes: set[str] = set()
        self._unjudged_format: list[str | None] = []
        """For each run that gave decisions: its format, if it has no outcome."""
        self._tasks: list[str | None] = []
        self._skipped: Counter[str] = Counter()
        self._notes: list[str] = []
        self._cut_requests = 0
        self._start_spool()

    @property
    def decisions(self) -> int:
        return len(self._run_of_decision)

    def add(self, run: Run) -> str | None:
        """Take a run's choices, and return the `run` that its decisions have, if it gave any."""
        made = run.choices if isinstance(run, DigestedRun) else self._choices_of(run)
        choices = [choice for choice in made if choice.event >= run.repeated]
        if reasons := [choice.skipped_as for choice in choices if choice.skipped_as]:
            self._skipped.update(reasons)
            choices = [choice for choice in choices if not choice.skipped_as]
            if not choices:
                return None
        if not choices:
            kind, is_named, _ = self._decision.partition(":")
            self._skipped[f"runs without that {kind}" if is_named else "runs with no tool call"] += 1
            return None
        request = choices[0].context["request"]
        if request != run.request:  # Runs are grouped by the user's own words, without a template around them.
            request = shortened(run.request, self._masked)
        self._cut_requests += len(run.request) > TEXT_LENGTH and GAP in request
        later = [event.text for event in run.events if isinstance(event, UserText) and event.text != run.request]
        later[:1] = [shortened(text, self._masked) for text in later[:1] if len(request) < 100]
        task = hidden(run.task) if run.task and self._masked else run.task
        number = self._add_run(task, [request, *later], run.format if run.succeeded is None else None)
        if self._decision != TASK_TOOLS:  # Its context is the first message alone.
            self._preamble.add(task, run.events, choices)
        place = run.id.rpartition("/")[2]
        place = mask(place) if self._masked else place
        name = f"{number:07}"
        for step, (context, history, chosen, offered, usage, _, _) in enumerate(choices):
            line: dict[str, Any] = {
                "id": f"{name}/{step:04}",
                "run": name,
                "context": context,
                "chosen": chosen,
                "place": place,
            }
            if history:
                line["history"] = history
            if usage:
                line["usage"] = usage
            self._write(line, number, 0 if self._given else self._offer(offered, chosen))
        return name

    def known_labels(self) -> dict[str, str]:
        """Give the names of all that was chosen or is on offer, by the form in which they are compared."""
        given = [tool.id for tool in self._selector.catalog or ()]
        return {as_compared(name): name for name in (*self._selector.tools, *given, *self._logged, *self._chosen)}

    def correct(self, corrections: Mapping[str, tuple[Sequence[str], str]], notes: Sequence[str]) -> None:
        """Put the right answer, and its place, in for the first choice after each of these requests.

        The choices that followed a wrong one are left out. A request that is not in the logs becomes a decision.
        """
        by_key = {as_compared(request): request for request in corrections}
        unmatched, changed, wrong_run = dict.fromkeys(corrections), 0, None
        offers, lines = (
            list(self._offers),
            zip(self._spool, self._run_of_decision, self._offer_of_decision, strict=True),
        )
        with self._spool as logged:
            logged.seek(0)
            self._start_spool()
            turn = None
            for written, run, offer in lines:
                line = orjson.loads(written)
                said = line["context"].get("last_user") or line["context"]["request"]
                opens_turn, turn = turn != (run, said), (run, said)
                if opens_turn and (request := by_key.get(as_compared(said))) and not self._is_unjudged(run):
                    unmatched.pop(request, None)
                    answers, place = corrections[request]
                    is_right = set(line["chosen"]) == set(answers) or (
                        self._decision == NEXT_TOOL and line["chosen"][0] in answers
                    )
                    if not is_right:
                        line["chosen"], line["corrected"], changed, wrong_run = answers, place, changed + 1, run
                        names = offers[offer].union(answers) if offer else frozenset()
                        offer = self._offers.setdefault(names, len(self._offers))
                elif run == wrong_run:
                    self._skipped["choices that followed a corrected one"] += 1
                    continue
                self._write(line, run, offer)
        for request in unmatched:
            number, (answers, place) = self._add_run(None, [request], None), corrections[request]
            self._preamble.grouper.add(None, [request])
            context = next_query(self._decision, [UserText(request)], masked=False).context
            self._write({"id": f"{number:07}/0000", "context": context, "chosen": answers, "place": place}, number, 0)
        self._notes.append(
            f"Corrections: {len(corrections):,} in the table. Logged choices that they replaced: {changed:,}."
            f" Requests that were not in the logs and were added: {len(unmatched):,}."
        )
        self._notes += notes

    def build(self) -> Built:
        described = self._described()
        seen = (
            self._chosen if described or self._decision not in TOOL_DECISIONS else self._chosen | self._selector.tools
        )
        candidates = [
            stored(described.get(name) or Candidate(id=name), self._masked) for name in sorted(described.keys() | seen)
        ]
        grouper = self._preamble.grouper if self._preamble.is_found else self._grouper
        groups = [None if self._is_unjudged(run) else name for run, name in enumerate(grouper.names())]
        self._skipped[NO_OUTCOME] = groups.count(None)
        group_of_decision: list[str | None] = []
        for run, decisions in groupby(self._run_of_decision):
            count = len(list(decisions))
            examples = min(count, self._preamble.examples) if groups[run] and run < self._preamble.runs else 0
            group_of_decision += [None] * examples + [groups[run]] * (count - examples)
            self._skipped[EXAMPLES] += examples
        return Built(
            candidates,
            self._lines(group_of_decision, len(candidates)),
            decisions=len(group_of_decision) - group_of_decision.count(None),
            groups=len(set(group_of_decision) - {None}),
            masked=self._masked,
            skipped=self._skipped,
            notes=[*self._notes, *grouper.notes, *self._catalog_notes(described), *cut_notes(self._cut_requests)],
            decision=self._decision,
        )

    def close(self) -> None:
        self._spool.close()

    def _start_spool(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, buffering=2**20)  # noqa: SIM115 (closed by `close`)
        self._offer_of_decision, self._run_of_decision = array("I"), array("I")
        self._chosen: set[str] = set()

    def _add_run(self, task: str | None, said: Sequence[str], unjudged_format: str | None) -> int:
        self._grouper.add(task, said)
        self._tasks.append(task)
        self._unjudged_format.append(unjudged_format)
        return len(self._tasks) - 1

    def _write(self, line: dict[str, Any], run: int, offer: int) -> None:
        self._spool.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        # A head's answer, a corrected choice and a call in a run that was not kept stand only in the history.
        self._chosen.update(line["chosen"], line.get("history", ()))
        self._run_of_decision.append(run)
        self._offer_of_decision.append(offer)

    def _is_unjudged(self, run: int) -> bool:
        """Tell whether a run has no outcome although others of its format have one."""
        return self._unjudged_format[run] in self._selector.judged_formats

    def _offer(self, offered: Sequence[Candidate] | None, chosen: Sequence[str]) -> int:
        """Give the number of this list of tools on offer. A tool that was called was on offer, listed or not."""
        if not offered:
            return 0
        if offered is not self._last_catalog:
            self._last_catalog, self._last_names = offered, frozenset(tool.id for tool in offered)
            for tool in offered:
                if not (earlier := self._logged.get(tool.id)) or tool.description:
                    self._logged[tool.id] = tool
                if earlier and earlier.description and tool.description not in ("", earlier.description):
                    self._clashes.add(tool.id)
        names = self._last_names if self._last_names.issuperset(chosen) else self._last_names.union(chosen)
        return self._offers.setdefault(names, len(self._offers))

    def _described(self) -> dict[str, Candidate]:
        """Give the candidates that the user or the logs define."""
        given = {tool.id: tool for tool in self._selector.catalog or ()}
        if self._decision in TOOL_DECISIONS:
            return given or self._selector.logs.loose_tools | self._logged
        if self._decision.startswith(STEP):
            return {}
        # The catalog may define the tool whose argument this is, or the tools or skills that its values name.
        labels = self.known_labels()
        values = (labels.get(as_compared(value), value) for value in allowed_values(self._decision, given.values()))
        described = self._logged | {value: Candidate(id=value) for value in values}
        return described | given if self._chosen & given.keys() else described

    def _catalog_notes(self, described: Mapping[str, Candidate]) -> Iterator[str]:
        if self._clashes and not self._given:
            yield f"Tools that the logs define in several ways count as one, by the last {_listed(self._clashes)}."
        if self._decision.startswith(ARGUMENT) and self._selector.catalog and not described:
            yield "The catalog was not used: it names none of the values that were chosen."
        if self._decision in TOOL_DECISIONS and (bare := self._chosen - described.keys()):
            yield (
                f"Called but not in the catalog, and so added by name alone {_listed(bare)}."
                if described
                else "The logs list no tools, so the names called are the catalog; --catalog adds descriptions."
            )

    def _lines(self, groups: list[str | None], catalog_size: int) -> Iterator[bytes]:
        """Give the spooled lines, with the keys that are known only now put in before their closing brace.

        `groups` has the group of each decision, or None for one that is left out.
        """
        offers = [
            b',"candidates":' + orjson.dumps(sorted(names)) if 0 < len(names) < catalog_size else b""
            for names in self._offers
        ]
        self._spool.seek(0)
        about = zip(groups, self._run_of_decision, self._offer_of_decision, strict=True)
        for line, (group, run, offer) in zip(self._spool, about, strict=True):
            if group is not None:
                task = b"" if self._tasks[run] in (None, group) else b',"task":' + orjson.dumps(self._tasks[run])
                # `line[:-2]` is the line without its closing brace and its newline.
                yield b'%b,"group":%b%b%b}\n' % (line[:-2], orjson.dumps(group), task, offers[offer])


def cut_notes(count: int) -> list[str]:
    note = f"Requests longer than {TEXT_LENGTH:,} characters keep their start and their end ({count:,})."
    return [note] if count else []


def _listed(names: set[str]) -> str:
    return f"({len(names)}): " + ", ".join(sorted(names)[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
