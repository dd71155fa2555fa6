"""This package shows why a strategy failed, whether a score is good, and whether one model beats another. Results are
Arrow tables.
"""

from typing import TYPE_CHECKING, Any

from gate_runner.analysis.baseline_sweep import baselines
from gate_runner.analysis.explanation import explain
from gate_runner.analysis.market_files import export_markets
from gate_runner.analysis.market_weights import score_weights
from gate_runner.analysis.reports.build import report
from gate_runner.analysis.results import read_results
from gate_runner.analysis.truth import planted_truth
from gate_runner.datasets.planted_policy import reference_policy

if TYPE_CHECKING:
    from gate_runner.analysis.audits.entry import audit

__all__ = [
    "audit",
    "baselines",
    "explain",
    "export_markets",
    "planted_truth",
    "read_results",
    "reference_policy",
    "report",
    "score_weights",
]


def __getattr__(name: str) -> Any:
    """`audit` is loaded on first use, so that the other analyses start no slower."""
    if name != "audit":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gate_runner.analysis.audits.entry import audit

    return audit
