"""A strategy's *loadings* are its slopes on the benchmarks, from one regression on all of them."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from gate_runner.backtesting.history import History
from gate_runner.verdicts.evidence import Evidence

LOADINGS = pa.schema(
    {"benchmark": pa.string(), "loading": pa.float64(), "t": pa.float64(), "is_charged_cash": pa.bool_()}
)


def loadings_of(history: History, evidence: Evidence, strategy: int) -> list[dict[str, Any]]:
    """Return a row of `LOADINGS` for each benchmark of the `history`, for one `strategy`."""
    figures = zip(history.benchmarks, evidence.loadings[strategy], evidence.loading_t[strategy], strict=True)
    return [
        {
            "benchmark": benchmark.name,
            "loading": float(loading),
            "t": float(t) if math.isfinite(t) else None,
            "is_charged_cash": bool(abs(benchmark.mean_invested) > 0.5),
        }
        for benchmark, loading, t in figures
    ]


def shown_loadings(loadings: Sequence[dict[str, Any]]) -> list[dict[str, str]]:
    """Return rows of `LOADINGS` as text, each as a figure with its value and its meaning."""
    return [
        {
            "figure": f"Loading on {row['benchmark']}",
            "value": f"{row['loading']:z.2f}",
            "meaning": ("An exact fit" if row["t"] is None else f"t = {row['t']:z.1f}")
            + ("" if row["is_charged_cash"] else "; it is not charged cash"),
        }
        for row in loadings
    ]
