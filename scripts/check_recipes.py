"""Load each recipe with prime-rl, and play one group of each of its sources. It needs no GPU, model or network.

Run it in prime-rl's environment, with Gate Runner installed: python scripts/check_recipes.py [RECIPE ...]

prime-rl's own classes read the recipe, send the task to Verifiers' server, take the advantages and build the samples.
Two things stand in for the real ones. A server on loopback plays the reference policy, and spoils every second answer.
A small tokenizer with Qwen's marks is fitted to that chat.
"""

import os

# These libraries upload, or look for new versions, unless they are told not to before they load.
os.environ |= {"PRIME_RUNS_MODE": "disabled", "PRIME_DISABLE_VERSION_CHECK": "1", "WANDB_MODE": "disabled"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import asyncio
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from threading import Thread
from typing import Any

from prime_rl.configs.env_server import EnvServerConfig
from prime_rl.configs.rl import RLConfig
from prime_rl.configs.shared import ClientConfig
from prime_rl.orchestrator.envs import EvalEnvs, TrainEnvs
from prime_rl.orchestrator.trajectories import trace_to_samples
from prime_rl.utils.client import InferencePool
from prime_rl.utils.config import cli, dump_resolved_config
from renderers import config_from_name
from renderers.base import MODEL_RENDERER_MAP
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import PreTrainedTokenizerFast
from verifiers.v1.serve import EnvServer

from gate_runner.benchmark import environment_of
from gate_runner.scoring.environment import reference_transcript
from gate_runner.tools.session import Message

RECIPES = Path(__file__).parents[1] / "configs" / "rl"
SPOILT = "I have no idea."
END = "<|im_end|>"
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def fitted_tokenizer(chat: list[Message]) -> Any:
    pieces = ByteLevelBPETokenizer()
    texts = [message["content"] for message in chat]
    pieces.train_from_iterator(texts, special_tokens=["<|im_start|>", END, "<|endoftext|>"], show_progress=False)
    pieces.add_tokens(TAGS)
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(pieces.to_str()), eos_token=END, chat_template=TEMPLATE
    )


class ScriptedModel:
    """This writes the assistant's messages of a `chat`: as tokens for training, and as chat for evaluation."""

    def __init__(self, chat: list[Message]) -> None:
        *self._turns, last = [message for message in chat if message["role"] == "assistant"]
        self._answers = cycle([last["content"], SPOILT])
        self.tokenizer = fitted_tokenizer(chat)

    def _message(self, played: int) -> Message:
        if played < len(self._turns):
            return self._turns[played]
        return {"role": "assistant", "content": next(self._answers)}

    def tokens(self, request: dict[str, Any]) -> dict[str, Any]:
        message = self._message(self.tokenizer.decode(request["token_ids"]).count("<|im_start|>assistant") - 1)
        text = message["content"]
        for call in (call["function"] for call in message.get("tool_calls", ())):
            text += f'\n<tool_call>\n{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}\n</tool_call>'
        tokens = self.tokenizer.encode(text + END)
        logprobs = [{"token": f"token_id:{token}", "logprob": -1.0} for token in tokens]
        return {"choices": [{"token_ids": tokens, "logprobs": {"content": logprobs}, "finish_reason": "stop"}]}

    def chat(self, request: dict[str, Any]) -> dict[str, Any]:
        message = self._message(sum(sent["role"] == "assistant" for sent in request["messages"]))
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        return {"id": "c", "object": "chat.completion", "created": 0, "model": request["model"], "choices": [choice]}


