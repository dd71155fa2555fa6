"""Progress bars appear on standard error, only on a terminal, and only once a job has shown itself to be slow."""

from typing import Any

from tqdm import tqdm


def progress(action: str, unit: str, total: int | None = None) -> "tqdm[Any]":
    return tqdm(desc=action, unit=f" {unit}", total=total, disable=None, delay=0.5, leave=False)
