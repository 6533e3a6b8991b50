"""Discover a card with an LLM, in the paper's stages. The LLM writes card entries, and code decides which may run.

The analyzer, extractor, executor and validator run for each sampled decision. The aggregator, three judges, meta-judge
and compile stage then see all proposals together.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any

import jmespath
from pydantic import BaseModel

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.llm import BYTES_PER_TOKEN, LlmClient, Quote, Unusable, shown_to_llm
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.base.reading import Model, validate
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.schema import llm_prompts as prompts
from tabagent_cli.schema.card import MAX_TEXT_FIELDS, READ_NO_SOURCE, Feature, is_text_field
from tabagent_cli.schema.card_files import UNREAD, Checked, Checker, computation
from tabagent_cli.schema.discovery import Discovery, Verdict
from tabagent_cli.schema.guard import Guard, main_text
from tabagent_cli.schema.llm_prompts import MAX_EXPRESSION, MAX_JUDGED, Entry, Point
from tabagent_cli.schema.operators import OPERATORS

MAX_GROWTH = 64
REPAIRS = 3
POINT_TOKENS = 1500
TOKENS_PER_FEATURE = 100
MIDDLE_SCORE = 3
LEAST_COVERAGE = 0.5
_SILENT = "absent from its reply"


@dataclass
class Contender:
    """A proposed feature on its way through the stages. It stays in while its last verdict is a pass."""

    feature: Feature
    checked: Checked
    verdicts: list[Verdict] = field(default_factory=list)
    times_proposed: int = 0

    @property
    def is_in(self) -> bool:
        return bool(self.verdicts) and self.verdicts[-1].passed

    def record(self, judge: str, passed: bool, reason: str = "", **scores: float) -> None:
        self.verdicts.append(Verdict(judge=judge, passed=passed, reason=reason, **scores))


def discover_with_llm(
    train: DecisionSet, client: LlmClient, points: int, seed: int = 0, progress: Report = no_report
) -> Discovery:
    checker = Checker(train)
    sampled = prompts.sample_points(checker.guard, points, seed)
    proposer = Proposer(client, checker, sampled, progress)
    proposed = proposer.propose()
    notes = [note + (f" ({times} times)" if times > 1 else "") for note, times in Counter(proposer.notes).most_common()]
    if not proposed:
        raise client.failure(f"wrote no card entry that runs: {'; '.join(notes[:3]) or 'it proposed nothing'}")

    request = Contender(main_text(train), Checked())
    request.record("compile", True, "the head's main text")
    contenders = [each for each in proposed if computation(each.feature) != computation(request.feature)]
    _name_apart([request, *contenders])
    progress("Asking the judges", 0, None)
    for stage in (_aggregate, _judge):
        if standing := [each for each in contenders if each.is_in]:
            stage(client, standing, sampled[0])
    _compile([each for each in contenders if each.is_in])

    kept = [each.feature for each in (request, *contenders) if each.is_in]
    if len(kept) == 1:
        notes.insert(0, "None of the LLM's features was kept, so the card has only the request.")
    return Discovery.of(kept, {each.feature: each.verdicts for each in (request, *contenders)}, client.model, notes)


def dry_run(train: DecisionSet, client: LlmClient, points: int, seed: int = 0) -> tuple[list[Quote], list[Quote]]:
    """Price the analyzer's requests, and stand-ins for the later ones, which also hold the LLM's own replies."""
    sampled = prompts.sample_points(Guard(train), points, seed)
    first = [client.quote(prompts.Analysis, prompts.asking(prompts.ANALYZER, each), POINT_TOKENS) for each in sampled]
    panel_tokens = TOKENS_PER_FEATURE * MAX_JUDGED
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


class Proposer:
    """Runs the stages that look at one sampled decision at a time."""

    def __init__(self, client: LlmClient, checker: Checker, points: list[Point], progress: Report) -> None:
        self._client, self._checker, self._points, self._progress = client, checker, points, progress
        self.notes: list[str] = []
        """The replies and entries that could not be used, and why."""

    def propose(self) -> list[Contender]:
        """Return one contender for each distinct computation that runs, judged by the guard and the validator."""
        every_point: dict[int, dict[str, Any]] = {at: {} for at in range(len(self._points))}
        analyses = self._ask("analyzer", prompts.Analysis, prompts.ANALYZER, every_point)
        plans = {at: {"plans": each.model_dump()["features"]} for at, each in analyses.items() if each.features}
        ran = self._extract(plans)
        entries = {at: plans[at] | {"entries": shown} for at in ran if (shown := list(self._shown(at, ran[at])))}
        validations = self._ask("validator", prompts.Validation, prompts.VALIDATOR, entries)
        proposed: dict[tuple[Any, ...], Contender] = {}
        for at, features in ran.items():
            checks = {check.name: check for check in validations[at].features} if at in validations else {}
            for feature in features:
                contender = proposed.setdefault(computation(feature), Contender(feature, self._checker.check(feature)))
                contender.times_proposed += 1
                if not contender.is_in:  # One point's validator is enough to pass it.
                    _validate(contender, checks.get(feature.name))
        return list(proposed.values())

    def _extract(self, plans: Mapping[int, dict[str, Any]]) -> dict[int, list[Feature]]:
        """Ask for card entries, and for repairs of those that fail. A leak is not sent back: the LLM might hide it."""
        ran: dict[int, list[Feature]] = {at: [] for at in plans}
        failed: dict[int, list[tuple[Entry, str]]] = {}
        asked = dict(plans)
        for attempt in range(1 + REPAIRS):
            extractions = self._ask("extractor", prompts.Extraction, prompts.extractor(), asked)
            for at, extraction in extractions.items():
                room = len(failed[at]) if attempt else len(plans[at]["plans"])
                distinct = {entry.model_dump_json(): entry for entry in extraction.features}
                results = [(entry, execute(entry, self._checker)) for entry in distinct.values()]
                if fresh := [(entry, result) for entry, result in results if result not in ran[at]][:room]:
                    ran[at] += [result for _, result in fresh if isinstance(result, Feature)]
                    failed[at] = [(entry, result) for entry, result in fresh if isinstance(result, str)]
            asked = {at: _to_repair(plans[at], failed[at], attempt + 1) for at in extractions if failed.get(at)}
        self.notes += [f"{entry.name} did not run: {fault}" for each in failed.values() for entry, fault in each]
        return ran

    def _shown(self, at: int, features: list[Feature]) -> Iterator[dict[str, Any]]:
        """Show what each feature that is no leak reads in the part already sent, so that it cannot fetch more."""
        point = self._points[at]
        for feature in features:
            if not self._checker.check(feature).refusal:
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


def execute(entry: Entry, checker: Checker) -> Feature | str:
    """Return the entry's feature if it runs on the set, and else why not. No reply of an LLM can skip these checks."""
    try:
        feature = _as_feature(entry)
    except TabAgentError as error:
        return prompts.remark(str(error))
    return prompts.remark(fault) if (fault := checker.check(feature).fault) else feature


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


