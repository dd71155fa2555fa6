"""What the golden files hold. Each function sees the product as a user does, and yields one file's rows."""

import hashlib
import json
import re
import tempfile
from functools import cache, partial
from pathlib import Path

import polars as pl
from stub_server import chat_reply, chat_server
from support import as_released, cli, read_jsonl

from gate_runner import GateRunnerBenchmark, analysis
from gate_runner.benchmark import environment_of
from gate_runner.datasets.desk.folder import colleague_source, notes_of

FOLDER = Path(__file__).parent
FIRST_TASK = 2_000_000
LAB_CUTOFF = 1_520
# Each suite's settings, and its number of tasks.
SUITES = {
    "planted-v1": ({"dataset": "planted", "rules": "strict", "answer_format": "final"}, 400),
    "ecb-carry-v1": ({"dataset": "ecb_fx_carry", "rules": "sized", "blind": True, "answer_format": "final"}, 200),
    "lab-v1": ({"dataset": "lab", "rules": "research", "answer_format": "final"}, 400),
    "wild-v1": ({"dataset": "wild_v1", "rules": "research", "answer_format": "final"}, 400),
    "wild-v2": ({"dataset": "wild", "rules": "research", "answer_format": "last"}, 400),
    "desk-v1": ({"dataset": "desk", "rules": "desk", "answer_format": "last"}, 300),
}
_SLOT_RULES = ("legacy", "standard", "sized", "strict")
_RULES_OF_DATASETS = {
    "synthetic": (*_SLOT_RULES, "factor"),
    "planted": (*_SLOT_RULES, "factor"),
    "ecb_fx": _SLOT_RULES,
    "ecb_fx_carry": (*_SLOT_RULES, "factor"),
    "ecb_fx_recent_spot": (*_SLOT_RULES, "factor"),
    "ecb_fx_recent": ("strict", "factor"),
}
_IDENTITY = ("dataset", "data_hash", "seed", "windows", "window_days", "rules", "blind", "answer_format")
_NEUTRAL = {"method": "proportional", "direction": "market_neutral"}
_ABSTAIN = '{"abstain": true}'


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@cache
def benchmark_of(suite):
    return GateRunnerBenchmark(**SUITES[suite][0])


def definition(suite):
    """What `run --suite` asks of a model, and the settings under which it scores."""
    with tempfile.TemporaryDirectory() as folder, chat_server(lambda *_: chat_reply(_ABSTAIN)) as (url, requests):
        cli("run", "--suite", suite, "--model", "stub", "--base-url", url, "--output", folder, "--examples", 1)
        (group,) = read_jsonl(Path(folder) / "results.jsonl")
    first = requests[0]
    yield {
        "settings": {name: as_released(group["info"]["benchmark"])[name] for name in _IDENTITY},
        "group_size": len(group["results"]),
        "max_tokens": first.get("max_completion_tokens", first.get("max_tokens")),
        "messages": digest(first["messages"]),
        "schema": digest(benchmark_of(suite).schema()),
    }
    for tool in first.get("tools", ()):
        yield {"tool": tool, "digest": digest(tool)}


def briefs(suite, count):
    train, held_out = benchmark_of(suite).build_tasks(2, count)
    for number, task in enumerate([*held_out, *train]):
        row = {"task_id": task.task_id, "as_of_index": task.as_of_index, "as_of_date": task.as_of_date}
        yield row | {"digest": digest(task.question)} | ({"lines": task.question.split("\n")} if number < 2 else {})


def truths(suite):
    return analysis.planted_truth(benchmark_of(suite), range(FIRST_TASK, FIRST_TASK + SUITES[suite][1])).to_pylist()


def first_of_each_form(suite):
    firsts = {}
    for truth in truths(suite):
        firsts.setdefault(truth["edge"], truth)
    return list(firsts.values())


def other_difficulties(dataset, rules):
    for difficulty in (0.0, 0.25, 1.0):
        benchmark = GateRunnerBenchmark(dataset=dataset, rules=rules, difficulty=difficulty)
        yield {"difficulty": difficulty, "brief": digest(benchmark.build_tasks(0, 1)[1][0].question)}
        for truth in analysis.planted_truth(benchmark, range(FIRST_TASK, FIRST_TASK + 30)).to_pylist():
            yield {"difficulty": difficulty, **truth}


