import json

import numpy as np
import polars as pl
import pytest
from planted_panels import FIRST, messy_panel, planted
from support import SMALL, SMALL_OPTIONS, cli, read_jsonl, refusal

from gate_runner import GateRunnerBenchmark, GateRunnerError, analysis
from gate_runner.benchmark import environment_of
from gate_runner.markets.fields import Fields

MARKETS = range(FIRST, FIRST + 12)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markets")
    analysis.export_markets(planted(), folder, examples=len(MARKETS))
    return folder


def whole(folder, market):
    return pl.read_parquet([folder / part / f"{market}.parquet" for part in ("history", "hidden")]).drop_nulls("close")


def weights_from(folder, weight, markets=MARKETS):
    frames = [whole(folder, market).select("date", "symbol", weight=weight, as_of_index=market) for market in markets]
    return pl.concat(frames)


def scored(folder, weights):
    return pl.DataFrame(analysis.score_weights(folder, weights, data_path=messy_panel()))


def test_an_exported_history_reads_back_as_the_market(folder):
    history, _ = environment_of(planted()).dataset.history(FIRST)
    # The source's crash is clipped to a halving, which looks like a split.
    exported = planted(folder / f"history/{FIRST}.parquet", plant=None, rules="research", actions_path="none")
    again = environment_of(exported).dataset.market
    assert again.groups == history.groups and again.dates.tolist() == history.dates.tolist()
    for name in Fields(history).names:
        np.testing.assert_array_equal(Fields(again).grid(name), Fields(history).grid(name))
    np.testing.assert_array_equal(again.spread_bps, history.spread_bps)
    hidden = pl.read_parquet(folder / f"hidden/{FIRST}.parquet")
    assert str(hidden["date"].min()) == json.loads((folder / "markets.json").read_text())["first_hidden_date"]
    assert hidden["date"].n_unique() == 80 and hidden["delisting_return"].abs().drop_nulls().to_list() == [0.5]
    assert pl.read_parquet(folder / "truths.parquet").equals(pl.DataFrame(analysis.planted_truth(planted(), MARKETS)))


@pytest.mark.parametrize("days", [1, 5])
def test_weights_score_as_the_same_strategy_does(folder, days):
    signal = "log(volume) - 12"
    benchmark = planted()
    values = benchmark.signals({"weight": "close"}, FIRST).collect()
    assert values["date"].max() < pl.read_parquet(folder / f"hidden/{FIRST}.parquet")["date"].min()
    market, cutoff = environment_of(benchmark).dataset.locate(FIRST)
    raw = pl.col("volume").log() - 12
    weights = weights_from(folder, raw / raw.abs().sum().over("date"), [FIRST])
    weights = weights.filter(pl.col("date").is_in(market.dates[cutoff - 2 :: days].tolist()))
    scores = scored(folder, weights.with_columns(expected_sharpe=0.7))
    answer = {"signal": signal, "portfolio": {"method": "proportional", "direction": "both"}, "rebalance_days": days}
    (result,) = benchmark.evaluate_group([json.dumps(answer | {"expected_sharpe": 0.7})], FIRST)
    for name in ("graded_sharpe", "raw_sharpe", "growth", "oracle_growth"):
        assert scores[name][0] == pytest.approx(result.score.metrics()[name], abs=1e-9)
    assert scores["abstained"].to_list() == [False] + [True] * 11 and not scores["growth"][1:].abs().sum()


@pytest.mark.parametrize(("sign", "word"), [(1, "more"), (-1, "less")])
def test_weights_that_look_ahead_are_refused(folder, sign, word):
    coming = pl.col("close").pct_change().shift(-2).over("symbol")
    with pytest.raises(GateRunnerError, match=f"the weights look ahead, .* standard errors {word}"):
        scored(folder, weights_from(folder, sign * coming))


def test_one_market_that_looks_ahead_is_found_among_honest_ones(folder):
    coming = pl.col("close").pct_change().shift(-2).over("symbol")
    honest = weights_from(folder, pl.col("close").pct_change(20).over("symbol"), MARKETS[1:])
    assert scored(folder, honest)["growth"].null_count() == len(MARKETS)
    with pytest.raises(GateRunnerError, match=f"in market {FIRST} "):
        scored(folder, pl.concat([honest, weights_from(folder, 1e-6 * coming.sign(), [FIRST])]))


def test_bad_weights_are_refused_by_their_row(folder):
    good = weights_from(folder, pl.lit(0.1), MARKETS[:2]).filter(pl.col("date") == pl.col("date").min())
    faults = {
        "need the columns date, symbol and weight": good.drop("weight"),
        "add a column as_of_index": good.drop("as_of_index"),
        "row 1: the as_of_index 7 is not among": good.head(1).with_columns(as_of_index=7),
        "row 1: 'AAPL' is no symbol": good.head(1).with_columns(symbol=pl.lit("AAPL")),
        "row 1: 2020-01-02 is no date": good.with_columns(date=pl.date(2020, 1, 2)),
        "row 2: this market, date and symbol have a weight already": good[[0, 0]],
        "a weight must be a number": good.with_columns(weight=1e300),
        "expected_sharpe must be from 0 to 4": good.with_columns(expected_sharpe=5),
        "row 2: a market has one expected_sharpe": good.with_columns(expected_sharpe=pl.int_range(pl.len()) / 100),
        "claim for all or for none": good.with_columns(expected_sharpe=pl.when(as_of_index=FIRST).then(1)),
    }
    for message, weights in faults.items():
        with pytest.raises(GateRunnerError, match=message):
            scored(folder, weights)
    with pytest.raises(GateRunnerError, match="made from your own panel"):
        analysis.score_weights(folder, good)


def test_the_commands_on_a_generated_dataset(tmp_path):
    markets, weights, output = tmp_path / "markets", tmp_path / "weights", tmp_path / "scores.jsonl"
    export = ("export", "markets", "--dataset", "lab", *SMALL_OPTIONS, "--examples", 2, "--output", markets)
    cli(*export)
    cli(*export)
    assert "another export" in refusal(*export, "--seed", 1)
    weights.mkdir()
    whole(markets, FIRST).select("date", "symbol", weight="x1").write_csv(weights / f"{FIRST}.csv")
    (markets / "truths.parquet").unlink()
    score = ("score", "--markets", markets, "--weights", weights)
    assert "all: traded 1 of 2 markets" in cli(*score, "--output", output).stderr
    assert [row["abstained"] for row in read_jsonl(output)] == [False, True]
    assert "is an input too" in refusal(*score, "--output", markets / f"hidden/{FIRST}.parquet")
    assert "give either --input" in refusal("score", "--markets", markets)
    assert "has no markets.json" in refusal("score", "--markets", weights, "--weights", weights)
    assert "share one market" in refusal("export", "markets", "--output", tmp_path / "other")


def test_weights_are_refused_where_only_luck_could_grade_them(tmp_path):
    analysis.export_markets(GateRunnerBenchmark(dataset="planted", **SMALL), tmp_path / "markets", examples=1)
    assert "quote_rate" in whole(tmp_path / "markets", FIRST).columns
    with pytest.raises(GateRunnerError, match="could not be told from skill"):
        analysis.score_weights(tmp_path / "markets", pl.DataFrame())


def test_a_cluster_writes_the_same_files(folder, tmp_path):
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    analysis.export_markets(planted(), tmp_path / "markets", examples=len(MARKETS), workers=1)
    for path in folder.rglob("*.*"):
        assert (tmp_path / "markets" / path.relative_to(folder)).read_bytes() == path.read_bytes()
