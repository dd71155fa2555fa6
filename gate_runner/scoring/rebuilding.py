"""This module rebuilds the environment that made a record, and scores records of several markets under one reward."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import (
    FORMAT_VERSION,
    SETTINGS,
    Identity,
    first_difference,
    readable_identity,
    require_same_settings,
    setting_in,
    settings_of,
)
from gate_runner.scoring.record_files import to_json
from gate_runner.scoring.records import Record, info_field
from gate_runner.scoring.rules import RULE_SETS
from gate_runner.settings import PANEL_SETTINGS, Settings

MAX_REBUILT_ENVIRONMENTS = 16
# What a run's reward means. Every other setting says only which market a task is in, and may vary by row.
_OF_THE_REWARD = ("rules", "rule_overrides", "answer_format")
_OF_THE_MARKET = tuple(name for name in SETTINGS if name not in _OF_THE_REWARD)


def identity_in(info: object) -> Identity | None:
    """Return the identity in a task's `info`, which is a mapping or JSON text, or None if it has none."""
    made_with = info_field({"info": info}, "benchmark")
    return None if made_with is None else readable_identity(made_with)


def rebuilt_environment(identity: Identity, given: Settings) -> Environment:
    """Return the environment that made a record with this `identity`.

    `given` has what no record holds: a panel with its options, and a secret. Each is used only if the record had one.
    """
    identity = readable_identity(identity)
    if missing := [name for name in ("dataset", "rules", "rule_overrides") if name not in identity]:
        raise GateRunnerError(f"its benchmark has no {missing[0]}: copy the whole of the task's info")
    if identity["dataset"] != USER_DATASET:
        given = replace(given, **{name: getattr(Settings, name) for name in PANEL_SETTINGS})
    elif given.data_path is None:
        raise GateRunnerError(
            "it was made from your own panel: give its data_path (--data-path), and the options that went with it"
        )
    if not identity.get("has_secret"):
        given = replace(given, secret_var=None)
    elif given.secret_var is None:
        raise GateRunnerError("it was made with a secret: give its secret_var (--secret-var)")
    environment = Environment(settings_of(identity, given))
    if name := first_difference(identity, environment.identity):
        raise GateRunnerError(
            f"it was made with {name} {quoted(setting_in(identity, name), 200)}, and these options give "
            f"{quoted(setting_in(environment.identity, name), 200)}: give the settings, files or secret that made it"
        )
    return environment


def recent_environment(identity: Identity, given: Settings) -> Environment:
    """Return the `rebuilt_environment`, and keep the last few, for scoring row after row."""
    if isinstance(given.columns, Mapping):  # Which cannot be part of a key.
        given = replace(given, columns=",".join(f"{role}={column}" for role, column in given.columns.items()))
    return _recent_environment(json.dumps({name: setting_in(identity, name) for name in SETTINGS}), given)


@lru_cache(maxsize=MAX_REBUILT_ENVIRONMENTS)
def _recent_environment(identity_text: str, given: Settings) -> Environment:
    return rebuilt_environment(json.loads(identity_text) | {"format_version": FORMAT_VERSION, "blind": False}, given)


def environments_with_tools(tasks: Mapping[str, Record], unrecorded: Settings) -> dict[str, Environment]:
    """Return the environment of each of the `tasks` that is an episode. `unrecorded` has what no record holds."""
    built: dict[str, Environment] = {}
    environments = {}
    for key, task in tasks.items():
        identity = task["info"].get("benchmark", {})
        rules = RULE_SETS.get(str(identity.get("rules")))
        if rules is None or rules.budget is None:
            continue
        try:
            if (name := to_json(identity)) not in built:
                built[name] = rebuilt_environment(identity, unrecorded)
            built[name].dataset.checked_cutoff(task["info"]["as_of_index"])
        except GateRunnerError as error:
            raise GateRunnerError(f"the tools of task {quoted(key)} cannot run: {error}") from None
        environments[key] = built[name]
    return environments


class Mixture:
    """These environments share the first one's rules and answer format. One that a task describes need not be given."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self._environments = environments
        self._of_the_reward = {name: setting_in(environments[0].identity, name) for name in _OF_THE_REWARD}
        for environment in environments:
            if name := first_difference(environment.identity, self._of_the_reward, _OF_THE_REWARD):
                raise GateRunnerError(f"the benchmarks differ in {name}, which all that share a reward must agree on")

    def environment_for(self, info: object) -> Environment:
        """Return the environment that scores the task with this `info`."""
        made_with = identity_in(info)
        if made_with is None:
            return self._environments[0]
        scored_with = {**made_with, **self._of_the_reward}
        require_same_settings(made_with, scored_with)
        for environment in self._environments:
            if not first_difference(made_with, environment.identity, _OF_THE_MARKET):
                return environment
        if made_with.get("dataset") == USER_DATASET or made_with.get("has_secret"):
            raise GateRunnerError(
                "the task was made with your own panel or a secret, which its info does not hold: "
                "give its benchmark to the reward too, in other_benchmarks"
            )
        return recent_environment(scored_with, Settings())
