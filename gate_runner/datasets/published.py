"""This module loads publishers' data: tables in the wheel, and pinned files that it downloads, checks and caches."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner._runtime.files import replacing
from gate_runner.errors import GateRunnerError


def bundled_table(name: str) -> pl.DataFrame:
    """Return the table of that `name` in the wheel, checked against its manifest."""
    folder = files("gate_runner.datasets") / "bundled"
    content = (folder / f"{name}.parquet").read_bytes()
    if hashlib.sha256(content).hexdigest() != json.loads((folder / f"{name}.manifest.json").read_bytes())["sha256"]:
        raise GateRunnerError(f"the installed {name}.parquet does not match its manifest: install gate-runner again")
    return pl.read_parquet(content)


HOME = (
    "https://raw.githubusercontent.com/BR-322/gate-runner/274870d57a235355e12338cc3e18d1bd5d682788"
    "/environments/gate_runner/gate_runner_core/data/"
)
_CONNECT_AND_READ_SECONDS = (4, 30)


@dataclass(frozen=True)
class Snapshot:
    name: str
    sha256: str
    tidy: Callable[[pl.DataFrame], pl.DataFrame]

    def load(self) -> pl.DataFrame:
        """Return the tidy table: from `GATE_RUNNER_DATA`, else from the cache, else downloaded."""
        table = self.load_offline()
        return self._download() if table is None else table

    def load_offline(self) -> pl.DataFrame | None:
        if supplied := self.supplied_path():
            return self._checked_table(supplied, str(supplied))
        try:
            return pl.DataFrame(pq.ParquetFile(self.cache_path(), page_checksum_verification=True).read())
        except (OSError, pa.ArrowException):
            return None

    def supplied_path(self) -> Path | None:
        folder = os.environ.get("GATE_RUNNER_DATA")
        return path if folder and (path := Path(folder).expanduser() / self.name).is_file() else None

    def cache_path(self) -> Path:
        from platformdirs import user_cache_path

        folder = Path(os.environ.get("GATE_RUNNER_CACHE") or user_cache_path("gate-runner")).expanduser()
        return folder / f"{self.name.partition('.')[0]}-{self.sha256[:12]}.parquet"

    def _checked_table(self, path: Path, origin: str) -> pl.DataFrame:
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise GateRunnerError(
                f"{origin} is empty, cut or altered ({len(content):,} bytes, not SHA-256 {self.sha256}): get it again"
            )
        return self.tidy(pl.read_csv(content, infer_schema=False))

    def _download(self) -> pl.DataFrame:
        import pooch
        from filelock import FileLock

        url = f"{(os.environ.get('GATE_RUNNER_MIRROR') or HOME).rstrip('/')}/{self.name}"
        cached = self.cache_path()
        try:
            cached.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(cached.with_suffix(".lock")), tempfile.TemporaryDirectory() as scratch:
                # Another process may have finished while this one waited for the lock.
                if (table := self.load_offline()) is not None:
                    return table
                raw = Path(scratch) / self.name
                pooch.HTTPDownloader(progressbar=True, timeout=_CONNECT_AND_READ_SECONDS)(url, str(raw), None)
                table = self._checked_table(raw, f"the download of {url}")
                with replacing(cached) as draft:
                    pq.write_table(table.to_arrow(), draft, write_page_checksum=True)
                return table
        except OSError as error:
            raise GateRunnerError(
                f"cannot download {url} into {cached.parent} ({type(error).__name__}): "
                f"put {self.name} in a folder, and set GATE_RUNNER_DATA to that folder"
            ) from None


def tidy_ecb_series(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the ECB data API's CSV as a long panel. A holiday has no value, and so no row."""
    return rows.select(
        date=pl.col("TIME_PERIOD").str.to_date("%Y-%m-%d"),
        symbol="EUR" + pl.col("CURRENCY"),
        close=pl.col("OBS_VALUE").cast(pl.Float64).fill_nan(None),
    ).drop_nulls()


def _tidy_rates(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(
        "currency",
        pl.col("observation_date", "available_date").str.to_date("%Y-%m-%d"),
        pl.col("rate_percent").cast(pl.Float64),
        "source_name",
    )


ECB_PRICES = Snapshot(
    "ecb_exr_reference_29_2009_2024.csv.gz",
    "2e39da0d83bfbdb6d0575b1e481f2094ea974018b33473785d9349e2d04d7f3f",
    tidy_ecb_series,
)
SHORT_RATES = Snapshot(
    "public_short_rates_2008_2024.csv.gz",
    "b19ec2ce26925be2b5cec048c51e3da20cd55ee4626393c259591405a45a5cfc",
    _tidy_rates,
)
