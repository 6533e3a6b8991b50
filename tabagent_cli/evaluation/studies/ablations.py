"""Three studies of where the quality comes from: the families of features, single features, and the learner."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from tabagent_cli.base.encoders import Vectors, encoder_named, unit_length
from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.decisions import DecisionSet, Kind, Method, Query, Scores
from tabagent_cli.evaluation.baselines.paper_recipe import (
    PAPER_SETTINGS,
    QUIET,
    CardColumns,
    PaperRecipe,
    informative_columns,
    threads,
)
from tabagent_cli.evaluation.baselines.tuning import best_device
from tabagent_cli.evaluation.comparison import Maker
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.results import NEURAL_IS_OFF, WHOLE, joined
from tabagent_cli.evaluation.studies.study import Evaluated, Findings, SetStudy, Subject, set_apart
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.features import FEATURES
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.card_files import REQUEST
from tabagent_cli.schema.fields import plain_text
from tabagent_cli.schema.table import Indices, Table, TrainingTable

DESCRIPTION_ONLY = "description-only"


def _ingredients_of(family: str) -> tuple[Ingredient, ...]:
    """List the ingredients of our head that belong to a family: those that alone make one of its features."""
    traits = [trait for trait in FEATURES.values() if trait.family == family and len(trait.ingredients) == 1]
    return tuple(trait.ingredients[0] for trait in traits)


_SCHEMA, _STATE, _DEPENDENCY = map(_ingredients_of, ("schema", "state", "dependency"))
_OUR_HEAD_LOSES: dict[str, tuple[Ingredient, ...]] = {
    "without-schema": (*_SCHEMA, "descriptions-as-examples"),
    # The schema's features match a candidate against the state, so they go with it.
    "without-state": (*_SCHEMA, "other-fields", *_STATE),
    "without-dependency": _DEPENDENCY,
    DESCRIPTION_ONLY: (*_SCHEMA, *_DEPENDENCY, "descriptions-as-examples", "other-fields"),
}


class FeatureAblation(SetStudy):
    """What does each family of features add, and what do all of them add to the task's description?"""

    metrics = ("p_at_r", "recall_at_7", "recall_at_9")
    differs_from_paper = "both sides learn from the same runs, where the paper's come from two different agents"

    def measure(self, subject: Subject) -> Findings:
        results: list[Evaluated] = []
        for method in subject.methods:
            whole = subject.evaluate(method)
            ablated = {
                name: subject.evaluate(f"{method}-{name}", partial(_ablated, name, subject.maker(method)))
                for name in _OUR_HEAD_LOSES
            }
            results += [whole, *ablated.values()]
            if least := ablated[DESCRIPTION_ONLY].measures:
                for metric in self.metrics:
                    estimates = subject.comparison.paired({"whole": whole.measures, "least": least}, metric)
                    gain = estimates["whole"].percent_above(estimates["least"])
                    yield subject.row(WHOLE, f"{method}-minus-{DESCRIPTION_ONLY}", f"{metric}_gain_pct", gain)
        yield subject.task(results)


def _ablated(ablation: str, make: Maker, seed: int) -> Method:
    whole = make(seed)
    method = trained_method(whole)
    if isinstance(method, HeadMethod):
        without = tuple(dict.fromkeys((*method.settings.without, *_OUR_HEAD_LOSES[ablation])))
        method.settings = method.settings.model_copy(update={"without": without})
    elif isinstance(method, PaperRecipe):
        method.keeps = partial(_card_keeps, ablation)
    else:
        raise NotAvailable("only the two heads have families of features")
    return whole


def _card_keeps(ablation: str, feature: Feature) -> bool:
    if ablation == DESCRIPTION_ONLY:
        # Without the candidate's id, all rows of a decision would be the same.
        return (feature.operator, feature.source) in (("text", REQUEST), ("category", "id"))
    return f"without-{feature.family}" != ablation


SHAP_SHARE = "shap_share_pct"


