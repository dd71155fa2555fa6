"""Research where the suite's golden files do not reach: other calendars, interest, blind briefs and easy markets."""

import json

import numpy as np
import polars as pl
import pytest
from support import long_panel, on_panel, random_closes, rate_table

from gate_runner import GateRunnerBenchmark, analysis

STRATEGY = {
    "signal": "ts_return(close, 3)",
    "portfolio": {"method": "proportional", "direction": "market_neutral"},
    "rebalance_days": 1,
}
WEEKLY_CUTOFF = 300


def asked(benchmark, as_of_index, tool, **arguments):
    return json.loads(benchmark.episode(as_of_index).call(tool, arguments))


@pytest.fixture(scope="module")
def weekly():
    fridays = np.datetime64("2010-01-01") + 7 * np.arange(400)
    return on_panel(long_panel(random_closes(1, 400)).with_columns(date=fridays.repeat(4)), rules="research")


def test_a_weekly_panel_is_studied_after_a_year_of_weeks(weekly):
    by_default = asked(weekly, WEEKLY_CUTOFF, "backtest", strategies=[STRATEGY])
    assert by_default == asked(weekly, WEEKLY_CUTOFF, "backtest", strategies=[STRATEGY], start=52)


def test_a_tools_year_is_the_panels(weekly):
    assert asked(weekly, WEEKLY_CUTOFF, "study", signals=["close"], start=60, end=268)["standard_error"] == 0.5


def test_the_in_sample_sharpes_year_is_the_panels(weekly):
    (figures,) = asked(weekly, WEEKLY_CUTOFF, "backtest", strategies=[STRATEGY])["results"]
    (result,) = weekly.evaluate_group([json.dumps(STRATEGY | {"expected_sharpe": 1})], WEEKLY_CUTOFF)
    assert figures["net_sharpe"] == round(result.score.in_sample_sharpe, 2) != 0


def test_a_study_counts_interest():
    closes = random_closes(2, 400, 5)
    with_interest, spot = (
        on_panel(long_panel(closes), rates_path=rate_table(np.tile(rates, (400, 1))), rules="research")
        for rates in ([10.0, 6.0, 6.0, 6.0, 6.0, 6.0], [10.0] * 6)
    )
    earned, moved = (
        asked(benchmark, 320, "study", signals=["returns"], start=20)["results"][0]["quintile_returns"]
        for benchmark in (with_interest, spot)
    )
    # 4% a year, where 252 weekdays are a little less than a year.
    assert np.subtract(earned, moved) == pytest.approx([4 * 252 / 261] * 5, abs=0.5)


def test_a_blind_brief_names_no_source_and_no_date():
    panel = long_panel(random_closes(3, 400))
    plain, blind = (on_panel(panel, rules="research", blind=blind).episode(320).question for blind in (False, True))
    last_date = str(panel["date"].unique().sort()[319])
    assert last_date in plain and "own panel" in plain
    assert last_date not in blind and "own panel" not in blind


def test_the_oracle_claims_no_more_than_an_answer_may():
    easy = GateRunnerBenchmark(dataset="lab", rules={"base": "research", "cost_bps": 0}, difficulty=0, spread_bps=0)
    truths = pl.DataFrame(analysis.planted_truth(easy, range(2_000_000, 2_000_200))).filter(edge="single")
    strongest = truths.sort("gross_sharpe").row(-1, named=True)
    answer = STRATEGY | {"signal": strongest["formula"], "expected_sharpe": 4}
    (result,) = easy.evaluate_group([json.dumps(answer)], strongest["as_of_index"])
    assert result.score.graded_sharpe == 4 and result.score.oracle_growth == 4**2 / 2


def test_a_drawdown_counts_a_loss_in_the_first_session():
    closes = random_closes(4, 400, 2)
    closes[300:] *= 0.7
    benchmark = on_panel(long_panel(closes), rules={"base": "research", "cost_bps": 0}, spread_bps=0)
    held = {"signal": "close * 0 + 0.5", "portfolio": {"method": "direct", "direction": "long"}, "rebalance_days": 99}
    (figures,) = asked(benchmark, 320, "backtest", strategies=[held], start=300, end=310)["results"]
    assert figures["max_drawdown"] == round(1 - (closes[300:310] / closes[299]).mean(axis=1).min(), 2)
