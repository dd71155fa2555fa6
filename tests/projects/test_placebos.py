import numpy as np
import polars as pl
import pytest
from support import cli, fx_symbols, long_panel, random_closes, rate_table, refusal

from gate_runner import Project
from gate_runner.projects.placebos import placebo_of
from gate_runner.projects.trials import runs_on

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NEUTRAL = {"method": "proportional", "direction": "market_neutral"}


def searched(folder, sealed_seed=1):
    """The field `hint` foretells returns."""
    closes = random_closes(0, 400, 8)
    closes[300:] = closes[299] * random_closes(sealed_seed, 100, 8) / 1000
    hint = (
        np.roll(closes, -2, axis=0) / np.roll(closes, -1, axis=0)
        - 1
        + np.random.default_rng(2).normal(0, 0.05, closes.shape)
    )
    hint[298:] = 0
    project = Project.create(folder, long_panel(closes, hint=hint), cost_bps=0, spread_bps=0, cash="none")
    project.backtest([{"signal": signal, "portfolio": NEUTRAL} for signal in ("hint", "ts_return(close, 20)")])
    project.study(["-returns", "close"], lag=2)
    return project


def test_a_real_edge_is_gone_in_placebos_and_nothing_is_recorded_or_unsealed(tmp_path):
    project = searched(tmp_path / "one")
    before = project.trials()
    (project.folder / "sealed.parquet").unlink()
    found = project.plant(12)
    assert project.trials() == before
    assert found.share_matching == 0 and "it is trial 1" in found.text and "0 of the placebos did as well" in found.text
    assert len(set(found.bests["trial"].to_pylist())) > 2
    other = searched(tmp_path / "other", sealed_seed=2).plant(12)
    assert (other.text, other.bests) == (found.text, found.bests)
    assert project.plant(12, seed=1).bests != found.bests


def test_trials_are_run_again_as_they_were_first_run(tmp_path):
    project = searched(tmp_path / "one")
    with project.ledger.reading() as view:
        records = view.trials()
    again = runs_on(project.simulator, records, in_full=False)
    for name in ("residual_sharpe", "sessions"):
        figures = {number: run.trial.figures[name] for number, run in again.items()}
        assert figures == pytest.approx({trial.number: trial.figures[name] for trial in records})


def test_a_placebo_keeps_carry_as_a_field_and_flips_the_benchmark_with_the_panel(tmp_path):
    closes = random_closes(0, 400, 6)
    panel = long_panel(closes)
    index = panel.filter(symbol=fx_symbols(1)[0]).select("date", "close")
    rates = rate_table(np.tile([0.0, 0.0, 1, 2, 3, 4, 5], (400, 1)))
    project = Project.create(tmp_path / "fx", panel, rates_path=rates, against=index, against_values="equity")
    project.backtest({"signal": "carry", "portfolio": NEUTRAL})
    assert project.plant(2).bests["trial"].to_pylist() == [1, 1]
    placebo = placebo_of(project.simulator, 17, 1)
    np.testing.assert_allclose(placebo.benchmark.returns[1:], placebo.panel.fields.spot[1:, 0], atol=1e-12)
    table = pl.DataFrame(project.placebo())
    np.testing.assert_array_equal(table["close"].to_numpy().reshape(300, 6), placebo.data.market.close)
    np.testing.assert_array_equal(placebo.data.market.close[0], closes[0])


def test_the_command(tmp_path):
    project = Project.create(tmp_path / "one", long_panel(random_closes(0, 400, 6)), cash="none")
    assert "try one first" in refusal("project", "plant", project.folder)
    project.study(["close", long_panel(random_closes(1, 300, 6)).rename({"close": "value"})])
    said = cli("project", "plant", project.folder, "--placebos", 3, "--output", tmp_path / "bests.parquet").stdout
    assert "1 trial ran again on 3 placebos" in said and "left out (1)" in " ".join(said.split())
    assert pl.read_parquet(tmp_path / "bests.parquet")["placebo"].to_list() == [1, 2, 3]
