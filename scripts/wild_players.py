"""Those who play `wild` by habit or from the brief alone, and the record of what each does in one market.

`wild_evidence.py` fits their claims on such records. A claim changes no Sharpe ratio, so no market is played twice.
"""

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import polars as pl

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, MarketSeed
from gate_runner.datasets.wild import WILD_V1, WILD_V2
from gate_runner.datasets.wild.design import Effect, market_design
from gate_runner.research.brief_facts import read_brief
from gate_runner.research.careful_researcher import (
    PRIORS,
    Inquiry,
    SignalHypothesis,
    careful_researcher,
    first_hypotheses,
)
from gate_runner.research.researchers import (
    CLAIM_LINE,
    Call,
    Researcher,
    play,
    searched_strategy,
    shrunken_answer,
    simple_signals,
)

Record = dict[str, Any]

VERSIONS = {"wild": WILD_V2, "wild_v1": WILD_V1}
_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}
# To one who is told which signals look good on the history, most of them are edges.
_TOLD_PRIORS = {
    kind: prior._replace(steady=0.5, fading=0.0)
    if kind in ("tip", "fast") or "level" in kind
    else prior._replace(steady=0.69, fading=0.3)
    for kind, prior in PRIORS.items()
}


@cache
def wild(seed: int, dataset: str = "wild") -> GateRunnerBenchmark:
    return GateRunnerBenchmark(dataset=dataset, seed=seed)


def effects_of(seed: int, task: int, dataset: str = "wild") -> tuple[Effect, ...]:
    return market_design(VERSIONS[dataset], MarketSeed(seed, task, DEFAULT_DIFFICULTY)).effects


def screen_of(question: str) -> list[str]:
    """`lab`'s simple signals, on all of the vendor's fields."""
    return simple_signals(question, len(read_brief(question).fields))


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
    facts = read_brief(question)
    return Inquiry(facts, call).answer([one for one in first_hypotheses(facts) if undoubted(question, [one.signal])])


def ignores_past_returns(question: str, call: Call) -> dict[str, Any]:
    facts = read_brief(question)
    return Inquiry(facts, call).answer([one for one in first_hypotheses(facts) if one.kind != "return"])


def told_the_signals(effects: tuple[Effect, ...], question: str, call: Call) -> dict[str, Any]:
    """The careful researcher, told each signal that looks good on the history, but not whether it is a trap."""
    facts = read_brief(question)

    def hypothesis_of(effect: Effect) -> SignalHypothesis:
        signal = effect.signal if effect.kind == "tip" else effect.signal.removeprefix("-")

        def is_alike(one: SignalHypothesis) -> bool:
            forms = {re.sub(r", \d+", "", text) for text in (signal, one.signal)}
            return len(forms) == 1 and (effect.kind == "tip" or (one.kind == "across") == effect.is_across_sectors)

        alike = next(filter(is_alike, first_hypotheses(facts)), None)
        return (alike or SignalHypothesis("distance", effect.field, "", facts.lags.get(effect.field, 0)))._replace(
            signal=signal
        )

    return Inquiry(facts, call, priors=_TOLD_PRIORS).answer([*map(hypothesis_of, effects)])


