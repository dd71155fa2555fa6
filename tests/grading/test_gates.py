import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MOMENTUM, benchmark_for, random_group

from gate_runner.scoring.rules import RULE_SETS

CLEAR = {
    "dsr": 0.99,
    "pbo": 0.0,
    "window_tail_score": 0.2,
    "expected_shortfall_ratio": 1.0,
    "active_fraction": 0.9,
    "active_windows": 8,
    "mean_active_gross_exposure": 1.0,
    "parameter_count": 5,
    "complexity": 5 / 8,
}
RANGES = {"dsr": (0, 1), "window_tail_score": (-9, 9), "expected_shortfall_ratio": (0, 20), "parameter_count": (5, 9)}


def verdict(rules, **changes):
    reward, passed, gate = RULE_SETS[rules].grading.judge(
        {name: np.array([value], float) for name, value in (CLEAR | changes).items()}
    )
    return reward[0], passed[0], RULE_SETS[rules].grading.gate_names[gate[0]]


@given(
    st.sampled_from(["standard", "sized", "strict"]),
    st.fixed_dictionaries({}, optional={name: st.floats(*RANGES.get(name, (0, 5))) for name in CLEAR}),
)
def test_every_pass_outranks_every_failure_and_every_failure_an_invalid_answer(rules, metrics):
    reward, passed, _ = verdict(rules, **metrics)
    assert 0.58 < reward < 0.901 if passed else 0.08 < reward < 0.451


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dsr": 0.90}, (0.45, False, "dsr")),
        ({"window_tail_score": -0.5}, (0.45, False, "window_tail_score")),
        ({"expected_shortfall_ratio": 8.5, "dsr": 0.8}, (0.275, False, "expected_shortfall_ratio")),
        ({"expected_shortfall_ratio": 4.0}, (0.75, True, "expected_shortfall_ratio")),
        ({"active_fraction": 0.1 - 1e-10, "mean_active_gross_exposure": 0.25 - 1e-10}, (0.87, True, "dsr")),
        ({"mean_active_gross_exposure": 0.2}, (0.38, False, "mean_active_gross_exposure")),
        ({"active_windows": 3, "parameter_count": 9}, (0.3525, False, "active_windows")),
    ],
)
def test_edges_and_binding_gates(changes, expected):
    assert verdict("strict", **changes) == pytest.approx(expected)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 7))
def test_under_strict_neither_group_mates_nor_splitting_change_a_reward(seed, split):
    def rewards(group):
        return [result.reward for result in benchmark_for(rules="strict").evaluate_group(group, 260 + seed % 2500)]

    group = [MOMENTUM, *random_group(seed, "strict", 7)]
    together = rewards(group)
    assert rewards(group[:split]) + rewards(group[split:]) == together
    assert rewards([MOMENTUM] * 8)[0] == rewards([MOMENTUM] + [None] * 7)[0] == together[0]
    assert rewards(group * 2)[0] <= together[0]
