"""A trap that is written outside the package gets a version of its own, and changes no market of `wild`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.analysis import planted_truth
from gate_runner.benchmark import environment_of
from gate_runner.datasets import catalog, register_dataset
from gate_runner.datasets.generated import SPLIT_INDICES
from gate_runner.datasets.wild import WILD_V2, wild_generator
from gate_runner.datasets.wild.assets import CUTOFF_ROW
from gate_runner.datasets.wild.design import EffectSource

TASKS = SPLIT_INDICES["eval"][:200]


class Rounded(EffectSource):
    stories = ("{field} pays", "{field} stops paying, and the closes are rounded")

    def marked_market(self, effect, market, assets, returns):
        return replace(market, shown_close=market.close.round()) if effect.is_trap else market

    def dictionary_lines(self, effect, draws, history, execution):
        return ["Closes may be rounded."]


VERSION = replace(WILD_V2, traps=(*WILD_V2.traps, Rounded("rounded", frequency=4)))


@pytest.fixture
def toy():
    register_dataset("rounded", wild_generator(VERSION), source="a toy")
    yield GateRunnerBenchmark(dataset="rounded")
    del catalog.CATALOG["rounded"]


@pytest.mark.parametrize("is_trap", [True, False])
def test_a_toy_trap_is_drawn_marks_its_market_and_writes_its_line(toy, is_trap):
    sides = ("rounded", "") if is_trap else ("", "rounded")
    rows = planted_truth(toy, TASKS).to_pylist()
    row = next(row for row in rows if (row["traps"], row["twins"]) == sides and "plain" not in row["account"])
    assert ("the closes are rounded" in row["account"]) == is_trap
    assert "Closes may be rounded." in toy.episode(row["as_of_index"]).question
    market = environment_of(toy).dataset.locate(row["as_of_index"])[0]
    assert (np.nansum(market.before(CUTOFF_ROW).close % 1) == 0) == is_trap
    assert market.truth.alphas[:CUTOFF_ROW].any() and market.truth.alphas[CUTOFF_ROW:].any() != is_trap


def test_the_released_version_keeps_its_markets(toy):
    with_toy, wild = planted_truth(toy, TASKS), GateRunnerBenchmark(dataset="wild")
    assert "rounded" in str(with_toy.to_pydict()) and "rounded" not in str(planted_truth(wild, TASKS).to_pydict())
    assert environment_of(wild).dataset.data_hash == catalog.CATALOG["wild"].data_hash


def test_a_version_is_a_value():
    assert pickle.loads(pickle.dumps(VERSION)) == VERSION != WILD_V2


def test_a_truth_with_an_invalid_formula_is_named(monkeypatch):
    benchmark = GateRunnerBenchmark(dataset="wild", seed=31)
    monkeypatch.setattr("gate_runner.datasets.wild.market.oracle_formulas", lambda design: ("clsoe", "close"))
    with pytest.raises(GateRunnerError, match="truth has the invalid formula 'clsoe'"):
        benchmark.evaluate_group(['{"abstain": true}'], TASKS[0])
