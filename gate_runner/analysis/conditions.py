"""The conditions under which each model was run: its split, suite and settings, its tokens, and its faulty replies."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from gate_runner.analysis.entrants import Way, described
from gate_runner.analysis.figures import MODEL, TASK
from gate_runner.records.identity import Identity, setting_in
from gate_runner.sampling.failures import CUT_OFF_FINISH_REASONS
from gate_runner.settings import DECLARATIONS
from gate_runner.suites import SUITES, Suite

SPLIT = pl.col("task_id").str.extract(r"^(train|eval)-")


def condition_table(rows: pl.DataFrame, ways: Mapping[str, Way], identity: Identity) -> pl.DataFrame:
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


def _departures(suite: Suite, row: Mapping[str, Any], way: Way, identity: Identity) -> Iterator[str]:
    """They are found from the rows, so that a run is partial too if it was cut down or rescored afterwards."""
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
    """Null where no reply says either way."""
    return pl.when(flags.is_not_null().any()).then(flags.sum())


def _listed(names: pl.Expr) -> pl.Expr:
    return names.drop_nulls().unique().sort().str.join(", ").replace("", None)
