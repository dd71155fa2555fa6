"""A report's warnings: why its figures may not mean what they seem to."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import polars as pl

from gate_runner.analysis.conditions import SPLIT
from gate_runner.analysis.entrants import Way, differences
from gate_runner.analysis.figures import MODEL, TASK, TasksByModel
from gate_runner.analysis.standings import Standings
from gate_runner.records.identity import Identity, setting_in
from gate_runner.records.replies import reply_warnings

# A seed changes the draw and not the odds. The others have warnings of their own.
_SAID_ELSEWHERE = ("seed", "n", "response_format", "prompt")
_NAMES_SHOWN = 5


def model_warnings(models: pl.DataFrame) -> Iterator[str]:
    """What went wrong in the sampling of each model."""
    for row in models.to_dicts():
        if row["partial"]:
            yield f"{row['model']}: This is a partial run of {row['suite']} ({row['departures']})."
        counts = {name: row[name] or 0 for name in ("cut_off", "reasoning_only", "prompt_cut", "unanswered")}
        warnings = reply_warnings(row["completions"], **counts, calls_used=row["calls_used"])
        yield from (f"{row['model']}: {warning}" for warning in warnings)


def sampling_warnings(rows: pl.DataFrame, ways: Mapping[str, Way], identity: Identity) -> Iterator[str]:
    """Where the models were not asked, served or read alike."""
    recorded = [way for way in ways.values() if way.keys() - {"response_format", "prompt"}]
    if differing := [name for name in differences(recorded) if name not in _SAID_ELSEWHERE]:
        yield f"The sampling settings differ ({', '.join(differing)}), so scores are not like for like."
    if edited := _models_of(rows.filter("is_prompt_edited")):
        yield f"Prompts were edited for {edited}: they are not the benchmark's own briefs."
    elif rows.group_by(TASK).agg(prompts=pl.col("prompt_hash").drop_nulls().n_unique())["prompts"].gt(1).any():
        yield "Prompts were edited: one task has different questions in different results."
    if mixed := _models_of(rows.filter(pl.col("served_model").drop_nulls().n_unique().over(MODEL) > 1)):
        yield f"The server named more than one model in its replies for {mixed}."
    if setting_in(identity, "answer_format") == "raw":
        wrapped = rows.filter(~pl.col("validity"), pl.col("completion").str.contains("</think>|```"))
        if wrapped.height:
            yield (
                f"{wrapped.height:,} invalid answers of {_models_of(wrapped)} hold a thought or a code fence. "
                "Score with --answer-format final to take the answer out."
            )


def _models_of(rows: pl.DataFrame) -> str:
    names: Sequence[str] = rows["model"].unique().sort().to_list()
    others = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + others


def design_warnings(rows: pl.DataFrame, by_model: TasksByModel, standings: Standings | None) -> list[str]:
    """Where the models' tasks and groups are not like for like."""
    sizes = rows["trial_count"].unique().sort().to_list()
    # What a claim earns does not depend on its group.
    groups_matter = "growth" not in rows.columns
    task_sets = {frozenset(tasks["as_of_index"]) for tasks in by_model.values()}
    # In whole groups, each place from 0 to trial_count − 1 is taken equally often, whatever the order of the rows.
    places = rows.group_by(MODEL, TASK, "trial_count", "completion_index").len()
    counts = pl.col("len")
    whole = places.group_by(MODEL, TASK, "trial_count").agg(taken=pl.len(), is_even=counts.min() == counts.max())
    checks = {
        f"Group sizes are unequal ({sizes[0]} to {sizes[-1]}). A larger group is deflated more, so scores are not "
        "like for like.": groups_matter and len(sizes) > 1,
        "The models were not all given the same tasks, so only pairs on shared tasks are like for like.": (
            len(task_sets) > 1
        ),
        "Some models share no task, and are not compared.": any(a.isdisjoint(b) for a, b in combinations(task_sets, 2)),
        "Training and eval tasks are pooled.": {"train", "eval"} <= set(rows.select(SPLIT.unique()).to_series()),
        "A model has several groups for one task. They are averaged, and each was deflated only for its own size.": (
            groups_matter and rows.select(MODEL, TASK, "completion_index").is_duplicated().any()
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
            "groups.": groups_matter and sizes != [standings.group_size],
            "Some tasks are not among the baselines' eval tasks, and are left out of that comparison.": any(
                tasks - swept for tasks in task_sets
            ),
        }
    return [message for message, applies in checks.items() if applies]
