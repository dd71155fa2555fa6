"""An *entrant* is one model, sampled in one way. Each has a row of its own in a report, named after the model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from gate_runner.analysis.provenance import prompt_hash

# `prompt_variant` counts from 1 among the different prompts that one model had for one task.
_WAY = ("model", "suite", "sampling", "response_format", "prompt_variant")
_LONGEST_SHOWN = 40

# How a model was sampled: each setting's value, by name.
Way = dict[str, Any]


def name_entrants(rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Way]]:
    """The rows with each `model` replaced by its entrant's name, and the way in which each entrant was sampled."""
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
    ways = [(key["model"], _way(key)) for key in keys.to_dicts()]
    by_model = defaultdict(list)
    for model, way in ways:
        by_model[model].append(way)
    differing = {model: differences(own) for model, own in by_model.items()}
    names = [_name(model, way, differing[model]) for model, way in ways]
    named = rows.join(keys.with_columns(entrant=pl.Series(names)), on=_WAY, nulls_equal=True, maintain_order="left")
    return (
        named.with_columns(model="entrant").drop("entrant", "prompt_variant"),
        {name: way for name, (_, way) in zip(names, ways, strict=True)},
    )


def differences(ways: Iterable[Way]) -> list[str]:
    """The settings in which these are not all alike."""
    listed = list(ways)
    names = dict.fromkeys(name for way in listed for name in way)
    return [name for name in names if any(way.get(name) != listed[0].get(name) for way in listed)]


def described(way: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {_shown(value)}" for name, value in way.items())


def _way(key: Mapping[str, Any]) -> Way:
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


def _name(model: str, way: Way, differing: list[str]) -> str:
    if not differing:
        return model
    own = {name: way[name] for name in differing if name in way}
    return f"{model} ({described(own) or 'default ' + ', '.join(differing)})"


def _shown(value: object) -> str:
    """Short, and yet different for different values."""
    text = value if isinstance(value, str) and value.replace("-", "_").isidentifier() else None
    text = text or json.dumps(value, sort_keys=True, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 12]}… #{prompt_hash(text)[:8]}"
