"""The tools: what a model is told of each, and what it measures. Each signal or strategy is one *trial*."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import drawdowns
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.operators import FUNCTIONS
from gate_runner.languages.factor.parser import Part, Vocabulary, applied, parse_signal
from gate_runner.languages.factor.plan import each_piece
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS
from gate_runner.languages.factor.strategy import FactorStrategy, Strategy, read_strategy
from gate_runner.languages.strict_json import read_object, shortened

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
        fields, rows = self.backtest.fields, self.backtest.decision_rows
        return list(each_piece(fields, signals, rows, lambda piece: self.study_figures(piece.grid), whole=True))

    def study_figures(self, ranks: Floats) -> Figures:
        """What `study` says of one signal, from its `ranks` by [session, asset]."""
        sessions = self.backtest.sessions
        returns, quintile_means = _returns_by_rank(ranks, sessions.spot, sessions.carry)
        return {
            "gross_sharpe": self._sharpes(returns),
            "gross_sharpe_by_fifth": self._sharpes_by_fifth(returns),
            "quintile_returns": rounded(100 * self.periods_per_year * quintile_means),
            "rank_persistence": rounded(_persistence(ranks, PERSISTENCE_ROWS)),
        }

    def _run(self, strategies: list[Strategy]) -> list[Figures]:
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


def _in_place(trials: Sequence[Trial | str], measure: Callable[[list[Trial]], list[Figures]]) -> list[Figures]:
    """Measure the valid trials together, and leave each error in its own place."""
    valid = [trial for trial in trials if not isinstance(trial, str)]
    measured = iter(measure(valid) if valid else ())
    return [{"error": trial} if isinstance(trial, str) else next(measured) for trial in trials]


def rounded(values: Floats | float) -> Any:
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


@dataclass(frozen=True)
class Budget:
    trials: int
    calls: int


@dataclass(frozen=True)
class Tool:
    name: str
    argument: str  # The list of trials.
    trial_schema: Callable[[], dict[str, Any]]
    meaning: str
    run: Callable[[Period, Sequence[object]], list[Figures]]

    def schema(self) -> dict[str, Any]:
        """In OpenAI's function form."""
        properties = {
            self.argument: {"type": "array", "items": self.trial_schema(), "description": "Each is one trial."},
            "start": {"type": "integer", "description": "The first row to test."},
            "end": {"type": "integer", "description": "The row after the last to test."},
        }
        parameters = {
            "type": "object",
            "properties": properties,
            "required": [self.argument],
            "additionalProperties": False,
        }
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.meaning, "parameters": parameters},
        }


def _strategy_schema() -> dict[str, Any]:
    """With no references and no unions, which many servers and chat templates mishandle. The brief has the rest."""
    portfolio: dict[str, dict[str, Any]] = {}
    for model in BASIC_PORTFOLIOS.weightings:
        for name, schema in model.model_json_schema()["properties"].items():
            merged = portfolio.setdefault(name, {"type": schema["type"]})
            if options := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
                merged["enum"] = list(dict.fromkeys([*merged.get("enum", ()), *options]))
    whole = FactorStrategy.model_json_schema()
    properties = {name: {"type": schema.get("type", "object")} for name, schema in whole["properties"].items()}
    properties["portfolio"] |= {"properties": portfolio, "required": ["method", "direction"]}
    return {"type": "object", "properties": properties, "required": whole["required"]}


def _signal_schema() -> dict[str, Any]:
    return {"type": "string"}


STUDY = Tool(
    "study",
    "signals",
    _signal_schema,
    "Test signals before costs. For each: the Sharpe ratio of holding assets by its centred rank, the same for "
    "each fifth of the period, the mean return of each quintile from the lowest up (percent a year), and the "
    f"correlation of its ranks with those {PERSISTENCE_ROWS} rows earlier.",
    Period.study,
)
BACKTEST = Tool(
    "backtest",
    "strategies",
    _strategy_schema,
    "Backtest strategies. For each: its Sharpe ratio after and before costs, the net one for each fifth of the "
    "period, its turnover a year and its deepest drawdown.",
    Period.run,
)


def tools_section(tools: Iterable[Tool], budget: Budget, first_row: int) -> str:
    lines = [
        "## Tools",
        f"You have {budget.trials} trials, in at most {budget.calls} calls. Each signal or strategy is one trial, "
        f"valid or not. A call tests the rows from start (by default {first_row}) up to end (by default all), so "
        "you can keep some rows back. The best of many trials looks better than it is.",
        *(f"- {tool.name}({tool.argument}, start, end): {tool.meaning}" for tool in tools),
    ]
    return "\n".join(lines)
