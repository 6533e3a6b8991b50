"""Methods that change what another method is fitted on or sees, and the variants of our head in the registry."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.decisions import Candidate, DecisionSet, Method, Query, Scores
from tabagent_cli.evaluation.cross_validation import fitted
from tabagent_cli.evaluation.methods import View
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Card, DiscoverySettings
from tabagent_cli.schema.fields import as_text


class Wrapper:
    """It scores as the method inside it does. `note` is added to the description of that method's model."""

    def __init__(self, method: Method, note: str = "") -> None:
        self.method, self._note = method, note

    @property
    def model(self) -> str:
        return self.method.model + self._note

    @property
    def checksums(self) -> dict[str, str]:
        return getattr(self.method, "checksums", {})

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self.method.score(queries)


class WithTrainingData(Wrapper):
    """A method that is fitted on a transformed training fold: a part of it, or a larger one."""

    def __init__(self, method: Method, transform: Callable[[DecisionSet], DecisionSet], note: str = "") -> None:
        super().__init__(method, note)
        self.transform = transform

    def fit(self, train: DecisionSet) -> Self:
        self.method = fitted(self.method, self.transform(train))
        return self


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


class Limited(Wrapper):
    """A method that sees only a part of the data, as the paper limits its baselines."""

    def __init__(self, method: Method, view: View) -> None:
        super().__init__(method, f" (sees {view})")
        self._view = view

    def fit(self, train: DecisionSet) -> Self:
        decisions = (
            decision.model_copy(update={"context": self._context(decision.context), "history": ()})
            for decision in train.decisions
        )
        self.method.fit(DecisionSet(tuple(map(self._candidate, train.candidates)), tuple(decisions), train.kind))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self.method.score([Query(self._context(query.context), (), query.candidates) for query in queries])

    def _context(self, context: dict[str, Any]) -> dict[str, Any]:
        return {"request": as_text(context.get("request"))[: self._view.request_chars]}

    def _candidate(self, candidate: Candidate) -> Candidate:
        text = as_text(dict(candidate).get(self._view.candidate or ""))
        return Candidate(id=candidate.id, description=text[: self._view.candidate_chars])


def trained_method(method: Method) -> Method:
    """Return the method that answers the queries, from inside any `WithTrainingData`."""
    return trained_method(method.method) if isinstance(method, WithTrainingData) else method


def static_head(head: HeadSettings, card: Card | None, seed: int) -> HeadMethod:
    return plain_head(head.model_copy(update={"encoder": STATIC}), card, seed)


def plain_head(head: HeadSettings, card: Card | None, seed: int) -> HeadMethod:
    return HeadMethod(head.model_copy(update={"seed": seed}), card)


def head_with_measured_card(head: HeadSettings, discovery: DiscoverySettings, seed: int) -> WithCard:
    from tabagent_cli.head.card_losses import discover_card

    seeded = head.model_copy(update={"seed": seed})
    return WithCard(seeded, lambda train: discover_card(train, discovery, seeded).card, "{head}, discovered card")


def head_with_llm_card(head: HeadSettings, discovery: DiscoverySettings, llm: LlmSettings, seed: int) -> WithCard:
    from tabagent_cli.base.llm import LlmClient
    from tabagent_cli.schema.llm_discovery import discover_with_llm

    def find(train: DecisionSet) -> Card:
        # The sample ignores the head's seed, so that further seeds are answered from the cache.
        return discover_with_llm(train, LlmClient(llm), discovery.points).card

    return WithCard(head.model_copy(update={"seed": seed}), find, f"{llm.model or 'an LLM'} for the card; {{head}}")
