"""Two studies of the features: what each family adds, and which features of the card move the paper's head."""

from collections import defaultdict
from functools import partial
from itertools import groupby

import numpy as np

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.decisions import Kind, Method
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.evaluation.comparison import Maker
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.studies.study import WHOLE, Evaluated, Findings, SetStudy, Subject
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.features import FEATURES
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.card_files import REQUEST

DESCRIPTION_ONLY = "description-only"


def _ingredients_of(family: str) -> tuple[Ingredient, ...]:
    """Read the head's table of features. A feature that needs several ingredients does not decide their family."""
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


METRIC = "shap_share_pct"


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
            result = subject.evaluate(method)
            yield from (_shares(subject, result) if result.measures else [subject.row(WHOLE, result.run, METRIC, None)])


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
    return (subject.row(name, result.run, METRIC, share) for name, share in sorted(shares.items()))
