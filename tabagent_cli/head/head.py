"""A trained head, and the answers that it gives."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.decisions import Kind, Query
from tabagent_cli.head.catalog import Catalog, read_candidates
from tabagent_cli.head.explanation import Explanation, explain
from tabagent_cli.head.features import Knowledge, assemble, with_newcomers
from tabagent_cli.head.judgement import Judge, Ranking
from tabagent_cli.head.logistic import Linear
from tabagent_cli.head.renames import former_columns
from tabagent_cli.head.requests import Context, Newcomer, Offer, arguments_of, checked_k, checked_query, read_offer
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.space import Reader
from tabagent_cli.head.sparse import Floats, Mask, Offers
from tabagent_cli.head.trees import Trees
from tabagent_cli.schema.card import Card

PAIRS_AT_ONCE = 100_000
QUERIES_AT_ONCE = 128


@dataclass(slots=True)
class Answer:
    ids: list[str]
    """Best first. They are filled in also when the head defers."""
    probabilities: list[float]
    """That each id is right. For a policy, its expected reward, from 0 (the lowest in training) to 1 (the highest)."""
    defer: bool
    """Whether to ask the LLM instead."""
    confidence: float
    """The probability that the first id is right."""
    unfamiliar: bool
    """Whether the request is unlike those in training."""


@dataclass(slots=True)
class Parts:
    """All that a saved head holds."""

    kind: Kind
    settings: HeadSettings
    card: Card
    masked: bool
    candidates: list[str]
    examples: list[str]
    reward_range: list[float]
    knowledge: Knowledge
    linear: Linear
    newcomer: Linear
    """Scores a candidate from outside the training catalog, by its matches alone."""
    trees: Trees | None
    judge: Judge
    quality: dict[str, float]


class Ranked(NamedTuple):
    ids: Sequence[str]
    offers: Offers
    features: Floats
    familiarity: Floats
    by_matches: Mask | None
    """The pairs that the newcomers' model scored."""
    ranking: Ranking


class Request(NamedTuple):
    query: Query
    """With each renamed candidate under its name in training."""
    newcomers: tuple[Newcomer, ...]
    new_names: Mapping[str, str]
    """By the name in training."""


