"""Trials: what makes two the same, the figures that are kept of each, and which earlier ones a new one is like."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of
from gate_runner.grading.track import drawdowns
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Written
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.projects.ledger import NewTrial, Record, Transaction
from gate_runner.projects.simulator import Simulator
from gate_runner.verdicts.evidence import weigh

STUDY, BACKTEST, ADDED = "study", "backtest", "added"
FIGURES = ("sharpe", "residual_sharpe", "beta", "annual_return", "max_drawdown", "turnover", "ic", "ic_t")
_SCHEMA = pa.schema(
    {
        "trial": pa.int64(),
        **dict.fromkeys(("kind", "name", "text"), pa.string()),
        "sessions": pa.int64(),
        **dict.fromkeys(FIGURES, pa.float64()),
        **dict.fromkeys(("author", "note", "time"), pa.string()),
    }
)
_SKETCH_LENGTH = 256
_SHORTLIST = 64
_MAX_ALIKE = 3


def trial_table(records: Sequence[Record]) -> pa.Table:
    """A row for each of a ledger's `records`."""
    table = pa.Table.from_pylist(list(records), _SCHEMA)
    return table.set_column(len(_SCHEMA) - 1, "time", table["time"].cast(pa.timestamp("s", "UTC")))


def key_of(kind: str, *parts: str | Floats) -> str:
    """What a repeat of a trial shares with it, from its `kind` and the `parts` that define it."""
    digest = hashlib.sha256(kind.encode())
    for part in parts:
        digest.update(
            part.encode() if isinstance(part, str) else np.nan_to_num(part + 0.0, nan=np.inf).astype("<f8").data
        )
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def parsed_strategy(name: str, written: Written, simulator: Simulator) -> Strategy:
    """The strategy that is `written`, or an error that has its `name`."""
    if "entry" in written:
        raise GateRunnerError(
            f"{quoted(name, 80)} is in the slot language, but a project takes a signal and a portfolio"
        )
    text = strategy_text(written)
    strategy = simulator.parse(text) if isinstance(text, str) else "it has the unknown key role"
    if isinstance(strategy, str):
        raise GateRunnerError(f"{quoted(name, 80)} is invalid: {strategy}")
    return strategy


def strategy_key(strategy: Strategy) -> str:
    """Spaces, brackets, the order of keys and defaults make no other trial."""
    weighting, *steps = (part.model_dump_json() for part in (strategy.portfolio, *strategy.steps))
    return key_of(BACKTEST, strategy.signal.text, weighting, str(strategy.rebalance_days), *steps)


def backtests(simulator: Simulator, named: dict[str, Written]) -> list[NewTrial]:
    """The trials of strategies that are `named`. Each counts from its first rebalance after its own lookback."""
    strategies = [parsed_strategy(name, written, simulator) for name, written in named.items()]
    history = simulator.backtest(named)
    assert history.turnover is not None
    for returns, strategy in zip(history.returns, strategies, strict=True):
        warm_up = math.ceil(strategy.signal.lookback / strategy.rebalance_days) * strategy.rebalance_days
        returns[: min([warm_up, *np.flatnonzero(np.nan_to_num(returns))[:1]])] = np.nan
    years = np.isfinite(history.returns).sum(axis=1) / history.periods_per_year
    turnovers = history.turnover / np.where(years, years, np.nan)
    returns = np.full((len(strategies), len(simulator.data.market.dates)), np.nan)
    returns[:, DECISION_LAG:] = simulator.compared(history).returns
    # Interest alone is no record.
    returns[~np.nan_to_num(history.returns).any(axis=1)] = np.nan
    records = [
        {"kind": BACKTEST, "name": name, "text": strategy_text(written), "turnover": turnover}
        for (name, written), turnover in zip(named.items(), turnovers, strict=True)
    ]
    return new_trials(list(map(strategy_key, strategies)), records, returns, simulator)


def new_trials(keys: list[str], records: list[Record], returns: Floats, simulator: Simulator) -> list[NewTrial]:
    """Trials with these `keys`, and `records` to which their figures are added. `returns` are by [trial, row]."""
    figures = figures_of(simulator.history(keys, returns))
    return [
        NewTrial(key, _storable(record | own), values, _sketch(values))
        for key, record, own, values in zip(keys, records, figures, returns, strict=True)
    ]


