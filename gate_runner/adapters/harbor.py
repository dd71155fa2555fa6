"""This module writes a suite of `desk` as tasks for Harbor, whose agents have a shell of their own, and verifies them.

The agent's image holds the files and the libraries. The verifier has an image of its own, with a copy of this package.
"""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

from gate_runner import __version__
from gate_runner._runtime.files import replacing
from gate_runner.adapters.common import headline_first, score_groups
from gate_runner.desk.brief import answer_section
from gate_runner.desk.episode import DeskRunner
from gate_runner.desk.sandboxing import HIDDEN_SECONDS, LIBRARIES, SANDBOX_VARIABLE, require_sandbox
from gate_runner.errors import GateRunnerError
from gate_runner.sampling.agent_run import MAX_ANSWER_CHARACTERS
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.rebuilding import rebuilt_environment
from gate_runner.scoring.records import Task
from gate_runner.settings import Settings

_ANSWER = "/app/answer.json"
_AGENT_SECONDS = 3_600
_SHELL = (
    f"## Tools\nWork in /app, where data/ is. Python has {', '.join(LIBRARIES.values())}, and there is no network. "
    "Try your program on the files before you hand it in. The best of many ideas looks better than it is."
)
_CONFIG = """schema_version = "1.4"
artifacts = ["{answer}"]

[task]
name = "gate-runner/{name}"
version = "{version}"
description = "Research a market from vendors' raw files, and hand in a trading program with an honest claim."

[agent]
timeout_sec = {agent_seconds}

[environment]
network_mode = "no-network"

[verifier]
environment_mode = "separate"
timeout_sec = {verifier_seconds}
user = "root"

[verifier.env]
{secret}
[verifier.environment]
network_mode = "no-network"
memory_mb = 4096
"""
_IMAGE = f"""FROM python:{sys.version_info.major}.{sys.version_info.minor}-slim
COPY requirements.txt /requirements.txt
RUN pip install --no-cache-dir -r /requirements.txt
"""
_AGENT_IMAGE = _IMAGE + "COPY data /app/data\nWORKDIR /app\n"
_VERIFIER_IMAGE = (
    _IMAGE + "COPY . /tests\nRUN chmod -R go-rwx /tests\n"
    'ENV SHARED_FOLDERS="/tmp /var/tmp /dev/shm /run/lock /logs/verifier /logs/artifacts /logs/agent"\n'
)
_SOLVE = f"""#!/bin/bash
set -eu
cp "$(dirname "$0")/answer.json" "${{ANSWER_PATH:-{_ANSWER}}}"
"""
_TEST = f"""#!/bin/bash
set -eu
# On a kernel with no Landlock, the sandbox's user must find no folder that it can write to.
for folder in ${{SHARED_FOLDERS:-}}; do if [ -d "$folder" ]; then chmod o-w "$folder"; fi; done
cd "$(dirname "$0")"
{SANDBOX_VARIABLE}="${{{SANDBOX_VARIABLE}:-user}}" python -m gate_runner.adapters.harbor task.json \\
  "${{ANSWER_PATH:-{_ANSWER}}}" "${{REWARD_PATH:-/logs/verifier/reward.json}}"
"""


def write_task(environment: Environment, task: Task, folder: Path, secret_var: str | None) -> None:
    """Write one `task` into a new `folder`. Its verifier gets any secret from the host's variable `secret_var`."""
    runner = environment.runner
    assert isinstance(runner, DeskRunner)
    instruction = task.question.replace(runner.tools_section(), _SHELL)
    ours = [line for line in metadata.requires("gate-runner") or () if "extra ==" not in line]
    pins = [f"{name}=={metadata.version(name)}" for name in (*LIBRARIES.values(), "pyarrow")]
    config = _CONFIG.format(
        answer=_ANSWER,
        name=folder.name,
        version=__version__,
        agent_seconds=_AGENT_SECONDS,
        verifier_seconds=20 * HIDDEN_SECONDS,
        secret=f"{json.dumps(secret_var)} = {json.dumps(f'${{{secret_var}}}')}\n" if secret_var else "",
    )
    texts = {
        "instruction.md": instruction.replace(answer_section(), answer_section(f"Write the file {_ANSWER}, with")),
        "task.toml": config,
        "environment/Dockerfile": _AGENT_IMAGE,
        "environment/requirements.txt": "\n".join(pins),
        "solution/solve.sh": _SOLVE,
        "solution/answer.json": json.dumps(runner.engine.oracle(task.as_of_index)),
        "tests/Dockerfile": _VERIFIER_IMAGE,
        "tests/requirements.txt": "\n".join([*pins, *ours]),
        "tests/test.sh": _TEST,
        "tests/task.json": json.dumps({"info": task.info, "secret_var": secret_var}),
    }
    runner.write_files(task.as_of_index, folder / "environment" / "data")
    package = Path(__file__).parents[1]
    shutil.copytree(package, folder / "tests" / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.rstrip("\n") + "\n", encoding="utf-8", newline="\n")
        if name.endswith(".sh"):
            (folder / name).chmod(0o755)


def verify(task: Path, answer: Path, reward: Path) -> None:
    """Score the `answer` to a `task`, and write the `reward`. If the sandbox fails, no reward is written."""
    reward.unlink(missing_ok=True)
    stored = json.loads(task.read_bytes())
    environment = rebuilt_environment(stored["info"]["benchmark"], Settings(secret_var=stored["secret_var"]))
    require_sandbox()
    text = None
    if answer.is_file() and not answer.is_symlink():
        with answer.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_ANSWER_CHARACTERS)
    (result,) = score_groups(environment, [(stored["info"], [text])])
    print(result.error or "The answer is valid.")
    with replacing(reward) as draft:
        draft.write_text(json.dumps({"reward": result.reward} | headline_first(result)), encoding="utf-8")


if __name__ == "__main__":
    try:
        verify(*map(Path, sys.argv[1:]))
    except GateRunnerError as error:
        sys.exit(f"error: {error}")
