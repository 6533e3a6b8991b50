"""`onboard`: extract a decision, train a head, cross-validate it, judge it, and write it all into one folder."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from tabagent_cli.base.errors import TabAgentError, naming
from tabagent_cli.base.folders import MANIFEST, FolderFormat, current_file, file_checksum
from tabagent_cli.base.progress import Report
from tabagent_cli.benchmarks.example import MADE_UP_NOTE, MADE_UP_TASK
from tabagent_cli.decisions import SET_FORMAT, DecisionSet, Kind, read_set
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.extraction import NEXT_TOOL, TABLE, TASK_TOOLS, Options, Summary, extract
from tabagent_cli.extraction.grouping import GUESSED, ONLY_EXACT_REPEATS
from tabagent_cli.extraction.survey import survey
from tabagent_cli.filtering.conversations import Logged, Sizes, read_logged
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.storage import HEAD_FORMAT
from tabagent_cli.head.training import train_head
from tabagent_cli.onboarding import verdict, wording
from tabagent_cli.onboarding.measurement import (
    FEWEST_GROUPS,
    Answered,
    Measurement,
    count_groups,
    measure,
    sample_of_groups,
)
from tabagent_cli.onboarding.verdict import Assumptions, Saving
from tabagent_cli.onboarding.wording import Findings, page
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.card_files import CARD, card_table, read_card
from tabagent_cli.schema.discovery import VERDICTS, Discovery, discovery_files, discovery_tables, screen
from tabagent_cli.schema.guard import Guard

SET, HEAD, REPORT = "set", "head", "report.html"
MAX_PLAYED_GROUPS = 2500
"""The filter decides one request at a time, and with this many tasks the intervals of its saving are narrow."""

_INNER_FILES = tuple(
    f"{inner}/{name}" for inner, kind in ((SET, SET_FORMAT), (HEAD, HEAD_FORMAT)) for name in (*kind.files, MANIFEST)
)
_FORMAT = FolderFormat("folder of onboarding results", 1, (*_INNER_FILES, REPORT, VERDICTS, CARD))

Measure = Callable[[DecisionSet], tuple[Measurement, list[Answered]]]


class OutputFolder:
    """Changes as a whole or not at all. A card that the user wrote or edited stays, and is used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.users_card = path / CARD if _has_users_card(path) else None
        # Left out of the manifest, the card stays the user's in every later run too.
        self._format = replace(_FORMAT, files=(*_INNER_FILES, REPORT, VERDICTS)) if self.users_card else _FORMAT
        self._format.check_writable(path)

    def write(self, staged: Path, discovery: Discovery | None, report: str) -> None:
        """Write the folder. `staged` holds the set and the head. With a card of the user's there is no discovery."""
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
    decision: str | None,
    options: Options,
    settings: MethodSettings,
    assumed: Assumptions,
    discover: bool,
    progress: Report,
) -> tuple[Summary, Findings | None]:
    """Run every step. Where the logs give no decision, nothing is written and `summary.problem` says why.

    The head reads every field that passes the leak guard, or with `discover` those that measurably help.
    """
    folder = OutputFolder(out)
    if discover and folder.users_card:
        raise TabAgentError(f"{folder.users_card}: is your own card, so nothing can be discovered; move or delete it")
    find = partial(discover_card, settings=settings.discovery, head=settings.head) if discover else screen
    with tempfile.TemporaryDirectory(prefix="tabagent-") as temporary:
        staged = Path(temporary)
        decision, summary = _extract(logs, staged / SET, decision, options, progress)
        if summary.problem:
            return summary, None
        decision = TABLE if summary.format == TABLE else decision
        decision_set = read_set(staged / SET)
        own = read_card(folder.users_card, decision_set) if folder.users_card else None
        with naming(folder.users_card or logs[0]):
            progress("Training", 0, None)
            discovery = None if own else find(decision_set)
            head = train_head(decision_set, settings.head, discovery.card if discovery else own)
        head.save(staged / HEAD)

        measured = saving = None
        if count_groups(decision_set) >= FEWEST_GROUPS:
            run = partial(
                measure, settings=head.parts.settings, find_card=lambda part: own or find(part).card, progress=progress
            )
            if decision in (NEXT_TOOL, TASK_TOOLS):
                sizes = Sizes(assumed.prompt_tokens, assumed.reply_tokens, assumed.tool_tokens)
                logged = read_logged(logs, options, decision, (), progress, sizes)
                measured, saving = _try_the_filter(logged, run, assumed)
            else:
                measured, saving = _try_the_answers(decision_set, run, assumed)
        outcome, reason = verdict.judge(measured, saving, measured.groups if measured else count_groups(decision_set))
        grounds = [reason]
        if measured:
            grounds = [*verdict.gain_in_words(measured, saving, assumed), reason, *wording.further_grounds(measured)]
        findings = Findings(
            decision=decision,
            verdict=outcome,
            grounds=[*grounds, *_caveats(decision_set, summary)],
            card=head.parts.card.model_dump(),
            held_out=measured,
            saving=saving,
            assumptions=assumed,
            next_steps=wording.next_steps(out / HEAD, decision, decision_set.kind),
            code=wording.code_to_paste(out / HEAD, decision, decision_set),
            remarks=[*head.notes, *_remarks(decision_set, measured, own, discovery)],
        )
        progress("Writing the report", 0, None)
        card_tables = discovery_tables(discovery) if discovery else [card_table(head.parts.card)]
        folder.write(staged, discovery, page(summary, findings, card_tables))
    return summary, findings