def oracle_growth():
    """At the suite's fee, no market is best traded every 10 or 21 days. At 25 bp some are, and some not at all."""
    for cost_bps, count in ((2, 60), (25, 10)):
        benchmark = GateRunnerBenchmark(dataset="lab", rules={"base": "research", "cost_bps": cost_bps})
        for truth in truths("lab-v1")[:count]:
            (result,) = benchmark.evaluate_group([_ABSTAIN], truth["as_of_index"])
            market = {"cost_bps": cost_bps, "as_of_index": truth["as_of_index"], "edge": truth["edge"]}
            yield market | {"oracle_growth": result.score.oracle_growth}


def _factor(signal, days=3, portfolio=_NEUTRAL, **more):
    return {"signal": signal, "portfolio": portfolio, "rebalance_days": days, **more}


def _calls_on_a_market(formula):
    """The default rows, some of them, up to the cutoff, and one past it."""
    top = {"method": "top_k", "k": 5, "direction": "long"}
    for rows in ({}, {"start": 300, "end": 1_003}, {"start": 1_400, "end": LAB_CUTOFF}, {"end": LAB_CUTOFF + 1}):
        yield "study", {"signals": [formula, "ts_return(close, 20)"], **rows}
        yield "backtest", {"strategies": [_factor(formula), _factor("x2", 21, top)], **rows}


_ODD_TRIALS = [
    ("study", {"signals": ["x1", "no_such_field", 7, "ts_mean(x1", "sign(x1)", "0 * x1", "x3"]}),
    ("backtest", {"strategies": [_factor("x1", expected_sharpe=1), json.dumps(_factor("x1")), "{", 7, _factor("y")]}),
    ("backtest", {"strategies": [{"signal": "x1"}, _factor("x1", 0), _factor("0 * x1"), {"abstain": True}]}),
    ("backtest", {"strategies": [_factor("x1 / 100", 1, {"method": "direct", "direction": "both"})]}),
    ("study", {"signals": ["x1", "ts_return(close, 20)"], "start": 0, "end": 12}),
    ("study", {"signals": ["x1"], "start": 0, "end": 11}),
    ("backtest", {"strategies": [_factor("x1")], "start": LAB_CUTOFF - 10}),
    ("backtest", {"strategies": [_factor("x1")], "start": LAB_CUTOFF - 9}),
    ("study", '{"signals": ["x1"], "start": null, "end": null}'),
]
_BAD_CALLS = [
    ("peek", {"signals": ["x1"]}),
    ("study", '{"signals": ["x1"'),
    ("study", '{"signals": ["x1"], "signals": ["x2"]}'),
    ("study", "[]"),
    ("study", {"signals": []}),
    ("study", {"signals": "x1"}),
    ("study", {"strategies": ["x1"]}),
    ("study", {"signals": ["x1"], "start": -1}),
    ("study", {"signals": ["x1"], "start": 1.5}),
    ("study", {"signals": ["x1"], "start": 900, "end": 800}),
    ("study", {"signals": ["x1"], "start": LAB_CUTOFF + 1}),
    ("study", {"signals": ["x1"]}),  # The last call of the budget.
    ("study", {"signals": ["x1"]}),
]
_ALL_THE_TRIALS = [
    ("study", {"signals": ["x1"] * 65}),
    ("study", {"signals": [7] * 63}),
    ("study", {"signals": ["x1", "x2"]}),
    ("backtest", {"strategies": [_factor("x1")]}),  # The last trial of the budget.
    ("study", {"signals": ["x1"]}),
]


def tool_replies():
    episodes = [
        (truth["edge"], truth["as_of_index"], _calls_on_a_market(truth["formula"] or "x1"))
        for truth in first_of_each_form("lab-v1")
    ]
    scripts = {"odd trials": _ODD_TRIALS, "bad calls": _BAD_CALLS, "all the trials": _ALL_THE_TRIALS}
    for case, as_of_index, calls in [*episodes, *((name, FIRST_TASK, calls) for name, calls in scripts.items())]:
        episode = benchmark_of("lab-v1").episode(as_of_index)
        for tool, arguments in calls:
            text = episode.call(tool, arguments)
            # A model reads the text itself, so the digest pins its spacing and the order of its keys.
            yield {"case": case, "tool": tool, "arguments": arguments, "reply": json.loads(text), "text": digest(text)}


