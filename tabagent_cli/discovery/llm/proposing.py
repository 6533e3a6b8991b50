"""The stages that run for each sampled decision: analyzer, extractor, executor and validator."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tabagent_cli.discovery.checks import Checked
from tabagent_cli.discovery.compare import computation
from tabagent_cli.discovery.findings import Verdict
from tabagent_cli.discovery.guard import READ_NO_SOURCE
from tabagent_cli.discovery.llm import prompts
from tabagent_cli.discovery.llm.executor import Executor, Failed, Ran
from tabagent_cli.discovery.llm.forms import Analysis, Extraction, Validation
from tabagent_cli.discovery.llm.sample import Point, shown_to_llm
from tabagent_cli.errors import TabAgentError
from tabagent_cli.llm.client import LlmClient
from tabagent_cli.llm.structured import Unusable
from tabagent_cli.reading import Model
from tabagent_cli.schema.card import Feature

REPAIRS = 3
POINT_TOKENS = 1500

Progress = Callable[[str, int, int | None], None]


@dataclass
class Contender:
    feature: Feature
    checked: Checked
    verdicts: list[Verdict] = field(default_factory=list)
    times_proposed: int = 0

    def described(self) -> dict[str, Any]:
        return self.feature.model_dump(exclude_defaults=True)


class Proposer:
    def __init__(self, client: LlmClient, executor: Executor, points: list[Point], progress: Progress) -> None:
        self._client, self._executor, self._points, self._progress = client, executor, points, progress
        self.notes: list[str] = []
        """What was lost on the way."""

    def propose(self) -> list[Contender]:
        """One for each computation, with the guard's verdict and then the validator's."""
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
        """A fault goes back for repair. The guard's refusal does not: that would invite a search for a way round."""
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
        """From what the LLM was shown, so that no expression can fetch it more."""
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
