"""Division. Polars divides by a constant by multiplying with its reciprocal, so that 3 / 10 is not 0.3 there."""

import numpy as np

from gate_runner.arrays import Floats, compiled


@compiled
def divide(x: Floats, y: Floats, out: Floats) -> None:
    for row in range(len(x)):
        for asset in range(x.shape[1]):
            quotient = x[row, asset] / y[row, asset]
            out[row, asset] = quotient if abs(y[row, asset]) < np.inf else np.nan


def ts_return(x: Floats, days: int, first_row: int, out: Floats) -> None:
    out[:days] = np.nan
    divide(x[days:], x[:-days], out[days:])
    out[days:] -= 1
