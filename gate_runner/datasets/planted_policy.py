"""These small policies for `planted` see only the brief, as a model does."""

import json
import math
import re


def reference_policy(question: str) -> str:
    """Answer a task of `planted` with the signal that has the strongest evidence, at that signal's time scale.

    Args:
        question: The task's brief.

    Returns:
        A strategy, as JSON text.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> _, tasks = GateRunnerBenchmark(dataset="planted").build_tasks(0, 3)
        >>> json.loads(reference_policy(tasks[2].question))["universe_filter"]
        {'rank_by': 'long_eur_carry', 'side': 'bottom', 'k': 5}
    """
    t_statistics = _t_statistics(question)
    numbers = {name: float(value) for name, value in re.findall(r"(\w+_\d+d) (-?[\d.]+)", question)}
    strongest = max(t_statistics, key=lambda name: abs(t_statistics[name]))
    rank_by = "relative_strength_252d"
    side = "top"
    k = 10
    holding_days = 21

    if strongest == "carry":
        entry = {"type": "momentum_threshold", "lookback_days": 20, "threshold": -0.1}  # Nearly always true.
        rank_by = "long_eur_carry"
        side = "top" if t_statistics["carry"] > 0 else "bottom"
        k = 5
        holding_days = 21 if numbers["carry_persistence_20d"] > 0.5 else 14
    elif t_statistics[strongest] < 0:
        is_fast = t_statistics["momentum_5d"] < t_statistics["momentum_20d"]
        entry = {"type": "mean_reversion_zscore", "lookback_days": 20 if is_fast else 40, "entry_z": 0.8}
        side = "bottom"
        holding_days = 7 if is_fast else 10
    else:
        days = max(60, int(strongest.removeprefix("momentum_").removesuffix("d")))
        move = 0.3 * numbers["relative_vol_1d"] * math.sqrt(days)
        entry = {"type": "momentum_threshold", "lookback_days": days, "threshold": round(move, 3)}

    strategy: dict[str, object] = {
        "entry": entry,
        "exit": {"type": "time_exit", "max_holding_days": holding_days},
        "universe_filter": {"rank_by": rank_by, "side": side, "k": k},
        "sizing": {"method": "equal_weight", "max_positions": 5},
    }
    if '"market_neutral"' in question:
        strategy["direction"] = "market_neutral"
    return json.dumps(strategy)


def factor_policy(question: str) -> str:
    """Return an answer in the factor language that trades the signal with the strongest evidence."""
    t_statistics = _t_statistics(question)
    strongest = max(t_statistics, key=lambda name: abs(t_statistics[name]))
    days = 20 if strongest == "carry" else int(strongest.removeprefix("momentum_").removesuffix("d"))
    signal = "carry" if strongest == "carry" else f"ts_return(close, {days})"
    strategy = {
        "signal": signal if t_statistics[strongest] > 0 else f"-{signal}",
        "portfolio": {"method": "proportional", "direction": "market_neutral"},
        "rebalance_days": min(10, max(3, days // 4)),
    }
    return json.dumps(strategy)


def _t_statistics(question: str) -> dict[str, float]:
    return {name: float(t) for name, t in re.findall(r"^(momentum_\d+d|carry),\S+,(\S+)$", question, re.M)}
