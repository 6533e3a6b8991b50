"""Discover a card with an LLM, in the paper's stages. The LLM writes card entries, and code decides which may run.

The analyzer, extractor, executor and validator run for each sampled decision. The aggregator, three judges, meta-judge
and compile stage then see all proposals together.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, NamedTuple

import jmespath
from pydantic import BaseModel

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.llm import BYTES_PER_TOKEN, LlmClient, Quote, Unusable, shown_to_llm
from tabagent_cli.base.reading import Model, validate
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.schema import llm_prompts as prompts
from tabagent_cli.schema.card import MAX_TEXT_FIELDS, READ_NO_SOURCE, Card, Feature, is_text_field
from tabagent_cli.schema.card_files import UNREAD, Checked, Checker, computation
from tabagent_cli.schema.discovery import Discovery, Proposal, Verdict
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.guard import Guard
from tabagent_cli.schema.llm_prompts import (
    MAX_EXPRESSION,
    MAX_JUDGED,
    Aggregation,
    Analysis,
    Entry,
    Extraction,
    Judgement,
    MetaJudgement,
    Point,
    Validation,
    remark,
    sample_points,
)
from tabagent_cli.schema.operators import OPERATORS

MAX_GROWTH = 64


class Ran(NamedTuple):
    feature: Feature
    checked: Checked


class Failed(NamedTuple):
    entry: Entry
    fault: str


class Executor:
    """Runs the entries that an LLM wrote. Nothing that the LLM says can get one past these checks."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._checks: dict[tuple[Any, ...], Checked] = {}

    def run(self, entry: Entry) -> Ran | Failed:
        try:
            feature = _as_feature(entry)
        except TabAgentError as error:
            return Failed(entry, remark(str(error)))
        if (key := computation(feature)) not in self._checks:
            self._checks[key] = self._checker.check(feature)
        checked = self._checks[key]
        return Failed(entry, remark(checked.fault)) if checked.fault else Ran(feature, checked)


def _as_feature(entry: Entry) -> Feature:
    if entry.operator not in OPERATORS:
        raise TabAgentError(f"unknown operator {entry.operator!r}{suggestion(entry.operator, OPERATORS)}")
    # Models fill in keys that the operator does not read, and equal entries would then look different.
    expressions = {} if entry.operator in READ_NO_SOURCE else {"source": entry.source or "@"}
    if expressions and entry.against and OPERATORS[entry.operator].describes == "row":
        expressions["against"] = entry.against
    if any(len(expression) > MAX_EXPRESSION for expression in expressions.values()):
        raise TabAgentError(f"an expression is longer than the limit of {MAX_EXPRESSION} characters")
    given = entry.model_dump(exclude={"source", "against"}) | expressions | {"type": OPERATORS[entry.operator].gives}
    feature = validate(Feature, given, "")
    if any(_growth(jmespath.compile(expression).parsed) > MAX_GROWTH for expression in expressions.values()):
        raise TabAgentError("an expression copies its input too often")
    return feature


def _growth(node: Any) -> int:
    """Count how many copies of its input an expression can make. Thirty `[@,@]` in a row would fill any memory."""
    if not isinstance(node, dict):
        return 1
    inner = list(map(_growth, node["children"]))
    if node["type"] == "function_expression":
        return 2 * max(sum(inner), 1)
    return sum(inner) if node["type"] in ("multi_select_list", "multi_select_dict") else prod(inner)


REPAIRS = 3
POINT_TOKENS = 1500

Progress = Callable[[str, int, int | None], None]


@dataclass
class Contender:
    """A proposed feature on its way through the stages. It stays in while its last verdict is a pass."""

    feature: Feature
    checked: Checked
    verdicts: list[Verdict] = field(default_factory=list)
    times_proposed: int = 0

    def described(self) -> dict[str, Any]:
        return self.feature.model_dump(exclude_defaults=True)


