import numpy as np
import pytest
from support import refusal

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.datasets.catalog import CATALOG
from gate_runner.datasets.streams import PROBES, require_known_streams
from gate_runner.scoring.rules import RULE_SETS

METHODS = [name for name in PROBES if name != "default_rng"]


def change(monkeypatch, methods):
    """Stand in for a NumPy in which these methods are different."""
    generator = type("Changed", (np.random.Generator,), methods)
    monkeypatch.setattr(np.random, "default_rng", lambda seed: generator(np.random.PCG64(seed)))


@pytest.mark.parametrize("method", METHODS)
def test_a_changed_stream_is_refused_by_name(monkeypatch, method):
    def one_draw_late(self, *arguments, **named):
        self.bit_generator.advance(1)
        return getattr(np.random.Generator, method)(self, *arguments, **named)

    change(monkeypatch, {method: one_draw_late})
    with pytest.raises(GateRunnerError, match=f"draws other numbers from {method} "):
        GateRunnerBenchmark()


def test_another_bit_generator_is_refused(monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", lambda seed: np.random.Generator(np.random.PCG64DXSM(seed)))
    assert "from default_rng" in refusal("demo")


def test_a_change_in_the_normals_tail_alone_is_refused(monkeypatch):
    def clipped(self, *arguments):
        return np.clip(np.random.Generator.standard_normal(self, *arguments), -3.66, 3.66)

    change(monkeypatch, {"standard_normal": clipped})
    with pytest.raises(GateRunnerError, match="standard_normal"):
        require_known_streams()


def test_another_processors_last_bits_are_accepted(monkeypatch):
    def nudged(method):
        return lambda self, *arguments: getattr(np.random.Generator, method)(self, *arguments) * (1 + 2**-50)

    change(
        monkeypatch, {method: nudged(method) for method in ("uniform", "standard_normal", "standard_t", "lognormal")}
    )
    assert GateRunnerBenchmark().identity["data_hash"] == CATALOG["synthetic"].data_hash


def test_every_method_that_makes_a_task_has_a_probe(monkeypatch):
    used = set()

    def noting(self, name):
        used.add(name)
        return np.random.Generator.__getattribute__(self, name)

    change(monkeypatch, {"__getattribute__": noting})
    monkeypatch.setattr("gate_runner.scoring.environment.require_known_streams", lambda: None)
    for dataset, listing in CATALOG.items():
        for rules in {rules.language.name: name for name, rules in RULE_SETS.items()}.values():
            language = RULE_SETS[rules].language
            suits = language.reads_files == (dataset == "desk") and (language.takes_any_panel or "wild" not in dataset)
            if listing.load is None and suits:
                GateRunnerBenchmark(seed=8_191, dataset=dataset, rules=rules, blind=True).build_tasks(1, 1)
    assert {"permutation", "uniform", "lognormal"} <= used
    assert {name for name in used if not name.startswith("_")} <= {*METHODS, "bit_generator"}
