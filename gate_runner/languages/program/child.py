"""This script runs inside the sandbox, where it keeps the rows that it is sent and calls a program's functions.

It is passed as text, perhaps to another interpreter, so it imports only Polars and the standard library. Each message
is a line of JSON, and then Arrow streams of the sizes that the line gives. Each reply is a line of JSON, and then the
bytes of any predicted values, as doubles.
"""

from __future__ import annotations

import ast
import inspect
import io
import json
import linecache
import math
import platform
import random
import sys
import traceback
import types
from array import array
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import polars as pl


class GrowingTable:
    """A table that is added to at a cost that does not grow with its length."""

    def __init__(self) -> None:
        self._parts: list[pl.DataFrame] = []
        self._waiting: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)

    def whole(self) -> pl.DataFrame:
        """Return all the rows, in a few chunks: each is at least twice as long as the next."""
        if self._waiting:
            self._parts.append(pl.concat(self._waiting, rechunk=True))
            self._waiting = []
        while len(self._parts) > 1 and self._parts[-2].height < 2 * self._parts[-1].height:
            self._parts[-2:] = [pl.concat(self._parts[-2:], rechunk=True)]
        return pl.concat(self._parts, rechunk=False).clone()


class Past(Mapping[str, pl.DataFrame]):
    """A program's view of the past, whose frames are made only when it asks for them."""

    def __init__(self, **makers: Callable[[], pl.DataFrame]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self._makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


class LoadedProgram:
    """A program, with the rows that it has been sent and its latest model."""

    def __init__(self) -> None:
        self.panel, self.targets = GrowingTable(), GrowingTable()
        self.today = pl.DataFrame()
        self.files: dict[str, GrowingTable] = {}  # In place of the panel, where a task has raw files.
        self.module = types.ModuleType("program")
        self.parameters: dict[str, Any] = {}
        self.model: Any = None
        self.symbols: list[str] = []  # A prediction for the same ones as the last does not name them again.

    def load(self, source: str, file_name: str, parameters: dict[str, Any]) -> dict[str, Any]:
        """Run the program's text. Return whether it fits a model, and the versions of what it imports."""
        # Unseeded models would give other signals each time.
        random.seed(0)
        if find_spec("numpy"):
            import_module("numpy.random").seed(0)
        linecache.cache[file_name] = (len(source), None, source.splitlines(True), file_name)
        sys.modules[self.module.__name__] = self.module
        exec(compile(source, file_name, "exec", dont_inherit=True), vars(self.module))
        if not callable(getattr(self.module, "predict", None)):
            raise TypeError("the program must define predict(past, model)")
        self.parameters = self.model = parameters
        return {"fits": callable(getattr(self.module, "fit", None)), "libraries": _versions(source)}

    def take(self, rows: pl.DataFrame, todays: int) -> None:
        """Add new `rows`, of which the last `todays` are those of the last date."""
        if rows.height:
            self.today = rows.slice(rows.height - todays)
        self.panel.add(rows)

    def take_files(self, names: list[str], frames: list[pl.DataFrame]) -> None:
        """Add new rows to the files with these `names`."""
        for name, rows in zip(names, frames):  # noqa: B905
            self.files.setdefault(name, GrowingTable()).add(rows)

    def past(self) -> Past:
        if self.files:
            return Past(**{name: table.whole for name, table in sorted(self.files.items())})
        return Past(panel=self.panel.whole, today=self.today.clone)

    def past_with(self, targets: pl.DataFrame) -> Past:
        """Return the past for `fit`, given the `targets` that have become known since the last one."""
        self.targets.add(targets)
        panel, known = self.panel.whole(), self.targets.whole()["target"]
        panel = panel.with_columns(known.extend_constant(None, panel.height - len(known)))
        return Past(panel=panel.clone, today=lambda: panel.tail(self.today.height))

    def fit(self, past: Past) -> dict[str, Any]:
        self.model = None
        if not (self.parameters or self.files):
            try:
                inspect.signature(self.module.fit).bind(past)
            except TypeError as error:
                raise TypeError(
                    f'fit cannot be called ({error}): give its "parameters" in a strategy\'s JSON file'
                ) from None
        self.model = self.module.fit(past, **self.parameters)
        return {}

    def predict(self) -> tuple[dict[str, Any], bytes]:
        signal = self.module.predict(self.past(), self.model)
        if isinstance(signal, dict):
            symbols, values = list(signal), list(signal.values())
        elif {"symbol", "value"} <= set(getattr(signal, "columns", ())):
            symbols, values = list(signal["symbol"]), list(signal["value"])
        elif hasattr(signal, "items") and not hasattr(signal, "columns"):
            pairs = list(signal.items())
            symbols, values = [symbol for symbol, _ in pairs], [value for _, value in pairs]
        else:
            raise TypeError(
                "predict must return a dict of values by symbol, or a frame of symbol and value, "
                f"not {type(signal).__name__}"
            )
        try:
            numbers = array("d", values)
        except TypeError:
            numbers = array("d", [math.nan if value is None else float(value) for value in values])
        last, self.symbols = self.symbols, list(map(str, symbols))
        return {} if self.symbols == last else {"symbols": self.symbols}, numbers.tobytes()


def _versions(source: str) -> dict[str, str]:
    names = {"polars"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module.partition(".")[0])
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names - sys.stdlib_module_names}
    return {"python": platform.python_version()} | {name: str(found[name]) for name in sorted(found) if found[name]}


def _traceback(error: BaseException) -> str:
    """Return the traceback from the program's first frame on."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def main(receive: Callable[[], bytes | None], send: Callable[[bytes], None]) -> None:
    program = LoadedProgram()
    while (message := receive()) is not None:
        stream = io.BytesIO(message)
        request = json.loads(stream.readline())
        frames = [pl.read_ipc_stream(stream.read(size)) for size in request["sizes"]]
        if "tables" in request:
            program.take_files(request["tables"], frames)
        elif frames:
            program.take(frames[0], request["todays"])
        reply: dict[str, Any] = {}
        values = b""
        try:
            if request["step"] == "load":
                reply = program.load(**request["program"])
            elif request["step"] == "fit":
                reply = program.fit(program.past() if program.files else program.past_with(frames[1]))
            elif request["step"] == "predict":
                reply, values = program.predict()
        except (Exception, SystemExit) as error:
            reply = {"error": _traceback(error)}
        send(json.dumps(reply).encode() + b"\n" + values)
