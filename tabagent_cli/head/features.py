"""From queries to an array of features by queries by candidates. Training and deciding share `assemble`.

Where each feature lies in the array that the learner reads.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tabagent_cli.decisions import Kind, Query
from tabagent_cli.head.catalog import MATCHES, Catalog
from tabagent_cli.head.computed import Computed
from tabagent_cli.head.memory import PROFILES, Memory, Profiles, Recollection
from tabagent_cli.head.space import Reader, TextSpace
from tabagent_cli.head.sparse import Floats, Mask, Vectors, constant
from tabagent_cli.head.state import StateSpace, state_vectors
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import state_record

SCORES = ("ridge", "vote", "prior", "lookalikes", *PROFILES)
FLAGS = ("seen", "fresh", "unseen-match", "used", "used-last")
EITHER_SIGN = ("used", "used-last", "schema value", "state value", "dependency value")
"""Any other feature is evidence for a candidate, and must not turn against one: by a fluke in a small set, or
because leaving a group out lowers the prior of exactly the candidates that it chose."""


class Layout:
    """Each text field's matches, the scores and the card's; the same again, standardised within the decision; flags."""

    def __init__(self, text_fields: int, computed: tuple[str, ...] = ()) -> None:
        self.match_count, self.computed = len(MATCHES) * text_fields, computed
        half = self.match_count + len(SCORES) + len(computed)
        self.names = [*MATCHES * text_fields, *SCORES, *computed] * 2 + [*FLAGS]
        self.raw, self.standard = slice(half), slice(half, 2 * half)
        self.standard_request_matches = slice(half, half + len(MATCHES))
        self.flag = {name: 2 * half + place for place, name in enumerate(FLAGS)}

    def named(self, names: Iterable[str]) -> Mask:
        return np.isin(self.names, list(names))

    def within(self, part: slice) -> Mask:
        mask = np.zeros(len(self.names), bool)
        mask[part] = True
        return mask


def layout_of(text_fields: int, operators: Sequence[Operator]) -> Layout:
    """A card's feature goes by its family, and by whether its weight may have either sign."""
    names = (f"{each.feature.family} {'evidence' if each.direction else 'value'}" for each in operators)
    return _layout(text_fields, tuple(names))


_layout = cache(Layout)


_LEAST_VARIANCE, _ONE = constant(1e-4), constant(1)


class Evidence(NamedTuple):
    """Arrays of queries by candidates; those that no query changes may be a single row."""

    matches: Floats
    recalled: Recollection
    familiarity: Floats
    profiles: list[Floats]
    prior: Floats
    seen: Floats
    lookalikes: Floats
    computed: Sequence[Floats] = ()


def assemble(
    evidence: Evidence, layout: Layout, histories: Sequence[Sequence[int]], shares: Floats, kind: Kind
) -> Floats:
    """Queries by features by candidates, as `Layout` orders them."""
    recalled = evidence.recalled
    features = np.zeros((len(shares), len(layout.names), shares.shape[1]), np.float32)
    features[:, : layout.match_count] = evidence.matches
    scores = recalled.ridge + evidence.prior, recalled.vote, evidence.prior, evidence.lookalikes, *evidence.profiles
    for place, score in enumerate(scores, layout.match_count):
        features[:, place] = score
    for place, score in enumerate(evidence.computed, layout.match_count + len(SCORES)):
        features[:, place] = score

    raw, standard = features[:, layout.raw], features[:, layout.standard]
    mean = raw @ shares
    np.subtract(raw, mean, out=standard)
    if kind is Kind.POLICY:
        # How hard a task is can often be told when which arm suits it cannot, so the two are weighed apart.
        raw[:] = mean
    else:
        standard /= np.sqrt((standard * standard) @ shares + _LEAST_VARIANCE)

    flag, unseen = layout.flag, _ONE - evidence.seen
    features[:, flag["seen"]] = evidence.seen
    # Where tasks rarely share a candidate, one that a different task chose is unlikely; a repeat of that task is not.
    features[:, flag["fresh"]] = np.maximum(unseen, recalled.vote * recalled.nearest[:, None])
    features[:, flag["unseen-match"]] = np.add.reduce(features[:, layout.standard_request_matches], axis=1) * unseen
    for row, history in enumerate(histories):
        if history:
            features[row, flag["used"], history] = features[row, flag["used-last"], history[-1]] = 1
    return features


def familiarity(requests: Vectors, centre: Floats, nearest: Floats) -> Floats:
    """The nearest example's similarity, less how far the request lacks what training's requests have in common."""
    return nearest + requests.dense[:, : len(centre)].dot(centre)


@dataclass(slots=True)
class Knowledge:
    """All that training learned about texts and candidates, short of how to weigh it."""

    text_features: list[Feature]
    space: TextSpace
    centres: Floats
    mean_texts: Vectors
    state_space: StateSpace
    catalog: Catalog
    memory: Memory
    profiles: Profiles
    prior: Floats
    seen: Floats
    lookalikes: Floats
    usual_offer: int
    computed: Computed

    @property
    def layout(self) -> Layout:
        return layout_of(len(self.text_features), self.computed.of_pairs)

    def encode(self, queries: Sequence[Query], reader: Reader) -> tuple[Vectors, Vectors | None]:
        """The queries' texts, stacked field after field, and their states."""
        records = list(map(state_record, queries))
        texts = [as_text(feature.read(record)) for feature in self.text_features for record in records]
        stacked = self.space.vectors(reader.read(texts, "query"), self.centres.repeat(len(records), axis=0))
        if not self.state_space:
            return stacked, None
        return stacked, state_vectors(self.state_space.states(records, self.computed.states(queries)))

    def evidence(self, queries: Sequence[Query], stacked: Vectors, state: Vectors | None) -> Evidence:
        texts = stacked.split(len(self.text_features))
        recalled = self.memory.recall(texts, state, len(self.prior))
        return Evidence(
            self.catalog.matches(stacked),
            recalled,
            familiarity(texts[0], self.centres[0], recalled.nearest),
            self.profiles.matches(texts[0]),
            self.prior,
            self.seen,
            self.lookalikes,
            self.computed.pairs(queries),
        )


def with_newcomers(known: Evidence, matches: Floats) -> Evidence:
    """Append candidates that training never saw, of which only the matches are known."""

    def widened(values: Floats) -> Floats:
        return np.concatenate((values, np.zeros((*values.shape[:-1], matches.shape[2]), np.float32)), axis=-1)

    return Evidence(
        np.concatenate((known.matches, matches), axis=2),
        known.recalled._replace(ridge=widened(known.recalled.ridge), vote=widened(known.recalled.vote)),
        known.familiarity,
        list(map(widened, known.profiles)),
        widened(known.prior),
        widened(known.seen),
        widened(known.lookalikes),
        list(map(widened, known.computed)),
    )
