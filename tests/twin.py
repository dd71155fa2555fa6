"""The engine's slow, obvious twin: one strategy, one session and one asset at a time, straight from docs/scoring.md.

It shares no arithmetic with the product. A market is read only for its dates, closes, spreads and rates.
"""

import itertools
import math
import statistics
from dataclasses import dataclass

import numpy as np

QUANTILE, PROBABILITY = statistics.NormalDist().inv_cdf, statistics.NormalDist().cdf


def mean(values):
    return math.fsum(values) / len(values)


def deviation(values):
    centre = mean(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1))


def daily_sharpe(returns):
    return mean(returns) / deviation(returns) if deviation(returns) > 1e-12 else 0.0


class Asset:
    def __init__(self, market, column):
        self.close = market.close[:, column].tolist()
        self.spread = market.spread_bps[:, column].tolist()
        self.differential = market.rates and (market.rates.base[:, 0] - market.rates.quote[:, column]).tolist()
        self.spot, self.carry, self.total = [0.0], [0.0], [0.0]
        for row, (before, date) in enumerate(itertools.pairwise(market.dates.tolist()), 1):
            self.spot.append(self.close[row] / self.close[row - 1] - 1)
            self.carry.append(self.differential[row - 1] / 100 * (date - before).days / 365 if market.rates else 0.0)
            self.total.append((1 + self.spot[-1]) * (1 + self.carry[-1]) - 1)


@dataclass
class Position:
    asset: Asset
    side: int
    fill_row: int


def wants_entry(rule, close, side, seen):
    days = rule["lookback_days"]
    match rule["type"]:
        case "momentum_threshold":
            return side * (close[seen] / close[seen - days] - 1) >= rule["threshold"]
        case "mean_reversion_zscore":
            window = close[seen - days + 1 : seen + 1]
            z = (close[seen] - mean(window)) / max(deviation(window), 1e-12)
            return len(set(window)) > 1 and side * z <= -rule["entry_z"]
    rows = range(seen - rule["confirmation_days"] + 1, seen + 1)
    if side > 0:
        return all(close[row] >= max(close[row - days : row]) * (1 + rule["buffer_pct"]) for row in rows)
    return all(close[row] <= min(close[row - days : row]) * (1 - rule["buffer_pct"]) for row in rows)


def wants_exit(rule, position, seen, session_row):
    if "max_holding_days" in rule:
        return session_row - 1 - position.fill_row >= rule["max_holding_days"]
    path = position.asset.close[position.fill_row : seen + 1]
    if "stop_pct" in rule:
        return position.side * (path[-1] / path[0] - 1) <= -rule["stop_pct"]
    best = max(path, key=lambda price: position.side * price)
    return position.side * (path[-1] / best - 1) <= -rule["trail_pct"]


def book_sizes(rule, book, seen):
    if rule["method"] == "equal_weight":
        return [1 / len(book) for _ in book]
    histories = [position.asset.total[seen - rule["lookback_days"] + 1 : seen + 1] for position in book]
    risks, cap = [max(deviation(history), 0.05 / math.sqrt(252)) for history in histories], rule["max_weight"]
    if rule["method"] == "fractional_kelly":
        edges = [max(0, position.side * mean(history) / 2) for position, history in zip(book, histories, strict=True)]
        sizes = [min(cap, rule["fraction"] * edge / risk**2) for edge, risk in zip(edges, risks, strict=True)]
        return [size / max(1, sum(sizes)) for size in sizes]
    # The calmest assets reach the cap first, so they are served first.
    sizes, cash, waiting = [0.0] * len(book), 1.0, sorted(range(len(book)), key=risks.__getitem__)
    while waiting:
        sizes[waiting[0]] = min(cap, cash / risks[waiting[0]] / sum(1 / risks[slot] for slot in waiting))
        cash -= sizes[waiting.pop(0)]
    return sizes


