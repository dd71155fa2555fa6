"""This module writes a program that trades hypotheses from a task's own files: a colleague's, or a careful one."""

import ast
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.forms import Hypothesis

# These many rows of prices hold more than a year, and spare most of the work of each decision.
_RECENT_PRICES = 45_000
_IMPORTS = "from datetime import date, timedelta\n\nimport numpy as np\nimport pandas as pd\nimport polars as pl"


def program_source(design: DeskDesign, weights: Mapping[Hypothesis, float], *, is_careful: bool) -> str:
    """Return a program that adds up hypotheses' scores with these `weights`. A careful one undoes the faults."""
    names = dict.fromkeys(("securities", "prices", *(name for one in weights for name in one.form.tables)))
    terms = [f"{one.sign * weight:.3g} * zscore({one.form.code()}, listed)" for one, weight in weights.items()]
    predict = [
        *(f"{name} = read_{name}(past{'' if name == 'securities' else ', securities'})" for name in names),
        'today = prices["day"].max()',
        'listed = prices.filter(day=today)["id"].to_list()',
        *(f"signal {'+=' if place else '='} {term}" for place, term in enumerate(terms)),
        "return signal.to_dict()",
    ]
    readers = [reader_source(design, name, is_careful=is_careful) for name in names]
    return with_parts("\n\n\n".join([*readers, _function("predict(past, model)", predict)]))


def reader_source(design: DeskDesign, name: str, *, is_careful: bool, is_whole: bool = False) -> str:
    """Return the function that reads the file that we call `name` into a table with our names for its columns."""
    layout = design.layouts[name]
    recent = f".tail({_RECENT_PRICES:_})" if name == "prices" and not is_whole else ""
    join = "with_ids_of_the_day" if is_careful and layout.identifier == "ticker" else "with_ids"
    columns = ["id" if column == "key" else column for column in layout.company_columns if layout.identifier != "id"]
    mends = [case.fault.mend(case) for case in design.cases if is_careful and case.place.file.name == name]
    lines = [
        f'table = past["{layout.file_name}"]{recent}',
        *layout.reading_code(),
        *(f'table = {join}(table, "{column}", securities, "{layout.identifier}")' for column in columns),
        *filter(None, mends),
        "return table",
    ]
    return _function(f"read_{name}(past{'' if name == 'securities' else ', securities'})", lines)


def with_parts(source: str) -> str:
    """Return `source` after the imports, and those functions of `program_parts.py` that it needs."""
    needed: list[str] = []
    for name, text in reversed(_parts().items()):
        if re.search(rf"\b{name}\(", "".join([source, *needed])):
            needed.insert(0, text)
    return "\n\n\n".join([_IMPORTS, *needed, source]) + "\n"


def _function(signature: str, lines: list[str]) -> str:
    return "\n    ".join([f"def {signature}:", *lines])


@cache
def _parts() -> dict[str, str]:
    text = files(__package__).joinpath("program_parts.py").read_text(encoding="utf-8")
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return {node.name: str(ast.get_source_segment(text, node)) for node in functions}
