"""Scoring files of any size: one pass checks every record, and a second scores them in bounded batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from pathlib import Path

from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.evaluator import Group
from gate_runner.records.extras import Extras
from gate_runner.records.groups import Record, group_key, split_group_message
from gate_runner.records.reading import Source, is_parquet
from gate_runner.records.results import ScoredBatch
from gate_runner.records.spreading import Spreading
from gate_runner.records.writing import write_jsonl, write_parquet

_COMPLETIONS_A_BATCH = 8_192
_CHARACTERS_A_BATCH = 32_000_000

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Span:
    """Some of one file's good records, by their ascending line or row numbers."""

    source: Source
    numbers: Sequence[int]

    def records(self) -> Iterator[Record]:
        return (record for _, record in self.source.whole_records(self.numbers))


@dataclass
class Survey:
    """What the first pass found."""

    sizes: dict[Source, dict[int, int]] = field(default_factory=dict)  # The completions of each good record.
    refused: dict[Source, dict[int, str]] = field(default_factory=dict)
    extras: Extras = field(default_factory=Extras)

    @property
    def groups(self) -> int:
        return sum(map(len, self.sizes.values()))

    def spans(self, completions: float = math.inf) -> Iterator[Span]:
        """The good records, cut between files and after about this many completions."""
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


def survey(arena: Arena, sources: Sequence[Source], *, keep_going: bool, advance: Advance) -> Survey:
    """Check everything before anything is scored: a split group shows only at its second part, and both are refused."""
    found = Survey()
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
                found.sizes[source][number] = len(arena.read_group(record).completions)
                found.extras.spreading.see(record, found.sizes[source][number])
                if not source.parquet:
                    found.extras.see_record(record)
            except GateRunnerError as error:
                if not keep_going:
                    raise GateRunnerError(f"{source.place(number)}: {error}") from None
                found.refused[source][number] = str(error)
    if not found.groups and not found.messages():
        raise GateRunnerError(f"{', '.join(source.name for source in sources)}: there is no group to score")
    return found


def score_to_file(arena: Arena, output: str | Path, spans: Sequence[Span], extras: Extras, advance: Advance) -> None:
    records = (record for span in spans for record in span.records())
    batches = scored_batches(arena, records, extras.spreading, advance)
    if is_parquet(output):
        write_parquet(output, (batch.to_table(extras.table(batch.records), extras.spreading) for batch in batches))
    else:
        write_jsonl(output, (record for batch in batches for record in batch.to_records()))


def scored_batches(
    arena: Arena, records: Iterator[Record], spreading: Spreading, advance: Advance
) -> Iterator[ScoredBatch]:
    while True:
        batch: list[Record] = []
        groups: list[Group] = []
        completions = 0
        characters = 0
        for record in records:
            batch.append(record)
            groups.append(group := arena.read_group(record))
            completions += len(group.completions)
            characters += sum(len(text) for text in group.completions if isinstance(text, str))
            characters += spreading.weight(record, len(group.completions))
            if completions >= _COMPLETIONS_A_BATCH or characters >= _CHARACTERS_A_BATCH:
                break
        if not batch:
            return
        yield arena.score_batch(batch, groups)
        advance(len(batch))
