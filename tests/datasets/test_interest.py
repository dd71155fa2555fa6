"""The bundled policy rates, and the exchange rates that pay them."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from support import ROOT, benchmark_for, cli, needs_snapshots, refusal

from gate_runner.analysis import read_results
from gate_runner.benchmark import environment_of
from gate_runner.datasets.interest import cash_returns, policy_rates
from gate_runner.datasets.published import bundled_table


def market_of(name):
    return environment_of(benchmark_for(dataset=name)).dataset.market


def known_rate(currency, day):
    return policy_rates().filter(pl.col("observation_date") < day, currency=currency)["rate_percent"][-1] / 100


def test_a_short_earns_what_a_euro_investor_who_holds_the_currency_does_and_a_long_the_opposite():
    benchmark = benchmark_for(dataset="ecb_fx_recent", rules="factor")
    lira = pl.col("symbol") == "EURTRY"
    earned = dict(benchmark.signals({"r": "returns"}).filter(lira).select("date", "r").collect().iter_rows())
    quotes = dict(bundled_table("ecb_fx_recent_spot").filter(lira).select("date", "close").iter_rows())
    # A weekend, the lira's wildest day, and the days around a rise of its rate from 8.5% to 15%.
    for before, day in [(19, 20), (20, 21), (21, 22), (22, 23), (23, 26)]:
        for start, end in [(date(2023, 6, before), date(2023, 6, day)), (date(2021, 12, 20), date(2021, 12, 21))]:
            years = (end - start).days / 365
            euros_back = quotes[start] * (1 + known_rate("TRY", start) * years) / quotes[end]
            assert -earned[end] == pytest.approx(euros_back - (1 + known_rate("EUR", start) * years), abs=1e-12)


def test_interest_takes_most_of_the_gain_from_a_falling_currency():
    def yearly_growth(dataset):
        frame = benchmark_for(dataset=dataset, rules="factor").signals({"r": "returns"}).collect()
        return np.expm1(252 * frame.filter(symbol="EURTRY")["r"].log1p().mean())

    assert yearly_growth("ecb_fx_recent_spot") == pytest.approx(0.23, abs=0.01)
    assert yearly_growth("ecb_fx_recent") == pytest.approx(0.029, abs=0.001)


def test_only_currencies_and_dates_with_rates_are_kept():
    market, spot = market_of("ecb_fx_recent"), market_of("ecb_fx_recent_spot")
    assert set(spot.symbols) - set(market.symbols) == {"EURSGD"}
    ends = policy_rates().group_by("currency").agg(pl.col("available_date").max())["available_date"]
    assert market.dates[-1] == np.datetime64(ends.min()) < spot.dates[-1]


@needs_snapshots
def test_the_rates_are_the_originals_on_every_date_that_both_have():
    ours, theirs = market_of("ecb_fx_recent"), market_of("ecb_fx_carry")
    _, rows, their_rows = np.intersect1d(ours.dates, theirs.dates, return_indices=True)
    columns = [theirs.symbols.index(symbol) for symbol in ours.symbols]
    assert len(rows) > 3_000
    assert (ours.rates.differential[rows] == theirs.rates.differential[their_rows][:, columns]).all()


def test_cash_compounds_by_the_day_and_is_unknown_outside_its_series():
    starts = np.array(["2023-08-01", "1954-08-01", "1950-01-01", "2026-01-01"], "datetime64[D]")
    ends = np.array(["2024-08-01", "1954-09-01", "1960-01-01", "2030-01-01"], "datetime64[D]")
    steady, early, *unknown = cash_returns("USD", starts, ends)
    assert steady == pytest.approx((1 + 0.05375 / 365) ** 366 - 1)
    assert 0 < early < 0.002 and np.isnan(unknown).all()


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_records_from_before_it_paid_interest_open_as_the_spot_panel(extension):
    stored = ROOT / f"tests/formats/v2/ecb_fx_recent.{extension}"
    rows = pl.DataFrame(read_results(stored))
    assert rows["benchmark"].struct["dataset"].unique().to_list() == ["ecb_fx_recent_spot"]
    assert f"reward {rows['reward'][0]:.4f}" in cli("explain", "--results", stored).stdout
    assert "ecb_fx_recent_spot, standard rules" in cli("report", stored).stdout


def test_such_tasks_score_on_the_spot_panel_alone():
    stored = ROOT / "tests/formats/v2/ecb_fx_recent.jsonl"
    fresh = json.loads(
        cli("score", "--dataset", "ecb_fx_recent_spot", "--answer-format", "final", "--input", stored).stdout
    )
    assert [result["reward"] for result in fresh["results"]] == pytest.approx(
        read_results(stored)["reward"].to_pylist()
    )
    assert "made with dataset 'ecb_fx_recent_spot'" in refusal("score", "--dataset", "ecb_fx_recent", "--input", stored)
