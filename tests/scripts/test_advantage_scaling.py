import numpy as np
from advantage_scaling import TRUE_CLAIMS, learnt_claims


def test_only_undivided_advantages_teach_the_true_claim():
    assert np.abs(learnt_claims(divides=False) - TRUE_CLAIMS).max() < 0.03
    assert np.abs(learnt_claims(divides=True) - TRUE_CLAIMS).min() > 0.15
