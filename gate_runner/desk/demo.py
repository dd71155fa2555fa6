"""The demo of `desk` is an episode that the informed player plays, beside one who trusts the files."""

import json
from typing import Any

from gate_runner.datasets.desk.programs import program_source
from gate_runner.desk.episode import DeskEpisode
from gate_runner.desk.informed import judge
from gate_runner.research.researchers import Call, play
from gate_runner.tools.session import Message

_LOOK = """import os
for name in sorted(os.listdir("data")):
    print(f"{name:28}{os.path.getsize(f'data/{name}'):>12,} bytes")
print(*[line for line in open("data/NOTES.md") if line[0] not in "-\\n"], sep="")"""
_DEMO_DAYS = 42


def demo_chat(episode: DeskEpisode) -> tuple[list[Message], str]:
    """Return the informed player's chat in an `episode`, and the answer of one who trusts the files."""
    engine = episode.runner.engine
    data = engine.vendor_data(episode.as_of_index)
    design = data.market.design
    trusted = judge(
        data.market, data.trusting_view(), data.shown_market.close, design.hypotheses, engine.execution.cost_bps
    )
    trusting = {"source": program_source(design, trusted.weights, is_careful=False)}
    informed = engine.yardsticks(episode.as_of_index)["informed"].answer(design)

    def researcher(question: str, call: Call) -> dict[str, Any]:
        call("python", {"code": _LOOK})
        tried = [
            {"source": one["source"], "rebalance_days": _DEMO_DAYS} for one in (trusting, informed) if "source" in one
        ]
        call("backtest", {"strategies": tried})
        return informed

    return play(episode, researcher), json.dumps(trusting | {"expected_sharpe": trusted.claim})
