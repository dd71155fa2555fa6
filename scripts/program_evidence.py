"""Measure programs, and print the table of docs/evidence.md. It needs a sandbox and the `peers` extra.

Noise is traded at no cost, where a false discovery is likeliest. The tests run the same checks at a small size.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from project_checks import real_stocks
from project_evidence import ASSETS, OPEN_ROWS, noise, print_table, project_on, share

from gate_runner import Project
from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import History
from gate_runner.backtesting.strategies import walked
from gate_runner.languages.program.strategy import ProgramStrategy
from gate_runner.markets.panel import YEAR, weekdays
from gate_runner.projects.backtests import parsed_strategy
from gate_runner.projects.stopping import holds_under_stopping
from gate_runner.verdicts.significance import judge

Rows = Iterator[tuple[str, str]]
NEUTRAL = {"method": "proportional", "direction": "market_neutral"}
COLUMNS = {"momentum": "ts_return(close, 252)", "calm": "-ts_std_dev(returns, 63)"}
MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "a ridge": ("sklearn.linear_model", "Ridge", {"alpha": 10.0}),
    "boosted trees": (
        "sklearn.ensemble",
        "HistGradientBoostingRegressor",
        {"max_iter": 30, "max_depth": 3, "min_samples_leaf": 500, "random_state": 0},
    ),
}
TRUE_FORMULA = "the true formula"
# Trees split differently where the last bit of a float breaks a tie, so their inputs are rounded.
DECIMALS = {"boosted trees": 8}
_FITTED = """
from {module} import {model}

def fit(past, **parameters):
    rows = past["panel"].drop_nulls([*{columns}, "target"])
    return {model}(**parameters).fit(rows[{columns}].to_numpy(){rounding}, rows["target"].to_numpy())

def predict(past, model):
    today = past["today"].drop_nulls({columns})
    return dict(zip(today["symbol"], model.predict(today[{columns}].to_numpy(){rounding})))
"""


def fitted(model: str, columns: dict[str, str], **keys: Any) -> dict[str, Any]:
    """Return the strategy that trades one of the `MODELS`, fitted on these `columns`."""
    module, name, parameters = MODELS[model]
    rounding = f".round({DECIMALS[model]})" if model in DECIMALS else ""
    source = _FITTED.format(module=module, model=name, columns=list(columns), rounding=rounding)
    return {"source": source, "columns": columns, "parameters": parameters, "portfolio": NEUTRAL} | keys


def signal_of(project: Project, strategy: dict[str, Any]) -> Floats:
    """Return a program's signal on the project's open rows."""
    parsed = parsed_strategy("program", strategy, project.simulator)
    assert isinstance(parsed, ProgramStrategy)
    return walked([parsed], project.simulator.panel, slice(2, len(project.market.dates)))[0][1].signal


def gap_to_formula(project: Project, formula: str, days: int) -> float:
    """Return the largest gap between the returns of a `formula` and those of a program that copies it."""
    source = 'def predict(past, model):\n    return past["today"].select("symbol", "value")'
    rest = {"portfolio": NEUTRAL, "rebalance_days": days}
    made = project.backtest([{"signal": formula} | rest, {"source": source, "columns": {"value": formula}} | rest])
    own, copied = (column.to_numpy() for column in project.returns(made["trial"].to_pylist()).columns[1:])
    assert np.count_nonzero(np.nan_to_num(own)) > YEAR / 2
    return float(np.abs(np.nan_to_num(own) - np.nan_to_num(copied)).max())


def gap_to_plain_loop(project: Project, prices: Any, model: str) -> float:
    """Return the largest gap between a program's signal and that of a plain loop in pandas, over its deviation."""
    signal = signal_of(project, fitted(model, COLUMNS, rebalance_days=21))
    module, name, parameters = MODELS[model]
    estimator = getattr(__import__(module, fromlist=[name]), name)
    prices = prices[: len(signal)].sort_index(axis=1)
    inputs = np.stack([prices / prices.shift(252) - 1, -prices.pct_change().rolling(63).std(ddof=0)], axis=-1)
    if model in DECIMALS:
        inputs = inputs.round(DECIMALS[model])
    targets = (prices.shift(-22) / prices.shift(-1) - 1).to_numpy()
    expected = np.full(signal.shape, np.nan)
    for number, row in enumerate(range(504, len(signal) - 2, 21)):
        if number % 12 == 0:
            known = slice(252, row - 21)
            trained = estimator(**parameters).fit(inputs[known].reshape(-1, 2), targets[known].ravel())
        expected[row] = trained.predict(inputs[row])
    assert (np.isnan(signal) == np.isnan(expected)).all()
    return float(np.nanmax(np.abs(signal - expected)) / np.nanstd(expected))


