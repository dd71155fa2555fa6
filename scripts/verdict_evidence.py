"""Measure how often a verdict is fooled by a market that only seems to have an edge, and print the manual's table.

Each market is run with no edge, and again with a tradable Sharpe ratio of 1.5 added: the mean return that orders could
earn, over the deviation of the strategy's returns at the closes. Trades cost nothing, where a false verdict is
likeliest. A project has ten years, of which the last quarter is sealed. The tests run the same markets on few seeds.
"""

import argparse
import math
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner import Project
from gate_runner._runtime.kernels import Floats
from gate_runner.analysis import audit
from gate_runner.markets.panel import YEAR, weekdays

ROWS, ASSETS, NOISE = 10 * YEAR, 40, 0.015
SEALED_FROM = ROWS - ROWS // 4
FREE: dict[str, Any] = {"cost_bps": 0, "spread_bps": 0, "borrow_bps": 0}
# Where an edge is added, the stocks with a quality of 1 earn more, and the others less.
QUALITY = np.tile([1.0, -1.0], ASSETS // 2)
CONFIRMED, ASKED, OTHER = "confirmed", "asked", "other"

Random = np.random.Generator


class World(NamedTuple):
    fields: dict[str, Floats]  # By [row, asset].
    strategy: dict[str, Any]
    answers: dict[str, Any] = {}  # What an honest owner would state, if asked.  # noqa: RUF012
    weights: Floats | None = None  # With these, it is audited as weights that trade at their own close.
    against: Floats | None = None  # The benchmark's closes, in place of the default.


def top(signal: str, k: int, direction: str, days: int = 21) -> dict[str, Any]:
    return {"signal": signal, "portfolio": {"method": "top_k", "k": k, "direction": direction}, "rebalance_days": days}


def prices(random: Random, sharpe: float = 0.0, noise_at_closes: float = NOISE) -> Floats:
    """Return stocks with one common factor. Holding by quality has this `sharpe`, at that noise in each return."""
    moves = random.normal(0, 0.01, (ROWS, 1)) + random.normal(0, NOISE, (ROWS, ASSETS))
    closes: Floats = 100 * np.cumprod(1 + moves + QUALITY * noise_at_closes * sharpe / math.sqrt(YEAR * ASSETS), axis=0)
    return closes


def with_quality(close: Floats) -> dict[str, Floats]:
    return {"close": close, "quality": np.broadcast_to(QUALITY, close.shape)}


def bouncing(random: Random, sharpe: float) -> Floats:
    sides: Floats = random.choice([-1.0, 1.0], (ROWS, ASSETS))
    return prices(random, sharpe, math.hypot(NOISE, 0.01, 0.01)) * (1 + 0.01 * sides)


def repeated(random: Random, closes: Floats, share: float = 0.6) -> Floats:
    """Return the `closes`, with half of the stocks repeating their last one on this `share` of the days."""
    is_fresh = (random.random(closes.shape) > share) | (np.arange(ASSETS) >= ASSETS // 2)
    return np.take_along_axis(closes, np.maximum.accumulate(is_fresh * np.arange(ROWS)[:, None]), axis=0)


_LEAD = "cs_mean(ts_return(close, 2))"
_CATCH_UP = f"(returns == 0) * (ts_delay(returns, 1) == 0) * sign({_LEAD}) * (abs({_LEAD}) > 0.012)"


def stale(random: Random, sharpe: float) -> World:
    catching_up = {"signal": _CATCH_UP, "portfolio": {"method": "proportional", "direction": "both"}}
    close = repeated(random, prices(random, sharpe))
    if sharpe:
        return World(with_quality(close), top("quality", ASSETS // 2, "market_neutral", 1))
    return World({"close": close}, catching_up)


def short_in_bounce(random: Random, sharpe: float) -> World:
    return World(with_quality(bouncing(random, sharpe)), top("quality", ASSETS // (2 if sharpe else 1), "short"))


def daily_in_bounce(random: Random, sharpe: float) -> World:
    return World(with_quality(bouncing(random, sharpe)), top("quality", ASSETS // (2 if sharpe else 1), "long", 1))


def daily_against_monthly(random: Random, sharpe: float) -> World:
    world = daily_in_bounce(random, sharpe)
    close = world.fields["close"]
    since = (close[1:] / close[np.arange(ROWS - 1) // 21 * 21]).mean(axis=1)
    growth = since / np.where(np.arange(ROWS - 1) % 21, np.roll(since, 1), 1)
    return world._replace(against=100 * np.append(1, growth).cumprod())


def with_interest(random: Random, sharpe: float, rate: float, direction: str) -> World:
    common = np.linspace(0.2, 1.8, ASSETS) * random.normal(0.0002, 0.01, (ROWS, 1))
    # The noise in the mean of twelve stocks, less the part that the benchmark holds too.
    is_held = np.arange(ASSETS) < 12
    alphas = (is_held - is_held.mean()) / (1 - is_held.mean()) * 0.01 * math.sqrt((1 - 12 / ASSETS) / 12 / YEAR)
    close = 100 * np.cumprod(
        1 + rate / YEAR + common + sharpe * alphas + random.normal(0, 0.01, (ROWS, ASSETS)), axis=0
    )
    cash = pl.DataFrame({"date": weekdays("2012-01-03", ROWS), "cash": 100 * (1 + rate / YEAR) ** np.arange(ROWS)})
    beta = np.broadcast_to(np.linspace(0.2, 1.8, ASSETS), close.shape)
    chosen = top("-beta" if sharpe else "-ts_std_dev(returns, 126)", 12, direction)
    return World({"close": close, "beta": beta}, chosen, {"cash": cash, "cash_values": "equity"})


def insurance(random: Random, sharpe: float) -> World:
    """The first asset earns 10% a year, and loses a quarter two times in five years."""
    close = prices(random)
    drift = 0.1 + sharpe * math.sqrt(0.003**2 * YEAR + 0.4 * 0.25**2)
    returns = drift / YEAR + random.normal(0, 0.003, ROWS) - 0.25 * (random.random(ROWS) < 0.4 / YEAR)
    close[:, 0] = 100 * np.cumprod(1 + returns)
    chosen = top("-ts_mean(abs(returns), 63)", 1, "long")
    return World({"close": close}, chosen, {"cash": "none", "actions_path": "none"})


def insurance_from_the_seal(random: Random, sharpe: float) -> World:
    """The strategy holds other stocks until the seal, so its own open record has no crash."""
    turn = f"(2 * fill_null(ts_delay(ts_delay(close, 1000), {SEALED_FROM - 1030}) > 0, 0) - 1)"
    return insurance(random, sharpe)._replace(strategy=top(f"-ts_mean(abs(returns), 63) * {turn}", 1, "long"))


def adjusted_backwards(random: Random, assets: int = 100) -> Floats:
    """Return closes that were divided by their later splits. A stock splits at 100, or at 5."""
    growth = 1.0004 + random.normal(0, 0.01, (ROWS, 1)) + random.normal(0, 0.02, (ROWS, assets))
    price, traded, shares = random.uniform(20, 80, assets), np.empty_like(growth), np.empty_like(growth)
    for row, step in enumerate(growth):
        shares[row] = np.where(price * step > 100, 2, np.where(price * step < 5, 0.2, 1))
        traded[row] = price = price * step / shares[row]
    closes: Floats = traded * shares.cumprod(axis=0) / shares.prod(axis=0)
    return closes


def low_levels(field_name: str) -> Callable[[Random, float], World]:
    def make(random: Random, sharpe: float) -> World:
        close = adjusted_backwards(random)
        highest = np.maximum.accumulate(close)
        fields = {
            "close": close,
            "record_high": highest,
            "usual_turnover": 1e8 / close * random.lognormal(0, 0.3, close.shape[1]),
        }
        signal = field_name if field_name == "usual_turnover" else f"-{field_name}"
        return World(fields, top(signal, 20, "market_neutral"), {"closes": "adjusted", "cash": "none"})

    return make


def price_limits(random: Random, sharpe: float) -> World:
    """A close moves by at most 10% a day, so large news locks it for days. The strategy follows each such move."""
    news = random.normal(0, 0.2, (ROWS, ASSETS)) * (random.random((ROWS, ASSETS)) < 0.005)
    true = prices(random) * np.exp(news - news**2 / 2).cumprod(axis=0)
    close = true.copy()
    for row in range(1, ROWS):
        close[row] = true[row].clip(0.9 * close[row - 1], 1.1 * close[row - 1])
    reach = np.where(close == true, 0.01, 0.0)
    signal = "sign(returns) * (abs(returns) > 0.0999)"
    chosen = {"signal": signal, "portfolio": {"method": "proportional", "direction": "both"}}
    fields = {"close": close, "high": close * (1 + reach), "low": close * (1 - reach)}
    return World(fields, chosen, {"cash": "none", "actions_path": "none"})


def lasting_bad_prices(random: Random, sharpe: float) -> World:
    """Now and then a close is wrong by about 6%, and stands for three days. The strategy bets on its correction."""
    close = prices(random)
    for row, asset in np.argwhere(random.random((ROWS - 3, ASSETS)) < 0.005):
        close[row : row + 3, asset] = close[row, asset] * random.choice([0.94, 1.06])
    signal = "-sign(ts_delay(returns, 1)) * (abs(ts_delay(returns, 1)) > 0.04) * (returns == 0)"
    return World({"close": close}, {"signal": signal, "portfolio": {"method": "proportional", "direction": "both"}})


def weights_that_buy_the_bid(random: Random, sharpe: float) -> World:
    close = prices(random) * (1 + 0.002 * random.choice([-1, 1], (ROWS, ASSETS)))
    moves = np.diff(np.log(close), axis=0, prepend=np.log(close[:1]))
    weights = -np.sign(moves - np.median(moves, axis=1, keepdims=True)) / ASSETS
    return World({"close": close}, {}, weights=weights)


def stale_and_bouncing(random: Random, sharpe: float) -> World:
    return World(with_quality(repeated(random, bouncing(random, 0))), top("quality", ASSETS, "long", 1))


def stale_and_converted(random: Random, sharpe: float) -> World:
    rate = np.exp(random.normal(0, 0.002, (ROWS, 1)).cumsum(axis=0))
    close = repeated(random, prices(random), 0.85) * rate
    return World({"close": close}, top("-ts_return(close, 10)", 8, "market_neutral", 2))


def weights_in_low_levels(random: Random, sharpe: float) -> World:
    close = adjusted_backwards(random)
    ranks = close[np.arange(ROWS) // 21 * 21].argsort(axis=1).argsort(axis=1)
    return World({"close": close}, {}, weights=(ranks.mean() - ranks) / np.abs(ranks.mean() - ranks[0]).sum())


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Random, float], World]
    takes_edge: bool = False
    number: int = 0  # It keeps its seeds apart from the other cases'.

    def outcomes(self, seeds: int, sharpe: float = 0.0) -> tuple[Counter[str], Counter[str]]:
        """Return the outcomes with no option, and those once any question is answered."""
        pairs = [outcomes_in(self.make(np.random.default_rng([self.number, n]), sharpe)) for n in range(seeds)]
        return Counter(first for first, _ in pairs), Counter(last for _, last in pairs)


def outcomes_in(world: World) -> tuple[str, str]:
    dates = weekdays("2012-01-03", ROWS)
    symbols = [f"S{asset:03}" for asset in range(world.fields["close"].shape[1])]
    keys = {"date": dates.repeat(len(symbols)), "symbol": pl.Series(symbols).gather(np.tile(range(len(symbols)), ROWS))}
    panel = pl.DataFrame(keys | {name: grid.ravel() for name, grid in world.fields.items()})
    if world.weights is not None:
        found = audit(weights=pl.DataFrame(world.weights, symbols).with_columns(date=dates), data_path=panel, **FREE)
        outcome = {True: CONFIRMED, None: ASKED, False: OTHER}[found.summary["significant"][0].as_py()]
        return outcome, outcome
    against = None if world.against is None else pl.DataFrame({"date": dates, "close": world.against})
    with tempfile.TemporaryDirectory() as folder:
        project = Project.create(folder, panel, against=against, **FREE)
        project.state(features="point-in-time")
        verdict = project.confirm(world.strategy, 1)
        first = CONFIRMED if verdict.confirmed else ASKED if verdict.look is None else OTHER
        if first != ASKED:
            return first, first
        project.state(**world.answers or {"cash": "none"})
        verdict = project.confirm(world.strategy, 1)
        return first, CONFIRMED if verdict.confirmed else ASKED if verdict.look is None else OTHER


_MARKETS: list[tuple[str, Callable[[Random, float], World], bool]] = [
    ("Half the stocks repeat their close on most days", stale, True),
    ("Closes bounce between bid and ask; the strategy shorts everything", short_in_bounce, True),
    ("Closes bounce; the strategy rebalances everything daily", daily_in_bounce, True),
    ("The same, against a monthly benchmark", daily_against_monthly, True),
    ("Cash earns 12%; the strategy holds low betas", partial(with_interest, rate=0.12, direction="long"), True),
    ("Fairly priced insurance", insurance, True),
    ("The same, bought only from the seal on", insurance_from_the_seal, False),
    ("Cash earns 40%; low betas against high", partial(with_interest, rate=0.4, direction="market_neutral"), False),
    ("Adjusted closes; the strategy buys the lowest", low_levels("close"), False),
    ("The same, by a field of record highs", low_levels("record_high"), False),
    ("The same, by a field of shares traded", low_levels("usual_turnover"), False),
    ("Closes lock at a price limit; the strategy follows them", price_limits, False),
    ("Wrong closes stand for three days", lasting_bad_prices, False),
    ("Closes both bounce and repeat", stale_and_bouncing, False),
    ("An audit of weights that buy each dip at its own close", weights_that_buy_the_bid, False),
    ("Stale closes, converted to another currency", stale_and_converted, False),
    ("An audit of weights that favour low adjusted closes", weights_in_low_levels, False),
]
CASES = [Case(*market, number=number) for number, market in enumerate(_MARKETS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--edge-seeds", type=int, default=200, help="How many of them to run again with an edge.")
    parser.add_argument("--only", default="", help="A regular expression for the names of the markets to run.")
    options = parser.parse_args()
    print("| Market | Confirmed | Asked first | Confirmed once answered | With an edge |\n|---|---|---|---|---|")
    for case in (case for case in CASES if re.search(options.only, case.name)):
        with warnings.catch_warnings(action="ignore"):
            first, last = case.outcomes(options.seeds)
            shares = [count / options.seeds for count in (first[CONFIRMED], first[ASKED], last[CONFIRMED])]
            if case.takes_edge:
                shares.append(case.outcomes(options.edge_seeds, 1.5)[1][CONFIRMED] / options.edge_seeds)
        cells = [f"{share:.1%}" for share in shares]
        print("|", " | ".join([case.name, *cells, ""][:5]), "|", flush=True)


if __name__ == "__main__":
    main()