def _to_repair(asked: dict[str, Any], failed: list[tuple[Entry, str]], repair: int) -> dict[str, Any]:
    names = {entry.name for entry, _ in failed}
    return {
        "plans": list({plan["name"]: plan for plan in asked["plans"] if plan["name"] in names}.values()),
        "repair": repair,
        "failed": [shown_to_llm(entry.model_dump(exclude_none=True) | {"fault": fault}) for entry, fault in failed],
    }


def _validate(contender: Contender, check: prompts.Check | None) -> None:
    contender.verdicts.clear()
    contender.record("guard", not contender.checked.refusal, contender.checked.refusal or "")
    if contender.is_in:
        why = f"{check.verdict}: {check.reason}" if check else _SILENT
        contender.record("validator", check is not None and check.verdict == "valid", why)


def _aggregate(client: LlmClient, contenders: list[Contender], example: Point) -> None:
    """Keep the features proposed most often, less those that the LLM calls repeats or irrelevant."""
    by_use = sorted(contenders, key=lambda each: -each.times_proposed)
    question = prompts.asking(prompts.AGGREGATOR, _listed(by_use[:MAX_JUDGED], example))
    removed = {
        each.name: each.reason for each in client.structured(prompts.Aggregation, question, _room(by_use)).remove
    }
    removed |= {each.feature.name: f"not among the {MAX_JUDGED} proposed most often" for each in by_use[MAX_JUDGED:]}
    for each in contenders:
        each.record("aggregator", each.feature.name not in removed, removed.get(each.feature.name, ""))