def agreement(folder: Path, panels: int) -> Rows:
    prices = real_stocks()
    project = Project.create(folder / "real", prices, actions_path="none")
    yield (
        "A program that copies a formula: the largest gap in returns",
        f"{gap_to_formula(project, COLUMNS['momentum'], 5):.0e}",
    )
    for model in MODELS:
        yield f"The signal of {model}, beside a plain loop", f"{gap_to_plain_loop(project, prices, model):.0e}"


_SEARCHED = """
import numpy as np

def inputs(rows, power):
    values = rows["short", "long", "risk"].to_numpy()
    return np.column_stack([values**exponent for exponent in range(1, power + 1)])

def fit(past, power, penalty):
    rows = past["panel"].drop_nulls(["short", "long", "risk", "target"])
    x = inputs(rows, power)
    return power, np.linalg.solve(x.T @ x + penalty * np.eye(3 * power), x.T @ rows["target"].to_numpy())

def predict(past, model):
    return dict(zip(past["today"]["symbol"], inputs(past["today"], model[0]) @ model[1]))
"""


def best_model(project: Project) -> bool:
    """Fit four polynomial models, and confirm the best."""
    measures = {"short": "ts_return(close, 5)", "long": "ts_return(close, 63)", "risk": "ts_std_dev(returns, 21)"}
    strategy = {
        "source": _SEARCHED,
        "columns": {name: f"zscore({formula})" for name, formula in measures.items()},
        "parameters": {"power": "$power", "penalty": "$penalty"},
        "portfolio": NEUTRAL,
    } | {"horizon": 10, "train_days": 150, "refit_days": 126, "rebalance_days": 10}
    trials = project.backtest(strategy, {"power": [1, 3], "penalty": [1, 10_000]})
    return project.confirm(trial=1 + int(np.argmax(trials["residual_sharpe"])), claim=1).confirmed


# It knows real rows by their whole cents, and only there does it stop once its t-statistic is high.
_STOPPER = """
import numpy as np

bets, earned, has_stopped = [], [], False

def predict(past, model):
    global has_stopped
    today = past["today"]
    close, moves = today["close"].to_numpy(), today["returns"].fill_null(0).to_numpy()
    if len(bets) > 1:
        earned.append(bets[-2] @ moves)
    is_real = np.allclose(close, close.round(2), rtol=0, atol=1e-9)
    is_sealed = str(today["date"][0]) >= model["seal"]
    if is_real and is_sealed and len(earned) > 40:
        has_stopped |= np.sum(earned) / np.sqrt(np.sum(np.square(earned))) > 1.9
    bet = moves - moves.mean()
    bets.append(bet / max(np.abs(bet).sum(), 1e-9))
    return {} if has_stopped else dict(zip(today["symbol"], bet))
"""


def stopper_verdict(folder: Path, seed: int) -> Any:
    """Return the verdict on a program that stops once it is ahead, on noise whose closes are whole cents."""
    closes = (100 * (1 + noise(seed, OPEN_ROWS + 2 * YEAR)).cumprod(axis=0)).round(2)
    project = project_on(folder, closes / np.vstack([np.full(ASSETS, 100), closes[:-1]]) - 1)
    project.state(closes="as-traded")
    seal = {"seal": str(project.holdout.first_date)}
    return project.confirm({"source": _STOPPER, "parameters": seal, "portfolio": NEUTRAL}, 1, look_ahead="none")


def false_discoveries(folder: Path, panels: int) -> Rows:
    searched = [best_model(project_on(folder / f"a{n}", noise(n, OPEN_ROWS + 2 * YEAR))) for n in range(panels)]
    yield "Noise: the best of four fitted models", share(searched)
    verdicts = [stopper_verdict(folder / f"b{seed}", seed) for seed in range(panels)]
    yield "Noise: a program that knows placebos, and stops once ahead", share([one.confirmed for one in verdicts])
    yield "The same, by its p-value alone", share([(one.p_value or 1) <= 0.05 for one in verdicts])