class Proposer:
    """Runs the stages that look at one sampled decision at a time."""

    def __init__(self, client: LlmClient, executor: Executor, points: list[Point], progress: Progress) -> None:
        self._client, self._executor, self._points, self._progress = client, executor, points, progress
        self.notes: list[str] = []
        """The replies and entries that could not be used, and why."""

    def propose(self) -> list[Contender]:
        """Return one contender for each distinct computation, with the guard's verdict and then the validator's."""
        analyses = self._ask("analyzer", Analysis, prompts.ANALYZER, {at: {} for at in range(len(self._points))})
        plans = {at: {"plans": each.model_dump()["features"]} for at, each in analyses.items() if each.features}
        ran = self._extract(plans)
        allowed = {at: [each.feature for each in ran[at] if not each.checked.refusal] for at in ran}
        entries = {at: plans[at] | {"entries": list(self._read(at, each))} for at, each in allowed.items() if each}
        validations = self._ask("validator", Validation, prompts.VALIDATOR, entries)

        contenders: dict[tuple[Any, ...], Contender] = {}
        for at, each_ran in ran.items():
            checks = {check.name: check for check in validations[at].features} if at in validations else {}
            for feature, checked in each_ran:
                contender = contenders.setdefault(computation(feature), Contender(feature, checked))
                contender.times_proposed += 1
                # One point's validator is enough to pass it.
                if not (contender.verdicts and contender.verdicts[-1].passed):
                    contender.verdicts = [
                        Verdict(judge="guard", passed=not checked.refusal, reason=checked.refusal or "")
                    ]
                    if not checked.refusal:
                        check = checks.get(feature.name)
                        valid = check is not None and check.verdict == "valid"
                        why = f"{check.verdict}: {check.reason}" if check else "absent from its reply"
                        contender.verdicts.append(Verdict(judge="validator", passed=valid, reason=why))
        return list(contenders.values())

    def _extract(self, plans: Mapping[int, dict[str, Any]]) -> dict[int, list[Ran]]:
        """Ask for card entries, and for repairs of those that fail. A leak is not sent back: the LLM might hide it."""
        ran: dict[int, list[Ran]] = {at: [] for at in plans}
        failed: dict[int, list[Failed]] = {}
        asked = dict(plans)
        for attempt in range(1 + REPAIRS):
            extractions = self._ask("extractor", Extraction, prompts.extractor(), asked)
            for at, extraction in extractions.items():
                room = len(failed[at]) if attempt else len(plans[at]["plans"])
                distinct = {entry.model_dump_json(): entry for entry in extraction.features}
                results = map(self._executor.run, distinct.values())
                fresh = [each for each in results if each not in ran[at]][:room]
                ran[at] += [each for each in fresh if isinstance(each, Ran)]
                if fresh:
                    failed[at] = [each for each in fresh if isinstance(each, Failed)]
            asked = {at: _to_repair(plans[at], failed[at], attempt + 1) for at in extractions if failed.get(at)}
        self.notes += [f"{entry.name} did not run: {fault}" for each in failed.values() for entry, fault in each]
        return ran

    def _read(self, at: int, features: list[Feature]) -> Iterator[dict[str, Any]]:
        """Show what each feature reads. It is read from the part already sent, so an expression cannot fetch more."""
        point = self._points[at]
        for feature in features:
            entry = feature.model_dump(exclude_defaults=True)
            if feature.operator not in READ_NO_SOURCE:
                with suppress(TabAgentError, AttributeError):
                    record = point["candidates"][0] if feature.family == "schema" else point["record"]
                    entry["reads"] = shown_to_llm(feature.read(record))
            yield entry

    def _ask(
        self, stage: str, form: type[Model], instruction: str, data: Mapping[int, dict[str, Any]]
    ) -> dict[int, Model]:
        self._progress(f"Asking the {stage}", 0, None)
        conversations = [prompts.asking(instruction, self._points[at] | more) for at, more in data.items()]
        answers = dict(zip(data, self._client.structured_many(form, conversations, POINT_TOKENS), strict=True))
        self.notes += [f"the {stage}'s reply {each.cause}" for each in answers.values() if isinstance(each, Unusable)]
        return {at: answer for at, answer in answers.items() if not isinstance(answer, Unusable)}