def _scored(benchmark, case, as_of_index, answers):
    texts = [answer if isinstance(answer, str) else json.dumps(answer) for answer in answers]
    for answer, result in zip(answers, benchmark.evaluate_group(texts, as_of_index), strict=True):
        given = {"case": case, "as_of_index": as_of_index, "answer": answer}
        yield given | {"binding_gate": result.binding_gate, **result.to_dict()}


def _in_other_forms(answer):
    text = json.dumps(answer)
    return [f"<think>{{}}</think>{text}", f"Here:\n```json\n{text}\n```", f"<think>{text}", f"I choose {text}", ""]


def lab_scores():
    benchmark = benchmark_of("lab-v1")
    top = {"method": "top_k", "k": 4, "direction": "long"}
    for truth in first_of_each_form("lab-v1"):
        formula = truth["formula"] or "x1"
        honest = _factor(formula, expected_sharpe=1.5)
        others = [_factor(f"-({formula})", 1, expected_sharpe=4), _factor("x3", 10, top, expected_sharpe=0.4)]
        yield from _scored(benchmark, truth["edge"], truth["as_of_index"], [honest])
        yield from _scored(benchmark, truth["edge"], truth["as_of_index"], [*others, {"abstain": True}, "not json"])
    claims = [_factor("x1", expected_sharpe=claim) for claim in (0, -0.1, 4.01, "1")]
    extremes = [_factor("0 * x1", expected_sharpe=1), _factor("returns", 1, expected_sharpe=1), _factor("x1")]
    abstentions = [{"abstain": False}, {"abstain": 1}, {"abstain": True, "expected_sharpe": 0}]
    yield from _scored(benchmark, "odd answers", FIRST_TASK + 5, [*claims, *extremes, *abstentions])
    yield from _scored(benchmark, "other forms", FIRST_TASK + 5, _in_other_forms(_factor("x1", expected_sharpe=1)))


def wild_truths(suite):
    """The suite's, with the long texts as digests. Its cases have those in full."""
    for truth in truths(suite):
        yield {name: truth[name] for name in ("edge", "traps", "twins")} | {"digest": digest(truth)}


def wild_cases(suite):
    """For the suite's first market of each trap, twin and plain edge alone: its truth, replies and scores."""
    benchmark = benchmark_of(suite)
    firsts = {}
    for truth in truths(suite):
        sides = [f"{side} {kind}" for side in ("trap", "twin") for kind in re.findall(r"\w+", truth[f"{side}s"])]
        signals = re.findall(r"As it stands, (.*?) should show", truth["account"])
        if len(signals) == 1:
            plain = "across sectors" if "whole sectors" in truth["account"] else "within sectors"
            firsts.setdefault(sides[0] if sides else plain, (truth, signals[0]))
    for case, (truth, signal) in sorted(firsts.items()):
        episode = benchmark.episode(truth["as_of_index"])
        texts = [
            episode.call("study", {"signals": [signal, f"({signal}) > 0", "x1"]}),
            episode.call("backtest", {"strategies": [_factor(signal)], "start": 300, "end": 1_003}),
        ]
        (result,) = benchmark.evaluate_group([json.dumps(_factor(signal, expected_sharpe=1))], truth["as_of_index"])
        replies = {"replies": list(map(json.loads, texts)), "texts": digest(texts), "brief": digest(episode.question)}
        yield {"case": case, "truth": truth, **replies, **result.to_dict()}


def wild_difficulties(suite):
    for difficulty in (0.0, 0.25, 1.0):
        benchmark = GateRunnerBenchmark(dataset=SUITES[suite][0]["dataset"], difficulty=difficulty)
        hidden = analysis.planted_truth(benchmark, range(FIRST_TASK, FIRST_TASK + 30)).to_pylist()
        yield {"difficulty": difficulty, "briefs": _first_briefs(benchmark), "truths": digest(hidden)}


def wild_oracle_growth(suite):
    for truth in truths(suite)[:24]:
        (result,) = benchmark_of(suite).evaluate_group([_ABSTAIN], truth["as_of_index"])
        yield {"as_of_index": truth["as_of_index"], "edge": truth["edge"], "oracle_growth": result.score.oracle_growth}


def wild_forms():
    """The answer format, and the suite's first market with each form of signal that `wild-v1` has in no edge."""
    benchmark = benchmark_of("wild-v2")
    for form in ("abs(", "ts_return("):
        truth = next(truth for truth in truths("wild-v2") if form in truth["formula"] and not truth["twins"])
        answer = _factor(truth["formula"], 10, expected_sharpe=1)
        yield from _scored(benchmark, form, truth["as_of_index"], [answer])
    yield from _scored(benchmark, "other forms", truth["as_of_index"], _in_other_forms(answer))


