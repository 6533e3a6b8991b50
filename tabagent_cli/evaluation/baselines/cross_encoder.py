"""A transformer that reads a context and a candidate together, tuned on the training fold."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.special import expit

from tabagent_cli.decisions import DecisionSet, Query, Scores
from tabagent_cli.evaluation.baselines.settings import CrossEncoderSettings
from tabagent_cli.evaluation.baselines.texts import View
from tabagent_cli.evaluation.baselines.torch_models import (
    Tuned,
    add_adapters,
    best_device,
    loading,
    require_extra,
    run_on_texts,
    token_limit,
    tune,
    within_memory,
)
from tabagent_cli.schema.table import TrainingTable

if TYPE_CHECKING:
    from torch import Tensor


class Row(NamedTuple):
    context: str
    candidate: str
    target: float
    weight: float


class CrossEncoder(Tuned[CrossEncoderSettings]):
    """Class-balanced log loss, with the balance taken out of the scores again. A policy learns its scaled rewards."""

    def fit(self, train: DecisionSet) -> Self:
        require_extra("neural")
        self._load()
        self._view = View(train)
        table = TrainingTable.of(train)
        labels = table.labels
        self._low, self._span = (float(labels.min()), float(np.ptp(labels))) if table.is_policy else (0.0, 1.0)
        self._log_odds = 0.0 if table.is_policy else np.log(max(labels.sum(), 1) / max((1 - labels).sum(), 1))
        random = np.random.default_rng(self.seed)
        with within_memory("cross_encoder"):
            tune(self._network, self.settings, random, lambda: self._draw_rows(table, random), self._losses)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        import torch

        with torch.no_grad(), within_memory("cross_encoder"):
            return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        candidates = [self._view.candidates[position] for position in self._view.catalog.offered(query)]
        logits = self._logits([self._view.context(query)] * len(candidates), candidates)
        return self._low + self._span * expit(logits.cpu().double().numpy() + self._log_odds)

    def _load(self) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        name = self.settings.model
        with loading(name, "cross_encoder", self.seed):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            if self._tokenizer.pad_token is None:
                raise ValueError("its tokenizer cannot pad")
            network = AutoModelForSequenceClassification.from_pretrained(
                name, num_labels=1, ignore_mismatched_sizes=True
            )
            add_adapters(network.base_model)
            self._network = network.float().to(best_device()).eval()
        self._limit = token_limit(self.settings.max_tokens, self._tokenizer, network.config)

    def _draw_rows(self, table: TrainingTable, random: np.random.Generator) -> list[Row]:
        """Every right candidate and a sample of the others. A policy's arms are sampled whatever their rewards."""
        drawn = []
        for query, offer, labels in zip(table.queries, table.offers, table.by_decision(table.labels), strict=True):
            always = np.zeros(len(offer), bool) if table.is_policy else labels > 0
            places = [*np.flatnonzero(always), *random.permutation(np.flatnonzero(~always))[: self.settings.negatives]]
            context, targets = self._view.context(query), (labels - self._low) / (self._span or 1.0)
            drawn += [Row(context, self._view.candidates[offer[place]], targets[place], 1.0) for place in places]
        if table.is_policy:
            return drawn
        share = np.mean([row.target for row in drawn])
        return [row._replace(weight=0.5 / (share if row.target else 1 - share)) for row in drawn]

    def _losses(self, rows: list[Row]) -> Iterator["Tensor"]:
        from torch.nn.functional import binary_cross_entropy_with_logits

        contexts, candidates, targets, weights = zip(*rows, strict=True)
        logits = self._logits(contexts, candidates)
        yield binary_cross_entropy_with_logits(logits, logits.new_tensor(targets), logits.new_tensor(weights))

    def _logits(self, contexts: Sequence[str], candidates: Sequence[str]) -> "Tensor":
        return run_on_texts(
            lambda inputs: self._network(**inputs).logits[:, 0], self._tokenizer, self._limit, contexts, candidates
        )
