import polars as pl
import pytest
from support import benchmark_for, cli, refusal

from gate_runner.analysis import baselines


@pytest.mark.parametrize("rules", ["legacy", "standard", "strict"])
def test_a_sweep_earns_what_the_same_groups_would_be_paid(tmp_path, rules):
    benchmark = benchmark_for(rules=rules)
    summary = baselines(
        benchmark, strategies=22, train_examples=3, eval_examples=4, group_size=4, output=tmp_path / "s.parquet"
    )
    sweep = pl.read_parquet(tmp_path / "s.parquet")
    assert sweep.height == 24 * 7
    for group in sweep.filter(split="eval").head(24).iter_slices(4):
        texts, cutoff = group["completion"].to_list(), group["as_of_index"][0]
        assert [result.reward for result in benchmark.evaluate_group(texts, cutoff)] == group["reward"].to_list()
        copies = [benchmark.evaluate_group([text] * 4, cutoff)[0].reward for text in texts]
        assert copies == pytest.approx(group["repeated_reward"].to_list(), abs=1e-12)

    random, fixed, ceiling = summary.to_pylist()
    train, held_out = (
        sweep.filter(split=split)["repeated_reward"].to_numpy().reshape(-1, 24) for split in ("train", "eval")
    )
    best = train.mean(axis=0).argmax()
    assert (fixed["strategy"], fixed["reward"]) == (
        sweep["completion"][int(best)],
        pytest.approx(held_out[:, best].mean()),
    )
    assert ceiling["reward"] == pytest.approx(held_out.max(axis=1).mean())
    assert (
        ceiling["pass_rate"]
        == sweep.filter(split="eval")["repeated_passed"].to_numpy().reshape(-1, 24).any(axis=1).mean()
    )
    assert (
        random["reward"] == pytest.approx(sweep.filter(split="eval")["reward"].mean())
        and "groups of 4" in random["make_up"]
    )


def test_planted_includes_the_reference_policy():
    sizes = "--strategies", 8, "--train-examples", 1, "--eval-examples", 2
    assert "\nreference " in cli("baselines", "--dataset", "planted", "--rules", "strict", *sizes).stdout
    assert "at least one train task" in refusal("baselines", "--train-examples", 0)
