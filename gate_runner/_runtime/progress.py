"""Progress bars appear on standard error, only on a terminal, and only once a job has shown itself to be slow."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(action: str, unit: str, total: int | None = None, items: Iterable[Any] | None = None) -> "tqdm[Any]":
    """Return a bar to update by hand or, with `items`, one that yields them and counts each."""
    return tqdm(items, desc=action, unit=f" {unit}", total=total, disable=None, delay=0.5, leave=False)
