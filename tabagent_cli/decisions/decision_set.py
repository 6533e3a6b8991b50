"""A catalog of candidates and the decisions made among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.decisions.records import Candidate, Decision, Query
from tabagent_cli.errors import TabAgentError, suggestion


class Kind(StrEnum):
    RANKING = "ranking"
    MULTI_LABEL = "multi-label"
    SINGLE_CLASS = "single-class"
    POLICY = "policy"


def kind_named(name: str | None) -> Kind | None:
    if name is not None and name not in list(Kind):
        raise TabAgentError(f"unknown kind {name!r}{suggestion(name, map(str, Kind))}")
    return None if name is None else Kind(name)


@dataclass(frozen=True)
class DecisionSet:
    """Make one with `build`, which checks the records and sorts them so that input order changes no result."""

    candidates: tuple[Candidate, ...]
    decisions: tuple[Decision, ...]
    kind: Kind
    masked: bool = False
    """Whether secrets were masked in the contexts. A head trained on such a set masks what it is asked, too."""

    @classmethod
    def build(
        cls,
        candidates: Iterable[Candidate],
        decisions: Sequence[Decision],
        kind: Kind | None = None,
        places: Sequence[str] | None = None,
    ) -> Self:
        """`places` says where each decision came from, for error messages."""
        catalog = {candidate.id: candidate for candidate in sorted(candidates, key=attrgetter("id"))}
        if not decisions:
            raise TabAgentError("there are no decisions")
        kind = kind or (Kind.RANKING if decisions[0].rewards is None else Kind.POLICY)
        seen: set[str] = set()
        for number, decision in enumerate(decisions):
            fault = f"the id {decision.id!r} is used twice" if decision.id in seen else None
            if fault := fault or next(_faults(decision, catalog, kind), None):
                raise TabAgentError(f"{places[number] if places else f'decision {decision.id!r}'}: {fault}")
            seen.add(decision.id)
        return cls(tuple(catalog.values()), tuple(sorted(decisions, key=attrgetter("id"))), kind)

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(candidate.id for candidate in self.candidates)

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.ids)}

    def columns(self, ids: Sequence[str] | None) -> NDArray[np.int_]:
        """The places of ids in the catalog. None stands for all of them."""
        return np.arange(len(self.ids)) if ids is None else np.array([self.column_of[name] for name in ids], int)

    def has_choice(self, decision: Decision) -> bool:
        """With one candidate on offer every method is right, which shows nothing."""
        return len(self.offered(decision)) > 1

    def offered(self, decision: Decision | Query) -> Sequence[str]:
        return decision.candidates or self.ids

    def with_decisions(self, decisions: Iterable[Decision]) -> Self:
        """The same catalog with decisions that are known to fit it, such as a training fold."""
        return replace(self, decisions=tuple(decisions))


def _faults(decision: Decision, catalog: dict[str, Candidate], kind: Kind) -> Iterator[str]:
    if kind is Kind.POLICY and decision.rewards is None:
        yield "this is a policy set, so every decision needs 'rewards'"
    if kind is not Kind.POLICY and decision.chosen is None:
        yield f"this is a {kind} set, so every decision needs 'chosen'"
    if kind is Kind.SINGLE_CLASS and len(decision.labels) > 1:
        yield f"a single-class decision has one chosen id, and this one has {len(decision.labels)}"
    for field in ("history", "candidates", "chosen", "rewards"):
        for name in getattr(decision, field) or ():
            if name not in catalog:
                yield f"'{field}' names the unknown candidate {name!r}{suggestion(name, catalog)}"
    for name in decision.labels if decision.candidates else ():
        if name not in (decision.candidates or ()):
            yield f"{name!r} has an outcome but is not among this decision's 'candidates'"
    if decision.rewards is not None:
        for name in decision.candidates or catalog:
            if name not in decision.rewards:
                yield f"there is no reward for {name!r}; give one, or list the ids on offer in 'candidates'"
