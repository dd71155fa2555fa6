"""Every operator, declared once. The parser, the brief, the sampler and the history that a signal needs follow."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from gate_runner.strategies.factors.calls import NULL, Implementation, delayed, guarded, kernel, plain
from gate_runner.strategies.factors.kernels import cross_sections, quotients, ranks, window_moments, window_sums

MOST_DAYS = 1_260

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
    least_days: int = 1
    keeps_nulls: bool = True  # It is null in any cell where an input is.
    reads_grids: bool = True  # Its inputs must be whole columns, null wherever `close` is.
    suits: tuple[Series, ...] = ()  # For the sampler.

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
    least_days: int = 1,
) -> Operator:
    return Operator(name, arguments, "time", meaning, implementation, lambda days: days - 1, least_days, suits=suits)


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
        Operator("/", "x, y", "cell", "quotient", kernel(quotients.divide)),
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
            kernel(quotients.ts_return),
            int,
            suits=("price",),
        ),
        _windowed("ts_sum", "sum", kernel(window_sums.ts_sum), "other"),
        _windowed("ts_mean", "mean", kernel(window_sums.ts_mean), "other"),
        _windowed("ts_product", "product", kernel(window_sums.ts_product), "growth"),
        _windowed("ts_min", "lowest value", kernel(window_sums.ts_extreme, sign=-1.0, as_age=False), "other"),
        _windowed("ts_max", "highest value", kernel(window_sums.ts_extreme, sign=1.0, as_age=False), "other"),
        _windowed(
            "ts_arg_min", "rows since the lowest value", kernel(window_sums.ts_extreme, sign=-1.0, as_age=True), "price"
        ),
        _windowed(
            "ts_arg_max", "rows since the highest value", kernel(window_sums.ts_extreme, sign=1.0, as_age=True), "price"
        ),
        _windowed(
            "ts_decay_linear",
            "mean with weights 1..d, the newest heaviest",
            kernel(window_sums.ts_decay_linear),
            "other",
        ),
        Operator(
            "ts_ema",
            "x, d",
            "time",
            "exponential mean with span d, over the last 3d rows",
            kernel(window_sums.ts_ema),
            lambda days: 3 * days - 1,
            suits=("other",),
        ),
        _windowed(
            "ts_std_dev", "standard deviation", kernel(window_moments.ts_spread, as_zscore=False), "other", least_days=2
        ),
        _windowed(
            "ts_zscore",
            "(x - mean) / standard deviation",
            kernel(window_moments.ts_spread, as_zscore=True),
            "price",
            "other",
            least_days=2,
        ),
        _windowed("ts_rank", "rank of x in the window, 0 to 1", kernel(ranks.ts_rank), "price", "other", least_days=2),
        _windowed(
            "ts_covariance",
            "covariance",
            kernel(window_moments.ts_comovement, as_correlation=False),
            "other",
            arguments="x, y, d",
            least_days=2,
        ),
        _windowed(
            "ts_corr",
            "correlation",
            kernel(window_moments.ts_comovement, as_correlation=True),
            "other",
            arguments="x, y, d",
            least_days=2,
        ),
        Operator("rank", "x", "assets", "rank, 0 to 1", kernel(ranks.rank)),
        Operator("demean", "x", "assets", "x - mean", kernel(cross_sections.demean)),
        Operator("zscore", "x", "assets", "(x - mean) / standard deviation", kernel(cross_sections.zscore)),
        Operator("scale", "x", "assets", "x / sum of abs(x)", kernel(cross_sections.scale)),
        Operator("cs_mean", "x", "assets", "mean, for every asset", kernel(cross_sections.cs_mean), keeps_nulls=False),
        Operator("group_demean", "x, group", "assets", "demean within a group", kernel(cross_sections.group_demean)),
        Operator("group_rank", "x, group", "assets", "rank within a group", kernel(ranks.group_rank)),
    )
}
