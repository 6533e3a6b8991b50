"""Sparse vectors and offers as plain numpy arrays: scipy's cost for one call exceeds a whole decision's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]

GRID = 256
"""A stored embedding is made of multiples of one over this, so that each number fits a byte."""
ONE_THREAD_SIZE = 460_800
"""OpenBLAS multiplies a vector by a matrix of fewer numbers than this on one thread."""


@dataclass(slots=True)
class Bags:
    """Sparse rows as a list of entries, sorted by row."""

    count: int
    rows: Ints
    columns: Ints
    weights: Floats

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(count, np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))

    @classmethod
    def stack(cls, parts: Sequence["Bags"]) -> Self:
        firsts = np.cumsum([0, *(part.count for part in parts)])
        return cls(
            int(firsts[-1]),
            np.concatenate([part.rows + first for part, first in zip(parts, firsts[:-1], strict=True)]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def take(self, rows: Ints) -> "Bags":
        stops = self.rows.searchsorted(rows, side="right")
        lengths = stops - self.rows.searchsorted(rows)
        entries = spans(stops, lengths)
        return Bags(len(rows), np.arange(len(rows)).repeat(lengths), self.columns[entries], self.weights[entries])

    def where(self, kept: Mask) -> "Bags":
        return Bags(self.count, self.rows[kept], self.columns[kept], self.weights[kept])


@dataclass(slots=True)
class Postings:
    """An inverted index: for each column, the documents that have it."""

    count: int
    starts: Ints
    documents: Ints
    weights: Floats

    @classmethod
    def of(cls, bags: Bags, width: int) -> Self:
        bags = bags.where(bags.weights != 0)
        order = bags.columns.argsort()
        starts = np.zeros(width + 1, np.intp)
        np.bincount(bags.columns, minlength=width).cumsum(out=starts[1:])
        return cls(bags.count, starts, bags.rows[order].astype(np.int32), bags.weights[order])

    def dot(self, bags: Bags, weighted: bool = True) -> Floats:
        """Multiply each bag with each document, into an array of bags by documents. Unweighted, each term counts 1."""
        stops = self.starts[1:][bags.columns]
        lengths = stops - self.starts[bags.columns]
        entries = spans(stops, lengths)
        cells, products = self.documents.take(entries), self.weights.take(entries)
        if bags.count > 1:
            cells = cells + (bags.rows * self.count).repeat(lengths)
        if weighted:
            products *= bags.weights.repeat(lengths)
        return np.bincount(cells, products, bags.count * self.count).astype(np.float32).reshape(bags.count, self.count)


@dataclass(slots=True)
class Vectors:
    """Rows with a dense part and a sparse part."""

    dense: Floats
    bags: Bags

    @classmethod
    def stack(cls, parts: Sequence["Vectors"]) -> Self:
        return cls(np.concatenate([part.dense for part in parts]), Bags.stack([part.bags for part in parts]))

    def take(self, rows: Ints) -> "Vectors":
        return Vectors(self.dense[rows], self.bags.take(rows))

    def split(self, parts: int) -> list["Vectors"]:
        """Undo the stacking of parts of equal size."""
        if parts == 1:
            return [self]
        bags, size = self.bags, self.bags.count // parts
        firsts = range(0, bags.count + 1, size)
        ends = bags.rows.searchsorted(firsts).tolist()
        return [
            Vectors(
                self.dense[first : first + size],
                Bags(size, bags.rows[entries] - first, bags.columns[entries], bags.weights[entries]),
            )
            for first, entries in zip(firsts, map(slice, ends, ends[1:]), strict=False)
        ]


def constant(value: float, dtype: type = np.float32) -> NDArray:
    """Wrap a number once: in a single decision, numpy takes longer to convert a Python number than to compute."""
    return np.array(value, dtype)


def spans(stops: Ints, lengths: Ints) -> Ints:
    """Join the ranges of these lengths that end at these stops."""
    shifts = (stops - np.add.accumulate(lengths)).repeat(lengths)
    shifts += np.arange(len(shifts))
    return shifts


def products(queries: Floats, table: Floats) -> Floats:
    """Multiply queries by the table's rows. One query stays on one thread: on busy cores, BLAS's threads stall."""
    if len(queries) != 1:
        return queries @ table.T
    return queries.dot(table.T) if table.size < ONE_THREAD_SIZE else np.vecdot(table, queries)[None]


def on_grid(values: Floats) -> Floats:
    return np.rint(values * GRID).clip(-127, 127) / np.float32(GRID)


def half_precision(values: Floats) -> Floats:
    """Round as saving in 16 bits would, so that a loaded head gives the very answers of the trained one."""
    return values.astype(np.float16).astype(np.float32)


def chunks(count: int, size: int) -> list[Ints]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


LOWEST_SCORE = -60.0
HIGHEST_SCORE = 60.0


class Offers(NamedTuple):
    """Arrays with a row per query."""

    offered: Mask
    shares: Floats
    """Each candidate's weight in its decision's mean and spread."""
    ceilings: Floats
    """The most that each candidate may score: one that is not on offer stays below all that are."""
    sizes: list[int]

    @classmethod
    def of(cls, offered: Mask, usual_size: int) -> Self:
        sizes = offered.sum(axis=1, keepdims=True, dtype=np.float32)
        # Among two candidates no z-score passes 1, so the rest of the catalog tops up an offer narrower than usual.
        totals = np.maximum(sizes, usual_size)
        shares = np.where(offered, 1, (totals - sizes) / (offered.shape[1] + 1e-3 - sizes)) / totals
        ceilings = np.where(offered, np.float32(HIGHEST_SCORE), LOWEST_SCORE - 1)
        return cls(offered, shares[:, :, None], ceilings, sizes[:, 0].astype(int).tolist())

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        offered, shares, ceilings, sizes = map(np.concatenate, zip(*parts, strict=True))
        return cls(offered, shares, ceilings, sizes.tolist())
