"""Swap a new head into a live head's folder, if recent decisions show it to be no worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import current_file
from tabagent_cli.base.progress import Report
from tabagent_cli.base.tables import Table
from tabagent_cli.decisions import DECISIONS, Candidate, Decision, DecisionSet, Kind, read_set
from tabagent_cli.evaluation.statistics import Interval
from tabagent_cli.extraction import NEXT_TOOL, TASK_TOOLS, Options, extract_set
from tabagent_cli.filtering.replay import interval_of, ratios, trained_groups
from tabagent_cli.head.head import Head, load_head
from tabagent_cli.head.storage import DECIDING_FILES, HEAD_FORMAT, MODEL_CARD, version_of

MIN_GROUPS = 20
_TITLES = {
    "first_choice": "First choice right, or its reward",
    "shortlist_whole": "Answers that hold every needed id",
    "wrong_undeferred": "First choice wrong, of those not deferred",
    "answered": "Decisions not deferred",
}


@dataclass
class Comparison:
    decisions: int = 0
    groups: int = 0
    trained_groups: int = 0
    """Left out, because one of the heads was trained on them."""
    measures: dict[str, dict[str, Interval]] = field(default_factory=dict)
    objections: list[str] = field(default_factory=list)

    def table(self) -> Table:
        rows = [[_TITLES[name], *map(str, figures.values())] for name, figures in self.measures.items()]
        title = f"{self.decisions:,} decisions in {self.groups:,} groups. Percent, with 95% intervals"
        return Table(title, ["", "live", "new", "difference"], range(1, 4), [rows])


class Promotion:
    """A new head and a live one, as they were when it was made."""

    def __init__(self, new: Path, live: Path, compares: bool) -> None:
        """Unless it `compares`, the live head may be damaged, which is one reason to roll back."""
        if new.resolve() == live.resolve():
            raise TabAgentError(f"{new}: is the live head itself; train the new one into another folder")
        self._manifests = {folder: HEAD_FORMAT.read_manifest(folder) for folder in (live, new)}
        self._new_files, self.new = _files_of(new), load_head(new)
        try:
            self._old_files, self.live = _files_of(live), load_head(live)
        except TabAgentError:
            if compares:
                raise
            self._old_files, self.live = {}, self.new
        if self.new.parts.kind is not self.live.parts.kind:
            raise TabAgentError(f"{new}: is a {self.new.parts.kind} head, and the live one is {self.live.parts.kind}")

    def read(self, paths: Sequence[str], options: Options, decision: str | None, progress: Report) -> DecisionSet:
        """Read a decision set, or make one of logs or tables as `extract` does."""
        kind = self.live.parts.kind
        if len(paths) == 1 and Path(paths[0], DECISIONS).is_file():
            return read_set(Path(paths[0]), kind)
        recent, _ = extract_set(paths, decision or self.live.decision, options, progress)
        if (recent.kind is Kind.POLICY) != (kind is Kind.POLICY):
            has = "rewards" if recent.kind is Kind.POLICY else "no rewards (see --reward)"
            raise TabAgentError(f"{paths[0]}: has {has}, and the live head is a {kind} head")
        if kind is Kind.POLICY or any(each.description for each in recent.candidates):
            return recent
        # With no catalog the candidates are just the labels that occur, and offering only those would flatter a head.
        ids = {*self.live.ids, *self.new.ids, *(each.id for each in recent.candidates)}
        return DecisionSet.build([Candidate(id=name) for name in sorted(ids)], recent.decisions)

    def compare(self, recent: DecisionSet, margin: float) -> Comparison:
        """Score both heads on the tasks that neither was trained on. `margin` is the points of loss to put up with."""
        real = recent.scored
        trained = trained_groups(self.live, real) | trained_groups(self.new, real)
        unseen = [decision for decision in real if decision.group not in trained]
        groups = [decision.group for decision in unseen]
        found = Comparison(len(unseen), len(set(groups)), len(trained))
        if found.groups < MIN_GROUPS:
            found.objections.append(
                f"too little evidence: it takes {MIN_GROUPS} tasks that neither head was trained on, and there are"
                f" {found.groups}"
            )
            return found
        live, new = (ratios(self._score(head, recent, unseen), groups) for head in (self.live, self.new))
        for name in live:
            paired = {"live": live[name], "new": new[name], "difference": new[name].minus(live[name])}
            found.measures[name] = {side: interval_of(estimate) for side, estimate in paired.items()}
        found.objections += self._objections(found.measures, margin)
        return found

    def swap(self) -> Path | None:
        """Replace the live head, and give the folder in which the old one is kept unless it was damaged."""
        (live, old_manifest), (_, manifest) = self._manifests.items()
        live = live.resolve()
        kept = live.with_name(f"{live.name}.previous") / version_of(old_manifest)
        if self._old_files:
            HEAD_FORMAT.write(kept, self._old_files, old_manifest)
        for folder, compared in self._manifests.items():
            if HEAD_FORMAT.read_manifest(folder) != compared:
                raise TabAgentError(f"{folder}: was replaced during the comparison; run it again")
        # An edited model card is safe in the copy. A damaged head has no copy, so only its deciding files may go.
        HEAD_FORMAT.write(live, self._new_files, manifest, expendable=self._old_files or DECIDING_FILES)
        return kept if self._old_files else None

    def _objections(self, measures: dict[str, dict[str, Interval]], margin: float) -> Iterator[str]:
        gain = measures["first_choice"]["difference"]
        if gain.bounds[0] < -margin:
            if gain.is_below(0):
                yield f"its first choice is worse: {gain:+.1f} points"
            else:
                yield f"too little evidence: its first choice may be over {margin:g} points worse: {gain:+.1f}"
        # Thresholds aim at a level, so a head may give up what the live one has beyond that.
        aims = self.live.parts.settings
        whole, wrong = measures.get("shortlist_whole"), measures.get("wrong_undeferred")
        if whole and whole["new"].is_below(min(whole["live"].value, 100 * aims.coverage) - margin):
            yield f"its answers hold every needed id less often: {whole['new']}%"
        if wrong and wrong["new"].is_above(max(wrong["live"].value, 100 * aims.risk) + margin):
            yield f"it is wrong more often where it does not defer: {wrong['new']}%"
        # A head that is wrong too often has to defer more. Otherwise each deferral is a saving lost.
        answered = measures.get("answered")
        is_live_sound = wrong and not wrong["live"].is_above(100 * aims.risk)
        if answered and is_live_sound and answered["new"].is_below(answered["live"].value / 2 - margin):
            yield f"it answers less than half as often, and defers the rest: {answered['new']}%"

    def _score(
        self, head: Head, recent: DecisionSet, decisions: Sequence[Decision]
    ) -> dict[str, list[tuple[float, float]]]:
        """Give each measure's numerator and denominator for each decision."""
        known = set(head.ids)
        entry = {
            each.id: each.id if each.id in known else {"id": each.id, "description": each.description}
            for each in recent.candidates
        }
        answers = head.decide_many(
            {"context": each.context, "history": each.history, "candidates": list(map(entry.get, recent.offered(each)))}
            for each in decisions
        )
        # Deferring costs nothing where a head only ranks tools, or always picks an arm.
        is_for_tools = self.new.parts.record.decision in (NEXT_TOOL, TASK_TOOLS)
        replaces_calls = not is_for_tools and head.parts.kind is not Kind.POLICY
        low, high = self.live.parts.reward_range
        parts: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for decision, answer in zip(decisions, answers, strict=True):
            earned = decision.labels.get(answer.ids[0], 0)
            parts["first_choice"].append((earned - low, high - low))
            parts["wrong_undeferred"].append(
                (earned < max(decision.labels.values()) and not answer.defer, not answer.defer)
            )
            if head.parts.kind is Kind.RANKING:
                parts["shortlist_whole"].append((decision.labels.keys() <= set(answer.ids), 1))
            if replaces_calls:
                parts["answered"].append((not answer.defer, 1))
        return parts


def _files_of(folder: Path) -> dict[str, bytes]:
    """Read all of a head's files. The model card is taken as it stands, since people may edit it."""
    names = tuple(name for name in HEAD_FORMAT.read_manifest(folder)["files"] if name != MODEL_CARD)
    files = HEAD_FORMAT.read(folder, names)[1]
    with suppress(FileNotFoundError):
        files[MODEL_CARD] = current_file(folder, MODEL_CARD).read_bytes()
    return files
