"""Scoring thousands of sampled strategies on many tasks, a few tasks at a time, into Parquet."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

from gate_runner.analysis.reference import reference_policy
from gate_runner.benchmark import GateRunnerBenchmark
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.evaluator import Evaluator, in_parallel
from gate_runner.grading.gates import judge
from gate_runner.grading.groups import copied_group_metrics, group_metrics
from gate_runner.records.groups import MOST_COMPLETIONS
from gate_runner.records.identity import IDENTITY_TYPE
from gate_runner.records.writing import write_parquet
from gate_runner.strategies.slots.columns import Strategies, to_columns
from gate_runner.strategies.slots.sampler import sample_strategy

DEFAULT_STRATEGIES, DEFAULT_TASKS, DEFAULT_GROUP_SIZE = 2_000, 200, 8
MOST_STRATEGIES = 100_000
REFERENCE = -1  # The reference policy's number in the `strategy` column.
_ROWS_A_WRITE = 32_768


@dataclass(frozen=True)
class Sweep:
    """Each strategy is scored twice on each task: among sampled group-mates, and in a group of its own copies."""

    strategies: int
    group_size: int
    tasks: tuple[tuple[str, int], ...]  # (split, as_of_index)

    def pieces(self, tasks: int) -> list["Sweep"]:
        return [replace(self, tasks=self.tasks[start : start + tasks]) for start in range(0, len(self.tasks), tasks)]

    def write(
        self, benchmark: GateRunnerBenchmark, output: Path, advance: Callable[[int], object] = lambda tasks: None
    ) -> None:
        random, grammar = Random(benchmark.identity["seed"]), benchmark._evaluator.grammar
        sampled = [
            sample_strategy(random, grammar, with_carry=benchmark._dataset.has_rates) for _ in range(self.strategies)
        ]
        rows_of = partial(self._rows, benchmark, to_columns(sampled), pa.array(map(json.dumps, sampled), pa.string()))

        def tables() -> Iterator[pa.Table]:
            for piece in self.pieces(max(2, _ROWS_A_WRITE // self.strategies)):
                yield pa.concat_tables(in_parallel(rows_of, piece.tasks))
                advance(len(piece.tasks))

        write_parquet(output, tables())

    def _rows(
        self, benchmark: GateRunnerBenchmark, strategies: Strategies, texts: pa.Array, task: tuple[str, int]
    ) -> pa.Table:
        (split, cutoff), evaluator = task, benchmark._evaluator
        step = max(1, evaluator.frame_size // self.group_size) * self.group_size
        parts = [
            self._score(evaluator, strategies[start : start + step], cutoff) for start in range(0, len(texts), step)
        ]
        numbers = np.arange(len(texts), dtype=np.int32)
        if benchmark._dataset.shows_evidence and split == "eval":
            answer = reference_policy(benchmark._question(cutoff))
            copies = self._score(evaluator, to_columns([json.loads(answer)] * self.group_size), cutoff)
            parts.append({name: values[:1] for name, values in copies.items()})
            numbers, texts = np.append(numbers, np.int32(REFERENCE)), pa.concat_arrays([texts, pa.array([answer])])
        constants = {
            "split": pa.scalar(split),
            "as_of_index": pa.scalar(cutoff),
            "group_size": pa.scalar(self.group_size, pa.int32()),
            "benchmark": pa.scalar(benchmark.identity, IDENTITY_TYPE),
        }
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        repeated = {name: pa.repeat(value, len(numbers)) for name, value in constants.items()}
        return pa.table({"strategy": numbers, "completion": texts, **scores, **repeated})

    def _score(self, evaluator: Evaluator, strategies: Strategies, cutoff: int) -> dict[str, Any]:
        rules, sizes = evaluator.rules, np.full(len(strategies) // self.group_size, self.group_size)
        measures = evaluator.measure(strategies, [cutoff], np.array([len(strategies)]))
        mixed = judge(measures | group_metrics(measures, sizes, sizes, rules), rules)
        copied = judge(measures | copied_group_metrics(measures, self.group_size, rules), rules)
        return {
            "raw_sharpe": measures["raw_sharpe"],
            "reward": mixed.reward,
            "passed": mixed.passed,
            "repeated_reward": copied.reward,
            "repeated_passed": copied.passed,
        }


def plan_sweep(
    benchmark: GateRunnerBenchmark,
    strategies: int,
    train_examples: int | None,
    eval_examples: int | None,
    group_size: int,
) -> Sweep:
    """The strategies are rounded up to whole groups. A split gives 200 tasks by default, or all if it has fewer."""
    group_size = require_integer("group_size", group_size, 1, MOST_COMPLETIONS)
    groups = -(-require_integer("strategies", strategies, 1, MOST_STRATEGIES) // group_size)
    tasks = []
    for split, examples in (("train", train_examples), ("eval", eval_examples)):
        wanted = min(DEFAULT_TASKS, len(benchmark._dataset.cutoffs(split)) or 1) if examples is None else examples
        if wanted == 0:
            raise GateRunnerError(f"baselines need at least one {split} task")
        tasks += [(split, cutoff) for cutoff in benchmark._dataset.first_cutoffs(split, wanted)]
    return Sweep(groups * group_size, group_size, tuple(tasks))
