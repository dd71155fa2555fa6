"""A project's data, and the Parquet file that holds it: one for the open rows, and one for all, which is sealed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner._runtime.files import replacing, verify_checksum, write_parquet
from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Delisting, Jump, Market, ShortRates, sessions_a_year, warm_up_rows

BENCHMARK, CASH = "benchmark returns", "cash returns"
# With a space, these are no field's name.
_SPREAD, _BASE_RATE, _QUOTE_RATE = "spread in bp", "base rate", "quote rate"
_DESCRIPTION = b"gate-runner project"


@dataclass(frozen=True, eq=False)
class Data:
    market: Market
    # `BENCHMARK` and `CASH`, where they came from a user's table: by row, and NaN where not known.
    series: dict[str, Floats] = field(default_factory=dict)
    is_rescaled: bool = False  # Some closes are not at the level at which the user's files give them.

    def before(self, row: int) -> "Data":
        series = {name: values[:row] for name, values in self.series.items()}
        return replace(self, market=self.market.before(row), series=series)


def without_unused(market: Market) -> Market:
    """The `market` with no symbol, field or group that it has no value for: any would tell of later rows."""
    kept = np.flatnonzero(~np.isnan(market.close).all(axis=0))
    places = {int(asset): place for place, asset in enumerate(kept)}

    def narrowed(grid: Floats) -> Floats:
        return np.ascontiguousarray(grid[:, kept])

    grids = {name: narrowed(grid) for name, grid in {**market.columns, **market.features}.items()}
    grids = {name: grid for name, grid in grids.items() if not np.isnan(grid).all()}
    labels = {}
    for name in sorted(market.groups & grids.keys()):
        used = np.unique(grids[name][~np.isnan(grids[name])])
        labels[name] = tuple(sorted(market.group_labels[name][int(number)] for number in used))
        grids[name] = renumbered(grids[name], market.group_labels[name], labels[name])
    return Market(
        market.dates,
        tuple(market.symbols[asset] for asset in places),
        narrowed(market.close),
        narrowed(market.spread_bps),
        market.rates and ShortRates(market.rates.base, narrowed(market.rates.quote)),
        warm_up_rows(sessions_a_year(market.dates)),
        columns={name: grids[name] for name in market.columns if name in grids},
        features={name: grids[name] for name in market.features if name in grids},
        groups=frozenset(labels),
        group_labels=labels,
        notes=market.notes,
        jumps=tuple(jump._replace(asset=places[jump.asset]) for jump in market.jumps),
        delistings=tuple(delisting._replace(asset=places[delisting.asset]) for delisting in market.delistings),
        is_as_traded=market.is_as_traded,
    )


def renumbered(grid: Floats, labels: Iterable[str], new_labels: Iterable[str]) -> Floats:
    """A `grid` of places among `labels`, as places among `new_labels`."""
    places = {label: place for place, label in enumerate(new_labels)}
    numbers = np.array([*(places.get(label, np.nan) for label in labels), np.nan])
    return numbers[np.nan_to_num(grid, nan=-1).astype(np.int64)]


def write_data(data: Data, path: Path, owner: str) -> None:
    """A row for each date and symbol, with the rest in the file's metadata. `owner` ties it to one ledger."""
    market = data.market
    rows, assets = market.close.shape
    grids = {"close": market.close, _SPREAD: market.spread_bps, **market.columns, **market.features}
    grids |= {} if market.rates is None else {_BASE_RATE: market.rates.base, _QUOTE_RATE: market.rates.quote}
    grids |= {name: values[:, None] for name, values in data.series.items()}
    description = {
        "owner": owner,
        "rows": rows,
        "symbols": market.symbols,
        "columns": list(market.columns),
        "features": list(market.features),
        "groups": dict(market.group_labels),
        "notes": market.notes,
        "jumps": market.jumps,
        "delistings": market.delistings,
        "is_as_traded": market.is_as_traded,
        "is_rescaled": data.is_rescaled,
    }
    columns = {
        "date": market.dates.repeat(assets),
        "symbol": pa.DictionaryArray.from_arrays(np.tile(np.arange(assets, dtype=np.int32), rows), market.symbols),
        **{name: np.broadcast_to(grid, (rows, assets)).ravel() for name, grid in grids.items()},
    }
    with replacing(path) as draft:
        write_parquet(pa.table(columns, metadata={_DESCRIPTION: json.dumps(description)}), draft)


def require_intact(path: Path, owner: str) -> None:
    """Refuse a file that is damaged, or was not written for this `owner`. Nothing in its rows is interpreted."""
    if not verify_checksum(path, str(path)):
        raise GateRunnerError(f"{path} is damaged, or is no project's file: restore it from a copy")
    if json.loads((pq.read_schema(path).metadata or {}).get(_DESCRIPTION, "{}")).get("owner") != owner:
        raise GateRunnerError(f"{path} is not this project's file: put back the one that was written for it")


def require_rows(path: Path, rows: int) -> None:
    """Refuse an intact file that has fewer dates than `rows`."""
    if json.loads(pq.read_schema(path).metadata[_DESCRIPTION])["rows"] < rows:
        raise GateRunnerError(f"{path} is from before the project's last update: put back the newest copy")


def read_data(path: Path, owner: str) -> Data:
    """What `write_data` wrote to this `path` for this `owner`."""
    require_intact(path, owner)
    table = pq.read_table(path)
    description = json.loads(table.schema.metadata[_DESCRIPTION])
    assets = len(description["symbols"])

    def grid(name: str) -> Floats:
        return np.array(table[name].to_numpy()).reshape(-1, assets)

    dates = table["date"].to_numpy()[::assets].copy()
    has_rates = _BASE_RATE in table.column_names
    market = Market(
        dates,
        tuple(description["symbols"]),
        grid("close"),
        grid(_SPREAD),
        ShortRates(grid(_BASE_RATE)[:, :1].copy(), grid(_QUOTE_RATE)) if has_rates else None,
        warm_up_rows(sessions_a_year(dates)),
        columns={name: grid(name) for name in description["columns"]},
        features={name: grid(name) for name in description["features"]},
        groups=frozenset(description["groups"]),
        group_labels={name: tuple(labels) for name, labels in description["groups"].items()},
        notes=tuple(description["notes"]),
        jumps=tuple(Jump(*jump) for jump in description["jumps"]),
        delistings=tuple(Delisting(*delisting) for delisting in description["delistings"]),
        is_as_traded=description.get("is_as_traded", False),
    )
    series = {name: grid(name)[:, 0].copy() for name in (BENCHMARK, CASH) if name in table.column_names}
    return Data(market, series, description["is_rescaled"])
