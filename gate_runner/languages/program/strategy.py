"""A strategy whose signal comes from a program is read from JSON here."""

import json
import keyword
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.base import Written
from gate_runner.languages.factor.parser import Part, Vocabulary, field, parse_signal
from gate_runner.languages.factor.strategy import Strategy, read_strategy
from gate_runner.languages.strict_json import StrictModel, model_fault, shortened

MAX_SOURCE_BYTES = 100_000
MAX_COLUMNS = 200
_MAX_PARAMETER_CHARACTERS = 100_000
_MAX_DAYS = 10_000
# With a space, this is the name of no field of a market.
PROGRAM_SIGNAL = "the program"
_RESERVED = ("date", "symbol", "target")


class ProgramKeys(StrictModel):
    """These keys of a strategy stand where `signal` does."""

    source: str = Field(min_length=1)
    columns: dict[str, str] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    horizon: int = Field(default=21, ge=1, le=_MAX_DAYS)
    train_days: int = Field(default=504, ge=1, le=_MAX_DAYS)
    refit_days: int = Field(default=252, ge=1, le=_MAX_DAYS)
    # The file that the source was read from, for tracebacks and lists.
    file_name: str = Field(default="program.py", max_length=255)
    # A project's tools set this. Such a program never runs outside a sandbox, and a blind one never sees a real name.
    agent: Literal["sighted", "blind"] | None = None


@dataclass(frozen=True)
class Program:
    """A valid program has its `keys`, and a parsed formula for each of its `columns`."""

    keys: ProgramKeys
    columns: dict[str, Part]

    @property
    def is_blind(self) -> bool:
        return self.keys.agent == "blind"

    @property
    def identity(self) -> str:
        """Return text that a repeat shares. The file's name, line endings and formulas' spelling do not count."""
        own = self.keys.model_dump(exclude={"file_name", "agent"})
        own["source"] = "\n".join(self.keys.source.rstrip().splitlines())
        own["columns"] = [[name, part.text] for name, part in self.columns.items()]
        return json.dumps([own, self.is_blind], sort_keys=True)


@dataclass(frozen=True, kw_only=True)
class ProgramStrategy(Strategy):
    """This strategy trades what its `program` predicts, which reaches the engine as the field `PROGRAM_SIGNAL`."""

    program: Program


def is_program(written: object) -> bool:
    """Return whether a `written` strategy has a program in place of a signal."""
    return isinstance(written, dict) and ("source" in written or "program" in written)


def with_source(written: Written, folder: Path) -> Written:
    """Return a strategy with the text of its `program`, which is a path from this `folder`, as its `source`."""
    if "program" not in written:
        return written
    if "source" in written or not isinstance(written["program"], str | Path):
        raise GateRunnerError("give either program, which is a file's path, or source, which is its text")
    path = folder / written["program"]
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise GateRunnerError(f"cannot read the program {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise GateRunnerError(f"the program {path} is not UTF-8 text: save it as that") from None
    return {"source": source, "file_name": path.name} | {key: written[key] for key in written if key != "program"}


def read_program_strategy(written: Written, vocabulary: Vocabulary) -> ProgramStrategy | str:
    """Return the strategy that is `written`, or a short error that names why it is invalid. No code is run."""
    if "program" in written:
        return "give the program's text as source, since no file is read here"
    if "signal" in written:
        return "give a signal or a program, not both"
    own: dict[str, Any] = {key: written[key] for key in written if key in ProgramKeys.model_fields}
    if fault := model_fault(own, ProgramKeys):
        return fault
    keys = ProgramKeys.model_validate(own)
    if len(keys.source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        return f"the program is longer than {MAX_SOURCE_BYTES // 1_000} kB"
    if len(json.dumps(keys.parameters)) > _MAX_PARAMETER_CHARACTERS:
        return f"the parameters are longer than {_MAX_PARAMETER_CHARACTERS:,} characters"
    columns = {}
    for name, formula in keys.columns.items():
        if name in (*_RESERVED, *vocabulary.fields, *vocabulary.groups):
            return shortened(f"the column {quoted(name)} has the name of one that the panel has already")
        if not name.isidentifier() or keyword.iskeyword(name):
            return shortened(f"a column's name must be one word, such as momentum, not {quoted(name)}")
        if isinstance(parsed := parse_signal(formula, vocabulary), str):
            return shortened(f"the column {name}, {parsed}")
        columns[name] = parsed.root
    rest = read_strategy({key: written[key] for key in written if key not in own} | {"signal": "returns"}, vocabulary)
    if isinstance(rest, str):
        return rest
    return ProgramStrategy(**vars(replace(rest, signal=field(PROGRAM_SIGNAL))), program=Program(keys, columns))
