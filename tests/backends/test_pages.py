"""Clearing memory zeroes exactly the array, whatever kind of memory it lies in."""

import mmap

import numpy as np
import pytest

from lazyjit.backends import pages


@pytest.mark.parametrize("access", [mmap.ACCESS_COPY, mmap.ACCESS_WRITE])
@pytest.mark.parametrize(
    ("start", "size"), [(0, 0), (5, 100), (4000, 200), (9, 70_000), (0, 2**16)]
)
def test_an_array_is_zeroed_and_its_neighbours_are_not(monkeypatch, access, start, size):
    monkeypatch.setattr(pages, "_NEVER_REUSED", 0)
    memory = np.frombuffer(mmap.mmap(-1, 2**17, access=access), np.uint8)
    memory[:] = 7
    want = memory.copy()
    want[start : start + size] = 0
    pages.clear(memory[start : start + size])
    np.testing.assert_array_equal(memory, want)
