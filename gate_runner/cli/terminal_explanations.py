"""An explanation, in the terminal."""

from collections.abc import Mapping
from typing import Any

from gate_runner.analysis.explanation import Explanation
from gate_runner.analysis.trades import RETURN_PARTS
from gate_runner.analysis.wording import settings_line
from gate_runner.cli.terminal import picked, show, show_table
from gate_runner.cli.terminal_episodes import show_replay

_MOST_TRADES = 40
_MOST_REBALANCES = 20
_MOST_HOLDINGS = 6


def show_explanation(explanation: Explanation, *, all_trades: bool) -> None:
    score = explanation.result.score
    windows = explanation.windows.to_pylist()
    trades = explanation.trades.to_pylist()
    show(settings_line(explanation.identity))
    verdict = "PASS" if score.passed else "FAIL"
    verdict, sharpe = ("Episode", "realised Sharpe") if explanation.episode else (verdict, "Sharpe")
    show(
        f"{verdict}: reward {score.reward:.4f}, {sharpe} {score.raw_sharpe:.2f}, "
        f"group of {score.trial_count:.0f}, cutoff {explanation.as_of_index} ({windows[0]['first_date']})"
    )
    for note in explanation.notes:
        show(note)
    if explanation.episode:
        show_replay(explanation.episode)
        if score.metrics()["abstained"]:
            return
    gates = [
        picked(gate, "gate", "value")
        | {"needs": f"{gate['comparison']} {gate['threshold']:g}"}
        | {"verdict": ("holds" if gate["holds"] else "FAILS") + (", binding" if gate["binding"] else "")}
        for gate in explanation.gates.to_pylist()
    ]
    show_table("Gates, which do not affect this reward" if explanation.episode else "Gates", gates)
    if not trades:
        return
    span = {"window": "all", "first_date": windows[0]["first_date"], "last_date": windows[-1]["last_date"]}
    total = span | {part: sum(window[part] for window in windows) for part in RETURN_PARTS}
    show_table("Returns by window (net = spot + carry - cost)", map(_in_percent, [*windows, total]))
    show_table("Returns by asset", map(_in_percent, explanation.assets.to_pylist()))
    _show_rebalances(explanation, in_full=all_trades)
    shown = trades if all_trades else trades[:_MOST_TRADES]
    columns = ("symbol", "side", "entry_date", "entry_price", "exit_date", "exit_price", "closed_by", "net_return")
    title = "Trades" if shown == trades else f"Trades: the first {len(shown)} of {len(trades):,} (see --all-trades)"
    show_table(title, (_in_percent(picked(trade, *columns)) for trade in shown))


def _show_rebalances(explanation: Explanation, *, in_full: bool) -> None:
    rebalances = explanation.rebalances.to_pylist()
    shown = rebalances if in_full else rebalances[:_MOST_REBALANCES]
    holdings: dict[object, list[str]] = {rebalance["fill_date"]: [] for rebalance in shown}
    for holding in sorted(explanation.holdings.to_pylist(), key=lambda holding: -abs(holding["weight"])):
        holdings.get(holding["fill_date"], []).append(f"{holding['symbol']} {holding['weight']:+.0%}")
    rows = []
    for rebalance, held in zip(shown, holdings.values(), strict=True):
        listed = held if in_full or len(held) <= _MOST_HOLDINGS else [*held[:_MOST_HOLDINGS], "..."]
        shares = {name: f"{rebalance[name]:.0%}" for name in ("gross", "turnover")}
        rows.append(rebalance | shares | {"holdings": ", ".join(listed)})
    part = "" if shown == rebalances else f": the first {len(shown)} of {len(rebalances):,} (see --all-trades)"
    show_table(f"Rebalances and holdings{part}", rows)


def _in_percent(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removesuffix("_return"): f"{value + 0.0:.2%}" if name in RETURN_PARTS else value
        for name, value in row.items()
    }
