"""Rebuilding the benchmark behind a file of tasks, where their rules have tools to run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.markets.catalog import USER_DATASET
from gate_runner.records.groups import Record
from gate_runner.records.identity import Identity, first_difference, setting_in, settings_of
from gate_runner.records.writing import to_json
from gate_runner.rules.sets import RULE_SETS
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.arena import Arena


def arenas_with_tools(tasks: Mapping[str, Record], unrecorded: Settings) -> dict[str, "Arena"]:
    """For each task that is an episode, its arena. `unrecorded` has what a record cannot hold, such as a path."""
    built: dict[str, Arena] = {}
    arenas = {}
    for key, task in tasks.items():
        identity = task["info"].get("benchmark", {})
        rules = RULE_SETS.get(str(identity.get("rules")))
        if rules is None or rules.budget is None:
            continue
        try:
            if (name := to_json(identity)) not in built:
                built[name] = _rebuilt(identity, unrecorded)
            built[name].dataset.checked_cutoff(task["info"]["as_of_index"])
        except GateRunnerError as error:
            raise GateRunnerError(f"the tools of task {quoted(key)} cannot run: {error}") from None
        arenas[key] = built[name]
    return arenas


def _rebuilt(identity: Identity, unrecorded: Settings) -> "Arena":
    from gate_runner.arena import Arena

    if missing := [name for name in ("dataset", "rule_overrides") if name not in identity]:
        raise GateRunnerError(f"its benchmark has no {missing[0]}: copy the whole of the task's info")
    if identity["dataset"] == USER_DATASET and unrecorded.data_path is None:
        raise GateRunnerError("it was made from your own panel, so give --data-path and the options that went with it")
    if identity.get("has_secret") and unrecorded.secret_var is None:
        raise GateRunnerError("it was made with a secret, so give --secret-var")
    arena = Arena(settings_of(identity, unrecorded))
    if name := first_difference(identity, arena.identity):
        raise GateRunnerError(
            f"it was made with {name} {quoted(setting_in(identity, name), 200)}, and these options give "
            f"{quoted(setting_in(arena.identity, name), 200)}: give the files or the secret that made it"
        )
    return arena
