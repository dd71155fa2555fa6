"""What `study` adds on `wild`, worked out again in the obvious way."""

import json

import numpy as np
import pytest
from scipy.stats import rankdata
from support import benchmark_for
from wild_markets import wild

from gate_runner.benchmark import environment_of

TASK = 2_000_000
START, END = 900, 1_200
LAG = 2


def studied(*signals, benchmark=None):
    arguments = {"signals": signals, "start": START, "end": END}
    return json.loads((benchmark or wild()).episode(TASK).call("study", json.dumps(arguments)))["results"]


def ranks_and_returns(name):
    """For each session, of the assets that had a rank when it was decided."""
    history = environment_of(wild()).dataset.history(TASK)[0]
    values = {"close": history.close, **history.columns}[name]
    for row in range(START, END):
        is_ranked = np.isfinite(values[row - LAG] + history.close[row - LAG])
        returns = np.nan_to_num(history.close[row] / history.close[row - 1] - 1)
        yield (rankdata(values[row - LAG, is_ranked]) - 1) / (is_ranked.sum() - 1), returns[is_ranked]


def test_each_quintile_has_its_excess_return_and_its_error():
    (figures,) = studied("volume")
    for quintile in range(5):
        held = [
            (returns - returns.mean())[np.minimum(4, (5 * ranks).astype(int)) == quintile]
            for ranks, returns in ranks_and_returns("volume")
        ]
        daily = 100 * 252 * np.array([returns.mean() for returns in held])
        assert figures["quintile_returns"][quintile] == pytest.approx(100 * 252 * np.hstack(held).mean(), abs=0.006)
        assert figures["quintile_errors"][quintile] == pytest.approx(daily.std() / len(daily) ** 0.5, rel=0.02)
    assert "note" not in figures and figures["correlations"] == {}


def test_correlations_are_of_returns_and_name_signals_by_their_place_in_the_call():
    volume, bad, mixed, opposite, flat = studied("volume", "no_such_field", "close", "-volume", "0 * volume")
    series = [
        [(ranks - 0.5) @ returns / np.abs(ranks - 0.5).sum() for ranks, returns in ranks_and_returns(name)]
        for name in ("volume", "close")
    ]
    expected = round(np.corrcoef(series)[0, 1], 2)
    assert volume["correlations"] == {"4": -1} | ({"3": expected} if abs(expected) >= 0.2 else {})
    assert opposite["correlations"]["1"] == -1 and mixed["correlations"].get("1") == volume["correlations"].get("3")
    assert list(bad) == ["error"] and flat["correlations"] == {}


def test_only_the_three_largest_correlations_are_given():
    first, *_ = studied(*(f"ts_return(close, {days})" for days in (20, 80, 21, 40, 25, 160)))
    assert list(first["correlations"]) == ["3", "5", "4"]
    assert 1 > first["correlations"]["3"] > first["correlations"]["5"] > first["correlations"]["4"] > 0.2


@pytest.mark.parametrize(
    ("signal", "lacking"),
    [("0 * volume", [1, 2, 4, 5]), ("rank(volume) > 0.5", [1, 3, 5]), ("rank(volume) == 1", [1, 2, 4, 5])],
)
def test_it_says_so_when_ties_leave_a_quintile_empty_or_tiny(signal, lacking):
    (figures,) = studied(signal)
    assert figures["note"].endswith(f"empty or tiny: {', '.join(map(str, lacking))}")
    for name in ("quintile_returns", "quintile_errors"):
        assert [number for number, value in enumerate(figures[name], 1) if value is None] == lacking


def test_it_says_so_when_a_signal_is_never_known():
    (figures,) = studied("volume / 0")
    assert "no rank" in figures["note"] and figures["quintile_returns"] == [None] * 5


def test_lab_keeps_its_plain_study():
    for figures in studied("x1", "sign(x1)", benchmark=benchmark_for(dataset="lab")):
        assert list(figures) == ["gross_sharpe", "gross_sharpe_by_fifth", "quintile_returns", "rank_persistence"]
