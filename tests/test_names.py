"""Classes have names of their own, and public names explain themselves. The source is read, so no extra is needed."""

import ast
import re
from collections import Counter

import pytest
from support import ROOT

import gate_runner
from gate_runner import analysis, datasets

RESULTS = {
    "analysis.audits.findings": ["Audit"],
    "analysis.explanation": ["Explanation"],
    "analysis.reports.build": ["Report"],
}
# The package's own modules call these methods of a project, and the manual does not offer them.
INTERNAL = ("refresh", "record", "record_studies", "require_budget")
ADAPTERS = {
    "adapters.inspect": ["gate_runner"],
    "adapters.trl": ["GateRunnerReward", "grpo_dataset"],
    "adapters.verl": ["compute_score"],
}


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_bytes()) for path in (ROOT / "gate_runner").rglob("*.py"))
    classes = (node for module in modules for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(node.name.lstrip("_") for node in classes).items() if count > 1] == []


def public_definitions():
    core = [getattr(gate_runner, name) for name in gate_runner.__all__ if name in gate_runner._CORE]
    items = [*core, *(getattr(module, name) for module in (analysis, datasets) for name in module.__all__)]
    homes = [(item.__module__, item.__name__) for item in items]
    homes += [(f"gate_runner.{module}", name) for module, names in (RESULTS | ADAPTERS).items() for name in names]
    for module, name in homes:
        body = ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_bytes()).body
        (node,) = (node for node in body if getattr(node, "name", None) == name)
        yield pytest.param(node, id=name)
        if name in ("GateRunnerBenchmark", "Project", "Audit", "Explanation", "Report"):
            yield from (pytest.param(method, id=f"{name}.{method.name}") for method in node.body if is_method(method))


def is_method(node):
    is_public = isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and node.name not in INTERNAL
    return is_public and not any("property" in ast.unparse(decorator) for decorator in node.decorator_list)


@pytest.mark.parametrize("node", list(public_definitions()))
def test_a_public_docstring_has_arguments_a_result_and_an_example(node):
    text = ast.get_docstring(node) or ""
    explanation, prompt, _ = text.partition(">>> ")
    assert prompt
    if node.name not in datasets.__all__:  # Those explain themselves in prose, with no headings.
        assert re.search(r"^Examples?:$", text, re.M)
        assert not isinstance(node, ast.FunctionDef) or ast.unparse(node.returns) == "None" or "\nReturns:\n" in text
        explanation = explanation.partition("Args:")[2]
    if isinstance(node, ast.FunctionDef):
        names = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)} - {"self", "cls"}
        assert {name for name in names if not re.search(rf"\b{name}\b", explanation)} == set()