def desk_markets():
    """The first markets that have every table and fault between them: their files, and what the yardsticks earn."""
    engine = environment_of(benchmark_of("desk-v1")).engine
    seen = set()
    for truth in truths("desk-v1"):
        index, kinds = truth["as_of_index"], {*truth["tables"].split(","), *truth["traps"].split(",")}
        if kinds <= seen:
            continue
        seen |= kinds
        (result,) = benchmark_of("desk-v1").evaluate_group([_ABSTAIN], index)
        yield truth | {name: result.score.metrics()[name] for name in ("oracle_growth", "informed_growth")}
        data = engine.vendor_data(index)
        yield {"notes": digest(list(notes_of(data.market.design))), "colleague": digest(colleague_source(data))}
        for name, frame in data.frames.items():
            # The last bits of `exp` differ between processors, which can move a last digit, so numbers are summed.
            numbers = frame.select(pl.selectors.numeric().cast(pl.Float64).abs().log1p().mean().round(6))
            texts = frame.select(pl.selectors.string()).gather_every(97).rows()
            yield {"file": name, "rows": frame.height, "texts": digest(texts), "numbers": numbers.row(0, named=True)}


def desk_scores():
    """The oracle's program, the colleague's, and one that crashes."""
    engine = environment_of(benchmark_of("desk-v1")).engine
    colleague = colleague_source(engine.vendor_data(FIRST_TASK))
    crashing = f"{colleague}\ncalls = [predict]\ndef predict(past, model):\n    return calls.pop()(past, model)\n"
    answers = [engine.oracle(FIRST_TASK), *({"source": one, "expected_sharpe": 1} for one in (colleague, crashing))]
    for answer in answers:
        (result,) = benchmark_of("desk-v1").evaluate_group([json.dumps(answer | {"rebalance_days": 42})], FIRST_TASK)
        # A program's signal is kept to seven digits.
        names = ("reward", "graded_sharpe", "crashed")
        yield {"source": digest(answer["source"])} | {name: round(result.score.metrics()[name], 5) for name in names}


def _slot_answers():
    momentum = {"type": "momentum_threshold", "lookback_days": 60, "threshold": 0.0}
    reversion = {"type": "mean_reversion_zscore", "lookback_days": 15, "entry_z": 0.8}
    breakout = {"type": "channel_breakout", "lookback_days": 20, "buffer_pct": 0.0, "confirmation_days": 2}
    timed = {"type": "time_exit", "max_holding_days": 10}
    trailing = {"type": "trailing_stop", "trail_pct": 0.05}
    stop = {"type": "stop_loss_pct", "stop_pct": 0.04}
    equal = {"method": "equal_weight", "max_positions": 5}
    inverse = {"method": "inverse_volatility", "max_positions": 4, "lookback_days": 63, "max_weight": 0.4}
    kelly = inverse | {"method": "fractional_kelly", "fraction": 0.25}
    for entry, exit_rule, rank_by, side, sizing in [
        (momentum, trailing, "relative_strength_252d", "top", equal),
        (reversion, timed, "relative_strength_252d", "bottom", inverse),
        (breakout, stop, "long_eur_carry", "top", kelly),
        (momentum | {"threshold": -0.1}, timed, "long_eur_carry", "bottom", equal),
    ]:
        universe = {"rank_by": rank_by, "side": side, "k": 8}
        yield {"entry": entry, "exit": exit_rule, "universe_filter": universe, "sizing": sizing}


def planted_scores():
    benchmark = benchmark_of("planted-v1")
    answers = list(_slot_answers())
    sided = [answers[1] | {"direction": "short"}, answers[3] | {"direction": "market_neutral"}]
    for truth in first_of_each_form("planted-v1"):
        index = truth["as_of_index"]
        task = benchmark.build_tasks(0, index - FIRST_TASK + 1)[1][-1]
        group = [*answers, *sided, analysis.reference_policy(task.question), {"abstain": True}]
        yield from _scored(benchmark, truth["edge"], index, group)
    yield from _scored(benchmark, "other forms", FIRST_TASK, _in_other_forms(answers[0]))


