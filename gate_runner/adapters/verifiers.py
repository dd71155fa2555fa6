"""Prime Verifiers, on its `verifiers.v1` interface. What it calls an episode is one group of rollouts."""

from gate_runner.errors import GateRunnerError, printable, require_extra

require_extra("verifiers", "verifiers")

import asyncio
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import verifiers.v1 as vf
from openai import AsyncOpenAI
from pydantic import Field, create_model
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.retries import RetryConfig, RetryRule
from verifiers.v1.runtimes import ProgramResult, Runtime, RuntimeConfig, SubprocessConfig

from gate_runner.adapters.common import answer_in, budget_used, headline_first, score_groups, tool_replies
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.research.episode import Episode, max_turns
from gate_runner.sampling.failures import failure_in
from gate_runner.sampling.seeds import rollout_name, with_own_seed
from gate_runner.sampling.tool_calls import kept_message, sendable, tool_message
from gate_runner.scoring.records import MAX_COMPLETIONS
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS
from gate_runner.scoring.rules import rules_in
from gate_runner.settings import DECLARATIONS, Settings

# The benchmark's settings, as a config writes them. There a path is text.
_SETTINGS: dict[str, Any] = {
    name: (str | None if setting.written_as == Path | None else setting.written_as, setting.default)
    for name, setting in DECLARATIONS.items()
}
_SettingsConfig: Any = create_model("SettingsConfig", __base__=vf.TasksetConfig, **_SETTINGS)


class GateRunnerTasksetConfig(_SettingsConfig):
    split: Literal["train", "eval"] = "eval"
    train_examples: int = 64
    eval_examples: int = 24


class GateRunnerData(vf.TaskData):
    info: dict[str, Any]


class GateRunnerTask(vf.Task[GateRunnerData]):
    """It has no reward of its own: a rollout can be scored only with the rest of its group."""


class GateRunnerTaskset(vf.Taskset[GateRunnerTask, GateRunnerTasksetConfig]):
    @cached_property
    def benchmark(self) -> GateRunnerBenchmark:
        return GateRunnerBenchmark(**self.config.model_dump(include=set(DECLARATIONS)))

    def load(self) -> Iterator[GateRunnerTask]:
        config = self.config
        examples = config.train_examples if config.split == "train" else config.eval_examples
        for task in environment_of(self.benchmark).tasks(config.split, examples):
            yield GateRunnerTask(GateRunnerData(id=task.task_id, prompt=task.question, info=task.info), config.task)


