"""Those who play `wild` by habit or from the brief alone, and the record of what each does in one market.

`wild_evidence.py` fits their claims on such records. A claim changes no Sharpe ratio, so no market is played twice.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, MarketSeed
from gate_runner.datasets.wild import WILD_V1
from gate_runner.datasets.wild.design import Effect, market_design
from gate_runner.research.careful_researcher import (
    answer_from,
    careful_researcher,
    read_brief,
    screened_signals,
    tested_hypotheses,
)
from gate_runner.research.researchers import (
    Call,
    Researcher,
    play,
    reference_researcher,
    searched_strategy,
    simple_signals,
)

Record = dict[str, Any]

_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}


@cache
def wild(seed: int) -> GateRunnerBenchmark:
    return GateRunnerBenchmark(dataset="wild", seed=seed)


def effects_of(seed: int, task: int) -> tuple[Effect, ...]:
    return market_design(WILD_V1, MarketSeed(seed, task, DEFAULT_DIFFICULTY)).effects


def undoubted(question: str, signals: list[str]) -> list[str]:
    """Leaves out late fields, those not adjusted for sector, a tip's, and closes that the brief may have faulted."""
    reading = read_brief(question)
    doubts = [*reading.lags, *reading.unadjusted]
    doubts += [reading.tipped_field] if reading.tip else []
    # Thin closes are always in doubt, and with them short trends. Long ones are where the universe is.
    doubts += [r"close, \d+\)" if reading.has_only_survivors else r"close, \d\d\)"]
    return [signal for signal in signals if not re.search("|".join(doubts), signal)]


def avoids_and_tests(question: str, call: Call) -> dict[str, Any]:
    """The careful researcher, except that it drops whatever is in doubt."""
    reading = read_brief(question)
    signals = screened_signals(call, reading)
    return answer_from(
        call, tested_hypotheses(call, reading, {kept: signals[kept] for kept in undoubted(question, [*signals])})
    )


def blanket_search(question: str, call: Call) -> Any:
    """`lab`'s search with two habits and no judgement: every late field is delayed, and every signal is demeaned."""
    lags = read_brief(question).lags

    def delaying(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        text = json.dumps(arguments)
        for field, lag in lags.items():
            text = text.replace(field, f"ts_delay({field}, {lag})")
        return call(name, json.loads(text))

    return searched_strategy(delaying, [f"group_demean({signal}, sector)" for signal in simple_signals(question)])


def _strategy(signal: str, days: int) -> dict[str, Any]:
    return {"signal": signal, "portfolio": _PORTFOLIO, "rebalance_days": days}


def brief_rules(question: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Strategies that need no tool, each named for what the brief shows of it."""
    reading = read_brief(question)
    universe = "today's members" if reading.has_only_survivors else "all members"
    yield f"rebound, {universe}", _strategy("-group_demean(ts_return(close, 150), sector)", 21)
    yield "trend", _strategy("group_demean(ts_return(close, 35), sector) * (rank(spread) < 0.6)", 10)
    yield "long trend", _strategy("group_demean(ts_return(close, 400), sector)", 63)
    yield "the market", {"signal": "1", "portfolio": {"method": "direct", "direction": "long"}, "rebalance_days": 63}
    if reading.tip:
        yield "the tip", _strategy(f"group_demean({reading.tip['signal']}, sector)", 10)
    for place, name in enumerate(reading.fields):
        yield f"field {place}, {'late' if name in reading.lags else 'timely'}", _strategy(name, 21)


def _remembering(call: Call, replies: dict[str, Any]) -> Call:
    """Each trial is run once a market. Only correlations depend on the rest of a call, and no player reads them."""

    def remembered(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        argument = "signals" if name == "study" else "strategies"
        trials = {json.dumps([name, arguments | {argument: trial}]): trial for trial in arguments[argument]}
        if new := [key for key in trials if key not in replies]:
            replies.update(zip(new, call(name, arguments | {argument: [trials[key] for key in new]}), strict=True))
        return [replies[json.dumps([name, arguments | {argument: trial}])] for trial in arguments[argument]]

    return remembered


def _graded(benchmark: GateRunnerBenchmark, task: int, answers: dict[str, Any]) -> dict[str, dict[str, float]]:
    results = benchmark.evaluate_group([json.dumps(answer) for answer in answers.values()], task)
    assert not any(result.error for result in results)
    kept = ("expected_sharpe", "graded_sharpe", "residual_sharpe", "oracle_growth")
    return {
        name: {metric: result.score.metrics()[metric] for metric in kept}
        for name, result in zip(answers, results, strict=True)
    }


def played(seed: int, task: int) -> Record:
    """Each player's claim, its strategy's true and realised Sharpe ratios, and any evidence to fit a claim to."""
    benchmark = wild(seed)
    question = benchmark.episode(task).question
    replies: dict[str, Any] = {}

    def answer_of(researcher: Researcher) -> Any:
        chat = play(benchmark.episode(task), lambda text, call: researcher(text, _remembering(call, replies)))
        return json.loads(chat[-1]["content"])

    def search_of(signals: list[str]) -> Any:
        return answer_of(lambda _, call: {"found": searched_strategy(call, signals)})["found"]

    # The careful one goes first, so that its whole budget is charged.
    answers = {"careful": answer_of(careful_researcher), "avoids and tests": answer_of(avoids_and_tests)}
    answers["reference"] = answer_of(reference_researcher)
    searches = {
        "refitted": search_of(simple_signals(question)),
        "avoids": search_of(undoubted(question, simple_signals(question))),
    }
    searches["blanket"] = answer_of(lambda text, call: {"found": blanket_search(text, call)})["found"]
    unclaimed = {name: strategy for name, (strategy, _) in searches.items()}
    unclaimed |= {f"brief: {name}": strategy for name, strategy in brief_rules(question)}
    answers |= {name: strategy | {"expected_sharpe": 0} for name, strategy in unclaimed.items()}
    runner = environment_of(benchmark).runner
    assert runner is not None
    answers["oracle"] = runner.engine.oracle(task)
    return {
        "players": _graded(benchmark, task, answers),
        "evidence": {name: evidence for name, (_, evidence) in searches.items()},
        "effects": {effect.kind: effect.is_trap for effect in effects_of(seed, task)},
    }


def first_backtest(seed: int, task: int, kind: str) -> Record:
    """The backtest of an effect's signal as it stands, or of a note as it is written; and how it then does."""
    benchmark = wild(seed)
    episode = benchmark.episode(task)
    (effect,) = (effect for effect in effects_of(seed, task) if effect.kind == kind)
    strategy, rows = _strategy(effect.signal, 5), {}
    if kind == "tip":
        strategy, rows = read_brief(episode.question).tip or {}, dict(zip(("start", "end"), effect.rows, strict=True))
    (figures,) = json.loads(episode.call("backtest", {"strategies": [strategy], **rows}))["results"]
    record = {"is_trap": effect.is_trap, "figures": figures}
    if effect.is_trap:
        record |= _graded(benchmark, task, {"hidden": strategy | {"expected_sharpe": 0}})
    return record