class Shap(SetStudy):
    """Each feature's share of CatBoost's exact TreeSHAP values on held-out rows."""

    methods: Methods = ("tabagent-paper",)

    metrics = ()
    kinds = tuple(Kind)
    differs_from_paper = "TreeSHAP on CatBoost, where the paper used KernelSHAP on TabSTAR"

    def measure(self, subject: Subject) -> Findings:
        for method in subject.methods:
            if not isinstance(trained_method(subject.plan.make(method, 0)), PaperRecipe):
                raise TabAgentError(f"methods: {method} has no card and trees to explain; use tabagent-paper")
            result = subject.evaluate(method, subject.maker(method))
            if result.measures:
                yield from _shares(subject, result)
            else:
                yield subject.row(WHOLE, result.run, SHAP_SHARE, None)


def _shares(subject: Subject, result: Evaluated) -> Findings:
    place = {decision.id: number for number, decision in enumerate(subject.decisions)}
    sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(place)))
    total = np.zeros(len(place))
    for recipe, held_out in groupby(result.held_out, lambda each: trained_method(each.method)):
        assert isinstance(recipe, PaperRecipe)
        decisions = [each.decision for each in held_out]
        rows = [place[decision.id] for decision in decisions]
        by_feature = recipe.shap_sizes([decision.query for decision in decisions]).T
        for feature, size in zip(recipe.card.features, by_feature, strict=True):
            for summed in (sizes[f"feature:{feature.name}"], sizes[f"family:{feature.family}"], total):
                summed[rows] += size
    shares = subject.bootstrap(
        lambda times: {name: 100 * (size @ times) / (total @ times) for name, size in sizes.items()}, subject.decisions
    )
    return (subject.row(name, result.run, SHAP_SHARE, share) for name, share in sorted(shares.items()))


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
        "logistic regression", "sklearn.linear_model:LogisticRegression", {"max_iter": 1000}, scaled=True
    ),
    "mlp": Learner("MLP", "sklearn.neural_network:MLPClassifier", {"hidden_layer_sizes": (256, 256)}, scaled=True),
    "ft-transformer": Learner(
        "FT-Transformer on the 64 most telling columns",
        f"{__name__}:FtTransformer",
        {},
        extra_module="rtdl_revisiting_models",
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
    """How much does the learner matter? Each is trained on the card's features, and again on bare vectors."""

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
        sampled = "to save time, the heads learn from sampled rows" * bool(self.negatives_per_positive)
        shortened = "to save time, the heads without the card learn from shortened vectors" * bool(self.dimensions)
        subject.reason = joined([subject.reason, sampled, shortened])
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


class FtTransformer:
    """FT-Transformer, from its authors' package, as a classifier. torch is imported only when it is fitted."""

    MAX_COLUMNS = 64
    """Each column is a token, and attention over the hundreds of a card is too slow."""
    BLOCKS, EPOCHS, BATCH_SIZE = 2, 20, 128

    def __init__(self, random_state: int) -> None:
        self._seed = random_state

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        import torch
        from rtdl_revisiting_models import FTTransformer

        width = min(self.MAX_COLUMNS, features.shape[1])
        self._columns = make_pipeline(SelectKBest(k=width), StandardScaler()).fit(features, labels)
        torch.manual_seed(self._seed)
        shape = FTTransformer.get_default_kwargs(self.BLOCKS)
        self._network = FTTransformer(n_cont_features=width, cat_cardinalities=[], d_out=1, **shape).to(best_device())
        optimizer = self._network.make_default_optimizer()
        rows, targets = _tensor(self._columns.transform(features)), _tensor(labels)
        for _ in range(self.EPOCHS):
            for batch in torch.randperm(len(rows)).split(self.BATCH_SIZE):
                optimizer.zero_grad()
                logits = self._network(rows[batch], None)[:, 0]
                torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[batch]).backward()
                optimizer.step()
        self._network.eval()
        return self

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        import torch

        batches = _tensor(self._columns.transform(features)).split(self.BATCH_SIZE)
        with torch.no_grad():
            return torch.cat([self._network(batch, None) for batch in batches]).sigmoid().cpu().numpy()


def _tensor(values: np.ndarray) -> Any:
    import torch

    return torch.tensor(values, dtype=torch.float32, device=best_device())
