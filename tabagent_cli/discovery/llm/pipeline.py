"""From a set to a card through all the stages, and what that would send and cost."""

from collections import Counter
from itertools import count
from typing import NamedTuple

from pydantic import BaseModel

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.discovery.checks import Checked, Checker
from tabagent_cli.discovery.compare import computation
from tabagent_cli.discovery.findings import Discovery, Proposal, Verdict
from tabagent_cli.discovery.guard import Guard
from tabagent_cli.discovery.llm import forms, judging, prompts
from tabagent_cli.discovery.llm.executor import Executor
from tabagent_cli.discovery.llm.proposing import POINT_TOKENS, Contender, Progress, Proposer
from tabagent_cli.discovery.llm.sample import Point, sample_points
from tabagent_cli.llm.client import BYTES_PER_TOKEN, LlmClient, Quote
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.fields import context_features


class DryRun(NamedTuple):
    first_stage: list[Quote]
    """The later requests hold the same decisions, and the LLM's own replies."""
    requests: int
    dollars: float
    """For all stages, if nothing is cached or asked again and every reply is as long as it may be."""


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
    for stage in (judging.aggregate, judging.judge):
        if standing := judging.standing(contenders):
            stage(client, standing, sampled[0])
    judging.compile_card(judging.standing(contenders))

    proposals = tuple(
        Proposal(feature=each.feature, kept=each.verdicts[-1].passed, verdicts=tuple(each.verdicts))
        for each in (main_text, *contenders)
    )
    card = Card(features=tuple(each.feature for each in proposals if each.kept))
    if len(card.features) == 1:
        notes.insert(0, "None of the LLM's features was kept, so the card has only the request.")
    return Discovery(card=card, proposals=proposals, by=client.model, notes=tuple(notes))


def dry_run(train: DecisionSet, client: LlmClient, points: int, seed: int = 0) -> DryRun:
    sampled = sample_points(Guard(train), points, seed)
    first = [client.quote(forms.Analysis, prompts.asking(prompts.ANALYZER, each), POINT_TOKENS) for each in sampled]
    panel_tokens = judging.TOKENS_PER_FEATURE * forms.MAX_JUDGED
    # Each with the decisions that it is asked about, the room for its reply, and the earlier replies that it reads.
    stages: list[tuple[type[BaseModel], str, list[Point], int, int]] = [
        (forms.Extraction, prompts.extractor(), sampled, POINT_TOKENS, 1),
        (forms.Validation, prompts.VALIDATOR, sampled, POINT_TOKENS, 2),
        (forms.Aggregation, prompts.AGGREGATOR, sampled[:1], panel_tokens, 1),
        *((forms.Judgement, each, sampled[:1], panel_tokens, 1) for each in prompts.JUDGES.values()),
        (forms.MetaJudgement, prompts.META_JUDGE, sampled[:1], panel_tokens, 4),
    ]
    later = [
        client.quote(form, prompts.asking(told, point | {"replies": " " * (read * room * BYTES_PER_TOKEN)}), room)
        for form, told, about, room, read in stages
        for point in about
    ]
    return DryRun(first, len(first + later), sum(quote.dollars for quote in first + later))


def _name_apart(contenders: list[Contender]) -> None:
    taken: set[str] = set()
    for each in contenders:
        stem = each.feature.name[: forms.MAX_NAME - 5].rstrip("_")
        names = (f"{stem}_{number}" if number > 1 else each.feature.name for number in count(1))
        taken.add(name := next(name for name in names if name not in taken))
        each.feature = each.feature.model_copy(update={"name": name})
