"""Baselines on the vectors of a frozen encoder: dense retrieval, and a logistic regression."""

import math
import warnings
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from tabagent_cli.base.encoders import MINILM, Encoder, Role, Vectors, encoder_named, model_checksums, model_label
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.weights import WEIGHTS
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores, inner_folds
from tabagent_cli.evaluation.baselines.settings import DsrSettings
from tabagent_cli.evaluation.baselines.simple import Bm25
from tabagent_cli.evaluation.baselines.texts import DecisionTexts
from tabagent_cli.evaluation.metrics import Scored, metric_named
from tabagent_cli.schema.fields import plain_text

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

TEMPERATURE = 0.05


class DenseRetrieval:
    """The best candidate on offer scores 1, and a score halves with each `margin` by which its cosine is lower."""

    # At this margin a candidate is half as likely as the best under the softmax of fine-tuning.
    margin = TEMPERATURE * math.log(2)

    def __init__(self, settings: DsrSettings) -> None:
        self.settings, self.checksums = settings, model_checksums(settings.model)

    @property
    def model(self) -> str:
        return model_label(self.settings.model)

    def fit(self, train: DecisionSet) -> Self:
        self._texts, self._passages = DecisionTexts(train), dict[int, Vectors]()
        # As a service would, encode a standing catalog ahead of the requests. Missing weights also show now.
        ahead = self._texts.candidates if _share_candidates(train) else self._texts.candidates[:1]
        self._passages.update(enumerate(self._encode(ahead, "passage")))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [0.5 ** (gaps / self.margin) for gaps in self._gaps(queries)]

    def _gaps(self, queries: Sequence[Query]) -> list[Scores]:
        """Compute, for each query, how far each offered candidate's cosine is below the best one's."""
        if not queries:
            return []
        offers = [self._texts.catalog.offered(query).tolist() for query in queries]
        if new := sorted(set().union(*offers).difference(self._passages)):
            vectors = self._encode([self._texts.candidates[position] for position in new], "passage")
            self._passages.update(zip(new, vectors, strict=True))
        contexts = self._encode([self._texts.context(query) for query in queries], "query")
        cosines = (
            np.array([self._passages[position] for position in offer], np.float64) @ context
            for offer, context in zip(offers, contexts, strict=True)
        )
        return [each.max() - each for each in cosines]

    def _encode(self, texts: Sequence[str], role: Role) -> Vectors:
        return encoder_named(self.settings.model, max_tokens=self.settings.max_tokens).encode(texts, role)


