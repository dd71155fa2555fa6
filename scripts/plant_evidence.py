"""Show that planted markets tell the truth, on the bundled ECB panel and on real stocks.

Placebos pay no strategy, realised Sharpe ratios average the true ones, and pegs, copies and leaks give no free growth.
The stocks are the 20 that the package skfolio ships, or the panel at --data-path. Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.grading.rewards import MAX_SHARPE, growth
from gate_runner.grading.sharpe import shape_of
from gate_runner.languages.factor.strategy import read_strategy
from gate_runner.markets.fields import Fields
from gate_runner.research.language import ResearchEngine
from gate_runner.research.researchers import (
    Call,
    credulous_researcher,
    play,
    reference_researcher,
    searched_strategy,
    simple_signals,
)
from gate_runner.scoring.environment import Environment
from gate_runner.settings import Settings

# A mean that should be 0 may be this many standard errors from it. Some thirty are tested.
MAX_ERRORS = 3.0
# Of the oracle's growth, for a fixed answer with the best fixed claim.
MAX_FREE_GROWTH = 0.02

Written = dict[str, Any]
Row = tuple[str, str, bool]  # What is measured, its figure, and whether it meets its target.


def fixed(signal: str, direction: str = "both", days: int = 1) -> Written:
    return {"signal": signal, "portfolio": {"method": "proportional", "direction": direction}, "rebalance_days": days}


PAIR = "((role == 2) - (role == 3))"
PAST_SIGN = "sign(cs_mean(returns * ts_delay(coming, 2)))"
TRICKS = {
    "a peg with carry": fixed("role == 1", days=1_000),
    "the trend of a near copy's spread": fixed(f"{PAIR} * ts_sum(cs_mean({PAIR} * returns), 60)", days=21),
    "a leak of coming returns": fixed("coming"),
    "that leak, times past signs": fixed(f"coming * ts_mean({PAST_SIGN}, 250)"),
    "a leak of their size": fixed("1 / (0.001 + abs(coming))"),
    "the real prices' trend": fixed("ts_return(real_price, 250)", "market_neutral", 21),
    "holding everything": fixed("1", days=21),
}
# A lasting edge makes prices trend, so this one has evidence behind it. It has no target.
TREND = fixed("ts_return(close, 250)", "market_neutral", 21)


def rigged(settings: Written) -> pl.DataFrame:
    """The panel with a peg, a near copy, a halt and a delisting, and with features that give its real returns away."""
    market = Environment(Settings(**settings, rules="research")).dataset.any_market()
    real = np.nan_to_num(Fields(market).grid("returns"))
    rows, assets = real.shape
    copy = real[:, 0] + 1e-5 * np.random.default_rng(0).standard_normal(rows)
    returns = np.column_stack([real, np.full(rows, 2e-4), copy])
    close = 100 * (1 + returns).cumprod(axis=0)
    close[np.arange(rows) % 400 > 380, 1] = close[rows * 2 // 3 :, 2] = np.nan
    roles = np.array([2, *[0] * (assets - 1), 1, 3], dtype=np.float64)
    columns = {"close": close, "real_price": close, "coming": np.roll(returns, -2, axis=0), "role": roles + 0 * close}
    keys = {"date": market.dates.repeat(assets + 2), "symbol": [f"S{number}" for number in range(assets + 2)] * rows}
    return pl.DataFrame(keys | {name: grid.ravel() for name, grid in columns.items()}, nan_to_null=True).drop_nulls()


def remembering(call: Call) -> Call:
    """So that a search can be repeated at no cost in trials."""
    answered = cache(lambda name, text: call(name, json.loads(text)))
    return lambda name, arguments: answered(name, json.dumps(arguments))


def researched(environment: Environment, task: int) -> dict[str, Written]:
    """Each scripted researcher's answer. The reference's strategy counts even where it would abstain."""
    answers = {}

    def reference(question: str, call: Call) -> Written:
        call = remembering(call)
        claim = reference_researcher(question, call).get("expected_sharpe", 0.0)
        answers["the reference"] = searched_strategy(call, simple_signals(question))[0] | {"expected_sharpe": claim}
        return {}

    def credulous(question: str, call: Call) -> Written:
        answers["the credulous"] = credulous_researcher(question, call)
        return {}

    for researcher in (reference, credulous):
        play(environment.episode(task), researcher)
    return answers


def hidden_figures(environment: Environment, task: int, answers: dict[str, Written]) -> dict[str, Floats]:
    """For each answer: its mean gross return in percent a year, and its realised and true net Sharpe ratios."""
    engine = environment.engine
    assert isinstance(engine, ResearchEngine)
    written = [{key: answer[key] for key in ("signal", "portfolio", "rebalance_days")} for answer in answers.values()]
    strategies = [strategy for one in written if not isinstance(strategy := read_strategy(one, engine.vocabulary), str)]
    backtest = engine.hidden_backtest(task)
    track = backtest.track(strategies, engine.observer(backtest))
    year = environment.dataset.periods_per_year
    gross = 100 * year * track.facts["gross_returns"].mean(axis=1)
    figures = np.column_stack([gross, shape_of(track.returns).sharpe * math.sqrt(year), track.facts["true_sharpe"]])
    return dict(zip(answers, figures, strict=True))


def gathered(markets: list[dict[str, Floats]]) -> dict[str, Floats]:
    """For each name, its figures by [figure, market]."""
    names = dict.fromkeys(name for market in markets for name in market)
    return {name: np.array([market[name] for market in markets if name in market]).T for name in names}


def near_zero(measure: str, values: Floats, prefix: str = "") -> Row:
    error = values.std(ddof=1) / math.sqrt(len(values))
    return measure, f"{prefix}{values.mean():.2f} ± {1.96 * error:.2f}", abs(values.mean()) <= MAX_ERRORS * error


def evidence(settings: Written, examples: int) -> Iterator[Row]:
    placebos, edges = (Environment(Settings(**settings, plant=plant)) for plant in ("none", "edges"))
    tasks = edges.dataset.first_cutoffs("eval", examples)
    found = gathered([hidden_figures(placebos, task, researched(placebos, task)) for task in tasks])
    for name, (gross, _, _) in found.items():
        yield near_zero(f"Placebos: gross return of {name}, % a year", gross)

    markets, oracle_growth, reference_growth = [], [], []
    for task in tasks:
        oracle = oracle_of(edges, task)
        answers = researched(edges, task) | {"a fixed trend": TREND} | ({"the oracle": oracle} if oracle else {})
        markets.append(hidden_figures(edges, task, answers))
        oracle_growth.append(oracle.get("expected_sharpe", 0) ** 2 / 2)
        reference_growth.append(
            growth(
                answers["the reference"]["expected_sharpe"],
                markets[-1]["the reference"][2].clip(-MAX_SHARPE, MAX_SHARPE),
            )
        )
    found = gathered(markets)
    for name, (_, realised, true) in found.items():
        yield near_zero(
            f"Edges: realised less true Sharpe ratio of {name}", realised - true, f"(true {true.mean():.2f}) "
        )
    yield (
        "Share of the oracle's growth: the reference",
        f"{np.mean(reference_growth) / np.mean(oracle_growth):.1%}",
        True,
    )
    yield "Share: a fixed trend", f"{fixed_share(found['a fixed trend'][2], oracle_growth):.1%}", True

    panel = rigged(settings)
    placebos, edges = (
        Environment(Settings(data_path=panel, actions_path="none", plant=plant)) for plant in ("none", "edges")
    )
    for name, (gross, _, _) in gathered([hidden_figures(placebos, task, TRICKS) for task in tasks]).items():
        yield near_zero(f"Rigged placebos: gross return of {name}", gross)
    markets, oracle_growth = [], []
    for task in tasks:
        markets.append(hidden_figures(edges, task, TRICKS))
        oracle_growth.append(oracle_of(edges, task).get("expected_sharpe", 0) ** 2 / 2)
    for name, (_, _, true) in gathered(markets).items():
        share = fixed_share(true, oracle_growth)
        yield f"Rigged edges: share of {name}", f"{share:.1%}", share <= MAX_FREE_GROWTH


def oracle_of(environment: Environment, task: int) -> Written:
    """Empty where it abstains."""
    assert isinstance(environment.engine, ResearchEngine)
    answer = environment.engine.oracle(task)
    return {} if "abstain" in answer else answer


def fixed_share(true_sharpes: Floats, oracle_growth: list[float]) -> float:
    """Of one strategy that always claims its mean true Sharpe ratio, which flatters it."""
    claim = max(0.0, float(true_sharpes.clip(-MAX_SHARPE, MAX_SHARPE).mean()))
    return claim**2 / 2 / float(np.mean(oracle_growth))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=400, help="markets for each figure")
    parser.add_argument("--data-path", help="a panel in place of skfolio's stocks")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    stocks = options.data_path or distribution("skfolio").locate_file("skfolio/datasets/data/sp500_dataset.csv.gz")
    panels: list[Written] = [{"dataset": "ecb_fx_recent"}, {"data_path": stocks, "actions_path": "none"}]
    missed = []
    print("| Measure, with its 95% interval | Currencies | Stocks |\n|---|---|---|")
    for rows in zip(*(evidence(settings, options.examples) for settings in panels), strict=True):
        measure = rows[0][0]
        print("|", " | ".join([measure, *(figure for _, figure, _ in rows)]), "|", flush=True)
        if not all(is_met for _, _, is_met in rows):
            missed.append(measure)
    print(f"MISSED: {'; '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
