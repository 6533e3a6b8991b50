"""A trained head, and the answers that it gives."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.weights import weights_named
from tabagent_cli.decisions import Decision, Kind, Query
from tabagent_cli.head.calibration import Ranking
from tabagent_cli.head.features import FAMILIES, FEATURES, add_transformer, assemble
from tabagent_cli.head.learner import Cascade, floored
from tabagent_cli.head.memory import NEAREST
from tabagent_cli.head.renames import WHOLESALE, DescriptionMatcher, Inheritance
from tabagent_cli.head.requests import Context, Newcomer, Offer, arguments_of, checked_k, checked_query, read_offer
from tabagent_cli.head.space import Catalog, Described, Reader, read_candidates
from tabagent_cli.head.sparse import Floats, Mask, Offers, chunks
from tabagent_cli.head.storage import (
    DECIDING_FILES,
    ENCODER_FOLDER,
    HEAD_FORMAT,
    Parts,
    damage_named,
    description_hash,
    hashes_of,
    read_parts,
    save_head,
)
from tabagent_cli.head.transformer import MeaningSpace, Transformer
from tabagent_cli.schema.card import is_text_field

PAIRS_AT_ONCE = 100_000
QUERIES_AT_ONCE = 128

_CONTEXT_FIELD = re.compile(r'context\."?((?<=")[^"\\]+|\w+)"?')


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


@dataclass(frozen=True)
class Explanation:
    families: dict[str, dict[str, float]]
    """For each id of the answer, the log-odds that each family gives it above the mean candidate on offer."""
    nearest: dict[str, float]
    """The ids of the most similar training decisions, nearest first, with their similarities."""


class Ranked(NamedTuple):
    ids: Sequence[str]
    offers: Offers
    features: Floats
    """With the transformer's, if every query needed them."""
    familiarity: Floats
    ranking: Ranking


class _Offer(NamedTuple):
    """What is on offer, with each renamed candidate under its name in training."""

    ids: tuple[str, ...] | None
    newcomers: tuple[Newcomer, ...]
    inner_names: Mapping[str, str]
    """By the name on offer."""


class Overlap(NamedTuple):
    """For each of some decisions, what it shares with a training decision."""

    task: Mask
    """Its task, by name or as a rewording. A head of version 1 or 2 did not record tasks, and never says so."""
    request: Mask
    """Its first text field, whatever the letter case and spacing."""
    texts: Mask
    """All the text fields that the head reads."""