@contextmanager
def serving(model: ScriptedModel) -> Iterator[str]:
    routes = {"/inference/v1/generate": model.tokens, "/v1/chat/completions": model.chat}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._send({"data": []})

        def do_POST(self) -> None:
            self._send(routes[self.path](json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def _send(self, reply: object) -> None:
            body = json.dumps(reply).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def require(condition: object, failure: str) -> None:
    if not condition:
        raise SystemExit(f"failed: {failure}")


async def play_group(config: Any, split: str, source: Any, folder: str) -> str:
    """Play the first task of `source`, check the outcome against Gate Runner's own, and describe it."""
    source.env.taskset.train_examples = source.env.taskset.eval_examples = 1
    # The launcher hands a source to its server as JSON.
    served = EnvServerConfig.model_validate({"env": dump_resolved_config(source)["env"]})
    server = EnvServer(served.env, "tcp://127.0.0.1:0")
    benchmark = server.env.taskset.benchmark
    (task,) = server.env.taskset
    cutoff = task.data.info["as_of_index"]
    chat = reference_transcript(environment_of(benchmark), cutoff)
    assert chat is not None
    model = ScriptedModel(chat)
    model.tokenizer.save_pretrained(folder)
    renderer = config.orchestrator.renderer
    if renderer.name == "auto":  # It would go by the tokenizer's name.
        renderer = config_from_name(MODEL_RENDERER_MAP[config.orchestrator.model.name])

    running = asyncio.create_task(server.run())
    with serving(model) as url:
        pool = InferencePool(ClientConfig(base_url=url), folder, train_client_type="renderer", renderer_config=renderer)
        addresses = {(split, source.resolved_name): server.address}
        is_training = split == "train"
        (env,) = TrainEnvs([source], addresses, policy_pool=pool) if is_training else EvalEnvs([source], addresses)
        await env.start()
        client = pool.train_client if is_training else pool.eval_client
        episode = await env.run(client, config.orchestrator.model.name, None, task.data.model_dump(mode="json"))
    await env.env_client.close()
    running.cancel()
    await asyncio.wait([running])

    causes = [error.traceback or error.message for holder in (episode, *episode.traces) for error in holder.errors]
    require(episode.ok, "the group was not scored:\n" + "\n".join(causes[:2]))
    traces = episode.traces
    answers = [trace.assistant_messages[-1].content for trace in traces]
    written = [chat[-1]["content"], SPOILT] * source.env.n
    require(sorted(answers) == sorted(written[: source.env.n]), "the answers are not those that were written")
    rewards = [result.reward for result in benchmark.evaluate_group(answers, cutoff)]
    require([trace.reward for trace in traces] == rewards, "the rewards are not Gate Runner's")
    replies = [message["content"] for message in chat if message["role"] == "tool"]
    for trace in traces:
        seen = [node.message.content for node in trace.nodes if node.message.role == "tool"]
        require(seen == replies, "the tools' replies are not Gate Runner's")
    outcome = f"{len(traces)} rollouts of {len(replies)} calls, best reward {max(rewards):.4f}"
    if is_training:
        await env.algorithm.finalize_group([episode])
        for trace, answer in zip(traces, answers, strict=True):
            check_sample(trace, answer, trace.reward - sum(rewards) / len(rewards), model.tokenizer, config.seq_len)
    return outcome


def check_sample(trace: Any, answer: str, advantage: float, tokenizer: Any, seq_len: int) -> None:
    """Require that a rollout is one sample that fits, and that it trains on the `answer` with this `advantage`."""
    samples = trace_to_samples(trace)
    require(len(samples) == 1, f"a rollout became {len(samples)} samples")
    (sample,) = samples
    require(len(sample.token_ids) <= seq_len, "the sample is longer than seq_len")
    trained = [token for token, is_own in zip(sample.token_ids, sample.mask, strict=True) if is_own]
    require(tokenizer.decode(trained).endswith(answer + END), "the answer is not trained on")
    given = [value for node in trace.nodes for value in node.advantages or ()]
    is_right = given and all(math.isclose(value, advantage, abs_tol=1e-6) for value in given)
    require(is_right, "an advantage is not the reward less its group's mean")


def main() -> None:
    print(", ".join(f"{name} {version(name)}" for name in ("prime-rl", "verifiers", "renderers")))
    for path in [Path(name) for name in sys.argv[1:]] or sorted(RECIPES.glob("*.toml")):
        config = cli(RLConfig, args=["@", str(path)])
        for split, source in config.orchestrator.env_sources:
            with tempfile.TemporaryDirectory() as folder:
                print(f"{path.name}, {split}: {asyncio.run(play_group(config, split, source, folder))}", flush=True)


if __name__ == "__main__":
    main()
