"""Every operator is declared here once, with the formula that computes it on [row, asset] grids.

Here a null is any value that is not finite, which costs no validity mask. Arithmetic keeps such a value not finite;
every other operator tests for it.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, SupportsIndex

import numpy as np

from gate_runner.languages.factor import cell_kernels, rank_kernels, section_kernels, window_kernels
from gate_runner.languages.factor.cell_kernels import CellFormula, guarded

MAX_DAYS = 1_260

# The kinds of series that make sense under an operator: a price, a price's daily growth factor, or any other field.
InputKind = Literal["price", "growth", "other"]


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    # As the brief writes them. `d` is a window, as a literal, and `share` is a literal fraction; `group` is a
    # text field; any other is an expression.
    arguments: str
    axis: Literal["cell", "time", "assets"]
    meaning: str
    # From the inputs to a grid. By cell, an input may be one number; otherwise each is a grid that is null wherever
    # `close` is. Over time, `days` and `rows` follow the inputs, as in `window_kernels`.
    formula: CellFormula
    reach: Callable[[int], int] = lambda days: 0  # How many earlier rows it reads.
    min_days: int = 1
    keeps_nulls: bool = True  # It is null in any cell where an input is.
    suits: tuple[InputKind, ...] = ()  # For the sampler.

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A declared operator goes to another process by name, as its lambdas cannot."""
        return (declared, (self.name,)) if FUNCTIONS.get(self.name) is self else super().__reduce_ex__(protocol)

    @cached_property
    def parameters(self) -> list[str]:
        return self.arguments.split(", ")

    @property
    def usage(self) -> str:
        return f"{self.name}({self.arguments})"


def _by_cell(name: str, arguments: str, meaning: str, formula: CellFormula, *, keeps_nulls: bool = True) -> Operator:
    return Operator(name, arguments, "cell", meaning, formula, keeps_nulls=keeps_nulls)


def _windowed(
    name: str, meaning: str, formula: CellFormula, *suits: InputKind, arguments: str = "x, d", min_days: int = 1
) -> Operator:
    return Operator(name, arguments, "time", meaning, formula, lambda days: days - 1, min_days, suits=suits)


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
        _by_cell("+", "x, y", "sum", operator.add),
        _by_cell("-", "x, y", "difference", operator.sub),
        _by_cell("*", "x, y", "product", operator.mul),
        _by_cell("/", "x, y", "quotient", cell_kernels.divide),
        _by_cell("**", "x, y", "power", cell_kernels.power),
        _by_cell("neg", "x", "negative", operator.neg),
        *(_by_cell(name, "x, y", "comparison", guarded(test)) for name, test in _COMPARISONS.items()),
        _by_cell("and", "x, y", "both", guarded(lambda x, y: (x != 0) & (y != 0))),
        _by_cell("or", "x, y", "either", guarded(lambda x, y: (x != 0) | (y != 0))),
        _by_cell("not", "x", "opposite", guarded(lambda x: x == 0)),
    )
}

