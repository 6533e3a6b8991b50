"""Build a decision set from a stream of runs. Decisions wait on disk until their groups and the catalog are known."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

import orjson

from tabagent_cli.base.masking import mask
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, write_set_lines
from tabagent_cli.extraction.census import NO_OUTCOME, Census
from tabagent_cli.extraction.choices import STEP, Choice, chooser, hidden, stored
from tabagent_cli.extraction.grouping import Grouper
from tabagent_cli.traces import Run, UserText
from tabagent_cli.traces.context import TEXT_LENGTH, shortened

IN_MEMORY_BYTES = 16 * 2**20
GREETING_WORDS = 3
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

    def write(self, folder: Path) -> None:
        write_set_lines(self.candidates, self.lines, folder, self.masked)

    def decision_set(self) -> DecisionSet:
        return DecisionSet.build(self.candidates, [Decision.model_validate(orjson.loads(line)) for line in self.lines])


class SetBuilder:
    def __init__(self, decision: str, masked: bool, catalog: Sequence[Candidate] | None) -> None:
        self._choices_of = chooser(decision, masked)
        self._masked = masked
        self._is_step = decision.startswith(STEP)
        self._given = None if self._is_step else catalog
        self._spool = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (closed by `close`)
        self._grouper = Grouper()
        self._logged: dict[str, Candidate] = {}
        self._chosen: set[str] = set()
        self._offers: dict[tuple[str, ...], int] = {(): 0}
        self._last_catalog: Sequence[Candidate] | None = None
        self._last_names: tuple[str, ...] = ()
        self._offer_of_decision = array("I")
        self._run_of_decision = array("I")
        self._unjudged_format: list[str | None] = []
        """For each run that gave decisions: its format, if it has no outcome."""
        self._runs_without_choice = 0

    @property
    def decisions(self) -> int:
        return len(self._run_of_decision)

    def add(self, run: Run, choices: Sequence[Choice] | None = None) -> None:
        """`choices` are the run's, where another machine has made them."""
        number, place = len(self._unjudged_format), ""
        for step, (context, history, chosen, offered, usage) in enumerate(choices or self._choices_of(run)):
            if not step:
                place = run.id.rpartition("/")[2]
                place = mask(place) if self._masked else place
                task = hidden(run.task) if run.task and self._masked else run.task
                self._grouper.add(task, _opening(run, context["request"] or shortened(run.request, self._masked)))
                self._unjudged_format.append(run.format if run.succeeded is None else None)
            line: dict[str, Any] = {
                "id": f"{number:07}/{step:04}",
                "context": context,
                "chosen": chosen,
                "place": place,
            }
            if history:
                line["history"] = history
            if usage:
                line["usage"] = usage
            self._spool.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
            self._chosen.update(chosen)
            self._run_of_decision.append(number)
            self._offer_of_decision.append(0 if self._given else self._offer(offered, chosen))
        self._runs_without_choice += number == len(self._unjudged_format)

    def build(self, census: Census) -> Built:
        described = {tool.id: tool for tool in self._given} if self._given else census.logs.loose_tools | self._logged
        described = {} if self._is_step else described
        seen = self._chosen if described or self._is_step else census.tools
        candidates = [
            stored(described.get(name) or Candidate(id=name), self._masked) for name in sorted(described.keys() | seen)
        ]
        names = self._grouper.names()
        groups = [
            None if format in census.judged_formats else name
            for name, format in zip(names, self._unjudged_format, strict=True)
        ]
        built = Built(
            candidates,
            self._lines(groups, len(candidates)),
            decisions=sum(groups[run] is not None for run in self._run_of_decision),
            groups=len(set(groups) - {None}),
            masked=self._masked,
        )
        built.skipped[NO_OUTCOME] = groups.count(None)
        built.skipped["runs without that step" if self._is_step else "runs with no tool call"] = (
            self._runs_without_choice
        )
        built.notes += self._grouper.notes()
        if not self._is_step and (bare := sorted(self._chosen - described.keys())):
            shown = ", ".join(bare[:_NAMES_SHOWN]) + (", …" if len(bare) > _NAMES_SHOWN else "")
            built.notes.append(
                f"Called but not in the catalog, and so added by name alone ({len(bare)}): {shown}."
                if described
                else "The logs list no tools, so the names called are the catalog; --catalog adds descriptions."
            )
        return built

    def close(self) -> None:
        self._spool.close()

    def _offer(self, offered: Sequence[Candidate] | None, chosen: Sequence[str]) -> int:
        """The number of this list of tools on offer. A tool that was called was on offer, listed or not."""
        if not offered:
            return 0
        if offered is not self._last_catalog:
            self._last_catalog, self._last_names = offered, tuple(sorted(set(map(attrgetter("id"), offered))))
            if self._last_names not in self._offers:
                self._logged.update(
                    (tool.id, tool) for tool in offered if tool.description or tool.id not in self._logged
                )
        names = self._last_names
        if not all(map(names.__contains__, chosen)):
            names = tuple(sorted({*names, *chosen}))
        return self._offers.setdefault(names, len(self._offers))

    def _lines(self, groups: list[str | None], catalog_size: int) -> Iterator[bytes]:
        offers = [
            b',"candidates":' + orjson.dumps(names) if 0 < len(names) < catalog_size else b"" for names in self._offers
        ]
        self._spool.seek(0)
        for line, run, offer in zip(self._spool, self._run_of_decision, self._offer_of_decision, strict=True):
            if (group := groups[run]) is not None:
                yield b'%b,"group":%b%b}\n' % (line[:-2], orjson.dumps(group), offers[offer])


def _opening(run: Run, request: str) -> str:
    """The words that tell one task from another. After a bare greeting, those are in the user's next message."""
    if len(request.split(maxsplit=GREETING_WORDS)) > GREETING_WORDS:
        return request
    later = (event.text for event in run.events if isinstance(event, UserText) and event.text != run.request)
    return f"{request} {next(later, '')[:TEXT_LENGTH]}"
