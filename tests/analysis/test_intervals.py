import numpy as np
import pytest
from scipy import stats

from gate_runner.analysis.intervals import estimate_mean


def test_independent_tasks_get_the_usual_t_interval():
    values = np.random.default_rng(0).normal(size=30)
    estimate = estimate_mean(values, np.arange(30), 1)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert estimate.effective_tasks == pytest.approx(30)


def test_no_passes_is_not_certainty():
    estimate = estimate_mean(np.zeros(50), np.arange(50), 1, is_share=True)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(stats.binomtest(0, 50).proportion_ci()))


@pytest.mark.parametrize("cutoffs", [np.arange(9) * 1000, np.arange(100) * 5])
def test_too_few_tasks_or_horizons_give_no_interval(cutoffs):
    assert estimate_mean(np.sin(cutoffs), cutoffs, 336)[1:3] == (None, None)


def test_coverage_where_tasks_are_means_of_overlapping_noise():
    cutoffs = np.arange(0, 900, 5)
    paths = np.random.default_rng(0).normal(size=(400, 1240)).cumsum(axis=1)
    estimates = [estimate_mean(values, cutoffs, 336) for values in paths[:, cutoffs + 336] - paths[:, cutoffs]]
    assert 0.92 <= np.mean([estimate.low <= 0 <= estimate.high for estimate in estimates]) < 1
    assert 2 < np.median([estimate.effective_tasks for estimate in estimates]) < 6
