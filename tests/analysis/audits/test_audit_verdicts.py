"""Questions that a table of returns leaves open: the benchmark, cash, blanks and units."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis.audits.backtests import ALONE, audited, noise, summary, wide, with_sharpe
from support import weekdays

from gate_runner import GateRunnerError
from gate_runner.datasets.interest import cash_returns

MONTHS = pd.date_range("1979-12-31", "2009-12-31", freq="ME").to_numpy("datetime64[D]")
POLICY = cash_returns("USD", MONTHS[:-1], MONTHS[1:])
BILLS = 0.95 * POLICY
STOCKS = BILLS + with_sharpe(4 * noise(1, 1, 360)[0], 0.5, 12)
HALF = pl.DataFrame({"date": MONTHS[1:], "half": (STOCKS + BILLS) / 2, "market": STOCKS})


def test_exposure_gets_no_verdict_without_a_benchmark():
    market = with_sharpe(noise(2, 1, 1500)[0], 1.4)
    for table in (wide(market + noise(3, 50, 1500) / 4), wide([market])):
        found = audited(table)
        assert found.summary["significant"].to_pylist() == [None] and "--against none" in found.doubts[0]
        assert summary(table, **ALONE)["significant"] is True
        assert summary(table.with_columns(market=market), against="market")["significant"] is False
    assert summary(wide(noise(4)))["significant"] is False


def test_interest_is_no_alpha():
    found = audited(HALF, against="market")
    row = found.summary.to_pylist()[0]
    assert row["sharpe"] > 4 and row["significant"] is None and "--cash" in found.verdict.split(". ")[0]
    assert found.alternatives["significant"].to_pylist() == [False, False]
    assert summary(HALF, against="market", cash="USD")["significant"] is False
    assert summary(HALF, against="market", cash="none")["significant"] is True
    found = audited(HALF.with_columns(bills=BILLS), against="market", cash="bills")
    row = found.summary.to_pylist()[0]
    assert (row["significant"], row["alpha"], row["sharpe"], row["beta"]) == (False, 0, 0, pytest.approx(0.5))
    assert "nan" not in found.to_html().split("<img")[0]


@pytest.mark.parametrize("cash", [None, "USD"])
def test_cash_that_beats_the_policy_rate_is_no_alpha(cash):
    table = HALF.with_columns(half=(STOCKS + POLICY + 0.005 / 12) / 2 + noise(5, 1, 360)[0] / 100)
    found = audited(table, against="market", cash=cash)
    assert found.summary["significant"].to_pylist() == [None] and "as steady as interest" in found.verdict


def test_every_form_of_cash_is_the_same(tmp_path):
    table = HALF.with_columns(pl.col("half") + noise(6, 1, 360)[0])
    days = np.arange(MONTHS[0], MONTHS[-1] + 1)
    daily = cash_returns("USD", days, days + 1)
    fund = pl.DataFrame({"date": days, "price": 50 * np.cumprod(np.append(1, 1 + daily[:-1]))})
    rates = pl.DataFrame({"date": days, "DFF": 36_500 * daily})
    fund.write_csv(tmp_path / "fund.csv")
    for source, options in [
        (table, {"cash": "USD"}),
        (table, {"cash": tmp_path / "fund.csv"}),
        (table, {"cash": rates, "cash_values": "rate"}),
        (table, {"cash": pl.DataFrame({"date": MONTHS[1:], "RF (%)": 100 * POLICY})}),
        (table.with_columns(rf=POLICY), {"cash": "rf"}),
        (table.with_columns(rf=POLICY).with_columns(pl.exclude("date") * 100), {"cash": "rf", "values": "percent"}),
    ]:
        found = audited(source, against="market", **options)
        np.testing.assert_allclose(found.periods["cash_return"], POLICY, atol=1e-12)
    line = np.polyfit(STOCKS - POLICY, table["half"].to_numpy() - POLICY, 1)
    assert (found.summary["beta"][0].as_py(), found.summary["alpha"][0].as_py() / 12) == pytest.approx(line)
    for cash, message in [
        (rates, "--cash-values rate"),
        (rates.with_columns(pl.col("DFF") / 100), "--cash-values rate"),
        (fund[2000:], "cash runs from"),
        ("EUR", "no EUR policy rate is known for 1980"),
        ("dollars", "neither a file nor one of none, USD"),
    ]:
        with pytest.raises(GateRunnerError, match=message):
            audited(table, against="market", cash=cash)


MARKET = noise(7, 1, 1000)[0]
MARKET[400:530] -= 0.004
FUND = MARKET + with_sharpe(noise(8, 1, 1000)[0], 0.4) / 2
GAP = (np.arange(1000) >= 400) & (np.arange(1000) < 530)
INDEX = wide([MARKET]).rename({"s0": "market"})


@pytest.mark.parametrize(
    ("table", "against"),
    [
        (wide([np.where(GAP, np.nan, FUND)], market=MARKET), "market"),
        (wide([FUND]).filter(~GAP), INDEX),
    ],
)
def test_a_long_gap_is_refused_until_it_is_explained(table, against):
    with pytest.raises(GateRunnerError, match=r"no value between 2013-07-15 and 2014-01-14: pass --blanks flat"):
        audited(table, against=against)
    flat, missing = (summary(table, against=against, blanks=blanks) for blanks in ("flat", "missing"))
    assert flat == pytest.approx(summary(wide([np.where(GAP, 0, FUND)], market=MARKET), against="market"))
    beta, alpha = np.polyfit(MARKET[~GAP], FUND[~GAP], 1)
    assert (missing["periods"], missing["beta"], missing["alpha"]) == pytest.approx((870, beta, 252 * alpha))
    assert missing["last_date"] == flat["last_date"] and missing["p_value"] > 2 * flat["p_value"]


def test_a_gap_in_a_curve_or_a_benchmark():
    curve = wide([np.where(GAP, np.nan, np.cumprod(1 + FUND))], market=MARKET)
    with pytest.raises(GateRunnerError, match="--blanks flat"):
        audited(curve, against="market")
    known = audited(curve, against="market", blanks="missing").periods["return"]
    np.testing.assert_allclose(known, FUND[~GAP & ~np.roll(GAP, 1)][1:], atol=1e-12)
    with pytest.raises(GateRunnerError, match="the benchmark has no value between"):
        audited(wide([FUND]), against=INDEX.filter(~GAP))
    assert summary(wide([FUND]), against=INDEX.filter(~GAP), blanks="missing")["periods"] == 870


def test_brief_blanks_that_decide_the_verdict_leave_none():
    table = wide([np.where(MARKET < -0.018, np.nan, FUND)], market=MARKET)
    found = audited(table, against="market")
    assert found.summary["significant"].to_pylist() == [None] and "--blanks flat" in found.doubts[0]
    assert summary(table, against="market", blanks="missing")["significant"] is False


SIMPLE = 4 * noise(9, 1, 500)[0] + 0.001
LOGS = np.log1p(SIMPLE)


@pytest.mark.parametrize(
    ("header", "numbers", "values"),
    [
        ("fund", LOGS, "log"),
        ("log_return", LOGS, None),
        ("AAPL logRet", LOGS, None),
        ("fund (log)", LOGS, None),
        ("log return (%)", 100 * LOGS, None),
        ("log return", 100 * LOGS, "percent"),
        ("log return", SIMPLE, "returns"),
        ("cumulative log return", LOGS.cumsum(), "cumulative"),
        ("Return (%)", 100 * SIMPLE, None),
        ("return %", 100 * SIMPLE, "percent"),
        ("return_percent", 100 * SIMPLE, None),
        ("Return (%)", [f"{100 * value:.14f}%" for value in SIMPLE], None),
        ("stop 5%", SIMPLE, None),
        ("top 10 percent", SIMPLE, None),
        ("percent_change", SIMPLE, None),
        ("pct_change", SIMPLE, None),
        ("analog returns", SIMPLE, None),
    ],
)
def test_logs_and_percents_give_the_true_returns(header, numbers, values):
    table = pl.DataFrame({"date": weekdays(500), header: numbers})
    for form in (table, table.with_columns(strategy=pl.lit("mine"))):
        np.testing.assert_allclose(audited(form, values=values).periods["return"][-499:], SIMPLE[1:], atol=1e-12)


def test_each_column_is_read_by_its_own_header():
    table = wide([SIMPLE]).with_columns(pl.Series("log_return", LOGS), pl.Series("b (%)", 100 * SIMPLE))
    found = audited(table.with_columns(log_volume=SIMPLE))
    assert found.strategies["growth"].to_pylist() == pytest.approx([np.exp(LOGS.mean() * 252) - 1] * 4)


@pytest.mark.parametrize(
    ("header", "numbers", "message"),
    [
        ("log_SPY", LOGS, "may mean log returns: pass --values log"),
        ("Return (%)", SIMPLE / 4, "--values returns if 0.015 means 1.5%"),
        ("log return", LOGS.cumsum(), "--values cumulative"),
        ("fund", ["1.5%", "0.015"] * 250, "write all alike"),
    ],
)
def test_headers_that_the_numbers_belie(header, numbers, message):
    with pytest.raises(GateRunnerError, match=message):
        audited(pl.DataFrame({"date": weekdays(500), header: numbers}))
