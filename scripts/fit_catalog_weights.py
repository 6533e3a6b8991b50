"""Fit the constants in `learner.py` and `calibration.py` for a head that has seen no decision.

    python scripts/fit_catalog_weights.py SETS

None of these sets is among those on which such a head is measured.
"""

import sys
from pathlib import Path
from zlib import crc32

import numpy as np
from scipy.optimize import minimize

from tabagent_cli.decisions import read_set
from tabagent_cli.head import calibration, learner
from tabagent_cli.head.features import FROM_DESCRIPTIONS
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head

SETS = ("bioskills", "traject", "acebench", "clinc150", "appworld-apps", "tau2-all")
DECISIONS = 400
PLAUSIBLE = 150
"""Tokens only reorder the best candidates. Right ones far below those would pull their weight down for nothing."""


def constants(sets):
    examples = [scored_examples(read_set(sets / name)) for name in SETS]
    for name in ("STATIC_WEIGHTS", "TRANSFORMER_WEIGHTS", "TOKEN_WEIGHTS"):
        features = list(getattr(learner, name))
        tables = [(np.stack([by_name[each] for each in features], 1), labels) for by_name, labels, _ in examples]
        if name == "TOKEN_WEIGHTS":
            tables = [plausible(*table) for table in tables]
        bounds = [(0, None)] * len(features)
        weights = minimize(softmax_loss, np.ones(len(features)), (tables,), "L-BFGS-B", jac=True, bounds=bounds).x
        yield {"constant": name, "value": dict(zip(features, weights.round(2).tolist(), strict=True))}
    views, labels = (np.concatenate(parts) for parts in zip(*(top for _, _, top in examples), strict=True))
    fitted = learner.fit_logistic(views.T, labels, np.ones(len(labels)), [0, 0, 1], [0.02, 0.02, 0])
    yield {"constant": "CATALOG_CALIBRATION", "value": [round(weight, 2) for weight in fitted.weights.tolist()]}
    yield {"constant": "CATALOG_BIAS", "value": round(fitted.bias.item(), 2)}


def scored_examples(whole):
    """Offer the whole catalog. Return the features by name, the labels, and the best ranks' views with their labels."""
    head = train_head(whole.with_decisions(()), HeadSettings(encoder="minilm"))
    head.parts.cascade.sure_lead = None
    decisions = sorted(whole.decisions, key=lambda each: crc32(f"{each.id}x".encode()))[:DECISIONS]
    labels = np.array([[name in each.chosen for name in whole.ids] for each in decisions])
    ranked = head.rank([each.query._replace(candidates=None) for each in decisions])
    names = head.parts.featurizer.layout.names
    by_name = {name: ranked.features[:, names.index(name)] for name in FROM_DESCRIPTIONS}
    # One calibration serves all three sets of weights, and is fitted for the middle one.
    scores = head.parts.featurizer.layout.weights(learner.TRANSFORMER_WEIGHTS) @ ranked.features
    order, views = calibration.ranked_views(scores, ranked.offers)
    best = slice(calibration.CALIBRATED_RANKS)
    top = views[:, :, best].transpose(0, 2, 1).reshape(-1, 3), np.take_along_axis(labels, order[:, best], 1).ravel()
    return by_name, labels, top


def plausible(features, labels):
    """Keep each decision's best candidates by the present weights, and the decisions with a right one among them."""
    best = np.argsort(-(list(learner.TOKEN_WEIGHTS.values()) @ features), axis=1)[:, :PLAUSIBLE]
    features, labels = np.take_along_axis(features, best[:, None], 2), np.take_along_axis(labels, best, 1)
    return features[labels.any(axis=1)], labels[labels.any(axis=1)]


def softmax_loss(weights, tables):
    """Set each right candidate against all wrong ones. A decision with many right ones counts for less."""
    loss, slope = 0, 0
    for features, labels in tables:
        scores = weights @ features
        odds = np.exp(scores - scores.max(axis=1, keepdims=True)) + 1e-30
        wrong, shares = (odds * ~labels).sum(axis=1, keepdims=True), labels / labels.sum(axis=1, keepdims=True) ** 2
        loss += (shares * np.log1p(wrong / odds)).sum()
        pulls = shares / (odds + wrong)
        slope += np.einsum("dfc,dc->f", features, odds * ~labels * pulls.sum(axis=1, keepdims=True) - pulls * wrong)
    return loss, slope


if __name__ == "__main__":
    for row in constants(Path(sys.argv[1])):
        print(row["constant"], "=", row["value"])
