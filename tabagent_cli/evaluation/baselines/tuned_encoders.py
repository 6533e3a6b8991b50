"""The two baselines that tune an encoder: dense retrieval and the cross-encoder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from tabagent_cli.base.encoders import Role, Vectors, prefix_for
from tabagent_cli.base.weights import TENSORS, weights_named
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.baselines.embedding import TEMPERATURE, DenseRetrieval
from tabagent_cli.evaluation.baselines.settings import CrossEncoderSettings, DsrSettings
from tabagent_cli.evaluation.baselines.texts import DecisionTexts
from tabagent_cli.evaluation.baselines.tuning import (
    TOKENS_AT_ONCE,
    FineTuned,
    add_adapters,
    best_device,
    quicker_on_a_cpu,
    run_on_texts,
)
from tabagent_cli.schema.table import TrainingTable, real_decisions
from tabagent_cli.synth import synthesize

if TYPE_CHECKING:
    from torch import Tensor

MARGINS = np.geomspace(0.005, 1, 48)

# Dropout on the attention weights would double the time of a long text.
_QUICK_ATTENTION = {"attention_probs_dropout_prob": 0.0}


class Pair(NamedTuple):
    """A context and one of its right candidates. Candidates are positions in the catalog."""

    context: str
    positive: int
    all_right: Sequence[int]
    hard_negative: int | None = None


class TunedDenseRetrieval(FineTuned[DsrSettings], DenseRetrieval):
    """As published, every other candidate of a batch is a negative, even one that is right for this context too.

    `masked` leaves those out and adds a hard negative. `synth` adds paraphrased contexts.
    """

    settings_key = "dsr"

    def __init__(self, settings: DsrSettings, seed: int, masked: bool = False, synth: bool = False) -> None:
        super().__init__(settings, seed)
        self.masked, self.synth = masked, synth

    def fit(self, train: DecisionSet) -> Self:
        with self._loading():
            from sentence_transformers import SentenceTransformer

            # A pinned model is read from its verified files, and is pooled by the mean, as any bare BERT is.
            pinned = weights_named(self.settings.model)
            source = str(pinned.paths(Path(self.settings.model))[TENSORS].parent) if pinned else self.settings.model
            self._network = SentenceTransformer(source, device=best_device(), config_kwargs=_QUICK_ATTENTION).float()
            if not hasattr(self._network[0], "auto_model"):
                raise ValueError("it is not a transformer")
            add_adapters(self._network[0].auto_model)
        self._limit = self._token_limit(self._network.tokenizer, self._network[0].auto_model.config)
        self._texts, self._passages = DecisionTexts(train), {}
        decisions = self._texts.answered((synthesize(train, self.settings.variants) if self.synth else train).decisions)
        with quicker_on_a_cpu(self._network[0].auto_model):
            self._tune(self._network, lambda random: self._pairs(decisions), self._losses)
        if train.kind is Kind.MULTI_LABEL and decisions:
            self.margin = self._best_margin(real_decisions(decisions))
        return self

    def _encode(self, texts: Sequence[str], role: Role) -> Vectors:
        import torch

        with torch.no_grad(), self._within_memory():
            return self._embed(texts, role).cpu().numpy()

    def _embed(self, texts: Sequence[str], role: Role) -> "Tensor":
        from torch.nn.functional import normalize

        def pooled(inputs: Any) -> "Tensor":
            return self._network(dict(inputs))["sentence_embedding"]

        prefixed = [prefix_for(self.settings.model, role) + text for text in texts]
        return normalize(run_on_texts(pooled, self._network.tokenizer, self._limit, prefixed))

    def _pairs(self, decisions: Sequence[Decision]) -> list[Pair]:
        negatives = self._hard_negatives(decisions) if self.masked else [None] * len(decisions)
        pairs = []
        for decision, negative in zip(decisions, negatives, strict=True):
            context, right = self._texts.context(decision.query), self._texts.right_positions(decision)
            pairs += [Pair(context, position, right, negative) for position in right]
        return pairs

    def _hard_negatives(self, decisions: Sequence[Decision]) -> Sequence[int | None]:
        """Find, for each decision, the wrong candidate on offer that the encoder now ranks highest."""
        negatives = []
        for decision, gaps in zip(decisions, self._gaps([each.query for each in decisions]), strict=True):
            best_first = self._texts.catalog.offered(decision.query)[np.argsort(gaps, kind="stable")]
            right = self._texts.right_positions(decision)
            negatives.append(next((position for position in best_first.tolist() if position not in right), None))
        self._passages.clear()  # The epoch that follows changes the vectors.
        return negatives

    def _losses(self, pairs: list[Pair]) -> Iterator["Tensor"]:
        columns = [pair.positive for pair in pairs]
        columns += [pair.hard_negative for pair in pairs if pair.hard_negative is not None]
        contexts = self._embed([pair.context for pair in pairs], "query")
        passages = self._embed([self._texts.candidates[position] for position in columns], "passage")
        # Not a matrix product, which would be in bfloat16, whose steps are as wide as the gaps between e5's cosines.
        cosines = (contexts[:, None] * passages).sum(dim=2)
        yield contrastive_loss(cosines, false_negatives(pairs, columns) if self.masked else None)

    def _best_margin(self, decisions: Sequence[Decision]) -> float:
        """Find the margin with the best mean F1 in training, since a cosine has no natural threshold."""
        f1_sums = np.zeros(len(MARGINS))
        for decision, gaps in zip(decisions, self._gaps([each.query for each in decisions]), strict=True):
            right = np.isin(self._texts.catalog.offered(decision.query), self._texts.right_positions(decision))
            taken = gaps <= MARGINS[:, None]
            f1_sums += 2 * (taken & right).sum(axis=1) / (taken.sum(axis=1) + right.sum())
        best = np.flatnonzero(f1_sums == f1_sums.max())
        return float(MARGINS[best[len(best) // 2]])


def false_negatives(pairs: Sequence[Pair], columns: Sequence[int]) -> list[list[bool]]:
    """Mark, in pairs by columns, each column that is right for a pair's context, apart from the pair's own."""
    return [
        [column != row and position in pair.all_right for column, position in enumerate(columns)]
        for row, pair in enumerate(pairs)
    ]


def contrastive_loss(cosines: "Tensor", hidden: list[list[bool]] | None) -> "Tensor":
    """Compute the softmax loss in which the answer of each row is on the diagonal."""
    import torch

    logits = cosines / TEMPERATURE
    if hidden is not None:
        logits = logits.masked_fill(torch.tensor(hidden, device=logits.device), -torch.inf)
    return -logits.log_softmax(dim=1).diagonal().mean()


def skip_unread_tokens(classifier: Any) -> None:
    """BERT's classifier reads only the first token, so drop the others once the last layer has attended to them."""
    if classifier.config.model_type == "bert":
        after_attention = classifier.base_model.encoder.layer[-1].attention.output
        after_attention.register_forward_pre_hook(lambda _, inputs: tuple(states[:, :1] for states in inputs))


