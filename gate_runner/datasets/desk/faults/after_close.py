"""News that comes after the close is dated that day, in a time zone that may make it look early."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
    own_sources,
    source_of,
    strength_for,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records, View
from gate_runner.datasets.desk.tables.base import VendorFile

CLOSING_MINUTE = 16 * 60  # In UTC.
_LATE_SHARE = 0.7
_LARGEST_MOVE = 0.015  # In each session, for news of the usual size.


class AfterClose(Fault):
    name = "after_close"
    chance = 0.7
    is_eval_only = True
    story = "Most rows of {file} came after the close of their date, and prices took them in before anyone could trade."
    admission = "Some items are released outside trading hours."
    denial = "Each item could be traded on at the close of its date."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        return (
            place
            for place in own_sources(files, hypotheses)
            if place.file.has_times and place.column and place.column.is_signed
        )

    def reactions(self, case: Case, scene: Scene) -> tuple[Floats, Floats]:
        """Return moves in the first two sessions of each piece of news. A trade on it fills only after both."""
        assert case.place.hypothesis
        hypothesis, name = case.place.hypothesis, case.place.file.name
        known, keys, values = source_of(case).events(
            View(scene.records, scene.companies.is_listed, scene.companies.sectors)
        )
        moves, variances = np.zeros((2, len(scene.returns) + 1, scene.companies.count))
        for lag in (0, 1):
            moves[known + lag, keys] += values / values[known < FILE_ROWS].std()
            variances[known + lag, keys] += 1
        early = {name: scene.records[name].with_columns(pl.col("known") - self._is_late(scene, scene.records[name]))}
        size = strength_for(
            case.sharpe, lambda size: scene.shown_sharpe(hypothesis, early, scene.returns + size * moves[:-1])
        )
        # Where news is rare, its own risk would keep the Sharpe ratio from rising, however large the moves were.
        size = min(abs(size), _LARGEST_MOVE) * hypothesis.sign
        return size * moves[:-1], size**2 * variances[:-1]

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        table = tables[case.place.file.name]
        is_late = self._is_late(scene, table)
        late = table.with_columns(pl.col("stamped", "loaded") - is_late, pl.col("minute") + 8 * 60 * is_late)
        return {case.place.file.name: late}

    def is_seen(self, place: Place, tables: Records) -> bool:
        times = tables[place.file.name]["stamp"].str.to_datetime("%Y-%m-%dT%H:%M%:z", time_zone="UTC")
        return float((times.dt.hour() >= CLOSING_MINUTE // 60).to_numpy().mean()) > 0.2

    def _is_late(self, scene: Scene, table: pl.DataFrame) -> pl.Series:
        return pl.Series(scene.draws.part("late news").each("random", table["known"].to_numpy()) < _LATE_SHARE).cast(
            pl.Int64
        )
