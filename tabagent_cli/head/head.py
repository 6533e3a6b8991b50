"""A trained head, and the answers that it gives."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.decisions import Decision, Query
from tabagent_cli.head.calibration import Ranking
from tabagent_cli.head.features import Explanation, assemble, explain, with_newcomers
from tabagent_cli.head.requests import (
    Context,
    Newcomer,
    Offer,
    arguments_of,
    checked_k,
    checked_query,
    former_columns,
    read_offer,
)
from tabagent_cli.head.space import Catalog, Reader, read_candidates
from tabagent_cli.head.sparse import Floats, Mask, Offers, chunks
from tabagent_cli.head.storage import DECIDING_FILES, HEAD_FORMAT, Parts, damage_named, hashes_of, read_parts, save_head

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


class Overlap(NamedTuple):
    """For each of some decisions, what it shares with a training decision."""

    task: Mask
    """Its group. A head of version 1 or 2 did not record its groups, and never says so."""
    request: Mask
    """Its first text field, whatever the letter case and spacing."""
    texts: Mask
    """All the text fields that the head reads."""


class Head:
    """Get one from `tabagent_cli.train` or `tabagent_cli.load`. Threads may share it."""

    def __init__(self, parts: Parts, reader: Reader | None = None) -> None:
        self.parts = parts
        self._reader = reader or Reader(parts.settings.encoder)
        self._layout = parts.featurizer.layout
        self._column_of = {name: column for column, name in enumerate(parts.candidates)}
        self._catalog_of = lru_cache(maxsize=16)(self._index_newcomers)
        # An agent offers the same few lists again and again.
        self._offer_of = lru_cache(maxsize=64)(self._index_offer)
        self._former_names = lru_cache(maxsize=64)(self._find_former_names)

    def __reduce__(self) -> tuple:
        """For `copy` and for handing a head to another process; its caches start afresh there."""
        return Head, (self.parts,)

    @property
    def ids(self) -> Sequence[str]:
        """The catalog that it was trained with."""
        return self.parts.candidates

    @property
    def decision(self) -> str:
        """Which `--decision` of `extract` it makes. Where its set did not say, this goes by the fields it reads."""
        featurizer = self.parts.featurizer
        sources = {feature.source for feature in (*featurizer.text_features, *featurizer.state_space.features)}
        reads_more = sources != {"context.request"} or self.trained_with_history
        return self.parts.record.decision or ("next-tool" if reads_more else "task-tools")

    @property
    def reads_history(self) -> bool:
        return self.parts.featurizer.state_space.with_history

    @property
    def trained_with_history(self) -> bool:
        """Whether its training decisions had histories, even if it then did better without them."""
        return self.reads_history or "history" in self.parts.settings.without

    @property
    def shortlist_threshold(self) -> float:
        """The least probability of an id in a shortlist."""
        return self.parts.calibrator.min_shortlisted

    @property
    def priors(self) -> dict[str, float]:
        """For each id, how often it was right in training when it was on offer."""
        return dict(zip(self.ids, self.parts.featurizer.prior.tolist(), strict=True))

    def training_choices(self) -> dict[str, set[str]]:
        """Give the ids that each training decision chose, by the decision's id and in the order of training."""
        chosen: dict[int, set[str]] = defaultdict(set)
        for shard in self.parts.featurizer.memory.shards:
            columns = shard.vote_candidates.repeat(np.diff(shard.vote_starts, append=len(shard.voters)))
            for row, column in zip(shard.decisions[shard.voters].tolist(), columns.tolist(), strict=True):
                chosen[row].add(self.ids[column])
        return {self.parts.examples[row]: chosen[row] for row in sorted(chosen)}

    def overlap(self, decisions: Sequence[Decision]) -> Overlap:
        """Find the decisions whose task or texts it was trained on."""
        featurizer, record = self.parts.featurizer, self.parts.record
        queries = [checked_query(each.context, each.history, None, self.parts.masked) for each in decisions]
        if record.hashes is not None:
            return Overlap(*np.isin(hashes_of(decisions, queries, featurizer.text_features), record.hashes))
        found = np.zeros((3, len(queries)), bool)
        for rows in chunks(len(queries), QUERIES_AT_ONCE):
            texts = featurizer.encode([queries[row] for row in rows], self._reader)[0]
            found[1:, rows] = featurizer.memory.holds(texts.split(len(featurizer.text_features)))
        return Overlap(*found)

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
        models = {
            ids[column]: (column, (parts.newcomer if column in by_matches else parts.linear).weights)
            for column in columns
        }
        encoded = parts.featurizer.encode([query], self._reader)
        return explain(parts.featurizer, parts.examples, encoded, ranked.features[0], ranked.offers.offered[0], models)

    def renamed(self, candidates: Offer) -> dict[str, str]:
        """The ids among `candidates` that `decide` takes for a trained candidate's new name, each with the old one."""
        return {new: old for old, new in self._prepare("", (), candidates).new_names.items()}

    def save(self, folder: str | os.PathLike) -> None:
        save_head(self.parts, Path(folder))

    def rank_in_parts(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Iterable[Ranked]:
        step = max(1, min(QUERIES_AT_ONCE, PAIRS_AT_ONCE // (len(self._column_of) + len(newcomers))))
        return (self.rank(queries[start : start + step], newcomers) for start in range(0, len(queries), step))

    def rank(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Ranked:
        parts, (ids, column_of) = self.parts, self._columns_with(newcomers)
        texts, state = parts.featurizer.encode(queries, self._reader)
        signals = parts.featurizer.signals(queries, texts, state)
        if newcomers:
            signals = with_newcomers(signals, self._catalog_of(newcomers).matches(texts))

        offers = Offers.stack(
            [self._offer_of(query.candidates and tuple(query.candidates), newcomers) for query in queries]
        )
        histories = [[column_of[name] for name in query.history if name in column_of] for query in queries]
        features = assemble(signals, self._layout, histories, offers.shares, parts.kind)
        scores = parts.linear.logits(features)
        if parts.trees:
            scores += parts.trees.logits(features)
        familiarity, by_matches = signals.familiarity, None
        if newcomers:
            # Memory says nothing of an unfamiliar request, so there the known candidates compete on equal terms.
            is_new = np.arange(len(ids)) >= len(parts.candidates)
            by_matches = is_new | parts.calibrator.is_unfamiliar(familiarity)[:, None]
            scores = np.where(by_matches, parts.newcomer.logits(features), scores)
        ranking = parts.calibrator.rank(features, scores, offers, familiarity)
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
        columns = former_columns(newcomers, offered, self.parts.featurizer, self._reader)
        return {name: trained[column] for name, column in columns.items()}

    def _answers(self, ranked: Ranked, k: int | None) -> list[Answer]:
        calibrator, answers = self.parts.calibrator, []
        order, probabilities, confidences = ranked.ranking
        for row, (confidence, familiarity) in enumerate(zip(confidences, ranked.familiarity.tolist(), strict=True)):
            length = min(k or calibrator.answer_length(probabilities[row]), ranked.offers.sizes[row])
            answers.append(
                Answer(
                    list(map(ranked.ids.__getitem__, order[row, :length].tolist())),
                    probabilities[row, :length].tolist(),
                    calibrator.defers(confidence, familiarity),
                    confidence,
                    calibrator.is_unfamiliar(familiarity),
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
        return Offers.of(offered, self.parts.featurizer.usual_offer)

    def _index_newcomers(self, newcomers: tuple[Newcomer, ...]) -> Catalog:
        featurizer = self.parts.featurizer
        return Catalog.of(*read_candidates(self._reader, newcomers), featurizer.space, featurizer.mean_texts)


def _renamed(answer: Answer, new_names: Mapping[str, str]) -> Answer:
    if new_names:
        answer.ids = [new_names.get(name, name) for name in answer.ids]
    return answer


def load_head(folder: Path) -> Head:
    _, files = HEAD_FORMAT.read(folder, DECIDING_FILES)
    with damage_named(folder):
        head = Head(read_parts(files))
        _try_out(head)
    return head


def _try_out(head: Head) -> None:
    """Shows that the parts fit together, and reads the embedding table before the first real request."""
    for candidates in (None, [*head.parts.candidates[:1], "a_new_candidate"]):
        try:
            answer = head.decide("Warm up.", candidates=candidates, k=2)
        except NotAvailable:
            raise
        except TabAgentError:  # A card may need a field that this request lacks.
            return
        if not math.isfinite(sum(answer.probabilities, answer.confidence)):
            raise TabAgentError("is damaged: its probabilities are not numbers")
