"""The command `mcp` serves a suite or a project to an agent."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gate_runner.cli.support import Interpreter, SandboxOption, open_environment, say
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.scoring.suites import SUITES


def mcp(
    suite: Annotated[str | None, typer.Option(help="A suite whose tasks have tools, such as lab-v1.")] = None,
    folder: Annotated[Path | None, typer.Option("--project", help="In place of a suite: a project's folder.")] = None,
    model: Annotated[str | None, typer.Option(help="The agent's name, in results or in a project's ledger.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="For a suite: a .jsonl file, for `score`. Give the same one again to resume.")
    ] = None,
    secret_var: str | None = None,
    examples: Annotated[int | None, typer.Option(help="How many tasks. Fewer than all make the run partial.")] = None,
    trials: Annotated[int | None, typer.Option(help="For a project: the most trials under the agent's name.")] = None,
    hides: Annotated[bool, typer.Option("--blind", help="For a project: hide dates and symbols.")] = False,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Serve a suite or a project to any agent, over the Model Context Protocol on the standard streams."""
    if folder is not None:
        if any(option is not None for option in (suite, output, secret_var, examples)):
            raise GateRunnerError("--suite, --output, --secret-var and --examples do not apply to a project")
        _serve_project(folder, model or "agent", trials, sandbox, python, blind=hides)
    elif suite is None or model is None or output is None:
        raise GateRunnerError("give --project, or all of --suite, --model and --output")
    elif trials is not None or hides:
        raise GateRunnerError("--trials and --blind apply to a project: a suite fixes its own")
    else:
        _serve_suite(suite, model, output, secret_var, examples)


def _serve_project(
    folder: Path, author: str, trials: int | None, sandbox: str | None, python: str | None, *, blind: bool
) -> None:
    from gate_runner.adapters.mcp import serve_project
    from gate_runner.projects.agents import AgentTools
    from gate_runner.projects.project import Project

    project = Project.open(folder, author=author, budget=trials, sandbox=sandbox, python=python)
    say(f"serving {folder}, which has {len(project.market.dates):,} open dates")
    if project.terms.sealed_path is None:
        say("note: an agent that can read files can read the sealed ones. See project init --sealed-path.")
    serve_project(AgentTools(project, blind))


def _serve_suite(suite: str, model: str, output: Path, secret_var: str | None, examples: int | None) -> None:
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
