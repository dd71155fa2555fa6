"""A program is only ever sent the past, and works wherever a formula does."""

import json
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from program_evidence import (
    MODELS,
    NEUTRAL,
    STAKINGS,
    gap_to_formula,
    gap_to_plain_loop,
    nonlinear_verdict,
    passes,
    signal_of,
)
from project_checks import real_stocks, stock_panel, strategy
from support import cli, needs_sandbox, refusal

from gate_runner import GateRunnerError, Project
from gate_runner.analysis import audit
from gate_runner.backtesting import programs
from gate_runner.markets.panel import weekdays
from gate_runner.projects.agents import AgentTools

DATES = weekdays("2012-01-02", 700)
TREND = 'def predict(past, model):\n    return past["today"].select("symbol", "value")\n'


def program(source=TREND, formula="ts_return(close, 20)", **keys):
    return {"source": source, "columns": {"value": formula}, "portfolio": NEUTRAL, "rebalance_days": 10} | keys


@pytest.fixture
def no_runs(monkeypatch):
    """Return a function after which running any program fails the test."""
    return lambda: monkeypatch.setattr(programs, "walk", lambda *_, **__: pytest.fail("a program was run again"))


@needs_sandbox
def test_a_program_that_copies_a_formula_earns_its_returns(tmp_path):
    panel = stock_panel().filter(np.random.default_rng(0).random(7_000) > 0.02)
    assert (
        gap_to_formula(Project.create(tmp_path / "p", panel), "ts_return(close, 20) * rank(volume * close)", 3) < 1e-12
    )


@needs_sandbox
@pytest.mark.skipif(not find_spec("skfolio"), reason="needs the peers extra")
@pytest.mark.parametrize("model", MODELS)
def test_a_fitted_model_matches_a_plain_loop(tmp_path, model):
    prices = real_stocks()[-1_500:]
    assert gap_to_plain_loop(Project.create(tmp_path / "p", prices), prices, model) < 1e-9


# Its signal is a hash of every byte that it has been sent, so anything from a later row would change it.
WITNESS = """
import gc, hashlib, sys
digest = hashlib.sha256()

def fit(past):
    digest.update(past["panel"].write_csv().encode())

def predict(past, model):
    frame = sys._getframe()
    while "message" not in frame.f_locals:
        frame = frame.f_back
    digest.update(frame.f_locals["message"] + past["panel"].write_csv().encode())
    return {name: digest.digest()[place] for place, name in enumerate(past["today"]["symbol"])}
"""


@needs_sandbox
def test_later_rows_listings_and_features_change_no_earlier_signal(tmp_path):
    def signal(name, panel, features):
        project = Project.create(tmp_path / name, panel, holdout_from=str(DATES[400]), features_path=features)
        return signal_of(project, program(WITNESS, train_days=50, refit_days=40, horizon=5, rebalance_days=7))

    later = pl.col("date") >= DATES[200].item()
    panel = stock_panel().filter((pl.col("symbol") != "S03") | (pl.col("date") >= DATES[100].item()))
    features = panel.select("symbol", available_date="date", earnings=pl.col("close") / 9, other=pl.col("volume").sin())
    changed = panel.with_columns(
        close=pl.when(later).then(pl.col("close") * (1 + pl.col("volume").sin() / 50)).otherwise("close"),
        sector=pl.when(later).then(pl.lit("Airlines, with a long name")).otherwise("sector"),
    ).filter(~later | (pl.col("symbol") != "S05"))
    listed = (
        stock_panel(seed=3).filter(later, symbol="S01").with_columns(symbol=pl.lit("ZZ, a symbol with a long name"))
    )
    is_later = pl.col("available_date") >= DATES[200].item()
    restated = features.with_columns(
        earnings=pl.when(is_later).then(1e6 * pl.col("other")).otherwise("earnings"),
        other=pl.when(~is_later).then("other"),
    )
    first, second = signal("a", panel, features), signal("b", pl.concat([changed, listed]), restated)[:, :10]
    assert np.isfinite(first[:200]).sum() > 150
    np.testing.assert_array_equal(first[:200], second[:200])
    assert not np.array_equal(first[200:], second[200:], equal_nan=True)


