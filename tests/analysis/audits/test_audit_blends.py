"""Trials that are built from others. The script measures the rates; these are a few of its searches."""

import audit_evidence
import numpy as np
import pytest
from analysis.audits.backtests import ALONE, audited, judged, noise, summary, wide, with_sharpe
from audit_evidence import signs_of_best, t_values
from support import long_panel, random_closes, weekdays

CASES = {case.name: case for case in audit_evidence.CASES}


def passes_as_one_trial(judgement):
    return judgement.luck.p_values(judgement.evidence.score)[judgement.merit.argmax()] <= 0.05


@pytest.mark.parametrize("name", [name for name in CASES if any(word in name for word in ("blend", "best", "200 m"))])
def test_no_blend_of_noise_is_skill(name):
    judgements = [judged(CASES[name].make(np.random.default_rng(seed)).returns) for seed in range(5)]
    fooling = [judgement for judgement in judgements if passes_as_one_trial(judgement)]
    assert fooling
    for judgement in judgements:
        assert not judgement.significant or judgement.gains[judgement.best] == 0


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_sweep])
def test_a_sweep_of_one_good_idea_is_found(name):
    assert all(judged(CASES[name].make(np.random.default_rng(seed)).returns).significant for seed in range(2))


def test_every_figure_allows_for_a_blend():
    parts = noise(1, 21, 1000)
    found = audited(wide(parts, blend=signs_of_best(parts) @ parts), **ALONE)
    row, plain = found.summary.to_pylist()[0], summary(wide(parts), **ALONE)
    assert (row["best"], row["blend_of"], row["significant"], row["survivors"]) == ("blend", 8, False, 0)
    assert row["psr"] > 0.999 and row["dsr"] < 0.5 and row["luck_sharpe"] > row["sharpe"]
    assert (row["pbo"], row["spa_p_value"]) == (plain["pbo"], plain["spa_p_value"])
    assert "a blend of 8 others" in found.verdict


def test_a_blend_does_not_hide_the_skill_in_it():
    parts = noise(2, 21, 1000)
    parts[0] = with_sharpe(parts[0], 2)
    judgement = judged([*parts, t_values(parts) @ parts])
    assert judgement.merit.argmax() == 21 and judgement.significant and judgement.gains[0] == 0


def test_a_blend_of_many_weak_edges_is_found():
    parts = np.array([with_sharpe(part, 0.9) for part in noise(3, 21, 1000)])
    assert not judged(parts).significant and judged([*parts, parts.mean(axis=0)]).significant


def test_a_hedge_among_trials_that_move_together_is_a_blend():
    parts = 3 * noise(4, 1, 1000) + noise(5, 50, 1000)
    judgement = judged([*parts, parts[t_values(parts).argmax()] - parts[t_values(parts).argmin()]])
    assert passes_as_one_trial(judgement) and not judgement.significant


def test_a_blend_that_pays_less_than_its_parts():
    parts = noise(8, 21, 1000)
    parts *= np.sign(parts.mean(axis=1, keepdims=True))
    signs = signs_of_best(parts)
    judgement = judged([*(parts - np.where(signs, 0.0007, 0.0003)[:, None]), signs @ parts])
    assert passes_as_one_trial(judgement) and not judgement.significant


def test_a_blend_of_more_trials_than_periods():
    parts = noise(6, 1500, 250)
    judgement = judged([*parts, t_values(parts) @ parts])
    assert judgement.merit.max() > 30 and not judgement.significant


@pytest.mark.parametrize("unit", ["Y", "M", "D"])
def test_switching_to_each_winner_gets_no_verdict(unit):
    parts = noise(7, 21, 2000)
    spans = np.unique(weekdays(2000).astype(f"datetime64[{unit}]"), return_inverse=True)[1]
    winners = np.array([np.bincount(spans, part) for part in parts]).argmax(axis=0)[spans]
    table = wide(parts, switch=parts[winners, np.arange(2000)].round(4))
    assert audited(table, **ALONE).verdict.startswith("No verdict: suspect look-ahead")


def test_a_blend_of_formulas():
    signals = {f"x{number}": random_closes(number + 10, 800, 12) for number in range(21)}
    panel = {"data_path": long_panel(random_closes(2, 800, 12), list("ABCDEFGHIJKL"), **signals), "cost_bps": 0}
    portfolio = {"method": "top_k", "k": 3, "direction": "market_neutral"}

    def strategy(signal):
        return {"signal": signal, "portfolio": portfolio}

    options = panel | ALONE | {"spread_bps": 0.1}
    tried = {name: strategy(f"ts_return({name}, 1)") for name in signals}
    rows = sorted(audited(strategies=tried, **options).strategies.to_pylist(), key=lambda row: -abs(row["sharpe"]))
    terms = [f"{'+' if row['sharpe'] > 0 else '-'} ts_return({row['strategy']}, 1)" for row in rows[:8]]
    row = summary(strategies=tried | {"blend": strategy("0 " + " ".join(terms))}, **options)
    assert (row["best"], row["significant"]) == ("blend", False) and row["blend_of"] >= 5
    assert row["psr"] > 1 - 0.05 / 22
