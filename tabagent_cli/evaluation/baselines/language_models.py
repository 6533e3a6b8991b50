"""Baselines in which a language model reads a numbered list of the candidates, and writes the right ones' numbers.

`FewShot` asks an LLM behind an OpenAI-compatible endpoint, and `TunedSlm` tunes a small model on the training fold.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING, Self

import numpy as np

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.llm import Conversation, LlmClient, LlmSettings, Reply
from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.baselines.settings import FewShotSettings, SlmSettings
from tabagent_cli.evaluation.baselines.texts import DecisionTexts
from tabagent_cli.evaluation.baselines.tuning import FineTuned, add_adapters, best_device, has_bfloat16
from tabagent_cli.schema.fields import tokens
from tabagent_cli.schema.table import real_decisions

if TYPE_CHECKING:
    from torch import Tensor

SPARE_ANSWER_TOKENS = 8
CHARACTERS_PER_TOKEN = 5
"""A generous first guess at what fits."""

_YES_OR_NO = "Task:\n{task}\n\nCandidate:\n{candidate}\n\nIs this candidate right for the task? Write only yes or no."
_ALTERNATIVES = 5
_INSTRUCTIONS = {
    Kind.RANKING: "Which candidates does the task need? Write only their numbers, best first, separated by commas.",
    Kind.MULTI_LABEL: "Which candidates apply to the task? Write only the numbers of all that do, separated by commas.",
    Kind.SINGLE_CLASS: "Which one candidate is right for the task? Write only its number.",
    Kind.POLICY: "Which candidates do best on the task? Write only their numbers, best first, separated by commas.",
}
_CONTEXT_SHARE = 0.25
_THOUGHTS = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(?<!\w)\d{1,9}(?!\w)")
_LIST_ITEM = re.compile(r"^\W*(\d{1,9})[.):]", re.MULTILINE)


class Prompts:
    """The question, and how an answer becomes scores.

    Candidates are numbered from 1 in the catalog's order, so the order of an offer gives nothing away.
    """

    def __init__(self, texts: DecisionTexts, kind: Kind) -> None:
        self._texts = texts
        self._instruction = _INSTRUCTIONS[kind]

    def conversation(self, query: Query, examples: Sequence[Decision] = (), room: int | None = None) -> Conversation:
        """Write a turn for each example and one for the query, each of about `room` characters. No name is cut."""
        messages, listed = [], None
        for example in (*examples, None):
            asked = query if example is None else example.query
            task = self._texts.context(asked)[: room and int(room * _CONTEXT_SHARE)]
            offer = self._numbered(asked)
            # An unchanged list is not repeated, which also lets a server reuse the start of the prompt.
            listing = "" if offer == listed else self._listing(offer, room and room - len(task))
            listed = offer
            messages.append({"role": "user", "content": f"{listing}Task:\n{task}\n\n{self._instruction}"})
            if example is not None:
                messages.append({"role": "assistant", "content": self.answer(example)})
        return messages

    def answer(self, decision: Decision) -> str:
        offer = self._numbered(decision.query)
        return ", ".join(str(offer.index(position) + 1) for position in self._texts.right_positions(decision))

    def scores(self, query: Query, answer: str, cut: bool) -> Scores:
        """Score the candidates written above 0.5, in their order. The rest tie at 0, which counts as a random order."""
        answer = _THOUGHTS.sub("", answer)
        if cut:
            # A final 1 may be the start of 12.
            answer = answer.rstrip("0123456789")
        offer = self._numbered(query)
        # A model that copies lines of the list also copies the numbers in their descriptions.
        numbers = map(int, _LIST_ITEM.findall(answer) or _WHOLE_NUMBER.findall(answer))
        written = dict.fromkeys(offer[number - 1] for number in numbers if 1 <= number <= len(offer))
        score_of = {position: 1 - rank / (2 * len(offer)) for rank, position in enumerate(written)}
        return np.array([score_of.get(position, 0.0) for position in self._texts.catalog.offered(query).tolist()])

    def _numbered(self, query: Query) -> list[int]:
        return sorted(self._texts.catalog.offered(query).tolist())

    def _listing(self, offer: list[int], room: int | None) -> str:
        texts, names = self._texts.candidates, self._texts.ids
        shown = (texts[each][: None if room is None else max(room // len(offer), len(names[each]))] for each in offer)
        return "Candidates:\n" + "".join(f"{number}. {text}\n" for number, text in enumerate(shown, 1)) + "\n"


class FewShot:
    """An LLM that is shown a few training decisions. All that is sent is masked first."""

    def __init__(self, settings: FewShotSettings, llm: LlmSettings, seed: int) -> None:
        self.settings = settings
        self.llm = llm
        self.seed = seed

    @property
    def model(self) -> str:
        return self.llm.model or "no LLM configured"

    def fit(self, train: DecisionSet) -> Self:
        self._client = LlmClient(self.llm)
        self._texts = DecisionTexts(train)
        self._texts.candidates = list(map(mask, self._texts.candidates))
        self._prompts = Prompts(self._texts, train.kind)
        drawn = self._draw_examples(train)
        self._examples = [each.model_copy(update={"context": mask_value(each.context)}) for each in drawn]
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        queries = [query._replace(context=mask_value(query.context)) for query in queries]
        if self.settings.per_candidate:
            return [self._ask_about_each(query) for query in queries]
        replies = self._client.ask([self._prompts.conversation(query, self._examples) for query in queries])
        return [self._prompts.scores(query, each.text, each.cut) for query, each in zip(queries, replies, strict=True)]

    def _draw_examples(self, train: DecisionSet) -> list[Decision]:
        random = Random(self.seed)
        pools = defaultdict(list)
        for decision in self._texts.answered(real_decisions(train.decisions)):
            pools[decision.chosen if train.kind is Kind.SINGLE_CLASS else None].append(decision)
        drawn = [
            each for pool in pools.values() for each in random.sample(pool, min(self.settings.examples, len(pool)))
        ]
        random.shuffle(drawn)
        return drawn

    def _ask_about_each(self, query: Query) -> Scores:
        task = self._texts.context(query)
        conversations = [
            [{"role": "user", "content": _YES_OR_NO.format(task=task, candidate=self._texts.candidates[position])}]
            for position in self._texts.catalog.offered(query)
        ]
        replies = self._client.ask(conversations, logprobs=True, top_logprobs=_ALTERNATIVES)
        return np.array([_probability_of_yes(reply) for reply in replies])


def _probability_of_yes(reply: Reply) -> float:
    """Weigh yes against no as the first token. Where the endpoint gives neither a probability, read the word."""
    mass: dict[str, float] = defaultdict(float)
    for token, logprob in reply.first_token_logprobs.items():
        mass[token.strip().lower()] += math.exp(min(logprob, 0))
    if total := mass["yes"] + mass["no"]:
        return mass["yes"] / total
    return float(tokens(reply.text)[:1] == ["yes"])


class TunedSlm(FineTuned[SlmSettings]):
    """A small language model, tuned on the answers' tokens alone."""

    settings_key = "slm"

    def fit(self, train: DecisionSet) -> Self:
        self._load()
        texts = DecisionTexts(train)
        self._prompts = Prompts(texts, train.kind)
        decisions = texts.answered(train.decisions)
        self._answer_limit = max((len(self._answer(each)) for each in decisions), default=0) + SPARE_ANSWER_TOKENS
        self._tune(self._network, lambda random: decisions, self._losses)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        with self._within_memory():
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
        with self._loading():
            from transformers import AutoModelForCausalLM, AutoTokenizer

            name, device = self.settings.model, best_device()
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            if self._tokenizer.eos_token_id is None:
                raise ValueError("it has no token that ends an answer")
            network = AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16" if has_bfloat16() else "float32")
            add_adapters(network)
            # A prompt lists the whole offer, and its activations would outweigh the model many times.
            # Newer releases of transformers have renamed the switch.
            enable = getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable
            enable({"use_reentrant": False})
            self._network = network.to(device)
        self._limit = self._token_limit(self._tokenizer, network.config)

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
