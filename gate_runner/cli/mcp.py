"""`mcp`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gate_runner.cli.support import open_environment, say
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.scoring.suites import SUITES


def mcp(
    suite: Annotated[str, typer.Option(help="A suite whose tasks have tools, such as lab-v1.")],
    model: Annotated[str, typer.Option(help="The agent's name in results.")],
    output: Annotated[Path, typer.Option(help="A .jsonl file, for `score`. Start again with the same one to resume.")],
    secret_var: str | None = None,
    examples: Annotated[int | None, typer.Option(help="How many tasks. Fewer than all make the run partial.")] = None,
) -> None:
    """Serve a suite to any agent, over the Model Context Protocol on the standard streams."""
    from gate_runner.adapters.mcp import serve
    from gate_runner.sampling.agent_run import open_agent_run

    frozen = SUITES[require_choice("--suite", suite, SUITES)]
    count = frozen.tasks if examples is None else require_integer("--examples", examples, 1, frozen.tasks)
    environment = open_environment(replace(frozen.settings, secret_var=secret_var))
    if not environment.tools:
        raise GateRunnerError(f"the tasks of {suite} have no tools: use gate-runner run, or a suite such as lab-v1")
    with open_agent_run(environment, suite, count, model, output) as agent_run:
        if secret_var is None:
            say("note: an agent that can run code can rebuild these public markets. --secret-var makes private ones.")
        say(f"serving {suite}: {agent_run.tasks_left:,} of {count:,} tasks are left")
        serve(agent_run)