def figures_of(history: History) -> list[Record]:
    """Each strategy's yearly figures, where it has enough returns. Sharpe ratios are over any cash."""
    evidence = weigh(history)
    year = history.periods_per_year
    rows: list[Record] = []
    for strategy, is_tested in enumerate(evidence.is_tested):
        life = history.life(strategy)
        returns = history.returns[strategy, life]
        rows.append({"sessions": len(life)})
        if len(life) >= MIN_PERIODS:
            excess = returns if history.cash is None else returns - history.cash.returns[life]
            rows[-1] |= {
                "sharpe": float(shape_of(excess).sharpe) * math.sqrt(year),
                "annual_return": returns.mean() * year,
                "max_drawdown": -drawdowns(returns).min(),
            }
        if is_tested:
            rows[-1]["residual_sharpe"] = evidence.shape.sharpe[strategy] * math.sqrt(year)
            rows[-1]["beta"] = evidence.beta[strategy] if history.benchmark else None
    return rows


def _storable(record: Record) -> Record:
    """With no NaN, and with text that Arrow can hold."""

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    return {name: plain(value) for name, value in record.items()}


def written_strategy(record: Record) -> Written:
    """The strategy of a backtest's `record`."""
    if record["kind"] != BACKTEST:
        raise GateRunnerError(
            f"trial {record['trial']} is no backtest, so it has no strategy to run: backtest one, and confirm that"
        )
    written: Written = json.loads(record["text"])
    return written


def description(record: Record) -> str:
    """A trial's `record` in a few words."""
    if record["kind"] == BACKTEST:
        return strategy_in_words(record["text"])
    return str(record["name"]) + ("" if record.get("lag", 1) == 1 else f" (lag {record['lag']})")


def strategy_in_words(text: str) -> str:
    """A valid strategy's JSON `text`, more briefly."""
    written = json.loads(text)
    portfolio, days = written["portfolio"], written.get("rebalance_days", 1)
    method = f"top {portfolio['k']}" if "k" in portfolio else portfolio["method"]
    return f"{written['signal']}; {method}, {portfolio['direction'].replace('_', ' ')}, every {days}"


def _sketch(returns: Floats) -> bytes:
    """A few hundred bytes, whose correlation with another trial's is near that of their returns (a count sketch)."""
    known = returns[~np.isnan(returns)]
    centred = np.nan_to_num(returns - (known.mean() if len(known) else 0.0))
    sums = np.bincount(np.arange(len(returns)) % _SKETCH_LENGTH, centred * _signs(len(returns)), _SKETCH_LENGTH)
    return np.round(127 * sums / max(np.abs(sums).max(), NO_MOVEMENT)).astype(np.int8).tobytes()


@cache
def _signs(count: int) -> Floats:
    """From a hash, as stored sketches must suit those of any later release."""
    return np.frombuffer(hashlib.shake_128(b"signs").digest(count), np.uint8) % 2 * 2.0 - 1


def most_alike(ledger: Transaction, trials: dict[int, NewTrial]) -> dict[int, list[tuple[Record, float]]]:
    """For `trials` by number: the earlier ones whose returns correlate most with theirs, either way, and how much.

    Sketches choose a shortlist, so that a large ledger's returns are not all read. The correlations are exact.
    """
    sketches = np.frombuffer(b"".join(ledger.sketches()), np.int8).reshape(-1, _SKETCH_LENGTH).astype(np.float32)
    lengths = np.maximum(np.sqrt(np.einsum("tk,tk->t", sketches, sketches)), 1)
    alike = {}
    for number, trial in trials.items():
        likeness = np.abs(np.einsum("tk,k->t", sketches[: number - 1], sketches[number - 1])) / lengths[: number - 1]
        shortlist = np.sort(np.argsort(-likeness, kind="stable")[:_SHORTLIST]) + 1
        correlations = _correlations(ledger.returns(shortlist.tolist(), len(trial.returns)), trial.returns)
        order = np.argsort(-np.abs(correlations), kind="stable")[:_MAX_ALIKE]
        order = order[np.isfinite(correlations[order])]
        alike[number] = list(zip(ledger.trials(shortlist[order].tolist()), correlations[order].tolist(), strict=True))
    return alike


def _correlations(others: Floats, returns: Floats) -> Floats:
    """Each over the rows that the two share."""
    is_shared = ~np.isnan(others + returns)
    counts = is_shared.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = (np.where(is_shared, values, 0.0) for values in (others, returns))
        x, y = ((values - values.sum(axis=1, keepdims=True) / counts) * is_shared for values in (x, y))
        correlations = (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
    return np.where(counts[:, 0] >= MIN_PERIODS, correlations, np.nan)
