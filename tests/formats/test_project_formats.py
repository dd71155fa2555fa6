"""A project folder from each released format. Never rewrite one: add a folder for a new version.

Each was made on `stock_panel(260, 5)`, with two looks, a trial of each kind, a proposal, an update and one look.
"""

import shutil
from pathlib import Path

import pytest
from project_checks import stock_panel, strategy

from gate_runner import Project
from gate_runner.projects.data import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_project_opens_whole_and_goes_on(tmp_path, version):
    project = Project.open(shutil.copytree(Path(__file__).parent / f"project-v{version}", tmp_path / "p"))
    trials = project.trials()
    assert trials["kind"].to_pylist() == ["study", "backtest", "added"]
    assert trials["note"].to_pylist() == ["a study", "a backtest", "from elsewhere"]
    assert project.market.group_labels == {"sector": ("Mining", "Retail")}
    status = project.status()
    assert (len(status.ranking), len(status.proposals), len(status.looks), status.holdout.sessions) == (3, 1, 1, 200)

    # The same trials are repeats, and their equals under other names give the stored returns.
    assert project.study("-returns").summary["trial"].to_pylist() == [1]
    assert project.backtest([strategy("ts_return(close, 5)"), strategy("1 * ts_return(close, 5)")])[
        "trial"
    ].to_pylist() == [2, 4]
    assert project.returns()["4"].drop_null().to_numpy() == pytest.approx(project.returns()["2"].drop_null().to_numpy())
    assert project.study("-2 * returns").correlations.to_pylist()[0]["other_trial"] == 1

    assert project.confirm(proposal=1).look == 1
    assert project.update(stock_panel(270, 5)) == 10
    assert project.confirm(strategy("volume"), 1).look == 2
    assert project.confirm(look=1).sharpe == pytest.approx(-2.4317164)
