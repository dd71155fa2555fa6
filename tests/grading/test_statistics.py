import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twin import pbo_shares

from gate_runner.grading.groups import diversity, pbo_contributions
from gate_runner.grading.sharpe import Shape, deflated_sharpe_ratio, expected_maximum_sharpe
from gate_runner.scoring.rules import RULE_SETS

DAILY_SHARPE, DISPERSION = 2.5 / math.sqrt(250), math.sqrt(0.5 / 250)


@pytest.mark.parametrize(
    ("sharpe", "skew", "kurtosis", "trials", "periods", "published"),
    [
        (DAILY_SHARPE, -3, 10, 100, 1250, 0.900397),
        (DAILY_SHARPE, -3, 10, 46, 1250, 0.950502),
        (DAILY_SHARPE, 0, 3, 88, 1250, 0.950491),
        (0.458, 0, 3, 1, 24, 0.981675),
        (0.458, -2.448, 10.164, 1, 24, 0.913361),
    ],
)
def test_published_deflated_sharpe_ratios(sharpe, skew, kurtosis, trials, periods, published):
    assert (
        round(float(deflated_sharpe_ratio(Shape(1.0, sharpe, skew, kurtosis), DISPERSION, trials, periods)), 6)
        == published
    )


def test_published_expected_maxima():
    assert expected_maximum_sharpe([DISPERSION, 1, 1], [100, 10, 100]).round(6).tolist() == [
        0.113172,
        1.574598,
        2.530603,
    ]


@given(st.integers(0, 10**6), st.integers(1, 7), st.sampled_from([4, 6, 8]), st.sampled_from(["legacy", "standard"]))
def test_pbo_equals_its_twin_with_many_ties(seed, members, windows, rules):
    random = np.random.default_rng(seed)
    sharpes = random.integers(-1, 2, (members, windows)) + random.choice([0, 1e-9], (members, windows))
    (shares,) = pbo_contributions(sharpes[None], first_winner_only=rules == "legacy")
    assert shares.tolist() == pytest.approx(pbo_shares(sharpes.tolist(), RULE_SETS[rules].grading), abs=1e-12)


def test_diversity_counts_unrelated_streams_even_with_more_members_than_sessions():
    one, other = np.tile([1.0, -1, 1, -1], 2), np.tile([1.0, 1, -1, -1], 2)
    rank, correlation = diversity(np.array([[one, -one, other, 3 * other, np.ones(8)] * 3]))
    assert (rank[0], correlation[0]) == pytest.approx((2, 5 / 11))