class Twin:
    def __init__(self, market, rules, windows, window_days):
        self.assets = [Asset(market, column) for column in range(len(market.symbols))]
        self.rules, self.windows, self.window_days = rules, windows, window_days

    def candidates(self, strategy, side, seen):
        rule, neutral = strategy["universe_filter"], strategy.get("direction") == "market_neutral"
        if rule.get("rank_by") == "long_eur_carry":
            ranked = sorted((asset for asset in self.assets if asset.differential), key=lambda a: a.differential[seen])
        else:
            ranked = sorted(self.assets, key=lambda asset: asset.close[seen] / asset.close[seen - 252] - 1)
        if (rule["side"] == "top") != (neutral and side < 0):
            ranked.reverse()
        return ranked[: min(rule["k"], len(ranked) // 2) if neutral else rule["k"]]

    def window_weights(self, strategy, first_row):
        sides = {"long": [1], "short": [-1], "market_neutral": [1, -1]}[strategy.get("direction", "long")]
        positions = []
        for row in range(first_row, first_row + self.window_days):
            seen = row - 1 - self.rules.execution.fill_lag
            sold = [position for position in positions if wants_exit(strategy["exit"], position, seen, row)]
            positions = [position for position in positions if position not in sold]
            for side in sides:
                for asset in self.candidates(strategy, side, seen):
                    taken = [
                        position.asset for position in positions + ([] if self.rules.execution.allows_reentry else sold)
                    ]
                    has_room = (
                        sum(position.side == side for position in positions) < strategy["sizing"]["max_positions"]
                    )
                    if has_room and asset not in taken and wants_entry(strategy["entry"], asset.close, side, seen):
                        positions.append(Position(asset, side, row - 1))
            books = [[position for position in positions if position.side == side] for side in sides]
            sizes = [book_sizes(strategy["sizing"], book, seen) for book in books]
            if len(sides) == 2:
                smaller = min(map(sum, sizes))
                sizes = [[size * smaller / (2 * sum(own)) if smaller else 0.0 for size in own] for own in sizes]
            held = zip(itertools.chain(*books), itertools.chain(*sizes), strict=True)
            yield row, {position.asset: position.side * size for position, size in held}

    def sessions(self, strategy, cutoff):
        """For each session: its return, its turnover, its carry and its weights."""
        for first_row in range(cutoff, cutoff + self.windows * self.window_days, self.window_days):
            after = {}
            for row, weights in self.window_weights(strategy, first_row):
                gross = sum(weight * asset.total[row] for asset, weight in weights.items())
                trades = [(abs(weights.get(a, 0) - after.get(a, 0)), a.spread[row - 1]) for a in weights | after]
                after = weights
                if self.rules.execution.charges_drift:
                    after = {a: weight * (1 + a.total[row]) / max(0.01, 1 + gross) for a, weight in weights.items()}
                if row == first_row + self.window_days - 1:
                    trades += [(abs(weight), asset.spread[row]) for asset, weight in after.items()]
                cost = sum(size * (self.rules.execution.cost_bps + spread) / 10_000 for size, spread in trades)
                carry = sum(weight * (1 + asset.spot[row]) * asset.carry[row] for asset, weight in weights.items())
                yield max(-0.99, gross - cost), sum(size for size, _ in trades), carry, list(weights.values())

    def by_window(self, values):
        return [values[start : start + self.window_days] for start in range(0, len(values), self.window_days)]

    def score_group(self, strategies, cutoff):
        """The main metrics of a group of valid strategies."""
        horizon, rules = self.windows * self.window_days, self.rules.grading
        moving = [size for a in self.assets if (size := deviation(a.spot[cutoff : cutoff + horizon])) > 1e-12]
        risk = max(1e-6, math.sqrt(self.window_days) * statistics.median(moving or [0]))
        runs = [list(zip(*self.sessions(strategy, cutoff), strict=True)) for strategy in strategies]
        streams = [run[0] for run in runs]
        null = 1 / math.sqrt(horizon - 1)
        observed = deviation([daily_sharpe(stream) for stream in streams]) if len(streams) > 1 else null
        dispersion = {"null": null, "observed": observed, "floored": max(null, observed)}[rules.dispersion]
        shares = pbo_shares([[daily_sharpe(part) * 252**0.5 for part in self.by_window(x)] for x in streams], rules)
        scores = []
        for (returns, turnover, carry, weights), share in zip(runs, shares, strict=True):
            exposures = [sum(map(abs, session)) for session in weights]
            active = [any(abs(weight) >= 0.01 for weight in session) for session in weights]
            logs = sorted(sum(map(math.log1p, window)) for window in self.by_window(returns))
            shortfall = max(0, -mean(sorted(returns)[: math.ceil(horizon / 20)]))
            scores.append(
                {
                    "raw_sharpe": daily_sharpe(returns) * 252**0.5,
                    "dsr": deflated(returns, dispersion, max(len(strategies), rules.min_trials)),
                    "pbo_contribution": share,
                    "behavioral_effective_rank": effective_rank(streams),
                    "turnover": sum(turnover),
                    "carry_contribution": sum(carry),
                    "window_tail_score": mean(logs[: max(2, math.ceil(self.windows / 4))]) / risk,
                    "expected_shortfall_ratio": shortfall * math.sqrt(self.window_days) / risk,
                    "active_fraction": mean(exposures if rules.activity == "exposure" else active),
                    "active_windows": sum(map(any, self.by_window(active))),
                    "mean_active_gross_exposure": mean(list(itertools.compress(exposures, active)) or [0]),
                    "max_weight": max((abs(weight) for session in weights for weight in session), default=0),
                }
            )
        return scores


def deflated(returns, dispersion, trials):
    size, centre, sharpe = deviation(returns), mean(returns), daily_sharpe(returns)
    if size <= 1e-12:
        return 0.0
    skew, kurtosis = (mean([((value - centre) / size) ** power for value in returns]) for power in (3, 4))
    luck = 0.0
    if trials > 1:
        luck = (1 - np.euler_gamma) * QUANTILE(1 - 1 / trials) + np.euler_gamma * QUANTILE(1 - 1 / trials / math.e)
    noise = math.sqrt(max(1e-12, 1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (len(returns) - 1))
    return PROBABILITY((sharpe - dispersion * luck) / noise)


def pbo_shares(window_sharpes, rules):
    def is_close(a, b):
        return abs(a - b) <= 1e-8 + 1e-5 * abs(b)

    count, windows, linear = len(window_sharpes), range(len(window_sharpes[0])), rules.blames_first_winner
    splits, shares = list(itertools.combinations(windows, len(windows) // 2)), [0.0] * count
    for chosen in splits if count > 1 else []:
        inside = [mean([own[window] for window in chosen]) for own in window_sharpes]
        outside = [mean([own[window] for window in windows if window not in chosen]) for own in window_sharpes]
        winners = [member for member in range(count) if is_close(inside[member], max(inside))][: 1 if linear else None]
        for winner in winners:
            others = outside[:winner] + outside[winner + 1 :]
            rank = 1 + sum(0.5 if is_close(other, outside[winner]) else other < outside[winner] for other in others)
            if rank <= (count + 1) / 2 if linear else rank < (count + 1) / 2:
                shares[winner] += 1 / len(winners) / len(splits)
    return shares


def effective_rank(streams):
    moving = [stream for stream in streams if deviation(stream) * math.sqrt(len(stream) - 1) > 1e-12]
    if len(moving) < 2:
        return len(moving)
    shares = np.linalg.eigvalsh(np.corrcoef(moving)) / len(moving)
    return math.exp(-sum(share * math.log(share) for share in shares if share > 0))
