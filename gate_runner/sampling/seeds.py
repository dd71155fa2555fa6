"""A server gives one reply to one seed, so a fixed seed would make a group copies of one answer."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32


def rollout_name(task_id: str, number: int) -> str:
    """Return the name of rollout `number`, from 0, of the task `task_id`.

    It is the same in `sample`, `vf-eval` and Inspect, so that one seed asks a server for the same group in each.
    """
    return f"{task_id}:{number}"


def with_own_seed(sampling: Mapping[str, Any], rollout: str) -> dict[str, Any]:
    """Return a copy of the settings `sampling`, in which any seed gives way to one derived from it and the name
    `rollout`.
    """
    own = dict(sampling)
    if own.get("seed") not in (None, -1):  # To llama.cpp and vLLM, -1 means no seed.
        own["seed"] = crc32(f"{own['seed']}:{rollout}".encode()) >> 1  # Some servers take only a signed 32-bit one.
    if own.get("extra_body"):
        own["extra_body"] = with_own_seed(own["extra_body"], rollout)
    return own


def with_next_seed(sampling: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the settings `sampling` for asking again: any seed gives way to another, derived from it."""
    return with_own_seed(sampling, "again")
