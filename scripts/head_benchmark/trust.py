"""Whether probabilities, the gate and shortlists keep their promises on the pinned held-out folds."""

import numpy as np
from sklearn.metrics import roc_auc_score

from tabagent_cli.decisions import Kind, read_set
from tabagent_cli.evaluation.cross_validation import CrossValidation, FoldSettings, fold_of_groups
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head

BINS = 10
SETS = ("appworld-apps", "appworld-tools", "azuremcp", "bpo", "metatool", "oak", "skillsbench", "tau2-all", "tau2-next")


def promises(options):
    for folder in map(options.sets.joinpath, SETS):
        decisions = read_set(folder)
        table = np.array(list(held_out_answers(decisions)), float)
        label, right, probability, confidence, gap, deferred, covered, size = table.T
        by_bin = np.bincount(np.minimum(probability * BINS, BINS - 1).astype(int), label - probability)
        kept, is_ranking = deferred == 0, decisions.kind is Kind.RANKING
        yield {
            "set": folder.name,
            "decisions": len(table),
            "calibration_error": round(float(np.abs(by_bin).sum() / len(table)), 3),
            "errors": int((right == 0).sum()),
            "gate_auroc": percent(roc_auc_score(right, confidence)),
            "score_gap_auroc": percent(roc_auc_score(right, gap)),
            "deferred_pct": percent(deferred.mean()),
            "risk_pct": percent(1 - right[kept].mean()) if kept.any() else "",
            "coverage_pct": percent(covered.mean()) if is_ranking else "",
            "shortlist_size": round(float(size.mean()), 1) if is_ranking else "",
            "offered": round(float(np.mean([len(decisions.offered(each)) for each in decisions.decisions])), 1),
        }


def held_out_answers(decisions):
    for train, test in CrossValidation(decisions, fold_of_groups(decisions, FoldSettings()), {}).splits():
        head = train_head(train, HeadSettings())
        for decision in test:
            shortlist, whole = (head.decide(*decision.query, k=k) for k in (None, len(decisions.ids)))
            label = decision.labels.get(whole.ids[0], 0)
            yield (
                label,
                label >= max(decision.labels.values()),
                whole.probabilities[0],
                whole.confidence,
                -np.diff(whole.probabilities).min(),
                whole.defer,
                decision.labels.keys() <= set(shortlist.ids),
                len(shortlist.ids),
            )


def percent(share):
    return round(100 * float(share), 1)