def _judge(client: LlmClient, contenders: list[Contender], example: Point) -> None:
    """Ask three judges apart, and then the meta-judge, whose verdict alone removes a feature."""
    data, room = _listed(contenders, example), _room(contenders)
    asked = [prompts.asking(instruction, data) for instruction in prompts.JUDGES.values()]
    for judge, reply in zip(prompts.JUDGES, client.structured_many(prompts.Judgement, asked, room), strict=True):
        if isinstance(reply, Unusable):
            raise client.failure(f"gave no usable reply as the judge of {judge}; the last one {reply.cause}")
        opinions = {opinion.name: opinion for opinion in reply.features}
        for each in contenders:
            if opinion := opinions.get(each.feature.name):
                each.record(judge, opinion.score >= MIDDLE_SCORE, **opinion.model_dump(exclude={"name"}))
            else:
                each.record(judge, False, _SILENT)

    for listed, each in zip(data["features"], contenders, strict=True):
        listed["verdicts"] = [verdict.model_dump(exclude={"passed"}) for verdict in each.verdicts[-len(asked) :]]
    final = client.structured(prompts.MetaJudgement, prompts.asking(prompts.META_JUDGE, data), room)
    rulings = {ruling.name: ruling for ruling in final.features}
    for each in contenders:
        if ruling := rulings.get(each.feature.name):
            is_kept = ruling.verdict in ("accept", "conditional")
            each.record("meta-judge", is_kept, f"{ruling.verdict}: {ruling.reason}", score=ruling.score)
        else:
            each.record("meta-judge", False, _SILENT)


def _compile(contenders: list[Contender]) -> None:
    """Drop what is constant or mostly empty. The texts with the best scores get the places beside the request."""
    texts = 1
    for each in sorted(contenders, key=lambda each: -(each.verdicts[-1].score or 0)):
        why = "" if each.checked.varies else "never varies"
        if each.checked.coverage < LEAST_COVERAGE:
            why = f"is empty in {1 - each.checked.coverage:.0%} of records"
        if not why and is_text_field(each.feature):
            texts += 1
            why = UNREAD if texts > MAX_TEXT_FIELDS else ""
        each.record("compile", not why, why)


def _listed(contenders: list[Contender], example: Point) -> dict[str, Any]:
    features = [
        each.feature.model_dump(exclude_defaults=True)
        | {"times_proposed": each.times_proposed, "coverage": round(each.checked.coverage, 2)}
        for each in contenders
    ]
    return {"example": example, "features": features}


def _room(contenders: list[Contender]) -> int:
    return TOKENS_PER_FEATURE * (2 + min(len(contenders), MAX_JUDGED))


def _name_apart(contenders: list[Contender]) -> None:
    taken: set[str] = set()
    for each in contenders:
        stem = each.feature.name[: prompts.MAX_NAME - 5].rstrip("_")
        names = (f"{stem}_{number}" if number > 1 else each.feature.name for number in count(1))
        taken.add(name := next(name for name in names if name not in taken))
        each.feature = each.feature.model_copy(update={"name": name})
