"""Numba's cache of compiled code, made so that any fault in it costs only the time to compile again."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize, sigutils


class _CheckedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code would still load, and then crash or give wrong numbers."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            raise ValueError("the cached code is damaged")
        return super().rebuild(target_context, pickle.loads(content))


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CheckedCode

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Unpickling damaged bytes can raise anything.
        with suppress(Exception):
            compiled = super().load_overload(signature, target_context)
            if compiled is None or compiled.signature.args == tuple(sigutils.normalize_signature(signature)[0]):
                return compiled
        # Saving reads the index first, so a damaged one must go.
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def enable_caching(kernel: Any, function: Callable[..., Any]) -> None:
    # Where neither the package nor the user's cache folder is writable, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        # This is all that Numba's `enable_caching` does, but it offers no choice of class.
        kernel._cache = _ForgivingCache(function)
