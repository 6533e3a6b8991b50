"""A small language model, tuned on the training fold to write the numbers of the right candidates."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Decision, DecisionSet, Query, Scores
from tabagent_cli.evaluation.baselines.settings import SlmSettings
from tabagent_cli.evaluation.baselines.texts import Prompts, View
from tabagent_cli.evaluation.baselines.torch_models import (
    Tuned,
    add_adapters,
    best_device,
    loading,
    require_extra,
    token_limit,
    tune,
    within_memory,
)

if TYPE_CHECKING:
    from torch import Tensor

SPARE_ANSWER_TOKENS = 8
CHARACTERS_PER_TOKEN = 5
"""A generous first guess at what fits."""


class TunedSlm(Tuned[SlmSettings]):
    def fit(self, train: DecisionSet) -> Self:
        require_extra("neural")
        self._load()
        view = View(train)
        self._prompts = Prompts(view, train.kind)
        decisions = view.answered(train.decisions)
        self._answer_limit = max((len(self._answer(each)) for each in decisions), default=0) + SPARE_ANSWER_TOKENS
        with within_memory("slm"):
            tune(self._network, self.settings, np.random.default_rng(self.seed), lambda: decisions, self._losses)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        with within_memory("slm"):
            return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        import torch

        prompt, end = self._prompt(query), self._tokenizer.eos_token_id
        tokens = torch.tensor([prompt], device=self._network.device)
        written = self._network.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=self._answer_limit,
            do_sample=False,
            # Some models ship with a penalty, which would fall on every number in the prompt.
            repetition_penalty=1.0,
            eos_token_id=end,
            pad_token_id=end,
        )[0, len(prompt) :].tolist()
        return self._prompts.scores(
            query, self._tokenizer.decode(written, skip_special_tokens=True), end not in written
        )

    def _load(self) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        name, device = self.settings.model, best_device()
        half = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with loading(name, "slm", self.seed):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            if self._tokenizer.eos_token_id is None:
                raise ValueError("it has no token that ends an answer")
            network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if half else torch.float32)
            add_adapters(network)
            # A prompt lists the whole offer, and its activations would outweigh the model many times.
            # Newer releases of transformers have renamed the switch.
            enable = getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable
            enable({"use_reentrant": False})
            self._network = network.to(device)
        self._limit = token_limit(self.settings.max_tokens, self._tokenizer, network.config)

    def _losses(self, decisions: list[Decision]) -> Iterator["Tensor"]:
        import torch

        for decision in decisions:
            answer = self._answer(decision)
            tokens = torch.tensor([self._prompt(decision.query) + answer], device=self._network.device)
            logits = self._network(tokens[:, :-1], logits_to_keep=len(answer), use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits[0, -len(answer) :].float(), tokens[0, -len(answer) :])
            yield loss / len(decisions)

    def _answer(self, decision: Decision) -> list[int]:
        tokens = self._tokenizer.encode(self._prompts.answer(decision), add_special_tokens=False)
        return [*tokens, self._tokenizer.eos_token_id]

    def _prompt(self, query: Query) -> list[int]:
        """Shorten the texts until the prompt fits. Cutting the prompt itself would lose candidates or the question."""
        room = None
        while len(tokens := self._encode(query, room)) + self._answer_limit > self._limit:
            if room == 0:
                raise NotAvailable(
                    f"the candidates' names alone do not fit into {self._limit} tokens;"
                    " raise slm.max_tokens, or choose a model with a longer context"
                )
            room = self._limit * CHARACTERS_PER_TOKEN if room is None else room * 4 // 5
        return tokens

    def _encode(self, query: Query, room: int | None) -> list[int]:
        conversation = self._prompts.conversation(query, room=room)
        if not self._tokenizer.chat_template:
            return self._tokenizer.encode(f"{conversation[0]['content']}\n")
        text = self._tokenizer.apply_chat_template(conversation, add_generation_prompt=True, tokenize=False)
        return self._tokenizer.encode(text, add_special_tokens=False)
