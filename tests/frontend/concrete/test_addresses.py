"""One file or shared block, mapped twice, is one memory."""

import ctypes
import mmap
import sys
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lazyjit
from lazyjit.frontend.concrete import addresses
from lazyjit.frontend.concrete.addresses import overlap, span
from lazyjit.tracing.dispatch import CALLS_BEFORE_ENTRY

N = 3 * mmap.ALLOCATIONGRANULARITY
RAMP = np.arange(float(N))


def flip(source, target):
    flipped = source[::-1].copy()
    target[:] = flipped


def write_then_read(source, target):
    before = source.sum()
    target += 1
    return before, source.sum()


@pytest.fixture
def path(tmp_path):
    RAMP.tofile(tmp_path / "ramp")
    return tmp_path / "ramp"


def raw(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


OPENERS = {
    "memmap": lambda path: np.memmap(path, float, "r+"),
    "plain view": lambda path: np.asarray(np.memmap(path, float, "r+"))[:],
    "buffer": lambda path: np.frombuffer(raw(path)),
    "strided": lambda path: as_strided(np.ndarray(N, float, raw(path))),
    "ctypes": lambda path: np.ctypeslib.as_array((ctypes.c_double * N).from_buffer(raw(path))),
}


@pytest.fixture(params=["listed", "unlisted"])
def _system(request, monkeypatch, tmp_path):
    if request.param == "unlisted":
        monkeypatch.setattr(addresses, "_MAPS", str(tmp_path / "absent"))


@pytest.mark.usefixtures("_system")
@pytest.mark.parametrize("opener", OPENERS)
def test_a_file_that_is_open_twice_is_read_and_written_in_order(path, opener):
    source, target = OPENERS["memmap"](path), OPENERS[opener](path)
    lazyjit.trace(flip)(source, target)
    np.testing.assert_array_equal(np.fromfile(path), RAMP[::-1])
    assert lazyjit.trace(write_then_read)(source, target) == (RAMP.sum(), RAMP.sum() + N)


@pytest.mark.parametrize("calls", [3, CALLS_BEFORE_ENTRY + 3])
@pytest.mark.parametrize("opener", OPENERS)
def test_a_replay_for_two_files_does_not_run_on_one(path, opener, calls):
    other = path.with_name("other")
    RAMP.tofile(other)
    traced, open_ = lazyjit.trace(flip), OPENERS[opener]
    source, target = open_(path), open_(other)
    for _ in range(calls):
        traced(source, target)
    if addresses.located(source, (0, 1)) != addresses._EVERY_FILE:
        assert traced.cache_info().misses == 1
    traced(source, open_(path))
    np.testing.assert_array_equal(np.fromfile(path), RAMP[::-1])


def test_a_replay_for_private_arrays_does_not_run_on_one_shared_block():
    traced = lazyjit.trace(flip)
    for _ in range(3):
        traced(RAMP.copy(), np.empty(N))
    block = SharedMemory(create=True, size=RAMP.nbytes)
    twin = SharedMemory(block.name)
    try:
        source, target = (np.ndarray(N, float, each.buf) for each in (block, twin))
        source[:] = RAMP
        traced(source, target)
        np.testing.assert_array_equal(source.copy(), RAMP[::-1])
    finally:
        block.unlink()


@pytest.mark.usefixtures("_system")
def test_parts_of_a_file_overlap_only_where_their_bytes_do(path):
    if addresses._MAPS.startswith("/proc") and sys.platform != "linux":
        pytest.skip("needs Linux: /proc")
    whole = np.memmap(path, float, "r")
    tail = np.memmap(path, float, "r", offset=8 * (N - 5))
    assert span(tail) == span(whole[-5:])
    assert not overlap(span(tail), span(whole[:-5]))
