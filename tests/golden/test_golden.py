"""What each released suite shows, hides and pays. A failure here means that old and new scores are not comparable."""

import math
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from golden.observations import FOLDER, OBSERVATIONS, path_of
from support import loopback, needs_snapshots, read_jsonl

from gate_runner import GateRunnerBenchmark
from gate_runner.datasets.wild import TRAPS

TOLERANCE = 1e-9
FROM_SNAPSHOTS = [name for name in OBSERVATIONS if name.startswith("ecb-") or name.endswith(("ecb_fx", "ecb_fx_carry"))]
LAB_FORMS = {"none", "ended", "single", "sum", "gated", "product", "hump", "regime"}
PLANTED_FORMS = {"none", "trend", "reversal", "carry", "anti_carry"}


def differences(golden, seen, place):
    """A record may gain keys. Nothing that the golden one has may change or go."""
    if isinstance(golden, dict) and isinstance(seen, dict):
        for key, value in golden.items():
            yield from differences(value, seen[key], f"{place}.{key}") if key in seen else [f"{place}.{key} is missing"]
    elif isinstance(golden, list) and isinstance(seen, list) and len(golden) == len(seen):
        for position, pair in enumerate(zip(golden, seen, strict=True)):
            yield from differences(*pair, f"{place}[{position}]")
    elif isinstance(golden, float) and isinstance(seen, int | float):
        if not math.isclose(golden, seen, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            yield f"{place} was {golden}, and is {seen}"
    elif golden != seen:
        yield f"{place} was {golden!r}, and is {seen!r}"


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    """Supplied snapshots are parsed each time that a dataset is opened, and downloaded ones only once."""
    cache = tmp_path_factory.mktemp("cache")
    mirror = partial(SimpleHTTPRequestHandler, directory=Path(os.environ["GATE_RUNNER_DATA"]).expanduser())
    with loopback(mirror) as url, pytest.MonkeyPatch.context() as patch:
        patch.delenv("GATE_RUNNER_DATA")
        patch.setenv("GATE_RUNNER_MIRROR", url)
        patch.setenv("GATE_RUNNER_CACHE", str(cache))
        GateRunnerBenchmark(dataset="ecb_fx_carry")
    return cache


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_snapshots] * (name in FROM_SNAPSHOTS)) for name in OBSERVATIONS]
)
def test_it_is_as_released(name, request, monkeypatch):
    if name in ("desk-v1/definition", "desk-v1/scores"):
        request.getfixturevalue("working_sandbox")
    if name in FROM_SNAPSHOTS:
        monkeypatch.setenv("GATE_RUNNER_CACHE", str(request.getfixturevalue("filled_cache")))
        monkeypatch.delenv("GATE_RUNNER_DATA")
    golden, seen = read_jsonl(path_of(name)), list(OBSERVATIONS[name]())
    assert len(seen) == len(golden) > 0
    pairs = enumerate(zip(golden, seen, strict=True), 1)
    found = [difference for line, pair in pairs for difference in differences(*pair, f"line {line}: ")]
    assert not found, "\n".join([f"{len(found)} differences from {name}.jsonl:", *found[:20]])


@pytest.mark.parametrize(
    ("name", "key", "forms"),
    [
        ("lab-v1/oracle_growth", "edge", LAB_FORMS),
        ("lab-v1/tool_replies", "case", LAB_FORMS),
        ("lab-v1/scores", "case", LAB_FORMS),
        ("planted-v1/scores", "case", PLANTED_FORMS),
    ],
)
def test_every_form_of_edge_is_among_the_cases(name, key, forms):
    truths = read_jsonl(path_of(f"{name.partition('/')[0]}/truths"))
    assert len(truths) == 400 and {truth["edge"] for truth in truths} == forms
    assert {row[key] for row in read_jsonl(path_of(name))} >= forms


@pytest.mark.parametrize("suite", ["wild-v1", "wild-v2"])
def test_every_trap_and_twin_is_among_the_cases(suite):
    sides = {f"{side} {kind}" for side in ("trap", "twin") for kind in TRAPS}
    assert {row["case"] for row in read_jsonl(path_of(f"{suite}/cases"))} == sides | {
        "within sectors",
        "across sectors",
    }


def test_every_file_is_compared():
    assert set(FOLDER.rglob("*.jsonl")) == set(map(path_of, OBSERVATIONS))


@pytest.mark.parametrize(
    ("seen", "is_same"),
    [
        ({"a": [1 + 1e-12, "x"], "new": 0}, True),
        ({"a": [1 + 1e-8, "x"]}, False),
        ({"a": [math.nan, "x"]}, False),
        ({"a": [None, "x"]}, False),
        ({"a": [1.0, "y"]}, False),
        ({"a": [1.0, "x", "x"]}, False),
        ({}, False),
    ],
)
def test_only_new_keys_and_last_digits_are_forgiven(seen, is_same):
    assert (not list(differences({"a": [1.0, "x"]}, seen, ""))) == is_same
