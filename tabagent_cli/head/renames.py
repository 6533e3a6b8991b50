"""Carry what a head has learned over to a catalog whose names or descriptions have changed.

A new id whose description clearly is that of an absent trained candidate is taken for that candidate. One that only
resembles some absent candidates stays new, and inherits a part of their probabilities.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.head.calibration import Ranking
from tabagent_cli.head.features import Featurizer
from tabagent_cli.head.requests import Newcomer
from tabagent_cli.head.space import Reader, centred
from tabagent_cli.head.sparse import Floats, Ints, Mask, chunks, products
from tabagent_cli.head.transformer import Transformer, passage_of
from tabagent_cli.schema.fields import id_words

CHOICES = 3
"""Siblings such as enable_x and disable_x can swap places, so a newcomer whose best match is taken gets its next."""
PLAUSIBLE = 0.25
SURE, SURE_LEAD = 0.5, 0.2
WHOLESALE, TYPICAL = 0.75, 0.4
"""If this share of an offer matches, with this median similarity, then the catalog was renamed as a whole."""
PLAUSIBLE_MEANING, TYPICAL_MEANING, MAX_ASSIGNED = 0.05, 0.22, 4_000_000
"""Only for heads of version 3, which inherit nothing and must answer as they did."""
UNRELATED_WORDS, UNRELATED_MEANING, CLEARLY_ANOTHER = 0.05, 0.24, 0.3
"""A description says something new if it is less like the trained one than this, or this much more like another."""
FEW_REWORDED = 4

EVEN_ODDS, TEMPERATURE = 0.25, 0.03
"""A pair of this similarity is as likely as no match at all, and each step of the second multiplies its odds by e."""
LAYOUT_WEIGHT, LAYOUT_ROUNDS = 0.4, 3
"""What it adds to a pair's similarity if both have the same place among the others of their own catalog."""
BALANCING_ROUNDS = 100
MAX_HEIRS, NEAREST_ABSENT = 1000, 10
LEAST_INHERITANCE = 0.1
"""If no newcomer inherits this much, it is not worth ranking a request a second time."""


class Inheritance(NamedTuple):
    """How much of the probability of each of some trained candidates goes to each newcomer."""

    absent: Ints
    """Their columns."""
    shares: NDArray
    """Newcomers by `absent`. No row and no column sums to more than `weight`."""
    weight: float
    """How much the ranking of the trained candidates counts beside that of the offer as it is."""
    former_names: dict[str, str]
    """By a newcomer's id, the trained candidate that it more likely is than not."""

    def blend(self, own: Ranking, trained: Ranking, offered: Mask, sums_to_one: bool) -> Ranking:
        """Blend one query's ranking of the offer with its ranking of the `trained` candidates behind the offer.

        The second counts only as far as it is confident, which it seldom is of a request that needs a really new tool.
        """
        weight, shares = self.weight * trained.confidence[0], self.shares * trained.confidence[0]
        as_offered, as_trained = _by_column(own), _by_column(trained)
        inherited = np.append(weight * as_trained, shares @ as_trained[self.absent])
        kept = 1 - np.append(np.full(len(as_trained), weight), shares.sum(axis=1))
        probabilities = (inherited + kept * as_offered) * offered
        if sums_to_one:
            probabilities /= probabilities.sum()
        order = np.lexsort((-probabilities, ~offered))
        # Each ranking vouches only for its own first choice, and only as far as the blend's first choice follows it.
        first, trained_first = order[0], trained.order[0, 0]
        follows = weight * (first == trained_first)
        if first >= len(as_trained):
            follows = shares[first - len(as_trained)] @ (self.absent == trained_first)
        confidence = follows * trained.confidence[0] + kept[first] * (first == own.order[0, 0]) * own.confidence[0]
        return Ranking(order[None], probabilities[order][None], [float(confidence)])


def _by_column(ranking: Ranking) -> NDArray:
    return ranking.probabilities[0, ranking.order[0].argsort()]


class _Pair(NamedTuple):
    similarity: float
    lead: float
    """Over the trained candidate that is most like the newcomer, after this one."""
    name: str
    column: int


