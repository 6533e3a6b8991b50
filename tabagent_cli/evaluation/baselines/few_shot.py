"""An LLM behind an OpenAI-compatible endpoint, shown a few training decisions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import Self

import numpy as np

from tabagent_cli.base.llm import LlmClient, Reply
from tabagent_cli.base.llm_settings import LlmSettings
from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.baselines.settings import FewShotSettings
from tabagent_cli.evaluation.baselines.texts import Prompts, View
from tabagent_cli.schema.fields import tokens
from tabagent_cli.schema.table import real_decisions

_YES_OR_NO = "Task:\n{task}\n\nCandidate:\n{candidate}\n\nIs this candidate right for the task? Write only yes or no."
_ALTERNATIVES = 5


class FewShot:
    def __init__(self, settings: FewShotSettings, llm: LlmSettings, seed: int) -> None:
        self.settings = settings
        self.llm = llm
        self.seed = seed

    @property
    def model(self) -> str:
        return self.llm.model or "no LLM configured"

    def fit(self, train: DecisionSet) -> Self:
        self._client = LlmClient(self.llm)
        self._view = View(train)
        self._view.candidates = list(map(mask, self._view.candidates))
        self._prompts = Prompts(self._view, train.kind)
        drawn = self._draw_examples(train)
        self._examples = [each.model_copy(update={"context": mask_value(each.context)}) for each in drawn]
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        queries = [query._replace(context=mask_value(query.context)) for query in queries]
        if self.settings.per_candidate:
            return [self._ask_about_each(query) for query in queries]
        replies = self._client.ask([self._prompts.conversation(query, self._examples) for query in queries])
        return [self._prompts.scores(query, each.text, each.cut) for query, each in zip(queries, replies, strict=True)]

    def _draw_examples(self, train: DecisionSet) -> list[Decision]:
        random = Random(self.seed)
        pools = defaultdict(list)
        for decision in self._view.answered(real_decisions(train.decisions)):
            pools[decision.chosen if train.kind is Kind.SINGLE_CLASS else None].append(decision)
        drawn = [
            each for pool in pools.values() for each in random.sample(pool, min(self.settings.examples, len(pool)))
        ]
        random.shuffle(drawn)
        return drawn

    def _ask_about_each(self, query: Query) -> Scores:
        task = self._view.context(query)
        conversations = [
            [{"role": "user", "content": _YES_OR_NO.format(task=task, candidate=self._view.candidates[position])}]
            for position in self._view.catalog.offered(query)
        ]
        replies = self._client.ask(conversations, logprobs=True, top_logprobs=_ALTERNATIVES)
        return np.array([_probability_of_yes(reply) for reply in replies])


def _probability_of_yes(reply: Reply) -> float:
    """Yes against no as the first token. Where the endpoint gives neither a probability, the word that it wrote."""
    mass: dict[str, float] = defaultdict(float)
    for token, logprob in reply.first_token_logprobs.items():
        mass[token.strip().lower()] += math.exp(min(logprob, 0))
    if total := mass["yes"] + mass["no"]:
        return mass["yes"] / total
    return float(tokens(reply.text)[:1] == ["yes"])
