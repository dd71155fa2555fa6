"""A sweep shows what policies without skill earn. It scores thousands of sampled strategies and a few named policies on
many tasks.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner._runtime.forks import require_polars
from gate_runner._runtime.progress import progress
from gate_runner._runtime.threads import in_parallel
from gate_runner.analysis.intervals import GROWTH
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.languages.base import Packed
from gate_runner.research.language import ABSTAIN
from gate_runner.research.researchers import credulous_researcher, play
from gate_runner.scoring.environment import Environment, reference_transcript
from gate_runner.scoring.identity import Identity, identity_type, readable_identity
from gate_runner.scoring.record_files import file_sources, write_parquet
from gate_runner.scoring.records import MAX_COMPLETIONS

# Each one's number in a sweep's `strategy` column.
POLICY_NUMBERS = {"reference": -1, "credulous": -2, "abstain": -3, "oracle": -4}


def policy_answers(environment: Environment, as_of_index: int) -> dict[str, str]:
    """Return the answer of each policy that this dataset and these rules have."""
    answers = {}
    if transcript := reference_transcript(environment, as_of_index):
        answers["reference"] = transcript[-1]["content"]
    if environment.runner is not None:
        answers["credulous"] = play(environment.episode(as_of_index), credulous_researcher)[-1]["content"]
        answers["abstain"] = json.dumps(ABSTAIN)
        if environment.dataset.knows_true_sharpe:
            answers["oracle"] = json.dumps(environment.runner.engine.oracle(as_of_index))
    return answers


DEFAULT_STRATEGIES = 2_000
DEFAULT_TASKS = 200
DEFAULT_GROUP_SIZE = 8
MAX_STRATEGIES = 100_000
_ROWS_A_WRITE = 32_768


@dataclass(frozen=True)
class Sweep:
    """A sweep scores each strategy twice on each task: among sampled group-mates, and in a group of its own copies."""

    strategies: int
    group_size: int
    tasks: tuple[tuple[str, int], ...]  # (split, as_of_index)

    def pieces(self, tasks: int) -> list["Sweep"]:
        return [replace(self, tasks=self.tasks[start : start + tasks]) for start in range(0, len(self.tasks), tasks)]

    def write(
        self, environment: Environment, output: Path, advance: Callable[[int], object] = lambda tasks: None
    ) -> None:
        random = Random(environment.identity["seed"])
        texts = [json.dumps(environment.engine.sample(random)) for _ in range(self.strategies)]
        strategies = environment.engine.pack(environment.valid_strategies(texts))
        rows_of = partial(self._rows, environment, strategies, pa.array(texts, pa.string()))

        def tables() -> Iterator[pa.Table]:
            for piece in self.pieces(max(2, _ROWS_A_WRITE // self.strategies)):
                yield pa.concat_tables(in_parallel(rows_of, piece.tasks))
                advance(len(piece.tasks))

        write_parquet(output, tables())

    def _rows(self, environment: Environment, strategies: Packed, texts: pa.Array, task: tuple[str, int]) -> pa.Table:
        split, cutoff = task
        step = max(1, environment.engine.batch_size // self.group_size) * self.group_size
        parts = [
            self._score(environment, strategies[start : start + step], cutoff) for start in range(0, len(texts), step)
        ]
        numbers = np.arange(len(texts), dtype=np.int32)
        answers = policy_answers(environment, cutoff) if split == "eval" else {}
        for policy, answer in answers.items():
            packed = environment.engine.pack(environment.valid_strategies([answer], cutoff) * self.group_size)
            copies = self._score(environment, packed, cutoff)
            parts.append({name: values[:1] for name, values in copies.items()})
            numbers = np.append(numbers, np.int32(POLICY_NUMBERS[policy]))
            texts = pa.concat_arrays([texts, pa.array([answer])])
        constants = {
            "split": pa.scalar(split),
            "as_of_index": pa.scalar(cutoff),
            "group_size": pa.scalar(self.group_size, pa.int32()),
            "benchmark": pa.scalar(environment.identity, identity_type(environment.identity)),
        }
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        repeated = {name: pa.repeat(value, len(numbers)) for name, value in constants.items()}
        return pa.table({"strategy": numbers, "completion": texts, **scores, **repeated})

    def _score(self, environment: Environment, strategies: Packed, cutoff: int) -> dict[str, Any]:
        sizes = np.full(len(strategies) // self.group_size, self.group_size)
        measures = environment.grader.measure(
            environment.engine.track(strategies, [cutoff], np.array([len(strategies)]))
        )
        _, mixed = environment.grader.grade(measures, sizes, sizes)
        copied = environment.grader.judge_copies(measures, self.group_size)
        return {
            "raw_sharpe": measures["raw_sharpe"],
            "reward": mixed.reward,
            "passed": mixed.passed,
            "repeated_reward": copied.reward,
            "repeated_passed": copied.passed,
        }


def plan_sweep(
    environment: Environment,
    strategies: int,
    train_examples: int | None,
    eval_examples: int | None,
    group_size: int,
) -> Sweep:
    """Return a sweep of so many strategies and tasks. The strategies are rounded up to whole groups. A split gives 200
    tasks by default, or all if it has fewer.
    """
    group_size = require_integer("group_size", group_size, 1, MAX_COMPLETIONS)
    groups = -(-require_integer("strategies", strategies, 1, MAX_STRATEGIES) // group_size)
    tasks = []
    for split, examples in (("train", train_examples), ("eval", eval_examples)):
        wanted = min(DEFAULT_TASKS, len(environment.dataset.cutoffs(split)) or 1) if examples is None else examples
        if wanted == 0:
            raise GateRunnerError(f"baselines need at least one {split} task")
        tasks += [(split, cutoff) for cutoff in environment.dataset.first_cutoffs(split, wanted)]
    return Sweep(groups * group_size, group_size, tuple(tasks))


_STRATEGY = pl.col("strategy")
_TASK = pl.col("as_of_index")
_SWEEP_COLUMNS = {
    *("strategy", "completion", "split", "as_of_index", "group_size", "benchmark"),
    *("reward", "passed", "repeated_reward", "repeated_passed"),
}
_REPEATED = (pl.col("repeated_reward").alias("reward"), pl.col("repeated_passed").cast(pl.Float64).alias("passed"))


def baselines(
    benchmark: GateRunnerBenchmark,
    *,
    strategies: int = DEFAULT_STRATEGIES,
    train_examples: int | None = None,
    eval_examples: int | None = None,
    group_size: int = DEFAULT_GROUP_SIZE,
    output: str | os.PathLike[str] | None = None,
) -> pa.Table:
    """Score sampled strategies, to show what a policy with no skill earns.

    Args:
        benchmark: The benchmark whose tasks are used.
        strategies: How many to sample. It is rounded up to whole groups.
        train_examples: How many tasks to choose the best strategy on: by default 200, or all if there are fewer.
        eval_examples: How many tasks to measure every baseline on, with the same default.
        group_size: The rollouts for each task. Use the number that your models have.
        output: A .parquet file that keeps the whole sweep, for `report`.

    Returns:
        A table of each baseline's `pass_rate` and `reward`. Under `research` it also has `growth` and, where the truth
        is known, `oracle_share`.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> table = baselines(GateRunnerBenchmark(), strategies=16, train_examples=2, eval_examples=2)
        >>> {row["policy"]: round(row["reward"], 2) for row in table.to_pylist()}
        {'random': 0.15, 'best fixed': 0.73, 'hindsight ceiling': 0.77}
    """
    require_polars("baselines")
    environment = environment_of(benchmark)
    sweep = plan_sweep(environment, strategies, train_examples, eval_examples, group_size)
    if output is not None and Path(output).suffix.lower() != ".parquet":
        raise GateRunnerError(f"{output}: the name must end in .parquet")
    with tempfile.TemporaryDirectory() as scratch, progress("sweeping", "tasks", len(sweep.tasks)) as bar:
        path = Path(output or Path(scratch) / "sweep.parquet")
        sweep.write(environment, path, bar.update)
        return BaselineSummary(path).summary().to_arrow()


class BaselineSummary:
    """This class reads a sweep as a stream, and keeps one row for each policy and eval task."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        sources = file_sources(Path(path))
        if not all(source.parquet and set(source.schema().names) >= _SWEEP_COLUMNS for source in sources):
            raise GateRunnerError(f"{path} is not the output of gate-runner baselines")
        for source in sources:
            source.check_pages()
        try:
            self._read(pl.scan_parquet([source.path for source in sources], glob=False), path)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).partition("\n")[0][:200]
            raise GateRunnerError(f"{path} is not a whole sweep ({cause}): run gate-runner baselines again") from None

    def _read(self, rows: pl.LazyFrame, path: str | os.PathLike[str]) -> None:
        tasks = (
            rows.filter(_STRATEGY == 0).select("split", _TASK, "benchmark", "group_size").collect(engine="streaming")
        )
        if tasks["split"].n_unique() < 2:
            raise GateRunnerError(f"{path} is only a part of a sweep: it needs both training and eval tasks")
        if tasks["benchmark", "group_size"].n_unique() > 1 or tasks["as_of_index"].is_duplicated().any():
            raise GateRunnerError(f"{path} holds more than one sweep: give just one")
        self.identity: Identity = readable_identity(tasks["benchmark"][0])
        self.group_size: int = tasks["group_size"][0]

        # Rounded, so that the order of a sum cannot decide between equals.
        ranking = (
            rows.filter(pl.col("split") == "train")
            .group_by(_STRATEGY)
            .agg(pl.col("repeated_reward").mean().round(12), tasks=pl.len())
            .sort("repeated_reward", _STRATEGY, descending=[True, False])
            .collect(engine="streaming")
        )
        held_out = rows.filter(pl.col("split") == "eval")
        sampled = held_out.filter(_STRATEGY >= 0)
        best = held_out.filter(ranking["strategy"].first() == _STRATEGY)
        best_text = best.select("completion").head(1).collect(engine="streaming")
        if best_text.is_empty():
            raise GateRunnerError(f"{path} is only a part of a sweep: some strategies have no eval rows")
        self._best: str = best_text.item()
        named = held_out.filter(_STRATEGY < 0).select(_STRATEGY, _TASK, *_REPEATED).collect(engine="streaming")
        policies = {
            "random": sampled.group_by(_TASK).agg(pl.col("reward", "passed").mean()),
            "best fixed": best.select(_TASK, *_REPEATED),
            "hindsight ceiling": sampled.select(_TASK, *_REPEATED).group_by(_TASK).max(),
        } | {name: named.lazy().filter(strategy=number).drop("strategy") for name, number in POLICY_NUMBERS.items()}
        has_claims = POLICY_NUMBERS["abstain"] in named["strategy"]
        count = f"{ranking.height:,}"
        chosen = f"the best of {count} on {ranking['tasks'][0]:,} training tasks"
        self._make_up = _research_make_up(count, chosen) if has_claims else _make_up(count, chosen, self.group_size)
        self.by_task = pl.concat(
            policies[name].with_columns(policy=pl.lit(name)).sort(_TASK).collect(engine="streaming")
            for name in self._make_up
        )
        if has_claims:
            self.by_task = self.by_task.with_columns(GROWTH)
        if POLICY_NUMBERS["oracle"] in named["strategy"]:
            oracle = self.by_task.filter(policy="oracle").select(_TASK, oracle_growth="growth")
            self.by_task = self.by_task.join(oracle, on="as_of_index", maintain_order="left")

    def summary(self, as_of_indices: Sequence[int] | None = None) -> pl.DataFrame:
        """Return one row for each baseline, over all the eval tasks or over these."""
        tasks = self.by_task if as_of_indices is None else self.by_task.filter(_TASK.is_in(as_of_indices))
        return (
            tasks.group_by("policy", maintain_order=True)
            .agg(mean_figures(tasks))
            .with_columns(
                group_size=self.group_size,
                make_up=pl.col("policy").replace(self._make_up),
                strategy=pl.when(pl.col("policy") == "best fixed").then(pl.lit(self._best)),
            )
        )


