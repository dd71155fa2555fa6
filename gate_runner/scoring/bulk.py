"""This module scores many groups, from a table or from files of any size, which it checks whole before it scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gate_runner._runtime.files import as_arrow
from gate_runner.errors import GateRunnerError
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.evaluator import Group
from gate_runner.scoring.passthrough import NOT_PASSED_ON, Extras, Passthrough
from gate_runner.scoring.record_files import Source, is_parquet, write_jsonl, write_parquet
from gate_runner.scoring.records import CHECKED_FIELDS, Record, group_key, split_group_message
from gate_runner.scoring.results import ScoredBatch

_COMPLETIONS_A_BATCH = 8_192
_CHARACTERS_A_BATCH = 32_000_000

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Span:
    """A span is some of one file's good records, by their ascending line or row numbers."""

    source: Source
    numbers: Sequence[int]


@dataclass
class InputCheck:
    """This holds what the first pass over the input found."""

    sizes: dict[Source, dict[int, int]] = field(default_factory=dict)  # The completions of each good record.
    refused: dict[Source, dict[int, str]] = field(default_factory=dict)
    extras: Extras = field(default_factory=Extras)

    @property
    def groups(self) -> int:
        return sum(map(len, self.sizes.values()))

    def spans(self, completions: float = math.inf) -> Iterator[Span]:
        """Yield the good records, cut between files and after about this many completions."""
        for source, sizes in self.sizes.items():
            totals = accumulate(sizes.values(), initial=0)
            for _, members in groupby(zip(sizes, totals, strict=False), key=lambda member: member[1] // completions):
                yield Span(source, [number for number, _ in members])

    def messages(self) -> list[str]:
        return [
            f"{source.place(number)}: {cause}"
            for source, causes in self.refused.items()
            for number, cause in sorted(causes.items())
        ]


def check_input(
    environment: Environment, sources: Sequence[Source], *, keep_going: bool, advance: Advance
) -> InputCheck:
    """Check everything before anything is scored: a split group shows only at its second part, and both are refused."""
    found = InputCheck()
    first_places: dict[object, tuple[Source, int]] = {}
    if len({source.path.resolve() for source in sources}) < len(sources):
        raise GateRunnerError("the same input is given twice")
    for source in sources:
        found.sizes[source] = {}
        found.refused[source] = {}
        if source.parquet:
            found.extras.see_schema(source.schema())
        for number, record in source.records():
            advance(1)
            try:
                if isinstance(record, GateRunnerError):
                    raise record
                if (key := group_key(record)) and first_places.setdefault(key, (source, number)) != (source, number):
                    first_source, first = first_places[key]
                    found.sizes[first_source].pop(first, None)
                    found.refused[first_source].setdefault(first, split_group_message(key, source.place(number)))
                    raise GateRunnerError(split_group_message(key, first_source.place(first)))
                found.sizes[source][number] = len(environment.read_group(record).completions)
                found.extras.passthrough.see(record, found.sizes[source][number])
                if not source.parquet:
                    found.extras.see_record(record)
            except GateRunnerError as error:
                if not keep_going:
                    raise GateRunnerError(f"{source.place(number)}: {error}") from None
                found.refused[source][number] = str(error)
    if not found.groups and not found.messages():
        raise GateRunnerError(f"{', '.join(source.name for source in sources)}: there is no group to score")
    return found


def score_to_file(
    environment: Environment, output: str | Path, spans: Sequence[Span], extras: Extras, advance: Advance
) -> None:
    records = (record for span in spans for _, record in span.source.whole_records(span.numbers))
    batches = scored_batches(environment, records, extras.passthrough, advance)
    if is_parquet(output):
        write_parquet(output, (batch.to_table(extras.table(batch.records), extras.passthrough) for batch in batches))
    else:
        write_jsonl(output, (record for batch in batches for record in batch.to_records()))


def scored_batches(
    environment: Environment, records: Iterator[Record], passthrough: Passthrough, advance: Advance
) -> Iterator[ScoredBatch]:
    while True:
        batch: list[Record] = []
        groups: list[Group] = []
        completions = 0
        characters = 0
        for record in records:
            batch.append(record)
            groups.append(group := environment.read_group(record))
            completions += len(group.completions)
            characters += sum(len(text) for text in group.completions if isinstance(text, str))
            characters += passthrough.weight(record, len(group.completions))
            if completions >= _COMPLETIONS_A_BATCH or characters >= _CHARACTERS_A_BATCH:
                break
        if not batch:
            return
        yield environment.score_batch(batch, groups)
        advance(len(batch))


_GROUPS_A_CHUNK = 2_048
_GROUPS_A_LOOK = 64


def score_table(environment: Environment, groups: object) -> pa.Table:
    table = as_arrow(groups, "groups")
    if "completions" not in table.column_names:
        raise GateRunnerError("groups has no completions column")
    first_rows: dict[object, int] = {}
    passthrough = _passthrough_of(table)
    parts = []
    for start in range(0, max(1, len(table)), _GROUPS_A_CHUNK):
        chunk = table.slice(start, _GROUPS_A_CHUNK)
        records = chunk.select([name for name in CHECKED_FIELDS if name in chunk.column_names]).to_pylist()
        checked = []
        for row, record in enumerate(records, start + 1):
            try:
                checked.append(environment.read_group(record))
                if (key := group_key(record)) and first_rows.setdefault(key, row) != row:
                    raise GateRunnerError(split_group_message(key, f"row {first_rows[key]}"))
            except GateRunnerError as error:
                raise GateRunnerError(f"groups, row {row}: {error}") from None
        parts.append(environment.score_batch(records, checked).to_table(chunk, passthrough))
    return pa.concat_tables(parts)


def _passthrough_of(table: pa.Table) -> Passthrough:
    passthrough = Passthrough()
    try:
        sizes = pc.list_value_length(table["completions"]).fill_null(0).to_pylist()
    except pa.ArrowNotImplementedError:  # They are not lists, which checking will say.
        return passthrough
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
        passthrough.see(record, rollouts)
    return passthrough
