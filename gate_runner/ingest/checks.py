"""Checks of a panel's loaded numbers, for what was misread or damaged before it came. They read no header's words.

A *misreading* makes every score nonsense. A *doubt* may have an innocent cause, so it is only noted.
"""

import re
import unicodedata
from calendar import FRIDAY, MONDAY, SATURDAY, SUNDAY
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.ingest.sheet import listing
from gate_runner.markets.panel import YEAR, Market, sessions_a_year

# Fewer rows or moves than this prove nothing.
_ENOUGH = 60
_NAMED = 5
_SAMPLED_ROWS = 500
_LONGEST_CLOSURE_DAYS = 30
_STALE_ROWS = 21
# The usual daily move of a price that floats is above this, and that of a pegged currency below.
_FLOATING_MOVE = 0.0015


class _Calendar:
    def __init__(self, market: Market) -> None:
        dates = pl.Series(market.dates).dt
        self.dates = market.dates
        self.is_daily = sessions_a_year(market.dates) >= YEAR
        self.years = dates.year().to_numpy()
        self.weekdays = dates.weekday().to_numpy() - 1
        days = dates.day().to_numpy().astype(np.int64)
        months = dates.month().to_numpy().astype(np.int64)
        self.could_swap = days <= 12
        # Sorts the rows as they would be with day and month exchanged wherever they can be.
        self.swapped_rank = self.years * 10_000 + np.where(self.could_swap, days * 100 + months, months * 100 + days)


@dataclass(frozen=True)
class _History:
    """One asset's own closes, and the panel's rows on which they fall."""

    calendar: _Calendar
    rows: Integers
    closes: Floats

    @cached_property
    def moves(self) -> Floats:
        return _moves(self.closes)

    def date(self, index: int) -> str:
        return str(self.calendar.dates[self.rows[index]])


# A check of one asset gives None where it does not hold, and otherwise any detail to put after the symbol.
_Check = Callable[[_History], str | None]


def _moves(closes: Floats) -> Floats:
    return np.abs(np.diff(np.log(closes), axis=0))


