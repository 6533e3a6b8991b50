"""What each ingredient adds to P@R, and what each other learner gives, on folds that are not the pinned ones."""

from functools import partial
from statistics import fmean
from typing import get_args

from tabagent_cli.decisions import Kind, read_set
from tabagent_cli.evaluation.cross_validation import CrossValidation, FoldSettings, fold_of_groups
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.head.settings import HeadSettings, Ingredient
from tabagent_cli.head.training import HeadMethod

FOLDS = FoldSettings(pinned=False, seed=7)


def ingredients(options):
    validations = {}
    for folder in sorted(options.sets.iterdir()):
        if (decisions := read_set(folder)).kind is Kind.RANKING:
            metrics = {"p_at_r": metric_named("p_at_r", Kind.RANKING)}
            validations[folder.name] = CrossValidation(decisions, fold_of_groups(decisions, FOLDS), metrics)
    variants = {"default": HeadSettings()}
    variants |= {f"without {name}": HeadSettings(without=[name]) for name in get_args(Ingredient)}
    variants |= {name: HeadSettings(learner=name) for name in ("lightgbm", "xgboost", "catboost")}
    for variant, settings in variants.items():
        values = {
            name: 100 * fmean(each["p_at_r"] for each in validation.run([partial(HeadMethod, settings)]).values())
            for name, validation in validations.items()
        }
        rounded = {name: round(value, 1) for name, value in values.items()}
        yield {"variant": variant, "mean": round(fmean(values.values()), 2), **rounded}
