"""The steps of unfinished episodes, kept on disk, so that one that is interrupted goes on where it stopped."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gate_runner.records.groups import Record
from gate_runner.records.identity import SETTINGS, setting_in
from gate_runner.sampling.journal import Journal

Step = dict[str, Any]


@dataclass(frozen=True)
class Steps:
    """One episode's."""

    earlier: list[Step]
    journal: Journal
    label: Record

    def add(self, step: Step) -> None:
        self.journal.append({**self.label, "step": step})


class StepLog:
    def __init__(self, journal: Journal, stamp: Mapping[str, str], unfinished: Mapping[str, Record]) -> None:
        self._journal = journal
        self._stamp = stamp
        self._earlier: defaultdict[object, list[Step]] = defaultdict(list)
        for _, line in journal.source.whole_records():
            if line.get("task_id") in unfinished:
                self._earlier[line["episode"]].append(line["step"])

    def of(self, task: Record, rollout: int) -> Steps:
        """Steps that were taken by another model, in another way or on another market do not count."""
        info = task["info"]
        market = [info["as_of_index"], *(setting_in(info.get("benchmark", {}), name) for name in SETTINGS)]
        named = json.dumps([self._stamp, str(task["task_id"]), task["question"], market, rollout], default=str)
        episode = hashlib.sha256(named.encode()).hexdigest()[:32]
        label = {"task_id": str(task["task_id"]), "episode": episode}
        return Steps(self._earlier.pop(episode, []), self._journal, label)
