"""Methods that wrap another method, and change what it is fitted on."""

from collections.abc import Callable, Sequence
from typing import Self

from tabagent_cli.decisions import DecisionSet, Method, Query, Scores
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Card


class WithTrainingData:
    """A method that is fitted on a transformed training fold: a part of it, or a larger one."""

    def __init__(self, method: Method, transform: Callable[[DecisionSet], DecisionSet], note: str = "") -> None:
        self.method, self._transform, self._note = method, transform, note

    @property
    def model(self) -> str:
        return self.method.model + self._note

    def fit(self, train: DecisionSet) -> Self:
        self.method.fit(self._transform(train))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self.method.score(queries)


class WithCard(HeadMethod):
    """Our head, with a card that is found in each training fold and so never sees a held-out decision."""

    def __init__(self, settings: HeadSettings, finder: Callable[[DecisionSet], Card], model: str = "{head}") -> None:
        super().__init__(settings)
        self._finder, self._model = finder, model

    @property
    def model(self) -> str:
        return self._model.replace("{head}", super().model)

    def fit(self, train: DecisionSet) -> Self:
        self.card = self._finder(train)
        return super().fit(train)
