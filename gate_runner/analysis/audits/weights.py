"""A history from weights by date and symbol, which are costed and accounted for as a factor strategy's are."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner._runtime.progress import progress
from gate_runner.analysis.audits.history import History, require_room
from gate_runner.analysis.audits.panel import Panel
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.ingest.layouts import Quantity
from gate_runner.ingest.long_table import cell_of, read_long, refuse_repeats
from gate_runner.ingest.sheet import ROW, ReadOptions, listing
from gate_runner.languages.factor.accounting import Sessions, totals_of

_WEIGHT = Quantity("weight", ("weight", "weights", "targetweight"))
_SCALES = {"weights": 1, "percent": 100}
# Weights whose sizes add up to more are likelier to be percentages, shares or money.
_MAX_LEVERAGE = 5
_MAX_DELAY = 100


class _Targets(NamedTuple):
    rows: Integers  # The panel's rows at whose closes they are set; rising.
    weights: Floats  # By [one of those rows, asset].

    def stop(self, panel_rows: int) -> int:
        """The last weights are held for as long as the longest before them, or to the end if they are the only ones."""
        return int(self.rows[-1] + 1 + np.diff(self.rows).max()) if len(self.rows) > 1 else panel_rows


def history_of_weights(weights: object, panel: Panel, delay: int, values: str | None, reading: ReadOptions) -> History:
    delay = require_integer("delay", delay, 0, _MAX_DELAY)
    if values is not None:
        require_choice("for weights, values", values, _SCALES)
    # `columns` describes the panel.
    reading = replace(reading, columns=None, percents_as_fractions=values != "percent")
    sources = _named(weights)
    require_room(len(sources), panel.fields.rows)
    returns = np.full((2, len(sources), panel.fields.rows), np.nan)
    with progress("accounting", "tables", len(sources)) as bar:
        for strategy, (name, source) in enumerate(sources.items()):
            targets = _read_targets(source, name, panel, values, reading)
            first = int(targets.rows[targets.weights.any(axis=1)][0]) + delay + 1
            sessions = panel.sessions(first, targets.stop(panel.fields.rows) + delay)
            for further in (0, 1):
                returns[further, strategy, sessions] = _run(targets, delay + further, panel, sessions)
            bar.update()
    traded = np.flatnonzero(~np.isnan(returns[0]).all(axis=0))
    span = slice(traded[0], traded[-1] + 1)
    on_time, late = (
        panel.history(list(sources), returns[further, :, span], span, _timing(delay + further)) for further in (0, 1)
    )
    return replace(on_time, delayed=late)


def _timing(delay: int) -> str:
    if delay == 0:
        return "Weights trade at the close of their own date, and earn from the next session."
    return f"Weights trade at the close {delay} session{'s' * (delay > 1)} after their date, and earn from the next."


def _named(weights: object) -> dict[str, object]:
    if isinstance(weights, Mapping):
        named = {str(name): source for name, source in weights.items()}
    else:
        sources = weights if isinstance(weights, list | tuple) else [weights]
        names = [Path(source).stem if isinstance(source, str | os.PathLike) else "weights" for source in sources]
        if len(set(names)) < len(names):
            names = [f"{name} {number}" for number, name in enumerate(names, 1)]
        named = dict(zip(names, sources, strict=True))
    if not named:
        raise GateRunnerError("weights holds no table")
    return named


def _read_targets(source: object, name: str, panel: Panel, values: str | None, reading: ReadOptions) -> _Targets:
    market = panel.dataset.market
    frame, origin = read_long(source, name, _WEIGHT, reading)
    frame = frame.drop_nulls("weight").with_columns(pl.col("weight") / _SCALES[values or "weights"])
    refuse_repeats(frame, origin)
    for cell in frame.filter(pl.col("weight").is_infinite()).head(1).to_dicts():
        raise origin.error(f"the weight of {cell_of(cell)} is infinite", cell[ROW])
    dates = frame["date"].unique().sort().to_numpy()
    held = frame.filter(pl.col("weight") != 0).cast({"symbol": pl.String})
    if unknown := sorted(set(held["symbol"].unique()) - set(market.symbols)):
        raise origin.error(f"the panel has no prices for {listing(unknown)}: add them, or remove those weights")
    weights = np.zeros((len(dates), len(market.symbols)))
    assets = held["symbol"].cast(pl.Enum(market.symbols)).to_physical().to_numpy()
    weights[dates.searchsorted(held["date"].to_numpy()), assets] = held["weight"].to_numpy()

    # A date that is no session, such as a month's last day, trades at the next close. Of several, the latest stands.
    rows = market.dates.searchsorted(dates)
    kept = (rows < len(market.dates)) & (np.diff(rows, append=-1) != 0)
    if not weights[kept].any():
        raise origin.error(f"nothing is held by {market.dates[-1]}, where the panel ends")
    leverage = np.abs(weights).sum(axis=1)
    if values is None and (usual := np.median(leverage[leverage > 0])) > _MAX_LEVERAGE:
        raise origin.error(
            f"a date's weights add up to {usual:.4g} times the capital: pass --values percent if 5 means 5%, or "
            "--values weights if that leverage is meant; shares and money must first be divided by the equity"
        )
    targets = _Targets(rows[kept], weights[kept])
    for row, asset in np.argwhere((targets.weights != 0) & ~panel.fields.quoted[targets.rows])[:1]:
        origin.note(
            "an asset is not traded on a date on which it has no close, "
            f"as {quoted(market.symbols[asset])} on {market.dates[targets.rows[row]]}"
        )
    return targets


def _run(targets: _Targets, delay: int, panel: Panel, sessions: slice) -> Floats:
    """Between their dates, weights drift. A run that starts between two takes up the earlier."""
    market = Sessions.of(panel.fields, sessions.start, sessions.stop, panel.rules.execution)
    first_earning = targets.rows + delay + 1
    rows = np.arange(sessions.start, sessions.stop)
    latest = first_earning.searchsorted(rows, "right") - 1
    weights = np.where(latest[:, None] >= 0, targets.weights[latest], 0.0)
    trades = np.isin(rows, first_earning) | (rows == sessions.start)
    market = market._replace(can_trade=market.can_trade & trades[:, None])
    return totals_of(weights, 1, market).returns
