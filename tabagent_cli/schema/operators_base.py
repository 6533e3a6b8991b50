"""What every operator is: something fitted on a training table, which then computes values for any table.

Only fitting may use scipy or scikit-learn, because a saved head decides without importing them.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tabagent_cli.base.encoders import Encoder
from tabagent_cli.schema.card import Feature, ValueType
from tabagent_cli.schema.fields import plain_text
from tabagent_cli.schema.table import Catalog, Indices, Table, TrainingTable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Level = Literal["decision", "candidate", "row"]
Learned = dict[str, NDArray]


class Columns(NamedTuple):
    """An operator's values, stored once for each decision, candidate or row that they describe."""

    per: Level
    values: "csr_array"


class Operator:
    gives: ClassVar[ValueType] = "number"
    describes: ClassVar[Level | None] = None
    """What there is one value for. By default, whatever the source is read from."""
    reads: ClassVar[Level | None] = None
    """What the source has to be read from, if that matters."""
    uses_labels: ClassVar[bool] = False
    """Our head then gives each training decision the values of a fit without that decision's group."""
    direction: ClassVar[int] = 0
    """1 if a higher value can only speak for a candidate, and -1 if only against it."""

    def __init__(self, feature: Feature, encoder: Encoder) -> None:
        self.feature = feature
        self.encoder = encoder
        self.learned: Learned = {}
        self._prepared: tuple[Any, Any] = None, None

    def learn(self, train: TrainingTable) -> Learned:
        """Return what `values` needs from the training rows, as arrays of numbers. They are all that a head saves."""
        return {}

    def prepare(self, catalog: Catalog) -> Any:
        """Compute what depends on the catalog alone. `prepared` caches it."""

    def values(self, table: Table) -> ArrayLike:
        """Return a number for each decision, candidate or row, as `per` says."""
        raise NotImplementedError

    def fit(self, train: TrainingTable) -> None:
        self.learned, self._prepared = self.learn(train), (None, None)

    def prepared(self, catalog: Catalog) -> Any:
        records, kept = self._prepared
        if records is not catalog.records:
            kept = self.prepare(catalog)
            self._prepared = catalog.records, kept
        return kept

    def compute(self, table: Table) -> Columns:
        from scipy.sparse import csr_array

        return Columns(self.per, csr_array(np.asarray(self.values(table), dtype=np.float32).reshape(-1, 1)))

    @property
    def per(self) -> Level:
        return self.describes or self.source_level

    @property
    def source_level(self) -> Level:
        return "candidate" if self.feature.family == "schema" else "decision"

    def read(self, table: Table) -> list[Any]:
        """Read the feature's source, for each decision or each candidate."""
        records = table.catalog.records if self.source_level == "candidate" else table.records
        return [self.feature.read(record) for record in records]

    def read_texts(self, table: Table) -> list[str]:
        return [plain_text(value) for value in self.read(table)]


def row_owners(table: Table, per: Level) -> Indices:
    """Return, for each row of the table, the position of its value among values of that level."""
    if per == "row":
        return np.arange(len(table.row_decision))
    return table.row_candidate if per == "candidate" else table.row_decision


def offered_rows(table: Table, by_decision: Iterable[NDArray]) -> NDArray:
    """Pick the offered candidates' values from an array over the catalog for each decision. Returns shape (rows,)."""
    return np.concatenate([values[offer] for values, offer in zip(by_decision, table.offers, strict=True)])


def distinct(texts: Iterable[str]) -> tuple[list[str], Indices]:
    """Return each text once, and for every given text its position among those."""
    positions: dict[str, int] = {}
    inverse = np.array([positions.setdefault(text, len(positions)) for text in texts], dtype=np.intp)
    return list(positions), inverse
