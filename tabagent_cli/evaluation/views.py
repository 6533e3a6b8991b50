"""Limit a method to a part of the data, as the paper limits its baselines."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field

from tabagent_cli.base.reading import Settings
from tabagent_cli.decisions import Candidate, DecisionSet, Method, Query, Scores
from tabagent_cli.schema.fields import as_text


class View(Settings):
    """The request and one text per candidate, each perhaps cut; no other field, attribute or history."""

    request_chars: int | None = Field(default=None, ge=1)
    candidate: str | None = "description"
    """The candidate's field that serves as its description. None leaves only its name."""
    candidate_chars: int | None = Field(default=None, ge=1)

    def __str__(self) -> str:
        text = _cut(self.candidate, self.candidate_chars) if self.candidate else "names only"
        return f"{_cut('request', self.request_chars)}, {text}"


class Limited:
    def __init__(self, method: Method, view: View) -> None:
        self._method, self._view = method, view

    @property
    def model(self) -> str:
        return f"{self._method.model} (sees {self._view})"

    def fit(self, train: DecisionSet) -> Self:
        decisions = (
            decision.model_copy(update={"context": self._context(decision.context), "history": ()})
            for decision in train.decisions
        )
        self._method.fit(DecisionSet(tuple(map(self._candidate, train.candidates)), tuple(decisions), train.kind))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self._method.score([Query(self._context(query.context), (), query.candidates) for query in queries])

    def _context(self, context: dict[str, Any]) -> dict[str, Any]:
        return {"request": as_text(context.get("request"))[: self._view.request_chars]}

    def _candidate(self, candidate: Candidate) -> Candidate:
        text = as_text(dict(candidate).get(self._view.candidate or ""))
        return Candidate(id=candidate.id, description=text[: self._view.candidate_chars])


def _cut(name: str, chars: int | None) -> str:
    return f"{name} cut at {chars}" if chars else name
