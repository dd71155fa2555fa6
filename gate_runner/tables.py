"""Taking a table in whichever library the caller keeps it, and writing one."""

from pathlib import Path

import polars as pl
import pyarrow as pa

from gate_runner.errors import GateRunnerError
from gate_runner.forks import require_polars
from gate_runner.records.seals import seal


def write_parquet(table: pa.Table, path: Path) -> None:
    """With a checksum for each page and a seal, so that damage is found when the file is read."""
    import pyarrow.parquet as pq

    pq.write_table(table, path, compression="zstd", write_page_checksum=True)
    seal(path)


def as_arrow(table: object, name: str) -> pa.Table:
    if isinstance(table, pl.LazyFrame):
        require_polars(f"a lazy frame of {name}")
        table = table.collect()
    if isinstance(table, pl.DataFrame):
        return table.to_arrow()
    if not hasattr(table, "__arrow_c_stream__"):
        raise GateRunnerError(f"{name} must be an Arrow table or a Polars or pandas frame, not {type(table).__name__}")
    try:
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise GateRunnerError(f"{name} cannot be read as a table: {error}") from None
