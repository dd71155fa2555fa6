"""A server gives one reply to one seed, so a fixed seed would make a group copies of one answer."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32


def rollout_name(task_id: str, number: int) -> str:
    """So that one seed asks a server for the same group in `sample`, `vf-eval` and Inspect. `number` counts from 0."""
    return f"{task_id}:{number}"


def with_own_seed(sampling: Mapping[str, Any], rollout: str) -> dict[str, Any]:
    """A platform's sampling settings, in which a seed gives way to one derived from it and the rollout's name."""
    own = dict(sampling)
    if own.get("seed") not in (None, -1):  # To llama.cpp and vLLM, -1 means no seed.
        own["seed"] = crc32(f"{own['seed']}:{rollout}".encode()) >> 1  # Some servers take only a signed 32-bit one.
    if own.get("extra_body"):
        own["extra_body"] = with_own_seed(own["extra_body"], rollout)
    return own
