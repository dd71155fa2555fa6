"""Cutting a job into parts. A part holds whole groups, and its recipe decides its file's name."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from gate_runner.analysis.sweep import Sweep
from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.records.extras import Extras
from gate_runner.scoring_files import Span, Survey, score_to_file

# A few seconds of work: long enough to hide the scheduler, and little to lose with a worker.
COMPLETIONS_A_PART = 32_768


@dataclass(frozen=True)
class Part:
    recipe: str  # Everything that decides the part's rows, but for the arena.
    size: int  # For the progress bar.
    write: Callable[[Arena, Path], None]


def scoring_parts(found: Survey) -> list[Part]:
    @cache
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    columns = [(field.name, str(field.type)) for field in found.extras.table([]).schema]
    columns += [(name, f"by rollout: {flag}") for name, flag in found.extras.spreading.departures()]
    return [
        Part(
            f"{digest(span.source.path)} {span.numbers} {columns}",
            len(span.numbers),
            partial(_score_span, span, found.extras, span.source.path.stat().st_size),
        )
        for span in found.spans(COMPLETIONS_A_PART)
    ]


def sweep_parts(sweep: Sweep) -> list[Part]:
    pieces = sweep.pieces(max(1, COMPLETIONS_A_PART // sweep.strategies))
    return [Part(repr(piece), len(piece.tasks), piece.write) for piece in pieces]


def _score_span(span: Span, extras: Extras, size: int, arena: Arena, output: Path) -> None:
    if not span.source.path.is_file() or span.source.path.stat().st_size != size:
        raise GateRunnerError(f"a worker does not see the same {span.source.path}: use a file system that all share")
    score_to_file(arena, output, [span], extras, advance=lambda groups: None)
