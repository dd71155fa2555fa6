import json

import numpy as np
import polars as pl
import pytest
from support import (
    ALWAYS,
    BREAKOUT,
    DEMO_CUTOFF,
    MOMENTUM,
    NEVER,
    SMALL_OPTIONS,
    benchmark_for,
    cli,
    group_record,
    long_panel,
    on_panel,
    random_closes,
    random_group,
    refusal,
    strategy,
    write_jsonl,
)

from gate_runner.analysis import explain
from gate_runner.benchmark import environment_of
from gate_runner.languages.slot.engine.columns import to_columns

KELLY = {"method": "fractional_kelly", "max_positions": 2, "lookback_days": 63, "fraction": 0.2, "max_weight": 0.3}


@pytest.mark.parametrize("text", random_group(2, "strict", 8, with_carry=True), ids=range(8))
def test_the_ledger_adds_up_to_the_scored_returns(text):
    benchmark, cutoff = benchmark_for(dataset="planted", rules="strict"), 2_000_001
    explanation = explain(benchmark, text, cutoff)
    (track,) = environment_of(benchmark).engine.track(to_columns([json.loads(text)]), [cutoff], np.array([1]))
    (scored,) = track.returns
    by_date = dict.fromkeys(explanation.sessions["date"].to_pylist(), 0.0)
    for row in explanation.ledger.to_pylist():
        assert row["net_return"] == row["spot_return"] + row["carry_return"] - row["cost"]
        by_date[row["date"]] += row["net_return"]
    assert list(by_date.values()) == explanation.sessions["scored_return"].to_pylist() == scored.tolist()
    for table in (explanation.trades, explanation.windows, explanation.assets):
        assert sum(table["net_return"].to_pylist()) == pytest.approx(scored.sum(), abs=1e-14)
        assert sum(table["carry_return"].to_pylist()) == pytest.approx(
            explanation.result.score.carry_contribution, abs=1e-14
        )
    assert list(map(repr, explanation.windows["window"].to_pylist())) == list("01234567")
    assert all(explanation.gates["holds"].to_pylist()) == explanation.result.score.passed


def test_trades_have_their_fills_and_causes():
    closes = np.full((360, 1), 100.0)
    closes[275:] = 80
    explanation = explain(
        on_panel(long_panel(closes), rules="standard"),
        strategy(entry=ALWAYS, exit={"type": "stop_loss_pct", "stop_pct": 0.1}),
        270,
    )
    dates = long_panel(closes)["date"]
    columns = ["entry_date", "entry_price", "exit_date", "exit_price", "closed_by", "net_return"]
    assert pl.DataFrame(explanation.trades)[columns].rows()[:2] == [
        (dates[269], 100, dates[275], 80, "exit rule", pytest.approx(-0.2 - 0.003)),
        (dates[295], 80, dates[309], 80, "window end", pytest.approx(-0.003)),
    ]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"entry": NEVER}, "none of its top 5 assets met the channel_breakout rule"),
        ({"universe_filter": {"rank_by": "long_eur_carry", "side": "top", "k": 1}}, "no rates"),
        ({"entry": ALWAYS, "sizing": KELLY, "direction": "short"}, "Kelly"),
        ({"direction": "market_neutral"}, "never held positions together"),
    ],
)
def test_a_strategy_that_never_traded_is_told_why(parts, cause):
    rising = 100 * 1.001 ** np.arange(360.0)[:, None].repeat(2, axis=1)
    notes = explain(on_panel(long_panel(rising), rules="strict"), strategy(**parts), 270).notes
    (note,) = (note for note in notes if not note.startswith("Data: "))
    assert note.startswith("It never traded") and cause in note


def test_a_strategy_file_at_a_date(tmp_path):
    (path := tmp_path / "strategy.json").write_text(MOMENTUM, encoding="utf-8-sig")
    shown = cli("explain", "--strategy", path, "--cutoff", "2020-11-03", "--chart", tmp_path / "equity.png").stdout
    assert f"cutoff {DEMO_CUTOFF} (2020-11-03)" in shown and "> 0.9" in shown and "ASSET_" in shown
    assert (tmp_path / "equity.png").read_bytes().startswith(b"\x89PNG")
    assert "must be from 2013-01-01" in refusal("explain", "--strategy", path, "--cutoff", "2030-01-01")
    assert "either --strategy and --cutoff" in refusal("explain", "--strategy", path)


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_a_row_of_results_is_explained_within_its_group_and_settings(tmp_path, extension):
    groups = [group_record("a", 300, ["x"]), group_record("b", 300, [None, BREAKOUT, MOMENTUM])]
    panel, results = tmp_path / "panel.parquet", tmp_path / f"out.{extension}"
    long_panel(random_closes(0, 400), ["[bold]A", "B", "C", "D"]).write_parquet(panel)
    cli(
        "score",
        "--input",
        write_jsonl(tmp_path / "in.jsonl", groups),
        "--output",
        results,
        "--data-path",
        panel,
        "--rules",
        "sized",
        *SMALL_OPTIONS,
    )
    expected = on_panel(panel, rules="sized").evaluate_group(groups[1]["completions"], 300)[2]
    common = "explain", "--results", results, "--data-path", panel
    shown = cli(*common, "--row", 4)
    assert f"reward {expected.reward:.4f}" in shown.stdout and "group of 3" in shown.stdout and not shown.stderr
    assert "[bold]A" in shown.stdout
    assert cli(*common, "--task-id", "b", "--row", 3).stdout == shown.stdout
    assert "no JSON object" in refusal(*common, "--row", 1)
    assert "no row 5" in refusal(*common, "--row", 5)
    assert "made with rules 'sized'" in refusal(*common, "--row", 4, "--rules", "strict")
    assert "--data-path" in refusal("explain", "--results", results, "--row", 4)
