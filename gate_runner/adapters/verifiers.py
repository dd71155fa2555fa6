"""This module adapts Prime Verifiers' `verifiers.v1` interface. What it calls an episode is one group of rollouts.

It runs on Verifiers 0.4, and on the earlier commit that prime-rl pins.
"""

from gate_runner.errors import GateRunnerError, printable, require_extra

require_extra("verifiers", "verifiers")

import asyncio
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import verifiers.v1 as vf
from openai import AsyncOpenAI
from pydantic import Field, create_model
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs import retries as retry_configs
from verifiers.v1.configs.retries import RetryConfig
from verifiers.v1.errors import HarnessError
from verifiers.v1.runtimes import ProgramResult, Runtime, RuntimeConfig, SubprocessConfig

from gate_runner.adapters.common import answer_in, budget_used, headline_first, score_groups
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.sampling.failures import DEFAULT_RETRIES, ParserError, RefusalError, failure_in, retrying
from gate_runner.sampling.reading import answer_test, serving_fault
from gate_runner.sampling.seeds import rollout_name, with_next_seed, with_own_seed
from gate_runner.sampling.tool_calls import kept_message, sendable_message, tool_messages
from gate_runner.sampling.unparsed_calls import AnswerTest
from gate_runner.scoring.records import MAX_COMPLETIONS
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS
from gate_runner.scoring.rules import rules_in
from gate_runner.settings import DECLARATIONS, Settings
from gate_runner.tools.session import Session, max_turns

# The benchmark's settings, as a config writes them. There a path is text.
_SETTINGS: dict[str, Any] = {
    name: (str | None if setting.written_as == Path | None else setting.written_as, setting.default)
    for name, setting in DECLARATIONS.items()
}
_SettingsConfig: Any = create_model("SettingsConfig", __base__=vf.TasksetConfig, **_SETTINGS)
# In a trace's info while its last reply is one that the server spoilt.
_FAULT = "gate_runner_fault"


class LastingFaultError(HarnessError):
    """The rollout is not run again. Verifiers records its own kinds of error under the name of their class."""


def _retry_policy() -> Any:
    """A failed rollout is run again, unless its fault lasts or the server has refused the request itself."""
    lasting = LastingFaultError.__name__
    if not hasattr(retry_configs, "RetryRule"):  # prime-rl's Verifiers tells errors apart only by their class.
        return RetryConfig(max_retries=3, exclude=[lasting])
    rules = [
        retry_configs.RetryRule(status_code=[400, 401, 402, 403, 404, 413, 422], max_retries=0),
        retry_configs.RetryRule(type=lasting, max_retries=0),
    ]
    return RetryConfig(max_retries=3, rules=rules)


class GateRunnerTasksetConfig(_SettingsConfig):
    split: Literal["train", "eval"] = "eval"
    train_examples: int = 64
    eval_examples: int = 24


class GateRunnerData(vf.TaskData):
    id: str | None = None  # prime-rl's Verifiers lacks it.
    info: dict[str, Any]


class GateRunnerTask(vf.Task[GateRunnerData]):
    """A task has no reward of its own: a rollout can be scored only with the rest of its group."""


class GateRunnerTaskset(vf.Taskset[GateRunnerTask, GateRunnerTasksetConfig]):
    @cached_property
    def benchmark(self) -> GateRunnerBenchmark:
        """Return the benchmark that the config describes."""
        return GateRunnerBenchmark(**self.config.model_dump(include=set(DECLARATIONS)))

    def load(self) -> Iterator[GateRunnerTask]:
        """Yield the tasks of the config's split."""
        config = self.config
        examples = config.train_examples if config.split == "train" else config.eval_examples
        for task in environment_of(self.benchmark).tasks(config.split, examples):
            yield GateRunnerTask(GateRunnerData(id=task.task_id, prompt=task.question, info=task.info), config.task)


class GateRunnerHarness(vf.Harness[vf.HarnessConfig]):
    """The harness holds a chat in this process: the model runs no code, so it needs no sandbox."""

    APPENDS_SYSTEM_PROMPT = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False
    # Set for a task with tools. It is called at each launch, so a rollout that is run again has a whole budget.
    open_episode: Callable[[], Session] | None = None
    is_answer: AnswerTest | None = None
    # The policy is being trained, so its text is scored as it stands: a retry would let it shed a bad reward.
    is_training = False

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
        """Play the task `data` against the model at `endpoint`, which fills `trace`, and return a clean exit."""
        system, prompt = self.resolve_text_prompt(data)
        messages: list[Any] = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": prompt})
        async with AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
            chat = _RolloutChat(client, ctx, trace, self)
            if self.open_episode is None:
                await chat.next_choice(messages)
            else:
                await _research(chat, messages, await asyncio.to_thread(self.open_episode), trace)
        return ProgramResult(exit_code=0, stdout="", stderr="")


