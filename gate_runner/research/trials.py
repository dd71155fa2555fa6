"""What the two tools measure. Each signal or strategy is one *trial*, and gets its figures or its error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gate_runner.arrays import Floats, compiled
from gate_runner.grading.sharpe import shape_of
from gate_runner.plans import collect_deep_plan
from gate_runner.strategies.factors.backtest import Backtest
from gate_runner.strategies.factors.operators import FUNCTIONS
from gate_runner.strategies.factors.parser import Vocabulary, parse_signal
from gate_runner.strategies.factors.parts import Part, applied
from gate_runner.strategies.factors.strategy import Strategy, read_strategy
from gate_runner.strategies.strict_json import read_object, shortened
from gate_runner.workers import in_parallel

PERSISTENCE_ROWS = 5
_FIFTHS = 5

Figures = dict[str, Any]
Trial = TypeVar("Trial")


@dataclass(frozen=True)
class Period:
    """The rows that one call of a tool looks at."""

    backtest: Backtest
    vocabulary: Vocabulary
    periods_per_year: int

    @property
    def standard_error(self) -> float:
        """Of a yearly Sharpe ratio near 0."""
        return round(math.sqrt(self.periods_per_year / (self.backtest.stop - self.backtest.start)), 2)

    def study(self, signals: Sequence[object]) -> list[Figures]:
        return _in_place([self._ranked(signal) for signal in signals], self._study)

    def run(self, strategies: Sequence[object]) -> list[Figures]:
        return _in_place([self._strategy(written) for written in strategies], self._run)

    def _ranked(self, text: object) -> Part | str:
        signal = parse_signal(text, self.vocabulary) if isinstance(text, str) else "a signal must be text"
        return shortened(signal) if isinstance(signal, str) else applied(FUNCTIONS["rank"], signal.root)

    def _strategy(self, written: object) -> Strategy | str:
        if isinstance(written, str) and isinstance(written := read_object(written), str):
            return written.replace("completion", "strategy")
        if not isinstance(written, dict):
            return "a strategy must be a JSON object"
        # A whole answer may be tried as it is.
        return read_strategy({key: written[key] for key in written if key != "expected_sharpe"}, self.vocabulary)

    def _study(self, signals: list[Part]) -> list[Figures]:
        backtest = self.backtest

        def study_batch(batch: slice) -> list[Figures]:
            decisions = collect_deep_plan(backtest.decisions(signals[batch]))
            return [self._study_figures(ranks) for ranks in backtest.grids(decisions)]

        return [figures for batch in in_parallel(study_batch, list(backtest.batches(signals))) for figures in batch]

    def _study_figures(self, ranks: Floats) -> Figures:
        sessions = self.backtest.sessions
        returns, quintile_means = _returns_by_rank(ranks, sessions.spot, sessions.carry)
        return {
            "gross_sharpe": self._sharpes(returns),
            "gross_sharpe_by_fifth": self._sharpes_by_fifth(returns),
            "quintile_returns": _rounded(100 * self.periods_per_year * quintile_means),
            "rank_persistence": _rounded(_persistence(ranks, PERSISTENCE_ROWS)),
        }

    def _run(self, strategies: list[Strategy]) -> list[Figures]:
        track = self.backtest.track(strategies)
        log_equity = np.log1p(track.returns).cumsum(axis=-1)
        deepest = (log_equity - np.maximum.accumulate(log_equity.clip(min=0), axis=-1)).min(axis=-1)
        columns = {
            "net_sharpe": self._sharpes(track.returns),
            "gross_sharpe": self._sharpes(track.facts["gross_returns"]),
            "net_sharpe_by_fifth": self._sharpes_by_fifth(track.returns),
            "turnover": _rounded(track.turnover * self.periods_per_year / track.returns.shape[-1]),
            "max_drawdown": _rounded(-np.expm1(deepest)),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _sharpes(self, returns: Floats) -> Any:
        return _rounded(self._yearly_sharpe(returns))

    def _sharpes_by_fifth(self, returns: Floats) -> Any:
        return _rounded(np.stack([self._yearly_sharpe(part) for part in np.array_split(returns, _FIFTHS, -1)], -1))

    def _yearly_sharpe(self, returns: Floats) -> Floats:
        return shape_of(np.ascontiguousarray(returns)).sharpe * math.sqrt(self.periods_per_year)


def _in_place(trials: Sequence[Trial | str], measure: Callable[[list[Trial]], list[Figures]]) -> list[Figures]:
    """Measure the valid trials together, and leave each error in its own place."""
    valid = [trial for trial in trials if not isinstance(trial, str)]
    measured = iter(measure(valid) if valid else ())
    return [{"error": trial} if isinstance(trial, str) else next(measured) for trial in trials]


def _rounded(values: Floats | float) -> Any:
    """To two decimals, as JSON's values: None for what is not finite, and no −0."""
    return np.where(np.isfinite(values), np.round(values, 2) + 0.0, np.array(None)).tolist()


@compiled
def _returns_by_rank(ranks: Floats, spot: Floats, carry: Floats) -> tuple[Floats, Floats]:
    """Each session's return from weights that follow the centred rank; and each quintile's mean return."""
    returns = np.zeros(len(ranks))
    totals = np.zeros(5)
    counts = np.zeros(5)
    for session in range(len(ranks)):
        earned = 0.0
        gross = 0.0
        for asset in range(ranks.shape[1]):
            rank = ranks[session, asset]
            if np.isfinite(rank):
                total_return = spot[session, asset] + carry[session, asset]
                earned += (rank - 0.5) * total_return
                gross += abs(rank - 0.5)
                quintile = min(4, int(5 * rank))
                totals[quintile] += total_return
                counts[quintile] += 1
        returns[session] = earned / gross if gross > 0 else 0.0
    return returns, totals / counts


@compiled
def _persistence(ranks: Floats, lag: int) -> float:
    """The correlation of the ranks with their values `lag` rows earlier."""
    products = 0.0
    now_squares = 0.0
    past_squares = 0.0
    for session in range(lag, len(ranks)):
        for asset in range(ranks.shape[1]):
            now = ranks[session, asset] - 0.5
            past = ranks[session - lag, asset] - 0.5
            if np.isfinite(now + past):
                products += now * past
                now_squares += now * now
                past_squares += past * past
    correlation: float = products / np.sqrt(now_squares * past_squares)
    return correlation
