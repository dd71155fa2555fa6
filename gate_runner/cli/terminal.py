"""Tables for the terminal. A cell is always plain text: never markup, and never a control sequence."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gate_runner.analysis.wording import figure, interval
from gate_runner.errors import printable

_PIPED_WIDTH = 200
_FIGURE = re.compile(r"\S*%|[-+]?\d*\.\d+")


def show(line: object = "") -> None:
    typer.echo(printable(str(line)))


def show_table(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    if not (listed := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in listed[0]:
        value = next((row[name] for row in listed if row[name] not in (None, "-")), None)
        is_figure = isinstance(value, int | float) or _FIGURE.fullmatch(str(value))
        table.add_column(name.replace("_", " "), justify="right" if is_figure else "left", overflow="fold")
    for row in listed:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    typer.echo(f"\n{title}\n" + "\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else printable(str(value))


def rates(row: Mapping[str, Any], *names: str) -> dict[str, str]:
    return {name: figure(row, name) + (f" ({interval(row, name)})" if f"{name}_low" in row else "") for name in names}


def picked(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}