def blanket_search(question: str, call: Call) -> Any:
    """`lab`'s search with two habits and no judgement: every late field is delayed, and every signal is demeaned."""
    lags = read_brief(question).lags

    def delaying(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        text = json.dumps(arguments)
        for field, lag in lags.items():
            text = text.replace(field, f"ts_delay({field}, {lag})")
        return call(name, json.loads(text))

    return searched_strategy(delaying, [f"group_demean({signal}, sector)" for signal in screen_of(question)])


def strategy_of(signal: str, days: int) -> dict[str, Any]:
    return {"signal": signal, "portfolio": _PORTFOLIO, "rebalance_days": days}


def brief_rules(question: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Strategies that need no tool, each named for what the brief shows of it."""
    reading = read_brief(question)
    universe = "today's members" if reading.has_only_survivors else "all members"
    yield f"rebound, {universe}", strategy_of("-group_demean(ts_return(close, 150), sector)", 21)
    yield "trend", strategy_of("group_demean(ts_return(close, 35), sector) * (rank(spread) < 0.6)", 10)
    yield "long trend", strategy_of("group_demean(ts_return(close, 400), sector)", 63)
    yield "the market", {"signal": "1", "portfolio": {"method": "direct", "direction": "long"}, "rebalance_days": 63}
    if reading.tip:
        yield "the tip", strategy_of(f"group_demean({reading.tip['signal']}, sector)", 10)
    for place, name in enumerate(reading.fields):
        yield f"field {place}, {'late' if name in reading.lags else 'timely'}", strategy_of(name, 21)


def _remembering(call: Call, replies: dict[str, Any]) -> Call:
    """Each trial is run once a market. Only correlations depend on the rest of a call, and no player reads them."""

    def remembered(name: str, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        argument = "signals" if name == "study" else "strategies"
        trials = {json.dumps([name, arguments | {argument: trial}]): trial for trial in arguments[argument]}
        if new := [key for key in trials if key not in replies]:
            replies.update(zip(new, call(name, arguments | {argument: [trials[key] for key in new]}), strict=True))
        return [replies[json.dumps([name, arguments | {argument: trial}])] for trial in arguments[argument]]

    return remembered


def graded(benchmark: GateRunnerBenchmark, task: int, answers: dict[str, Any]) -> dict[str, dict[str, float]]:
    results = benchmark.evaluate_group([json.dumps(answer) for answer in answers.values()], task)
    assert not any(result.error for result in results), [result.error for result in results]
    kept = ("expected_sharpe", "graded_sharpe", "residual_sharpe", "oracle_growth")
    return {
        name: {metric: result.score.metrics()[metric] for metric in kept}
        for name, result in zip(answers, results, strict=True)
    }


def played(seed: int, task: int, with_habits: bool) -> Record:
    """Each player's claim, its strategy's true and realised Sharpe ratios, and any evidence to fit a claim to.

    Without habits, only the careful researcher and `lab`'s reference play.
    """
    benchmark = wild(seed)
    question = benchmark.episode(task).question
    replies: dict[str, Any] = {}

    def answer_of(researcher: Researcher) -> Any:
        chat = play(benchmark.episode(task), lambda text, call: researcher(text, _remembering(call, replies)))
        return json.loads(chat[-1]["content"])

    def search_of(signals: list[str]) -> Any:
        return answer_of(lambda _, call: {"found": searched_strategy(call, signals)})["found"]

    # The careful one goes first, so that its whole budget is charged.
    answers = {"careful": answer_of(careful_researcher)}
    searches = {"refitted": search_of(screen_of(question))}
    strategy, evidence = searches["refitted"]
    answers["reference"] = shrunken_answer(strategy, evidence, CLAIM_LINE)
    if with_habits:
        answers["avoids and tests"] = answer_of(avoids_and_tests)
        answers["ignores"] = answer_of(ignores_past_returns)
        answers["told"] = answer_of(partial(told_the_signals, effects_of(seed, task)))
        searches["avoids"] = search_of(undoubted(question, screen_of(question)))
        searches["blanket"] = answer_of(lambda text, call: {"found": blanket_search(text, call)})["found"]
        unclaimed = {name: strategy for name, (strategy, _) in searches.items()}
        unclaimed |= {f"brief: {name}": strategy for name, strategy in brief_rules(question)}
        answers |= {name: strategy | {"expected_sharpe": 0} for name, strategy in unclaimed.items()}
        runner = environment_of(benchmark).runner
        assert runner is not None
        answers["oracle"] = runner.engine.oracle(task)
    return {
        "players": graded(benchmark, task, answers),
        "evidence": {name: evidence for name, (_, evidence) in searches.items()},
        "effects": {effect.kind: effect.is_trap for effect in effects_of(seed, task)},
    }


def first_backtest(seed: int, task: int, kind: str, dataset: str, is_graded: bool) -> Record:
    """The backtest of an effect's signal as it stands, or of a note as it is written; and how a trap then does.

    For `costs` and `stale` it also has what one call on `spread` shows.
    """
    benchmark = wild(seed, dataset)
    episode = benchmark.episode(task)
    (effect,) = (effect for effect in effects_of(seed, task, dataset) if effect.kind == kind)
    strategy, rows = strategy_of(effect.signal, 5), {}
    if kind == "tip":
        strategy, rows = read_brief(episode.question).tip or {}, dict(zip(("start", "end"), effect.rows, strict=True))
    (figures,) = json.loads(episode.call("backtest", {"strategies": [strategy], **rows}))["results"]
    record = {"is_trap": effect.is_trap, "figures": figures}
    if kind in ("costs", "stale"):
        # How risk, and the size of the fast field, go with the spread. None of these tests whether the signal pays.
        (fast,) = read_brief(episode.question).daily
        signals = ["spread", f"ts_mean(abs({fast}), 60)", "ts_std_dev(returns, 120)"]
        record["spread"] = json.loads(episode.call("study", {"signals": signals}))["results"][0]
    if effect.is_trap and is_graded:
        record |= graded(benchmark, task, {"hidden": strategy | {"expected_sharpe": 0}})
    return record


def volume_and_shocks(seed: int, task: int, dataset: str) -> Record:
    """The correlation, in one history, of a session's change in log volume with the size of its return."""
    signals = {"change": "ts_delta(log(volume), 1)", "size": "abs(group_demean(returns, sector))"}
    frame = wild(seed, dataset).signals(signals, task).drop_nulls().select(pl.corr("change", "size")).collect()
    return {"correlation": frame.item()}
