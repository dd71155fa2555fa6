"""An episode's tools study signals and backtest strategies. Each signal or strategy is one *trial*."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import drawdowns
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.operators import FUNCTIONS
from gate_runner.languages.factor.parser import Part, Vocabulary, applied, parse_signal
from gate_runner.languages.factor.plan import each_piece
from gate_runner.languages.factor.portfolios import Portfolios
from gate_runner.languages.factor.strategy import Strategy, read_strategy
from gate_runner.languages.strict_json import shortened
from gate_runner.tools.study import quintile_sums, rank_persistence, rank_returns
from gate_runner.tools.tool import (
    Figures,
    Schema,
    Tool,
    results_in_place,
    signal_schema,
    strategy_schema,
    trials_schema,
    unclaimed_strategy,
)

if TYPE_CHECKING:
    from gate_runner.research.episode import Episode

PERSISTENCE_ROWS = 5
_FIFTHS = 5


@dataclass(frozen=True)
class Period:
    """One call of a tool looks at these rows."""

    backtest: Backtest
    vocabulary: Vocabulary
    periods_per_year: int

    @property
    def standard_error(self) -> float:
        """Return the standard error of a yearly Sharpe ratio near 0."""
        return round(math.sqrt(self.periods_per_year / (self.backtest.stop - self.backtest.start)), 2)

    def study(self, signals: Sequence[object], detail: "Detail | None" = None) -> list[Figures]:
        """Return each signal's figures, with any that `detail` adds, or its error."""
        backtest = self.backtest
        returns = backtest.sessions.spot + backtest.sessions.carry

        def figures_of(ranks: Floats) -> Figures:
            earned = rank_returns(ranks, 0.5, np.arange(len(ranks)), returns)
            totals, counts = quintile_sums(ranks, returns)
            sizes = counts.sum(axis=1)
            return {
                "gross_sharpe": self._sharpes(earned),
                "gross_sharpe_by_fifth": self._sharpes_by_fifth(earned),
                "quintile_returns": self.yearly_percent(totals.sum(axis=1) / np.where(sizes, sizes, np.nan)),
                "rank_persistence": rounded(rank_persistence(ranks, PERSISTENCE_ROWS)),
            } | (detail(self, earned, totals, counts) if detail else {})

        def measure(parts: list[Part]) -> list[Figures]:
            rows = backtest.decision_rows
            return list(each_piece(backtest.fields, parts, rows, lambda piece: figures_of(piece.grid), whole=True))

        return results_in_place([self._ranked(signal) for signal in signals], measure)

    def run(self, strategies: Sequence[object]) -> list[Figures]:
        """Return each strategy's figures, or its error. A whole answer may be tried as it is."""
        written = map(unclaimed_strategy, strategies)
        read = [one if isinstance(one, str) else read_strategy(one, self.vocabulary) for one in written]
        return results_in_place(read, self.figures)

    def yearly_percent(self, returns: Floats) -> Any:
        """Return mean `returns` for one session as percent a year, rounded."""
        return rounded(100 * self.periods_per_year * returns)

    def _ranked(self, text: object) -> Part | str:
        signal = parse_signal(text, self.vocabulary) if isinstance(text, str) else "a signal must be text"
        return shortened(signal) if isinstance(signal, str) else applied(FUNCTIONS["rank"], signal.root)

    def figures(self, strategies: list[Strategy]) -> list[Figures]:
        """Return the figures of `strategies` that are valid."""
        track = self.backtest.track(strategies)
        columns = {
            "net_sharpe": self._sharpes(track.returns),
            "gross_sharpe": self._sharpes(track.facts["gross_returns"]),
            "net_sharpe_by_fifth": self._sharpes_by_fifth(track.returns),
            "turnover": rounded(track.turnover * self.periods_per_year / track.returns.shape[-1]),
            "max_drawdown": rounded(-drawdowns(track.returns).min(axis=-1)),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _sharpes(self, returns: Floats) -> Any:
        return rounded(self._yearly_sharpe(returns))

    def _sharpes_by_fifth(self, returns: Floats) -> Any:
        return rounded(np.stack([self._yearly_sharpe(part) for part in np.array_split(returns, _FIFTHS, -1)], -1))

    def _yearly_sharpe(self, returns: Floats) -> Floats:
        return shape_of(np.ascontiguousarray(returns)).sharpe * math.sqrt(self.periods_per_year)


# It takes a call's period and its trials, and returns a result for each.
Measure = Callable[[Period, Sequence[object]], list[Figures]]
# It takes the period, what a signal earned in each session, and its `quintile_sums`, and returns more figures.
Detail = Callable[[Period, Floats, Floats, Floats], Figures]


def rounded(values: Floats | float) -> Any:
    """Return `values` to two decimals, as JSON's values, with None for what is not finite and with no −0."""
    return np.where(np.isfinite(values), np.round(values, 2) + 0.0, np.array(None)).tolist()


@dataclass(frozen=True)
class Budget:
    """An episode may make this many `trials`, in this many `calls`."""

    trials: int
    calls: int


@dataclass(frozen=True)
class _TrialList:
    """These are the parts of a `trial_tool`. They are methods so that a rule set can be pickled."""

    argument: str
    item: Callable[[Portfolios], Schema]
    measure: Measure

    def parameters(self, portfolios: Portfolios) -> dict[str, Schema]:
        return {
            self.argument: trials_schema(self.item(portfolios)),
            "start": {"type": "integer", "description": "The first row to test."},
            "end": {"type": "integer", "description": "The row after the last to test."},
        }

    def charge(self, episode: "Episode", **given: Any) -> int:
        episode.checked_rows(given)
        return len(given[self.argument])

    def run(self, episode: "Episode", **given: Any) -> Figures:
        return episode.runner.run(episode.as_of_index, self.measure, given[self.argument], *episode.checked_rows(given))


def trial_tool(name: str, argument: str, item: Callable[[Portfolios], Schema], meaning: str, measure: Measure) -> Tool:
    """Return an episode's tool whose `argument` lists trials with the schema `item`, to `measure` on some rows."""
    trials = _TrialList(argument, item, measure)
    return Tool(name, meaning, trials.run, trials.parameters, (argument,), trials.charge)


STUDY = trial_tool(
    "study",
    "signals",
    signal_schema,
    "Test signals before costs. For each: the Sharpe ratio of holding assets by its centred rank, the same for "
    "each fifth of the period, the mean return of each quintile from the lowest up (percent a year), and the "
    f"correlation of its ranks with those {PERSISTENCE_ROWS} rows earlier.",
    Period.study,
)
BACKTEST = trial_tool(
    "backtest",
    "strategies",
    strategy_schema,
    "Backtest strategies. For each: its Sharpe ratio after and before costs, the net one for each fifth of the "
    "period, its turnover a year and its deepest drawdown.",
    Period.run,
)
