"""Load a transformer, quietly and onto the best device, and run it within a bounded memory.

Fine-tuning with the paper's LoRA settings, shared by the tuned baselines.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.evaluation.baselines.settings import TuningSettings

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

TOKENS_AT_ONCE = {"cuda": 8192, "mps": 2048, "cpu": 1024}
"""A CPU gains nothing from large chunks, and pays for their padding."""

_MODULES_OF_EXTRA = {"embed": ("torch", "sentence_transformers"), "neural": ("torch", "sentence_transformers", "peft")}


def require_extra(extra: str) -> None:
    if not all(map(find_spec, _MODULES_OF_EXTRA[extra])):
        raise NotAvailable(f"needs the {extra} extra: in the checkout, run pip install '.[{extra}]'")


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


@contextmanager
def loading(name: str, block: str, seed: int) -> Iterator[None]:
    """Wrap the loading of the model that the settings `block` names. The seed fixes all weights that start anew."""
    import torch
    from huggingface_hub.utils import logging as hub_logging
    from safetensors import SafetensorError
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
    torch.manual_seed(seed)
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise NotAvailable(f"cannot load {name!r}; set {block}.model to another name or a folder ({cause})") from None


@contextmanager
def within_memory(block: str) -> Iterator[None]:
    import torch

    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise NotAvailable(f"the GPU ran out of memory; lower {block}.max_tokens or choose a smaller model") from None


def token_limit(wanted: int, tokenizer: Any, config: Any) -> int:
    return min(wanted, tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or wanted)


def run_on_texts(forward: Callable[[Any], "Tensor"], tokenizer: Any, limit: int, *columns: Sequence[str]) -> "Tensor":
    """The output for each text, or for each pair if there are two columns, computed in chunks of similar length."""
    import torch
    from torch.utils.checkpoint import checkpoint

    encoded = tokenizer(*map(list, columns), truncation=True, max_length=limit)
    lengths = np.array([len(row) for row in encoded["input_ids"]])
    order = np.argsort(-lengths, kind="stable")
    outputs, start, device = [], 0, best_device()
    while start < len(order):
        rows = order[start : start + max(1, TOKENS_AT_ONCE[device] // max(1, lengths[order[start]]))]
        chunk = {key: [values[row] for row in rows] for key, values in encoded.items()}
        inputs = dict(tokenizer.pad(chunk, return_tensors="pt").to(device))
        # A batch of several chunks is computed again in the backward pass, and not kept.
        recompute = torch.is_grad_enabled() and len(rows) < len(order)
        outputs.append(checkpoint(forward, inputs, use_reentrant=False) if recompute else forward(inputs))
        start += len(rows)
    return torch.cat(outputs)[np.argsort(order).tolist()]


RANK = 16
ALPHA = 32
DROPOUT = 0.05

# Each family of models has its own names for the query and value projections, and some fuse them with the key's.
_SEPARATE = ("query", "value", "q_proj", "v_proj", "q_lin", "v_lin", "q", "v", "query_proj", "value_proj")
_FUSED = ("qkv_proj", "Wqkv", "query_key_value", "c_attn")

Example = TypeVar("Example")
Block = TypeVar("Block", bound=TuningSettings)


class Tuned(Generic[Block]):
    """A method that tunes a fresh copy of its model in each fit."""

    def __init__(self, settings: Block, seed: int) -> None:
        self.settings: Block = settings
        self.seed = seed

    @property
    def model(self) -> str:
        return f"{self.settings.model}, LoRA"


def add_adapters(model: "Module") -> None:
    """Freeze the model, and add trainable adapters to its query and value projections."""
    from peft import LoraConfig, inject_adapter_in_model

    layers = {name.rpartition(".")[2]: type(layer).__name__ for name, layer in model.named_modules()}
    targets = [name for name in (*_SEPARATE, *_FUSED) if name in layers]
    if not targets:
        raise ValueError("it has no attention layers that LoRA can be added to")
    transposed = layers[targets[0]] == "Conv1D"
    config = LoraConfig(
        r=RANK, lora_alpha=ALPHA, lora_dropout=DROPOUT, target_modules=targets, fan_in_fan_out=transposed
    )
    inject_adapter_in_model(config, model)
    for weights in model.parameters():
        if weights.requires_grad:
            # Half precision would round the small updates away.
            weights.data = weights.data.float()
    model.eval()


def tune(
    model: "Module",
    settings: TuningSettings,
    random: np.random.Generator,
    epoch_examples: Callable[[], Sequence[Example]],
    losses: Callable[[list[Example]], Iterable["Tensor"]],
) -> None:
    """AdamW over shuffled batches. A batch's loss may come in parts, of which only one is in memory at a time."""
    import torch

    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], settings.learning_rate)
    for _ in range(settings.epochs):
        examples = epoch_examples()
        order = random.permutation(len(examples))
        model.train()
        for start in range(0, len(order), settings.batch_size):
            for loss in losses([examples[number] for number in order[start : start + settings.batch_size]]):
                if not loss.isfinite():
                    raise NotAvailable("fine-tuning diverged; lower this method's learning_rate")
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
