"""Why a strategy failed, whether a score is good, and whether one model beats another. Results are Arrow tables."""

from gate_runner.analysis.comparison import report
from gate_runner.analysis.explanation import explain
from gate_runner.analysis.results import read_results
from gate_runner.analysis.standings import baselines
from gate_runner.analysis.truth import planted_truth
from gate_runner.markets.generated.planted_policy import reference_policy

__all__ = ["baselines", "explain", "planted_truth", "read_results", "reference_policy", "report"]
