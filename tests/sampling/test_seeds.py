import pytest

from gate_runner.sampling.seeds import with_own_seed


@pytest.mark.parametrize("sampling", [{}, {"seed": None}, {"seed": -1}, {"extra_body": {"seed": -1, "top_k": 5}}])
def test_sampling_with_no_fixed_seed_is_left_alone(sampling):
    assert with_own_seed(sampling, "eval-000000/1") == sampling


def test_seeds_differ_by_seed_and_rollout_and_fit_every_server():
    seeds = {with_own_seed({"seed": seed}, f"eval-000000/{number}")["seed"] for seed in (0, 1) for number in range(64)}
    assert len(seeds) == 128 and all(0 <= seed < 2**31 for seed in seeds)