def mean_figures(tasks: pl.DataFrame) -> list[pl.Expr]:
    """Return a policy's figures, from a row for each of its tasks."""
    figures = [pl.col("passed").mean().alias("pass_rate"), pl.col("reward").mean(), pl.len().alias("tasks")]
    growth = pl.col("growth").mean()
    if "growth" in tasks.columns:
        figures.append(growth)
    if "oracle_growth" in tasks.columns:
        oracle = pl.col("oracle_growth").mean()
        figures.append(pl.when(oracle > 0).then(growth / oracle).alias("oracle_share"))
    return figures


def _make_up(count: str, chosen: str, group_size: int) -> dict[str, str]:
    copies = f"{group_size} copies"
    return {
        "random": f"groups of {group_size} valid strategies, from {count} sampled",
        "best fixed": f"{copies} of {chosen}",
        "reference": f"{copies} of the answer of a policy that reads the brief",
        "hindsight ceiling": f"{copies} of each task's own best; it passes where anything sampled does",
    }


def _research_make_up(count: str, chosen: str) -> dict[str, str]:
    """Return a description of each baseline under research rules. The best sampled answer is no ceiling here, as its
    claim is random.
    """
    return {
        "abstain": "always abstains",
        "random": f"{count} sampled strategies, each with a random claim",
        "best fixed": chosen,
        "credulous": "a scripted researcher who believes its backtest",
        "reference": "a scripted researcher who claims much less than its backtest shows",
        "oracle": "is told each market's formula, and claims its true Sharpe ratio",
    }
