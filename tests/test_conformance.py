"""Figures computed with the original Gate Runner, matched to 1e-9."""

import pytest
from support import BREAKOUT, MOMENTUM, ROOT, benchmark_for, cli, needs_snapshots, read_jsonl

from gate_runner.benchmark import environment_of
from gate_runner.languages.slot.brief import features_at


def cases(name):
    return [
        pytest.param(case, id=f"{name}-{line}", marks=[] if case["dataset"] == "synthetic" else [needs_snapshots])
        for line, case in enumerate(read_jsonl(ROOT / "tests" / "conformance" / f"{name}.jsonl"), 1)
        for case in [case | {"rules": name if "expected" in case else "standard"}]
    ]


def benchmark_of(case):
    return benchmark_for(
        **{name: case[name] for name in ("dataset", "seed", "windows", "window_days", "rules") if name in case}
    )


def close_to(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("case", [*cases("standard"), *cases("legacy"), *cases("sized")])
def test_scores(case):
    results = benchmark_of(case).evaluate_group(case["completions"], case["as_of_index"])
    for result, expected in zip(results, case["expected"], strict=True):
        assert {name: getattr(result.score, name) for name in expected} == close_to(expected)
        assert bool(result.error) == (not expected["validity"])


@pytest.mark.parametrize("case", cases("cutoffs"))
def test_cutoffs(case):
    train, held_out = benchmark_of(case).build_tasks(len(case["train"]), len(case["eval"]))
    assert [task.as_of_index for task in train] == case["train"]
    assert [task.as_of_index for task in held_out] == case["eval"]
    assert [task.as_of_date for task in held_out] == case["eval_dates"]


@pytest.mark.parametrize("case", cases("briefs"))
def test_brief_features(case):
    market, row = environment_of(benchmark_of(case)).dataset.locate(case["as_of_index"])
    features = features_at(market, row)
    assert (features.regime, features.summary) == (case["regime"], close_to(case["summary"]))
    for column, (symbol, expected) in enumerate(zip(market.symbols, case["assets"], strict=True)):
        assert symbol == expected["symbol"]
        numbers = {name: value for name, value in expected.items() if name != "symbol"}
        assert {name: values[column] for name, values in features.assets.items()} == close_to(numbers)


@pytest.mark.parametrize("case", cases("panels"))
def test_panel_cells(case):
    market = environment_of(benchmark_of(case)).dataset.market
    cell = case["index"], market.symbols.index(case["symbol"])
    assert str(market.dates[case["index"]]) == case["date"]
    for name in ("close", "spread_bps", "carry"):
        assert getattr(market, name)[cell] == close_to(case[name])


def test_demo():
    output = cli("demo").stdout
    assert "cutoff=2020-11-03" in output
    assert "reward=0.6571 passed=1 dsr=0.9190" in output
    assert "reward=0.3502 passed=0 dsr=0.6690" in output


def test_signature():
    steady, concentrated = benchmark_for().evaluate_group([MOMENTUM, BREAKOUT], 1500)
    assert steady.score.raw_sharpe > concentrated.score.raw_sharpe
    assert (round(steady.reward, 4), round(concentrated.reward, 4)) == (0.4016, 0.2765)
