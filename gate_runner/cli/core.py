"""This module holds the commands `demo`, `tasks`, `score` and `schema`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import (
    Output,
    Scheduler,
    WorkersOption,
    cluster_for,
    open_environment,
    refuse_overwriting,
    say,
)
from gate_runner.errors import GateRunnerError
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.scoring.environment import Environment
    from gate_runner.scoring.record_files import Source

_TASKS_A_WRITE = 1_000


def demo(settings: Settings) -> None:
    """Score two example strategies on the first eval task or, under rules with tools, show an episode."""
    from gate_runner.scoring.evaluator import Group
    from gate_runner.scoring.results import to_results

    environment = open_environment(settings)
    (cutoff,) = environment.dataset.first_cutoffs("eval", 1)
    typer.echo(
        "Gate Runner {version}: dataset={dataset} rules={rules} seed={seed}".format(**environment.identity)
        + f" cutoff={environment.dataset.date_of(cutoff)}"
    )
    if environment.tools:
        _show_episode(environment, cutoff)
        return
    examples = environment.engine.examples()
    results = to_results(environment.evaluator.score([Group(cutoff, list(map(json.dumps, examples.values())))]))
    for name, result in zip(examples, results, strict=True):
        score = result.score
        typer.echo(
            f"{name + ':':<30}reward={score.reward:.4f} passed={score.passed:.0f} dsr={score.dsr:.4f} "
            f"sharpe={score.raw_sharpe:.2f} binding_gate={result.binding_gate}"
        )


def _show_episode(environment: "Environment", cutoff: int) -> None:
    from gate_runner.analysis.replay import replay
    from gate_runner.cli.terminal import show_replay
    from gate_runner.desk.demo import demo_chat
    from gate_runner.desk.episode import DeskEpisode
    from gate_runner.research.researchers import credulous_researcher, play
    from gate_runner.scoring.environment import reference_transcript

    if isinstance(episode := environment.episode(cutoff), DeskEpisode):
        typer.echo(
            "These are the calls of the informed player, a script that is given clean tables and hypotheses.\n"
            "It backtests the program of one who trusts the files, and then its own. Both run in the sandbox.\n"
            'At the end, "its program" is its answer as the sandbox ran it, and "informed" is the same without code.'
        )
        chat, trusting = demo_chat(episode)
        show_replay(replay(environment, cutoff, chat, {"its program": chat, "trusting": trusting}))
        return
    typer.echo(
        "These are the calls of the reference researcher, a script that claims much less than its backtest shows.\n"
        "At the end it stands beside a credulous one, which adds up its best signals and believes the result."
    )
    reference = reference_transcript(environment, cutoff)
    assert reference is not None
    credulous = play(environment.episode(cutoff), credulous_researcher)
    show_replay(replay(environment, cutoff, reference, {"reference": reference, "credulous": credulous}))


def tasks(
    settings: Settings,
    split: Annotated[str, typer.Option(help="train or eval.")] = "eval",
    examples: Annotated[int, typer.Option(min=1, help="How many tasks.")] = 24,
    output: Output = "-",
) -> None:
    """Write tasks: a brief for a model, and the cutoff at which its answers are scored."""
    from more_itertools import chunked

    from gate_runner._runtime.progress import progress
    from gate_runner.scoring.record_files import is_parquet, write_jsonl, write_parquet
    from gate_runner.scoring.records import task_table

    parquet = is_parquet(output)
    refuse_overwriting(output, *settings.input_paths)
    environment = open_environment(settings)
    with progress("writing", "tasks", examples, environment.tasks(split, examples)) as made:
        if parquet:
            write_parquet(output, (task_table(batch, environment.identity) for batch in chunked(made, _TASKS_A_WRITE)))
        else:
            write_jsonl(output, (task.to_dict() for task in made))


def score(
    settings: Settings,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="A .jsonl or .parquet file, a folder of them, or -. May be repeated."),
    ] = None,
    markets: Annotated[Path | None, typer.Option(help="In place of --input: a folder from `export markets`.")] = None,
    weights: Annotated[Path | None, typer.Option(help="With --markets: a table of weights, or a folder.")] = None,
    output: Annotated[str, typer.Option(help="A .jsonl or .parquet file, or -. On a cluster, a folder.")] = "-",
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Score the good groups and report the bad ones, then exit with 2.")
    ] = False,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Score groups of completions, each input record with all the rollouts of one task; or weights for markets."""
    if markets and weights and not (inputs or keep_going or workers or scheduler):
        _score_weights(settings, markets, weights, output)
        return
    if markets or weights or not inputs:
        raise GateRunnerError("give either --input, or --markets and --weights without --keep-going or a cluster")
    from gate_runner._runtime.progress import progress
    from gate_runner.cluster import scoring_parts
    from gate_runner.scoring.bulk import check_input, score_to_file
    from gate_runner.scoring.record_files import is_parquet, open_sources

    cluster = cluster_for(settings, workers, scheduler, output)
    if cluster is None:
        is_parquet(output)
    elif "-" in inputs:
        raise GateRunnerError("workers read files, not standard input")
    with open_sources(inputs) as sources:
        refuse_overwriting(output, *settings.input_paths, *(source.path for source in sources))
        environment = open_environment(_with_the_tasks_rules(settings, sources))
        with progress("checking", "groups") as bar:
            found = check_input(environment, sources, keep_going=keep_going, advance=bar.update)
        for message in (refused := found.messages()):
            say(f"refused: {message}")
        if found.groups:
            with progress("scoring", "groups", found.groups) as bar:
                if cluster is None:
                    score_to_file(environment, output, list(found.spans()), found.extras, bar.update)
                else:
                    say(cluster.run(environment, scoring_parts(found, environment), bar.update))
    if refused:
        raise GateRunnerError(f"groups scored: {found.groups:,}; refused: {len(refused):,}")


def _score_weights(settings: Settings, markets: Path, weights: Path, output: str) -> None:
    from gate_runner.analysis.market_files import TRUTHS
    from gate_runner.analysis.market_weights import score_weights, summary_lines
    from gate_runner.scoring.record_files import is_parquet, write_jsonl, write_parquet

    parquet = is_parquet(output)
    refuse_overwriting(
        output, *settings.input_paths, weights, *weights.glob("*"), markets / TRUTHS, *markets.glob("*/*")
    )
    scores = score_weights(markets, weights, **vars(settings))
    if parquet:
        write_parquet(output, [scores])
    else:
        write_jsonl(output, scores.to_pylist())
    for line in summary_lines(scores):
        say(line)


def _with_the_tasks_rules(settings: Settings, sources: Sequence["Source"]) -> Settings:
    """Return the `settings` with the first task's rules, if they name none. Checking the input reports a task that
    cannot be read.
    """
    from gate_runner.scoring.identity import readable_identity, rules_of
    from gate_runner.scoring.records import info_field

    if settings.rules is None:
        for _, record in islice(chain.from_iterable(source.records() for source in sources), 1):
            with suppress(GateRunnerError, KeyError, TypeError, ValueError):
                if not isinstance(record, GateRunnerError):
                    return replace(settings, rules=rules_of(readable_identity(info_field(record, "benchmark"))))
    return settings


def schema(dataset: str, rules: str | None) -> None:
    """Print the JSON Schema of a strategy."""
    from gate_runner.scoring.rules import rules_in

    typer.echo(json.dumps(rules_in(Settings(dataset=dataset, rules=rules)).language.json_schema(), indent=2))
