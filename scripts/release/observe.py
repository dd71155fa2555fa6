"""Use one copy of Gate Runner through its public interface, in the current folder, and note all that it does.

The job `use` starts in an empty folder. The job `reopen` starts among the files that the release's `use` left.
"""

import io
import json
import re
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from typer.testing import CliRunner

import gate_runner
from gate_runner import GateRunnerBenchmark, analysis
from gate_runner.cli import app
from release import DATASETS, RULE_SETS, contents, surface
from release.findings import prose
from release.stub import chat_server

_SAMPLED = 96
_GROUP_SIZE = 8
_INVALID = ["", "not json", "{}", '{"entry": 1}', "```json\n{}\n```", '{"entry": {}, "entry": {}}']
_SUFFIXES = ("jsonl", "parquet")
_OUTPUTS = ("*.jsonl", "*.parquet", "*.journal", "*.html")
_OWN_PANEL = "--data-path panel.parquet --rates-path rates.csv"
# Each is sampled, scored, swept, explained and reported on, with files that start with its name.
_WORKFLOWS = {
    "planted": "--dataset planted --rules strict",
    "ecb_fx_carry": "--dataset ecb_fx_carry",
    "own": f"{_OWN_PANEL} --rules rules.toml --windows 4 --window-days 30 --seed 3 --blind",
}


class Observer:
    def __init__(self) -> None:
        self.seen: dict[str, Any] = {}
        listing = CliRunner().invoke(app, ["data", "list"]).stdout
        self.skipped = [line.split()[0] for line in listing.splitlines() if "not fetched" in line]
        self.workflows = {name: options for name, options in _WORKFLOWS.items() if name not in self.skipped}
        self.prefix = ""

    def note(self, name: str, value: Any) -> None:
        assert self.prefix + name not in self.seen, f"{name} is observed twice"
        self.seen[self.prefix + name] = value

    def run(self, line: str, *, base_url: str | None = None, status: int = 0) -> None:
        """A command. One that calls a model is always sent to `base_url`, the stub's, whatever the line says."""
        arguments = shlex.split(line)
        assert arguments[0] != "sample" or base_url
        if base_url and arguments[0] == "sample":
            arguments += ["--base-url", base_url]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        if done.exit_code != status:
            raise RuntimeError(f"gate-runner {line} exited with {done.exit_code}: {done.stderr}")
        self.note(f"gate-runner {line}", {"stdout": prose(done.stdout), "stderr": prose(done.stderr)})

    def sample(self, line: str, answers: list[str], fails_after: int | None = None) -> None:
        with chat_server(answers, fails_after) as (url, requests):
            self.run(f"sample {line} -n 3 --concurrency 1 --retries 0", base_url=url, status=2 if fails_after else 0)
        self.note(f"requests of sample {line}", requests)

    def note_files(self) -> None:
        for path in sorted(path for pattern in _OUTPUTS for path in Path().glob(pattern)):
            self.note(f"file {path}", contents.of_file(path))


def use(observer: Observer, readme: str) -> None:
    observer.seen |= surface.commands()
    for module in surface.PUBLIC_NAMES:
        if (definitions := surface.definitions(module)) is None:
            observer.skipped.append(module)
        else:
            observer.note(f"arguments in {module}", definitions)

    _write_inputs()
    observer.run("data import prices.csv --trim --output panel.parquet")
    settings: dict[str, dict[str, Any]] = {name: {"dataset": name} for name in DATASETS if name not in observer.skipped}
    settings["own panel"] = {"data_path": "panel.parquet", "rates_path": "rates.csv", "windows": 4, "window_days": 30}
    settings["planted, hard"] = {"dataset": "planted", "difficulty": 0.9, "seed": 5, "windows": 6, "window_days": 50}
    for name, chosen in settings.items():
        for rules in RULE_SETS:
            _use_benchmark(observer, f"{name} under {rules}", chosen | {"rules": rules})
    for rules in RULE_SETS:
        observer.run(f"schema --rules {rules}")
    observer.run("data list")
    observer.run("data verify")

    answers = [*sampled_strategies(GateRunnerBenchmark(), 16), "not json"]
    Path("answers.json").write_text(json.dumps(answers))
    _follow_readme(observer, readme, answers)
    for name, options in observer.workflows.items():
        for suffix in _SUFFIXES:
            tasks = f"{name}-tasks.{suffix}"
            observer.run(f"tasks {options} --examples 8 --output {tasks}")
            observer.sample(f"--input {tasks} --output {name}-sampled.{suffix} --model {suffix}", answers)
            observer.sample(f"--input {tasks} --output {name}-cut.{suffix} --model cut --json-schema", answers, 7)
            observer.run(f"score {options} --input {name}-sampled.{suffix} --output {name}-results.{suffix}")
        sizes = "--strategies 24 --group-size 3 --train-examples 4 --eval-examples 8"
        observer.run(f"baselines {options} {sizes} --output {name}-sweep.parquet")
        _analyse(observer, name)
    observer.note_files()


def reopen(observer: Observer, readme: str) -> None:
    observer.prefix = "with the release's files, "
    answers = json.loads(Path("answers.json").read_text())
    for name, options in observer.workflows.items():
        for suffix in _SUFFIXES:
            tasks = f"{name}-tasks.{suffix}"
            observer.run(f"score {options} --input {name}-sampled.{suffix} --output {name}-rescored.{suffix}")
            observer.sample(f"--input {tasks} --output {name}-sampled.{suffix} --model {suffix}", answers)
            observer.sample(f"--input {tasks} --output {name}-cut.{suffix} --model cut --json-schema", answers)
            observer.run(f"score {options} --input {name}-cut.{suffix} --output {name}-resumed.{suffix}")
        _analyse(observer, name)
    observer.note_files()


