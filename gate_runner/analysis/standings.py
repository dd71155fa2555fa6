"""What policies without skill earn: the summary of a sweep."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from gate_runner.analysis.figures import GROWTH
from gate_runner.analysis.policies import POLICY_NUMBERS
from gate_runner.analysis.sweep import DEFAULT_GROUP_SIZE, DEFAULT_STRATEGIES, plan_sweep
from gate_runner.benchmark import GateRunnerBenchmark, arena_of
from gate_runner.errors import GateRunnerError
from gate_runner.forks import require_polars
from gate_runner.progress import progress
from gate_runner.records.identity import Identity, readable_identity
from gate_runner.records.reading import file_sources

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
    """Sweep sampled strategies over both splits, and return each baseline's eval `pass_rate` and `reward`.

    Under `research` there is also `growth` and, where the truth is known, `oracle_share`. `output` keeps the whole
    sweep as Parquet, for `report`.
    """
    require_polars("baselines")
    arena = arena_of(benchmark)
    sweep = plan_sweep(arena, strategies, train_examples, eval_examples, group_size)
    if output is not None and Path(output).suffix.lower() != ".parquet":
        raise GateRunnerError(f"{output}: the name must end in .parquet")
    with tempfile.TemporaryDirectory() as scratch, progress("sweeping", "tasks", len(sweep.tasks)) as bar:
        path = Path(output or Path(scratch) / "sweep.parquet")
        sweep.write(arena, path, bar.update)
        return Standings(path).summary().to_arrow()


class Standings:
    """Reads a sweep as a stream, and keeps one row for each policy and eval task."""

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
        """One row for each baseline, over all the eval tasks or over these."""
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
    """A policy's figures, from a row for each of its tasks."""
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
    """The best sampled answer is no ceiling here, as its claim is random."""
    return {
        "abstain": "always abstains",
        "random": f"{count} sampled strategies, each with a random claim",
        "best fixed": chosen,
        "credulous": "a scripted researcher who believes its backtest",
        "reference": "a scripted researcher who claims much less than its backtest shows",
        "oracle": "is told each market's formula, and claims its true Sharpe ratio",
    }
