"""This module makes a history from weights by date and symbol, which are costed and accounted for as a factor
strategy's are.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.backtesting.backtests import Positions, Targets
from gate_runner.backtesting.history import History, require_room
from gate_runner.backtesting.panel import Panel, Run
from gate_runner.backtesting.series import SAYS_PERCENT
from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.ingest.layouts import Quantity
from gate_runner.ingest.long_table import cell_of, read_long, refuse_repeats
from gate_runner.ingest.sheet import ROW, ReadOptions, listing
from gate_runner.languages.factor.accounting import Sessions, hold, totals_of

_WEIGHT = Quantity("weight", ("weight", "weights", "targetweight"))
_SCALES = {"weights": 1, "percent": 100}
# Weights whose sizes add up to more are likelier to be percentages, shares or money.
_MAX_LEVERAGE = 5


def read_weights(weights: object, panel: Panel, values: str | None, reading: ReadOptions) -> dict[str, Targets]:
    """Return each table's targets by name. `weights` is a table, a list of them or a dict, and `values` is as `audit`
    takes it.
    """
    if values is not None:
        require_choice("for weights, values", values, _SCALES)
    # `columns` describes the panel.
    reading = replace(reading, columns=None, percents_as_fractions=values != "percent")
    sources = _named(weights)
    require_room(len(sources), panel.fields.rows)
    return {name: _read_targets(source, name, panel, values, reading) for name, source in sources.items()}


def history_of_weights(named: dict[str, Targets], panel: Panel, delay: int = 0, further: int = 0) -> History:
    """Return the history of the `named` targets. Each trades `delay` closes after its date. `further` delays it more,
    but leaves the sessions as they were.
    """
    returns, net_exposure = np.full((2, len(named), panel.fields.rows), np.nan)
    turnover = np.empty(len(named))
    with progress("accounting", "tables", len(named)) as bar:
        for strategy, targets in enumerate(named.values()):
            sessions = _sessions(targets, panel, delay)
            totals = totals_of(*_orders(targets, delay + further, panel, sessions))
            returns[strategy, sessions], net_exposure[strategy, sessions] = totals.returns, totals.net_exposure
            turnover[strategy] = totals.turnover.sum()
            bar.update()
    traded = np.flatnonzero(~np.isnan(returns).all(axis=0))
    span = slice(traded[0], traded[-1] + 1)
    return panel.history(
        list(named), Run(returns[:, span], net_exposure[:, span], turnover), span, _timing(delay + further)
    )


def holdings_of_weights(targets: Targets, panel: Panel, delay: int) -> Positions:
    sessions = _sessions(targets, panel, delay)
    weights = np.zeros(panel.market.close.shape)
    weights[sessions] = hold(*_orders(targets, delay, panel, sessions))[1].weight
    return Positions(weights, targets._replace(rows=targets.rows + delay))


def _sessions(targets: Targets, panel: Panel, delay: int) -> slice:
    """Return the sessions in which the `targets` are held. The last weights are held for as long as the longest before
    them, or to the end if they are the only ones.
    """
    rows = targets.rows
    stop = int(rows[-1] + 1 + np.diff(rows).max()) if len(rows) > 1 else panel.fields.rows
    return panel.sessions(int(rows[targets.weights.any(axis=1)][0]) + delay + 1, stop + delay)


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


def _read_targets(source: object, name: str, panel: Panel, values: str | None, reading: ReadOptions) -> Targets:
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
        if all(any(map(SAYS_PERCENT.search, sheet.headers)) for sheet in origin.sheets):
            return _read_targets(source, name, panel, "percent", replace(reading, percents_as_fractions=False))
        raise origin.error(
            f"a date's weights add up to {usual:.4g} times the capital: pass --values percent if 5 means 5%, or "
            "--values weights if that leverage is meant; shares and money must first be divided by the equity"
        )
    return Targets(rows[kept], weights[kept])


def _orders(targets: Targets, delay: int, panel: Panel, sessions: slice) -> tuple[Floats, int, Sessions]:
    """Return the arguments that the accounting takes. Between their dates, weights drift. A run that starts between two
    takes the earlier.

    An asset that has no close on a date, as on its exchange's holiday, trades at its next.
    """
    market = Sessions.of(panel.fields, sessions.start, sessions.stop, panel.rules.execution)
    targets = targets._replace(rows=targets.rows + delay)
    steps = np.arange(sessions.stop - sessions.start)
    ordered = np.maximum.accumulate(np.where(np.isin(steps + sessions.start - 1, targets.rows), steps, 0))
    closes_before = market.can_trade.cumsum(axis=0, dtype=np.int32) - market.can_trade
    trades = market.can_trade & (closes_before == closes_before[ordered])
    return targets.held(sessions), 1, market._replace(can_trade=trades)
