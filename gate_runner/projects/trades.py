"""This module says what a look's strategy would hold after the last close, and which trades lead there."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError, require_number
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.sheet import ReadOptions, listing
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest, last_targets
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.languages.program.strategy import PROGRAM_SIGNAL, ProgramStrategy
from gate_runner.projects.holdings import read_holdings, read_last_prices
from gate_runner.projects.live import LiveRun

_MAX_CAPITAL = 1e15
# A count of shares that is this close to a whole number is that number.
_ROUNDING = 1e-6
_MAX_LOST_TO_ROUNDING = 0.05
_FORMATS = {"weight": "z.2%", "price": ",.6g", "value": "z,.2f", "cost": ",.2f"}


@dataclass(frozen=True, repr=False)
class TradeList:
    """A trade list has the weights that a strategy decides at the last close, and any trades that lead to them."""

    text: str
    date: date  # That of the last close. The trades are for the next.
    is_due: bool | None  # Whether the strategy rebalances now. It is None if that turns on the date of the next close.
    # A row for each `symbol` that is wanted or held, with its `weight`. With a capital, it also has the `price`, the
    # shares that are `held`, the `shares` to hold, and the `trade` in shares with its `value` and `cost`.
    table: pa.Table
    cost: float | None  # Of all the trades, in money.
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return self.text

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Return the table as an Arrow stream, so that a trade list can be read as one."""
        return self.table.__arrow_c_stream__(requested_schema)

    def shown(self) -> list[dict[str, str]]:
        """Return the table's rows as text."""
        return [
            {
                name: value if name == "symbol" else format(value, _FORMATS.get(name, "z,.12g"))
                for name, value in row.items()
            }
            for row in self.table.to_pylist()
        ]

    def to_csv(self) -> str:
        """Return the table as CSV. A symbol that a spreadsheet would run as a formula gets a quote before it."""
        return pl.DataFrame(self.table).with_columns(pl.col("symbol").str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv()


class Book(NamedTuple):
    """A book is an account's worth, with the shares that it holds and their real prices, by asset."""

    capital: float
    shares: Floats
    prices: Floats


def book_of(run: LiveRun, holdings: object, capital: float | None, prices: object, reading: ReadOptions) -> Book | None:
    """Return the book that the arguments of `Project.weights` describe, or None if only weights are asked for."""
    if capital is None:
        if holdings is not None or prices is not None:
            raise GateRunnerError("trades need --capital: what the account is worth, with its cash and its positions")
        return None
    capital = require_number("capital", capital, 1, _MAX_CAPITAL)
    symbols = run.panel.market.symbols
    real = _real_closes(run) if prices is None else read_last_prices(prices, symbols, reading)
    shares = np.zeros(len(symbols)) if holdings is None else read_holdings(holdings, symbols, reading)
    _require_prices(symbols, real, shares != 0)
    return Book(capital, shares, real)


def _real_closes(run: LiveRun) -> Floats:
    """Return the last closes as they were traded, or refuse. One that no longer stands is NaN."""
    market, fields = run.panel.market, run.panel.fields
    way_out = "give today's prices as --prices, in a table of symbol and close"
    if market.rates is not None or run.panel.lacks_interest:
        raise GateRunnerError(f"the closes are exchange rates, and not what a share costs: {way_out}")
    if not run.is_as_traded or (run.simulator.data.is_rescaled and UNADJUSTED not in market.columns):
        can_state = run.simulator.terms.closes is None and not run.simulator.data.is_rescaled
        raise GateRunnerError(
            f"the closes may be adjusted, and would then give wrong numbers of shares: {way_out}"
            + ", or run gate-runner project state --closes as-traded if they never were" * can_state
        )
    return np.array(fields.grid(UNADJUSTED if UNADJUSTED in market.columns else "close")[-1])


def _require_prices(symbols: tuple[str, ...], prices: Floats, is_needed: np.ndarray) -> None:
    if lacking := [symbols[asset] for asset in np.flatnonzero(is_needed & np.isnan(prices))]:
        raise GateRunnerError(
            f"there is no recent price for {listing(lacking)}: give every price in --prices, and leave out of the "
            "holdings what no longer trades"
        )


def trade_list(run: LiveRun, book: Book | None) -> TradeList:
    """Return what the strategy of a `run` decides at the last close, and the trades that take a `book` there."""
    strategy, fields, warnings = run.strategy, run.panel.fields, run.warnings
    market, last = fields.market, fields.rows - 1
    scheduled = Backtest(fields, run.first_row, fields.rows + DECISION_LAG, run.panel.rules.execution)
    if isinstance(strategy, ProgramStrategy):
        walk, failures = run.walk(np.union1d(scheduled.decided_rows(strategy), [last]))
        fields, warnings = fields.with_grid(PROGRAM_SIGNAL, walk.signal), warnings + failures
    if not np.isfinite(signal_grids(fields, [strategy.signal], last, last + 1)[0]).any():
        warnings.append(
            "the signal has no value at the last close, so it holds cash: check that its fields reach that date"
        )
    held = None if book is None else np.nan_to_num(book.shares * book.prices / book.capital)
    weights = last_targets(fields, strategy, held)
    is_due, schedule = _schedule(run, last)
    sentences = [
        f"These are the targets of look {run.look.look} at the close of {market.dates[-1]}, to be traded at the next. "
        f"Their gross weight is {np.abs(weights).sum():.2f}, and their net weight is {weights.sum():z.2f}.",
        schedule,
    ]
    if book is None and np.isfinite(strategy.max_turnover):
        sentences.append("Its max_turnover is not applied, as that takes --holdings and --capital.")
    elif held is not None and np.abs(weights - held).sum() >= strategy.max_turnover * (1 - _ROUNDING):
        sentences.append(
            f"Its max_turnover of {strategy.max_turnover:g} takes your holdings only this far towards its aim."
        )
    columns, is_listed, cost = {"weight": weights}, weights != 0, None
    if book is not None:
        _require_prices(market.symbols, book.prices, is_listed)
        is_listed |= book.shares != 0
        columns |= _trades(run, book, weights)
        cost = float(columns["cost"].sum())
        sentences.append(
            f"{np.count_nonzero(columns['trade']):,} trades are worth {np.abs(columns['value']).sum():,.2f}, and cost "
            f"about {cost:,.2f}. Shares are rounded towards 0."
        )
        lost = np.nansum(np.abs(weights - columns["shares"] * book.prices / book.capital))
        if lost > _MAX_LOST_TO_ROUNDING * np.abs(weights).sum():
            warnings.append(f"whole shares miss the targets by {lost:.0%} of the capital, which is too small for them")
    if halted := [market.symbols[asset] for asset in np.flatnonzero(is_listed & ~fields.quoted[-1])]:
        warnings.append(f"the last date has no close for {listing(halted)}, which may be halted")
    frame = pl.DataFrame({"symbol": market.symbols, **columns}).filter(is_listed)
    table = frame.sort("weight", descending=True, maintain_order=True).to_arrow(compat_level=pl.CompatLevel.oldest())
    return TradeList(" ".join(sentences), market.dates[-1].item(), is_due, table, cost, tuple(warnings))


def _trades(run: LiveRun, book: Book, weights: Floats) -> dict[str, Floats]:
    exact = np.nan_to_num(weights * book.capital / book.prices)
    shares = np.trunc(exact + np.sign(exact) * _ROUNDING) + 0.0
    trade = shares - book.shares
    value = np.nan_to_num(trade * book.prices)
    cost = book.capital * run.cost_of(np.abs(value) / book.capital, book.capital)
    return {"price": book.prices, "held": book.shares, "shares": shares, "trade": trade, "value": value, "cost": cost}


def _schedule(run: LiveRun, row: int) -> tuple[bool | None, str]:
    """Return whether the strategy, as it was tested, decides a rebalance at this `row`, and a sentence on that."""
    strategy = run.strategy
    if strategy.calendar is not None:
        period = strategy.calendar.removesuffix("ly")
        return None, f"As it was tested, it trades only if the next close is the first of a {period}."
    wait = (run.first_row - DECISION_LAG - row) % strategy.rebalance_days
    if not wait:
        return True, "A rebalance is due."
    return False, (
        f"No rebalance is due: as it was tested, it trades every {strategy.rebalance_days} sessions, and next decides "
        f"in {wait}."
    )
