"""This module keeps a few results that are costly to make, for threads that may ask for the same one at once."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """This keeps the values of the last `size` keys. Unlike with `lru_cache`, two threads never make the same one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Key, tuple[Lock, list[Value]]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        """Return the value that is kept for a `key`, or else `make` it. A failure is not kept."""
        with self._lock:
            making, made = self._entries.setdefault(key, (Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        with making:
            if not made:
                made.append(make())
            return made[0]
