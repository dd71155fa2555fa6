"""Every operator, declared once, with the Polars expression or kernel that computes it.

Inside the plan, a null is any value that is not finite. That costs no validity mask, and a kernel reads a column in
place. Arithmetic keeps such a value not finite; every other operator tests for it.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
import polars as pl

from gate_runner._runtime.plans import frozen
from gate_runner.languages.factor import section_kernels, window_kernels

NULL = pl.lit(np.nan)


class Call(NamedTuple):
    """One use of an operator in a plan. A *row* is a date of the panel, which is `assets` rows of the frame."""

    inputs: Sequence[pl.Expr]
    days: int  # 0 for an operator that has no window.
    assets: int
    first_row: int  # The frame's, in the panel.
    unread_rows: int  # The frame's first rows, which this call can leave out: only longer lookbacks need them.


Implementation = Callable[[Call], pl.Expr]


def plain(formula: Callable[..., pl.Expr]) -> Implementation:
    """A Polars formula that takes care of nulls itself."""
    return lambda call: formula(*call.inputs)


def guarded(formula: Callable[..., pl.Expr]) -> Implementation:
    """A Polars formula that is made null wherever an input is."""

    def implementation(call: Call) -> pl.Expr:
        are_known = [value.is_finite() for value in call.inputs]
        return pl.when(*are_known).then(formula(*call.inputs).cast(pl.Float64)).otherwise(NULL)

    return implementation


def delayed(call: Call) -> pl.Expr:
    return call.inputs[0].shift(call.days * call.assets, fill_value=np.nan)


def kernel(fill: Callable[..., None], **options: object) -> Implementation:
    """`fill(*grids, out)`, or with a window `fill(*grids, days, first_row, out)`."""
    with_options = partial(fill, **options)
    return lambda call: pl.map_batches(list(call.inputs), partial(_run, with_options, call), return_dtype=pl.Float64)


def _run(fill: Callable[..., None], call: Call, columns: Sequence[pl.Series]) -> pl.Series:
    grids = [frozen(column).reshape(-1, call.assets) for column in columns]
    out = np.empty(grids[0].shape)
    unread = call.unread_rows
    out[:unread] = np.nan
    window = (call.days, call.first_row + unread) if call.days else ()
    fill(*(grid[unread:] for grid in grids), *window, out[unread:])
    return pl.Series(out.ravel())


MAX_DAYS = 1_260

# The kinds of series that make sense under an operator: a price, a price's daily growth factor, or any other field.
Series = Literal["price", "growth", "other"]


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    # As the brief writes them. `d` is a window, as a literal; `group` is a text field; any other is an expression.
    arguments: str
    axis: Literal["cell", "time", "assets"]
    meaning: str
    implementation: Implementation
    reach: Callable[[int], int] = lambda days: 0  # How many earlier rows it reads.
    min_days: int = 1
    keeps_nulls: bool = True  # It is null in any cell where an input is.
    reads_grids: bool = True  # Its inputs must be whole columns, null wherever `close` is.
    suits: tuple[Series, ...] = ()  # For the sampler.

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A declared operator goes to another process by name, as its lambdas cannot."""
        return (declared, (self.name,)) if FUNCTIONS.get(self.name) is self else super().__reduce_ex__(protocol)

    @property
    def parameters(self) -> list[str]:
        return self.arguments.split(", ")

    @property
    def usage(self) -> str:
        return f"{self.name}({self.arguments})"


def _by_cell(name: str, arguments: str, meaning: str, formula: Implementation, *, keeps_nulls: bool = True) -> Operator:
    return Operator(name, arguments, "cell", meaning, formula, keeps_nulls=keeps_nulls, reads_grids=False)


def _windowed(
    name: str,
    meaning: str,
    implementation: Implementation,
    *suits: Series,
    arguments: str = "x, d",
    min_days: int = 1,
) -> Operator:
    return Operator(name, arguments, "time", meaning, implementation, lambda days: days - 1, min_days, suits=suits)


def _if_else(condition: pl.Expr, x: pl.Expr, y: pl.Expr) -> pl.Expr:
    return pl.when(~condition.is_finite()).then(NULL).when(condition != 0).then(x).otherwise(y)


_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
COMPARISONS = tuple(_COMPARISONS)

# Written between or before their operands. `neg` is the unary minus.
SIGNS = {
    sign.name: sign
    for sign in (
        _by_cell("+", "x, y", "sum", plain(operator.add)),
        _by_cell("-", "x, y", "difference", plain(operator.sub)),
        _by_cell("*", "x, y", "product", plain(operator.mul)),
        Operator("/", "x, y", "cell", "quotient", kernel(window_kernels.divide)),
        _by_cell("**", "x, y", "power", guarded(operator.pow)),
        _by_cell("neg", "x", "negative", plain(operator.neg)),
        *(_by_cell(name, "x, y", "comparison", guarded(test)) for name, test in _COMPARISONS.items()),
        _by_cell("and", "x, y", "both", guarded(lambda x, y: (x != 0) & (y != 0))),
        _by_cell("or", "x, y", "either", guarded(lambda x, y: (x != 0) | (y != 0))),
        _by_cell("not", "x", "opposite", guarded(lambda x: x == 0)),
    )
}