@dataclass(frozen=True)
class _RolloutChat:
    client: AsyncOpenAI
    ctx: ModelContext
    trace: vf.Trace
    harness: GateRunnerHarness

    async def next_choice(self, messages: list[Any], **fields: Any) -> dict[str, Any]:
        """An episode's turn is asked again in place, as a new rollout would bring a new budget.

        A question with no tools has one turn, so there Verifiers runs the rollout again.
        """
        try:
            return await retrying(DEFAULT_RETRIES if fields else 0, ParserError)(self._attempt, messages, fields)
        except (ParserError, RefusalError) as fault:
            is_lasting = fields or isinstance(fault, RefusalError)
            raise (LastingFaultError if is_lasting else GateRunnerError)(fault.with_remedy) from None

    async def _attempt(self, messages: list[Any], fields: dict[str, Any]) -> dict[str, Any]:
        response = await self.client.chat.completions.create(model=self.ctx.model, messages=messages, **fields)
        body: Any = response.to_dict()
        if failure := failure_in(body):
            raise GateRunnerError(printable(failure))
        self.trace.info.pop(_FAULT, None)
        sampling = self.ctx.sampling.model_dump()
        if not self.harness.is_training and (
            fault := serving_fault(body, messages, sampling | fields, self.harness.is_answer)
        ):
            self.trace.info[_FAULT] = fault.with_remedy
            if "seed" in sampling:
                # These settings override whatever is sent, and are this rollout's own.
                self.ctx.sampling.seed = with_next_seed(sampling)["seed"]
            raise fault
        return dict(body["choices"][0])


async def _research(chat: _RolloutChat, messages: list[Any], episode: Session, trace: vf.Trace) -> None:
    """Verifiers builds the trace from the requests, so the tools, the calls and the replies all reach it."""
    trace.record_metrics(budget_used(episode))
    for turn in range(max_turns(episode)):
        choice = await chat.next_choice(messages, tools=episode.tools)
        message = kept_message(choice["message"], turn)
        if "tool_calls" not in message or choice.get("finish_reason") in CUT_OFF_FINISH_REASONS:
            return
        replies = await asyncio.to_thread(tool_messages, episode, message)
        trace.record_metrics(budget_used(episode))
        # Only a malformed call is changed here. To Verifiers a changed message starts a new branch of the trace.
        messages += [sendable_message(message), *replies]


class GateRunnerAgentConfig(vf.AgentConfig):
    # Defaults of the class, so that setting any one field of the agent does not bring back the remote sandbox.
    runtime: RuntimeConfig = SubprocessConfig()
    max_turns: int | None = 1
    retries: RetryConfig = _retry_policy()


class GateRunnerEnvConfig(vf.EnvConfig):
    agent: GateRunnerAgentConfig = GateRunnerAgentConfig()
    n: int = Field(default=8, ge=1, le=MAX_COMPLETIONS)
    """Rollouts in a group."""
    max_concurrent_agents: int | None = Field(default=8, ge=1)


class GateRunnerEnv(vf.Env[GateRunnerEnvConfig]):
    taskset: GateRunnerTaskset

    def __init__(self, config: GateRunnerEnvConfig) -> None:
        settings = Settings(**config.taskset.model_dump(include={"dataset", "data_path", "rules"}))
        self._has_tools = rules_in(settings).budget is not None
        if self._has_tools and config.agent.max_turns == 1:
            # The default would end an episode at its first call. The budget bounds the turns instead.
            config = config.model_copy(update={"agent": config.agent.model_copy(update={"max_turns": None})})
        super().__init__(config)

    async def run(self, task: GateRunnerTask, agents: vf.Agents) -> None:
        """Play the whole group of `task` with the agent in `agents`."""
        agent = self._equipped(agents.agent, task)
        async with asyncio.TaskGroup() as rollouts:
            for number in range(self.config.n):
                rollouts.create_task(_seeded(agent, rollout_name(str(task.data.id), number)).run(task))

    def _equipped(self, agent: vf.Agent, task: GateRunnerTask) -> vf.Agent:
        if not isinstance(agent.harness, GateRunnerHarness):
            if self._has_tools:
                raise GateRunnerError("only Gate Runner's own harness offers the tools: leave env.agent.harness unset")
            return agent
        equipped = copy(agent)
        harness = equipped.harness = copy(agent.harness)
        harness.is_training = agent.ctx.client.type == "train" or self.taskset.config.split == "train"
        if self._has_tools:
            environment = environment_of(self.taskset.benchmark)
            harness.open_episode = partial(environment.episode, task.data.info["as_of_index"])
            harness.is_answer = answer_test(environment)
        return equipped

    async def finalize(self, task: GateRunnerTask, episode: vf.Episode) -> None:
        """Score the traces of `episode`, the group of `task`, and record each one's reward and metrics on it."""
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


def _seeded(agent: vf.Agent, rollout: str) -> vf.Agent:
    """Return the agent for one rollout. The run's sampling settings override whatever a harness sends."""
    sampling = with_own_seed(agent.ctx.sampling.model_dump(), rollout)
    seeded = copy(agent)
    seeded.ctx = replace(agent.ctx, sampling=type(agent.ctx.sampling)(**sampling))
    return seeded


def _require_whole(episode: vf.Episode) -> None:
    """Fail the episode if a rollout has no answer from the model: the rest cannot be scored without it."""
    failed = [
        trace
        for trace in episode.traces
        # prime-rl's Verifiers takes a full context for a clean end.
        if not trace.ok
        or not trace.assistant_messages
        or _FAULT in trace.info
        or trace.stop_condition == "context_length"
    ]
    if not failed:
        return
    first = failed[0]
    cause = first.info.get(_FAULT) or (first.last_error.message if first.last_error else first.stop_condition)
    error = GateRunnerError(
        printable(f"{len(failed)} of {len(episode.traces)} rollouts failed, so the group is not scored: {cause}")
    )
    # Verifiers would average a trace that has neither a reward nor an error as 0.
    for trace in episode.traces:
        if trace.ok:
            trace.record_error(error)
    raise error
