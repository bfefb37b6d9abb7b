"""The compiled runtime: what it assumes of NumPy, its pool of memory, and its guard."""

import gc
import pickle
import re
import subprocess
import sys
import weakref
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyjit
from lazyjit import backends
from lazyjit.backends.cpu import native
from lazyjit.backends.cpu.native import ABSENT, Runtime, abi, allocator, array_guard, runtime
from lazyjit.backends.interface import CompileError
from lazyjit.frontend.concrete import ndarrays
from lazyjit.frontend.concrete.addresses import overlapping_pairs, span
from tests.backends.cpu.kernels import F8, incrementer
from tests.manual import ROOT


@pytest.mark.parametrize("name", ["type", "data", "ndim", "dtype", "flags"])
def test_a_field_that_has_moved_is_noticed_at_start_up(name, monkeypatch):
    abi.check()
    offset, element = abi.FIELDS[name]
    monkeypatch.setitem(abi.FIELDS, name, (offset - 8, element))
    with pytest.raises(CompileError, match="unknown layout"):
        abi.check()


@pytest.mark.parametrize("body", [lambda x: x * 3 - 7, lambda x: np.sort(x, axis=1)])
def test_after_a_mismatch_numba_stands_in_even_if_no_kernel_is_needed(body, monkeypatch, caplog):
    monkeypatch.setitem(abi.FIELDS, "flags", abi.FIELDS["ndim"])
    monkeypatch.setattr(native, "runtime", Runtime)
    monkeypatch.setattr(backends, "_loaded", {})
    lazyjit.runtime.clear()
    x = np.random.default_rng(0).random((301, 299))
    traced = lazyjit.trace(body, strict=True)
    try:
        assert_array_equal(traced(x), body(x))
    finally:
        traced.cache_clear()
    assert "unknown layout" in caplog.text
    assert backends.load("cpu") is backends.load("numba")


