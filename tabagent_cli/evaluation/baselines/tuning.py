"""Fine-tuning with torch and the paper's LoRA settings.

torch is imported inside the functions, so that without it a method can still say what it needs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tabagent_cli.base.encoders import model_checksums, model_label
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.evaluation.baselines.settings import TuningSettings

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Dropout, Module

LORA = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.05}
TOKENS_AT_ONCE = {"cuda": 8192, "mps": 2048, "cpu": 512}
"""A CPU gains nothing from large chunks, and pays for their padding."""
TOKENS_KEPT = 12_000
"""The activations of this many tokens wait for the backward pass, up to 5 GB with e5. The rest are computed again."""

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


@contextmanager
def quicker_on_a_cpu(encoder: Any) -> Iterator[None]:
    """Set a transformer up for tuning on a CPU, which saves up to a third of the time, and restore it after."""
    from torch.nn import Dropout, Linear

    if best_device() != "cpu":
        yield
        return
    attention, frozen = encoder.config._attn_implementation, {}
    encoder.set_attn_implementation("eager")  # The backward pass of fused attention is the slower one here.
    for layer in encoder.modules():
        if isinstance(layer, Dropout):
            layer.forward = partial(dropout, layer)  # type: ignore[method-assign, unused-ignore]
        elif isinstance(layer, Linear) and not layer.weight.requires_grad and has_bfloat16():
            # Autocast would convert these again for every chunk of texts.
            frozen[layer.weight], layer.weight.data = layer.weight.data, layer.weight.data.bfloat16()
    yield
    encoder.set_attn_implementation(attention)
    for weights, exact in frozen.items():
        weights.data = exact


def dropout(layer: "Dropout", values: "Tensor") -> "Tensor":
    """Do what torch's dropout does, but draw 16 random bits for each value, where it draws 64 and is slow."""
    import torch

    if not (layer.training and layer.p):
        return values
    count = values.numel()
    draws = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)[:count]
    is_kept = draws.view(values.shape) >= round(layer.p * 2**16) - 2**15
    return values * is_kept.view(torch.uint8).to(values.dtype) / (1 - layer.p)


def run_on_texts(forward: Callable[[Any], "Tensor"], tokenizer: Any, limit: int, *columns: Sequence[str]) -> "Tensor":
    """Compute the output for each text, or for each pair if there are two columns, in chunks of similar length.

    Each distinct input is computed once, which is faster, and makes equal ones tie exactly.
    """
    import torch
    from torch.utils.checkpoint import checkpoint

    device, is_training = best_device(), torch.is_grad_enabled()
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
        outputs.append(checkpoint(forward, padded, use_reentrant=False) if recompute else forward(padded))
    row_of = {distinct[number]: row for row, number in enumerate(order)}
    return torch.cat(outputs).float()[[row_of[each] for each in inputs]]
