"""One research episode, which every interface must play to the same replies and the same reward."""

import json
from typing import NamedTuple

from stub_server import chat_reply, detailed_reply

SETTINGS = {"dataset": "lab", "rules": "research"}
STRATEGY = {
    "signal": "zscore(x1) - zscore(ts_return(close, 20))",
    "portfolio": {"method": "proportional", "direction": "market_neutral"},
    "rebalance_days": 5,
}
ANSWER = json.dumps(STRATEGY | {"expected_sharpe": 0.8})
LEFT_IN_TEXT = '<tool_call>{"name": "study", "arguments": {"signals": ["x1"]}}</tool_call>'


class Call(NamedTuple):
    name: str
    arguments: str  # As a model writes them, so not always JSON.


def call(name, **arguments):
    return Call(name, json.dumps(arguments))


GOOD = [call("study", signals=["x1", "ts_return(close, 20)", "no_such_field"])]
PARALLEL = [call("backtest", strategies=[STRATEGY], start=260, end=1000), call("study", signals=["x2"], start=1000)]
MALFORMED = [Call("study", '{"signals": ["x3"')]
UNKNOWN_TOOL = [call("peek", signals=["x3"])]
PAST_THE_TRIALS = [call("study", signals=["x4"] * 64)]
# Six calls are left here, so the last of these is refused.
PAST_THE_CALLS = [call("study", signals=[f"ts_delta(x5, {days})"]) for days in range(5, 12)]
# Each turn is the calls of one message. The message after the last is ANSWER.
TURNS = [GOOD, PARALLEL, MALFORMED, UNKNOWN_TOOL, PAST_THE_TRIALS, PAST_THE_CALLS]


class Expected(NamedTuple):
    replies: list[str]  # One for each call, in order.
    trials_used: int
    calls_used: int
    reward: float


def expected(benchmark, as_of_index, turns=TURNS, answer=ANSWER):
    episode = benchmark.episode(as_of_index)
    replies = [episode.call(*asked) for turn in turns for asked in turn]
    (result,) = benchmark.evaluate_group([answer], as_of_index)
    return Expected(replies, episode.trials_used, episode.calls_used, result.reward)


def tool_calls(turn, turn_number):
    """A turn's calls in OpenAI's form."""
    return [
        {"id": f"call{turn_number:03d}{place:02d}", "type": "function", "function": asked._asdict()}
        for place, asked in enumerate(turn)
    ]


def playing(turns=TURNS, answer=ANSWER, **message):
    """An `answer` for `chat_server`. It finds its place from the request, so episodes may overlap or be retried."""

    def reply(number, request):
        played = sum(sent["role"] == "assistant" for sent in request["messages"])
        if played >= len(turns):
            status, body = detailed_reply(answer, **message)
        else:
            status, body = detailed_reply(None, "tool_calls", tool_calls=tool_calls(turns[played], played), **message)
        body["usage"]["total_tokens"] = sum(body["usage"].values())
        return status, body

    return reply


def tool_replies(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def failing_once_a_turn(failures, answer):
    """`answer`, but the first request of each turn after the opening one gets the next of `failures`."""
    pending = dict(enumerate(failures, 1))

    def reply(number, request):
        played = sum(sent["role"] == "assistant" for sent in request["messages"])
        return pending.pop(played, None) or answer(number, request)

    return reply


def never_answering(finish_reason="tool_calls"):
    """Each message holds a valid answer, but a call too."""

    def reply(number, request):
        status, body = chat_reply(ANSWER, finish_reason)
        body["choices"][0]["message"]["tool_calls"] = tool_calls([call("study", signals=["x1"])], number)
        return status, body

    return reply


def misparsing(answer, *, always=False):
    """`answer`, but after one parsed call it leaves a call in the text: always, or for the first seed that it sees."""
    seeds = []

    def reply(number, request):
        if sum(sent["role"] == "assistant" for sent in request["messages"]) == 1:
            seeds.append(request.get("seed"))
            if always or seeds[-1] == seeds[0]:
                return chat_reply(LEFT_IN_TEXT)
        return answer(number, request)

    return reply
