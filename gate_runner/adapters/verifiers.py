"""Prime Verifiers, on its `verifiers.v1` interface. One episode is one group."""

from gate_runner.errors import require_extra

require_extra("verifiers", "verifiers")

import asyncio
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import verifiers.v1 as vf
from openai import AsyncOpenAI
from pydantic import Field, create_model
from verifiers.v1.clients import ModelContext
from verifiers.v1.runtimes import ProgramResult, Runtime, RuntimeConfig, SubprocessConfig

from gate_runner.adapters.contract import headline_first, score_groups
from gate_runner.benchmark import GateRunnerBenchmark, arena_of
from gate_runner.records.groups import MOST_COMPLETIONS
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
            await client.chat.completions.create(
                model=ctx.model, messages=[*messages, {"role": "user", "content": prompt}]
            )
        return ProgramResult(exit_code=0, stdout="", stderr="")


class GateRunnerAgentConfig(vf.AgentConfig):
    # Defaults of the class, so that setting any one field of the agent does not bring back the remote sandbox.
    runtime: RuntimeConfig = SubprocessConfig()
    max_turns: int | None = 1


class GateRunnerEnvConfig(vf.EnvConfig):
    agent: GateRunnerAgentConfig = GateRunnerAgentConfig()
    n: int = Field(default=8, ge=1, le=MOST_COMPLETIONS)
    """Rollouts in a group."""
    max_concurrent_agents: int | None = Field(default=8, ge=1)


class GateRunnerEnv(vf.Env[GateRunnerEnvConfig]):
    taskset: GateRunnerTaskset

    async def run(self, task: GateRunnerTask, agents: vf.Agents) -> None:
        async with asyncio.TaskGroup() as rollouts:
            for _ in range(self.config.n):
                rollouts.create_task(agents.agent.run(task))

    async def finalize(self, task: GateRunnerTask, episode: vf.Episode) -> None:
        # Not `last_reply`, which strips the text. A failed rollout has no message, and is an invalid trial.
        completions = [trace.assistant_messages for trace in episode.traces]
        group = (task.data.info, completions)
        results = await asyncio.to_thread(lambda: score_groups(arena_of(self.taskset.benchmark), [group]))
        for trace, result in zip(episode.traces, results, strict=True):
            trace.record_reward("gate_runner", result.reward)
            trace.record_metrics(headline_first(result))
            trace.info["gate_runner"] = {"error": result.error, "binding_gate": result.binding_gate}