def _extract(
    logs: Sequence[str | Path], out: Path, named: str | None, options: Options, progress: Report
) -> tuple[str, Summary]:
    """Extract the named decision, or the next tool. A router has no tools to choose among: take its only decision."""
    decision = named or NEXT_TOOL
    summary = extract(logs, out, decision, options, progress).summary
    chooses_tools = summary.tool_calls and summary.candidates != 1
    if named or chooses_tools or not summary.runs or summary.format == TABLE:
        return decision, summary
    others = [name for name in survey(logs, options, progress)[1] if name not in (NEXT_TOOL, TASK_TOOLS)]
    if len(others) == 1:
        decision = others[0]
        summary = extract(logs, out, decision, options, progress).summary
        summary.notes.append(f"No run chooses among tools, so the logs' only other decision is taken: {decision}")
    elif others:
        summary.problem = (
            f"no run chooses among tools, but there are {len(others)} other decisions, such as {others[0]};"
            " `tabagent scan` lists them, and --decision takes one"
        )
    return decision, summary


def _try_the_filter(logged: Logged, run: Measure, assumed: Assumptions) -> tuple[Measurement, Saving]:
    sample = sample_of_groups(logged.decisions)
    measured, answers = run(sample)
    every_group, sampled = ({decision.group for decision in each.decisions} for each in (logged.decisions, sample))
    # A run that called no tool is in no group of the set, but has its bill. Take the same share of those.
    without_calls = [each for each in logged.conversations if each.group not in every_group]
    sampled.update(each.group for each in without_calls[: len(without_calls) * len(sampled) // len(every_group)])
    if len(sampled) > MAX_PLAYED_GROUPS:
        sampled = set(Random(0).sample(sorted(sampled), MAX_PLAYED_GROUPS))
    played = [each for each in logged.conversations if each.group in sampled]
    return measured, verdict.filter_saving(replace(logged, conversations=played), answers, assumed)


def _try_the_answers(
    decision_set: DecisionSet, run: Measure, assumed: Assumptions
) -> tuple[Measurement, Saving | None]:
    measured, answers = run(sample_of_groups(decision_set))
    if decision_set.kind is Kind.POLICY:
        return measured, verdict.routing_saving(answers)
    return measured, verdict.answering_saving(answers, verdict.has_several_labels(decision_set), assumed)


def _caveats(decision_set: DecisionSet, summary: Summary) -> Iterator[str]:
    total = len(decision_set.decisions)
    if forced := total - sum(map(decision_set.has_choice, decision_set.decisions)):
        yield (
            f"{forced:,} of {total:,} decisions ({forced / total:.0%}) offer a single candidate, so there is nothing to"
            " decide. They count in no score, and nor do tasks that have no others."
        )
    yield from (note for note in (GUESSED, ONLY_EXACT_REPEATS) if note in summary.notes)


def _remarks(
    decision_set: DecisionSet, measured: Measurement | None, own: Card | None, discovery: Discovery | None
) -> Iterator[str]:
    decisions = decision_set.decisions
    if any(decision.group.startswith(MADE_UP_TASK) for decision in decisions):
        yield MADE_UP_NOTE
    if own:
        yield f"Your own {CARD} was used and left as it is. Delete it to have a new one made."
        guard = Guard(decision_set)
        for feature in own.features:
            if why := guard.refusal(feature):
                yield f"The scores may be too high: in your card, {feature.name} {why}."
    if discovery:
        yield f"The head reads: {', '.join(feature.name for feature in discovery.card.features)}."
        refused = [each.feature.name for each in discovery.proposals if each.is_refused]
        if refused:
            yield f"Left out, because they read the outcome, the future or an identifier: {', '.join(refused)}."
    if measured and measured.decisions < len(decision_set.scored):
        yield f"The figures are from a sample of {measured.decisions:,} decisions. The head is trained on all."
    if measured and decision_set.kind is not Kind.POLICY:
        yield "Right means the same choice as in the logs. Whether tasks still succeed takes a live trial."
