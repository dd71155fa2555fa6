"""The factor pages say what the code does. `tests/test_docs.py` runs their examples."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT, benchmark_for

from gate_runner import analysis
from gate_runner.languages.factor.operators import FUNCTIONS, MAX_DAYS, SIGNS
from gate_runner.languages.factor.parser import MAX_CHARACTERS, MAX_PARTS
from gate_runner.scoring.rules import RULE_SETS

HEADINGS = {"cell": "By cell", "time": "Over time", "assets": "Across assets"}


def page(name):
    return (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")


def recipe(name):
    return json.loads(re.search(rf"cat > {name}.json <<'END'\n(.*?)\nEND", page("cookbook"), re.S)[1])


def table_row(function):
    min_days = f" {function.min_days} |" if "d" in function.parameters else ""
    return f"| `{function.usage}` | {function.meaning} |{min_days}"


@pytest.mark.parametrize("axis", HEADINGS)
def test_the_operator_tables_follow_from_the_declarations(axis):
    section = page("strategies").split(f"### {HEADINGS[axis]}\n")[1].split("\n#")[0]
    declared = [table_row(function) for function in FUNCTIONS.values() if function.axis == axis]
    assert [line for line in section.splitlines() if line.startswith("| `")] == declared


def test_every_sign_limit_and_metric_is_documented():
    assert all(f"`{sign}`" in page("strategies") for sign in SIGNS.keys() - {"neg"})
    assert f"{MAX_CHARACTERS:,} ASCII characters and {MAX_PARTS} *parts*" in page("strategies")
    assert f"up to {MAX_DAYS:,}" in page("strategies")
    assert all(f"`{metric.name}`" in page("scoring") for metric in RULE_SETS["factor"].grading.metrics)


def test_the_rsi_recipe_is_wilders():
    formula = re.fullmatch(r"0.1 \* \((.*) < 30\)", recipe("rsi")["signal"])[1]
    frame = benchmark_for(dataset="ecb_fx_recent_spot", rules="factor").signals({"close": "close", "rsi": formula})
    dollar = frame.filter(symbol="EURUSD").collect()
    moves = pd.Series(dollar["close"].to_numpy()).diff()
    gains = moves.clip(lower=0).ewm(alpha=1 / 14).mean()
    losses = (-moves).clip(lower=0).ewm(alpha=1 / 14).mean()
    # `ts_ema` leaves out the oldest 0.25% of the weight.
    np.testing.assert_allclose(dollar["rsi"][100:], (100 - 100 / (1 + gains / losses))[100:], atol=0.25)


def test_the_volatility_target_is_met_and_buy_and_hold_trades_once():
    benchmark = benchmark_for(dataset="ecb_fx_recent_spot", rules="factor", windows=20, window_days=126)
    targeted = analysis.explain(benchmark, recipe("volatility_target"), "2015-01-02")
    assert targeted.result.score.realized_volatility == pytest.approx(0.03, rel=0.1)
    assert len(analysis.explain(benchmark, recipe("buy_and_hold"), "2015-01-02").rebalances) == 1
