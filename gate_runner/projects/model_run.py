"""A model on a server works in a project with an agent's tools."""

from gate_runner.projects.agents import AgentTools
from gate_runner.sampling.client import ChatModel
from gate_runner.sampling.requests import Sampling
from gate_runner.sampling.rollouts import play_episode
from gate_runner.scoring.replies import Reply

# Beside one for each trial: for lists, proposals and mistakes. A model that makes no trial must still come to an end.
_SPARE_CALLS = 20


async def run_model(model: ChatModel, sampling: Sampling, agent: AgentTools) -> Reply:
    """Let the `model` work with the `agent`'s tools until it stops, close it, and return its last message."""
    calls = max(0, (agent.project.budget or 0) - agent.trials_used) + _SPARE_CALLS
    session = AgentTools(agent.project, agent.blind, tuple(agent.offered.values()), chat_calls=calls)
    task = {"task_id": f"project-{session.trials_used}", "question": session.brief()}
    try:
        # The ledger is the record, so no journal is kept. A later run finds the earlier trials there.
        return await play_episode(model, sampling, task, 0, session)
    finally:
        await model.close()
