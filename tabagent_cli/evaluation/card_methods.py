"""Our head with a card that is discovered inside each training fold.

Our head with a card that an LLM discovers inside each training fold.
"""

from typing import Self

from tabagent_cli.base.llm import LlmClient
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.llm_discovery import discover_with_llm


class MeasuredCard(HeadMethod):
    def __init__(self, settings: MethodSettings, seed: int) -> None:
        super().__init__(settings.head.model_copy(update={"seed": seed}))
        self._discovery = settings.discovery

    @property
    def model(self) -> str:
        return f"{super().model}, discovered card"

    def fit(self, train: DecisionSet) -> Self:
        self.card = discover_card(train, self._discovery, self.settings).card
        return super().fit(train)


class LlmCard(HeadMethod):
    def __init__(self, settings: MethodSettings, seed: int) -> None:
        super().__init__(settings.head.model_copy(update={"seed": seed}))
        self._llm, self._points = settings.llm, settings.discovery.points

    @property
    def model(self) -> str:
        return f"{self._llm.model or 'an LLM'} for the card; {super().model}"

    def fit(self, train: DecisionSet) -> Self:
        # The sample ignores the head's seed, so that further seeds are answered from the cache.
        self.card = discover_with_llm(train, LlmClient(self._llm), self._points).card
        return super().fit(train)
