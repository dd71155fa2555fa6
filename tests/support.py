"""Strategies, panels and runners that many tests share."""

import gc
import json
import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from functools import cache
from http.server import ThreadingHTTPServer
from pathlib import Path
from random import Random
from threading import Thread
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from gate_runner import GateRunnerBenchmark
from gate_runner.cli import app
from gate_runner.datasets.published import ECB_PRICES, SHORT_RATES
from gate_runner.grading.metrics import CORE_METRICS
from gate_runner.ingest.checks import ACCEPTABLE
from gate_runner.ingest.long_table import Origin
from gate_runner.languages.program.sandbox import Sandbox, SandboxError
from gate_runner.languages.slot.grammar import EXAMPLES, sample_strategy
from gate_runner.scoring.rules import RULE_SETS

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "gate_runner"]
MOMENTUM, BREAKOUT = map(json.dumps, EXAMPLES.values())
METRICS = tuple(metric.name for metric in CORE_METRICS)
DEMO_CUTOFF = 2305
SMALL = {"windows": 4, "window_days": 20}
SMALL_OPTIONS = ("--windows", 4, "--window-days", 20)
ALWAYS = {"type": "momentum_threshold", "lookback_days": 20, "threshold": -0.1}
NEVER = {"type": "channel_breakout", "lookback_days": 252, "buffer_pct": 0.05, "confirmation_days": 5}

needs_snapshots = pytest.mark.skipif(
    not (ECB_PRICES.supplied_path() and SHORT_RATES.supplied_path()),
    reason="GATE_RUNNER_DATA does not name a folder with the publishers' snapshots",
)
SLOT_RULES = [name for name, rules in RULE_SETS.items() if rules.language.name == "slots"]
benchmark_for = cache(GateRunnerBenchmark)


@cache
def sandbox_problem():
    try:
        Sandbox().require()
    except SandboxError as error:
        return str(error)
    return None


needs_sandbox = pytest.mark.usefixtures("working_sandbox")


def strategy(**parts):
    return json.dumps(json.loads(MOMENTUM) | parts)


def random_group(seed, rules="standard", size=8, with_carry=False):
    random, grammar = Random(seed), RULE_SETS[rules].language.grammar
    return [json.dumps(sample_strategy(random, grammar, with_carry=with_carry)) for _ in range(size)]


def weekdays(count):
    return np.busday_offset("2012-01-03", np.arange(count))


def random_closes(seed, rows=360, assets=4):
    return 1000 * np.exp(np.random.default_rng(seed).normal(0, 0.02, (rows, assets)).cumsum(axis=0))


def fx_symbols(count):
    return [f"EURA{chr(65 + number // 26)}{chr(65 + number % 26)}" for number in range(count)]


def long_panel(closes, symbols=None, **columns):
    rows, assets = closes.shape
    values = {name: grid.ravel() for name, grid in {"close": closes, **columns}.items()}
    return pl.DataFrame(
        {"date": weekdays(rows).repeat(assets), "symbol": (symbols or fx_symbols(assets)) * rows, **values}
    )


def rate_table(rates):
    """From a column for EUR and then one for each of `fx_symbols`."""
    rows, count = rates.shape
    currencies = ["EUR", *(symbol[3:] for symbol in fx_symbols(count - 1))]
    return pl.DataFrame(
        {"currency": currencies * rows, "available_date": weekdays(rows).repeat(count), "rate_percent": rates.ravel()}
    )


def on_panel(panel, **settings):
    """A benchmark on short windows. The panel may be one that no market would make, so every finding is accepted."""
    with patch.object(Origin, "accepted", set(ACCEPTABLE)):
        return on_checked_panel(panel, **{"actions_path": "none"} | settings)


def on_checked_panel(panel, **settings):
    """A benchmark on short windows, whose panel is checked as a user's is."""
    with warnings.catch_warnings(action="ignore"):
        return GateRunnerBenchmark(data_path=panel, **SMALL | settings)


def cli(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments, stdin=None):
    """The one line with which a command is refused."""
    (line,) = cli(*arguments, stdin=stdin, status=2).stderr.splitlines()
    return line


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def group_record(task_id="t", as_of_index=DEMO_CUTOFF, completions=(MOMENTUM, BREAKOUT), **extra):
    return {"task_id": task_id, "info": {"as_of_index": as_of_index}, "completions": list(completions), **extra}


@contextmanager
def no_garbage_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def loopback(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def as_released(identity):
    """The identity with the name that its dataset had when its suite was frozen."""
    return {**identity, "dataset": {"wild_v1": "wild"}.get(identity["dataset"], identity["dataset"])}