def test_the_driver_raises_its_errors_after_numba_has_compiled():
    script = """
import numba, pytest
from tests.backends.cpu.kernels import incrementer
numba.njit(lambda: 1)()
pytest.raises(TypeError, incrementer(3), [0.0] * 3).match("NumPy arrays")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_function_numbers_and_flags_match_numpys_headers():
    folder = Path(np.get_include(), "numpy")
    table = (folder / "__multiarray_api.h").read_text()
    for name, number in abi.API.items():
        assert re.search(rf"#define {name} [^#]*?PyArray_API\[(\d+)\]", table)[1] == str(number)
    types = (folder / "ndarraytypes.h").read_text()
    writeable = int(re.search(r"#define NPY_ARRAY_WRITEABLE +(\w+)", types)[1], 16)
    assert writeable == abi.WRITEABLE == ndarrays.WRITEABLE


def test_what_broadcast_arrays_returns_is_read_without_a_warning(recwarn):
    # Those arrays warn when asked whether they are writeable, or for a writable buffer.
    @lazyjit.trace(strict=True)
    def scaled(x, row):
        first, second = np.broadcast_arrays(x, row)
        return np.sort(x[0, 1:]), first * second

    plain = np.random.default_rng(0).random((1, 200, 200))
    stretched, _ = np.broadcast_arrays(plain[0], plain)
    same_strides = np.ndarray(plain.shape, F8, plain, 0, stretched.strides)
    row = np.arange(200.0)
    for x in (stretched, same_strides, stretched):
        for got, want in zip(scaled(x, row), scaled.__wrapped__(x, row), strict=True):
            assert_array_equal(got, want)
    assert lazyjit.metrics.counter_value("Replay") > 0
    assert [str(warning.message) for warning in recwarn] == []


def test_a_large_result_reuses_the_memory_of_a_dead_one_only():
    x = np.arange(100_000.0)
    add_one = incrementer(x.size)
    runtime().release_pooled()
    first, second = add_one(x), add_one(x)
    assert not np.shares_memory(first, second)
    address = first.ctypes.data
    del first
    assert runtime().pooled_bytes() == x.nbytes
    third = add_one(x)
    assert (third.ctypes.data, address % 64, runtime().pooled_bytes()) == (address, 0, 0)


def test_other_arrays_are_not_pooled():
    incrementer(100_000)(np.zeros(100_000))
    runtime().release_pooled()
    np.empty(100_000)
    assert runtime().pooled_bytes() == 0


@pytest.mark.parametrize("size", [allocator.SMALLEST_POOLED, allocator.MOST_POOLED_BYTES // 5])
def test_the_pool_is_bounded(size):
    arrays = [runtime().pooling.copy().run(np.empty, size, "u1") for _ in range(40)]
    del arrays
    assert 0 < runtime().pooled_bytes() <= min(allocator.MOST_POOLED_BYTES, 39 * size)
    runtime().release_pooled()


def test_a_pooled_array_can_be_resized_and_a_zeroed_one_is_zero():
    x = np.arange(100_000.0)
    result = incrementer(x.size)(x)
    for length in (150_000, 100_000, 10):
        result.resize(length, refcheck=False)
        assert_array_equal(result[: x.size], x[:length] + 1)
    assert not runtime().pooling.copy().run(np.zeros, x.size).any()


def test_the_guard_accepts_only_arrays_of_the_recorded_form():
    guard = array_guard([(F8, (2, 3), (24, 8), True)], [])
    good = np.zeros((2, 3))
    assert guard(good) is True
    assert guard(pickle.loads(pickle.dumps(good)))
    assert guard(np.ndarray((2, 3), F8, bytearray(49), 1))
    frozen = good.copy()
    frozen.flags.writeable = False
    others = [good.astype(dtype) for dtype in ("i8", ">f8")]
    others += [np.zeros((1, 3)), good[..., None], good.copy("F"), good.view(np.ma.MaskedArray)]
    assert not any(map(guard, [frozen, 1.0, None, *others]))
    assert not guard()
    assert not guard(good, good)


def test_the_guard_refuses_a_written_array_that_overlaps_another():
    layouts = [(F8, (4,), (8,), True), (F8, (4,), (-8,), True)]
    x = np.zeros(20)
    for start in range(13):
        pair = x[6:10], x[start : start + 4][::-1]
        assert array_guard(layouts, [])(*pair)
        for written in (0, 1):
            assert array_guard(layouts, [written])(*pair) != np.shares_memory(*pair)


def test_the_guard_finds_one_overlap_among_many_arrays():
    rng, memory, outcomes = np.random.default_rng(0), np.zeros(4000), set()
    for count in rng.integers(1, 60, 200):
        spans = zip(rng.integers(0, 3900, count), rng.integers(0, 40, count), strict=True)
        arrays = [memory[start : start + length] for start, length in spans]
        written = np.flatnonzero(rng.random(count) < 0.2).tolist()
        guard = array_guard([(F8, x.shape, x.strides, True) for x in arrays], written)
        pairs = [(k, j) for k in written for j in range(count) if j != k]
        meeting = [(k, j) for k, j in pairs if np.shares_memory(arrays[k], arrays[j])]
        assert guard(*arrays) == (not meeting)
        assert sorted(overlapping_pairs(list(map(span, arrays)), written)) == meeting
        outcomes.add(not meeting)
    assert outcomes == {False, True}


def test_the_guard_checks_entries_and_variables_by_identity():
    value, variable = [], ContextVar("variable")
    names = {"present": value}
    guard = array_guard([], [], [(names, "present", value), (names, "missing", ABSENT)])
    assert guard()
    for changed in ({}, {"present": []}, {"present": value, "missing": None}):
        names.clear()
        names.update(changed)
        assert not guard()
    is_set, is_unset = (array_guard([], [], variables=[(variable, x)]) for x in (value, ABSENT))
    assert (is_set(), is_unset()) == (False, True)
    variable.set(value)
    references = sys.getrefcount(value)
    assert (is_set(), is_unset()) == (True, False)
    assert sys.getrefcount(value) == references


def test_a_guard_in_a_cycle_is_collected():
    def function():
        pass

    function.guard = array_guard([], [], [({}, "key", function)])
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None