class Inspection:
    def __init__(self, market: Market) -> None:
        self.market = market
        self.calendar = _Calendar(market)

    def misread_columns(self) -> Iterator[str]:
        """Assets that are no assets. Their values need not be positive."""
        if (counters := self._found[_counts_rows]) and len(counters) < len(self.market.symbols):
            yield (
                f"{listing(counters, _NAMED)} counts up or down like a row number, an id or a year, and is no price: "
                f"remove it, or pass --columns ignore={counters[0]}"
            )
        yield from self._bars(prices_between=2)

    def misread_dates(self) -> Iterator[str]:
        if swapped := self._found[_is_smoother_swapped]:
            yield (
                f"day and month are swapped wherever the day is 12 or less, so {listing(swapped, _NAMED)} "
                "have prices in a false order: export the dates again from their source, written as 2012-01-31"
            )

    def doubts(self, *, any_panel: bool) -> Iterator[str]:
        """For positive closes."""
        yield from self._calendar_findings(any_panel)
        if not any(self._bars(prices_between=2)):
            yield from self._bars(prices_between=1)
        if twins := self._twins():
            yield (
                f"some symbols move as one, as a ticker's close and adjusted close do, so it counts twice: "
                f"{listing(twins, _NAMED)}: keep one of each"
            )
        if respelled := self._respelled():
            yield (
                f"some symbols are spelled almost alike and never share a date, so one asset may be split in two: "
                f"{listing(respelled, _NAMED)}: spell each asset one way"
            )
        for check, doubt in _ASSET_CHECKS.items():
            if found := self._found[check]:
                yield doubt.format(listing(found, _NAMED))

    @cached_property
    def _found(self) -> dict[_Check, list[str]]:
        """For each check of one asset, the symbols of which it holds, with the details that it gives."""
        checks = (_counts_rows, _is_smoother_swapped, *_ASSET_CHECKS)
        found: dict[_Check, list[str]] = {check: [] for check in checks}
        for symbol, column in zip(self.market.symbols, self.market.close.T, strict=True):
            closes = np.ascontiguousarray(column)
            rows = np.flatnonzero(~np.isnan(closes))
            history = _History(self.calendar, rows, closes[rows])
            for check in checks:
                # A close that is not positive is refused later.
                with np.errstate(all="ignore"):
                    if (detail := check(history)) is not None:
                        found[check].append(symbol + detail)
        return found

    def _calendar_findings(self, any_panel: bool) -> Iterator[str]:
        dates = self.market.dates
        steps = np.diff(dates).astype(np.int64)
        holes = np.flatnonzero(steps > max(_LONGEST_CLOSURE_DAYS, 1.6 * np.median(steps)))
        if len(holes):
            spans = [f"from {dates[hole]} to {dates[hole + 1]}" for hole in holes]
            yield (
                f"there are no dates {listing(spans, _NAMED)}, so one session's return spans that hole: "
                "add them, or keep one side with gate-runner data import and --start or --end"
            )
        weekends = self.calendar.weekdays >= SATURDAY
        early = self.calendar.could_swap
        if self.calendar.is_daily and weekends[early].mean() > 0.1 and weekends[~early].mean() < 0.01:
            yield (
                "weekends occur only on days 1 to 12, as when a tool has swapped day and month: "
                "export the dates again from their source, written as 2012-01-31"
            )
        if not any_panel and (np.median(steps) > 4 or sessions_a_year(dates) > YEAR):
            pace = "are more than four days apart" if np.median(steps) > 4 else "run through weekends"
            yield (
                f"the dates {pace}, but these rules count {YEAR} rows as a year, so annual figures are wrong: "
                "pass --rules factor, which follows the panel's calendar"
            )

    def calendar_misfit(self) -> Iterator[str]:
        """For rules that take the nearest usual calendar, where the panel keeps none of them."""
        dates = self.market.dates
        rows_a_year = 365.25 / np.diff(dates).astype(np.int64).mean()
        if not 0.75 < rows_a_year / sessions_a_year(dates) < 1.33:
            yield (
                f"there are about {rows_a_year:.0f} dates a year, but annual figures count {sessions_a_year(dates)}: "
                f"pass --periods-per-year {rows_a_year:.0f}"
            )

    @cached_property
    def _sample(self) -> tuple[Floats, Floats]:
        """Log closes on some rows, and their changes since the rows before."""
        close = self.market.close
        rows = np.arange(1, len(close), len(close) // _SAMPLED_ROWS + 1)
        with np.errstate(all="ignore"):
            logs = np.log(close[rows])
            return logs, logs - np.log(close[rows - 1])

    def _bars(self, prices_between: int) -> Iterator[str]:
        """A low and a high are about a day's move apart, with other prices between them on every row."""
        if prices_between == 1 and not self.calendar.is_daily:
            return
        logs, changes = self._sample
        known = np.isfinite(logs)
        by_level = np.argsort(np.where(known, logs, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1))
        # An adjusted close may be among them, so the high may be a place further on.
        for width in (prices_between + 2, prices_between + 3):
            for first in range(len(by_level) - width + 1):
                assets = by_level[first : first + width]
                if _enclosed(logs[:, assets], changes[:, assets]) >= prices_between:
                    names = ", ".join(self.market.symbols[asset] for asset in assets)
                    yield (
                        f"{names} look like one asset's prices from its low to its high, not like symbols: "
                        "say which column is which, as in --columns date=1,high=3,low=4,close=5"
                    )
                    return

    def _respelled(self) -> list[str]:
        """Symbols that differ only in case, punctuation or the encoding of a letter."""
        symbols = self.market.symbols
        alike = defaultdict(list)
        for asset, symbol in enumerate(symbols):
            alike[re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", symbol).casefold())].append(asset)
        return [
            " and ".join(symbols[asset] for asset in assets)
            for assets in alike.values()
            if len(assets) > 1 and np.isfinite(self.market.close[:, assets]).sum(axis=1).max() == 1
        ]

    def _twins(self) -> list[str]:
        """Pegged currencies move as one too. Twins also end at one price, or differ by one word of their names."""
        symbols = self.market.symbols
        words = [frozenset(re.findall(r"[^\W_]+", symbol.casefold())) for symbol in symbols]
        by_words = {name: asset for asset, name in enumerate(words)}
        pairs = {
            (by_words[name - {word}], asset)
            for asset, name in enumerate(words)
            for word in name
            if name - {word} in by_words
        }
        by_last_closes = defaultdict(list)
        for asset in np.flatnonzero(~np.isnan(self.market.close[-2:]).any(axis=0)).tolist():
            by_last_closes[tuple(self.market.close[-2:, asset])].append(asset)
        pairs |= {pair for assets in by_last_closes.values() for pair in combinations(assets[:_NAMED], 2)}
        _, changes = self._sample
        return [f"{symbols[a]} and {symbols[b]}" for a, b in sorted(pairs) if _move_as_one(changes[:, [a, b]])]


def _enclosed(logs: Floats, changes: Floats) -> int:
    """How many columns stay between the first and the last, if those are as near as a day's low and high."""
    rows = np.isfinite(changes).all(axis=1)
    logs = logs[rows]
    if len(logs) < _ENOUGH:
        return 0
    count = int((((logs[:, :1] <= logs[:, 1:-1]) & (logs[:, 1:-1] <= logs[:, -1:])).mean(axis=0) > 0.95).sum())
    return count if count and 0 < np.median(logs[:, -1] - logs[:, 0]) < 5 * np.median(np.abs(changes[rows])) else 0


def _move_as_one(changes: Floats) -> bool:
    changes = changes[np.isfinite(changes).all(axis=1)]
    return len(changes) >= _ENOUGH and bool(np.median(np.abs(np.diff(changes))) < 0.1 * np.median(np.abs(changes)))


def _counts_rows(history: _History) -> str | None:
    closes = history.closes
    if len(closes) < _ENOUGH or (closes != closes.round()).any() or not np.isfinite(closes).all():
        return None
    steps = np.diff(closes)
    is_year = np.array_equal(closes, history.calendar.years[history.rows])
    return "" if (steps > 0).all() or (steps < 0).all() or is_year else None


def _is_smoother_swapped(history: _History) -> str | None:
    """Prices in their true order take far smaller steps than in a false one."""
    if np.count_nonzero(history.moves) < _ENOUGH:
        return None
    order = np.argsort(history.calendar.swapped_rank[history.rows], kind="stable")
    return "" if _moves(history.closes[order]).sum() < history.moves.sum() / 2 else None


def _is_a_day_early(history: _History) -> str | None:
    """Mondays have become Sundays. Trimming then removes those, and the Fridays of the other symbols."""
    counts = np.bincount(history.calendar.weekdays[history.rows], minlength=7)
    usual = counts[MONDAY:FRIDAY].min()
    has_sundays = counts[SUNDAY] - counts[SATURDAY] > usual / 4
    return "" if 4 * usual >= _ENOUGH and (has_sundays or counts[FRIDAY] < 0.6 * usual) else None


def _stale_stretch(history: _History) -> str | None:
    """A pegged price barely moves before or after it stands still. A filled one does."""
    starts = np.flatnonzero(np.concatenate([[True], history.moves != 0, [True]]))
    for run in np.flatnonzero(np.diff(starts) >= _STALE_ROWS):
        first = starts[run]
        stop = starts[run + 1]
        sides = history.moves[:first][-_STALE_ROWS:], history.moves[stop - 1 :][:_STALE_ROWS]
        if any(len(side) == _STALE_ROWS and np.median(side) > _FLOATING_MOVE for side in sides):
            return f" for {stop - first:,} rows from {history.date(first)}"
    return None


def _is_erratic(history: _History) -> str | None:
    is_erratic = history.calendar.is_daily and len(history.moves) >= _ENOUGH and (history.moves > 0.15).mean() > 0.4
    return "" if is_erratic else None


_ASSET_CHECKS: dict[_Check, str] = {
    _is_a_day_early: (
        "there are Sundays but no Saturdays, or few Fridays, for {}, as when local midnights are stored in UTC and "
        "closes are dated a day early: unless that is the exchange's own week, "
        "run gate-runner data import on the timestamps with --utc-midnights"
    ),
    _stale_stretch: (
        "a price that otherwise moves stands still, as when gaps are filled, and is scored as free of risk: {}: "
        "delete the filled prices, and pass --rules factor"
    ),
    _is_erratic: (
        "{} moves by over 15% on many days, more like a volume or an id than a price: "
        "if it is none, say which column is which with --columns"
    ),
}
