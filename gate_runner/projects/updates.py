"""Newer dates, joined to a project's market. Dates that it has already must be as it has them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.checks import Inspection
from gate_runner.ingest.jumps import Settled, find_jumps
from gate_runner.markets.panel import Delisting, Jump, Market, ShortRates, market_from_panel
from gate_runner.projects.data import Data, renumbered

_PRICES = ("close", "open", "high", "low")
_SPREAD_SOURCES = ("close", "high", "low", "volume", "spread_bps")
# Vendors' prices have single precision.
_TOLERANCE = 1e-5
_WAY_OUT = "give the old rows as they were, or only the last few of them"


def appended(old: Data, new: Market, open_rows: int, spread_bps: float | None, are_jumps_real: bool) -> Data:
    """The market of `old`, followed by the later dates of `new`. Its `series` are left as they are.

    A change to the first `open_rows` is named; one to the others is not. `spread_bps` is any flat spread.
    """
    join = _Join(old.market, new, open_rows, old.is_rescaled or UNADJUSTED in new.columns)
    market = join.market()
    rows = len(old.market.dates)
    spreads = _spreads(market) if spread_bps is None else np.full(market.close.shape, spread_bps)
    spreads[:rows] = np.nan_to_num(join.widened(old.market, old.market.spread_bps))
    jumps = (*market.jumps, *(() if are_jumps_real else join.jumps_at_seam(market)))
    is_rescaled = join.is_rescaled or not np.allclose(join.price_scales, 1, _TOLERANCE)
    return Data(replace(market, spread_bps=spreads, jumps=tuple(sorted(jumps))), old.series, is_rescaled)


@dataclass(frozen=True, eq=False)
class _Join:
    old: Market
    new: Market
    open_rows: int
    is_rescaled: bool

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(sorted({*self.old.symbols, *self.new.symbols}))

    @cached_property
    def shared(self) -> tuple[slice, slice]:
        """The rows of the old and of the new that are for the same dates."""
        old, new = self.old.dates, self.new.dates
        first = max(old[0], new[0])
        rows = slice(int(old.searchsorted(first)), len(old))
        new_rows = slice(int(new.searchsorted(first)), int(new.searchsorted(old[-1], "right")))
        if new_rows.stop == len(new):
            raise GateRunnerError(f"the data has no date after {old[-1]}, which is the project's last")
        for day in np.setxor1d(old[rows], new[new_rows])[:1]:
            raise GateRunnerError(
                f"the data changes the past, as it {'lacks' if day in old else 'adds'} {day}: {_WAY_OUT}"
            )
        return rows, new_rows

    @property
    def later(self) -> slice:
        return slice(self.shared[1].stop, None)

    def places(self, market: Market) -> Integers:
        places = {symbol: place for place, symbol in enumerate(self.symbols)}
        return np.array([places[symbol] for symbol in market.symbols])

    def widened(self, market: Market, grid: Floats) -> Floats:
        wide = np.full((len(grid), len(self.symbols)), np.nan)
        wide[:, self.places(market)] = grid
        return wide

    @cached_property
    def price_scales(self) -> Floats:
        """By asset. A vendor rescales all of a symbol's past at each dividend, which changes no return."""
        old, new = self.widened(self.old, self.old.close), self.widened(self.new, self.new.close)
        is_unlinked = np.isnan(old[self.shared[0]]).all(axis=0) & ~np.isnan(old).all(axis=0)
        if self.is_rescaled and (is_unlinked & ~np.isnan(new[self.later]).all(axis=0)).any():
            raise GateRunnerError(
                "closes are adjusted for splits or dividends, so the new ones can be joined only through old ones: "
                f"give each symbol's rows from before {self.old.dates[-1]} too"
            )
        return self._scales(old, new)

    def _scales(self, old: Floats, new: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = old[self.shared[0]] / new[self.shared[1]]
        is_known = np.isfinite(ratios) & (ratios > 0)
        # One value alone cannot tell a new scale from a new number.
        has_scale = is_known.sum(axis=0) >= (1 if self.is_rescaled else 2)
        scales = np.ones(len(self.symbols))
        scales[has_scale] = np.nanmedian(np.where(is_known, ratios, np.nan)[:, has_scale], axis=0)
        return scales

    def market(self) -> Market:
        """With the old spreads and no others."""
        old, new = self.old, self.new
        labels = {
            name: tuple(sorted({*own, *new.group_labels.get(name, ())})) for name, own in old.group_labels.items()
        }
        old_grids = {"close": old.close, **old.columns, **old.features}
        new_grids = {"close": new.close, UNADJUSTED: new.close, **new.columns, **new.features}
        grids = {}
        for name, past in old_grids.items():
            if name not in new_grids and not np.isnan(past[[self.open_rows - 1]]).all():
                raise GateRunnerError(f"the project has the field {name}, and the data has none: give all its fields")
            coming = new_grids.get(name, np.full(new.close.shape, np.nan))
            if name in new_grids and (name in labels) != (name in new.groups):
                raise GateRunnerError(
                    f"the field {name} holds {'text' if name in labels else 'numbers'} in the project"
                )
            if name in labels:
                past = renumbered(past, old.group_labels[name], labels[name])
                coming = renumbered(coming, new.group_labels.get(name, ()), labels[name])
            grids[name] = self._joined(name, self.widened(old, past), self.widened(new, coming))
        return replace(
            old,
            dates=np.append(old.dates, new.dates[self.later]),
            symbols=self.symbols,
            close=grids["close"],
            rates=self._rates(),
            columns={name: grids[name] for name in old.columns},
            features={name: grids[name] for name in old.features},
            group_labels=labels,
            jumps=self._jumps(),
            delistings=self._delistings(),
        )

    def _joined(self, name: str, old: Floats, new: Floats) -> Floats:
        if name in _PRICES or name in ("volume", UNADJUSTED):
            new = new * (self.price_scales if name in _PRICES else self._scales(old, new))
        rows, new_rows = self.shared
        for row, asset in np.argwhere(~np.isclose(new[new_rows], old[rows], _TOLERANCE, 0, equal_nan=True))[:1]:
            cell = f"the {name} of {quoted(self.symbols[asset])} on {self.old.dates[rows][row]}"
            place = cell if rows.start + row < self.open_rows else "a sealed row"
            raise GateRunnerError(f"the data changes the past, in {place}: {_WAY_OUT}")
        return np.vstack([old, new[self.later]])

    def _rates(self) -> ShortRates | None:
        old, new = self.old.rates, self.new.rates
        if old is None or new is None:
            if old is not new:
                raise GateRunnerError("either the project or the data has short rates, and the other has none")
            return None
        base = self._joined("base rate", old.base, new.base)
        past, coming = self.widened(self.old, old.quote), self.widened(self.new, new.quote)
        quote = np.vstack([past, coming[self.later]])
        return ShortRates(base, np.where(np.isnan(quote), base, quote))

    @property
    def _shift(self) -> int:
        """From a row of the new to that of the joined."""
        return len(self.old.dates) - int(self.shared[1].stop)

    def _jumps(self) -> tuple[Jump, ...]:
        old, new = self.places(self.old).tolist(), self.places(self.new).tolist()
        later = [jump for jump in self.new.jumps if jump.row >= self.later.start]
        return (
            *(jump._replace(asset=old[jump.asset]) for jump in self.old.jumps),
            *(jump._replace(row=jump.row + self._shift, asset=new[jump.asset]) for jump in later),
        )

    def jumps_at_seam(self, joined: Market) -> list[Jump]:
        """Those into a symbol's first close in the new data, which that alone cannot show."""
        firsts = (~np.isnan(self.new.close)).argmax(axis=0) + self._shift
        seam = set(zip(firsts.tolist(), self.places(self.new).tolist(), strict=True))
        jumps = find_jumps(joined, Inspection(joined).screen, Settled())[0]
        return [jump for jump in jumps if jump.row >= len(self.old.dates) and (jump.row, jump.asset) in seam]

    def _delistings(self) -> tuple[Delisting, ...]:
        """One that is reported late is earned on the first new date."""
        old, new = self.places(self.old).tolist(), self.places(self.new).tolist()
        by_asset = {
            new[asset]: Delisting(max(row + self._shift, len(self.old.dates)), new[asset], value)
            for row, asset, value in self.new.delistings
        }
        by_asset |= {old[asset]: Delisting(row, old[asset], value) for row, asset, value in self.old.delistings}
        return tuple(sorted(by_asset.values()))


def _spreads(market: Market) -> Floats:
    """A spread may rest on a year of volumes, which the new data need not have."""
    rows, assets = market.close.shape
    grids = {"close": market.close, **market.columns}
    keys = {
        "date": market.dates.repeat(assets),
        "symbol": pl.Series(market.symbols).gather(np.arange(rows * assets) % assets),
    }
    panel = pl.DataFrame(keys | {name: grids[name].ravel() for name in _SPREAD_SOURCES if name in grids})
    return market_from_panel(panel).with_uncapped_spreads().spread_bps
