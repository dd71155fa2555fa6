"""This module writes tasks' markets as a folder of plain Parquet panels, for a miner that is not a language model.

`history/` has each market's rows before the cutoff, and `hidden/` the rest. They lie apart so that code which fits on
one folder cannot read the other by accident. The truths are a file of their own, which scoring does not need.
"""

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from more_itertools import chunked

from gate_runner._runtime.files import replacing
from gate_runner._runtime.forks import require_polars
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.ingest.actions import DELISTING
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.dataset import SPLITS, Dataset
from gate_runner.markets.panel import Market
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import Identity, readable_identity
from gate_runner.scoring.record_files import write_parquet

HISTORY = "history"
HIDDEN = "hidden"
TRUTHS = "truths.parquet"
MANIFEST = "markets.json"
_MARKETS_A_BATCH = 16


def export_markets(
    benchmark: GateRunnerBenchmark,
    folder: str | os.PathLike[str],
    split: str = "eval",
    examples: int = 24,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Write tasks' markets to a folder as Parquet panels, with their truths apart.

    Args:
        benchmark: A benchmark in which each task has its own market.
        folder: A new or empty folder, or one from the same export.
        split: "train" or "eval".
        examples: How many tasks' markets to write.
        workers: The size of a local Dask cluster to run on.
        scheduler: The address of a running cluster whose machines all see the folder.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> export_markets(GateRunnerBenchmark(dataset="lab"), "markets", examples=1)
        >>> sorted(os.listdir("markets"))
        ['hidden', 'history', 'markets.json', 'truths.parquet']
    """
    require_polars("export_markets")
    cluster = Workers(workers, scheduler)
    environment = environment_of(benchmark)
    path = Path(folder).absolute()
    as_of_indices = _start_export(environment, path, split, examples)
    truths = []
    with progress("writing", "markets", len(as_of_indices)) as bar:
        batches = chunked(as_of_indices, _MARKETS_A_BATCH)
        for truth in cluster.map(partial(write_markets, path), environment.dataset, batches):
            truths.append(truth)
            bar.update(len(truth))
    if not all((path / HIDDEN / f"{as_of_index}.parquet").exists() for as_of_index in as_of_indices):
        raise GateRunnerError(f"the workers' files are not in {path}: use a file system that all share")
    write_parquet(path / TRUTHS, truths)


def _start_export(environment: Environment, folder: Path, split: str, examples: int) -> list[int]:
    """Prepare a `folder` for the first `examples` tasks of a `split`, and return their `as_of_index`es.

    The folder must be new, empty, or from the same export, so that no markets of two exports are ever mixed.
    """
    dataset = environment.dataset
    if not dataset.has_independent_tasks:
        raise GateRunnerError(
            f"all {dataset.name} tasks share one market: give plant (--plant edges), or a dataset such as lab"
        )
    if dataset.has_files:
        raise GateRunnerError(
            f"{dataset.name} has vendors' files, and no clean panel: use export files or export harbor"
        )
    require_integer("examples", examples, 1)
    as_of_indices = list(dataset.first_cutoffs(require_choice("split", split, SPLITS), examples))
    market, cutoff = dataset.locate(as_of_indices[0])
    manifest = {
        "benchmark": environment.identity,
        "first_weights_date": str(market.dates[cutoff - DECISION_LAG]),
        "first_hidden_date": str(market.dates[cutoff]),
        "as_of_indices": as_of_indices,
    }
    text = json.dumps(manifest, indent=1) + "\n"
    path = folder / MANIFEST
    if folder.is_file():
        raise GateRunnerError(f"{folder} is a file: give a folder")
    if any(folder.glob("[!.]*")) and not (path.is_file() and path.read_bytes() == text.encode()):
        raise GateRunnerError(f"{folder} holds other files or another export: choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
    for part in (HISTORY, HIDDEN):
        (folder / part).mkdir(exist_ok=True)
    return as_of_indices


def write_markets(folder: Path, dataset: Dataset, as_of_indices: Sequence[int]) -> pa.Table:
    """Write one batch of a `dataset`'s markets to a prepared `folder`, each file atomically; return their truths."""
    for as_of_index in as_of_indices:
        market, cutoff = dataset.locate(as_of_index)
        name = f"{as_of_index}.parquet"
        # Where a history misleads, it is not the market's first rows.
        write_parquet(
            folder / HISTORY / name, [long_panel(market.before(cutoff), has_delistings=bool(market.delistings))]
        )
        write_parquet(folder / HIDDEN / name, [long_panel(market, slice(cutoff, cutoff + dataset.horizon))])
    return dataset.truth(as_of_indices)


def long_panel(market: Market, rows: slice = slice(None), *, has_delistings: bool = False) -> pa.Table:
    """Return a `market`'s `rows` as a table that `data_path` reads, with a row for each close or delisting.

    With `has_delistings` there is a column for those, even if the market has none.
    """
    quoted = np.isfinite(market.close[rows])
    days, assets = np.nonzero(quoted)
    rates = {} if market.rates is None else {"base_rate": market.rates.base, "quote_rate": market.rates.quote}
    grids = {"close": market.close, **rates, **market.columns, **market.features, "spread_bps": market.spread_bps}
    values = {name: np.broadcast_to(grid, market.close.shape)[rows][quoted] for name, grid in grids.items()}
    keys = {"date": market.dates[rows][days], "symbol": pl.Series(market.symbols).gather(assets)}
    frame = pl.DataFrame(keys | values, nan_to_null=True)
    frame = frame.with_columns(
        ("G" + pl.col(name).cast(pl.Int64).cast(pl.String)).alias(name) for name in market.groups
    )
    ends = [
        (market.dates[row].item(), market.symbols[asset], value)
        for row, asset, value in market.delistings
        if row in range(len(market.dates))[rows]
    ]
    if has_delistings or market.delistings:
        schema = {"date": pl.Date, "symbol": pl.String, DELISTING: pl.Float64}
        frame = pl.concat([frame, pl.DataFrame(ends, schema, orient="row")], how="diagonal").sort("date", "symbol")
    return frame.to_arrow()


def read_manifest(folder: Path) -> tuple[Identity, list[int]]:
    """Return what the export in a `folder` was made with, and its markets."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        indices = [require_integer("as_of_index", index, 0) for index in manifest["as_of_indices"]]
        identity = manifest["benchmark"]
    except (FileNotFoundError, NotADirectoryError):
        raise GateRunnerError(f"{folder} has no {MANIFEST}: give a folder that export markets wrote") from None
    except (KeyError, TypeError, ValueError):
        raise GateRunnerError(f"{folder / MANIFEST} is damaged: export the markets again") from None
    return readable_identity(identity), indices
