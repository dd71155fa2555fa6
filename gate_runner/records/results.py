"""Scores as Python records, as JSONL records and as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner.evaluator import Group, Scores
from gate_runner.grading.metrics import Score, score_type
from gate_runner.markets.dataset import Dataset
from gate_runner.records.groups import Record, was_blind
from gate_runner.records.identity import Identity, identity_type
from gate_runner.records.replies import REPLY_FIELDS, by_rollout
from gate_runner.records.tasks import INFO_FIELDS

# The column's type, for each kind of metric.
METRIC_TYPES = {"number": np.float64, "count": np.int32, "flag": np.bool_}


@dataclass(frozen=True)
class Result:
    """One completion's outcome."""

    score: Score
    error: str
    binding_gate: str

    @property
    def reward(self) -> float:
        return self.score.reward

    def to_dict(self) -> dict[str, Any]:
        return {"reward": self.reward, "metrics": self.score.metrics(), "error": self.error}


def to_results(scores: Scores) -> list[Result]:
    rows = zip(scores.values.T.tolist(), scores.errors, scores.binding_gates, strict=True)
    score = score_type(scores.names)
    return [Result(score(*metrics), error, gate) for metrics, error, gate in rows]


@dataclass(frozen=True)
class ScoredBatch:
    """Input records, their groups, and the scores of all their completions."""

    records: Sequence[Record]
    groups: Sequence[Group]
    scores: Scores
    dataset: Dataset
    identity: Identity

    def to_records(self) -> Iterator[dict[str, Any]]:
        """One JSONL record for each group: the input record, with its `info` completed and `results` added."""
        rows = zip(self.scores.values.T.tolist(), self.scores.errors, self.scores.binding_gates, strict=True)
        names = self.scores.names
        for record, group in zip(self.records, self.groups, strict=True):
            kept = {name: value for name, value in record.items() if name not in INFO_FIELDS}
            info = kept.pop("info", None)
            if info is not None and not isinstance(info, dict):
                kept["input_info"] = info
                info = None
            info = (info or {}) | {
                "as_of_index": group.as_of_index,
                "as_of_date": self.dataset.date_of(group.as_of_index),
                "data_source": self.dataset.source,
                "benchmark": {**self.identity, "blind": was_blind(record, self.identity)},
            }
            results = [
                {
                    "reward": row[0],
                    "metrics": dict(zip(names, row, strict=True)),
                    "error": error,
                    "binding_gate": gate,
                }
                for _, (row, error, gate) in zip(group.completions, rows, strict=False)
            ]
            yield {"task_id": None, "info": info, **kept, "results": results}

    def to_table(self, passed_through: pa.Table) -> pa.Table:
        """One row for each completion. `passed_through` has the input's other columns, with a row for each group."""
        sizes = np.array([len(group.completions) for group in self.groups], dtype=np.int64)
        owners = np.arange(len(sizes)).repeat(sizes)
        cutoffs = [group.as_of_index for group in self.groups]
        identities = pa.array(
            [{**self.identity, "blind": blind} for blind in (False, True)], identity_type(self.identity)
        )
        blind = np.array([was_blind(record, self.identity) for record in self.records], dtype=np.int8)
        metrics = {
            metric.name: values.astype(METRIC_TYPES[metric.kind], copy=False)
            for metric, values in zip(self.scores.metrics, self.scores.values, strict=True)
        }
        ours = {
            "as_of_index": np.array(cutoffs, dtype=np.int64)[owners],
            "as_of_date": pa.array(map(self.dataset.date_of, cutoffs), pa.string()).take(owners),
            "completion_index": (np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]).astype(np.int32),
            "completion": text_column([completion for group in self.groups for completion in group.completions]),
            "reward": metrics.pop("reward"),
            "error": pa.array(self.scores.errors, pa.string()),
            "binding_gate": pa.array(self.scores.binding_gates, pa.string()),
            **metrics,
            "data_source": pa.repeat(self.dataset.source, len(owners)),
            "benchmark": identities.take(blind[owners]),
        }
        columns = {"task_id": pa.nulls(len(owners), pa.string())}
        for name, column in zip(passed_through.column_names, passed_through.columns, strict=True):
            if name == REPLY_FIELDS["reasoning"] and (own := _own_items(column, sizes.tolist())) is not None:
                columns[name] = own
            elif name not in (*INFO_FIELDS, "completions"):
                columns[f"input_{name}" if name in ours else name] = _repeatable(name, column).take(owners)
        return pa.table(columns | ours)


def _own_items(lists: pa.ChunkedArray, sizes: list[int]) -> pa.Array | None:
    """Each rollout's own text, where a list of long texts is too large to repeat. None if they are not such lists."""
    items: list[str | None] = []
    for value, size in zip(lists.to_pylist(), sizes, strict=True):
        own = [None] * size if value is None else by_rollout(value)
        if len(own) != size or not all(isinstance(item, str | None) for item in own):
            return None
        items += own
    return text_column(items)


def _repeatable(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow cannot take rows from string views, which is how Polars exports text through the C interface.
    if "_view" in str(column.type):
        column = pl.Series(column).to_arrow()
    # A brief is many times the size of a result, so a group's rows share one copy.
    return (
        column.dictionary_encode() if name == "question" and column.type in (pa.string(), pa.large_string()) else column
    )


def text_column(values: Sequence[object]) -> pa.Array:
    """Text as Arrow can hold it: a lone surrogate is written as its escape, and what is not text is null."""
    encoded = [value.encode(errors="backslashreplace") if isinstance(value, str) else None for value in values]
    return pa.array(encoded, pa.large_string())