@dataclass
class DescriptionMatcher:
    """Compares the descriptions on offer with those that a head was trained with."""

    featurizer: Featurizer
    reader: Reader
    transformer: Transformer | None
    ids: Sequence[str]
    inherits: bool

    def changed(self, rewritten: Sequence[Newcomer], columns: Sequence[int]) -> list[str]:
        """Find the ids whose new description is no rewording of the trained one in their column."""
        # Without its id, which has not changed and would vouch for any description.
        bare, meaning = [each._replace(id="") for each in rewritten], self.featurizer.meaning
        rows, least = self._similarities(bare), UNRELATED_WORDS
        if bare and self.transformer and meaning:
            vectors = self.transformer.passages([each.description for each in bare])
            rows, least = (meaning.descriptions @ vector for vector in vectors), UNRELATED_MEANING
        pairs = [(similar[column], similar.max()) for column, similar in zip(columns, rows, strict=True)]
        if self.inherits and sum(own >= least for own, _ in pairs) > max(FEW_REWORDED, len(pairs) / 2):
            least /= 2  # The catalog was reworded as a whole, so a distant description is more likely a free rewording.
        return [
            each.id
            for each, (own, best) in zip(rewritten, pairs, strict=True)
            if own < least or best - own > CLEARLY_ANOTHER
        ]

    def former_columns(self, newcomers: Sequence[Newcomer], offered: Mask, offer_size: int) -> dict[str, int]:
        """Find the newcomers that read like a trained candidate that is no longer `offered`, each with its column.

        When nearly the whole offer matches, a catalog was renamed. A lone match is more often a new tool of a known
        sort, so it has to be much closer.
        """
        if offered.all() or not newcomers:
            return {}
        needed, rows = WHOLESALE * offer_size, self._similarities(newcomers)
        if self.transformer and not self.inherits and needed <= len(newcomers) <= MAX_ASSIGNED / len(offered):
            from scipy.optimize import linear_sum_assignment

            # Reworded siblings are easily confused one by one, and seldom in the best assignment of them all.
            table = np.array(list(rows))
            places, columns = linear_sum_assignment(table * ~offered, maximize=True)
            closeness, rows = table[places, columns] * ~offered[columns], iter(table)
            if (kept := closeness >= PLAUSIBLE_MEANING).sum() >= needed and np.median(closeness) >= TYPICAL_MEANING:
                return {newcomers[at].id: int(column) for at, column in zip(places[kept], columns[kept], strict=True)}
        matched: dict[str, _Pair] = {}
        taken = set()
        for pair in sorted(_plausible_pairs(newcomers, rows, offered), reverse=True):
            if pair.name not in matched and pair.column not in taken:
                matched[pair.name] = pair
                taken.add(pair.column)
        is_wholesale = len(matched) >= needed and np.median([each.similarity for each in matched.values()]) >= TYPICAL
        return {
            name: pair.column
            for name, pair in matched.items()
            if is_wholesale or (pair.similarity >= SURE and pair.lead >= SURE_LEAD)
        }

    def inheritance(self, newcomers: Sequence[Newcomer], offered: Mask) -> Inheritance | None:
        """Share out the trained candidates that are not `offered` among the newcomers that resemble them.

        It counts by the share of the offer that is new: a lone newcomer among known tools is usually a new tool.
        """
        meaning, transformer = self.featurizer.meaning, self.transformer
        weight = len(newcomers) / (len(newcomers) + int(offered.sum()))
        is_worthwhile = weight >= LEAST_INHERITANCE and len(newcomers) <= MAX_HEIRS and not offered.all()
        if not (self.inherits and is_worthwhile and transformer and meaning):
            return None
        # A new name may be a hash, so it is read only where there is no description.
        texts = [each.description or id_words(each.id) for each in newcomers]
        new, absent = transformer.passages(texts), (~offered).nonzero()[0]
        by_description = new @ meaning.descriptions[absent].T
        nearest = np.unique(np.argsort(-by_description, axis=1, kind="stable")[:, :NEAREST_ABSENT])
        absent = absent[nearest]
        old_ids = [self.ids[column] for column in absent.tolist()]
        by_name = products(new, transformer.passages(list(map(id_words, old_ids))))
        by_words, by_embedding = (each[:, absent] for each in self._static_similarities(texts))
        similar = (2 * by_description[:, nearest] + by_name + by_words + by_embedding) / 4
        chances = _soft_assignment(similar, new, meaning.descriptions[absent])
        if weight * chances.sum(axis=1).max() < LEAST_INHERITANCE:
            return None
        former_names = {newcomers[row].id: old_ids[place] for row, place in np.argwhere(chances > 0.5)}
        return Inheritance(absent, weight * chances, weight, former_names)

    def _similarities(self, newcomers: Sequence[Newcomer]) -> Iterator[Floats]:
        """Compare each newcomer with the trained candidates. Its name may be noise, so it is also read without it."""
        space, meaning = self.featurizer.space, self.featurizer.meaning
        for rows in chunks(len(newcomers), 128):
            some = newcomers[rows[0] : rows[-1] + 1]
            texts = [text for name, own in some for text in (own, f"{name} {own}")]
            similar, by_embedding = self._static_similarities(texts)
            similar += space.scales[-1] ** 2 * by_embedding
            if self.transformer and meaning:
                meant = self.transformer.passages([text for one in some for text in (one.description, passage_of(one))])
                descriptions, middle = centred(meaning.descriptions)
                similar += unit_length(meant - middle) @ descriptions.T
                similar *= 0.6
            yield from similar.reshape(len(some), 2, -1).max(axis=1)

    def _static_similarities(self, texts: Sequence[str]) -> tuple[Floats, Floats]:
        """Compare texts with the trained candidates by their words, and by their static embeddings."""
        catalog, terms = self.featurizer.catalog, self.reader.read(texts, "passage")
        trained, centre = catalog.embeddings, catalog.centre
        if centre is None:
            centre = trained.mean(axis=0)
            trained = unit_length(trained - centre)
        by_words = catalog.postings.dot(self.featurizer.space.vectors(terms, centre).bags)[:, : len(trained)]
        return by_words, unit_length(terms.embeddings - centre) @ trained.T


