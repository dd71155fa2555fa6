"""A kind of trial and a portfolio step can be added from outside, and change nothing that is frozen."""

import json
import sqlite3
from dataclasses import dataclass, replace

import numpy as np
import pytest
from filelock import FileLock
from project_checks import stock_panel, strategy

from gate_runner import GateRunnerBenchmark, GateRunnerError, Project
from gate_runner.backtesting.panel import Panel
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE, OWN_DATA_RULES
from gate_runner.backtesting.strategies import history_of_strategies, holdings_of_strategy
from gate_runner.languages.factor import plan
from gate_runner.languages.factor.brief import language_section
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS, PortfolioStep
from gate_runner.projects import ledger, seal
from gate_runner.projects.backtests import strategy_key
from gate_runner.projects.trials import Trial, key_of, measured
from gate_runner.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Holding(Trial):
    kind: str = "toy holding"
    verb = "held"
    asset: int

    def can_run_on(self, simulator):
        return True

    @classmethod
    def run_again(cls, trials, simulator, *, in_full):
        return measured(trials, simulator.panel.fields.grid("returns").T[[t.asset for t in trials]], simulator)


def test_a_new_kind_of_trial_is_stored_ranked_and_run_again(tmp_path):
    project = Project.create(tmp_path / "p", stock_panel())
    toys = [Holding(key=key_of("toy", str(n)), name=f"hold {n}", text="one asset", asset=n) for n in (2, 5)]
    for _ in range(2):
        assert list(project.record(Holding.run_again(toys, project.simulator, in_full=True)).values()) == [1, 2]
    project = Project.open(tmp_path / "p")
    status = project.status()
    assert status.text.startswith("2 trials: 2 held.") and set(status.ranking["name"].to_pylist()) == {
        "hold 2",
        "hold 5",
    }
    assert set(project.plant(8).bests["trial"].to_pylist()) == {1, 2}
    before = project.trials()["sharpe"].to_numpy()
    project.state(cash="TRY")
    assert (project.trials()["sharpe"].to_numpy() < before - 0.1).all()
    with pytest.raises(GateRunnerError, match="no strategy to run"):
        project.confirm(trial=1, claim=1)


class Winners(PortfolioStep):
    """Only what rose on the day of the decision is held."""

    only_winners: bool

    def adjust(self, targets, rebalances):
        return targets * (rebalances.risks.fields.spot[rebalances.rows] > 0)


def test_a_new_portfolio_step_sees_returns(monkeypatch):
    def frozen_brief():
        return GateRunnerBenchmark(rules="factor").build_tasks(1, 1)[1][0].question

    before = frozen_brief()
    language = replace(OWN_DATA_LANGUAGE, portfolios=replace(BASIC_PORTFOLIOS, steps=(Winners,)))
    panel = Panel.open(Settings(data_path=stock_panel()), replace(OWN_DATA_RULES, language=language), None, None)
    plain = strategy("close * 0 + 1", "long", 7)
    stepped = plain | {"portfolio": plain["portfolio"] | {"only_winners": True}}

    weights, spot = holdings_of_strategy(stepped, panel).weights, panel.fields.spot
    held = np.zeros(10)
    for row in range(260, 700):
        held = 0.1 * (spot[row - 2] > 0) if (row - 260) % 7 == 0 else held
        np.testing.assert_allclose(weights[row], held, atol=1e-15)
        held = held * (1 + spot[row]) / (1 + held @ spot[row])
    whole = history_of_strategies({"a": stepped, "b": plain}, panel).returns
    monkeypatch.setattr(plan, "_CELLS_A_SPAN", 330)
    np.testing.assert_array_equal(history_of_strategies({"a": stepped, "b": plain}, panel).returns, whole)

    engine = language.engine(panel.dataset, panel.rules.execution, 1)
    assert "Only what rose" in language_section(engine.vocabulary)
    parsed = [engine.parse(text) for text in map(json.dumps, (plain, stepped))]
    assert strategy_key(parsed[0]) != strategy_key(parsed[1])
    assert frozen_brief() == before
    with pytest.raises(GateRunnerError, match="unknown key"):
        history_of_strategies({"a": stepped}, replace(panel, rules=OWN_DATA_RULES))


def test_a_lock_that_is_never_freed_says_so(tmp_path, monkeypatch):
    project = Project.create(tmp_path / "p", stock_panel())
    for module in (ledger, seal):
        monkeypatch.setattr(module, "WAIT_SECONDS", 0.05)
    with FileLock(seal.lock_file(project.folder / "sealed.parquet")), pytest.raises(GateRunnerError, match="timed out"):
        project.confirm(strategy("returns"), 1)
    other = sqlite3.connect(project.ledger.path, isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(GateRunnerError, match=r"timed out .* another process"):
        project.status()
    other.close()
    with project.ledger.reading() as view:
        assert view._connection.execute("PRAGMA fullfsync").fetchone() == (1,)
