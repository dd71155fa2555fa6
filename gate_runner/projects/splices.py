"""The market of a joined download is added to a project's here, whose rows stay exactly as looks have used them."""

from dataclasses import replace
from datetime import date

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.actions import ACTION_NAMES
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.sheet import header_key
from gate_runner.markets.panel import Market
from gate_runner.projects.data import renumbered
from gate_runner.projects.joins import changed_past

_PRICES = ("close", "open", "high", "low")
_SPREAD, _CARRY, _DELISTING = "estimated spread", "short rate", "delisting return"
_TOLERANCE = 1e-9
# The downloads were compared already, within their rounding. This catches an action that is now read another way.
_RESCALED_TOLERANCE = 0.02


def spliced(old: Market, new: Market, first_sealed: date, used_until: date, *, is_rescaled: bool) -> Market:
    """Return the `new` market, or refuse one that does not begin with the `old`.

    If a download `is_rescaled`, the result has the old rows, and the later ones go on from their level. A delisting
    that is reported late may enter the rows after `used_until`.
    """
    rows = len(old.dates)
    for day in np.setxor1d(old.dates, new.dates[new.dates <= old.dates[-1]])[:1]:
        raise GateRunnerError(
            f"the data changes the past, as it {'lacks' if day in old.dates else 'adds'} {day}: give the old rows as "
            "they were, or pass --replace all with the whole history"
        )
    places = {symbol: place for place, symbol in enumerate(new.symbols)}
    for asset, symbol in enumerate(old.symbols):
        if symbol not in places and len(priced := np.flatnonzero(~np.isnan(old.close[:, asset]))):
            raise changed_past("close", symbol, old.dates[priced[0]].item(), first_sealed)
    kept = [asset for asset, symbol in enumerate(old.symbols) if symbol in places]
    labels = {name: sorted({*own, *new.group_labels.get(name, ())}) for name, own in old.group_labels.items()}
    past = {}
    for name, grid in _grids(old, labels, used_until).items():
        past[name] = np.full((rows, len(places)), np.nan)
        past[name][:, [places[old.symbols[asset]] for asset in kept]] = grid[:, kept]
    coming = _grids(new, labels, used_until)
    # A symbol that lists later may have features from before it did.
    is_listed = np.logical_or.accumulate(~np.isnan(past["close"]))

    moved = {}
    for name, before in past.items():
        now = coming[name][:rows] if name in coming else np.full(before.shape, np.nan)
        if is_rescaled and name in coming and _follows_scale(name, old):
            moved[name] = _continued(
                name, before, coming[name], is_as_traded=new.is_as_traded, closes=(past["close"], new.close)
            )
            if name != "close":
                continue
            differs = (np.isnan(before) != np.isnan(now)) | (_changes(np.log(before / now)) > _RESCALED_TOLERANCE)
        else:
            differs = ~np.isclose(now, before, _TOLERANCE, 0, equal_nan=True) & (is_listed | (name == "close"))
        for row, asset in np.argwhere(differs)[:1]:
            raise changed_past(name, new.symbols[asset], old.dates[row].item(), first_sealed)
    return replace(
        new,
        close=moved.get("close", new.close),
        spread_bps=np.nan_to_num(moved.get(_SPREAD, new.spread_bps)),
        columns={name: moved.get(name, grid) for name, grid in new.columns.items()},
    )


def _grids(market: Market, labels: dict[str, list[str]], used_until: date) -> dict[str, Floats]:
    """Return all that a `market` has by row and asset, with its groups numbered as in the `labels`."""
    delistings = np.full(market.close.shape, np.nan)
    for row, asset, value in market.delistings:
        delistings[row, asset] = value if market.dates[row].item() <= used_until else np.nan
    grids = {"close": market.close, **market.columns, **market.features, _DELISTING: delistings}
    grids |= {_SPREAD: market.spread_bps} | ({_CARRY: market.rates.differential} if market.rates else {})
    for name in market.groups & labels.keys():
        grids[name] = renumbered(grids[name], market.group_labels[name], labels[name])
    return grids


def _is_payment(name: str) -> bool:
    return header_key(name) in ACTION_NAMES["dividend"]


def _follows_scale(name: str, market: Market) -> bool:
    is_own = name in market.columns and name not in market.groups
    return name in ("close", _SPREAD) or (is_own and (name in (*_PRICES, "volume", UNADJUSTED) or _is_payment(name)))


def _continued(name: str, before: Floats, grid: Floats, *, is_as_traded: bool, closes: tuple[Floats, Floats]) -> Floats:
    """Return the rows from `before`, and then those of the `grid` at their level. `closes` are the old and the new."""
    later = grid[len(before) :]
    if name == "volume":
        later = later * _last_ratio(before, grid)
    elif name in _PRICES or (_is_payment(name) and not is_as_traded):
        later = later * _last_ratio(*closes)
    return np.vstack([before, later])


def _last_ratio(old: Floats, new: Floats) -> Floats:
    """Return each asset's last ratio of an `old` value to the `new` one on that row, or 1 if it has none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.vstack([np.ones(old.shape[1]), old / new[: len(old)]])
    ratio: Floats = _standing(np.where(np.isfinite(ratios) & (ratios > 0), ratios, np.nan))[-1]
    return ratio


def _changes(values: Floats) -> Floats:
    """Return how far each value is from its asset's one before."""
    changes: Floats = np.abs(np.diff(_standing(values), axis=0, prepend=np.nan))
    return changes


def _standing(values: Floats) -> Floats:
    rows = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]))
    return np.take_along_axis(values, rows, axis=0)
