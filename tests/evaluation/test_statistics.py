import numpy as np
import pytest
from scipy import stats

from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.statistics import BootstrapSettings, bootstrap, holm

MEAN = metric_named("cost", Kind.POLICY)


def estimates(groups, resamples=2000, **columns):
    named = {name: (MEAN, list(values)) for name, values in columns.items()}
    return bootstrap(named, list(map(str, groups)), BootstrapSettings(resamples=resamples))


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_intervals_agree_with_scipy_on_skewed_values(method):
    values = np.random.default_rng(0).exponential(size=30) ** 2
    ours = estimates(range(30), 30_000, a=values)["a"].interval(method)
    theirs = stats.bootstrap([values], np.mean, n_resamples=30_000, method=method, rng=0).confidence_interval
    assert ours == pytest.approx(tuple(theirs), rel=0.03)


def test_repeating_a_group_s_decisions_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(20)
    once = estimates(range(20), a=values)["a"].interval("bca")
    assert estimates(np.arange(20).repeat(9), a=values.repeat(9))["a"].interval("bca") == pytest.approx(once)


def test_pairing_finds_a_small_steady_gain_that_the_separate_intervals_hide():
    random = np.random.default_rng(0)
    base = random.random(40)
    both = estimates(range(40), a=base + random.uniform(0, 0.02, 40), b=base)
    difference = both["a"].minus(both["b"])
    assert both["a"].interval("bca")[0] < both["b"].value
    assert difference.interval("bca")[0] > 0
    assert difference.p_value("percentile") == 1 / 2001
    assert both["b"].minus(both["b"]).p_value("percentile") == 1


def test_one_group_has_no_interval():
    assert estimates([0, 0], a=[0.2, 0.4])["a"].interval("bca") is None


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6, 0.011]) == pytest.approx([0.09, 0.05, 0.09, 0.6, 0.05])
    assert holm([0.7, 0.8]) == [1, 1]
