import json
import math
import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest
from planted_panels import DELISTED, FIRST, NEAR_COPY, ORIGINAL, PEG, SYMBOLS, messy_panel, planted
from support import cli, long_panel, random_closes, rate_table, read_jsonl, write_jsonl

from gate_runner import GateRunnerBenchmark, GateRunnerError, analysis
from gate_runner.benchmark import environment_of
from gate_runner.datasets.plant_edges import FORMS, weights_of
from gate_runner.datasets.plant_flips import RealReturns
from gate_runner.markets.fields import Fields

TASKS = range(FIRST, FIRST + 120)
NEUTRAL = {"method": "proportional", "direction": "market_neutral"}


@cache
def markets(plant):
    dataset = environment_of(planted(plant=plant)).dataset
    return [
        (dataset.locate(task)[0], truth) for task, truth in zip(TASKS, dataset.truth(TASKS).to_pylist(), strict=True)
    ]


def gross_sharpe(market, weights, rows):
    return math.sqrt(market.truth.periods_per_year) * market.truth.sharpe(weights[rows], 0 * weights[rows], rows)


def real_places(market):
    """Each real asset's column, told by its volume."""
    last = messy_panel().filter(pl.col("date") == pl.col("date").unique().sort().get(640)).sort("symbol")
    return [int(np.argwhere(market.columns["volume"] == volume)[0, 1]) for volume in last["volume"]]


def test_each_date_is_the_real_one_or_its_mirror_image():
    market, _ = markets("edges")[0]
    wide = {
        name: messy_panel().pivot("symbol", index="date", values=name).sort("date")[SYMBOLS]
        for name in ("close", "high", "low")
    }
    real = wide["close"].select(pl.all().forward_fill().pct_change().fill_null(0)).to_numpy().clip(-0.5, 0.5)
    real[650, DELISTED] = -0.5
    places = real_places(market)
    assert places != sorted(places) and not set(market.symbols) & set(SYMBOLS)
    returns = Fields(market).spot[:, places]
    signs = np.sign(returns[:, [PEG]])
    assert 0.4 < (signs > 0).mean() < 0.6
    np.testing.assert_allclose(returns, signs * real, atol=1e-12)
    close, high, low = (wide[name].to_numpy() for name in wide)
    np.testing.assert_array_equal(np.isnan(market.close[:, places]), np.isnan(close))
    above = (market.columns["high"] / market.close)[1:, places]
    np.testing.assert_allclose(above, np.where(signs > 0, high / close, close / low)[1:])
    assert not (market.columns["low"] > market.columns["open"]).any()
    assert not (market.columns["open"] > market.columns["high"]).any()
    assert market.groups == {"sector"}


def test_carry_is_flipped_with_the_prices_even_through_a_hole():
    closes = np.ones((620, 5))
    closes[300:305, 0] = np.nan
    rates = np.tile([0.0, -7.3, -3.0, -2.0, -1.0, 1.0], (620, 1))
    benchmark = planted(
        long_panel(closes).fill_nan(None).drop_nulls(), rates_path=rate_table(rates), plant=None, rules="research"
    )
    real = RealReturns.of(environment_of(benchmark).dataset.market)
    days = (real.market.dates[305] - real.market.dates[299]).astype(int)
    assert real.moves[305, 0] == pytest.approx(0.0002 * days, rel=1e-3) and not real.moves[300:305, 0].any()
    flipped = real.flipped(-np.ones(620), 100.0)
    assert flipped.rates is None and flipped.features["rate_differential"][0, 0] == 7.3
    np.testing.assert_allclose(Fields(flipped).grid("returns")[305], -real.moves[305])


def test_the_formula_has_its_drawn_sharpe_ratio_on_the_history():
    live = [(market, truth) for market, truth in markets("edges") if market.truth.formulas]
    assert {truth["edge"] for _, truth in live} == set(FORMS)
    ratios = []
    for market, truth in live:
        assert market.truth.formulas == (truth["formula"],)
        weights = weights_of(truth["formula"], Fields(market))
        ratios.append(gross_sharpe(market, weights, slice(260, market.first_cutoff)) / truth["drawn_sharpe"])
        assert truth["gross_sharpe"] == pytest.approx(ratios[-1] * truth["drawn_sharpe"], abs=0.006)
        # The scan and the signal language agree on which side each date's coin leans to.
        stakes = (weights * market.truth.moves).sum(axis=1)
        assert (np.sign(stakes) == np.sign(market.truth.bias))[260:].mean() > 0.75
    # It is less where the panel's one jump of 50% is most of the portfolio's risk.
    assert np.median(ratios) == pytest.approx(1, abs=0.01) and max(ratios) < 1.1
    formulas = " ".join(truth["formula"] for _, truth in live)
    assert all(name in formulas for name in ("volume", "market_cap", "close"))
    assert not any(name in formulas for name in ("season", "sector", "high"))


