import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.evaluation.cross_validation import FoldSettings, fold_of_groups

CLASSES = "abcdefghijk"


def random_set(seed, groups, classes):
    random = np.random.RandomState(seed)
    decisions = [
        Decision(id=f"{group}-{n}", group=f"g{group:03}", context="", chosen=CLASSES[random.randint(classes)])
        for group in range(groups)
        for n in range(random.randint(1, 5))
    ]
    return DecisionSet.build([Candidate(id=name) for name in CLASSES], decisions, Kind.SINGLE_CLASS)


@pytest.mark.parametrize(
    ("stratify", "expected"),
    [(False, "2302101240432404100213404203312134231134"), (True, "4103031101243414310102421001233324012403")],
)
def test_folds_are_the_same_under_every_version_of_every_library(stratify, expected):
    folds = fold_of_groups(random_set(0, 40, 3), FoldSettings(stratify=stratify))
    assert "".join(str(folds[group]) for group in sorted(folds)) == expected


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="other releases may order ties differently")
@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("splitter", [GroupKFold, StratifiedGroupKFold])
def test_folds_are_those_of_scikit_learn(splitter):
    for seed in range(20):
        decision_set, count = random_set(seed, 30 + seed, 2 + seed % 10), 2 + seed % 4
        names, groups = np.unique([each.group for each in decision_set.decisions], return_inverse=True)
        shuffled = np.random.RandomState(seed).permutation(len(names))[groups]
        splits = splitter(count).split(groups, [each.chosen[0] for each in decision_set.decisions], shuffled)
        expected = {names[groups[row]]: fold for fold, (_, rows) in enumerate(splits) for row in rows}
        settings = FoldSettings(count=count, seed=seed, stratify=splitter is StratifiedGroupKFold)
        assert fold_of_groups(decision_set, settings) == expected
