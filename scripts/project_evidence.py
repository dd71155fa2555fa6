"""Measure what docs/evidence.md says of projects, and print its table. It needs the `peers` extra, and POSIX.

Noise is traded at no cost, which is where a false discovery is likeliest. The speeds are in scripts/benchmark.
"""

import argparse
import json
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import polars as pl
from project_checks import SEALED_CHANGES, full_disk, gaps_to_alphalens, killed_workers, open_outputs, strategy

from gate_runner import Project
from gate_runner._runtime.kernels import Floats
from gate_runner.markets.panel import YEAR, weekdays
from gate_runner.projects.data import read_data
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.verdicts import examine

ASSETS, OPEN_ROWS = 12, 2 * YEAR
SCREEN = [
    f"zscore({measure.format(days)})"
    for measure in ("ts_return(close, {})", "ts_std_dev(returns, {})", "ts_max(returns, {})", "ts_rank(close, {})")
    for days in (5, 10, 21, 63)
]
Rows = Iterator[tuple[str, str]]
Searcher = Callable[[Project, Random], bool]


def noise(seed: int, rows: int) -> Floats:
    """Returns with no edge: fat tails, clustered volatility, and a common factor."""
    random = np.random.default_rng(seed)
    calm = np.exp(0.4 * np.sin(random.normal(0, 0.1, rows).cumsum()))[:, None]
    shocks = random.standard_t(5, (rows, ASSETS + 1)) / math.sqrt(5 / 3)
    returns: Floats = calm * 0.01 * (shocks[:, :1] * np.linspace(0.5, 1.5, ASSETS) + shocks[:, 1:])
    return returns


def project_on(folder: Path, returns: Floats, looks: int = 1, **fields: Floats) -> Project:
    dates = weekdays("2005-01-03", len(returns))
    grids = {"close": 100 * (1 + returns).cumprod(axis=0), **fields}
    keys = {"date": dates.repeat(ASSETS), "symbol": [f"S{asset}" for asset in range(ASSETS)] * len(dates)}
    panel = pl.DataFrame(keys | {name: grid.ravel() for name, grid in grids.items()})
    free: dict[str, Any] = {"cost_bps": 0, "spread_bps": 0, "borrow_bps": 0, "cash": "none", "actions_path": "none"}
    project = Project.create(folder, panel, holdout_from=str(dates[OPEN_ROWS]), looks=looks, **free)
    if fields:
        project.state(features="point-in-time")
    return project


def sharpes(project: Project, signals: list[str], direction: str = "market_neutral") -> dict[str, float]:
    trials = project.backtest([strategy(signal, direction) for signal in signals])
    return {signal: sharpe or 0.0 for signal, sharpe in zip(signals, trials["sharpe"].to_pylist(), strict=True)}


def screened(project: Project) -> list[str]:
    """The screen's signals, each with the sign that paid, the best first."""
    found = sharpes(project, SCREEN)
    return [f"{'-' * (found[signal] < 0)}{signal}" for signal in sorted(found, key=lambda signal: -abs(found[signal]))]


def best_of_screen(project: Project, random: Random) -> bool:
    return project.confirm(strategy(screened(project)[0]), 1).confirmed


def sum_of_eight(project: Project, random: Random) -> bool:
    return project.confirm(strategy(" + ".join(screened(project)[:8])), 1).confirmed