class GateRunnerHarness(vf.Harness[vf.HarnessConfig]):
    """A chat, held in this process: the model runs no code, so it needs no sandbox."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False
    # Set for a task with tools. It is called at each launch, so a rollout that is run again has a whole budget.
    open_episode: Callable[[], Episode] | None = None

    async def launch(
        self,
        ctx: ModelContext,
        trace: vf.Trace,
        runtime: Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> ProgramResult:
        system, prompt = self.resolve_text_prompt(data)
        messages: list[Any] = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": prompt})
        async with AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
            if self.open_episode is None:
                await _next_choice(client, model=ctx.model, messages=messages)
            else:
                await _research(client, ctx.model, messages, self.open_episode(), trace)
        return ProgramResult(exit_code=0, stdout="", stderr="")


async def _research(client: AsyncOpenAI, model: str, messages: list[Any], episode: Episode, trace: vf.Trace) -> None:
    """Verifiers builds the trace from the requests, so the tools, the calls and the replies all reach it."""
    trace.record_metrics(budget_used(episode))
    for turn in range(max_turns(episode)):
        choice = await _next_choice(client, model=model, messages=messages, tools=episode.tools)
        message = kept_message(choice["message"], turn)
        if "tool_calls" not in message or choice.get("finish_reason") in CUT_OFF_FINISH_REASONS:
            return
        calls = message["tool_calls"]
        replies = await tool_replies(
            episode, [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
        )
        trace.record_metrics(budget_used(episode))
        # Only a malformed call is changed here. To Verifiers a changed message starts a new branch of the trace.
        messages += [sendable(message), *map(tool_message, calls, replies)]


async def _next_choice(client: AsyncOpenAI, **request: Any) -> dict[str, Any]:
    body: Any = (await client.chat.completions.create(**request)).to_dict()
    if failure := failure_in(body):
        raise GateRunnerError(printable(failure))
    return dict(body["choices"][0])


class GateRunnerAgentConfig(vf.AgentConfig):
    # Defaults of the class, so that setting any one field of the agent does not bring back the remote sandbox.
    runtime: RuntimeConfig = SubprocessConfig()
    max_turns: int | None = 1
    # A failed rollout is run again, unless the server has refused the request itself.
    retries: RetryConfig = RetryConfig(
        max_retries=3, rules=[RetryRule(status_code=[400, 401, 402, 403, 404, 413, 422], max_retries=0)]
    )


class GateRunnerEnvConfig(vf.EnvConfig):
    agent: GateRunnerAgentConfig = GateRunnerAgentConfig()
    n: int = Field(default=8, ge=1, le=MAX_COMPLETIONS)
    """Rollouts in a group."""
    max_concurrent_agents: int | None = Field(default=8, ge=1)


class GateRunnerEnv(vf.Env[GateRunnerEnvConfig]):
    taskset: GateRunnerTaskset

    def __init__(self, config: GateRunnerEnvConfig) -> None:
        self._has_tools = (
            rules_in(
                Settings(dataset=config.taskset.dataset, data_path=config.taskset.data_path, rules=config.taskset.rules)
            ).budget
            is not None
        )
        if self._has_tools and config.agent.max_turns == 1:
            # The default would end an episode at its first call. The budget bounds the turns instead.
            config = config.model_copy(update={"agent": config.agent.model_copy(update={"max_turns": None})})
        super().__init__(config)

    async def run(self, task: GateRunnerTask, agents: vf.Agents) -> None:
        agent = agents.agent
        if self._has_tools:
            environment = environment_of(self.taskset.benchmark)
            agent = _with_tools(agent, partial(environment.episode, task.data.info["as_of_index"]))
        async with asyncio.TaskGroup() as rollouts:
            for number in range(self.config.n):
                rollouts.create_task(_seeded(agent, rollout_name(task.data.id, number)).run(task))

    async def finalize(self, task: GateRunnerTask, episode: vf.Episode) -> None:
        _require_whole(episode)
        # Not `last_reply`, which strips the text.
        completions = [trace.assistant_messages[-1] for trace in episode.traces]
        if self._has_tools:
            completions = list(map(answer_in, completions))
        group = (task.data.info, completions)
        results = await asyncio.to_thread(lambda: score_groups(environment_of(self.taskset.benchmark), [group]))
        for trace, result in zip(episode.traces, results, strict=True):
            trace.record_reward("gate_runner", result.reward)
            trace.record_metrics(headline_first(result))
            trace.info["gate_runner"] = {"error": result.error, "binding_gate": result.binding_gate}


def _with_tools(agent: vf.Agent, open_episode: Callable[[], Episode]) -> vf.Agent:
    if not isinstance(agent.harness, GateRunnerHarness):
        raise GateRunnerError("only Gate Runner's own harness offers the tools: leave env.agent.harness unset")
    equipped = copy(agent)
    equipped.harness = copy(agent.harness)
    equipped.harness.open_episode = open_episode
    return equipped


def _seeded(agent: vf.Agent, rollout: str) -> vf.Agent:
    """The agent for one rollout. The run's sampling settings override whatever a harness sends."""
    sampling = with_own_seed(agent.ctx.sampling.model_dump(), rollout)
    seeded = copy(agent)
    seeded.ctx = replace(agent.ctx, sampling=type(agent.ctx.sampling)(**sampling))
    return seeded


def _require_whole(episode: vf.Episode) -> None:
    """Fail the episode if a rollout has no answer from the model: the rest cannot be scored without it."""
    failed = [trace for trace in episode.traces if not trace.ok or not trace.assistant_messages]
    if not failed:
        return
    cause = failed[0].last_error.message if failed[0].last_error else failed[0].stop_condition
    error = GateRunnerError(
        printable(f"{len(failed)} of {len(episode.traces)} rollouts failed, so the group is not scored: {cause}")
    )
    # Verifiers would average a trace that has neither a reward nor an error as 0.
    for trace in episode.traces:
        if trace.ok:
            trace.record_error(error)
    raise error