def test_an_edge_that_ended_and_a_placebo_earn_nothing_in_the_hidden_rows():
    ended = [(market, truth["end_row"]) for market, truth in markets("edges") if truth["edge"] == "ended"]
    assert ended and all(
        market.truth.bias[260:end].any() and not market.truth.bias[end:].any() for market, end in ended
    )
    assert all(truth["edge"] == "none" and not market.truth.means.any() for market, truth in markets("none"))


@pytest.mark.parametrize("plant", ["edges", "none"])
@pytest.mark.parametrize("signal", ["coming", "ts_return(market_cap, 20)", "returns * coming", "close", "high / close"])
def test_returns_average_their_true_means_whatever_a_field_leaks(plant, signal):
    surprises = np.concatenate(
        [
            (weights_of(signal, fields := Fields(market)) * (fields.spot - market.truth.means)).sum(axis=1)
            for market, _ in markets(plant)
        ]
    )
    assert abs(surprises.sum()) < 3 * np.linalg.norm(surprises)


def test_no_peg_copy_or_knowledge_of_the_moves_beats_the_formula_by_much():
    for market, truth in markets("edges"):
        rows = slice(260, market.first_cutoff)
        places = real_places(market)
        means, moves = market.truth.means, market.truth.moves
        peg, spread = np.zeros((2, *means.shape))
        peg[:, places[PEG]] = 1
        spread[:, places[ORIGINAL]], spread[:, places[NEAR_COPY]] = 1, -1
        # The best that anything could do: a stake in proportion to the bias.
        best = means / np.square(moves).sum(axis=1, keepdims=True).clip(1e-30)
        assert gross_sharpe(market, best, rows) <= 1.3 * truth["drawn_sharpe"]
        assert abs(gross_sharpe(market, spread, rows)) <= 0.25 * truth["drawn_sharpe"]
        assert abs(gross_sharpe(market, peg, rows)) <= gross_sharpe(market, best, rows)


def test_the_true_sharpe_ratio_of_what_never_moves_is_its_costs_alone():
    market, _ = markets("none")[0]
    idle = np.zeros((80, 12))
    assert market.truth.sharpe(idle, idle, slice(0, 80)) == 0
    costs = idle.copy()
    costs[0, 0] = 1e-4
    assert market.truth.sharpe(idle, costs, slice(0, 80)) == pytest.approx(-1 / math.sqrt(79))


def test_a_brief_hides_the_panel_and_whether_it_is_a_placebo():
    edges, placebo = (planted(plant=plant).episode(FIRST).question for plant in ("edges", "none"))
    assert "REAL" not in edges and "2012" not in edges and "2014" not in edges
    assert [line for line in edges.splitlines() if "Median spread" not in line] == [
        line for line in placebo.splitlines() if "Median spread" not in line
    ]


def test_markets_follow_from_the_settings_alone(monkeypatch):
    def closes(benchmark):
        return np.nan_to_num(environment_of(benchmark).dataset.locate(FIRST)[0].close).tobytes()

    monkeypatch.setenv("SECRET", "0123456789abcdef")
    benchmark = planted()
    assert benchmark.identity["plant"] == "edges" and benchmark.identity["rules"] == "research"
    assert closes(benchmark) == closes(planted()) == closes(pickle.loads(pickle.dumps(benchmark)))
    others = [benchmark, planted(plant="none"), planted(seed=1), planted(difficulty=0), planted(secret_var="SECRET")]
    assert len({closes(other) for other in others}) == len({other.identity["data_hash"] for other in others}) == 5
    assert "plant" not in GateRunnerBenchmark().identity


