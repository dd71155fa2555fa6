"""These checks look through a panel's loaded numbers for what was misread or damaged before it came."""

import re
from calendar import FRIDAY, MONDAY, SATURDAY, SUNDAY
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl
from more_itertools import map_reduce

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.ingest.screening import screen
from gate_runner.ingest.sheet import bare_symbol, listing
from gate_runner.ingest.weeks import keeps_sunday_week
from gate_runner.markets.panel import YEAR, Dates, Market, sessions_a_year

# The kinds of finding that can have an innocent cause, so that `data import --accept` may let them through.
ACCEPTABLE = ("columns", "twins", "spellings", "week", "gaps", "calendar", "filled", "range")

# Fewer rows or moves than this prove nothing.
_ENOUGH = 60
_MIN_DATES_OF_A_CALENDAR = 20
_NAMED = 5
_SAMPLED_ROWS = 500
_MAX_CLOSURE_DAYS = 30
_STALE_ROWS = 21
# The usual daily move of a price that floats is above this, and that of a pegged currency below.
_FLOATING_MOVE = 0.0015
# Too long for tickers.
_NO_PRICE = re.compile(r"(?i)(?<![^\W_])(volumen?|turnover|market.?cap|open.?interest|shares.?outstanding)(?![^\W_])")
_EXPORT_AGAIN = "export the dates again from their source, written as 2012-01-31"


class Finding(NamedTuple):
    """A finding is a fault that would make scores wrong. Its text gives the cause and the way out."""

    text: str
    kind: str | None = None  # One of `ACCEPTABLE`, or None where it cannot be innocent.


class Stretch(NamedTuple):
    """A stretch is a run of rows on which a price that otherwise moves stands still."""

    asset: int
    rows: Integers
    starts_history: bool
    is_filled: bool  # It is too long, or too near an end of the history, to be a halt.


