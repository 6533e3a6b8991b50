"""The head ablation: does the gain come from the card or from the learner?

Each learner is trained on the card's features and on bare vectors, with the paper's settings where it gives them.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from tabagent_cli.base.encoders import Vectors, encoder_named, unit_length
from tabagent_cli.base.errors import NotAvailable, suggestion
from tabagent_cli.decisions import DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.baselines.paper_recipe import (
    PAPER_SETTINGS,
    QUIET,
    CardColumns,
    PaperRecipe,
    informative_columns,
    threads,
)
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.results import NEURAL_IS_OFF
from tabagent_cli.evaluation.studies.study import Evaluated, Findings, SetStudy, Subject, set_apart
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.fields import plain_text
from tabagent_cli.schema.table import Indices, Table, TrainingTable


class CardInputs:
    """The card's columns. `fit_transform` fits on the whole training table, and returns only the given rows."""

    def __init__(self, card: Card, encoder: str) -> None:
        self._columns = CardColumns(card, encoder)

    def fit_transform(self, train: TrainingTable, rows: Indices) -> Vectors:
        features = self._columns.fit_transform(train)[rows].tocsc()
        self._kept = informative_columns(features)
        return features[:, self._kept].toarray()

    def transform(self, table: Table) -> Vectors:
        return self._columns.transform(table)[:, self._kept].toarray()


class VectorInputs:
    """The centred vectors of context and candidate side by side, with no similarity between them."""

    def __init__(self, encoder: str, dimensions: int | None) -> None:
        self._encoder, self._dimensions = encoder_named(encoder), dimensions

    def fit_transform(self, train: TrainingTable, rows: Indices) -> Vectors:
        vectors = np.unique(np.vstack(self._encoded(train)), axis=0)
        self._centre = vectors.mean(axis=0)
        axes = np.linalg.svd(vectors - self._centre, full_matrices=False)[2]
        self._axes = axes[: self._dimensions].T if self._dimensions else np.eye(len(self._centre), dtype=np.float32)
        return self.transform(train, rows)

    def transform(self, table: Table, rows: Indices | slice = slice(None)) -> Vectors:
        contexts, candidates = (unit_length(vectors - self._centre) @ self._axes for vectors in self._encoded(table))
        return np.hstack([contexts[table.row_decision[rows]], candidates[table.row_candidate[rows]]])

    def _encoded(self, table: Table) -> tuple[Vectors, Vectors]:
        contexts = [plain_text(query.context) for query in table.queries]
        candidates = [plain_text([record["id_words"], record["description"]]) for record in table.catalog.records]
        return self._encoder.encode(contexts, "query"), self._encoder.encode(candidates, "passage")


TREES, RATE, DEPTH = (PAPER_SETTINGS[key] for key in ("iterations", "learning_rate", "depth"))


class Learner(NamedTuple):
    title: str
    target: str
    """The classifier's class, as `module:Class`."""
    options: dict[str, Any]
    scaled: bool = False
    extra_module: str = ""
    """What the `heads` extra installs for it."""


_BOOSTING = {"n_estimators": TREES, "learning_rate": RATE, "max_depth": DEPTH, "n_jobs": 1}
LEARNERS = {
    "catboost": Learner(
        "CatBoost", "catboost:CatBoostClassifier", PAPER_SETTINGS | QUIET | {"thread_count": threads()}
    ),
    "lightgbm": Learner("LightGBM", "lightgbm:LGBMClassifier", _BOOSTING | {"verbose": -1}),
    "xgboost": Learner("XGBoost", "xgboost:XGBClassifier", _BOOSTING),
    "histgbm": Learner(
        "histogram boosting",
        "sklearn.ensemble:HistGradientBoostingClassifier",
        {"max_iter": TREES, "learning_rate": RATE, "max_depth": DEPTH},
    ),
    "random-forest": Learner(
        "random forest", "sklearn.ensemble:RandomForestClassifier", {"n_estimators": 300, "n_jobs": threads()}
    ),
    "logistic-regression": Learner(
        "logistic regression", "sklearn.linear_model:LogisticRegression", {"max_iter": 1000}, True
    ),
    "mlp": Learner("MLP", "sklearn.neural_network:MLPClassifier", {"hidden_layer_sizes": (256, 256)}, True),
    "ft-transformer": Learner(
        "FT-Transformer on the 64 most telling columns",
        f"{__package__}.ft_transformer:FtTransformer",
        {},
        False,
        "rtdl_revisiting_models",
    ),
}
NOT_OFFERED = {
    **dict.fromkeys(["tabstar", "tabpfn"], "no adapter: we could not get its weights, so none could be tested"),
    "carte": "no adapter: its package, carte-ai, has had no release since January 2025, and needs fastText's vectors",
    "tp-berta": "no adapter: no package offers it under its name",
}
HEADS = (*LEARNERS, *NOT_OFFERED)


