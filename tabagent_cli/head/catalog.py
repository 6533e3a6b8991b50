"""How well a text matches each candidate's own words. This is all that carries a candidate never seen in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabagent_cli.decisions import Candidate
from tabagent_cli.head.requests import Newcomer
from tabagent_cli.head.space import KIND_BITS, WORD, Reader, Terms, TextSpace
from tabagent_cli.head.sparse import Bags, Floats, Postings, Vectors, products

MATCHES = ("description-words", "name-words", "name-coverage", "description-embedding")


def read_candidates(reader: Reader, candidates: Sequence[Candidate | Newcomer]) -> tuple[Terms, Terms]:
    """Their descriptions, each after its id, and their ids alone."""
    return (
        reader.read([f"{candidate.id} {candidate.description}" for candidate in candidates], "passage"),
        reader.read([candidate.id for candidate in candidates], "passage"),
    )


@dataclass(slots=True)
class Catalog:
    postings: Postings
    embeddings: Floats
    usual: Floats
    """Each match with the mean training text, by field. Taking it off stops a bland description from always winning."""

    @classmethod
    def of(cls, described: Terms, named: Terms, space: TextSpace, mean_texts: Vectors) -> Self:
        no_centre = np.zeros(described.embeddings.shape[1], np.float32)
        names = space.vectors(named, no_centre).bags
        # With these weights, a match grows with the share of the name that the text holds.
        covers = names.where(named.terms & KIND_BITS == WORD)
        idf = space.idf[covers.columns]
        covers.weights = (idf / np.bincount(covers.rows, idf**2)[covers.rows]).astype(np.float32)
        documents = Bags.stack([space.vectors(described, no_centre).bags, names, covers])
        catalog = cls(Postings.of(documents, space.width), described.embeddings, np.empty(0, np.float32))
        catalog.usual = catalog._match(mean_texts)
        return catalog

    def matches(self, fields: Vectors) -> Floats:
        """Queries by MATCHES of each field by candidates, from the queries' texts stacked field after field."""
        count = len(self.embeddings)
        by_query = self._match(fields).reshape(len(self.usual), -1, self.usual.shape[1]).transpose(1, 0, 2)
        return (by_query - self.usual).reshape(len(by_query), -1, count)

    def _match(self, texts: Vectors) -> Floats:
        size = self.embeddings.shape[1]
        by_embedding = products(texts.dense[:, :size], self.embeddings)
        return np.concatenate((self.postings.dot(texts.bags), by_embedding), axis=1)