class Inspection:
    """An inspection runs the checks on one market. `has_late_times` is as for the `Sheet` that it came from."""

    def __init__(self, market: Market, *, has_late_times: bool = False) -> None:
        self.market = market
        self.has_late_times = has_late_times
        self.is_daily = sessions_a_year(market.dates) >= YEAR
        dates = pl.Series(market.dates).dt
        self.parts = [part.to_numpy().astype(np.int64) for part in (dates.year(), dates.month(), dates.day())]
        years, months, days = self.parts
        self.weekdays = dates.weekday().to_numpy() - 1
        self.could_swap = days <= 12
        # Sorts the rows as they would be with day and month exchanged wherever they can be.
        self.swapped_rank = years * 10_000 + np.where(self.could_swap, days * 100 + months, months * 100 + days)
        self.screen = screen(market.close, self.weekdays, np.argsort(self.swapped_rank, kind="stable"))

    def of_columns(self, *, is_wide: bool) -> Iterator[Finding]:
        """Yield findings about columns that were read as assets but hold no prices.

        Their values need not be positive.
        """
        symbols = self.market.symbols
        way_out = "remove it, or pass --columns ignore={}" if is_wide else "remove the rows of {}"
        is_whole = (self.screen.whole_closes == self.screen.closes) & (self.screen.closes >= _ENOUGH)
        counters = [
            symbols[asset] for asset, rows, closes in self._histories(is_whole) if self._is_counter(rows, closes)
        ]
        if 0 < len(counters) < len(symbols):
            cause = "counts up or down like a row number, an id or a year, and is no price"
            yield Finding(f"{listing(counters, _NAMED)} {cause}: {way_out.format(counters[0])}", "columns")
        if named := [symbol for symbol in symbols if _NO_PRICE.search(symbol)]:
            yield Finding(f"{listing(named, _NAMED)} is named as no price is: {way_out.format(named[0])}", "columns")
        if bars := self._symbols_of_one_bar():
            yield Finding(
                f"{', '.join(bars)} look like one asset's prices from its low to its high, not like symbols: "
                "say which column is which, as in --columns date=1,high=3,low=4,close=5",
                "columns",
            )

    def of_prices(self) -> Iterator[Finding]:
        """Yield findings about the dates and the prices. The closes must be positive."""
        yield from self._of_dates()
        symbols = self.market.symbols
        is_restless = (self.screen.large_steps > 0.3 * self.screen.closes) & (self.screen.closes > _ENOUGH)
        histories = self._histories(is_restless & self.is_daily)
        if erratic := [symbols[asset] for asset, _, closes in histories if _is_erratic(closes)]:
            yield Finding(
                f"{listing(erratic, _NAMED)} moves by over 15% on many days, more like a volume or an id than a price: "
                "remove it, or say which column is which with --columns",
                "columns",
            )
        if twins := self._twins():
            yield Finding(
                "some symbols move as one, as a ticker's close and adjusted close do, so it would count twice: "
                f"{listing(twins, _NAMED)}: keep one of each, with --columns ignore=HEADER or data import --symbols",
                "twins",
            )
        if respelled := self._respelled():
            yield Finding(
                "some symbols are spelled almost alike and never share a date, so one asset may be split in two: "
                f"{listing(respelled, _NAMED)}: spell each asset one way",
                "spellings",
            )
        if filled := [self._describe(stretch) for stretch in self.still_stretches if stretch.is_filled]:
            yield Finding(
                "a price that otherwise moves stands still, as when gaps are filled, and would pass for free of risk: "
                f"{listing(filled, _NAMED)}: run gate-runner data import with --drop-filled, and pass --rules factor",
                "filled",
            )

    def halts(self) -> Iterator[str]:
        """Yield a note on the still stretches that are short, with moves on both sides."""
        if halts := [self._describe(stretch) for stretch in self.still_stretches if not stretch.is_filled]:
            yield (
                f"a price stands still for a while, and can be traded at meanwhile: {listing(halts, _NAMED)}: "
                "if trading was halted, run gate-runner data import with --drop-filled, and pass --rules factor"
            )

    @cached_property
    def still_stretches(self) -> list[Stretch]:
        """Return the stretches in which a floating price stands still. A pegged price is left out: it barely moves
        before or after, or else its volumes or highs vary.
        """
        stretches = []
        grids = [grid for name, grid in self.market.columns.items() if name in ("volume", "high")]
        for asset, rows, closes in self._histories(self.screen.longest_still >= _STALE_ROWS - 1):
            moves = _moves(closes)
            starts = np.flatnonzero(np.concatenate([[True], moves != 0, [True]]))
            for run in np.flatnonzero(np.diff(starts) >= _STALE_ROWS):
                first, stop = starts[run : run + 2].tolist()
                sides = moves[:first][-_STALE_ROWS:], moves[stop - 1 :][:_STALE_ROWS]
                floats = any(len(side) == _STALE_ROWS and np.median(side) > _FLOATING_MOVE for side in sides)
                is_traded = any(2 * len(np.unique(grid[rows[first:stop], asset])) > stop - first for grid in grids)
                if floats and not is_traded:
                    is_filled = first == 0 or stop == len(rows) or 10 * (stop - first) > len(rows)
                    stretches.append(Stretch(asset, rows[first:stop], first == 0, is_filled))
        return stretches

    def _describe(self, stretch: Stretch) -> str:
        start = self.market.dates[stretch.rows[0]]
        return f"{self.market.symbols[stretch.asset]} for {len(stretch.rows):,} rows from {start}"

    def _histories(self, is_wanted: Flags) -> Iterator[tuple[int, Integers, Floats]]:
        """Yield each wanted asset, with the rows on which it has a close, and those closes."""
        for asset in np.flatnonzero(is_wanted).tolist():
            closes = np.ascontiguousarray(self.market.close[:, asset])
            rows = np.flatnonzero(~np.isnan(closes))
            yield asset, rows, closes[rows]

    def _is_counter(self, rows: Integers, closes: Floats) -> bool:
        with np.errstate(invalid="ignore"):
            steps = np.diff(closes)
        is_part = any(np.array_equal(closes, part[rows]) for part in (*self.parts, self.weekdays, self.weekdays + 1))
        return bool((steps > 0).all() or (steps < 0).all() or is_part)

    def _of_dates(self) -> Iterator[Finding]:
        dates = self.market.dates
        symbols = self.market.symbols
        histories = self._histories(self.screen.reordered_steps < 0.8 * self.screen.steps)
        if swapped := [symbols[at] for at, rows, closes in histories if _is_smoother(closes, self.swapped_rank[rows])]:
            yield Finding(
                f"day and month are swapped wherever the day is 12 or less, so {listing(swapped, _NAMED)} "
                f"have prices in a false order: {_EXPORT_AGAIN}"
            )
        weekends = self.weekdays >= SATURDAY
        early = self.could_swap
        if self.is_daily and len(dates) >= _ENOUGH and weekends[early].mean() > 0.1 and weekends[~early].mean() < 0.01:
            yield Finding(f"weekends occur only on days 1 to 12, as when day and month are swapped: {_EXPORT_AGAIN}")
        if shifted := self._symbols_a_day_early():
            yield Finding(
                f"there are too few Fridays for {listing(shifted, _NAMED)}, as when local midnights are stored in UTC "
                "and closes are dated a day early: run gate-runner data import on the timestamps with --utc-midnights",
                "week",
            )
        steps = np.diff(dates).astype(np.int64)
        if len(holes := np.flatnonzero(steps > max(_MAX_CLOSURE_DAYS, 1.6 * np.median(steps)))):
            spans = [f"from {dates[hole]} to {dates[hole + 1]}" for hole in holes]
            yield Finding(
                f"there are no dates {listing(spans, _NAMED)}, so one session's return would span that hole: "
                "add them, or keep one side with gate-runner data import and --start or --end",
                "gaps",
            )

    def _symbols_a_day_early(self) -> list[str]:
        symbols, dates = self.market.symbols, self.market.dates
        lacks_fridays = _lacks_fridays(self.screen.by_weekday)
        is_alone = not self.has_late_times and not self.screen.by_weekday[FRIDAY, ~lacks_fridays].any()
        suspects = {asset: dates[rows] for asset, rows, _ in self._histories(lacks_fridays)}
        shown = {at for at, own in suspects.items() if keeps_sunday_week(symbols[at], own, is_alone=is_alone)}
        # A short history shows no holidays of its own, but may keep the calendar of a longer one.
        calendar = dates[~np.isnan(self.market.close[:, sorted(shown)]).all(axis=1)]
        return [symbols[at] for at, own in suspects.items() if at not in shown and not np.isin(own, calendar).all()]

    @cached_property
    def _sample(self) -> tuple[Floats, Floats]:
        """Return the log closes on a sample of rows, and their changes since the rows before, by [asset, row]."""
        close = self.market.close
        rows = np.arange(1, len(close), len(close) // _SAMPLED_ROWS + 1)
        with np.errstate(all="ignore"):
            logs = np.log(close[rows])
            return logs.T, (logs - np.log(close[rows - 1])).T

    def _symbols_of_one_bar(self) -> list[str]:
        """Return any symbols that look like one asset's prices from its low to its high. A low and a high are about a
        day's move apart, with other prices between them on every row.
        """
        logs, changes = self._sample
        known = np.isfinite(logs)
        by_level = np.argsort(np.where(known, logs, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1))
        # Only a low that seldom passes the next in level is worth a closer look.
        ordered = logs[by_level]
        crossings = (ordered[:-1] > ordered[1:]).sum(axis=1)
        firsts = np.flatnonzero(crossings <= 0.1 * logs.shape[1])
        # Weekly or monthly moves are too large for one price between to show anything.
        for between in (2, 1) if self.is_daily else (2,):
            # An adjusted close may be among them, so the high may be a place further on.
            for width in (between + 2, between + 3):
                for first in firsts[firsts + width <= len(by_level)]:
                    assets = by_level[first : first + width]
                    if _count_enclosed(logs[assets], changes[assets]) >= between:
                        return [self.market.symbols[asset] for asset in assets]
        return []

    def _respelled(self) -> list[str]:
        symbols = self.market.symbols
        alike = map_reduce(range(len(symbols)), lambda asset: bare_symbol(symbols[asset]))
        return [
            " and ".join(symbols[asset] for asset in assets)
            for assets in alike.values()
            if len(assets) > 1 and np.isfinite(self.market.close[:, assets]).sum(axis=1).max() == 1
        ]

    def _twins(self) -> list[str]:
        """Return the pairs of symbols that seem to be one asset. Pegged currencies move as one too. Twins also end at
        one price, or differ by one word of their names.
        """
        symbols = self.market.symbols
        words = [frozenset(re.findall(r"[^\W_]+", symbol.casefold())) for symbol in symbols]
        by_words = {name: asset for asset, name in enumerate(words)}
        pairs = {
            (by_words[name - {word}], asset)
            for asset, name in enumerate(words)
            for word in name
            if name - {word} in by_words
        }
        last_closes = list(map(tuple, self.market.close[-2:].T.tolist()))  # No NaN equals another.
        by_last_closes = map_reduce(range(len(symbols)), lambda asset: last_closes[asset])
        pairs |= {pair for assets in by_last_closes.values() for pair in combinations(assets[:_NAMED], 2)}
        _, changes = self._sample
        return [f"{symbols[a]} and {symbols[b]}" for a, b in sorted(pairs) if _move_as_one(changes[[a, b]])]


def of_fixed_year(dates: Dates) -> Iterator[Finding]:
    """Yield a finding if the dates do not suit rules that count 252 rows as a year."""
    is_sparse = np.median(np.diff(dates).astype(np.int64)) > 4
    if len(dates) >= _ENOUGH and (is_sparse or sessions_a_year(dates) > YEAR):
        yield Finding(
            f"the dates {'are more than four days apart' if is_sparse else 'run through weekends'}, but these rules "
            f"count {YEAR} rows as a year, so annual figures would be wrong: "
            "pass --rules factor, which follows the panel's calendar",
            "calendar",
        )


def of_nearest_calendar(dates: Dates) -> Iterator[Finding]:
    """Yield a finding if the dates keep no usual calendar, for rules that would take the nearest one."""
    rows_a_year = 365.25 / np.diff(dates).astype(np.int64).mean()
    # Tel Aviv beside New York makes a week of six days, which is far from both five and seven.
    sundays, fridays = (np.is_busday(dates, day).mean() for day in ("Sun", "Fri"))
    joins_weeks = len(dates) >= _ENOUGH and min(sundays, fridays) > 0.1 and rows_a_year > YEAR
    least, most = (0.9, 1.1) if joins_weeks else (0.75, 1.33)
    if len(dates) >= _MIN_DATES_OF_A_CALENDAR and not least < rows_a_year / sessions_a_year(dates) < most:
        yield Finding(
            f"there are about {rows_a_year:.0f} dates a year, but annual figures would count {sessions_a_year(dates)}: "
            f"pass --periods-per-year {max(1, round(rows_a_year))}",
            "week" if joins_weeks else "calendar",
        )


def _moves(closes: Floats) -> Floats:
    moves: Floats = np.abs(np.diff(np.log(closes)))
    return moves


def _count_enclosed(logs: Floats, changes: Floats) -> int:
    """Return how many assets stay between the first and the last, if those are as near as a day's low and high."""
    rows = np.isfinite(changes).all(axis=0)
    logs = logs[:, rows]
    if logs.shape[1] < _ENOUGH:
        return 0
    count = int((((logs[0] <= logs[1:-1]) & (logs[1:-1] <= logs[-1])).mean(axis=1) > 0.95).sum())
    return count if count and 0 < np.median(logs[-1] - logs[0]) < 5 * np.median(np.abs(changes[:, rows])) else 0


def _move_as_one(changes: Floats) -> bool:
    changes = changes[:, np.isfinite(changes).all(axis=0)]
    if changes.shape[1] < _ENOUGH:
        return False
    return bool(np.median(np.abs(changes[1] - changes[0])) < 0.1 * np.median(np.abs(changes)))


def _is_smoother(closes: Floats, ranks: Integers) -> bool:
    """Return whether the closes move much less in the order of these `ranks`. Prices in their true order take far
    smaller steps than in a false one.
    """
    moves = _moves(closes)
    reordered = _moves(closes[np.argsort(ranks, kind="stable")])
    return bool(np.count_nonzero(moves) >= _ENOUGH and reordered.sum() < moves.sum() / 2)


def _lacks_fridays(by_weekday: Floats) -> Flags:
    """Return which assets have too few Fridays, as when their dates are a day early. Mondays have then become Sundays,
    and Fridays Thursdays. Trimming removes the Sundays, and the others' Fridays.
    """
    usual = by_weekday[MONDAY:FRIDAY].min(axis=0)
    fridays = by_weekday[FRIDAY]
    has_sundays = by_weekday[SUNDAY] - by_weekday[SATURDAY] > usual / 4
    # An asset that seldom trades may lack some Fridays by chance.
    is_beyond_chance = usual - fridays > 4 * np.sqrt(usual + fridays)
    is_early: Flags = np.where(has_sundays, fridays < 0.85 * usual, is_beyond_chance & (fridays < 0.6 * usual))
    is_early &= 4 * usual >= _ENOUGH
    return is_early


def _is_erratic(closes: Floats) -> bool:
    """Return whether the closes jump about too much to be prices. A price of a few cents moves as much, but among a few
    values.
    """
    return bool((_moves(closes) > 0.15).mean() > 0.4 and 5 * len(np.unique(closes)) > len(closes))
