"""Dense retrieval with an untuned encoder, which reads no labels."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from tabagent_cli.base.encoders import Role, Vectors
from tabagent_cli.decisions import DecisionSet, Query, Scores
from tabagent_cli.evaluation.baselines.settings import DsrSettings
from tabagent_cli.evaluation.baselines.texts import View
from tabagent_cli.evaluation.baselines.torch_models import (
    best_device,
    loading,
    require_extra,
    run_on_texts,
    token_limit,
    within_memory,
)

if TYPE_CHECKING:
    from torch import Tensor

TEMPERATURE = 0.05


class Dsr:
    """The best candidate on offer scores 1, and a score halves with each `margin` by which its cosine is lower."""

    def __init__(self, settings: DsrSettings, seed: int = 0) -> None:
        self.settings = settings
        self.seed = seed

    @property
    def model(self) -> str:
        return self.settings.model

    def fit(self, train: DecisionSet) -> Self:
        require_extra("embed")
        self._load(train)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [0.5 ** (gaps / self.margin) for gaps in self._gaps(queries)]

    def _load(self, train: DecisionSet) -> None:
        from sentence_transformers import SentenceTransformer

        self._view = View(train)
        # At this margin a candidate is half as likely as the best under the softmax of training.
        self.margin = TEMPERATURE * math.log(2)
        self._passages: dict[int, Vectors] = {}
        with loading(self.settings.model, "dsr", self.seed):
            self._encoder = SentenceTransformer(self.settings.model, device=best_device()).float().eval()
            if not hasattr(self._encoder[0], "auto_model"):
                raise ValueError("it is not a transformer")
            self._transformer = self._encoder[0].auto_model
        self._limit = token_limit(self.settings.max_tokens, self._encoder.tokenizer, self._transformer.config)

    def _gaps(self, queries: Sequence[Query]) -> list[Scores]:
        """How far each offered candidate's cosine is below the best one's."""
        import torch

        if not queries:
            return []
        offers = [self._view.catalog.offered(query).tolist() for query in queries]
        with torch.no_grad(), within_memory("dsr"):
            if new := sorted(set().union(*offers).difference(self._passages)):
                vectors = self._embed([self._view.candidates[position] for position in new], "passage")
                self._passages.update(zip(new, vectors.cpu().numpy(), strict=True))
            contexts = self._embed([self._view.context(query) for query in queries], "query").cpu().numpy()
        cosines = (
            np.array([self._passages[position] for position in offer], np.float64) @ context
            for offer, context in zip(offers, contexts, strict=True)
        )
        return [each.max() - each for each in cosines]

    def _embed(self, texts: Sequence[str], role: Role) -> "Tensor":
        from torch.nn.functional import normalize

        prefix = f"{role}: " if "e5-" in self.settings.model.lower() else ""
        # Each distinct text once: it is faster, and equal texts then tie exactly.
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = run_on_texts(
            lambda inputs: self._encoder(dict(inputs))["sentence_embedding"],
            self._encoder.tokenizer,
            self._limit,
            [prefix + text for text in row_of],
        )
        return normalize(vectors)[[row_of[text] for text in texts]]