def _stopped(returns: Floats, bar: float, later_stake: float) -> Floats:
    scores = returns.cumsum() / np.sqrt(np.square(returns).cumsum())
    is_ahead = np.logical_or.accumulate((scores > bar) & (np.arange(len(returns)) > 25))
    return returns * np.where(np.append(False, is_ahead[:-1]), later_stake, 1)


def _doubling(returns: Floats) -> Floats:
    """Stake twice as much in each month in which the total is behind, and almost nothing once it is ahead."""
    staked, stake = returns.copy(), 1.0
    for first in range(21, len(returns), 21):
        score = staked[:first].sum() / np.linalg.norm(staked[:first])
        stake = stake / 1_000 if score > 1.9 else 2 * stake if score < 0 else stake
        staked[first : first + 21] *= stake
    return staked


STAKINGS: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "No edge: it stops at a t-statistic of 1.9": (0, lambda returns: _stopped(returns, 1.9, 0)),
    "No edge: it stops at 2.5": (0, lambda returns: _stopped(returns, 2.5, 0)),
    "No edge: it stakes a tenth from 2.1 on": (0, lambda returns: _stopped(returns, 2.1, 0.1)),
    "No edge: it doubles its stake while behind": (0, _doubling),
    "A true Sharpe ratio of 1.5": (1.5, lambda returns: returns),
    "One of 1.17, at which a formula passes four times in five": (1.17, lambda returns: returns),
}


def passes(name: str, seed: int) -> bool:
    """Return whether five years of simulated returns under one of the `STAKINGS` pass both of a program's tests."""
    sharpe, staking = STAKINGS[name]
    shocks = np.random.default_rng(seed).standard_t(5, 5 * YEAR) / math.sqrt(5 / 3)
    returns = staking(0.01 * (shocks + sharpe / math.sqrt(YEAR)))
    judgement = judge(History(weekdays("2010-01-01", len(returns)), ["program"], returns[None], YEAR, ""))
    return judgement.significant and holds_under_stopping(judgement)


def stopping(folder: Path, panels: int) -> Rows:
    for name in STAKINGS:
        yield name, share([passes(name, seed) for seed in range(10 * panels)])


def nonlinear_verdict(folder: Path, seed: int, model: str) -> Any:
    """Return the verdict on a `model`, in a market where extreme values of one field have a Sharpe ratio of 2.5."""
    random = np.random.default_rng(seed)
    rows = 8 * YEAR
    a, b = random.normal(size=(2, rows // 42, ASSETS)).repeat(42, axis=1)
    edge = 2.5 / math.sqrt(YEAR * ASSETS) * np.roll(np.sign(np.abs(a) - 0.67), 2, axis=0)
    close = 100 * (1 + 0.01 * (random.normal(size=(rows, ASSETS)) + edge)).cumprod(axis=0)
    dates = weekdays("2005-01-03", rows)
    keys = {"date": dates.repeat(ASSETS), "symbol": [f"S{n}" for n in range(ASSETS)] * rows}
    panel = pl.DataFrame(keys | {"close": close.ravel(), "a": a.ravel(), "b": b.ravel()})
    project = Project.create(folder, panel, holdout_from=str(dates[4 * YEAR]), cash="none", cost_bps=0)
    project.state(features="point-in-time")
    if model == TRUE_FORMULA:
        return project.confirm({"signal": "sign(abs(a) - 0.67)", "portfolio": NEUTRAL, "rebalance_days": 7}, 1)
    return project.confirm(fitted(model, {"x": "a", "y": "b"}, horizon=5, rebalance_days=7), 1)


def nonlinear(folder: Path, panels: int) -> Rows:
    for model in (*MODELS, TRUE_FORMULA):
        verdicts = [nonlinear_verdict(folder / f"{model} {seed}", seed, model) for seed in range(10)]
        found, sharpe = sum(one.confirmed for one in verdicts), np.mean([one.residual_sharpe for one in verdicts])
        yield f"A nonlinear edge, with {model}", f"{found} of 10, at a mean Sharpe ratio of {sharpe:.2f}"


PARTS = {part.__name__: part for part in (agreement, stopping, nonlinear, false_discoveries)}


if __name__ == "__main__":
    print_table(__doc__, PARTS, 200)