def _to_repair(asked: dict[str, Any], failed: list[Failed], repair: int) -> dict[str, Any]:
    names = {entry.name for entry, _ in failed}
    return {
        "plans": list({plan["name"]: plan for plan in asked["plans"] if plan["name"] in names}.values()),
        "repair": repair,
        "failed": [shown_to_llm(entry.model_dump(exclude_none=True) | {"fault": fault}) for entry, fault in failed],
    }


TOKENS_PER_FEATURE = 100
MIDDLE_SCORE = 3
LEAST_COVERAGE = 0.5
_SILENT = "absent from its reply"


def standing(contenders: list[Contender]) -> list[Contender]:
    return [each for each in contenders if each.verdicts[-1].passed]


def aggregate(client: LlmClient, contenders: list[Contender], example: dict[str, Any]) -> None:
    """Keep the features proposed most often, less those that the LLM calls repeats or irrelevant."""
    by_use = sorted(contenders, key=lambda each: -each.times_proposed)
    reply = client.structured(
        Aggregation, prompts.asking(prompts.AGGREGATOR, _listed(by_use[:MAX_JUDGED], example)), _room(by_use)
    )
    removed = {each.name: each.reason for each in reply.remove}
    removed |= {each.feature.name: f"not among the {MAX_JUDGED} proposed most often" for each in by_use[MAX_JUDGED:]}
    for each in contenders:
        name = each.feature.name
        each.verdicts.append(Verdict(judge="aggregator", passed=name not in removed, reason=removed.get(name, "")))


def judge(client: LlmClient, contenders: list[Contender], example: dict[str, Any]) -> None:
    """Ask three judges apart, and then the meta-judge, whose verdict alone removes a feature."""
    data = _listed(contenders, example)
    asked = [prompts.asking(instruction, data) for instruction in prompts.JUDGES.values()]
    for name, reply in zip(prompts.JUDGES, client.structured_many(Judgement, asked, _room(contenders)), strict=True):
        if isinstance(reply, Unusable):
            raise client.failure(f"gave no usable reply as the judge of {name}; the last one {reply.cause}")
        opinions = {
            each.name: Verdict(judge=name, passed=each.score >= MIDDLE_SCORE, **each.model_dump(exclude={"name"}))
            for each in reply.features
        }
        for each in contenders:
            each.verdicts.append(opinions.get(each.feature.name, Verdict(judge=name, passed=False, reason=_SILENT)))

    for listed, each in zip(data["features"], contenders, strict=True):
        listed["verdicts"] = [verdict.model_dump(exclude={"passed"}) for verdict in each.verdicts[-len(asked) :]]
    rulings = {
        each.name: Verdict(
            judge="meta-judge",
            passed=each.verdict in ("accept", "conditional"),
            score=each.score,
            reason=f"{each.verdict}: {each.reason}",
        )
        for each in client.structured(
            MetaJudgement, prompts.asking(prompts.META_JUDGE, data), _room(contenders)
        ).features
    }
    for each in contenders:
        each.verdicts.append(rulings.get(each.feature.name, Verdict(judge="meta-judge", passed=False, reason=_SILENT)))


def compile_card(contenders: list[Contender]) -> None:
    """Drop what is constant or mostly empty. The texts with the best scores get the places beside the request."""
    texts = 1
    for each in sorted(contenders, key=lambda each: -(each.verdicts[-1].score or 0)):
        why = "" if each.checked.varies else "never varies"
        if each.checked.coverage < LEAST_COVERAGE:
            why = f"is empty in {1 - each.checked.coverage:.0%} of records"
        if not why and is_text_field(each.feature):
            texts += 1
            why = UNREAD if texts > MAX_TEXT_FIELDS else ""
        each.verdicts.append(Verdict(judge="compile", passed=not why, reason=why))