FUNCTIONS = {
    function.name: function
    for function in (
        _by_cell("abs", "x", "absolute value", np.abs),
        _by_cell("sign", "x", "-1, 0 or 1", guarded(np.sign)),
        _by_cell("log", "x", "natural logarithm", cell_kernels.log),
        _by_cell("sqrt", "x", "square root", np.sqrt),
        _by_cell("min", "x, y", "the smaller", guarded(np.minimum)),
        _by_cell("max", "x, y", "the larger", guarded(np.maximum)),
        _by_cell("signed_power", "x, p", "sign(x) * abs(x) ** p", cell_kernels.signed_power),
        _by_cell("if_else", "c, x, y", "x where c is not 0, else y", cell_kernels.if_else, keeps_nulls=False),
        _by_cell("fill_null", "x, y", "x, or y where x is null", cell_kernels.fill_null, keeps_nulls=False),
        _by_cell("exp", "x", "e to the power x", cell_kernels.exp),
        _by_cell(
            "clip",
            "x, low, high",
            "min(max(x, low), high)",
            guarded(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
        ),
        Operator(
            "ts_delay",
            "x, d",
            "time",
            "x, d rows ago",
            window_kernels.ts_delay,
            int,
            keeps_nulls=False,
            suits=("other",),
        ),
        Operator(
            "ts_delta",
            "x, d",
            "time",
            "x less its value d rows ago",
            partial(window_kernels.ts_change, as_return=False),
            int,
            suits=("other",),
        ),
        Operator(
            "ts_return",
            "x, d",
            "time",
            "x over its value d rows ago, less 1",
            partial(window_kernels.ts_change, as_return=True),
            int,
            suits=("price",),
        ),
        _windowed("ts_sum", "sum", window_kernels.ts_sum, "other"),
        _windowed("ts_mean", "mean", window_kernels.ts_mean, "other"),
        _windowed("ts_product", "product", window_kernels.ts_product, "growth"),
        _windowed("ts_min", "lowest value", partial(window_kernels.ts_extreme, sign=-1.0, as_age=False), "other"),
        _windowed("ts_max", "highest value", partial(window_kernels.ts_extreme, sign=1.0, as_age=False), "other"),
        _windowed(
            "ts_arg_min",
            "rows since the lowest value",
            partial(window_kernels.ts_extreme, sign=-1.0, as_age=True),
            "price",
        ),
        _windowed(
            "ts_arg_max",
            "rows since the highest value",
            partial(window_kernels.ts_extreme, sign=1.0, as_age=True),
            "price",
        ),
        _windowed(
            "ts_decay_linear",
            "mean with weights 1..d, the newest heaviest",
            window_kernels.ts_decay_linear,
            "other",
        ),
        Operator(
            "ts_ema",
            "x, d",
            "time",
            "exponential mean with span d, over the last 3d rows",
            window_kernels.ts_ema,
            lambda days: 3 * days - 1,
            suits=("other",),
        ),
        _windowed(
            "ts_std_dev", "standard deviation", partial(window_kernels.ts_spread, as_zscore=False), "other", min_days=2
        ),
        _windowed(
            "ts_zscore",
            "(x - mean) / standard deviation",
            partial(window_kernels.ts_spread, as_zscore=True),
            "price",
            "other",
            min_days=2,
        ),
        _windowed("ts_rank", "rank of x in the window, 0 to 1", rank_kernels.ts_rank, "price", "other", min_days=2),
        _windowed(
            "ts_covariance",
            "covariance",
            partial(window_kernels.ts_comovement, as_correlation=False),
            "other",
            arguments="x, y, d",
            min_days=2,
        ),
        _windowed(
            "ts_corr",
            "correlation",
            partial(window_kernels.ts_comovement, as_correlation=True),
            "other",
            arguments="x, y, d",
            min_days=2,
        ),
        _windowed("ts_median", "median", window_kernels.ts_median),
        _windowed("ts_skew", "skewness", window_kernels.ts_skew, min_days=3),
        _windowed("ts_beta", "slope of x on y", window_kernels.ts_beta, arguments="x, y, d", min_days=2),
        Operator("rank", "x", "assets", "rank, 0 to 1", rank_kernels.rank),
        Operator("demean", "x", "assets", "x - mean", partial(section_kernels.centred, as_zscore=False)),
        Operator(
            "zscore", "x", "assets", "(x - mean) / standard deviation", partial(section_kernels.centred, as_zscore=True)
        ),
        Operator("scale", "x", "assets", "x / sum of abs(x)", section_kernels.scale),
        Operator("cs_mean", "x", "assets", "mean, for every asset", section_kernels.cs_mean, keeps_nulls=False),
        Operator("group_demean", "x, group", "assets", "demean within a group", section_kernels.group_demean),
        Operator("group_rank", "x, group", "assets", "rank within a group", rank_kernels.group_rank),
        Operator("cs_median", "x", "assets", "median, for every asset", section_kernels.cs_median, keeps_nulls=False),
        Operator(
            "winsorize",
            "x, share",
            "assets",
            "x, clipped to its quantiles at share and 1 - share",
            section_kernels.winsorize,
        ),
        Operator(
            "neutralize", "x, y", "assets", "residual of x, regressed on y and a constant", section_kernels.neutralize
        ),
        Operator(
            "group_mean",
            "x, group",
            "assets",
            "mean, for every asset of a group",
            section_kernels.group_mean,
            keeps_nulls=False,
        ),
        Operator("group_zscore", "x, group", "assets", "zscore within a group", section_kernels.group_zscore),
    )
}


def declared(name: str) -> Operator:
    """Return the operator of that `name`, for a rule set to list."""
    return FUNCTIONS[name]
