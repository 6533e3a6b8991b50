"""Our head with a card that is discovered inside each training fold."""

from typing import Self

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.discovery.measured import discover
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.head.method import HeadMethod


class MeasuredCard(HeadMethod):
    def __init__(self, settings: MethodSettings, seed: int) -> None:
        super().__init__(settings.head.model_copy(update={"seed": seed}))
        self._discovery = settings.discovery

    @property
    def model(self) -> str:
        return f"{super().model}, discovered card"

    def fit(self, train: DecisionSet) -> Self:
        self.card = discover(train, self._discovery, self.settings).card
        return super().fit(train)
