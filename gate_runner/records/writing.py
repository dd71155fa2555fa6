"""Writing JSONL and Parquet. A file is replaced only once it is whole."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gate_runner.files import replacing
from gate_runner.records.reading import STANDARD_STREAM
from gate_runner.records.seals import seal

# ASCII output survives any reader: it has no raw U+2028, no lone surrogate and nothing that a terminal obeys.
to_json = json.JSONEncoder(default=str, check_circular=False).encode


def write_jsonl(name: str | Path, records: Iterable[Mapping[str, Any]]) -> None:
    with ExitStack() as stack:
        stream = sys.stdout
        if name != STANDARD_STREAM:
            stream = stack.enter_context(stack.enter_context(replacing(name)).open("w", encoding="ascii", newline="\n"))
        for record in records:
            stream.write(to_json(record) + "\n")
        stream.flush()


def write_parquet(name: str | Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables with the same columns."""
    with replacing(name) as draft:
        remaining = iter(tables)
        first = next(remaining)
        with pq.ParquetWriter(draft, first.schema, compression="zstd", write_page_checksum=True) as writer:
            for table in chain([first], remaining):
                writer.write_table(table)
        seal(draft)