CHECKER = """
import polars as pl

def fit(past):
    panel = past["panel"]
    later = pl.col("close").shift(-6) / pl.col("close").shift(-1) - 1
    expected = panel.select(later.over("symbol")).to_series()
    assert (expected.is_null() == panel["target"].is_null()).all() and (expected - panel["target"]).abs().max() < 1e-12
    assert panel.filter(pl.col("date") == panel["date"][0])["close"].to_list() == [1.0] * 10
    assert set(panel["sector"]) == {"Mining", "Retail"}
    return panel["date"].n_unique()

def predict(past, model):
    assert "target" not in past["panel"].columns and past["today"].equals(past["panel"].tail(10))
    return {"S00": model, "S01": past["panel"]["date"].n_unique()}
"""


@needs_sandbox
@pytest.mark.parametrize("rows_a_message", [500, 4])
def test_a_fit_comes_on_schedule_with_the_targets_that_are_known_and_rebased_prices(
    project, monkeypatch, rows_a_message
):
    monkeypatch.setattr("gate_runner.languages.program.walk._ROWS_A_MESSAGE", rows_a_message)
    signal = signal_of(project, program(CHECKER, train_days=95, refit_days=45, horizon=5))
    rows = np.flatnonzero(np.isfinite(signal[:, 0]))
    assert rows.tolist() == list(range(100, 300, 10))
    assert (signal[rows, 1] == rows + 1).all() and (signal[rows, 0] == rows // 50 * 50 + 1).all()


@needs_sandbox
def test_the_command_line_takes_a_program_wherever_it_takes_a_formula(project, tmp_path, no_runs):
    source = 'import numpy\n"$k"\ndef predict(past, model):\n    return dict(past["today"]["symbol", "value"].rows())\n'
    (tmp_path / "trend.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    written = program(formula="ts_return(close, $days)") | {"program": "trend.py"}
    del written["source"]
    (path := tmp_path / "trend.json").write_text(json.dumps(written))
    cli("project", "backtest", project.folder, "--strategies", path, "--grid", "days=5,20")
    path.write_text(json.dumps(written).replace("$days", "20"))
    assert "trend.py" in cli("project", "study", project.folder, path).output
    assert "3 trials ran again" in cli("project", "plant", project.folder, "--placebos", 1).output
    stock_panel().write_parquet(tmp_path / "prices.parquet")
    found, formula = (
        audit(strategies=one, data_path=tmp_path / "prices.parquet").summary["sharpe"][0].as_py()
        for one in (path, strategy("ts_return(close, 20)", days=10))
    )
    assert found == pytest.approx(formula, abs=1e-12)
    shown = cli("project", "confirm", project.folder, "--trial", 2, "--claim", 1).output
    assert "own text can hold the future" in " ".join(shown.split())
    with project.ledger.reading() as view:
        assert view.trials()[1].libraries["numpy"] == np.__version__ and view.trials()[1].strategy["source"] == source

    no_runs()
    assert project.backtest(path)["trial"].to_pylist() == [2]
    project.update(stock_panel(720))
    assert cli("project", "confirm", project.folder, "--look", 1).output == shown


@needs_sandbox
def test_a_sweep_of_programs_on_a_cluster_gives_the_local_figures(project, tmp_path):
    sweep = program(formula="ts_return(close, $days)"), {"days": [5, 20]}
    local = Project.create(tmp_path / "local", stock_panel(), holdout_from=str(DATES[300])).backtest(*sweep)
    assert project.backtest(*sweep, workers=1)["sharpe"] == local["sharpe"]


@needs_sandbox
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            'print("\\x1b[2Jseen"); return 1 / 0',
            r"(?s)in predict on 2012-01-02.*line 2, in predict.*ZeroDivisionError.*x1b\[2Jseen",
        ),
        ('return {"MSFT": 1}', "'MSFT', which is no symbol"),
        ("return [1, 2]", "must return a dict"),
        ('return past["panel"].select("symbol", "value").vstack(past["today"].select("symbol", "value"))', "twice"),
        ("import os; os._exit(0)", "failed in predict"),
    ],
)
def test_a_fault_on_open_rows_is_shown_and_costs_no_trial(project, body, expected):
    with pytest.raises(GateRunnerError, match=expected):
        project.backtest([program(f"def predict(past, model):\n    {body}\n")])
    assert not project.trials()


