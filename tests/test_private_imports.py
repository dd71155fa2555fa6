"""A library may change its private modules in any release. Ruff bans those of Numba, which have no underscore."""

import ast
import re
from pathlib import Path

import gate_runner


def test_the_package_imports_nothing_private_from_a_library():
    names = set()
    for path in Path(gate_runner.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names |= {f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names}
    assert "numba" in names
    assert [name for name in names if not name.startswith("gate_runner") and re.search(r"(^|\.)_(?!_)", name)] == []
