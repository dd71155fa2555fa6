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

from gate_runner.analysis.policies import POLICY_NUMBERS, policy_answers
from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.records.groups import MOST_COMPLETIONS
from gate_runner.records.identity import identity_type
from gate_runner.records.writing import write_parquet
from gate_runner.strategies.language import Packed
from gate_runner.workers import in_parallel

DEFAULT_STRATEGIES = 2_000
DEFAULT_TASKS = 200
DEFAULT_GROUP_SIZE = 8
MOST_STRATEGIES = 100_000
_ROWS_A_WRITE = 32_768


@dataclass(frozen=True)
class Sweep:
    """Each strategy is scored twice on each task: among sampled group-mates, and in a group of its own copies."""

    strategies: int
    group_size: int
    tasks: tuple[tuple[str, int], ...]  # (split, as_of_index)

    def pieces(self, tasks: int) -> list["Sweep"]:
        return [replace(self, tasks=self.tasks[start : start + tasks]) for start in range(0, len(self.tasks), tasks)]

    def write(self, arena: Arena, output: Path, advance: Callable[[int], object] = lambda tasks: None) -> None:
        random = Random(arena.identity["seed"])
        texts = [json.dumps(arena.engine.sample(random)) for _ in range(self.strategies)]
        strategies = arena.engine.pack(arena.valid_strategies(texts))
        rows_of = partial(self._rows, arena, strategies, pa.array(texts, pa.string()))

        def tables() -> Iterator[pa.Table]:
            for piece in self.pieces(max(2, _ROWS_A_WRITE // self.strategies)):
                yield pa.concat_tables(in_parallel(rows_of, piece.tasks))
                advance(len(piece.tasks))

        write_parquet(output, tables())

    def _rows(self, arena: Arena, strategies: Packed, texts: pa.Array, task: tuple[str, int]) -> pa.Table:
        split, cutoff = task
        step = max(1, arena.engine.batch_size // self.group_size) * self.group_size
        parts = [self._score(arena, strategies[start : start + step], cutoff) for start in range(0, len(texts), step)]
        numbers = np.arange(len(texts), dtype=np.int32)
        answers = policy_answers(arena, cutoff) if split == "eval" else {}
        for policy, answer in answers.items():
            copies = self._score(arena, arena.engine.pack(arena.valid_strategies([answer]) * self.group_size), cutoff)
            parts.append({name: values[:1] for name, values in copies.items()})
            numbers = np.append(numbers, np.int32(POLICY_NUMBERS[policy]))
            texts = pa.concat_arrays([texts, pa.array([answer])])
        constants = {
            "split": pa.scalar(split),
            "as_of_index": pa.scalar(cutoff),
            "group_size": pa.scalar(self.group_size, pa.int32()),
            "benchmark": pa.scalar(arena.identity, identity_type(arena.identity)),
        }
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        repeated = {name: pa.repeat(value, len(numbers)) for name, value in constants.items()}
        return pa.table({"strategy": numbers, "completion": texts, **scores, **repeated})

    def _score(self, arena: Arena, strategies: Packed, cutoff: int) -> dict[str, Any]:
        sizes = np.full(len(strategies) // self.group_size, self.group_size)
        measures = arena.grader.measure(arena.engine.track(strategies, [cutoff], np.array([len(strategies)])))
        _, mixed = arena.grader.grade(measures, sizes, sizes)
        copied = arena.grader.judge_copies(measures, self.group_size)
        return {
            "raw_sharpe": measures["raw_sharpe"],
            "reward": mixed.reward,
            "passed": mixed.passed,
            "repeated_reward": copied.reward,
            "repeated_passed": copied.passed,
        }


def plan_sweep(
    arena: Arena,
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
        wanted = min(DEFAULT_TASKS, len(arena.dataset.cutoffs(split)) or 1) if examples is None else examples
        if wanted == 0:
            raise GateRunnerError(f"baselines need at least one {split} task")
        tasks += [(split, cutoff) for cutoff in arena.dataset.first_cutoffs(split, wanted)]
    return Sweep(groups * group_size, group_size, tuple(tasks))
