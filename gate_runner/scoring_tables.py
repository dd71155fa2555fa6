"""Scoring a table of groups that is already in memory."""

import pyarrow as pa
import pyarrow.compute as pc

from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.records.groups import CHECKED_FIELDS, group_key, split_group_message
from gate_runner.records.spreading import NOT_PASSED_ON, Spreading
from gate_runner.tables import as_arrow

_GROUPS_A_CHUNK = 2_048
_GROUPS_A_LOOK = 64


def score_table(arena: Arena, groups: object) -> pa.Table:
    table = as_arrow(groups, "groups")
    if "completions" not in table.column_names:
        raise GateRunnerError("groups has no completions column")
    first_rows: dict[object, int] = {}
    spreading = _spreading_of(table)
    parts = []
    for start in range(0, max(1, len(table)), _GROUPS_A_CHUNK):
        chunk = table.slice(start, _GROUPS_A_CHUNK)
        records = chunk.select([name for name in CHECKED_FIELDS if name in chunk.column_names]).to_pylist()
        checked = []
        for row, record in enumerate(records, start + 1):
            try:
                checked.append(arena.read_group(record))
                if (key := group_key(record)) and first_rows.setdefault(key, row) != row:
                    raise GateRunnerError(split_group_message(key, f"row {first_rows[key]}"))
            except GateRunnerError as error:
                raise GateRunnerError(f"groups, row {row}: {error}") from None
        parts.append(arena.score_batch(records, checked).to_table(chunk, spreading))
    return pa.concat_tables(parts)


def _spreading_of(table: pa.Table) -> Spreading:
    spreading = Spreading()
    try:
        sizes = pc.list_value_length(table["completions"]).fill_null(0).to_pylist()
    except pa.ArrowNotImplementedError:  # They are not lists, which checking will say.
        return spreading
    # Numbers, flags and dates are never large.
    others = table.select(
        [
            n
            for n, field in enumerate(table.schema)
            if field.name not in NOT_PASSED_ON and not pa.types.is_primitive(field.type)
        ]
    )
    records = (record for batch in others.to_batches(_GROUPS_A_LOOK) for record in batch.to_pylist())
    for record, rollouts in zip(records, sizes, strict=False):
        spreading.see(record, rollouts)
    return spreading