def _soft_assignment(similar: NDArray, new: Floats, old: Floats) -> NDArray:
    """Estimate the chance that each new candidate is each old one, from their similarities and their own vectors.

    A rewording changes every description, but hardly which ones are alike. So each round favours the pairs whose
    neighbours were paired too, which also tells a reworded catalog from an unrelated one.
    """
    among_new, among_old = _among_themselves(new), _among_themselves(old)
    among_new /= np.vecdot(among_new, among_new)[:, None] + 0.1
    chances = _balanced(similar)
    for _ in range(LAYOUT_ROUNDS):
        chances = _balanced(similar + LAYOUT_WEIGHT * among_new @ chances @ among_old)
    return chances


def _among_themselves(vectors: Floats) -> Floats:
    apart = centred(vectors)[0]
    cosines = apart @ apart.T
    np.fill_diagonal(cosines, 0)
    return cosines


def _balanced(similar: NDArray) -> NDArray:
    """Scale the odds by Sinkhorn's method, until each row and each column, with its chance of no match, sums to 1."""
    odds, columns = np.exp((similar - EVEN_ODDS) / TEMPERATURE, dtype=float), np.ones(similar.shape[1])
    for _ in range(BALANCING_ROUNDS):
        columns = 1 / (1 / (odds @ columns + 1) @ odds + 1)
    return odds * columns / (odds @ columns + 1)[:, None]


def _plausible_pairs(newcomers: Sequence[Newcomer], similarities: Iterable[Floats], offered: Mask) -> Iterator[_Pair]:
    for newcomer, similar in zip(newcomers, similarities, strict=True):
        best = np.argsort(-similar, kind="stable")[:CHOICES].tolist()
        for column in best:
            if similar[column] >= PLAUSIBLE and not offered[column]:
                rival = max((similar[other] for other in best if other != column), default=0)
                yield _Pair(similar[column], similar[column] - rival, newcomer.id, column)
