import errno
import os

import numba
import pytest

from gate_runner._runtime.kernels import compiled


def doubled(value):
    return 2 * value


def was_loaded(value=21):
    """A new dispatcher knows only what is on disk, as a new process does."""
    kernel = compiled(doubled)
    assert repr(kernel(value)) == repr(2 * value)
    return bool(kernel.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: bytes(byte ^ 0x55 for byte in content),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(folder, pattern, damage):
    assert not was_loaded()
    (path,) = folder.rglob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [was_loaded(), was_loaded()] == [False, True]


def test_machine_code_with_a_flipped_bit_is_never_run(folder):
    was_loaded()
    (path,) = folder.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[len(content) // 10] ^= 1
    path.write_bytes(content)
    assert [was_loaded(), was_loaded()] == [False, True]


def test_code_for_other_types_is_never_run(folder):
    was_loaded(21)
    was_loaded(0.25)
    for_integers, for_floats = sorted(folder.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert [was_loaded(0.25), was_loaded(0.25)] == [False, True]


def test_a_cache_on_a_full_disk_is_done_without(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", full)
    assert [was_loaded(), was_loaded()] == [False, False]