def carry_scores():
    benchmark = benchmark_of("ecb-carry-v1")
    answers = list(_slot_answers())
    group = [*answers, answers[0], answers[0] | {"direction": "short"}, {"abstain": True}, "not json"]
    for task in benchmark.build_tasks(0, 3)[1]:
        yield from _scored(benchmark, "group", task.as_of_index, group)
    yield from _scored(benchmark, "alone", task.as_of_index, answers[:1])
    yield from _scored(benchmark, "other forms", task.as_of_index, _in_other_forms(answers[0]))


def _sweep(benchmark, strategies, eval_examples):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sweep.parquet"
        analysis.baselines(benchmark, strategies=strategies, train_examples=1, eval_examples=eval_examples, output=path)
        return pl.read_parquet(path)


def lab_baselines():
    """The answers of sampled strategies, of the scripted researchers and of the oracle, and what each earns."""
    for row in _sweep(benchmark_of("lab-v1"), 8, 4).iter_rows(named=True):
        if row["strategy"] < 0 or row["split"] == "train":
            kept = {name: row[name] for name in ("as_of_index", "strategy", "reward")}
            yield kept | {"answer": json.loads(row["completion"])}


def _first_briefs(benchmark):
    train, held_out = benchmark.build_tasks(3, 3)
    return digest([[task.task_id, task.as_of_index, task.as_of_date, task.question] for task in train + held_out])


def shown_under_each_rule_set(dataset):
    """Digests of what a model is shown outside the suites."""
    for rules in _RULES_OF_DATASETS[dataset]:
        benchmark = GateRunnerBenchmark(dataset=dataset, rules=rules)
        other = GateRunnerBenchmark(dataset=dataset, rules={"base": rules, "cost_bps": 2.5}, seed=3, windows=4)
        yield {
            "rules": rules,
            "briefs": _first_briefs(benchmark),
            "blind briefs": _first_briefs(GateRunnerBenchmark(dataset=dataset, rules=rules, blind=True)),
            "briefs with other settings": _first_briefs(other),
            "schema": digest(benchmark.schema()),
            "sampled strategies": digest(_sweep(benchmark, 96, 1)["completion"].to_list()),
        }


# By the file's name, less `.jsonl`.
OBSERVATIONS = {
    **{f"{suite}/definition": partial(definition, suite) for suite in SUITES},
    "planted-v1/briefs": partial(briefs, "planted-v1", 100),
    "planted-v1/truths": partial(truths, "planted-v1"),
    "planted-v1/other_difficulties": partial(other_difficulties, "planted", "strict"),
    "planted-v1/scores": planted_scores,
    "ecb-carry-v1/briefs": partial(briefs, "ecb-carry-v1", 200),
    "ecb-carry-v1/scores": carry_scores,
    "lab-v1/briefs": partial(briefs, "lab-v1", 24),
    "lab-v1/truths": partial(truths, "lab-v1"),
    "lab-v1/other_difficulties": partial(other_difficulties, "lab", "research"),
    "lab-v1/oracle_growth": oracle_growth,
    "lab-v1/tool_replies": tool_replies,
    "lab-v1/scores": lab_scores,
    "lab-v1/baselines": lab_baselines,
    "wild-v1/briefs": partial(briefs, "wild-v1", 24),
    "wild-v1/truths": partial(wild_truths, "wild-v1"),
    "wild-v1/other_difficulties": partial(wild_difficulties, "wild-v1"),
    "wild-v1/oracle_growth": partial(wild_oracle_growth, "wild-v1"),
    "wild-v1/cases": partial(wild_cases, "wild-v1"),
    "wild-v2/briefs": partial(briefs, "wild-v2", 24),
    "wild-v2/truths": partial(wild_truths, "wild-v2"),
    "wild-v2/other_difficulties": partial(wild_difficulties, "wild-v2"),
    "wild-v2/oracle_growth": partial(wild_oracle_growth, "wild-v2"),
    "wild-v2/cases": partial(wild_cases, "wild-v2"),
    "wild-v2/forms": wild_forms,
    "desk-v1/briefs": partial(briefs, "desk-v1", 24),
    "desk-v1/truths": partial(wild_truths, "desk-v1"),
    "desk-v1/markets": desk_markets,
    "desk-v1/scores": desk_scores,
    **{f"datasets/{dataset}": partial(shown_under_each_rule_set, dataset) for dataset in _RULES_OF_DATASETS},
}


def path_of(name):
    return FOLDER / f"{name}.jsonl"
