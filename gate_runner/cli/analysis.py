"""This module holds the commands `explain`, `baselines` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import Page, Scheduler, WorkersOption, cluster_for, refuse_overwriting, require_ending, say
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.analysis.explanation import Explanation
    from gate_runner.analysis.reports.build import Report

_TASK_COUNT = "By default 200, or all if there are fewer."
Prices = Annotated[Path | None, typer.Option(help="A TOML file of models' prices, to report what each run cost.")]


def explain(
    settings: Settings,
    strategy: Annotated[Path | None, typer.Option(help="A JSON file with one strategy.")] = None,
    cutoff: Annotated[str | None, typer.Option(help="With --strategy: an as_of_index or a date.")] = None,
    results: Annotated[Path | None, typer.Option(help="A results file, which brings its own settings.")] = None,
    row: Annotated[int, typer.Option(min=1, help="With --results: which completion, counted from 1.")] = 1,
    task_id: Annotated[str | None, typer.Option(help="Count --row within this task.")] = None,
    model: Annotated[str | None, typer.Option(help="Count --row within this model.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw equity and drawdown to a .png, .svg or .pdf file.")] = None,
    all_trades: Annotated[bool, typer.Option("--all-trades", help="List every trade.")] = False,
) -> None:
    """Show why a strategy scored what it did: gates, returns and trades, and the replay of an episode."""
    from gate_runner import GateRunnerBenchmark, analysis
    from gate_runner.cli.terminal import show_explanation
    from gate_runner.scoring.rules import suited_settings

    if strategy and cutoff and not (results or task_id or model):
        text = _strategy_text(strategy)
        explanation = analysis.explain(GateRunnerBenchmark(**vars(suited_settings(settings, text))), text, cutoff)
    elif results and not (strategy or cutoff):
        explanation = _explain_row(settings, results, row, {"task_id": task_id, "model": model})
    else:
        raise GateRunnerError("give either --strategy and --cutoff, or --results and --row")
    if chart:
        explanation.chart(chart)
    show_explanation(explanation, all_trades=all_trades)


def _strategy_text(path: Path) -> str:
    from gate_runner.languages.strict_json import MAX_BYTES

    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        raise GateRunnerError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def _explain_row(settings: Settings, path: Path, row: int, filters: dict[str, str | None]) -> "Explanation":
    import polars as pl

    from gate_runner import analysis
    from gate_runner.analysis.explanation import explain_in
    from gate_runner.analysis.replay import replay
    from gate_runner.analysis.results import runs_at, single_identity, transcript_at
    from gate_runner.cli.terminal import show_replay
    from gate_runner.desk.language import DeskEngine
    from gate_runner.grading.rewards import reward_behind
    from gate_runner.scoring.rebuilding import rebuilt_environment

    rows = pl.DataFrame(analysis.read_results(path)).with_row_index("position")
    matches = rows.filter(True, *(pl.col(name) == value for name, value in filters.items() if value is not None))
    if row > matches.height:
        raise GateRunnerError(f"{path} has {matches.height:,} such completions, so there is no row {row:,}")
    chosen = matches.row(row - 1, named=True)
    group = rows.slice(chosen["position"] - chosen["completion_index"], chosen["trial_count"])
    if group["completion_index"].to_list() != list(range(chosen["trial_count"])):
        raise GateRunnerError(f"{path}: the rest of that completion's group was removed or reordered")
    invalid = GateRunnerError(f"the completion is invalid, so it earned 0 and has no backtest: {chosen['error']}")
    transcript = None if reward_behind(chosen).reads_gates else transcript_at(path, chosen["position"])
    if chosen["error"] and transcript is None:
        raise invalid

    try:
        environment = rebuilt_environment(single_identity(group), settings)
    except GateRunnerError as error:
        raise GateRunnerError(f"{path}: {error}") from None
    if chosen["error"]:
        # How an episode came to an invalid answer is worth seeing.
        answer = None if environment.engine.runs_code else chosen["completion"]
        show_replay(replay(environment, chosen["as_of_index"], transcript, {"answer": answer}))
        raise invalid
    completions = [None if error else text for text, error in group.select("completion", "error").iter_rows()]
    if isinstance(environment.engine, DeskEngine):
        for text, run in zip(completions, runs_at(path, group["position"][0], group.height), strict=True):
            environment.engine.restore_run(environment.evaluator.answer_in(text), chosen["as_of_index"], run)
    explanation = explain_in(environment, completions, chosen["as_of_index"], chosen["completion_index"], transcript)
    if abs(explanation.result.reward - chosen["reward"]) > 1e-9:
        say(f"warning: the file records a reward of {quoted(chosen['reward'])}, which is not what it scores now")
    return explanation


def baselines(
    settings: Settings,
    output: Annotated[
        Path | None, typer.Option(help="Keep the sweep: a .parquet file or, on a cluster, a folder.")
    ] = None,
    strategies: Annotated[int, typer.Option(help="How many to sample; rounded up to whole groups.")] = 2_000,
    train_examples: Annotated[int | None, typer.Option(help=f"Tasks to choose the best on. {_TASK_COUNT}")] = None,
    eval_examples: Annotated[int | None, typer.Option(help=f"Tasks to report on. {_TASK_COUNT}")] = None,
    group_size: Annotated[int, typer.Option(help="Rollouts a task; use your models' number.")] = 8,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Sweep sampled strategies, to show what a policy with no skill earns."""
    from gate_runner import GateRunnerBenchmark, analysis
    from gate_runner._runtime.progress import progress
    from gate_runner.analysis.baseline_sweep import BaselineSummary, plan_sweep
    from gate_runner.analysis.reports.contents import settings_line
    from gate_runner.benchmark import environment_of
    from gate_runner.cli.terminal import show, show_baselines
    from gate_runner.cluster import sweep_parts

    refuse_overwriting(output or "-", *settings.input_paths)
    cluster = cluster_for(settings, workers, scheduler, output or "-")
    benchmark = GateRunnerBenchmark(**vars(settings))
    if cluster and output:
        sweep = plan_sweep(environment_of(benchmark), strategies, train_examples, eval_examples, group_size)
        with progress("sweeping", "tasks", len(sweep.tasks)) as bar:
            outcome = cluster.run(environment_of(benchmark), sweep_parts(sweep), bar.update)
        say(outcome)
        summary = BaselineSummary(output).summary().to_arrow()
    else:
        summary = analysis.baselines(
            benchmark,
            strategies=strategies,
            train_examples=train_examples,
            eval_examples=eval_examples,
            group_size=group_size,
            output=output,
        )
    show(settings_line(benchmark.identity))
    show_baselines(summary)


def report(
    results: Annotated[list[Path], typer.Argument(help="Results files, or folders from `run` or a cluster.")],
    output: Page = None,
    baselines: Annotated[Path | None, typer.Option(help="A sweep from `gate-runner baselines`.")] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(help="Also compare this model with every other or, if repeated, these with each other."),
    ] = None,
    secret_var: str | None = None,
    prices: Prices = None,
) -> None:
    """Summarise and compare models, with error bars that allow for overlapping tasks."""
    from gate_runner import analysis

    require_ending(output, ".html", ".htm")
    summary = analysis.report(results, baselines=baselines, compare=compare or (), secret_var=secret_var, prices=prices)
    present_report(summary, output)


def present_report(summary: "Report", page: Path | None) -> None:
    from gate_runner.cli.terminal import show_report

    if page:
        summary.save(page)
    show_report(summary)
    for warning in summary.warnings:
        say(f"warning: {warning}")
