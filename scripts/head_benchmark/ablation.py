"""What each ingredient adds to P@R, and what each other learner gives, on folds that are not the pinned ones."""

from statistics import fmean
from typing import get_args

import tabagent_cli
from tabagent_cli.decisions import read_set
from tabagent_cli.evaluation.cross_validation import FoldSettings, fold_of_groups
from tabagent_cli.head.settings import Ingredient

FOLDS = FoldSettings(pinned=False, seed=7)
SETS = ("appworld-tools", "azuremcp", "bpo", "livemcpbench-next", "oak", "skillsbench", "tau2-retail")
ONLY_IN_OTHER_HEADS = ("seen", "profile")


def ingredients(options):
    sets = {name: refolded(read_set(options.sets / name)) for name in SETS}
    variants = {"default": {}, "static encoder": {"encoder": "static"}, "lightgbm": {"learner": "lightgbm"}}
    variants |= {
        f"without {name}": {"without": [name]} for name in get_args(Ingredient) if name not in ONLY_IN_OTHER_HEADS
    }
    for variant, settings in variants.items():
        values = {
            name: tabagent_cli.evaluate(decisions, "tabagent", "p_at_r", **settings).estimate("tabagent").value
            for name, decisions in sets.items()
        }
        rounded = {name: round(value, 1) for name, value in values.items()}
        yield {"variant": variant, "mean": round(fmean(values.values()), 2), **rounded}


def refolded(decisions):
    fold_of = fold_of_groups(decisions, FOLDS)
    return decisions.with_decisions(
        each.model_copy(update={"fold": fold_of[each.group]}) for each in decisions.decisions
    )