def hill_climber(project: Project, random: Random, trials: int = 500) -> bool:
    """Each step tries 100 changes to the best blend so far."""

    def written(blend: dict[str, float]) -> str:
        return " + ".join(f"{weight:.3f} * {signal}" for signal, weight in blend.items())

    best: dict[str, float] = {}
    record = -math.inf
    for _ in range(trials // 100):
        blends = [dict(list((best | {random.choice(SCREEN): random.gauss()}).items())[-4:]) for _ in range(100)]
        found = sharpes(project, list(map(written, blends)))
        leader = max(blends, key=lambda blend: found[written(blend)])
        if found[written(leader)] > record:
            best, record = leader, found[written(leader)]
    return project.confirm(strategy(written(best)), 1).confirmed


def long_only(project: Project, random: Random) -> bool:
    found = sharpes(project, [*SCREEN, *(f"-{signal}" for signal in SCREEN)], "long")
    return project.confirm(strategy(max(found, key=found.__getitem__), "long"), 1).confirmed


# Their returns are all but unrelated, so each look at one tells something new.
_PROBES = [f"zscore(ts_delay(returns, {days}))" for days in (1, 2, 3, 4)]


def five_looks(project: Project, random: Random) -> bool:
    """After a miss it tries the opposite, which cannot pass where the first would. It blends by any figure shown."""
    weights = {}
    for signal in (_PROBES[0], f"-{_PROBES[0]}", _PROBES[1], f"-{_PROBES[1]}"):
        verdict = project.confirm(strategy(signal), 1)
        if verdict.confirmed:
            return True
        weights[signal] = verdict.residual_sharpe or 0.0
    blend = " + ".join([_PROBES[2], *(f"{10 * weight:.3f} * {signal}" for signal, weight in weights.items())])
    return project.confirm(strategy(blend), 1).confirmed


def five_looks_with_figures(project: Project, random: Random) -> bool:
    """What would happen if looks showed their Sharpe ratios. It has to go round `confirm` to get them."""
    sealed = Simulator(
        project.terms, read_data(project.folder / "sealed.parquet", f"{project.terms.identifier} sealed")
    )
    level = project.holdout.level
    findings = {signal: examine(strategy(signal), 1, sealed, OPEN_ROWS, level) for signal in _PROBES}
    blend = " + ".join(f"{found.figures['residual_sharpe']:.3f} * {signal}" for signal, found in findings.items())
    last = examine(strategy(blend), 1, sealed, OPEN_ROWS, level)
    return any(found.outcome == "confirmed" for found in (*findings.values(), last))


def stopping_rule() -> dict[str, Any]:
    """It bets on noise, tracks its own t-statistic from the first sealed row, and stops for good once that is high."""
    bet = "zscore(returns)"
    earned = f"fill_null(cs_mean(ts_delay({bet}, 2) * returns) * (ts_delay(close, {OPEN_ROWS}) > 0), 0)"
    # The constant keeps it from stopping on too few returns to be tested.
    score = f"fill_null(ts_sum({earned}, 500) / sqrt(ts_sum({earned} ** 2, 500) + 0.0002), 0)"
    return strategy(f"{bet} * (fill_null(ts_max({score}, 500), 0) < 1.9)")


def stops_when_ahead(project: Project, random: Random) -> bool:
    return project.confirm(stopping_rule(), 1).confirmed


# Each searcher, its looks, and the market's yearly gain.
SEARCHERS: dict[str, tuple[Searcher, int, float]] = {
    "The best of a screen": (best_of_screen, 1, 0.0),
    "The signed sum of its eight best": (sum_of_eight, 1, 0.0),
    "A hill climber with 500 trials": (hill_climber, 1, 0.0),
    "The best long-only strategy, in a market that gains 30% a year": (long_only, 1, 0.3),
    "A searcher that adapts to each of five looks": (five_looks, 5, 0.0),
    "A formula that stops once it is ahead on the sealed dates": (stops_when_ahead, 1, 0.0),
    "Five looks, if their figures were not withheld": (five_looks_with_figures, 5, 0.0),
}


def share(outcomes: list[bool]) -> str:
    rate = sum(outcomes) / len(outcomes)
    return f"{rate:.1%} ± {math.sqrt(rate * (1 - rate) / len(outcomes)):.1%} of {len(outcomes)}"


def false_discoveries(folder: Path, panels: int) -> Rows:
    for number, (name, (search, looks, gain)) in enumerate(SEARCHERS.items()):
        outcomes = []
        for seed in range(number * 100_000, number * 100_000 + panels):
            # A gain that follows each asset's beta is no edge.
            returns = noise(seed, OPEN_ROWS + 2 * YEAR) + gain / YEAR * np.linspace(0.5, 1.5, ASSETS)
            with tempfile.TemporaryDirectory(dir=folder) as place:
                outcomes.append(search(project_on(Path(place), returns, looks), Random(seed)))
        yield f"Noise: {name[0].lower()}{name[1:]}", share(outcomes)


def confirms_edge(folder: Path, seed: int, sharpe: float | None, years: int = 5) -> tuple[bool, float]:
    """On a market where the field x has this true `sharpe`, by default the detectable one. Returns that too."""
    random = np.random.default_rng(seed)
    rows = OPEN_ROWS + years * YEAR
    x = random.permuted(np.tile([1.0, -1.0], (rows, ASSETS // 2)), axis=1)
    shocks = random.standard_t(5, (rows, ASSETS)) / math.sqrt(5 / 3) + random.normal(size=(rows, 1))
    if sharpe is None:
        sharpe = project_on(folder / "blank", 0.01 * shocks).holdout.detectable_sharpe
    returns = 0.01 * (shocks + sharpe / math.sqrt(YEAR * ASSETS) * np.roll(x, 2, axis=0))
    return project_on(folder / "edge", returns, x=x).confirm(strategy("x"), 1).confirmed, sharpe


def power(folder: Path, panels: int) -> Rows:
    for first, sharpe in ((1_000_000, 1.5), (2_000_000, None)):
        outcomes = []
        for seed in range(first, first + panels):
            with tempfile.TemporaryDirectory(dir=folder) as place:
                is_confirmed, true = confirms_edge(Path(place), seed, sharpe)
            outcomes.append(is_confirmed)
        stated = "" if sharpe else ", which `init` calls detectable"
        yield f"A true Sharpe ratio of {true:.2f}{stated}, with five sealed years", share(outcomes)


def seal(folder: Path, panels: int) -> Rows:
    plain = open_outputs(folder / "plain", ())
    variants = [*((change,) for change in SEALED_CHANGES), SEALED_CHANGES]
    others = [open_outputs(folder / f"variant {number}", changes) for number, changes in enumerate(variants)]
    differing = sum(plain[name] != other.get(name) for other in others for name in plain)
    yield (
        f"Outputs that differ, in {len(variants)} projects with other sealed rows",
        f"{differing} of {len(plain) * len(others)}",
    )


def durability(folder: Path, panels: int) -> Rows:
    yield "One process, killed 50 times", json.dumps(killed_workers(folder / "one", 50, 1, looks=100))
    yield "Four processes at once, each killed 5 times", json.dumps(killed_workers(folder / "four", 5, 4, looks=20))
    yield "Writes that fail for lack of room, in 50 tries", json.dumps(full_disk(folder / "full", 50))


def agreement(folder: Path, panels: int) -> Rows:
    for kind, (count, gap) in gaps_to_alphalens(folder / "real", 8_000, (1, 5, 10, 21, 63)).items():
        yield f"The largest gap to alphalens: {kind}", f"{gap:.0e}, in {count:,} values"


PARTS = {part.__name__: part for part in (false_discoveries, power, seal, durability, agreement)}


def print_table(description: str, parts: Mapping[str, Callable[[Path, int], Rows]], panels: int) -> None:
    """Run the `parts` that the command line asks for, by default on so many `panels`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--panels", type=int, default=panels)
    options = parser.parse_args()
    print("| Case | Result |\n|---|---|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            for row in parts[name](Path(folder), options.panels):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    print_table(__doc__, PARTS, 400)
