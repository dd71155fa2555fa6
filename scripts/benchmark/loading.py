"""Loading a large panel with every check, beside Polars' own reader on the same file."""

import tempfile
from pathlib import Path

import polars as pl
from workloads import Rows, isolated, long_panel, median_seconds, random_closes

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.cli import app

DATES = 5_000
SYMBOLS = 3_000
ROUNDS = 3
FILES = {"a long CSV file": "long.csv", "a wide CSV file": "wide.csv", "an imported Parquet file": "panel.parquet"}


def _write(folder: Path, symbols: int) -> None:
    closes = random_closes(DATES, symbols)
    panel = long_panel(close=closes)
    panel.write_csv(folder / "long.csv", float_precision=4)
    # `pivot` takes minutes at this size.
    wide = pl.DataFrame(closes, panel["symbol"][:symbols].to_list(), orient="row")
    wide.insert_column(0, panel["date"][::symbols]).write_csv(folder / "wide.csv", float_precision=4)
    app(["data", "import", str(folder / "long.csv"), "--output", str(folder / "panel.parquet")], standalone_mode=False)


def _load(path: Path) -> GateRunnerBenchmark:
    return GateRunnerBenchmark(data_path=path, rules="factor")


def _load_once(path: Path) -> None:
    _load(path)


def _time_beside_polars(path: Path) -> list[float]:
    """Seconds to load, to read, and to hash, which is part of loading and takes one core."""
    read = pl.read_csv if path.suffix == ".csv" else pl.read_parquet
    market = environment_of(_load(path)).dataset.any_market()
    return median_seconds(ROUNDS, lambda: _load(path), lambda: read(path), market.content_hash)


def beside_polars(symbols: int = SYMBOLS) -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        isolated(_write, Path(scratch), symbols)
        for kind, name in FILES.items():
            (took, reader, hashing), _ = isolated(_time_beside_polars, Path(scratch) / name)
            _, peak = isolated(_load_once, Path(scratch) / name)
            yield (
                f"Loading {DATES:,} dates × {symbols:,} symbols from {kind}",
                f"{took:.1f} s; {peak:,.0f} MB",
                f"{took / reader:.1f} × the time of Polars' reader, of which {hashing / reader:.1f} is the data's hash",
            )
