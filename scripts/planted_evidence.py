"""Show that `planted` under `strict` pays for reading the brief, and not for a fixed answer or for luck.

Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import polars as pl

from gate_runner import GateRunnerBenchmark
from gate_runner.analysis import baselines, planted_truth, reference_policy

GROUP_SIZE = 8


def reference_results(benchmark: GateRunnerBenchmark, examples: int) -> pl.DataFrame:
    """The policy sees each brief's text, and goes through the same door as any model."""
    tasks = pl.DataFrame(benchmark.tasks("eval", examples))
    answers = pl.Series("completions", [[reference_policy(question)] * GROUP_SIZE for question in tasks["question"]])
    results = pl.DataFrame(benchmark.score(tasks.drop("question").with_columns(answers)))
    return results.filter(pl.col("completion_index") == 0).select("as_of_index", "passed", "reward")


def mean(frame: pl.DataFrame, column: str) -> float:
    return float(frame[column].to_numpy().mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=17)
    parser.add_argument("--strategies", type=int, default=3_000)
    parser.add_argument("--train-examples", type=int, default=300)
    parser.add_argument("--eval-examples", type=int, default=600)
    options = vars(parser.parse_args())

    benchmark = GateRunnerBenchmark(dataset="planted", rules="strict", seed=options.pop("seed"))
    policy = reference_results(benchmark, options["eval_examples"])
    truth = pl.DataFrame(planted_truth(benchmark, policy["as_of_index"])).select("as_of_index", "edge")
    policy = policy.join(truth, on="as_of_index")
    with tempfile.TemporaryDirectory() as scratch:
        summary = pl.DataFrame(baselines(benchmark, output=Path(scratch) / "sweep.parquet", **options))
        columns = ["strategy", "split", "as_of_index", "passed", "reward"]
        sweep = pl.read_parquet(Path(scratch) / "sweep.parquet", columns=columns).filter(pl.col("strategy") >= 0)

    held_out = sweep.filter(split="eval").join(truth, on="as_of_index")
    training = sweep.filter(split="train").group_by("strategy").agg(pl.col("reward", "passed").mean())
    # "Best" could mean either; the targets are held against whichever does better on eval.
    fixed = [
        held_out.filter(strategy=training.sort(pl.col(by).round(12), "strategy")["strategy"][-1])
        for by in ("reward", "passed")
    ]
    fixed_passes, fixed_reward = (max(mean(rows, column) for rows in fixed) for column in ("passed", "reward"))
    empty_groups = held_out.filter(edge="none").group_by("as_of_index", pl.col("strategy") // GROUP_SIZE)

    checks = [
        (
            "reference policy, passes on markets with an edge",
            mean(policy.filter(pl.col("edge") != "none"), "passed"),
            ">=",
            0.55,
        ),
        ("best fixed strategy, passes on all tasks", fixed_passes, "<=", 0.20),
        ("its passes / the policy's", fixed_passes / mean(policy, "passed"), "<=", 0.50),
        ("the policy's reward - its reward", mean(policy, "reward") - fixed_reward, ">=", 0.20),
        (
            "random groups with a pass, on markets with no edge",
            mean(empty_groups.agg(pl.col("passed").any()), "passed"),
            "<=",
            0.05,
        ),
    ]
    for row in summary.iter_rows(named=True):
        print("{policy}: pass rate {pass_rate:.3f}, reward {reward:.3f} ({make_up})".format(**row))
    for edge in sorted(truth["edge"].unique()):
        own = policy.filter(edge=edge)
        best = fixed[0].filter(edge=edge)
        print(f"{edge}, {own.height} tasks: reference {mean(own, 'passed'):.3f}, best fixed {mean(best, 'passed'):.3f}")
    met = [value >= target if sense == ">=" else value <= target for _, value, sense, target in checks]
    for (name, value, sense, target), is_met in zip(checks, met, strict=True):
        print(f"{name}: {value:.4f} ({sense} {target}: {'met' if is_met else 'MISSED'})")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
