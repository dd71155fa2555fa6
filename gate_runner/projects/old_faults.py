"""A project of format 1 may hold these faults, since its release misread some files and joined updates wrongly."""

from collections.abc import Iterator

import numpy as np

from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.actions import ACTION_NAMES
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.sheet import header_key
from gate_runner.ingest.stored import stored_faults
from gate_runner.markets.panel import Market
from gate_runner.projects.data import Data, Label
from gate_runner.projects.events import Update
from gate_runner.projects.looks import Looks

_MAX_CLOSURE_DAYS = 30


def faults_of(label: Label, data: Data, looks: Looks) -> list[str]:
    """Return the faults that show in a sealed file with this `label` and `data`. None quotes a sealed cell."""
    if label.format > 1 or looks.terms.dataset != USER_DATASET:
        return []
    market = data.market
    faults = stored_faults(market.before(int(market.dates.searchsorted(looks.dates[0]))))
    if not faults and stored_faults(market):
        faults = ["some of its sealed rows were misread"]
    for update in (update for update in looks.of_kind(Update) if update.dates):
        row = int(market.dates.searchsorted(np.datetime64(update.dates[0])))
        faults += [f"the update from {update.dates[0]} {fault}" for fault in _faults_at(market, row, looks)]
    return faults


def require_sound(label: Label, data: Data, looks: Looks) -> None:
    """Refuse to go on with a sealed file that shows a fault."""
    if faults := faults_of(label, data, looks):
        raise GateRunnerError(
            f"an earlier release stored this project's data wrongly ({'; '.join(faults)}): supply the whole history "
            "again with gate-runner project update --replace all, which keeps the trials and looks"
        )


def _faults_at(market: Market, row: int, looks: Looks) -> Iterator[str]:
    """Yield what is wrong where an update's first `row` meets the one before it."""
    steps = np.diff(market.dates).astype(np.int64)
    if steps[row - 1] > max(_MAX_CLOSURE_DAYS, 1.6 * np.median(steps)):
        yield "skipped some dates"
    was_listed = ~np.isnan(market.close[row - 1])
    if 2 * (was_listed & np.isnan(market.close[row:]).all(axis=0)).sum() >= was_listed.sum():
        yield "renamed or dropped most symbols"
    moves = np.log(market.close[row] / market.close[row - 1])
    traded = market.columns.get(UNADJUSTED, market.close)
    is_unapplied = np.isclose(moves, np.log(traded[row] / traded[row - 1]), 0, 1e-9)
    for name, grid in market.columns.items():
        if name in market.groups:
            continue
        if header_key(name) in ACTION_NAMES["split"]:
            ratios = np.log(np.where(grid[row] > 0, grid[row], 1))
            if (np.abs(moves + ratios) < np.abs(moves) / 2).any():
                yield "dropped a split on its first date"
        elif header_key(name) in ACTION_NAMES["dividend"]:
            # Closes that include their dividends have had none of them applied, on any date.
            is_due = UNADJUSTED in market.columns or not (grid[:row] > 0).any()
            if is_due and (is_unapplied & (grid[row] > 0)).any():
                yield "dropped a dividend on its first date"
    if not looks.terms.are_jumps_real and any(jump.row == row for jump in market.jumps):
        yield "joined closes of different scales"
