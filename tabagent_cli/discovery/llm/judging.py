"""The stages that see all proposals together: aggregator, three judges, meta-judge and compile."""

from typing import Any

from tabagent_cli.discovery.checks import UNREAD, is_text_field
from tabagent_cli.discovery.findings import Verdict
from tabagent_cli.discovery.llm import prompts
from tabagent_cli.discovery.llm.forms import MAX_JUDGED, Aggregation, Judgement, MetaJudgement
from tabagent_cli.discovery.llm.proposing import Contender
from tabagent_cli.head.computed import MAX_TEXT_FIELDS
from tabagent_cli.llm.client import LlmClient
from tabagent_cli.llm.structured import Unusable

TOKENS_PER_FEATURE = 100
MIDDLE_SCORE = 3
LEAST_COVERAGE = 0.5
_SILENT = "absent from its reply"


def standing(contenders: list[Contender]) -> list[Contender]:
    return [each for each in contenders if each.verdicts[-1].passed]


def aggregate(client: LlmClient, contenders: list[Contender], example: dict[str, Any]) -> None:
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
    """No judge sees another's verdict, and only the meta-judge's removes a feature."""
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
    """The request is the first text, and the meta-judge's favourites get the other places."""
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
