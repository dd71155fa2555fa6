"""A replay of a research episode shows each trial, and then the answer beside the truth."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gate_runner.desk.brief import DEFAULT_KEYS
from gate_runner.desk.language import DeskEngine, Yardstick
from gate_runner.errors import GateRunnerError
from gate_runner.grading.rewards import growth_paid, reward_for
from gate_runner.languages.answers import ANSWER_FORMATS, completion_text
from gate_runner.research.episode import Episode
from gate_runner.research.language import ABSTAIN
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.evaluator import Group
from gate_runner.scoring.identity import setting_in
from gate_runner.scoring.record_files import text_column
from gate_runner.scoring.results import to_results

_TRIAL_SCHEMA = pa.schema(
    {"call": pa.int32(), "tool": pa.string(), "start": pa.int64(), "end": pa.int64(), "trial": pa.string()}
    | {"sharpe": pa.float64(), "sharpe_by_fifth": pa.list_(pa.float64()), "error": pa.string()}
)
_CODE_SCHEMA = _TRIAL_SCHEMA.append(pa.field("printed", pa.string()))


@dataclass(frozen=True)
class Replay:
    """A replay holds an episode's trials, its answers and the market's truth.

    `docs/analysis.md` describes the tables.
    """

    trials: pa.Table
    answers: pa.Table
    truth: dict[str, Any] | None
    notes: list[str]
    truth_in_words: str = ""


def replay(environment: Environment, as_of_index: int, transcript: object, answers: Mapping[str, object]) -> Replay:
    """Run an episode's calls again, and score the answers. `transcript` is a chat in OpenAI's form, or None. `answers`
    has each researcher's completion, by name. Calls that ran a model's code are shown as they were recorded.
    """
    calls, engine = _answered_calls(transcript or []), environment.engine
    notes: list[str] = []
    if isinstance(engine, DeskEngine):
        trials = pa.Table.from_pylist([row for call in enumerate(calls, 1) for row in _code_rows(*call)], _CODE_SCHEMA)
        rows = _answer_rows(environment, as_of_index, answers)
        rows += [_yardstick_row(*player) for player in engine.yardsticks(as_of_index).items()]
    else:
        trials, changed = _tried_again(environment.episode(as_of_index), calls)
        notes += [f"{changed} of the recorded replies are not what the tools say now."] if changed else []
        if environment.runner and environment.dataset.knows_true_sharpe:
            answers = {**answers, "oracle": json.dumps(environment.runner.engine.oracle(as_of_index))}
        rows = _answer_rows(environment, as_of_index, answers)
    if transcript is None:
        notes.append("There is no transcript, so no trials are shown.")
    truths = environment.dataset.truth([as_of_index])
    truth = None if truths is None else truths.to_pylist()[0]
    return Replay(
        trials,
        pa.Table.from_pylist(rows),
        truth,
        notes,
        "" if truth is None else environment.dataset.truth_in_words(truth),
    )


def _answered_calls(transcript: Any) -> list[tuple[Any, Any, object]]:
    """Return each call's name, arguments and reply.

    The calls of a last turn that was cut off have none, and never ran.
    """
    try:
        calls = [call["function"] for message in transcript for call in message.get("tool_calls") or ()]
        replies = [completion_text(message["content"]) for message in transcript if message["role"] == "tool"]
        return [(call["name"], call["arguments"], reply) for call, reply in zip(calls, replies, strict=False)]
    except (AttributeError, KeyError, TypeError):
        raise GateRunnerError("the transcript is not a list of messages in OpenAI's form") from None


def _tried_again(episode: Episode, calls: Sequence[tuple[Any, Any, object]]) -> tuple[pa.Table, int]:
    """Return the trials of these `calls`, and how many of their replies are not the recorded ones."""
    trials: list[dict[str, Any]] = []
    changed = 0
    for number, (name, arguments, recorded) in enumerate(calls, 1):
        reply = episode.call(name, arguments)
        changed += reply != recorded
        trials += _trial_rows(episode, number, name, arguments, json.loads(reply))
    return pa.Table.from_pylist(trials, _TRIAL_SCHEMA), changed


def _code_rows(number: int, call: tuple[Any, Any, object]) -> list[dict[str, Any]]:
    """Return a row for each script or program of a recorded `call`."""
    name, arguments, recorded = call
    try:
        reply = json.loads(str(recorded))
        if "printed" not in reply and "results" not in reply:
            return [{"call": number, "error": _text(reply["error"])}]
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
        tried = (
            zip(given["strategies"], reply["results"], strict=True) if "results" in reply else [(given["code"], reply)]
        )
        return [
            {"call": number, "tool": _text(name), "sharpe": own.get("net_sharpe")}
            | {"trial": _text(trial.get("source", trial) if isinstance(trial, dict) else trial)}
            | {"sharpe_by_fifth": own.get("net_sharpe_by_fifth")}
            | {key: _text(own[key]) for key in ("error", "printed") if key in own}
            for trial, own in tried
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise GateRunnerError(
            f"call {number} of the transcript does not have a reply of this benchmark's tools"
        ) from None


def _text(value: object) -> str:
    return str(text_column([value if isinstance(value, str) else json.dumps(value)])[0].as_py())


def _yardstick_row(name: str, player: Yardstick) -> dict[str, Any]:
    """Return the row of answers for a player that runs no code. Its signal is the names of its hypotheses."""
    signal = " + ".join(f"{weight:g} x {one.name}" for one, weight in player.weights.items())
    answer = {"signal": signal, **DEFAULT_KEYS, "rebalance_days": player.rebalance_days} if player.claim else ABSTAIN
    sharpes = {"expected_sharpe": player.claim, "graded_sharpe": player.sharpe}
    return (
        {"researcher": name, "answer": json.dumps(answer), "in_sample_sharpe": None}
        | {key: value if player.claim else None for key, value in sharpes.items()}
        | {"growth": player.growth, "reward": reward_for(player.growth), "error": ""}
    )


def _trial_rows(
    episode: Episode, number: int, name: object, arguments: object, reply: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    if "error" in reply:
        tool = next((known for known in episode.offered if known == name), None)
        yield {"call": number, "tool": tool, "error": reply["error"]}
        return
    called, given = episode.read_call(name, arguments)
    if "results" not in reply:  # The tool takes no list of trials.
        yield {"call": number, "tool": called.name}
        return
    start, end = episode.checked_rows(given)
    for trial, figures in zip(given[called.required[0]], reply["results"], strict=True):
        sharpe = "net_sharpe" if "net_sharpe" in figures else "gross_sharpe"
        yield {
            "call": number,
            "tool": called.name,
            "start": start,
            "end": end,
            "trial": _text(trial),
            "sharpe": figures.get(sharpe),
            "sharpe_by_fifth": figures.get(f"{sharpe}_by_fifth"),
            "error": figures.get("error"),
        }


def _answer_rows(environment: Environment, as_of_index: int, answers: Mapping[str, object]) -> list[dict[str, Any]]:
    completions: Sequence[object] = [completion_text(answer) for answer in answers.values()]
    results = to_results(environment.evaluator.score([Group(as_of_index, [completion]) for completion in completions]))
    answer_in = ANSWER_FORMATS[setting_in(environment.identity, "answer_format")]
    rows = []
    for name, completion, result in zip(answers, completions, results, strict=True):
        metrics = result.score.metrics()
        has_strategy = not result.error and not metrics["abstained"]
        sharpes = ("in_sample_sharpe", "expected_sharpe", "graded_sharpe")
        rows.append(
            {"researcher": name, "answer": None if result.error else str(answer_in(str(completion))).strip()}
            | {sharpe: metrics.get(sharpe) if has_strategy else None for sharpe in sharpes}
            | {"growth": growth_paid(result.reward), "reward": result.reward, "error": result.error}
        )
    return rows