@needs_sandbox
@pytest.mark.parametrize("fault", ['raise ValueError(past["today"]["close"])', "import os; os._exit(3)"])
def test_a_fault_on_sealed_rows_holds_cash_spends_the_look_and_shows_nothing(project, fault, capfd):
    guard = f'    if past["panel"].height > 5_000:\n        print("secret".upper(), flush=True); {fault}\n    return'
    verdict = project.confirm(program(TREND.replace("    return", guard)), 1)
    returns = verdict.periods["return"].to_numpy()
    assert verdict.look == 1 and "failed at 19 of its decisions" in verdict.reason
    assert returns[:205].all() and not returns[215:].any()
    assert "SECRET" not in verdict.to_html() + "".join(capfd.readouterr()) and "shape:" not in verdict.to_html()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"signal": "close"}, "not both"),
        ({"source": "#" * 100_001}, "longer than 100 kB"),
        ({"columns": {"target": "close"}}, "has already"),
        ({"columns": {"x": "nonsense"}}, "the column x"),
        ({"horizon": 0}, "horizon"),
        ({"refit": 5}, "unknown key 'refit'"),
    ],
)
def test_a_badly_written_program_is_refused_before_it_runs(project, keys, expected, no_runs):
    no_runs()
    with pytest.raises(GateRunnerError, match=expected):
        project.backtest([program(**keys)])


def test_with_no_sandbox_the_verdict_says_so_and_no_agents_program_runs(project):
    own = Project.open(project.folder, sandbox="none")
    agent = AgentTools(own)
    assert "## Programs" not in agent.brief()
    assert "only in a sandbox" in agent.call("backtest", {"strategies": [program()]})
    agent.call("propose", {"strategy": program(), "claim": 1})
    assert "only in a sandbox" in refusal("project", "confirm", project.folder, "--proposal", 1, "--sandbox", "none")
    assert "no sandbox" in own.confirm(program(), 1).warnings[0]


BLIND = """
def predict(past, model):
    today = past["today"]
    assert today["date"][0].year < 1990 and not {"S00", "Mining"} & {*today["symbol"], *today["sector"]}
    return today.select("symbol", "value")
"""


@needs_sandbox
def test_a_blind_agents_program_sees_no_real_date_or_name_even_in_confirm(project, tmp_path):
    agent = AgentTools(Project.open(project.folder, author="agent"), blind=True)
    assert "## Programs" in agent.brief()
    (tmp_path / "secret.py").write_text(TREND)
    tried = [program(BLIND, agent=None), {"program": str(tmp_path / "secret.py"), "portfolio": NEUTRAL}, program("1 +")]
    good, named, broken = json.loads(agent.call("backtest", {"strategies": tried}))["results"]
    formula = project.backtest([strategy("ts_return(close, 20)", days=10)])
    assert "no file is read" in named["error"] and "SyntaxError" in broken["error"]
    assert good["residual_sharpe"] == pytest.approx(formula["residual_sharpe"][0].as_py(), abs=0.1)
    (studied,) = json.loads(agent.call("study", {"signals": [json.dumps(program(BLIND))]}))["results"]
    assert studied["trial"] == 3
    assert json.loads(agent.call("propose", {"strategy": program(BLIND), "claim": 0.5})) == {"proposal": 1}
    verdict = project.confirm(proposal=1)
    assert verdict.look == 1 and "failed" not in verdict.reason


def test_a_feature_costs_no_look_until_the_owner_vouches_for_it(tmp_path):
    features = stock_panel().select("symbol", available_date="date", forecast=pl.col("volume").sin())
    project = Project.create(tmp_path / "p", stock_panel(), features_path=features, looks=1)
    verdict = project.confirm(strategy("forecast"), 1)
    assert verdict.look is None and "as a program" in verdict.reason and "--features point-in-time" in verdict.reason
    cli("project", "state", project.folder, "--features", "point-in-time")
    verdict = project.confirm(strategy("forecast"), 1)
    assert verdict.look == 1 and "no later data went into forecast" in verdict.basis and "own text" in verdict.basis


@pytest.mark.parametrize("name", STAKINGS)
def test_no_way_of_staking_passes_for_an_edge(name):
    passed = sum(passes(name, seed) for seed in range(60))
    assert passed >= 33 if STAKINGS[name][0] else passed <= 6


@needs_sandbox
def test_trees_find_an_edge_that_a_ridge_misses(tmp_path):
    assert [nonlinear_verdict(tmp_path / model, 3, model).confirmed for model in MODELS] == [False, True]


@needs_sandbox
def test_a_fit_that_lacks_its_parameters_says_where_they_go(tmp_path):
    with pytest.raises(
        GateRunnerError, match=r"argument: 'alpha'\): give its \"parameters\" in a strategy's JSON file"
    ):
        Project.create(tmp_path / "p", stock_panel()).backtest(
            program(f"def fit(past, alpha): pass\n{TREND}", train_days=50)
        )
