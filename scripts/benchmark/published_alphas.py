"""Formulas from Zura Kakushadze, "101 Formulaic Alphas" (2016), in the factor language, by the paper's numbers.

They need only `open`, `high`, `low`, `close` and `volume`. Both `alpha101v` and KunQuant ship each of them.
"""

_CHANGE = "ts_delta(close, 1)"
# The mean daily fall over rows 20 to 10 ago, less that over the last 10.
_BEND = "((ts_delay(close, 20) - ts_delay(close, 10)) / 10 - (ts_delay(close, 10) - close) / 10)"


def _trend_or_reversal(days: int) -> str:
    is_trend = f"ts_min({_CHANGE}, {days}) > 0 or ts_max({_CHANGE}, {days}) < 0"
    return f"if_else({is_trend}, {_CHANGE}, -{_CHANGE})"


ALPHAS = {
    2: "-ts_corr(rank(ts_delta(log(volume), 2)), rank((close - open) / open), 6)",
    3: "-ts_corr(rank(open), rank(volume), 10)",
    4: "-ts_rank(rank(low), 9)",
    6: "-ts_corr(open, volume, 10)",
    8: "-rank(ts_delta(ts_sum(open, 5) * ts_sum(returns, 5), 10))",
    9: _trend_or_reversal(5),
    10: f"rank({_trend_or_reversal(4)})",
    12: f"sign(ts_delta(volume, 1)) * -{_CHANGE}",
    14: "-rank(ts_delta(returns, 3)) * ts_corr(open, volume, 10)",
    18: "-rank(ts_std_dev(abs(close - open), 5) + (close - open) + ts_corr(close, open, 10))",
    19: "-sign(close - ts_delay(close, 7) + ts_delta(close, 7)) * (1 + rank(1 + ts_sum(returns, 250)))",
    20: "-rank(open - ts_delay(high, 1)) * rank(open - ts_delay(close, 1)) * rank(open - ts_delay(low, 1))",
    22: "-ts_delta(ts_corr(high, volume, 5), 5) * rank(ts_std_dev(close, 20))",
    23: "if_else(ts_sum(high, 20) / 20 < high, -ts_delta(high, 2), 0)",
    24: "if_else(ts_delta(ts_sum(close, 100) / 100, 100) / ts_delay(close, 100) <= 0.05, "
    "ts_min(close, 100) - close, -ts_delta(close, 3))",
    26: "-ts_max(ts_corr(ts_rank(volume, 5), ts_rank(high, 5), 5), 3)",
    30: f"(1 - rank(ts_sum(sign({_CHANGE}), 3))) * ts_sum(volume, 5) / ts_sum(volume, 20)",
    33: "rank(-(1 - open / close))",
    34: f"rank(1 - rank(ts_std_dev(returns, 2) / ts_std_dev(returns, 5)) + (1 - rank({_CHANGE})))",
    35: "ts_rank(volume, 32) * (1 - ts_rank(close + high - low, 16)) * (1 - ts_rank(returns, 32))",
    37: "rank(ts_corr(ts_delay(open - close, 1), close, 200)) + rank(open - close)",
    38: "-rank(ts_rank(close, 10)) * rank(close / open)",
    40: "-rank(ts_std_dev(high, 10)) * ts_corr(high, volume, 10)",
    44: "-ts_corr(high, rank(volume), 5)",
    46: f"if_else({_BEND} > 0.25, -1, if_else({_BEND} < 0, 1, -{_CHANGE}))",
    49: f"if_else({_BEND} < -0.1, 1, -{_CHANGE})",
    51: f"if_else({_BEND} < -0.05, 1, -{_CHANGE})",
    53: "-ts_delta((close - low - (high - close)) / (close - low), 9)",
    54: "-((low - close) * open ** 5) / ((low - high) * close ** 5)",
    55: "-ts_corr(rank((close - ts_min(low, 12)) / (ts_max(high, 12) - ts_min(low, 12))), rank(volume), 6)",
    101: "(close - open) / (high - low + 0.001)",
}