def _known_head(name: str) -> str:
    if name not in HEADS:
        raise ValueError(f"unknown head {name!r}{suggestion(name, HEADS)}")
    return name


class HeadAblation(SetStudy):
    """How much does the choice of learner matter, and how much is owed to the card?"""

    methods: Methods = Field(default=(), max_length=0)
    """This study compares `heads` instead."""
    heads: tuple[Annotated[str, AfterValidator(_known_head)], ...] = Field(default=HEADS, min_length=1)
    negatives_per_positive: int | None = Field(default=None, ge=1)
    """Train on a sample of the wrong rows. Every held-out row is scored."""
    dimensions: int | None = Field(default=None, ge=1)
    """Without the card, keep this many principal components of each vector."""

    kinds = (Kind.RANKING, Kind.MULTI_LABEL)
    fits_methods = False
    reads = ("paper_card",)

    def measure(self, subject: Subject) -> Findings:
        if self.negatives_per_positive or self.dimensions:
            shortcut = "to save time, the heads learn from sampled rows or shortened vectors"
            subject.reason = "; ".join(filter(None, [subject.reason, shortcut]))
        pairs = [self._both_ways(subject, head) for head in dict.fromkeys(self.heads)]
        with_card, without = (subject.task(results) for results in zip(*pairs, strict=True))
        with_card.decisions += [
            set_apart(decision, name)
            for name, task in (("with-card", with_card), ("without-card", without))
            for decision in task.decisions
        ]
        yield with_card

    def _both_ways(self, subject: Subject, head: str) -> tuple[Evaluated, Evaluated]:
        with_card = subject.evaluate(head, partial(_Head, self, subject, head, True))
        without = (
            subject.evaluate(head, partial(_Head, self, subject, head, False)) if with_card.measures else with_card
        )
        if not without.measures:
            return without, without
        with_card.run.seconds = round(with_card.run.seconds + without.run.seconds, 2)
        return with_card, without


class _Head:
    """One learner as a method, on the card's columns or on the bare vectors."""

    def __init__(self, study: HeadAblation, subject: Subject, head: str, with_card: bool, seed: int) -> None:
        if head in NOT_OFFERED:
            raise NotAvailable(NOT_OFFERED[head])
        self._study, self._learner, self._with_card, self._seed = study, LEARNERS[head], with_card, seed
        if self._learner.extra_module and not subject.experiment.neural:
            raise NotAvailable(NEURAL_IS_OFF)
        if self._learner.extra_module and not find_spec(self._learner.extra_module):
            raise NotAvailable("needs the heads extra: in the checkout, run pip install '.[heads]'")
        self._recipe = PaperRecipe(seed, card=subject.choices.paper_card)

    @property
    def model(self) -> str:
        return self._recipe.model.replace("CatBoost", self._learner.title, 1)

    def fit(self, train: DecisionSet) -> Self:
        table, encoder = TrainingTable.of(train), self._recipe.encoder
        card = self._recipe.card_for(train) if self._with_card else None
        self._catalog = table.catalog
        self._inputs = CardInputs(card, encoder) if card else VectorInputs(encoder, self._study.dimensions)
        rows = self._sample(table.labels)
        if len(np.unique(table.labels[rows])) < 2:
            raise NotAvailable("a training fold has only right rows or only wrong ones")
        features = self._inputs.fit_transform(table, rows)
        classifier = resolve_name(self._learner.target)(random_state=self._seed, **self._learner.options)
        self._classifier = make_pipeline(StandardScaler(), classifier) if self._learner.scaled else classifier
        with self._one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._classifier.fit(features, table.labels[rows].astype(int))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        table = Table(self._catalog, queries)
        features = self._inputs.transform(table)
        with self._one_thread():
            return list(table.by_decision(self._classifier.predict_proba(features)[:, -1]))

    def _one_thread(self) -> threadpool_limits:
        """OpenMP's threads spin while they wait, which on a busy machine makes these small fits many times slower."""
        return threadpool_limits(None if self._learner.extra_module else 1)

    def _sample(self, labels: np.ndarray) -> np.ndarray:
        right, wrong = np.flatnonzero(labels), np.flatnonzero(labels == 0)
        ratio = self._study.negatives_per_positive
        drawn = np.random.RandomState(self._seed).permutation(wrong)[: ratio * len(right) if ratio else None]
        return np.sort(np.concatenate([right, drawn]))
