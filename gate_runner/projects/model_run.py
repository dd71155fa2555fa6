"""A model on any OpenAI-compatible server, at work in a project with an agent's tools."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from gate_runner.projects.agents import AgentTools
from gate_runner.research.episode import Episode
from gate_runner.sampling.client import ChatModel
from gate_runner.sampling.journal import EpisodeTurns
from gate_runner.sampling.requests import Sampling
from gate_runner.sampling.rollouts import play_episode
from gate_runner.scoring.replies import Reply

# Beside one for each trial: for lists, proposals and mistakes. A model that makes no trial must still come to an end.
_SPARE_CALLS = 20


@dataclass
class _Session:
    """As much of an `Episode` as a rollout uses."""

    agent: AgentTools
    calls_left: int
    calls_used: int = 0

    @property
    def tools(self) -> list[dict[str, Any]]:
        return [tool for tool in self.agent.tools if tool["function"]["name"] != "brief"]

    @property
    def trials_used(self) -> int:
        return self.agent.trials_used

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        if self.calls_left:
            self.calls_left -= 1
            self.calls_used += 1
        elif name != "propose":
            return json.dumps({"error": "no call is left but propose"})
        return self.agent.call(name, arguments)


class _NoJournal:
    """The ledger is the record. A later run starts a new chat, and finds the earlier trials there."""

    def append(self, line: object) -> None:
        pass


async def run_model(model: ChatModel, sampling: Sampling, agent: AgentTools) -> Reply:
    """Let the `model` work with the `agent`'s tools until it stops, and close it. Returns its last message."""
    session = _Session(agent, max(0, (agent.project.budget or 0) - agent.trials_used) + _SPARE_CALLS)
    task = {"task_id": f"project-{agent.trials_used}", "question": agent.brief()}
    try:
        return await play_episode(
            model, sampling, task, 0, cast(Episode, session), EpisodeTurns([], cast(Any, _NoJournal()), {})
        )
    finally:
        await model.close()
