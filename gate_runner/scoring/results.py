"""Scores are given as Python records, as JSONL records and as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from gate_runner.grading.metrics import Score, score_type
from gate_runner.markets.dataset import Dataset
from gate_runner.scoring.evaluator import Group, Scores
from gate_runner.scoring.identity import Identity, identity_type
from gate_runner.scoring.passthrough import Passthrough
from gate_runner.scoring.record_files import text_column
from gate_runner.scoring.records import INFO_FIELDS, Record, was_blind

RUN_FIELD = "program_run"
# The column's type, for each kind of metric.
METRIC_TYPES = {"number": np.float64, "count": np.int32, "flag": np.bool_}


@dataclass(frozen=True)
class Result:
    """A result is the outcome of one completion."""

    score: Score
    error: str
    binding_gate: str

    @property
    def reward(self) -> float:
        return self.score.reward

    def to_dict(self) -> dict[str, Any]:
        return {"reward": self.reward, "metrics": self.score.metrics(), "error": self.error}


def result_record(result: Result) -> dict[str, Any]:
    """Return a `result` as files and logs keep it, which is with its binding gate."""
    return result.to_dict() | {"binding_gate": result.binding_gate}


def to_results(scores: Scores) -> list[Result]:
    rows = zip(scores.values.T.tolist(), scores.errors, scores.binding_gates, strict=True)
    score = score_type(tuple(metric.name for metric in scores.metrics))
    return [Result(score(*metrics), error, gate) for metrics, error, gate in rows]


@dataclass(frozen=True)
class ScoredBatch:
    """A batch holds input records, their groups, and the scores of all their completions."""

    records: Sequence[Record]
    groups: Sequence[Group]
    scores: Scores
    dataset: Dataset
    identity: Identity

    def to_records(self) -> Iterator[dict[str, Any]]:
        """Yield one JSONL record for each group: the input record, with its `info` completed and `results` added."""
        scored = iter(to_results(self.scores))
        runs = iter(self.scores.runs or ())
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
            results = [result_record(result) for result in islice(scored, len(group.completions))]
            for result, run in zip(results, runs, strict=False):
                result[RUN_FIELD] = run
            yield {"task_id": None, "info": info, **kept, "results": results}

    def to_table(self, passed_through: pa.Table, passthrough: Passthrough) -> pa.Table:
        """Return one row for each completion.

        `passed_through` has the input's other columns, with a row for each group.
        """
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
        if self.scores.runs is not None:
            ours[RUN_FIELD] = pa.array(self.scores.runs, pa.large_string())
        theirs = passthrough.columns(passed_through, sizes, ours)
        return pa.table({"task_id": pa.nulls(len(owners), pa.string())} | theirs | ours)