@pytest.mark.parametrize(("unit", "step", "year", "rows"), [("D", 7, 52, 420), ("D", 1, 365, 900), ("M", 1, 12, 240)])
def test_annual_figures_follow_the_panels_calendar(unit, step, year, rows):
    dates = (np.datetime64("1999-01", unit) + step * np.arange(rows)).astype("datetime64[D]")
    benchmark = planted(
        long_panel(random_closes(1, rows, 10)).with_columns(date=dates.repeat(10)),
        spread_bps=0,
        rules={"base": "research", "cost_bps": 0},
    )
    assert f"about {year} sessions a year" in benchmark.episode(FIRST).question
    ratios = []
    for truth in analysis.planted_truth(benchmark, TASKS[:16]).to_pylist():
        if truth["edge"] in FORMS:
            answer = json.dumps({"signal": truth["formula"], "portfolio": NEUTRAL, "expected_sharpe": 1})
            (result,) = benchmark.evaluate_group([answer], truth["as_of_index"])
            ratios.append(result.score.metrics()["graded_sharpe"] / truth["gross_sharpe"])
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


def test_a_market_lies_where_the_panel_is_wide_enough():
    closes = random_closes(2, 1_000, 6)
    closes[:350, 3:] = np.nan
    dataset = environment_of(planted(long_panel(closes).fill_nan(None).drop_nulls())).dataset
    market, cutoff = dataset.locate(FIRST)
    assert cutoff == 650 - 80 and np.isfinite(market.close).all()


def test_what_cannot_be_planted_on_is_refused():
    late = random_closes(2, 800, 6)
    late[:300, 3:] = np.nan
    copies = np.column_stack([random_closes(1, 700, 3), 2 * random_closes(1, 700, 3), np.ones(700)])
    refused = {
        "too short to plant on: it has 500 dates, and a market needs 512 of history and 80 hidden": random_closes(
            1, 500, 8
        ),
        "too narrow to plant on: an edge ranks at least 5 assets, and it never has more than 4": random_closes(
            1, 700, 4
        ),
        "never has more than 3 whose prices move": copies,
        "needs 592 dates in a row with at least 5 assets, and the longest such run has 500": late,
    }
    for message, closes in refused.items():
        with pytest.raises(GateRunnerError, match=message):
            planted(long_panel(closes).fill_nan(None).drop_nulls())
    with pytest.raises(GateRunnerError, match="lab makes its own markets"):
        GateRunnerBenchmark(dataset="lab", plant="edges")
    with pytest.raises(GateRunnerError, match="plant must be one of edges, none"):
        GateRunnerBenchmark(plant=True)


def test_a_bundled_panel_keeps_its_markets():
    benchmark = GateRunnerBenchmark(dataset="ecb_fx_recent", plant="edges")
    (truth,) = analysis.planted_truth(benchmark, [FIRST + 1]).to_pylist()
    market, cutoff = environment_of(benchmark).dataset.locate(FIRST + 1)
    assert (truth["edge"], truth["real_first_date"], cutoff) == ("gated", "2011-01-18", 1_520)
    assert market.close[-1, 0] == pytest.approx(249.78739651752733)


def test_a_users_planted_panel_goes_through_every_command(tmp_path):
    panel, tasks, results, sweep = (tmp_path / name for name in ("p.parquet", "t.jsonl", "r.jsonl", "s.parquet"))
    messy_panel().write_parquet(panel)
    options = ("--data-path", panel, "--plant", "edges", "--windows", 4, "--window-days", 20)
    cli("tasks", *options, "--examples", 20, "--output", tasks)
    answer = json.dumps({"signal": "group_demean(market_cap, sector)", "portfolio": NEUTRAL, "expected_sharpe": 1})
    write_jsonl(tasks, [task | {"completions": [answer]} for task in read_jsonl(tasks)])
    cli("score", *options, "--input", tasks, "--output", results)
    assert "the market hides" in cli("explain", "--results", results, "--data-path", panel).stdout
    cli("baselines", *options, "--strategies", 8, "--train-examples", 1, "--eval-examples", 2, "--output", sweep)
    (chat,) = map(json.loads, cli("export", "warm-start", *options, "--examples", 1).stdout.splitlines())
    assert chat["info"]["benchmark"]["plant"] == "edges" and chat["messages"][1]["tool_calls"]

    # The report is not given the panel.
    report = analysis.report(results, baselines=sweep)
    kinds = pl.Series([truth["edge"] for _, truth in markets("edges")[:20]]).value_counts()
    assert dict(pl.DataFrame(report.edges)["edge", "tasks"].rows()) == dict(kinds.rows())
    assert report.models["growth_low"][0].is_valid and "plant edges" in report.to_html()
