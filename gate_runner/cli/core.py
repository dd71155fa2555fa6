"""`demo`, `tasks`, `score` and `schema`."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import (
    Output,
    RulesName,
    Scheduler,
    Settings,
    Workers,
    cluster_for,
    refuse_overwriting,
    say,
)
from gate_runner.errors import GateRunnerError

if TYPE_CHECKING:
    from gate_runner.records.tasks import Task

DEMO_STRATEGIES = {
    "120-day momentum": {
        "entry": {"type": "momentum_threshold", "lookback_days": 120, "threshold": 0.02},
        "exit": {"type": "time_exit", "max_holding_days": 63},
        "universe_filter": {"rank_by": "relative_strength_252d", "side": "top", "k": 5},
        "sizing": {"method": "equal_weight", "max_positions": 5},
    },
    "10-day concentrated breakout": {
        "entry": {"type": "channel_breakout", "lookback_days": 10, "buffer_pct": 0.0, "confirmation_days": 1},
        "exit": {"type": "trailing_stop", "trail_pct": 0.02},
        "universe_filter": {"rank_by": "relative_strength_252d", "side": "top", "k": 1},
        "sizing": {"method": "equal_weight", "max_positions": 1},
    },
}
_TASKS_A_WRITE = 1_000


def demo(settings: Settings) -> None:
    """Score two example strategies together on the first eval task."""
    benchmark = settings.benchmark()
    (cutoff,) = benchmark._dataset.first_cutoffs("eval", 1)
    results = benchmark.evaluate_group([json.dumps(strategy) for strategy in DEMO_STRATEGIES.values()], cutoff)
    typer.echo(
        "Gate Runner {version}: dataset={dataset} rules={rules} seed={seed}".format(**benchmark.identity)
        + f" cutoff={benchmark._dataset.date_of(cutoff)}"
    )
    for name, result in zip(DEMO_STRATEGIES, results, strict=True):
        score = result.score
        typer.echo(
            f"{name + ':':<30}reward={score.reward:.4f} passed={score.passed:.0f} dsr={score.dsr:.4f} "
            f"sharpe={score.raw_sharpe:.2f} binding_gate={result.binding_gate}"
        )


def tasks(
    settings: Settings,
    split: Annotated[str, typer.Option(help="train or eval.")] = "eval",
    examples: Annotated[int, typer.Option(min=1, help="How many tasks.")] = 24,
    output: Output = "-",
) -> None:
    """Write tasks: a brief for a model, and the cutoff at which its answers are scored."""
    from more_itertools import chunked

    from gate_runner.progress import progress
    from gate_runner.records.reading import is_parquet
    from gate_runner.records.tasks import task_table
    from gate_runner.records.writing import write_jsonl, write_parquet

    parquet = is_parquet(output)
    refuse_overwriting(output, settings.data_path, settings.rates_path)
    remaining = settings.benchmark()._iter_tasks(split, examples)
    with progress("writing", "tasks", examples) as bar:

        def batches() -> Iterator[list["Task"]]:
            for batch in chunked(remaining, _TASKS_A_WRITE):
                yield batch
                bar.update(len(batch))

        if parquet:
            write_parquet(output, map(task_table, batches()))
        else:
            write_jsonl(output, (task.to_dict() for task in chain.from_iterable(batches())))


def score(
    settings: Settings,
    inputs: Annotated[
        list[str], typer.Option("--input", help="A .jsonl or .parquet file, a folder of them, or -. May be repeated.")
    ],
    output: Annotated[str, typer.Option(help="A .jsonl or .parquet file, or -. On a cluster, a folder.")] = "-",
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Score the good groups and report the bad ones, then exit with 2.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Score groups of completions. Each input record holds all the rollouts of one task."""
    from gate_runner.cluster.parts import scoring_parts
    from gate_runner.progress import progress
    from gate_runner.records.reading import is_parquet, open_sources
    from gate_runner.scoring_files import score_to_file, survey

    cluster = cluster_for(settings, workers, scheduler, output)
    if cluster is None:
        is_parquet(output)
    elif "-" in inputs:
        raise GateRunnerError("workers read files, not standard input")
    with open_sources(inputs) as sources:
        refuse_overwriting(output, settings.data_path, settings.rates_path, *(source.path for source in sources))
        benchmark = settings.benchmark()
        with progress("checking", "groups") as bar:
            found = survey(benchmark, sources, keep_going=keep_going, advance=bar.update)
        for message in (refused := found.messages()):
            say(f"refused: {message}")
        if found.groups:
            with progress("scoring", "groups", found.groups) as bar:
                if cluster is None:
                    score_to_file(benchmark, output, list(found.spans()), found.extras, bar.update)
                else:
                    say(cluster.run(benchmark, scoring_parts(found), bar.update))
    if refused:
        raise GateRunnerError(f"groups scored: {found.groups:,}; refused: {len(refused):,}")


def schema(rules: RulesName = "standard") -> None:
    """Print the JSON Schema of a strategy."""
    from gate_runner.rules import load_rules
    from gate_runner.strategies.slots.grammar import grammar_of

    typer.echo(json.dumps(grammar_of(load_rules(rules)).json_schema(), indent=2))
