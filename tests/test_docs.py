"""The docs' examples run as written, a page at a time, with a stub in place of the model server."""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from stub_server import chat_reply, chat_server
from support import METRICS, ROOT

import gate_runner
from gate_runner import analysis, datasets
from gate_runner.languages.slot.grammar import Number, fields_of, selector_value
from gate_runner.languages.slot.primitives import PARTS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"(?:<!-- (not run|needs|printed)(?:: (.*?))? -->\n)?```(sh|python|text)\n((?s:.*?))\n```")
# The stub's reply to every request. docs/ranking.md shows what it scores.
FIXED_ANSWER = json.dumps(
    {
        "signal": "ts_return(close, 126)",
        "portfolio": {"method": "proportional", "direction": "market_neutral"},
        "rebalance_days": 21,
        "expected_sharpe": 0.5,
    }
)


def is_installed(text):
    requirement = Requirement(text)
    return any(found.version in requirement.specifier for found in distributions(name=requirement.name))


def examples():
    """A page's plain blocks run in order in one empty folder. A block that needs a platform stands alone."""
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
        wanted = {("", "sh"), ("", "python"), ("printed", "text")}
        if plain := [(language, code) for mark, _, language, code in blocks if (mark, language) in wanted]:
            yield pytest.param(plain, id=page.name)
        for mark, needs, language, code in blocks:
            if mark == "needs":
                skip = pytest.mark.skipif(not all(map(is_installed, needs.split())), reason=f"needs {needs}")
                yield pytest.param([(language, code)], id=f"{page.name}-{needs.split()[0]}", marks=skip)


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("blocks", list(examples()))
def test_examples_run(tmp_path, blocks, request):
    if '"program":' in str(blocks) or "--dataset desk" in str(blocks):
        request.getfixturevalue("working_sandbox")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    with chat_server(lambda number, request: chat_reply(FIXED_ANSWER)) as (url, _):
        for language, code in blocks:
            if language == "text":
                # A page shows some lines of what the block before it printed, and may wrap them differently.
                assert [line for line in code.splitlines() if " ".join(line.split()) not in printed] == [], printed
                continue
            command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            script = code.replace("http://127.0.0.1:8000/v1", url)
            done = subprocess.run([*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
            printed = " ".join(f"{done.stdout} {done.stderr}".split())


def test_the_notebook_runs_and_draws(tmp_path, request):
    nbclient = pytest.importorskip("nbclient", reason="the notebook extra is not installed")
    import nbformat

    notebook = nbformat.read(ROOT / "docs/tour.ipynb", 4)
    try:
        request.getfixturevalue("working_sandbox")
    except pytest.skip.Exception:
        notebook.cells = [cell for cell in notebook.cells if "needs-sandbox" not in cell.metadata.get("tags", [])]
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_metric_and_every_bound_is_documented():
    scoring, grammar = ((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("scoring", "strategies"))
    assert all(f"`{name}`" in scoring for name in METRICS)
    for primitive in (primitive for primitives in PARTS.values() for primitive in primitives):
        row = next(line for line in grammar.replace("−", "-").splitlines() if f"`{selector_value(primitive)}`" in line)
        for name, field in fields_of(primitive).items():
            if isinstance(field, Number):
                assert f"`{name}` {field.least} to {field.most}" in (grammar if name == "max_positions" else row)


def public_functions():
    """Those of the manual that need no extra, and the methods of the objects that they give."""
    from gate_runner.analysis.explanation import Explanation
    from gate_runner.analysis.reports.build import Report
    from gate_runner.research.episode import Episode

    named = [getattr(module, name) for module in (analysis, datasets) for name in module.__all__]
    classes = (gate_runner.GateRunnerBenchmark, gate_runner.Project, Episode, Explanation, Report)
    methods = [getattr(kind, name) for kind in classes for name in vars(kind) if not name.startswith("_")]
    return [item for item in (*named, *methods) if inspect.isfunction(item) or inspect.ismethod(item)]


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__qualname__)
def test_a_public_docstring_gives_the_arguments_and_the_result(function):
    text, signature = inspect.getdoc(function) or "", inspect.signature(function)
    assert [name for name in signature.parameters if name != "self" and not re.search(rf"\b{name}\b", text)] == []
    assert signature.return_annotation is None or re.search(r"\b[Rr]eturns?\b", text)
