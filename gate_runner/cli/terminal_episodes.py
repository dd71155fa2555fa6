"""The replay of a research episode, in the terminal."""

import json
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from gate_runner.analysis.replay import Replay
from gate_runner.analysis.wording import figure, sharpe_names
from gate_runner.cli.terminal import picked, rates, show, show_table

_LONGEST_TRIAL = 400


def show_replay(replay: Replay) -> None:
    for note in replay.notes:
        show(note)
    for number, rows in groupby(replay.trials.to_pylist(), key=lambda row: row["call"]):
        _show_call(number, list(rows))
    answers = replay.answers.to_pylist()
    texts = {row["researcher"]: _in_words(row["answer"]) if row["answer"] else "invalid" for row in answers}
    if replay.truth is not None:
        texts = {"the market hides": _hidden(replay.truth)} | texts
    width = max(map(len, texts)) + 2
    show()
    for name, text in texts.items():
        show(f"{name + ':':<{width}}{text}")
    names = sharpe_names(knows_truth="oracle" in texts)
    show_table(
        "Sharpe ratios, and what each claim earns",
        (
            picked(row, "researcher")
            | {label: figure(row, name) for name, label in names.items()}
            | rates(row, "growth", "reward")
            for row in answers
        ),
    )


def _show_call(number: int, trials: list[dict[str, Any]]) -> None:
    first = trials[0]
    if first["trial"] is None:
        show()
        show(f"Call {number} was refused: {first['error']}")
        return
    rows = [
        {
            "sharpe": None if trial["sharpe"] is None else f"{trial['sharpe']:.2f}",
            "by_fifth": " ".join(f"{sharpe or 0:5.2f}" for sharpe in trial["sharpe_by_fifth"] or ()),
            "trial": _trial_in_words(trial),
        }
        for trial in trials
    ]
    show_table(f"Call {number}: {first['tool']}, rows {first['start']:,} to {first['end']:,}", rows)


def _trial_in_words(trial: Mapping[str, Any]) -> str:
    text: str = trial["trial"]
    if trial["error"]:
        return f"{text[:_LONGEST_TRIAL]} (refused: {trial['error']})"
    return _in_words(text) if text.startswith("{") else text


def _in_words(valid_answer: str) -> str:
    written = json.loads(valid_answer)
    if "signal" not in written:
        return "abstains"
    portfolio = " ".join(map(str, written["portfolio"].values()))
    return f"{written['signal']}  [{portfolio}, rebalance_days {written.get('rebalance_days', 1)}]"


def _hidden(truth: Mapping[str, Any]) -> str:
    if truth["edge"] == "none":
        return "no edge"
    if not truth.get("formula"):
        return f"the edge {truth['edge']}"
    fate = f"an edge that ended at row {truth['end_row']:,}" if truth["end_row"] else f"form: {truth['edge']}"
    return f"{truth['formula']}  [{fate}]"