class Head:
    """Get one from `tabagent_cli.train` or `tabagent_cli.load`. Threads may share it."""

    def __init__(self, parts: Parts, reader: Reader | None = None) -> None:
        self.parts = parts
        self._reader = reader or Reader(parts.settings.encoder)
        self._layout = parts.knowledge.layout
        self._column_of = {name: column for column, name in enumerate(parts.candidates)}
        self._catalog_of = lru_cache(maxsize=16)(self._index_newcomers)
        # An agent offers the same few lists again and again.
        self._offer_of = lru_cache(maxsize=64)(self._index_offer)
        self._former_names = lru_cache(maxsize=64)(self._find_former_names)

    def __reduce__(self) -> tuple:
        """For `copy` and for handing a head to another process; its caches start afresh there."""
        return Head, (self.parts,)

    def decide(
        self, context: Context, history: Iterable[str] = (), candidates: Offer | None = None, k: int | None = None
    ) -> Answer:
        """Rank `candidates`, which are ids or `{"id", "description"}` objects; by default, all from training.

        Without `k`, a ranking head gives a shortlist that holds every needed id with the probability that it was
        trained for, a multi-label head every id at 0.5 or above, and any other the best one.
        """
        query, newcomers, new_names = self._prepare(context, history, candidates)
        return _renamed(self._answers(self.rank([query], newcomers), checked_k(k))[0], new_names)

    def decide_many(self, requests: Iterable[str | Mapping[str, Any]]) -> list[Answer]:
        """`decide` for each request, which is a text or an object of its arguments, but faster."""
        batches: dict[tuple, list[tuple[int, Query]]] = {}
        renamings = []
        for place, request in enumerate(requests):
            *arguments, k = arguments_of(request)
            query, newcomers, new_names = self._prepare(*arguments)
            renamings.append(new_names)
            batches.setdefault((newcomers, checked_k(k)), []).append((place, query))
        answers: dict[int, Answer] = {}
        for (newcomers, k), batch in batches.items():
            places, queries = zip(*batch, strict=True)
            given = (answer for ranked in self.rank_in_parts(queries, newcomers) for answer in self._answers(ranked, k))
            answers.update(zip(places, given, strict=True))
        return [_renamed(answers[place], new_names) for place, new_names in enumerate(renamings)]

    def explain(
        self, context: Context, history: Iterable[str] = (), candidates: Offer | None = None, k: int | None = None
    ) -> Explanation:
        """Why `decide` gives these ids: what each family of features adds, and the nearest training decisions."""
        query, newcomers, new_names = self._prepare(context, history, candidates)
        ranked = self.rank([query], newcomers)
        columns = ranked.ranking.order[0, : len(self._answers(ranked, checked_k(k))[0].ids)]
        parts, by_matches = self.parts, () if ranked.by_matches is None else ranked.by_matches[0].nonzero()[0]
        ids = [new_names.get(name, name) for name in ranked.ids]
        models = {ids[column]: (column, parts.newcomer if column in by_matches else parts.linear) for column in columns}
        encoded = parts.knowledge.encode([query], self._reader)
        return explain(parts.knowledge, parts.examples, encoded, ranked.features[0], ranked.offers.offered[0], models)

    def renamed(self, candidates: Offer) -> dict[str, str]:
        """The ids among `candidates` that `decide` takes for a trained candidate's new name, each with the old one."""
        return {new: old for old, new in self._prepare("", (), candidates).new_names.items()}

    def save(self, folder: str | os.PathLike) -> None:
        from tabagent_cli.head.storage import save_head

        save_head(self.parts, Path(folder))

    def rank_in_parts(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Iterable[Ranked]:
        step = max(1, min(QUERIES_AT_ONCE, PAIRS_AT_ONCE // (len(self._column_of) + len(newcomers))))
        return (self.rank(queries[start : start + step], newcomers) for start in range(0, len(queries), step))

    def rank(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Ranked:
        parts, (ids, column_of) = self.parts, self._columns_with(newcomers)
        texts, state = parts.knowledge.encode(queries, self._reader)
        evidence = parts.knowledge.evidence(queries, texts, state)
        if newcomers:
            evidence = with_newcomers(evidence, self._catalog_of(newcomers).matches(texts))

        offers = Offers.stack(
            [self._offer_of(query.candidates and tuple(query.candidates), newcomers) for query in queries]
        )
        histories = [[column_of[name] for name in query.history if name in column_of] for query in queries]
        features = assemble(evidence, self._layout, histories, offers.shares, parts.kind)
        scores = parts.linear.logits(features)
        if parts.trees:
            scores += parts.trees.logits(features)
        familiarity, by_matches = evidence.familiarity, None
        if newcomers:
            # Memory says nothing of an unfamiliar request, so there the known candidates compete on equal terms.
            is_new = np.arange(len(ids)) >= len(parts.candidates)
            by_matches = is_new | parts.judge.is_unfamiliar(familiarity)[:, None]
            scores = np.where(by_matches, parts.newcomer.logits(features), scores)
        ranking = parts.judge.rank(features, scores, offers, familiarity)
        return Ranked(ids, offers, features, familiarity, by_matches, ranking)

    def _prepare(self, context: Any, history: Any, candidates: Any) -> Request:
        ids, newcomers = read_offer(candidates, self._column_of)
        query = checked_query(context, history, ids, self.parts.masked)
        if not (ids and newcomers and (former := self._former_names(tuple(ids), newcomers))):
            return Request(query, newcomers, {})
        history, ids = ([former.get(name, name) for name in names] for names in (query.history, ids))
        others = tuple(newcomer for newcomer in newcomers if newcomer.id not in former)
        return Request(Query(query.context, history, ids), others, {old: new for new, old in former.items()})

    def _find_former_names(self, ids: tuple[str, ...], newcomers: tuple[Newcomer, ...]) -> dict[str, str]:
        trained = self.parts.candidates
        offered = self._offer_of(ids, newcomers).offered[0, : len(trained)]
        columns = former_columns(newcomers, offered, self.parts.knowledge, self._reader)
        return {name: trained[column] for name, column in columns.items()}

    def _answers(self, ranked: Ranked, k: int | None) -> list[Answer]:
        judge, answers = self.parts.judge, []
        order, probabilities, confidences = ranked.ranking
        for row, (confidence, familiarity) in enumerate(zip(confidences, ranked.familiarity.tolist(), strict=True)):
            length = min(k or judge.answer_length(probabilities[row]), ranked.offers.sizes[row])
            answers.append(
                Answer(
                    list(map(ranked.ids.__getitem__, order[row, :length].tolist())),
                    probabilities[row, :length].tolist(),
                    judge.defers(confidence, familiarity),
                    confidence,
                    judge.is_unfamiliar(familiarity),
                )
            )
        return answers

    def _columns_with(self, newcomers: tuple[Newcomer, ...]) -> tuple[list[str], dict[str, int]]:
        if not newcomers:
            return self.parts.candidates, self._column_of
        ids = [*self.parts.candidates, *(newcomer.id for newcomer in newcomers)]
        return ids, {name: column for column, name in enumerate(ids)}

    def _index_offer(self, candidates: tuple[str, ...] | None, newcomers: tuple[Newcomer, ...]) -> Offers:
        ids, column_of = self._columns_with(newcomers)
        offered = np.zeros((1, len(ids)), bool)
        offered[0, [column_of[name] for name in candidates or ids]] = True
        return Offers.of(offered, self.parts.knowledge.usual_offer)

    def _index_newcomers(self, newcomers: tuple[Newcomer, ...]) -> Catalog:
        knowledge = self.parts.knowledge
        return Catalog.of(*read_candidates(self._reader, newcomers), knowledge.space, knowledge.mean_texts)


def _renamed(answer: Answer, new_names: Mapping[str, str]) -> Answer:
    if new_names:
        answer.ids = [new_names.get(name, name) for name in answer.ids]
    return answer