FUNCTIONS = {
    function.name: function
    for function in (
        _by_cell("abs", "x", "absolute value", plain(pl.Expr.abs)),
        _by_cell("sign", "x", "-1, 0 or 1", guarded(pl.Expr.sign)),
        _by_cell("log", "x", "natural logarithm", plain(pl.Expr.log)),
        _by_cell("sqrt", "x", "square root", plain(pl.Expr.sqrt)),
        _by_cell("min", "x, y", "the smaller", guarded(pl.min_horizontal)),
        _by_cell("max", "x, y", "the larger", guarded(pl.max_horizontal)),
        _by_cell("signed_power", "x, p", "sign(x) * abs(x) ** p", guarded(lambda x, p: x.sign() * x.abs() ** p)),
        _by_cell("if_else", "c, x, y", "x where c is not 0, else y", plain(_if_else), keeps_nulls=False),
        _by_cell(
            "fill_null",
            "x, y",
            "x, or y where x is null",
            plain(lambda x, y: pl.when(x.is_finite()).then(x).otherwise(y)),
            keeps_nulls=False,
        ),
        Operator("ts_delay", "x, d", "time", "x, d rows ago", delayed, int, keeps_nulls=False, suits=("other",)),
        Operator(
            "ts_delta",
            "x, d",
            "time",
            "x less its value d rows ago",
            lambda call: call.inputs[0] - delayed(call),
            int,
            suits=("other",),
        ),
        Operator(
            "ts_return",
            "x, d",
            "time",
            "x over its value d rows ago, less 1",
            kernel(window_kernels.ts_return),
            int,
            suits=("price",),
        ),
        _windowed("ts_sum", "sum", kernel(window_kernels.ts_sum), "other"),
        _windowed("ts_mean", "mean", kernel(window_kernels.ts_mean), "other"),
        _windowed("ts_product", "product", kernel(window_kernels.ts_product), "growth"),
        _windowed("ts_min", "lowest value", kernel(window_kernels.ts_extreme, sign=-1.0, as_age=False), "other"),
        _windowed("ts_max", "highest value", kernel(window_kernels.ts_extreme, sign=1.0, as_age=False), "other"),
        _windowed(
            "ts_arg_min",
            "rows since the lowest value",
            kernel(window_kernels.ts_extreme, sign=-1.0, as_age=True),
            "price",
        ),
        _windowed(
            "ts_arg_max",
            "rows since the highest value",
            kernel(window_kernels.ts_extreme, sign=1.0, as_age=True),
            "price",
        ),
        _windowed(
            "ts_decay_linear",
            "mean with weights 1..d, the newest heaviest",
            kernel(window_kernels.ts_decay_linear),
            "other",
        ),
        Operator(
            "ts_ema",
            "x, d",
            "time",
            "exponential mean with span d, over the last 3d rows",
            kernel(window_kernels.ts_ema),
            lambda days: 3 * days - 1,
            suits=("other",),
        ),
        _windowed(
            "ts_std_dev", "standard deviation", kernel(window_kernels.ts_spread, as_zscore=False), "other", min_days=2
        ),
        _windowed(
            "ts_zscore",
            "(x - mean) / standard deviation",
            kernel(window_kernels.ts_spread, as_zscore=True),
            "price",
            "other",
            min_days=2,
        ),
        _windowed(
            "ts_rank", "rank of x in the window, 0 to 1", kernel(section_kernels.ts_rank), "price", "other", min_days=2
        ),
        _windowed(
            "ts_covariance",
            "covariance",
            kernel(window_kernels.ts_comovement, as_correlation=False),
            "other",
            arguments="x, y, d",
            min_days=2,
        ),
        _windowed(
            "ts_corr",
            "correlation",
            kernel(window_kernels.ts_comovement, as_correlation=True),
            "other",
            arguments="x, y, d",
            min_days=2,
        ),
        Operator("rank", "x", "assets", "rank, 0 to 1", kernel(section_kernels.rank)),
        Operator("demean", "x", "assets", "x - mean", kernel(section_kernels.demean)),
        Operator("zscore", "x", "assets", "(x - mean) / standard deviation", kernel(section_kernels.zscore)),
        Operator("scale", "x", "assets", "x / sum of abs(x)", kernel(section_kernels.scale)),
        Operator("cs_mean", "x", "assets", "mean, for every asset", kernel(section_kernels.cs_mean), keeps_nulls=False),
        Operator("group_demean", "x, group", "assets", "demean within a group", kernel(section_kernels.group_demean)),
        Operator("group_rank", "x, group", "assets", "rank within a group", kernel(section_kernels.group_rank)),
    )
}


def declared(name: str) -> Operator:
    """The operator of that `name`, for a rule set to list."""
    return FUNCTIONS[name]
