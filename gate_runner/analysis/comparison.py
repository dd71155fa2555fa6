"""Summarising each model, and comparing models in pairs on the tasks that they share."""

import os
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import polars as pl

from gate_runner.analysis.contents import ReportContents
from gate_runner.analysis.intervals import Estimate, estimate_mean
from gate_runner.analysis.page import render_page
from gate_runner.analysis.results import read_results, single_identity
from gate_runner.analysis.standings import Standings
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.catalog import family_of
from gate_runner.markets.generated.family import Family
from gate_runner.records.identity import SETTINGS, Identity, first_difference, notes_in, setting_in

TOO_LITTLE_DATA = "too little independent data for an interval"
_ERRORS_SHOWN = 5
_EXAMPLE_LENGTH = 400
_MODEL = pl.col("model")
_TASK = pl.col("as_of_index")
_VALID = pl.col("validity")


@dataclass(frozen=True)
class Report(ReportContents):
    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return render_page(self)


def report(results: object, *, baselines: str | os.PathLike[str] | None = None) -> Report:
    """Summarise result files or tables. `baselines` is the Parquet output of a sweep with the same settings."""
    rows = pl.DataFrame(read_results(results))
    identity = single_identity(rows)
    rows = rows.drop("benchmark")
    family = family_of(identity["dataset"])
    horizon = 1 if family else identity["windows"] * identity["window_days"]
    standings = None if baselines is None else Standings(baselines)
    if standings and (name := first_difference(identity, standings.identity, SETTINGS)):
        raise GateRunnerError(
            f"the baselines have {name} {quoted(setting_in(standings.identity, name))} but the results "
            f"{quoted(setting_in(identity, name))}: sweep with the results' settings"
        )

    # A task is the unit of evidence: its rollouts share one hidden future.
    tasks = rows.group_by(_MODEL, _TASK).agg(pl.col("passed", "reward").mean()).sort(_MODEL, _TASK)
    by_model = {model: frame for (model,), frame in tasks.group_by(_MODEL, maintain_order=True)}
    models = _models(rows, by_model, horizon)
    by_model = {model: by_model[model] for model in models["model"]}
    return Report(
        models=models.to_arrow(),
        pairs=_pairs(by_model, horizon).to_arrow(),
        gates=_gates(rows).to_arrow(),
        errors=_errors(rows).to_arrow(),
        edges=(_edges(tasks, family, identity) if family else pl.DataFrame()).to_arrow(),
        baselines=(_places(by_model, standings) if standings else pl.DataFrame()).to_arrow(),
        warnings=[*(f"Data: {note}." for note in notes_in(identity)), *_warnings(rows, by_model, standings)],
        identity=identity,
    )


def _estimate(tasks: pl.DataFrame, column: str, horizon: int, *, is_share: bool = False) -> Estimate:
    return estimate_mean(tasks[column].to_numpy(), tasks["as_of_index"].to_numpy(), horizon, is_share=is_share)


def _with_bounds(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None).cast({pl.Null: pl.Float64})


def _models(rows: pl.DataFrame, by_model: dict[str, pl.DataFrame], horizon: int) -> pl.DataFrame:
    estimates = []
    for model, tasks in by_model.items():
        pass_rate = _estimate(tasks, "passed", horizon, is_share=True)
        reward = _estimate(tasks, "reward", horizon)
        counts = {"tasks": tasks.height, "effective_tasks": reward.effective_tasks}
        estimates.append(
            {"model": model, **_with_bounds("pass_rate", pass_rate), **_with_bounds("reward", reward), **counts}
        )
    groups = (
        rows.group_by(_MODEL, _TASK)
        .agg(
            size=pl.len(),
            trials=pl.col("trial_count").mean(),
            valid=_VALID.sum(),
            distinct=pl.col("completion").n_unique(),
            rank=pl.col("behavioral_effective_rank").filter(_VALID).mean(),
        )
        .group_by(_MODEL)
        .agg(
            completions=pl.col("size").sum(),
            group_size=pl.col("trials").mean(),
            validity=pl.col("valid").sum() / pl.col("size").sum(),
            distinct_share=pl.col("distinct").sum() / pl.col("size").sum(),
            effective_rank=pl.col("rank").mean(),
        )
    )
    return (
        _frame(estimates).join(groups, on="model").sort("pass_rate", "reward", "model", descending=[True, True, False])
    )


def _pairs(by_model: dict[str, pl.DataFrame], horizon: int) -> pl.DataFrame:
    pairs = []
    for (model, own), (other, theirs) in combinations(by_model.items(), 2):
        shared = own.join(theirs, on="as_of_index", maintain_order="left").select(
            _TASK, *(pl.col(name) - pl.col(f"{name}_right") for name in ("passed", "reward"))
        )
        if shared.is_empty():
            continue
        passed = _estimate(shared, "passed", horizon)
        reward = _estimate(shared, "reward", horizon)
        pairs.append(
            {"model": model, "other": other, "shared_tasks": shared.height, "effective_tasks": reward.effective_tasks}
            | _with_bounds("pass_rate_gap", passed)
            | _with_bounds("reward_gap", reward)
            | {"verdict": _verdict(shared, passed, reward)}
        )
    return _frame(pairs)


