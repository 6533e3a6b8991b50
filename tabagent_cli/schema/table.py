"""The paper's table of (decision, candidate) rows, kept factored: a row is two indices, never a copy of any text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Query
from tabagent_cli.schema.fields import id_words

Indices = NDArray[np.intp]
Numbers = NDArray[np.float64]


class Catalog:
    """The candidates, by position."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.position = {candidate.id: number for number, candidate in enumerate(candidates)}
        self.records = [{**candidate.model_dump(), "id_words": id_words(candidate.id)} for candidate in candidates]
        """What a card's expressions see of each candidate."""

    def __len__(self) -> int:
        return len(self.position)

    def offered(self, query: Query) -> Indices:
        if not query.candidates:
            return np.arange(len(self))
        try:
            return np.array([self.position[name] for name in query.candidates], dtype=np.intp)
        except KeyError as error:
            name = error.args[0]
            raise TabAgentError(f"{name!r} is not in the catalog{suggestion(name, self.position)}") from None


@dataclass(frozen=True)
class Table:
    """The rows of a decision are adjacent, in the order of its offer."""

    catalog: Catalog
    queries: Sequence[Query]

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """What a card's expressions see of each decision."""
        return [state_record(query) for query in self.queries]

    @cached_property
    def offers(self) -> list[Indices]:
        return [self.catalog.offered(query) for query in self.queries]

    @cached_property
    def row_decision(self) -> Indices:
        return np.repeat(np.arange(len(self.offers)), [len(offer) for offer in self.offers])

    @cached_property
    def row_candidate(self) -> Indices:
        return np.concatenate(self.offers)

    def offer_sizes(self) -> Indices:
        return np.array([len(query.candidates or self.catalog) for query in self.queries], np.intp)

    def times_offered(self) -> Indices:
        """Count each candidate's offers, without building the rows, of which a large set has too many."""
        listed = [self.catalog.offered(query) for query in self.queries if query.candidates]
        counts = np.bincount(np.concatenate([np.empty(0, np.intp), *listed]), minlength=len(self.catalog))
        return counts + len(self.queries) - len(listed)

    def by_decision(self, rows: Numbers) -> list[Numbers]:
        """Cut a value per row into an array per decision."""
        return np.split(rows, np.cumsum([len(offer) for offer in self.offers])[:-1])


@dataclass(frozen=True)
class TrainingTable(Table):
    """A table with its outcomes."""

    decisions: Sequence[Decision]

    @classmethod
    def of(cls, train: DecisionSet) -> Self:
        return cls(Catalog(train.candidates), [decision.query for decision in train.decisions], train.decisions)

    @property
    def is_policy(self) -> bool:
        return self.decisions[0].rewards is not None

    @cached_property
    def labels(self) -> Numbers:
        """For each row 1 if it was chosen, or its reward."""
        every_id = list(self.catalog.position)
        outcomes = ((decision.labels, decision.candidates or every_id) for decision in self.decisions)
        return np.array([labels.get(name, 0.0) for labels, offer in outcomes for name in offer])

    @cached_property
    def real(self) -> "TrainingTable":
        """The part that statistics of labels may count."""
        decisions = real_decisions(self.decisions)
        return TrainingTable(self.catalog, [decision.query for decision in decisions], decisions)

    def label_sums(self) -> Numbers:
        """Return, for each candidate, the times that it was chosen or its total reward."""
        sums = np.zeros(len(self.catalog))
        for decision in self.decisions:
            for name, label in decision.labels.items():
                sums[self.catalog.position[name]] += label
        return sums

    def mean_labels(self) -> Numbers:
        """Return each candidate's mean label where it was on offer; if it never was, 0, or an arm's overall mean."""
        sums, offers = self.label_sums(), self.times_offered()
        return np.where(offers > 0, sums / np.maximum(offers, 1), sums.sum() / offers.sum() if self.is_policy else 0.0)


def state_record(query: Query) -> dict[str, Any]:
    return {"context": query.context, "history": list(query.history)}


def real_decisions(decisions: Sequence[Decision]) -> Sequence[Decision]:
    """Return the decisions that synthesis did not make, or all of them if it made every one."""
    return [decision for decision in decisions if not decision.synthetic] or decisions


def best_ids(decision: Decision) -> list[str]:
    """Return the chosen ids, or the arms with the highest reward."""
    highest = max(decision.labels.values(), default=0)
    return [name for name, label in decision.labels.items() if label == highest]
