"""Fine-tuning with torch and the paper's LoRA settings, and the two baselines that tune an encoder with it.

torch is imported inside the functions, so that without it a method can still say what it needs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy.special import expit

from tabagent_cli.base.encoders import Role, Vectors, model_checksums, model_label, prefix_for
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.weights import TENSORS, weights_named
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.baselines.embedding import TEMPERATURE, DenseRetrieval
from tabagent_cli.evaluation.baselines.settings import CrossEncoderSettings, DsrSettings, TuningSettings
from tabagent_cli.evaluation.baselines.texts import DecisionTexts
from tabagent_cli.schema.table import TrainingTable, real_decisions
from tabagent_cli.synth import synthesize

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

LORA = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.05}
TOKENS_AT_ONCE = {"cuda": 8192, "mps": 2048, "cpu": 512}
"""A CPU gains nothing from large chunks, and pays for their padding."""
TOKENS_KEPT = 12_000
"""The activations of this many tokens wait for the backward pass, about 3 GB with e5. The rest are computed again."""
SHORT_TEXT_TOKENS = 200
MARGINS = np.geomspace(0.005, 1, 48)

# With dropout on the attention weights, torch cannot use its fused attention, and long texts take twice the time.
_FUSED_ATTENTION = {"attention_probs_dropout_prob": 0.0}
# Each family of models has its own names for the query and value projections, and some fuse them with the key's.
_PROJECTIONS = ("query", "value", "q_proj", "v_proj", "q_lin", "v_lin", "q", "v", "query_proj", "value_proj")
_JOINED_PROJECTIONS = ("qkv_proj", "Wqkv", "query_key_value", "c_attn")

Example = TypeVar("Example")
ModelSettings = TypeVar("ModelSettings", bound=TuningSettings)


class FineTuned(Generic[ModelSettings]):
    """A method that tunes a fresh copy of its model in each fit."""

    settings_key: str
    """Where a config holds its settings, for messages."""

    def __init__(self, settings: ModelSettings, seed: int) -> None:
        self.settings: ModelSettings = settings
        self.seed, self.checksums = seed, model_checksums(settings.model)

    @property
    def model(self) -> str:
        return f"{model_label(self.settings.model)}, LoRA"

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Load quietly, and name the setting to change if that fails. The seed fixes all weights that start anew."""
        if not all(map(find_spec, ("torch", "sentence_transformers", "peft"))):
            raise NotAvailable("needs the neural extra: in the checkout, run pip install '.[neural]'")
        import torch
        from huggingface_hub.utils import logging as hub_logging
        from safetensors import SafetensorError
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        hub_logging.set_verbosity_error()
        torch.manual_seed(self.seed)
        try:
            yield
        except TabAgentError:
            raise
        except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
            cause, advice = str(error).strip().partition("\n")[0], f"set {self.settings_key}.model to another name"
            raise NotAvailable(f"cannot load {self.settings.model!r}; {advice} or a folder ({cause})") from None

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        import torch

        try:
            yield
        except torch.cuda.OutOfMemoryError:
            advice = f"lower {self.settings_key}.max_tokens or choose a smaller model"
            raise NotAvailable(f"the GPU ran out of memory; {advice}") from None

    def _token_limit(self, tokenizer: Any, config: Any) -> int:
        wanted = self.settings.max_tokens
        return min(wanted, tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or wanted)

    def _tune(
        self,
        network: "Module",
        epoch_examples: Callable[[np.random.Generator], Sequence[Example]],
        losses: Callable[[list[Example]], Iterable["Tensor"]],
    ) -> None:
        """Run AdamW over shuffled batches. A batch's loss may come in parts, of which one at a time is in memory."""
        import torch

        random, size = np.random.default_rng(self.seed), self.settings.batch_size
        adapters = [each for each in network.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(adapters, self.settings.learning_rate)
        # On an H100, cuDNN's attention gives NaN gradients for some padded lengths (pytorch/pytorch#196678).
        torch.backends.cuda.enable_cudnn_sdp(False)
        # The cache of cast weights would go on serving them after the optimizer has changed them.
        mixed_precision = torch.autocast(best_device(), torch.bfloat16, has_bfloat16(), cache_enabled=False)
        with self._within_memory(), mixed_precision:
            for _ in range(self.settings.epochs):
                examples = epoch_examples(random)
                order = random.permutation(len(examples))
                network.train()
                for start in range(0, len(order), size):
                    for loss in losses([examples[number] for number in order[start : start + size]]):
                        if not loss.isfinite():
                            raise NotAvailable(f"fine-tuning diverged; lower {self.settings_key}.learning_rate")
                        loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
                network.eval()


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def has_bfloat16() -> bool:
    """Tell whether the device multiplies in bfloat16 itself. Emulated, it is slower than float32."""
    import torch

    if (device := best_device()) == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def add_adapters(network: "Module") -> None:
    """Freeze the network, and add trainable adapters to its query and value projections."""
    from peft import LoraConfig, inject_adapter_in_model

    layers = {name.rpartition(".")[2]: type(layer).__name__ for name, layer in network.named_modules()}
    targets = [name for name in (*_PROJECTIONS, *_JOINED_PROJECTIONS) if name in layers]
    if not targets:
        raise ValueError("it has no attention layers that LoRA can be added to")
    transposed = layers[targets[0]] == "Conv1D"
    inject_adapter_in_model(LoraConfig(**LORA, target_modules=targets, fan_in_fan_out=transposed), network)
    for weights in network.parameters():
        if weights.requires_grad:
            weights.data = weights.data.float()  # Half precision would round the small updates away.
    network.eval()


def run_on_texts(forward: Callable[[Any], "Tensor"], tokenizer: Any, limit: int, *columns: Sequence[str]) -> "Tensor":
    """Compute the output for each text, or for each pair if there are two columns, in chunks of similar length.

    Each distinct input is computed once, which is faster, and makes equal ones tie exactly.
    """
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.checkpoint import checkpoint

    def run(padded: Any) -> "Tensor":
        # On a CPU, the backward pass of fused attention takes a short text four times as long as the plain one.
        plain = device == "cpu" and is_training and padded["input_ids"].shape[1] <= SHORT_TEXT_TOKENS
        with sdpa_kernel(SDPBackend.MATH) if plain else nullcontext():
            return forward(padded)

    device, is_training = best_device(), torch.is_grad_enabled()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # Or plain attention, on any device, is in float32.
    inputs = list(zip(*columns, strict=True))
    distinct = list(dict.fromkeys(inputs))
    encoded = tokenizer(*map(list, zip(*distinct, strict=True)), truncation=True, max_length=limit)
    lengths = np.array([len(row) for row in encoded["input_ids"]])
    order = np.argsort(-lengths, kind="stable")
    outputs, start = [], 0
    while start < len(order):
        rows = order[start : start + max(1, TOKENS_AT_ONCE[device] // max(1, lengths[order[start]]))]
        chunk = {key: [values[row] for row in rows] for key, values in encoded.items()}
        padded = dict(tokenizer.pad(chunk, return_tensors="pt").to(device))
        start += len(rows)
        recompute = is_training and lengths[order[:start]].sum() > TOKENS_KEPT
        outputs.append(checkpoint(run, padded, use_reentrant=False) if recompute else run(padded))
    row_of = {distinct[number]: row for row, number in enumerate(order)}
    return torch.cat(outputs).float()[[row_of[each] for each in inputs]]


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
            self._network = SentenceTransformer(source, device=best_device(), config_kwargs=_FUSED_ATTENTION).float()
            if not hasattr(self._network[0], "auto_model"):
                raise ValueError("it is not a transformer")
            add_adapters(self._network[0].auto_model)
        self._limit = self._token_limit(self._network.tokenizer, self._network[0].auto_model.config)
        self._texts, self._passages = DecisionTexts(train), {}
        decisions = self._texts.answered((synthesize(train, self.settings.variants) if self.synth else train).decisions)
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
            config = AutoConfig.from_pretrained(name, num_labels=1, **_FUSED_ATTENTION)
            network = AutoModelForSequenceClassification.from_pretrained(
                name, config=config, ignore_mismatched_sizes=True
            )
            add_adapters(network.base_model)
            self._network = network.float().to(best_device()).eval()
        self._limit, self._texts = self._token_limit(self._tokenizer, config), DecisionTexts(train)
        table = TrainingTable.of(train)
        labels = table.labels
        self._low, self._span = (float(labels.min()), float(np.ptp(labels))) if table.is_policy else (0.0, 1.0)
        self._log_odds = 0.0 if table.is_policy else np.log(max(labels.sum(), 1) / max((1 - labels).sum(), 1))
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

        contexts, candidates, targets, weights = zip(*rows, strict=True)
        logits = self._logits(contexts, candidates)
        yield binary_cross_entropy_with_logits(logits, logits.new_tensor(targets), logits.new_tensor(weights))

    def _logits(self, contexts: Sequence[str], candidates: Sequence[str]) -> "Tensor":
        return run_on_texts(
            lambda inputs: self._network(**inputs).logits[:, 0], self._tokenizer, self._limit, contexts, candidates
        )
