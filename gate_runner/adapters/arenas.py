"""Finding the arena that made a task, where one training run mixes several datasets or difficulties."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.markets.catalog import USER_DATASET
from gate_runner.records.groups import info_field
from gate_runner.records.identity import (
    SETTINGS,
    Identity,
    first_difference,
    readable_identity,
    require_same_settings,
    setting_in,
    settings_of,
)
from gate_runner.settings import Settings

MOST_REBUILT_ARENAS = 16
# What a run's reward means. Every other setting says only which market a task is in, and may vary by row.
_OF_THE_REWARD = ("rules", "rule_overrides", "answer_format")
_OF_THE_MARKET = tuple(name for name in SETTINGS if name not in _OF_THE_REWARD)


class Mixture:
    """Arenas under the first one's rules and answer format. Those that a task fully describes need not be given."""

    def __init__(self, arenas: Sequence[Arena]) -> None:
        self._arenas = arenas
        self._of_the_reward = {name: setting_in(arenas[0].identity, name) for name in _OF_THE_REWARD}
        for arena in arenas:
            if name := first_difference(arena.identity, self._of_the_reward, _OF_THE_REWARD):
                raise GateRunnerError(f"the benchmarks differ in {name}, which all that share a reward must agree on")

    def arena_for(self, info: object) -> Arena:
        made_with = identity_in(info)
        if made_with is None:
            return self._arenas[0]
        scored_with = {**made_with, **self._of_the_reward}
        require_same_settings(made_with, scored_with)
        for arena in self._arenas:
            if not first_difference(made_with, arena.identity, _OF_THE_MARKET):
                return arena
        if made_with.get("dataset") == USER_DATASET or made_with.get("has_secret"):
            raise GateRunnerError(
                "the task was made with your own panel or a secret, which its info does not hold: "
                "give its benchmark to the reward too, in other_benchmarks"
            )
        return rebuilt_arena(scored_with, Settings())


def identity_in(info: object) -> Identity | None:
    made_with = info_field({"info": info}, "benchmark")
    return None if made_with is None else readable_identity(made_with)


def rebuilt_arena(identity: Identity, given: Settings) -> Arena:
    """The arena that an identity describes. Of `given`, a panel or a secret is used only where the identity has one."""
    if identity.get("dataset") != USER_DATASET:
        given = replace(given, data_path=None, rates_path=None, date_order=None, decimal=None)
    elif given.data_path is None:
        raise GateRunnerError("the task was made with your own panel: give the reward its data_path")
    if not identity.get("has_secret"):
        given = replace(given, secret_var=None)
    elif given.secret_var is None:
        raise GateRunnerError("the task was made with a secret: give the reward its secret_var")
    return _recent_arena(json.dumps({name: setting_in(identity, name) for name in SETTINGS}), given)


@lru_cache(maxsize=MOST_REBUILT_ARENAS)
def _recent_arena(identity_text: str, given: Settings) -> Arena:
    return Arena(settings_of(json.loads(identity_text) | {"blind": False}, given))