class Head:
    """Get one from `tabagent_cli.train` or `tabagent_cli.load`. Threads may share it."""

    def __init__(self, parts: Parts, reader: Reader | None = None, weights: Path | None = None) -> None:
        """`weights` is a folder that may hold the encoder's files."""
        self.parts, self._weights, meaning = parts, weights, parts.featurizer.meaning
        self._reader = reader or Reader(parts.settings.encoder if self.reads_as_sent else STATIC)
        self._transformer = Transformer(meaning.model, weights, meaning.tokens is not None) if meaning else None
        self._layout = parts.featurizer.layout
        self._text_keys = _keys_of_a_bare_text(parts)
        self._column_of = {name: column for column, name in enumerate(parts.candidates)}
        self._matcher = DescriptionMatcher(parts.featurizer, self._reader, self._transformer, self.ids, parts.inherits)
        # An agent offers the same few lists again and again.
        self._catalog_of = lru_cache(maxsize=16)(self._index_newcomers)
        self._offer_of = lru_cache(maxsize=64)(self._index_offer)
        self._inheritance_of = lru_cache(maxsize=16)(self._find_inheritance)
        self._recognised = lru_cache(maxsize=64)(self._recognise)

    def __reduce__(self) -> tuple:
        """Let `copy` and other processes have a head; its caches start afresh there."""
        return Head, (self.parts, None, self._weights)

    @property
    def notes(self) -> list[str]:
        """What its user should be told, such as that it had to be made without a transformer."""
        return self.parts.record.notes

    @property
    def reads_as_sent(self) -> bool:
        """Whether it is of version 1 or 2, whose contexts kept injected text and only the start of a long request."""
        return self.parts.featurizer.seen is not None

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
        found = np.zeros((3, len(queries)), bool)
        if record.hashes is not None and record.tasks is not None and decisions:
            from tabagent_cli.extraction.grouping import repeats_of

            found[0] = repeats_of(record.tasks, decisions)
            found[1:] = np.isin(hashes_of(queries, featurizer.text_features), record.hashes)
        for rows in chunks(len(queries), QUERIES_AT_ONCE) if self.reads_as_sent else ():
            texts = featurizer.encode([queries[row] for row in rows], self._reader).texts
            found[1:, rows] = featurizer.memory.holds(texts.split(len(featurizer.text_features)))
        return Overlap(*found)

    def decide(
        self, context: Context, history: Iterable[str] = (), candidates: Offer | None = None, k: int | None = None
    ) -> Answer:
        """Rank `candidates`, which are ids or `{"id", "description"}` objects; by default, all from training.

        Without `k`, a ranking head gives a shortlist that holds every needed id with the probability that it was
        trained for, a multi-label head every id at 0.5 or above, and any other the best one.
        """
        query, offer = self._prepare(context, history, candidates)
        return _renamed(self._answers(self.rank([query], offer.newcomers), checked_k(k))[0], offer)

    def decide_many(self, requests: Iterable[str | Mapping[str, Any]]) -> list[Answer]:
        """Decide each request, which is a text or an object of `decide`'s arguments, faster than one by one."""
        batches: dict[tuple, list[tuple[int, Query]]] = {}
        offers = []
        for place, request in enumerate(requests):
            *arguments, k = arguments_of(request)
            query, offer = self._prepare(*arguments)
            offers.append(offer)
            batches.setdefault((offer.newcomers, checked_k(k)), []).append((place, query))
        answers: dict[int, Answer] = {}
        for (newcomers, k), batch in batches.items():
            places, queries = zip(*batch, strict=True)
            given = (answer for ranked in self.rank_in_parts(queries, newcomers) for answer in self._answers(ranked, k))
            answers.update(zip(places, given, strict=True))
        return [_renamed(answers[place], offer) for place, offer in enumerate(offers)]

    def explain(
        self, context: Context, history: Iterable[str] = (), candidates: Offer | None = None, k: int | None = None
    ) -> Explanation:
        """Tell why `decide` gives its ids: what each family of features adds, and the nearest training decisions."""
        query, offer = self._prepare(context, history, candidates)
        ranked, featurizer = self.rank([query], offer.newcomers), self.parts.featurizer
        features, ids = ranked.features[0], _renamed(self._answers(ranked, checked_k(k))[0], offer).ids
        stage = self.parts.cascade if self.parts.cascade and len(features) > self._layout.static_count else self.parts
        scores = self._scores(stage, ranked.features, ranked.familiarity)[0]
        by_description = ~np.isclose(scores, stage.linear.logits(features) + self._boost(ranked.features)[0])
        above_mean = features - features[:, ranked.offers.offered[0]].mean(axis=1, keepdims=True)
        family_of = np.array([FEATURES[name].family for name in self._layout.names[: len(features)]])
        families = {}
        for name, column in zip(ids, ranked.ranking.order[0], strict=False):
            added = (stage.newcomer if by_description[column] else stage.linear).weights * above_mean[:, column]
            families[name] = {family: float(added[family_of == family].sum()) for family in FAMILIES}
        if not featurizer.memory.shards:
            return Explanation(families, {})
        _, stacked, state = featurizer.encode([query], self._reader)
        texts = stacked.split(len(featurizer.text_features))
        shard = featurizer.memory.shards[featurizer.memory.shard_of(texts)[0]]
        similar = shard.similarities(texts, state)[0][0, : len(shard.decisions)]
        nearest = np.argsort(-similar, kind="stable")[: min(NEAREST, np.count_nonzero(similar > 0))]
        return Explanation(families, {self.parts.examples[shard.decisions[at]]: float(similar[at]) for at in nearest})

    def renamed(self, candidates: Offer) -> dict[str, str]:
        """Find the ids among `candidates` that `decide` takes for a trained one's new name, each with the old name.

        Candidates that only inherit from trained ones count if most of the offer has such a likely match.
        """
        offer = self._prepare("", (), candidates)[1]
        names = {new: old for new, old in offer.inner_names.items() if old in self._column_of}
        if offer.ids and offer.newcomers and (inheritance := self._inheritance_of(offer.ids, offer.newcomers)):
            on_offer = {inner: name for name, inner in offer.inner_names.items()}
            likely = {on_offer.get(new, new): old for new, old in inheritance.former_names.items()}
            if len(names) + len(likely) >= WHOLESALE * len(offer.ids):
                return names | likely
        return names

    def save(self, folder: str | os.PathLike, with_weights: bool = False) -> None:
        """Write the head. `with_weights` adds its transformer's files, for a machine that cannot download them."""
        meaning, files = self.parts.featurizer.meaning, {}
        if meaning and with_weights:
            if (weights := weights_named(meaning.model)) is None:
                raise TabAgentError(f"the encoder {meaning.encoder!r} cannot be saved with a head; copy its folder")
            files = weights.paths(self._weights or Path(meaning.model))  # The model may be named by its folder.
        save_head(self.parts, Path(folder), files)

    def with_catalog(self, candidates: Sequence[Described]) -> "Head":
        """Make a head that reads these ids and descriptions in place of its own, and keeps all that it counted."""
        old = self.parts.featurizer
        catalog = Catalog.of(read_candidates(self._reader, candidates), old.space, old.mean_texts)
        meaning = old.meaning
        if meaning and self._transformer:
            meaning = meaning.describing(self._transformer.candidates(candidates))
        return Head(replace(self.parts, featurizer=replace(old, catalog=catalog, meaning=meaning)), None, self._weights)

    def rank_in_parts(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Iterable[Ranked]:
        step = max(1, min(QUERIES_AT_ONCE, PAIRS_AT_ONCE // (len(self._column_of) + len(newcomers))))
        return (self.rank(queries[start : start + step], newcomers) for start in range(0, len(queries), step))

    def rank(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...] = ()) -> Ranked:
        """Rank the trained candidates and the `newcomers`, which may inherit from those that are not on offer."""
        ranked = self._ranked(queries, newcomers)
        for row, query in enumerate(queries) if newcomers else ():
            # Training says nothing of an unfamiliar request, so there is nothing to inherit.
            if not self.parts.calibrator.is_unfamiliar(ranked.familiarity[row]):
                self._inherit(query, newcomers, ranked, row)
        return ranked

    def _inherit(self, query: Query, newcomers: tuple[Newcomer, ...], ranked: Ranked, row: int) -> None:
        """Rank the query again as if the absent candidates were back, and blend that into its `row` of `ranked`."""
        offered, (order, probabilities, confidence) = ranked.offers.offered[row], ranked.ranking
        inheritance = self._inheritance_of(query.candidates and tuple(query.candidates), newcomers)
        if inheritance is None:
            return
        history = [inheritance.former_names.get(name, name) for name in query.history]
        restored = [self.ids[column] for column in (*offered[: len(self.ids)].nonzero()[0], *inheritance.absent)]
        trained = self._ranked([Query(query.context, history, restored)], ())
        own = Ranking(order[row : row + 1], probabilities[row : row + 1], confidence[row : row + 1])
        blended = inheritance.blend(own, trained.ranking, offered, self.parts.kind is Kind.SINGLE_CLASS)
        order[row], probabilities[row], confidence[row] = (part[0] for part in blended)

    def _find_inheritance(self, ids: tuple[str, ...] | None, newcomers: tuple[Newcomer, ...]) -> Inheritance | None:
        return self._matcher.inheritance(newcomers, self._offer_of(ids, newcomers).offered[0, : len(self.ids)])

    def _ranked(self, queries: Sequence[Query], newcomers: tuple[Newcomer, ...]) -> Ranked:
        """Score every candidate by the static features, and again with the transformer where that is needed."""
        parts, (ids, column_of) = self.parts, self._columns_with(newcomers)
        encoded = parts.featurizer.encode(queries, self._reader)
        new_catalog, new_meanings = self._catalog_of(newcomers) if newcomers else (None, None)
        signals = parts.featurizer.signals(queries, encoded, new_catalog)
        offers = Offers.stack(
            [self._offer_of(query.candidates and tuple(query.candidates), newcomers) for query in queries]
        )
        histories = [[column_of[name] for name in query.history if name in column_of] for query in queries]
        whole = assemble(signals, self._layout, histories, offers.shares, parts.kind, len(self._layout.names))
        features = static = whole[:, : self._layout.static_count]
        familiarity = signals.familiarity
        scores = self._scores(parts, static, familiarity)
        if parts.cascade and self._transformer and (meaning := parts.featurizer.meaning):
            # No held-out decision showed that the static scores do justice to a new candidate.
            rows = (parts.cascade.is_needed(scores, offers, familiarity) | bool(newcomers)).nonzero()[0]
            if len(rows):
                meanings = self._transformer.requests([encoded.requests[row] for row in rows])
                keywords = signals.scores["keywords"][rows]
                matches = meaning.matches(meanings, keywords, offers.offered[rows], new_meanings)
                added, nearest = parts.featurizer.joint_scores(encoded, rows, meanings, matches)
                full = whole if len(rows) == len(queries) else whole[rows]
                add_transformer(full, added, offers.shares[rows], parts.kind)
                familiarity[rows] = nearest + parts.cascade.familiarity_shift
                scores[rows] = self._scores(parts.cascade, full, familiarity[rows])
                features = full if len(rows) == len(queries) else static
        return Ranked(ids, offers, features, familiarity, parts.calibrator.rank(static, scores, offers, familiarity))

    def _scores(self, stage: Parts | Cascade, features: Floats, familiarity: Floats) -> Floats:
        """Weigh the features with the weights of one stage, into an array of queries by candidates."""
        scores = stage.linear.logits(features)
        if self.parts.trees:
            scores += self._boost(features)
        if self.parts.margins is not None:
            scores = floored(scores, stage.newcomer.logits(features), self.parts.margins)
        if features.shape[2] == len(self._column_of):
            return scores
        if not self.reads_as_sent:
            # Among many new candidates that are alike, a z-score can go far beyond any that the weights were fitted on.
            most = np.where(self._layout.is_standard[: features.shape[1], None], math.sqrt(2 * len(self.ids)), np.inf)
            features = np.minimum(features, most, dtype=np.float32)
        # Memory says nothing of an unfamiliar request, so there the known candidates compete on equal terms.
        is_new = np.arange(features.shape[2]) >= len(self._column_of)
        by_description = is_new | self.parts.calibrator.is_unfamiliar(familiarity)[:, None]
        return np.where(by_description, stage.newcomer.logits(features), scores)

    def _boost(self, features: Floats) -> Floats:
        trees = self.parts.trees
        return trees.logits(features[:, : self._layout.static_count]) if trees else np.zeros(1, np.float32)

    def _prepare(self, context: Any, history: Any, candidates: Any) -> tuple[Query, _Offer]:
        ids, described = read_offer(candidates, self._column_of)
        offer = self._recognised(tuple(ids), described) if ids and described else _Offer(None, (), {})
        if isinstance(context, str):
            context = dict.fromkeys(self._text_keys, context)
        query = checked_query(context, history, offer.ids or ids, self.parts.masked)
        if offer.inner_names:
            query = query._replace(history=[offer.inner_names.get(name, name) for name in query.history])
        return query, offer

    def _recognise(self, ids: tuple[str, ...], described: tuple[Newcomer, ...]) -> _Offer:
        """Set apart the trained ids that now mean something else, and match new ids with absent trained ones."""
        column_of, hashes, matcher = self._column_of, self.parts.record.descriptions, self._matcher
        rewritten = [
            each
            for each in described
            if hashes is not None
            and each.id in column_of
            and hashes[column_of[each.id]] not in (0, description_hash(each.description))
        ]
        changed = matcher.changed(rewritten, [column_of[each.id] for each in rewritten])
        # These go under an inner name that no id can clash with, and that no longer speaks of their old job.
        names = {name: "\0" + "_" * place for place, name in enumerate(changed)}
        on_offer = {inner: name for name, inner in names.items()}
        newcomers = [each._replace(id=names.get(each.id, each.id)) for each in described]
        newcomers = [each for each in newcomers if each.id not in column_of]
        offered = np.zeros(len(column_of), bool)
        offered[[column_of[name] for name in ids if name in column_of and name not in names]] = True
        former = matcher.former_columns([each for each in newcomers if each.description], offered, len(ids))
        names |= {on_offer.get(name, name): self.ids[column] for name, column in former.items()}
        others = tuple(each for each in newcomers if each.id not in former)
        return _Offer(tuple(names.get(name, name) for name in ids), others, names)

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

    def _index_newcomers(self, newcomers: tuple[Newcomer, ...]) -> tuple[Catalog, MeaningSpace | None]:
        trained, terms = self.parts.featurizer, read_candidates(self._reader, newcomers)
        catalog = Catalog.of(terms, trained.space, trained.mean_texts, trained.catalog)
        if trained.meaning and self._transformer:
            return catalog, trained.meaning.describing(self._transformer.candidates(newcomers))
        return catalog, None


def _keys_of_a_bare_text(parts: Parts) -> set[str]:
    """Name the fields of the context that a text stands for."""
    sources = [feature.source for feature in parts.card.features if is_text_field(feature)]
    # Training puts a field that varies first, which is another than `request` in a set without requests.
    first = _CONTEXT_FIELD.fullmatch(parts.featurizer.text_features[0].source)
    keys = {first[1] if first and "context.request" not in sources[1:] else "request"}
    # In logs, a user's only message is both the first and the latest. Heads before version 4 keep their answers.
    if parts.inherits and any(each.source == "context.last_user" for each in parts.featurizer.text_features):
        keys |= {"request", "last_user"}
    return keys


def _renamed(answer: Answer, offer: _Offer) -> Answer:
    if offer.inner_names:
        on_offer = {inner: name for name, inner in offer.inner_names.items()}
        answer.ids = [on_offer.get(name, name) for name in answer.ids]
    return answer


def load_head(folder: Path) -> Head:
    _, files = HEAD_FORMAT.read(folder, DECIDING_FILES)
    with damage_named(folder):
        head = Head(read_parts(files), None, weights if (weights := folder / ENCODER_FOLDER).is_dir() else None)
        _try_out(head)
    return head


def _try_out(head: Head) -> None:
    """Check that the parts fit together, and read the embedding table before the first real request."""
    for candidates in (None, [*head.parts.candidates[:1], "a_new_candidate"]):
        try:
            answer = head.decide("Warm up.", candidates=candidates, k=2)
        except NotAvailable:
            raise
        except TabAgentError:  # A card may need a field that this request lacks.
            return
        if not math.isfinite(sum(answer.probabilities, answer.confidence)):
            raise TabAgentError("is damaged: its probabilities are not numbers")