def _listed(contenders: list[Contender], example: dict[str, Any]) -> dict[str, Any]:
    features = [
        each.described() | {"times_proposed": each.times_proposed, "coverage": round(each.checked.coverage, 2)}
        for each in contenders
    ]
    return {"example": example, "features": features}


def _room(contenders: list[Contender]) -> int:
    return TOKENS_PER_FEATURE * (2 + min(len(contenders), MAX_JUDGED))


def discover_with_llm(
    train: DecisionSet, client: LlmClient, points: int, seed: int = 0, progress: Progress = lambda *_: None
) -> Discovery:
    checker = Checker(train)
    sampled = sample_points(checker.guard, points, seed)
    proposer = Proposer(client, Executor(checker), sampled, progress)
    proposed = proposer.propose()
    notes = [note + (f" ({times} times)" if times > 1 else "") for note, times in Counter(proposer.notes).most_common()]
    if not proposed:
        raise client.failure(f"wrote no card entry that runs: {'; '.join(notes[:3]) or 'it proposed nothing'}")

    request = context_features(train.decisions[:1])[0]
    main_text = Contender(request, Checked(), [Verdict(judge="compile", passed=True, reason="the head's main text")])
    contenders = [each for each in proposed if computation(each.feature) != computation(request)]
    _name_apart([main_text, *contenders])
    progress("Asking the judges", 0, None)
    for stage in (aggregate, judge):
        if left := standing(contenders):
            stage(client, left, sampled[0])
    compile_card(standing(contenders))

    proposals = tuple(
        Proposal(feature=each.feature, kept=each.verdicts[-1].passed, verdicts=tuple(each.verdicts))
        for each in (main_text, *contenders)
    )
    card = Card(features=tuple(each.feature for each in proposals if each.kept))
    if len(card.features) == 1:
        notes.insert(0, "None of the LLM's features was kept, so the card has only the request.")
    return Discovery(card=card, proposals=proposals, by=client.model, notes=tuple(notes))


def dry_run(train: DecisionSet, client: LlmClient, points: int, seed: int = 0) -> tuple[list[Quote], list[Quote]]:
    """Price the analyzer's requests, and stand-ins for the later ones, which also hold the LLM's own replies."""
    sampled = sample_points(Guard(train), points, seed)
    first = [client.quote(prompts.Analysis, prompts.asking(prompts.ANALYZER, each), POINT_TOKENS) for each in sampled]
    panel_tokens = TOKENS_PER_FEATURE * prompts.MAX_JUDGED
    # Each with the decisions that it is asked about, the room for its reply, and the earlier replies that it reads.
    stages: list[tuple[type[BaseModel], str, list[Point], int, int]] = [
        (prompts.Extraction, prompts.extractor(), sampled, POINT_TOKENS, 1),
        (prompts.Validation, prompts.VALIDATOR, sampled, POINT_TOKENS, 2),
        (prompts.Aggregation, prompts.AGGREGATOR, sampled[:1], panel_tokens, 1),
        *((prompts.Judgement, each, sampled[:1], panel_tokens, 1) for each in prompts.JUDGES.values()),
        (prompts.MetaJudgement, prompts.META_JUDGE, sampled[:1], panel_tokens, 4),
    ]
    later = [
        client.quote(form, prompts.asking(told, point | {"replies": " " * (read * room * BYTES_PER_TOKEN)}), room)
        for form, told, about, room, read in stages
        for point in about
    ]
    return first, later


def _name_apart(contenders: list[Contender]) -> None:
    taken: set[str] = set()
    for each in contenders:
        stem = each.feature.name[: prompts.MAX_NAME - 5].rstrip("_")
        names = (f"{stem}_{number}" if number > 1 else each.feature.name for number in count(1))
        taken.add(name := next(name for name in names if name not in taken))
        each.feature = each.feature.model_copy(update={"name": name})
