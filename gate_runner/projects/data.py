"""A project keeps its data in two Parquet files: one has the open rows, and the sealed one has all of them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner._runtime.files import replacing, verify_checksum, write_parquet
from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.sheet import AS_TRADED
from gate_runner.markets.panel import Delisting, Jump, Market, ShortRates, sessions_a_year, warm_up_rows
from gate_runner.projects.terms import BENCHMARK as BENCHMARK
from gate_runner.projects.terms import CASH as CASH
from gate_runner.projects.terms import Terms

# Of the whole folder. Every earlier one must still open.
FORMAT_VERSION = 2
# With a space, these are no field's name.
_SPREAD, _BASE_RATE, _QUOTE_RATE = "spread in bp", "base rate", "quote rate"
_DESCRIPTION = b"gate-runner project"
_ATTACHED = "attached "
_BYTES_A_CELL = 1 << 24


@dataclass(frozen=True)
class Label:
    """A label says whose a file is and, for a sealed file, what has been done with it."""

    owner: str
    format: int = FORMAT_VERSION  # That of the release which last read the user's files.
    version: int = 0  # As `Looks.version`.
    edition: int = 0  # As `Looks.edition`.
    # The last date of each look and each sight of sealed dates, by its mark, from every copy of the project.
    uses: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Data:
    market: Market
    # Benchmarks and cash that came from a user's tables: by row, and NaN where not known. Those that only earlier
    # looks used stay.
    series: dict[str, Floats] = field(default_factory=dict)
    is_rescaled: bool = False  # A later download gave some of the rows at another scale.

    def before(self, row: int) -> "Data":
        series = {name: values[:row] for name, values in self.series.items()}
        return replace(self, market=self.market.before(row), series=series)

    def extended_series(self, rows: int, later: Mapping[str, Floats], total: int) -> dict[str, Floats]:
        """Return the first `rows` of each series, and then the `later` ones, up to a `total`. A benchmark that only
        earlier looks used is not known there.
        """
        unknown = np.full(total - rows, np.nan)
        return {name: np.append(values[:rows], later.get(name, unknown)) for name, values in self.series.items()}

    def under(self, terms: Terms) -> "Data":
        """Return the data with what the owner has stated in the `terms`. No file holds that, as looks differ in it."""
        market = replace(self.market, jumps=()) if terms.are_jumps_real else self.market
        if terms.closes is not None:
            market = replace(market, is_as_traded=terms.closes == AS_TRADED)
        elif terms.dataset != USER_DATASET:
            market = replace(market, is_as_traded=True)
        series = {name: values for name, values in self.series.items() if name != CASH or "cash" in terms.tables}
        return replace(self, market=market, series=series)


def without_unused(market: Market) -> Market:
    """Return the `market` with no symbol, field or group that has no value, since any would tell of later rows."""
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
    """Return a `grid` of places among `labels` as places among `new_labels`."""
    places = {label: place for place, label in enumerate(new_labels)}
    numbers = np.array([*(places.get(label, np.nan) for label in labels), np.nan])
    return numbers[np.nan_to_num(grid, nan=-1).astype(np.int64)]


def write_data(data: Data, path: Path, label: Label, attachments: Mapping[str, bytes] | None = None) -> None:
    """Replace the file at `path` with the `data`, its `label` and any `attachments`."""
    with replacing(path) as draft:
        write_parquet(table_of(data, label, attachments), draft)


def table_of(data: Data, label: Label, attachments: Mapping[str, bytes] | None = None) -> pa.Table:
    """Return a row for each date and symbol, with the rest in the metadata. Each attachment has a column."""
    market = data.market
    rows, assets = market.close.shape
    grids = {"close": market.close, _SPREAD: market.spread_bps, **market.columns, **market.features}
    grids |= {} if market.rates is None else {_BASE_RATE: market.rates.base, _QUOTE_RATE: market.rates.quote}
    grids |= {name: values[:, None] for name, values in data.series.items()}
    description = {
        **asdict(label),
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
    for name, content in (attachments or {}).items():
        size = max(_BYTES_A_CELL, len(content) // (rows * assets) + 1)
        pieces = pa.array([content[first : first + size] for first in range(0, len(content), size)], pa.large_binary())
        columns[_ATTACHED + name] = pa.chunked_array([pieces, pa.nulls(rows * assets - len(pieces), pieces.type)])
    return pa.table(columns, metadata={_DESCRIPTION: json.dumps(description)})


def relabelled(path: Path, label: Label) -> pa.Table:
    """Return the table of an intact file, with another `label`."""
    table = pq.read_table(path)
    description = json.loads(table.schema.metadata[_DESCRIPTION]) | asdict(label)
    return table.replace_schema_metadata({_DESCRIPTION: json.dumps(description)})


def is_projects_file(path: Path) -> bool:
    """Return whether a project wrote the file at this `path`."""
    try:
        return _DESCRIPTION in (pq.read_schema(path).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def read_label(path: Path, owner: str) -> Label:
    """Return a file's label. Refuse a file that is damaged, or was not written for this `owner`."""
    if not verify_checksum(path, str(path)):
        raise GateRunnerError(f"{path} is damaged, or is no project's file: restore it from a copy")
    description = {"format": 1} | json.loads((pq.read_schema(path).metadata or {}).get(_DESCRIPTION, "{}"))
    if description.get("owner") != owner:
        raise GateRunnerError(f"{path} is not this project's file: put back the one that was written for it")
    return Label(**{item.name: description[item.name] for item in fields(Label) if item.name in description})


def read_attachments(path: Path) -> dict[str, bytes]:
    """Return the attachments of an intact file, by name."""
    names = [name for name in pq.read_schema(path).names if name.startswith(_ATTACHED)]
    table = pq.read_table(path, columns=names)
    return {name.removeprefix(_ATTACHED): b"".join(table[name].drop_null().to_pylist()) for name in names}


def read_data(path: Path, owner: str) -> Data:
    """Return the data in the file that was written to this `path` for this `owner`."""
    read_label(path, owner)
    return data_of(path)


def data_of(source: Path | pa.BufferReader) -> Data:
    """Return the data in an intact file, or in its bytes."""
    with pq.ParquetFile(source) as file:
        description = json.loads(file.schema_arrow.metadata[_DESCRIPTION])
        table = file.read([name for name in file.schema_arrow.names if not name.startswith(_ATTACHED)])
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
    series = {name: grid(name)[:, 0].copy() for name in table.column_names if name.startswith((BENCHMARK, CASH))}
    return Data(market, series, description["is_rescaled"])
