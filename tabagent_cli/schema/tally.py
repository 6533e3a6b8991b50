"""For each of some sets of training decisions, each candidate's total label and the times that it was on offer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabagent_cli.schema.operators_base import Learned
from tabagent_cli.schema.table import Numbers, TrainingTable


def tally(table: TrainingTable, sets_of_decision: Sequence[Sequence[int]], sets: int) -> Learned:
    """Sparse rows, so that neither a large catalog nor many sets make it large."""
    position, decisions = table.catalog.position, table.decisions
    members = _rows(sets_of_decision, sets).T.tocsr()
    outcomes = [decision.labels for decision in decisions]
    labels = _rows([[position[name] for name in outcome] for outcome in outcomes], len(position))
    labels.data[:] = [label for outcome in outcomes for label in outcome.values()]
    listed = _rows([[position[name] for name in decision.candidates or ()] for decision in decisions], len(position))
    learned = {"offers_of_all": members @ np.array([not decision.candidates for decision in decisions], float)}
    for name, sums in ("labels", members @ labels), ("offers", members @ listed):
        learned |= {name: sums.data, f"{name}_columns": sums.indices, f"{name}_starts": sums.indptr}
    return learned


def totals(learned: Learned, sets: Sequence[int], candidates: int) -> tuple[Numbers, Numbers]:
    """The labels and the offers, each as `sets` by candidates."""
    labels, offers = np.zeros((2, len(sets), candidates))
    for name, sums in ("labels", labels), ("offers", offers):
        values, columns, starts = learned[name], learned[f"{name}_columns"], learned[f"{name}_starts"]
        for row, number in enumerate(sets if len(values) else ()):
            entries = slice(starts[number], starts[number + 1])
            sums[row][columns[entries]] = values[entries]
    return labels, offers + learned["offers_of_all"].take(sets)[:, None]


def _rows(columns: Sequence[Sequence[int]], width: int) -> Any:
    from scipy.sparse import csr_array

    flat = np.array([column for row in columns for column in row], np.intp)
    return csr_array((np.ones(len(flat)), flat, np.cumsum([0, *map(len, columns)])), (len(columns), width))
