"""The few Polars idioms that the engine's plan is made of, each chosen by measurement."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl
from numpy.typing import NDArray

# A *stage* is the expressions of one `with_columns`. It can read the columns of the stages before it.
Stages = list[list[pl.Expr]]
Columns = dict[str, NDArray[Any]]


def lookup(table: NDArray[Any]) -> Callable[[pl.Expr], pl.Expr]:
    """A table as a function from an expression of positions to an expression of values."""
    return pl.lit(pl.Series(table)).gather


def at_least(values: pl.Expr, least: float) -> pl.Expr:
    """As `clip`, which is several times slower."""
    return pl.max_horizontal(values, least)


def in_stages(frame: pl.LazyFrame, stages: Stages) -> pl.LazyFrame:
    """The plan runs as written, so a value that is used twice is a column of an earlier stage."""
    for stage in stages:
        frame = frame.with_columns(stage)
    return frame


def frame_of(columns: Mapping[str, NDArray[Any]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])