def _verdict(gaps: pl.DataFrame, passed: Estimate, reward: Estimate) -> str:
    if (gaps["reward"].abs() < 1e-12).all():
        return "the same rewards on every shared task"
    for gap, more, less in ((passed, "passes more", "passes less"), (reward, "earns more", "earns less")):
        if gap.low is not None and gap.high is not None and (gap.low > 0 or gap.high < 0):
            return more if gap.low > 0 else less
    return TOO_LITTLE_DATA if reward.low is None else "no clear difference"


def _gates(rows: pl.DataFrame) -> pl.DataFrame:
    outcome = pl.when("passed").then(pl.lit("passed")).otherwise("binding_gate").alias("outcome")
    counts = rows.group_by(_MODEL, outcome).agg(count=pl.len())
    shares = counts.with_columns(share=pl.col("count") / pl.col("count").sum().over(_MODEL))
    return shares.sort(_MODEL, "count", "outcome", descending=[False, True, False])


def _errors(rows: pl.DataFrame) -> pl.DataFrame:
    return (
        rows.filter(~_VALID)
        .group_by(_MODEL, pl.col("error").str.replace(r" at line \d+ column \d+$", ""))
        .agg(count=pl.len(), example=pl.col("completion").first().str.head(_EXAMPLE_LENGTH))
        .sort(_MODEL, "count", "error", descending=[False, True, False])
        .filter(pl.int_range(pl.len()).over(_MODEL) < _ERRORS_SHOWN)
    )


def _edges(tasks: pl.DataFrame, family: Family, identity: Identity) -> pl.DataFrame:
    truth = pl.DataFrame(family.truth_table(identity["seed"], identity["difficulty"], tasks["as_of_index"].unique()))
    by_edge = (
        tasks.join(truth, on="as_of_index").sort(_MODEL, "edge", _TASK).group_by(_MODEL, "edge", maintain_order=True)
    )
    return _frame(
        [
            {"model": model, "edge": edge, "tasks": own.height}
            | _with_bounds("pass_rate", _estimate(own, "passed", 1, is_share=True))
            | {"reward": own["reward"].mean()}
            for (model, edge), own in by_edge
        ]
    )


def _places(by_model: dict[str, pl.DataFrame], standings: Standings) -> pl.DataFrame:
    """Each model among the baselines, all measured on the tasks that it shares with the sweep."""
    places = []
    for model, tasks in by_model.items():
        shared = tasks.filter(_TASK.is_in(standings.by_task["as_of_index"].implode()))
        if shared.height:
            own = {"pass_rate": shared["passed"].mean(), "reward": shared["reward"].mean(), "tasks": shared.height}
            entries = standings.summary(shared["as_of_index"].to_list()).drop("strategy", "group_size").to_dicts()
            entries.append({"policy": model, **own, "make_up": None})
            # Rounded, so that equals share a place whatever the order of their sums.
            ranks = [(-round(entry["pass_rate"], 12), -round(entry["reward"], 12)) for entry in entries]
            places += [
                {"model": model, "place": 1 + sorted(ranks).index(rank), "is_baseline": bool(entry["make_up"]), **entry}
                for rank, entry in sorted(zip(ranks, entries, strict=True), key=lambda ranked: ranked[0])
            ]
    return _frame(places)


def _warnings(rows: pl.DataFrame, by_model: dict[str, pl.DataFrame], standings: Standings | None) -> list[str]:
    sizes = rows["trial_count"].unique().sort().to_list()
    task_sets = [frozenset(tasks["as_of_index"]) for tasks in by_model.values()]
    # In whole groups, each place from 0 to trial_count − 1 is taken equally often, whatever the order of the rows.
    places = rows.group_by(_MODEL, _TASK, "trial_count", "completion_index").len()
    counts = pl.col("len")
    whole = places.group_by(_MODEL, _TASK, "trial_count").agg(taken=pl.len(), is_even=counts.min() == counts.max())
    checks = {
        f"Group sizes are unequal ({sizes[0]} to {sizes[-1]}). A larger group is deflated more, so scores are not "
        "like for like.": len(sizes) > 1,
        "The models were not all given the same tasks, so only pairs on shared tasks are like for like.": (
            len(set(task_sets)) > 1
        ),
        "Some models share no task, and are not compared.": any(not a & b for a, b in combinations(task_sets, 2)),
        "Training and eval tasks are pooled.": {"train", "eval"}
        <= set(rows["task_id"].str.extract(r"^(\w+)-").unique()),
        "A model has several groups for one task. They are averaged, and each was deflated only for its own size.": (
            rows.select(_MODEL, _TASK, "completion_index").is_duplicated().any()
        ),
        "Some completions were sampled with a JSON Schema and some without, which changes validity.": (
            rows["response_format"].drop_nulls().n_unique() > 1
        ),
        "Some groups are incomplete: rows were removed after scoring.": (
            not ((whole["taken"] == whole["trial_count"]) & whole["is_even"]).all()
        ),
    }
    if standings:
        swept = set(standings.by_task["as_of_index"])
        checks |= {
            f"The baselines assume groups of {standings.group_size}, which is not the size of all the results' "
            "groups.": sizes != [standings.group_size],
            "Some tasks are not among the baselines' eval tasks, and are left out of that comparison.": any(
                tasks - swept for tasks in task_sets
            ),
        }
    return [message for message, applies in checks.items() if applies]
