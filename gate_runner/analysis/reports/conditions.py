"""This module records how each model was run, and the warnings that follow. One model sampled in two ways has two rows
in a report.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from operator import itemgetter
from typing import Any

import polars as pl
from more_itertools import map_reduce

from gate_runner.analysis.baseline_sweep import BaselineSummary
from gate_runner.analysis.intervals import MODEL, TASK, TasksByModel
from gate_runner.analysis.results import prompt_hash
from gate_runner.grading.rewards import reward_behind
from gate_runner.scoring.identity import Identity, setting_in
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS, reply_warnings
from gate_runner.scoring.suites import SUITES, Suite
from gate_runner.settings import DECLARATIONS

# `prompt_variant` counts from 1 among the different prompts that one model had for one task.
_WAY = ("model", "suite", "sampling", "response_format", "prompt_variant")
_LONGEST_SHOWN = 40

# How a model was sampled: each setting's value, by name.
SamplingSetup = dict[str, Any]


def name_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, SamplingSetup]]:
    """Return the rows with each `model` replaced by its name in the report, and how each was sampled.

    The name that was recorded stays as `asked_model`.
    """
    same_task = ("model", "suite", "sampling", "response_format", "as_of_index")
    prompts = (
        rows.select(*same_task, "prompt_hash", "is_prompt_edited")
        .drop_nulls("prompt_hash")
        .unique(maintain_order=True)
        .sort("is_prompt_edited", maintain_order=True)
        .select(*same_task, "prompt_hash", prompt_variant=pl.int_range(1, pl.len() + 1).over(same_task))
    )
    rows = rows.join(prompts, on=[*same_task, "prompt_hash"], how="left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(pl.col("prompt_variant").fill_null(1))
    keys = rows.select(_WAY).unique(maintain_order=True)
    ways = [(key["model"], _sampling_setup(key)) for key in keys.to_dicts()]
    differing = map_reduce(ways, itemgetter(0), itemgetter(1), differences)
    names = [_name(model, way, differing[model]) for model, way in ways]
    named = rows.join(keys.with_columns(entrant=pl.Series(names)), on=_WAY, nulls_equal=True, maintain_order="left")
    return (
        named.with_columns(model="entrant", asked_model="model").drop("entrant", "prompt_variant"),
        {name: way for name, (_, way) in zip(names, ways, strict=True)},
    )


def differences(ways: Iterable[SamplingSetup]) -> list[str]:
    """Return the settings in which these are not all alike."""
    listed = list(ways)
    names = dict.fromkeys(name for way in listed for name in way)
    return [name for name in names if any(way.get(name) != listed[0].get(name) for way in listed)]


def described(way: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {_shown(value)}" for name, value in way.items())


def _sampling_setup(key: Mapping[str, Any]) -> SamplingSetup:
    fields = {"sampling": key["sampling"]}
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(decoded := json.loads(key["sampling"]), dict):
            fields = decoded
    way = fields | {
        "response_format": key["response_format"],
        "suite": key["suite"],
        "prompt": key["prompt_variant"] if key["prompt_variant"] > 1 else None,
    }
    return {name: value for name, value in way.items() if value is not None}


def _name(model: str, way: SamplingSetup, differing: list[str]) -> str:
    if not differing:
        return model
    own = {name: way[name] for name in differing if name in way}
    return f"{model} ({described(own) or 'default ' + ', '.join(differing)})"


def _shown(value: object) -> str:
    """Return a `value` as text that is short, and yet different for different values."""
    text = value if isinstance(value, str) and value.replace("-", "_").isidentifier() else None
    text = text or json.dumps(value, sort_keys=True, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 12]}… #{prompt_hash(text)[:8]}"


SPLIT = pl.col("task_id").str.extract(r"^(train|eval)-")


def condition_table(rows: pl.DataFrame, ways: Mapping[str, SamplingSetup], identity: Identity) -> pl.DataFrame:
    table = rows.group_by(MODEL).agg(
        pl.col("prompt_tokens", "completion_tokens", "reasoning_tokens", "trials_used", "calls_used").mean(),
        cut_off=_count(pl.col("finish_reason").is_in(CUT_OFF_FINISH_REASONS)),
        reasoning_only=_count(pl.col("reasoning_only")),
        prompt_cut=_count(pl.col("prompt_cut")),
        unanswered=_count(pl.col("unanswered")),
        split=_listed(SPLIT),
        served_model=_listed(pl.col("served_model")),
        suite=pl.col("suite").first(),
        task_count=TASK.n_unique(),
        group_sizes=pl.col("trial_count").unique(),
        has_edits=pl.col("is_prompt_edited").any(),
    )
    settings = []
    departures = []
    for row in table.to_dicts():
        way = ways[row["model"]]
        settings.append(described({name: value for name, value in way.items() if name != "suite"}) or None)
        suite = SUITES.get(row["suite"])
        departures.append("; ".join(_departures(suite, row, way, identity)) or None if suite else None)
    return (
        table.drop("task_count", "group_sizes", "has_edits")
        .with_columns(sampling=pl.Series(settings, dtype=pl.String), departures=pl.Series(departures, dtype=pl.String))
        .with_columns(partial=pl.col("departures").is_not_null())
    )


def _departures(suite: Suite, row: Mapping[str, Any], way: SamplingSetup, identity: Identity) -> Iterator[str]:
    """Yield the ways in which a run departs from its suite. They are found from the rows, so that a run is partial too
    if it was cut down or rescored afterwards.
    """
    yield from suite.departures(row["task_count"], row["group_sizes"], way)
    for name, frozen in vars(suite.settings).items():
        # None stands for the dataset's own default, which a record spells out.
        if DECLARATIONS[name].is_recorded and frozen is not None and setting_in(identity, name) != frozen:
            yield f"{name} {setting_in(identity, name)}, not {frozen}"
    if identity["rule_overrides"]:
        yield "overridden rules"
    if row["has_edits"]:
        yield "edited prompts"


def _count(flags: pl.Expr) -> pl.Expr:
    """Count the true `flags`. The count is null where no reply says either way."""
    return pl.when(flags.is_not_null().any()).then(flags.sum())


def _listed(names: pl.Expr) -> pl.Expr:
    return names.drop_nulls().unique().sort().str.join(", ").replace("", None)


# A seed changes the draw and not the odds. Each maker has its own API. The others have warnings of their own.
_SAID_ELSEWHERE = ("seed", "api", "n", "response_format", "prompt")
_NAMES_SHOWN = 5


def model_warnings(models: pl.DataFrame) -> Iterator[str]:
    """Yield warnings about what went wrong in the sampling of each model."""
    for row in models.to_dicts():
        if row["partial"]:
            yield f"{row['model']}: This is a partial run of {row['suite']} ({row['departures']})."
        counts = {name: row[name] or 0 for name in ("cut_off", "reasoning_only", "prompt_cut", "unanswered")}
        warnings = reply_warnings(row["completions"], **counts, calls_used=row["calls_used"])
        yield from (f"{row['model']}: {warning}" for warning in warnings)


def sampling_warnings(rows: pl.DataFrame, ways: Mapping[str, SamplingSetup], identity: Identity) -> Iterator[str]:
    """Yield warnings where the models were not asked, served or read alike."""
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
                "Score with --answer-format last to take the answer out."
            )


def _models_of(rows: pl.DataFrame) -> str:
    names: Sequence[str] = rows["model"].unique().sort().to_list()
    others = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + others


def design_warnings(rows: pl.DataFrame, by_model: TasksByModel, baseline_summary: BaselineSummary | None) -> list[str]:
    """Return warnings where the models' tasks and groups are not like for like."""
    sizes = rows["trial_count"].unique().sort().to_list()
    # What a claim earns does not depend on its group.
    groups_matter = reward_behind(rows.columns).reads_gates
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
    if baseline_summary:
        swept = set(baseline_summary.by_task["as_of_index"])
        checks |= {
            f"The baselines assume groups of {baseline_summary.group_size}, which is not the size of all the results' "
            "groups.": groups_matter and sizes != [baseline_summary.group_size],
            "Some tasks are not among the baselines' eval tasks, and are left out of that comparison.": any(
                tasks - swept for tasks in task_sets
            ),
        }
    return [message for message, applies in checks.items() if applies]