def sampled_strategies(benchmark: GateRunnerBenchmark, count: int) -> list[str]:
    sweep = Path("sampler.parquet")
    analysis.baselines(benchmark, strategies=count, train_examples=1, eval_examples=1, output=sweep)
    return pl.read_parquet(sweep).filter(split="train")["completion"].to_list()


def _use_benchmark(observer: Observer, name: str, settings: dict[str, Any]) -> None:
    benchmark = GateRunnerBenchmark(**settings)
    train, held_out = benchmark.build_tasks(3, 3)
    tasks = train + held_out
    observer.note(f"tasks of {name}", [task.to_dict() for task in tasks])
    blind = GateRunnerBenchmark(**settings, blind=True)
    observer.note(f"blind tasks of {name}", contents.of_table(blind.tasks("eval", 2)))
    observer.note(f"schema of {name}", json.dumps(benchmark.schema()))

    strategies = sampled_strategies(benchmark, _SAMPLED)
    observer.note(f"sweep of {name}", contents.of_file(Path("sampler.parquet")))
    groups = [strategies[start : start + _GROUP_SIZE] for start in range(0, _SAMPLED, _GROUP_SIZE)]
    groups += [strategies[:1], strategies[:1] * 4, [*strategies[:2], *_INVALID], strategies[:40]]
    rows = [
        {"task_id": str(number), "as_of_index": tasks[number % len(tasks)].as_of_index, "completions": group}
        for number, group in enumerate(groups)
    ]
    observer.note(f"scores of {name}", contents.of_table(benchmark.score(pl.DataFrame(rows))))
    cutoff = held_out[0].as_of_index
    results = benchmark.evaluate_group([*groups[0], "not json"], cutoff)
    observer.note(f"group of {name}", [result.to_dict() | {"metrics()": result.score.metrics()} for result in results])
    observer.note(
        f"ledger of {name}", contents.of_table(benchmark.backtest(groups[1][:4], cutoff).collect().to_arrow())
    )
    busiest = max(range(_GROUP_SIZE), key=lambda number: results[number].score.turnover)
    explanation = analysis.explain(benchmark, groups[0], cutoff, completion_index=busiest)
    observer.note(f"explanation of {name}", contents.of_object(explanation))
    if settings.get("dataset") == "planted":
        truth = analysis.planted_truth(benchmark, [task.as_of_index for task in tasks])
        observer.note(f"truth of {name}", contents.of_table(truth))
        observer.note(f"reference policy on {name}", [analysis.reference_policy(task.question) for task in tasks])


def _follow_readme(observer: Observer, readme: str, answers: list[str]) -> None:
    observer.run("demo")
    with chat_server(answers) as (url, _):
        for line in re.findall(r"^gate-runner (.*)$", readme, re.M):
            observer.run(re.sub(r" --base-url \S+", "", line), base_url=url)
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", readme, re.M | re.S), 1):
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, {})
        observer.note(f"the README's Python block {number}", printed.getvalue())


def _analyse(observer: Observer, name: str) -> None:
    results = [f"{name}-results.{suffix}" for suffix in _SUFFIXES]
    sweep = f"{name}-sweep.parquet"
    observer.run(f"report {' '.join(results)} --baselines {sweep} --output {name}.html")
    observer.note(f"report on {name}", contents.of_object(analysis.report(results, baselines=sweep)))
    for path in results:
        table = analysis.read_results(path)
        observer.note(f"read_results of {path}", contents.of_table(table))
        first_valid = table["error"].to_pylist().index("") + 1
        observer.run(f"explain --results {path} --row {first_valid} {_OWN_PANEL if name == 'own' else ''}")


def _write_inputs() -> None:
    """A user's wide panel with a late starter, its rates, and a rules file."""
    random = np.random.default_rng(0)
    currencies = [f"AA{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    dates = np.busday_offset(np.datetime64("2015-01-05"), np.arange(900))
    closes = np.exp(random.normal(0, 0.01, (len(currencies), len(dates))).cumsum(axis=1)).round(4)
    closes[0, :10] = np.nan
    prices = {f"EUR{currency}": close for currency, close in zip(currencies, closes, strict=True)}
    pl.DataFrame({"Date": dates, **prices}).fill_nan(None).write_csv("prices.csv", separator=";", decimal_comma=True)
    rates = [
        {"currency": currency, "available_date": str(date), "rate_percent": round(random.uniform(-1, 6), 2)}
        for currency in ("EUR", *currencies)
        for date in dates[::100]
    ]
    pl.DataFrame(rates).write_csv("rates.csv")
    Path("rules.toml").write_text('base = "sized"\ncost_bps = 2.0\n[gates]\ndsr = 0.6\n')


def main(job: str, home: str, readme: str, notes: str) -> None:
    if Path(gate_runner.__file__).parents[1] != Path(home):
        raise RuntimeError(f"gate_runner came from {gate_runner.__file__}, and not from {home}")
    observer = Observer()
    {"use": use, "reopen": reopen}[job](observer, Path(readme).read_text(encoding="utf-8"))
    observed = {"version": gate_runner.__version__, "skipped": observer.skipped, "seen": observer.seen}
    Path(notes).write_text(json.dumps(observed, default=repr))


if __name__ == "__main__":
    main(*sys.argv[1:])
