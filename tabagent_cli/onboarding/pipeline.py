"""`onboard`: extract, discover a card, train, cross-validate, judge, and write it all down.

The folder that onboarding writes. It changes as a whole or not at all, and a user's own card stays.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError, naming
from tabagent_cli.base.folders import MANIFEST, FolderFormat, current_file, file_checksum
from tabagent_cli.benchmarks.example import MADE_UP_NOTE, MADE_UP_TASK
from tabagent_cli.decisions import SET_FORMAT, DecisionSet, Kind, read_set
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.runner import is_scored
from tabagent_cli.extraction import NEXT_TOOL, TASK_TOOLS, Options, Summary, extract
from tabagent_cli.extraction.extract import TABLE
from tabagent_cli.extraction.grouping import GUESSED
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.storage import HEAD_FORMAT
from tabagent_cli.head.training import train_head
from tabagent_cli.onboarding import wording
from tabagent_cli.onboarding.measurement import FOLDS, Measurement, Trial, groups_with_a_choice, measure
from tabagent_cli.onboarding.saving import Assumptions, Saving, replacement_saving, routing_saving, shortlist_saving
from tabagent_cli.onboarding.snippets import code_to_paste, next_steps
from tabagent_cli.onboarding.verdict import judge
from tabagent_cli.onboarding.wording import Findings, page
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.card_files import CARD, read_card
from tabagent_cli.schema.card_tables import card_table, discovery_tables
from tabagent_cli.schema.discovery import VERDICTS, Discovery, discovery_files
from tabagent_cli.schema.guard import Guard
from tabagent_cli.traces.logs import Progress

SET, HEAD, REPORT = "set", "head", "report.html"

_INNER_FILES = tuple(
    f"{inner}/{name}" for inner, kind in ((SET, SET_FORMAT), (HEAD, HEAD_FORMAT)) for name in (*kind.files, MANIFEST)
)
_FORMAT = FolderFormat("folder of onboarding results", 1, (*_INNER_FILES, REPORT, VERDICTS, CARD))


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.users_card = path / CARD if _has_users_card(path) else None
        # Left out of the manifest, the card stays the user's in every later run too.
        self._format = replace(_FORMAT, files=(*_INNER_FILES, REPORT, VERDICTS)) if self.users_card else _FORMAT
        self._format.check_writable(path)

    def write(self, staged: Path, discovery: Discovery | None, report: str) -> None:
        """`staged` holds the set and the head. With a card of the user's there is no discovery."""
        contents = {name: (staged / name).read_bytes() for name in _INNER_FILES if (staged / name).exists()}
        contents[REPORT] = report.encode()
        if discovery:
            contents |= discovery_files(discovery)
        self._format.write(self.path, contents)


def _has_users_card(folder: Path) -> bool:
    if not os.path.lexists(folder / CARD):
        return False
    try:
        return _FORMAT.read_manifest(folder)["files"].get(CARD) != file_checksum(current_file(folder, CARD))
    except TabAgentError:
        return True


def onboard(
    logs: Sequence[str | Path],
    out: Path,
    decision: str,
    options: Options,
    settings: MethodSettings,
    assumed: Assumptions,
    progress: Progress,
) -> tuple[Summary, Findings | None]:
    """Where the logs give no decision, nothing is written and `summary.problem` says why."""
    folder = OutputFolder(out)
    with tempfile.TemporaryDirectory(prefix="tabagent-") as temporary:
        staged = Path(temporary)
        summary = extract(logs, staged / SET, decision, options, progress).summary
        if summary.problem:
            return summary, None
        decision = TABLE if summary.format == TABLE else decision
        decision_set = read_set(staged / SET)
        own = read_card(folder.users_card, decision_set) if folder.users_card else None
        discovered = partial(discover_card, settings=settings.discovery, head=settings.head)
        with naming(folder.users_card or logs[0]):
            progress("Discovering a card", 0, None)
            discovery = None if own else discovered(decision_set)
            progress("Training", 0, None)
            head = train_head(decision_set, settings.head, discovery.card if discovery else own)
        head.save(staged / HEAD)

        groups = len(groups_with_a_choice(decision_set))
        measured = saving = None
        if groups >= FOLDS:
            measured, trials = measure(decision_set, settings.head, lambda part: own or discovered(part).card, progress)
            saving = _saving(decision, decision_set, trials, assumed)
        verdict, ground = judge(measured, groups)
        findings = Findings(
            decision=decision,
            verdict=verdict,
            grounds=[
                ground,
                *(wording.grounds(measured, saving) if measured else ()),
                *_caveats(decision_set, summary),
            ],
            card=head.parts.card.model_dump(),
            held_out=measured,
            saving=saving,
            assumptions=assumed,
            next_steps=next_steps(out / HEAD, decision, decision_set.kind),
            code=code_to_paste(out / HEAD, decision, decision_set),
            remarks=list(_remarks(decision_set, measured, own, discovery)),
        )
        progress("Writing the report", 0, None)
        card_tables = discovery_tables(discovery) if discovery else [card_table(head.parts.card)]
        folder.write(staged, discovery, page(summary, findings, card_tables))
    return summary, findings


def _saving(decision: str, decision_set: DecisionSet, trials: list[Trial], assumed: Assumptions) -> Saving | None:
    if decision_set.kind is Kind.POLICY:
        return routing_saving(trials)
    if decision in (NEXT_TOOL, TASK_TOOLS):
        return shortlist_saving(trials, decision_set, assumed, per_run=decision == TASK_TOOLS)
    return replacement_saving(trials, assumed)


def _caveats(decision_set: DecisionSet, summary: Summary) -> Iterator[str]:
    total = len(decision_set.decisions)
    if forced := total - sum(map(decision_set.has_choice, decision_set.decisions)):
        yield (
            f"{forced:,} of {total:,} decisions ({forced / total:.0%}) offer a single candidate, so there is nothing to"
            " decide. They count in no score, and nor do tasks that have no others."
        )
    if GUESSED in summary.notes:
        yield GUESSED


def _remarks(
    decision_set: DecisionSet, measured: Measurement | None, own: Card | None, discovery: Discovery | None
) -> Iterator[str]:
    decisions = decision_set.decisions
    if any(decision.group.startswith(MADE_UP_TASK) for decision in decisions):
        yield MADE_UP_NOTE
    if own:
        yield f"Your own {CARD} was used and left as it is. Delete it to have one discovered."
        guard = Guard(decision_set)
        for feature in own.features:
            if why := guard.refusal(feature):
                yield f"The scores may be too high: in your card, {feature.name} {why}."
    if discovery:
        yield f"The head reads: {', '.join(feature.name for feature in discovery.card.features)}."
        refused = [each.feature.name for each in discovery.proposals if each.is_refused]
        if refused:
            yield f"Left out, because they read the outcome, the future or an identifier: {', '.join(refused)}."
    if measured and measured.decisions < sum(is_scored(each) and decision_set.has_choice(each) for each in decisions):
        yield f"The figures are from a sample of {measured.decisions:,} decisions. The head is trained on all."
    if measured and decision_set.kind is not Kind.POLICY:
        yield "Right means the same choice as in the logs. Whether tasks still succeed takes a live trial."
