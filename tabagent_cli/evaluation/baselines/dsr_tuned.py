"""Dense retrieval with the encoder tuned on the training fold's right answers."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.evaluation.baselines.dsr import TEMPERATURE, Dsr
from tabagent_cli.evaluation.baselines.settings import DsrSettings
from tabagent_cli.evaluation.baselines.torch_models import (
    Tuned,
    add_adapters,
    loading,
    require_extra,
    tune,
    within_memory,
)
from tabagent_cli.schema.table import real_decisions
from tabagent_cli.synth import synthesize

if TYPE_CHECKING:
    from torch import Tensor

MARGINS = np.geomspace(0.005, 1, 48)


class Pair(NamedTuple):
    """A context and one of its right candidates. Candidates are positions in the catalog."""

    context: str
    positive: int
    all_right: Sequence[int]
    hard_negative: int | None = None


class TunedDsr(Tuned[DsrSettings], Dsr):
    """As published, every other candidate of a batch is a negative, even one that is right for this context too.

    `masked` leaves those out and adds a hard negative. `synth` adds paraphrased contexts.
    """

    def __init__(self, settings: DsrSettings, seed: int, masked: bool = False, synth: bool = False) -> None:
        super().__init__(settings, seed)
        self.masked = masked
        self.synth = synth

    def fit(self, train: DecisionSet) -> Self:
        require_extra("neural")
        self._load(train)
        with loading(self.settings.model, "dsr", self.seed):
            add_adapters(self._transformer)
        decisions = self._view.answered((synthesize(train, self.settings.variants) if self.synth else train).decisions)
        with within_memory("dsr"):
            random = np.random.default_rng(self.seed)
            tune(self._encoder, self.settings, random, lambda: self._pairs(decisions), self._losses)
        if train.kind is Kind.MULTI_LABEL and decisions:
            self.margin = self._best_margin(real_decisions(decisions))
        return self

    def _pairs(self, decisions: Sequence[Decision]) -> list[Pair]:
        negatives = self._hard_negatives(decisions) if self.masked else [None] * len(decisions)
        pairs = []
        for decision, negative in zip(decisions, negatives, strict=True):
            context, right = self._view.context(decision.query), self._view.right_positions(decision)
            pairs += [Pair(context, position, right, negative) for position in right]
        return pairs

    def _hard_negatives(self, decisions: Sequence[Decision]) -> Sequence[int | None]:
        """For each decision, the wrong candidate on offer that the encoder now likes best."""
        negatives = []
        for decision, gaps in zip(decisions, self._gaps([each.query for each in decisions]), strict=True):
            best_first = self._view.catalog.offered(decision.query)[np.argsort(gaps, kind="stable")]
            right = self._view.right_positions(decision)
            negatives.append(next((position for position in best_first.tolist() if position not in right), None))
        # The epoch that follows changes the vectors.
        self._passages.clear()
        return negatives

    def _losses(self, pairs: list[Pair]) -> Iterator["Tensor"]:
        columns = [pair.positive for pair in pairs]
        columns += [pair.hard_negative for pair in pairs if pair.hard_negative is not None]
        contexts = self._embed([pair.context for pair in pairs], "query")
        passages = self._embed([self._view.candidates[position] for position in columns], "passage")
        hidden = false_negatives(pairs, columns) if self.masked else None
        yield contrastive_loss(contexts @ passages.T, hidden)

    def _best_margin(self, decisions: Sequence[Decision]) -> float:
        """The margin with the best mean F1 in training: a cosine has no natural threshold."""
        f1_sums = np.zeros(len(MARGINS))
        for decision, gaps in zip(decisions, self._gaps([each.query for each in decisions]), strict=True):
            right = np.isin(self._view.catalog.offered(decision.query), self._view.right_positions(decision))
            taken = gaps <= MARGINS[:, None]
            f1_sums += 2 * (taken & right).sum(axis=1) / (taken.sum(axis=1) + right.sum())
        best = np.flatnonzero(f1_sums == f1_sums.max())
        return float(MARGINS[best[len(best) // 2]])


def false_negatives(pairs: Sequence[Pair], columns: Sequence[int]) -> list[list[bool]]:
    """Where a column is right for a pair's context, apart from the pair's own."""
    return [
        [column != row and position in pair.all_right for column, position in enumerate(columns)]
        for row, pair in enumerate(pairs)
    ]


def contrastive_loss(cosines: "Tensor", hidden: list[list[bool]] | None) -> "Tensor":
    """Softmax loss in which the answer of each row is on the diagonal."""
    import torch

    logits = cosines / TEMPERATURE
    if hidden is not None:
        logits = logits.masked_fill(torch.tensor(hidden, device=logits.device), -torch.inf)
    return -logits.log_softmax(dim=1).diagonal().mean()
