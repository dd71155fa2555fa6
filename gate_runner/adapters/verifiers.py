"""Prime Verifiers, on its `verifiers.v1` interface. One episode is one group."""

from gate_runner.errors import GateRunnerError, printable, require_extra

require_extra("verifiers", "verifiers")

import asyncio
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import verifiers.v1 as vf
from openai import AsyncOpenAI
from pydantic import Field, create_model
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.retries import RetryConfig, RetryRule
from verifiers.v1.runtimes import ProgramResult, Runtime, RuntimeConfig, SubprocessConfig

from gate_runner.adapters.contract import headline_first, score_groups
from gate_runner.adapters.seeds import with_own_seed
from gate_runner.benchmark import GateRunnerBenchmark, arena_of
from gate_runner.records.groups import MOST_COMPLETIONS
from gate_runner.sampling.failures import failure_in
from gate_runner.settings import DECLARATIONS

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
        for task in arena_of(self.benchmark).tasks(config.split, examples):
            yield GateRunnerTask(GateRunnerData(id=task.task_id, prompt=task.question, info=task.info), config.task)


class GateRunnerHarness(vf.Harness[vf.HarnessConfig]):
    """One chat call, made in this process: the model runs no code, so it needs no sandbox."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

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
        async with AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
            reply = await client.chat.completions.create(
                model=ctx.model, messages=[*messages, {"role": "user", "content": prompt}]
            )
        if failure := failure_in(reply.to_dict()):
            raise GateRunnerError(printable(failure))
        return ProgramResult(exit_code=0, stdout="", stderr="")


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
    n: int = Field(default=8, ge=1, le=MOST_COMPLETIONS)
    """Rollouts in a group."""
    max_concurrent_agents: int | None = Field(default=8, ge=1)


class GateRunnerEnv(vf.Env[GateRunnerEnvConfig]):
    taskset: GateRunnerTaskset

    async def run(self, task: GateRunnerTask, agents: vf.Agents) -> None:
        async with asyncio.TaskGroup() as rollouts:
            for number in range(self.config.n):
                rollouts.create_task(_seeded(agents.agent, f"{task.data.id}/{number}").run(task))

    async def finalize(self, task: GateRunnerTask, episode: vf.Episode) -> None:
        _require_whole(episode)
        # Not `last_reply`, which strips the text.
        completions = [trace.assistant_messages for trace in episode.traces]
        group = (task.data.info, completions)
        results = await asyncio.to_thread(lambda: score_groups(arena_of(self.taskset.benchmark), [group]))
        for trace, result in zip(episode.traces, results, strict=True):
            trace.record_reward("gate_runner", result.reward)
            trace.record_metrics(headline_first(result))
            trace.info["gate_runner"] = {"error": result.error, "binding_gate": result.binding_gate}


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
