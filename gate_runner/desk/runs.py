"""A *run* is what a program did in the hidden sessions. Results keep it, so that `explain` need run no code."""

import base64
import zlib
from typing import Self

import numpy as np
from pydantic import ValidationError

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.errors import GateRunnerError
from gate_runner.languages.strict_json import StrictModel


class HiddenRun(StrictModel):
    libraries: dict[str, str]  # Their versions, by name.
    failure: str  # Why the program stopped before the end, if it did.
    signal: str  # By [decision, asset]: little-endian float32, compressed with zlib, in base 64.

    @classmethod
    def of(cls, signal: Floats, libraries: dict[str, str], failure: str) -> Self:
        """Return the run in which a program gave this `signal`, by [decision, asset]."""
        with np.errstate(over="ignore"):
            packed = zlib.compress(signal.astype("<f4").tobytes(), 1)
        return cls(libraries=libraries, failure=failure, signal=base64.b64encode(packed).decode())

    @classmethod
    def read(cls, text: object) -> Self:
        """Return the run that a result holds as `text`."""
        try:
            return cls.model_validate_json(text if isinstance(text, str) else "")
        except ValidationError:
            raise GateRunnerError("the result does not hold its program's run: score its completion again") from None

    def grid(self, rows: Integers, shape: tuple[int, int]) -> Floats:
        """Return the signal as a grid of this `shape`, given the `rows` of the decisions."""
        grid = np.full(shape, np.nan)
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self.signal), 4 * grid.size + 1)
            grid[rows] = np.frombuffer(content, "<f4").reshape(len(rows), shape[1])
        except (ValueError, zlib.error):
            raise GateRunnerError("the result's run does not fit its program: score its completion again") from None
        return np.where(np.isfinite(grid), grid, np.nan)
