"""This is the setup that the tests share with the examples in the package's docstrings, which run as doctests."""

import re
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent / "gate_runner"


def has_examples_that_can_run(path):
    """Return whether a file of the package has examples, and the platform that it needs, if any, is installed."""
    source = path.read_text(encoding="utf-8") if path.is_relative_to(PACKAGE) else ""
    if path.name == "verifiers_legacy.py" and [found.version for found in distributions(name="verifiers")] != ["0.3.1"]:
        return False
    return ">>> " in source and all(map(find_spec, re.findall(r'^require_extra\("(\w+)"', source, re.M)))


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path):
    """Keep `--doctest-modules` from importing any other file."""
    return [node for node in (yield) if type(node) is pytest.Module or has_examples_that_can_run(file_path)]


@pytest.fixture(autouse=True)
def no_outside_world(monkeypatch, tmp_path):
    """No test touches the user's cache, keys or endpoints, or downloads from a publisher."""
    monkeypatch.setenv("GATE_RUNNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GATE_RUNNER_MIRROR", "no-mirror-in-tests")
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def examples_write_to_a_temporary_folder(request, monkeypatch, tmp_path):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)