class EmbeddingClassifier:
    """What an engineer builds in an afternoon: MiniLM's vector of the request, and a logistic regression.

    Each description is one more example of its candidate. With too little to learn from, it blends cosine and BM25.
    """

    ENCODER = WEIGHTS[MINILM].repository
    MAX_CELLS = 10**8
    """Examples times candidates. The solver holds several arrays of this size."""
    BM25_SHARE = 0.25
    AMPLE_DECISIONS = 10
    """With this many decisions for each candidate, the regression is used without trying the blend."""
    TRIAL_DECISIONS = 100
    """The two forms are compared on further inner folds until this many decisions have been held out."""

    model = f"{model_label(ENCODER)}, logistic regression or BM25 blend"
    checksums = model_checksums(ENCODER)

    def __init__(self, encoder: Encoder | None = None, blends: bool | None = None, field: str = "request") -> None:
        """`blends` settles the form for a fit with few decisions, which otherwise tries both and then sets it."""
        self._encoder, self.blends, self._field = encoder or encoder_named(self.ENCODER), blends, field

    def fit(self, train: DecisionSet) -> Self:
        self._texts, self._classifier = DecisionTexts(train), None
        descriptions = [f"{record['id_words']}. {record['description']}" for record in self._texts.catalog.records]
        decisions = self._texts.answered(train.decisions) if len(descriptions) > 1 and _share_candidates(train) else []
        examples = sum(len(self._texts.right_positions(decision)) for decision in decisions)
        if examples and (examples + len(descriptions)) * len(descriptions) > self.MAX_CELLS:
            raise NotAvailable(f"a logistic regression on over {self.MAX_CELLS:,} examples x candidates is too large")
        self._described = self._encoder.encode(descriptions, "passage")
        if len(decisions) < self.AMPLE_DECISIONS * len(descriptions):
            self._bm25 = Bm25(stem_length=6).fit(train)
            if decisions and self.blends is None:
                self.blends = self._blend_is_better(decisions)
            if not decisions or self.blends:
                return self
        self._classifier = self._regression(decisions)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        """Score the best candidate on offer 1, and each other by its odds against that one."""
        return [np.exp(each - each.max()) for each in self._logits(queries, self._classifier)] if queries else []

    def _regression(self, decisions: Sequence[Decision]) -> "LogisticRegression":
        from sklearn.linear_model import LogisticRegression

        examples = [(each.query, right) for each in decisions for right in self._texts.right_positions(each)]
        queries, positions = zip(*examples, strict=True)
        vectors = np.vstack([self._described, self._requests(queries)])
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Many classes, or no convergence.
            # Weights of 20 are the same as C=20, which scikit-learn 1.10 deprecates for a name that 1.6 lacks.
            labels = [*range(len(self._described)), *positions]
            return LogisticRegression(max_iter=200).fit(vectors, labels, sample_weight=np.full(len(labels), 20.0))

    def _blend_is_better(self, decisions: Sequence[Decision]) -> bool:
        """Compare the two forms by P@R on held-out groups of the training decisions."""
        leads: list[float] = []
        for is_held_out in inner_folds(np.array([decision.group for decision in decisions])):
            held_out, rest = list(compress(decisions, is_held_out)), list(compress(decisions, ~is_held_out))
            if len(leads) < self.TRIAL_DECISIONS:
                leads += list(self._p_at_r(held_out, None) - self._p_at_r(held_out, self._regression(rest)))
        return sum(leads) > 0

    def _p_at_r(self, decisions: Sequence[Decision], classifier: "LogisticRegression | None") -> Scores:
        measure = metric_named("p_at_r", Kind.RANKING).measure
        queries, values = [decision.query for decision in decisions], []
        for decision, logits in zip(decisions, self._logits(queries, classifier), strict=True):
            offer = self._texts.catalog.offered(decision.query)
            right = np.isin(offer, self._texts.right_positions(decision))
            values.append(measure(Scored(logits.astype(float), right.astype(float), offer)))
        return np.array(values)

    def _logits(self, queries: Sequence[Query], classifier: "LogisticRegression | None") -> list[Scores]:
        """Score each query's offer by the regression, or without one by the blend."""
        requests, offers = self._requests(queries), [self._texts.catalog.offered(query) for query in queries]
        if classifier:
            rows = classifier.predict_log_proba(requests.astype(np.float64))
            return [row[offer] for row, offer in zip(rows, offers, strict=True)]
        return [
            _standardized(self._described[offer] @ request) + self.BM25_SHARE * _standardized(matches)
            for request, offer, matches in zip(requests, offers, self._bm25.score(queries), strict=True)
        ]

    def _requests(self, queries: Sequence[Query]) -> Vectors:
        texts = [plain_text(query.context.get(self._field)) or self._texts.context(query) for query in queries]
        return self._encoder.encode(texts, "query")


def _share_candidates(train: DecisionSet) -> bool:
    """Tell whether a candidate is on offer twice. Elements of web pages never are, so their labels teach nothing."""
    offered = [name for decision in train.decisions for name in decision.candidates or ()]
    return len(set(offered)) < len(offered) or not all(decision.candidates for decision in train.decisions)


def _standardized(scores: np.ndarray) -> Scores:
    return (scores - scores.mean()) / (scores.std() + 1e-9)