class Row(NamedTuple):
    context: str
    candidate: str
    target: float
    weight: float


class CrossEncoder(FineTuned[CrossEncoderSettings]):
    """A transformer that reads a context and a candidate together.

    Its log loss is class-balanced, and the balance is taken out of the scores again. A policy learns scaled rewards.
    """

    settings_key = "cross_encoder"

    def fit(self, train: DecisionSet) -> Self:
        with self._loading():
            from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

            name = self.settings.model
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            if self._tokenizer.pad_token is None:
                raise ValueError("its tokenizer cannot pad")
            config = AutoConfig.from_pretrained(name, num_labels=1, **_QUICK_ATTENTION)
            network = AutoModelForSequenceClassification.from_pretrained(
                name, config=config, ignore_mismatched_sizes=True
            )
            add_adapters(network.base_model)
            skip_unread_tokens(network)
            self._network = network.float().to(best_device()).eval()
        self._limit, self._texts = self._token_limit(self._tokenizer, config), DecisionTexts(train)
        table = TrainingTable.of(train)
        labels = table.labels
        self._low, self._span = (float(labels.min()), float(np.ptp(labels))) if table.is_policy else (0.0, 1.0)
        self._log_odds = 0.0 if table.is_policy else np.log(max(labels.sum(), 1) / max((1 - labels).sum(), 1))
        with quicker_on_a_cpu(self._network):
            self._tune(self._network, lambda random: self._draw_rows(table, random), self._losses)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        import torch

        with torch.no_grad(), self._within_memory():
            return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        candidates = [self._texts.candidates[position] for position in self._texts.catalog.offered(query)]
        logits = self._logits([self._texts.context(query)] * len(candidates), candidates)
        return self._low + self._span * expit(logits.cpu().double().numpy() + self._log_odds)

    def _draw_rows(self, table: TrainingTable, random: np.random.Generator) -> list[Row]:
        """Take every right candidate and a sample of the others. A policy's arms are sampled whatever their rewards."""
        drawn = []
        for query, offer, labels in zip(table.queries, table.offers, table.by_decision(table.labels), strict=True):
            always = np.zeros(len(offer), bool) if table.is_policy else labels > 0
            places = [*np.flatnonzero(always), *random.permutation(np.flatnonzero(~always))[: self.settings.negatives]]
            context, targets = self._texts.context(query), (labels - self._low) / (self._span or 1.0)
            drawn += [Row(context, self._texts.candidates[offer[place]], targets[place], 1.0) for place in places]
        if table.is_policy:
            return drawn
        share = np.mean([row.target for row in drawn])
        return [row._replace(weight=0.5 / (share if row.target else 1 - share)) for row in drawn]

    def _losses(self, rows: list[Row]) -> Iterator["Tensor"]:
        from torch.nn.functional import binary_cross_entropy_with_logits

        # Each row has a loss of its own, so a batch can be taken a few chunks at a time, in a fraction of the memory.
        size = max(1, 4 * TOKENS_AT_ONCE[best_device()] // self._limit)
        by_length = sorted(rows, key=lambda row: len(row.context) + len(row.candidate))
        for start in range(0, len(rows), size):
            contexts, candidates, targets, weights = zip(*by_length[start : start + size], strict=True)
            logits = self._logits(contexts, candidates)
            wanted, shares = logits.new_tensor(targets), logits.new_tensor(weights) / len(rows)
            yield binary_cross_entropy_with_logits(logits, wanted, shares, reduction="sum")

    def _logits(self, contexts: Sequence[str], candidates: Sequence[str]) -> "Tensor":
        return run_on_texts(
            lambda inputs: self._network(**inputs).logits[:, 0], self._tokenizer, self._limit, contexts, candidates
        )
