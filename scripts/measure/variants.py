"""The default head against variants of it: without an ingredient, with a discovered card, and with synthesis."""

from functools import partial
from random import Random
from statistics import fmean
from typing import Any, get_args

from bench import Bench, Rows, columns

from tabagent_cli import Comparison, Kind
from tabagent_cli.decisions import read_set
from tabagent_cli.evaluation.comparison import cross_validate
from tabagent_cli.evaluation.cross_validation import FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.head.settings import Ingredient

ABLATED = ("appworld-tools", "azuremcp", "banking77", "metatool", "skillsbench", "tau2-next")
ONLY_IN_OTHER_HEADS = ("seen", "profile")
DISCOVERED = ("appworld-tools", "mind2web-operation", "tau2-next")
SYNTHESISED = ("appworld-tools", "azuremcp", "oak", "tau2-airline")
KINDS_OF_SYNTHESIS = ("rules", "swap", "allocation", "cold-start")
MAX_DECISIONS = 1500
FOLDS = FoldSettings(pinned=False, seed=7)


def variant(method: str = "tabagent", **settings: Any) -> partial:
    return partial(METHODS[method].make, MethodSettings(**settings))


def compared(bench: Bench, name: str, variants: dict[str, partial]) -> Comparison:
    """Cross-validate the default head and its variants, on a sample of whole groups if the set is large."""
    whole = read_set(bench.folder(name), Kind.SINGLE_CLASS if name == "mind2web-operation" else None)
    groups = sorted({each.group for each in whole.decisions})
    kept = set(Random(0).sample(groups, min(len(groups), len(groups) * MAX_DECISIONS // len(whole.decisions))))
    sample = whole.with_decisions(each for each in whole.decisions if each.group in kept)
    return cross_validate(sample, {"default": variant()} | variants, FOLDS)


def ablation(bench: Bench) -> Rows:
    variants = {"encoder=static": variant(head={"encoder": "static"})}
    for name in get_args(Ingredient):
        if name not in ONLY_IN_OTHER_HEADS:
            variants[f"without=[{name}]"] = variant(head={"without": [name]})
    variants["learner=lightgbm"] = variant(head={"learner": "lightgbm"})
    comparisons = {name: compared(bench, name, variants) for name in ABLATED}
    for setting in variants:
        changes = {name: comparison.lead(setting, "default") for name, comparison in comparisons.items()}
        row = {"setting": setting, "mean": round(fmean(each.value for each in changes.values()), 1) + 0.0}
        for name, change in changes.items():
            row |= columns(name, change)
        yield row


def discovery(bench: Bench) -> Rows:
    variants = {"request": variant(head={"without": ["other-fields"]}), "discovered": variant("tabagent-discovered")}
    for name in DISCOVERED:
        comparison = compared(bench, name, variants)
        yield {
            "set": name,
            "metric": comparison.metrics[0],
            "discovered": round(comparison.estimate("discovered").value, 1),
            **columns("over_request", comparison.lead("discovered", "request")),
            **columns("over_default", comparison.lead("discovered", "default")),
        }


def synthesis(bench: Bench) -> Rows:
    variants = {kind: variant("tabagent-synth", synth={"kind": kind}) for kind in KINDS_OF_SYNTHESIS}
    for name in SYNTHESISED:
        comparison = compared(bench, name, variants)
        row = {"set": name, "p_at_r": round(comparison.estimate("default").value, 1)}
        for kind in variants:
            row |= columns(kind, comparison.lead(kind, "default"))
        yield row
