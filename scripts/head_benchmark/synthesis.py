"""Measure each kind of synthesis against none, on the pinned folds, and write results/synthesis.

    python scripts/head_benchmark/synthesis.py [--part PART]... [SET]...

The reference sets come from $TABAGENT_SETS. Only the rows of the sets that are run are replaced.
docs/measurements.md has the method.
"""

import argparse
import csv
import os
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Kind, read_set
from tabagent_cli.evaluation.cross_validation import CrossValidation, FoldSettings, fold_of_groups
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named, top_shares
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.statistics import BootstrapSettings, bootstrap
from tabagent_cli.evaluation.synthesis import PAPER_KINDS, recipe_with_synthesis

RESULTS = Path(__file__).parents[2] / "results" / "synthesis"
COLUMNS = ("set", "case", "metric", "kind", "value", "gain", "ci_low", "ci_high", "decisions", "groups", "note")
KINDS = ("none", "rules", "swap", "allocation", "cold-start", "auto")
RARE_GROUPS = 2
RECIPE_SETS = ("bpo", "oak", "tau2-airline")
head_with_synthesis = METHODS["tabagent-synth"].make
NO_LLM = "not run: it needs a capable LLM, and none was at hand"


def settings(kind, variants=2):
    return MethodSettings(synth={"kind": kind, "variants": variants})


def kinds(validation, name):
    """On all decisions, and on those that need a candidate which at most two training groups chose."""
    measures, notes = {}, {"llm": NO_LLM}
    for kind in KINDS:
        try:
            measures[kind], picked = run(validation, partial(head_with_synthesis, settings(kind), 0))
        except NotAvailable as error:
            notes[kind] = f"not run: {error}"
    notes["auto"] = "picked " + ", ".join(f"{kind} in {folds} folds" for kind, folds in sorted(picked.items()))
    yield from compared(validation, "all", measures, validation.scored, notes)
    if rare := list(rare_decisions(validation)):
        yield from compared(validation, "rare", measures, rare)


def new_candidates(validation, name):
    """In each fold, another fifth of the catalog is struck from the training decisions, and stays in the catalog."""
    if validation.decision_set.kind is not Kind.RANKING:
        return
    ids, measures, found = validation.decision_set.ids, {}, {}
    for kind in ("none", "cold-start"):
        held_out, found[kind] = [], {}
        for fold, (train, test) in enumerate(validation.splits()):
            is_new = np.arange(len(ids)) % len(validation.folds) == fold
            fitted = head_with_synthesis(settings(kind), 0).fit(without(train, set(np.array(ids)[is_new])))
            for each in validation.score(fitted, train, test):
                held_out.append(each._replace(method=None))
                scores, labels, columns, _ = each.scored
                if (wanted := is_new[columns] & (labels > 0)).any():
                    recall = top_shares(scores, int(labels.sum()))[wanted].mean()
                    found[kind][each.decision.id] = {"p_at_r": float(recall)}
        measures[kind] = validation.measures(held_out)
    needing = [decision for decision in validation.scored if decision.id in found["none"]]
    yield from compared(validation, "all", measures, validation.scored)
    yield from ({**row, "metric": "recall_of_new"} for row in compared(validation, "needs-new", found, needing))


def recipe(validation, name):
    """The paper's head with the paper's five options and four variants. The larger sets would take hours."""
    if name in RECIPE_SETS:
        measures = {
            kind: validation.run(
                [partial(recipe_with_synthesis, None, settings(kind, 4).synth, MethodSettings().llm, 0, STATIC)]
            )
            for kind in PAPER_KINDS
        }
        yield from compared(validation, "all", measures, validation.scored)


def run(validation, make):
    measures, picked = {}, Counter()
    for train, test in validation.splits():
        fitted = make().fit(train)
        picked[fitted.transform.kind] += 1
        measures |= validation.measures(validation.score(fitted, train, test))
    return measures, picked


def rare_decisions(validation):
    for train, test in validation.splits() if validation.decision_set.kind is Kind.RANKING else ():
        groups = Counter(name for name, _ in {(name, each.group) for each in train.decisions for name in each.chosen})
        yield from (each for each in test if min(groups[name] for name in each.chosen) <= RARE_GROUPS)


def without(train, new):
    def known(names):
        return names and tuple(name for name in names if name not in new)

    return train.with_decisions(
        each.model_copy(update={"chosen": chosen, "history": known(each.history), "candidates": known(each.candidates)})
        for each in train.decisions
        if (chosen := known(each.chosen))
    )


def compared(validation, case, measures, decisions, notes=None):
    ((name, metric),), notes = validation.metrics.items(), notes or {}
    groups = [decision.group for decision in decisions]
    columns = {kind: (metric, [by_id[each.id][name] for each in decisions]) for kind, by_id in measures.items()}
    scores = bootstrap(columns, groups, BootstrapSettings())
    for kind in scores | notes:
        row = {"case": case, "metric": name, "kind": kind, "decisions": len(groups), "groups": len(set(groups))}
        figures = {"value": scores[kind].value} if kind in scores else {}
        if figures and kind != "none":
            gain = scores[kind].minus(scores["none"])
            figures |= dict(
                zip(("gain", "ci_low", "ci_high"), (gain.value, *(gain.interval("percentile") or ())), strict=False)
            )
        yield row | {key: round(value, 2) + 0.0 for key, value in figures.items()} | {"note": notes.get(kind)}


def store(part, name, rows):
    path = RESULTS / f"{part}.csv"
    others = (
        [row for row in csv.DictReader(path.read_text().splitlines()) if row["set"] != name] if path.exists() else []
    )
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted([*others, *({"set": name, **row} for row in rows)], key=lambda row: row["set"]))


PARTS = {"kinds": kinds, "new-candidates": new_candidates, "paper-recipe": recipe}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SET", help="default: all")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--sets", type=Path, default=os.environ.get("TABAGENT_SETS"))
    options = parser.parse_args()
    if not options.sets:
        parser.error("give --sets or TABAGENT_SETS")
    RESULTS.mkdir(exist_ok=True)
    for name in options.names or sorted(folder.name for folder in options.sets.iterdir()):
        decisions = read_set(options.sets / name, Kind.SINGLE_CLASS if name == "mind2web-operation" else None)
        main = DEFAULT_METRICS[decisions.kind][0]
        folds = fold_of_groups(decisions, FoldSettings())
        validation = CrossValidation(decisions, folds, {main: metric_named(main, decisions.kind)})
        for part in options.part or PARTS:
            store(part, name, list(PARTS[part](validation, name)))
            print(name, part, flush=True)
