"""The factor language, a cell at a time and slow on purpose. It shares no code with the product.

A *grid* is a list of rows, each with a float or None for each asset. Sums are exact fractions, rounded once.
"""

import ast
import math
import operator
import statistics
from fractions import Fraction

FLAT = Fraction(1, 10**12)


def mean(values, weights=None):
    weights = [Fraction(weight) for weight in weights or [1] * len(values)]
    return sum(Fraction(value) * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def distances(values):
    centre = mean(values)
    gaps = [Fraction(value) - centre for value in values]
    is_flat = mean([gap**2 for gap in gaps]) <= (FLAT * centre) ** 2
    return [0] * len(gaps) if is_flat else gaps


def covariance(x, y):
    return mean([a * b for a, b in zip(distances(x), distances(y), strict=True)])


def deviation(values):
    return math.sqrt(covariance(values, values))


def rank_among(value, values):
    places = [place for place, other in enumerate(sorted(values)) if other == value]
    return mean(places) / (len(values) - 1)


def quantile(values, share):
    ordered, place = sorted(map(Fraction, values)), Fraction(share) * (len(values) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + place % 1 * (above - below)


def residual(x, y, pairs):
    xs, ys = zip(*pairs, strict=True)
    slope = covariance(xs, ys) / (covariance(ys, ys) or 1)
    left = [a - slope * b for a, b in zip(distances(xs), distances(ys), strict=True)]
    return 0 if mean([each**2 for each in left]) <= FLAT**2 * covariance(xs, xs) else left[pairs.index((x, y))]


def sign(x):
    return (x > 0) - (x < 0)


BY_CELL = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "neg": operator.neg,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
    "not": operator.not_,
    "abs": abs,
    "sign": sign,
    "log": math.log,
    "sqrt": math.sqrt,
    "min": min,
    "max": max,
    "signed_power": lambda x, p: sign(x) * math.pow(abs(x), p),
    "exp": math.exp,
    "clip": lambda x, low, high: min(max(x, low), high),
}
TAKING_NULLS = {
    "if_else": lambda c, x, y: None if c is None else x if c else y,
    "fill_null": lambda x, y: y if x is None else x,
}
# From the value now and the value d rows ago.
LAGGED = {
    "ts_delay": lambda now, then: then,
    "ts_delta": lambda now, then: None if now is None else now - then,
    "ts_return": lambda now, then: None if now is None else now / then - 1,
}
# From windows, oldest first.
WINDOWED = {
    "ts_sum": lambda x: mean(x) * len(x),
    "ts_mean": mean,
    "ts_product": lambda x: math.prod(map(Fraction, x)),
    "ts_min": min,
    "ts_max": max,
    "ts_arg_min": lambda x: len(x) - 1 - x.index(min(x)),
    "ts_arg_max": lambda x: len(x) - 1 - x.index(max(x)),
    "ts_decay_linear": lambda x: mean(x, range(1, len(x) + 1)),
    "ts_ema": lambda x: mean(x[::-1], [(1 - Fraction(2, len(x) // 3 + 1)) ** age for age in range(len(x))]),
    "ts_std_dev": deviation,
    "ts_zscore": lambda x: distances(x)[-1] / deviation(x),
    "ts_rank": lambda x: rank_among(x[-1], x),
    "ts_covariance": covariance,
    "ts_corr": lambda x, y: covariance(x, y) / (deviation(x) * deviation(y)),
    "ts_median": lambda x: quantile(x, 0.5),
    "ts_skew": lambda x: mean([gap**3 for gap in distances(x)]) / deviation(x) ** 3,
    "ts_beta": lambda x, y: covariance(x, y) / covariance(y, y),
}
# From an asset's value and those of its peers, itself among them.
ACROSS = {
    "rank": rank_among,
    "demean": lambda x, peers: distances(peers)[peers.index(x)],
    "zscore": lambda x, peers: distances(peers)[peers.index(x)] / deviation(peers),
    "scale": lambda x, peers: x / math.fsum(map(abs, peers)),
    "cs_mean": lambda x, peers: mean(peers),
    "cs_median": lambda x, peers: quantile(peers, 0.5) if peers else None,
}
ACROSS |= {f"group_{name}": ACROSS[name] for name in ("rank", "demean", "zscore")} | {"group_mean": ACROSS["cs_mean"]}
OPERATORS = {*BY_CELL, *TAKING_NULLS, *LAGGED, *WINDOWED, *ACROSS, "winsorize", "neutralize"}

SIGN_NAMES = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.USub: "neg",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
}


def name_and_arguments(node):
    match node:
        case ast.UnaryOp(op, operand):
            return SIGN_NAMES[type(op)], [operand]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return SIGN_NAMES[type(op)], [left, right]
        case ast.BoolOp(op, operands):
            return SIGN_NAMES[type(op)], operands
        case ast.Call(ast.Name(name), arguments, []):
            return name, arguments
    raise KeyError(node)


def cell(name, grids, days, row, asset):
    here = [grid[row][asset] for grid in grids]
    if name in TAKING_NULLS:
        return TAKING_NULLS[name](*here)
    if name in BY_CELL:
        return None if None in here else BY_CELL[name](*here)
    if name in LAGGED:
        then = grids[0][row - days][asset] if row >= days else None
        return None if then is None else LAGGED[name](here[0], then)
    if name in WINDOWED:
        first = row + 1 - (3 * days if name == "ts_ema" else days)
        windows = [[values[asset] for values in grid[first : row + 1]] for grid in grids]
        return None if first < 0 or any(None in window for window in windows) else WINDOWED[name](*windows)
    if None in (here[1:] if name in ("cs_mean", "cs_median", "group_mean") else here):
        return None
    if name == "neutralize":
        return residual(*here, [pair for pair in zip(grids[0][row], grids[1][row], strict=True) if None not in pair])
    if name == "winsorize":
        known = [x for x in grids[0][row] if x is not None]
        return min(max(here[0], quantile(known, here[1])), quantile(known, 1 - here[1]))
    groups = grids[1][row] if name.startswith("group_") else [0] * len(grids[0][row])
    peers = [x for x, group in zip(grids[0][row], groups, strict=True) if x is not None and group == groups[asset]]
    return ACROSS[name](here[0], peers)


def signal(text, fields):
    def grid_of(formula):
        def value(row, asset):
            try:
                result = None if fields["close"][row][asset] is None else formula(row, asset)
                return float(result) if result is not None and math.isfinite(result) else None
            except (ZeroDivisionError, OverflowError, ValueError):
                return None

        return [[value(row, asset) for asset in range(len(closes))] for row, closes in enumerate(fields["close"])]

    def evaluate(node):
        if isinstance(node, ast.Constant):
            return grid_of(lambda row, asset: node.value)
        if isinstance(node, ast.Name):
            return grid_of(lambda row, asset: fields[node.id][row][asset])
        name, arguments = name_and_arguments(node)
        days = arguments[-1].value if name.startswith("ts_") else 0
        grids = [evaluate(argument) for argument in (arguments[:-1] if days else arguments)]
        return grid_of(lambda row, asset: cell(name, grids, days, row, asset))

    return evaluate(ast.parse(text, mode="eval").body)


def last_known(grid, row, asset, max_rows=math.inf):
    known = (grid[earlier][asset] for earlier in range(row, -1, -1) if row - earlier <= max_rows)
    return next((value for value in known if value is not None), None)


def spot(closes, row, asset):
    before = last_known(closes, row - 1, asset)
    return None if before is None else last_known(closes, row, asset) / before - 1


def fields_of(columns):
    """From a panel's columns as given, with None where there is no row or no value."""
    closes = columns["close"]

    def value(name, row, asset):
        close = last_known(closes, row, asset, 10)
        if close is None:
            return None
        if name == "returns":
            return spot(closes, row, asset)
        if name in ("open", "high", "low", "volume"):
            return columns[name][row][asset] if closes[row][asset] else 0.0 if name == "volume" else close
        return last_known(columns[name], row, asset, 10)

    assets = range(len(closes[0]))
    return {
        name: [[value(name, row, asset) for asset in assets] for row in range(len(closes))]
        for name in ("returns", *columns)
    }


def share_of_top(x, values, k):
    """The chance of a place among the k highest, if ties were drawn by lot."""
    places = [place for place, other in enumerate(sorted(values, reverse=True)) if other == x]
    return mean([place < k for place in places])


def targets(row, portfolio):
    known = [x for x in row if x is not None]
    direction = portfolio["direction"]
    if portfolio["method"] == "top_k":
        k = min(portfolio["k"], len(known) // 2 if direction == "market_neutral" else len(known))
        longs = [share_of_top(x, known, k) / max(1, k) for x in known]
        shorts = [-share_of_top(-x, [-y for y in known], k) / max(1, k) for x in known]
        both = [(long + short) / 2 for long, short in zip(longs, shorts, strict=True)]
        weights = {"long": longs, "short": shorts, "market_neutral": both}[direction]
    else:
        sides = {"long": [max(x, 0) for x in known], "short": [min(x, 0) for x in known], "both": known}
        sizes = [Fraction(x) for x in (sides | {"market_neutral": known and distances(known)})[direction]]
        gross = sum(map(abs, sizes))
        weights = [size / (max(1, gross) if portfolio["method"] == "direct" else gross or 1) for size in sizes]
    remaining = iter(weights)
    return [0.0 if x is None else float(next(remaining)) for x in row]


def backtest(closes, signals, strategy, sessions, cost_rate):
    """Each session's net return and weights, and all the weight traded."""
    assets = range(len(closes[0]))
    held = [0.0 for _ in assets]
    returns = []
    weights = []
    turnover = 0.0
    for count, row in enumerate(sessions):
        wanted = targets(signals[row - 2], strategy["portfolio"])
        now = list(held)
        for asset in assets:
            if count % strategy["rebalance_days"] == 0 and closes[row - 1][asset] is not None:
                now[asset] = wanted[asset]
            if all(later[asset] is None for later in closes[row:]):
                now[asset] = 0.0
        traded = sum(abs(now[asset] - held[asset]) for asset in assets)
        moves = [spot(closes, row, asset) or 0.0 for asset in assets]
        gross = sum(now[asset] * moves[asset] for asset in assets)
        held = [now[asset] * (1 + moves[asset]) / max(0.01, 1 + gross) for asset in assets]
        if row == sessions[-1]:
            traded += sum(map(abs, held))
        returns.append(max(-0.99, gross - cost_rate * traded))
        weights.append(now)
        turnover += traded
    return returns, weights, turnover


def annual_sharpe(returns, periods):
    spread = statistics.stdev(returns)
    return statistics.fmean(returns) / spread * math.sqrt(periods) if spread > 1e-12 else 0.0


def metrics(columns, signals, strategy, sessions, cost_rate, windows=4, periods=252):
    returns, weights, turnover = backtest(columns["close"], signals, strategy, sessions, cost_rate)
    hidden = fields_of(columns)["returns"][sessions.start : sessions.stop]
    market = [statistics.fmean([x for x in row if x is not None] or [0]) for row in hidden]
    beta = statistics.linear_regression(market, returns).slope if statistics.pstdev(market) > 1e-12 else 0.0
    by_asset = [[x for x in column if x is not None] for column in zip(*hidden, strict=True)]
    moving = [risk for known in by_asset if len(known) > 1 and (risk := statistics.stdev(known)) > 1e-12]
    exposures = [sum(map(abs, row)) for row in weights]
    active = [count for count, exposure in enumerate(exposures) if exposure >= 0.01]
    window_days = len(sessions) // windows
    return {
        "raw_sharpe": annual_sharpe(returns, periods),
        "realized_volatility": statistics.stdev(returns) * math.sqrt(periods),
        "turnover": turnover,
        "max_weight": max(abs(weight) for row in weights for weight in row),
        "active_fraction": statistics.fmean(exposures),
        "active_session_fraction": len(active) / len(sessions),
        "active_windows": len({count // window_days for count in active}),
        "reference_window_risk": max(1e-6, statistics.median(moving or [0]) * math.sqrt(window_days)),
        "market_beta": beta,
        "residual_sharpe": annual_sharpe([x - beta * y for x, y in zip(returns, market, strict=True)], periods),
    }
