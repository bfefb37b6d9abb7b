"""`scripts/limits` runs the same programs at ten times their size."""

import gc
import sys

import numpy as np
import pytest

import lazyjit
from tests.faults.functions import affine, ends, three_arguments, three_writes
from tests.faults.large_programs import CASES, many_axes


@pytest.mark.parametrize("name", CASES)
def test_a_program_of_the_usual_size_compiles_whole(name):
    CASES[name].check(CASES[name].usual)


def test_the_most_axes_that_numpy_allows_give_its_result():
    (x,) = CASES["many_axes"].arguments(64)
    np.testing.assert_array_equal(lazyjit.trace(many_axes)(x), many_axes(x), strict=True)


def test_places_past_two_to_the_31_are_reached():
    x = np.zeros(2**31 + 77, np.uint8)  # untouched pages take no memory
    x[-3], x[5] = 9, 4
    found = lazyjit.trace(ends, strict=True)(x, np.array([5, 2**31 + 74, -3]))
    assert [np.asarray(value).tolist() for value in found] == [13, [4, 9, 9], 2**31 + 74]
    assert x[-3:].tolist() == [10, 1, 1]


def test_ten_times_more_shapes_than_the_caches_hold_evict_graphs_and_share_kernels(cold):
    traced = lazyjit.trace(affine, cache_size=32, strict=True)
    for length in range(100, 420):
        assert traced(np.ones(length)).tolist() == [4] * length
    assert lazyjit.metrics.counter_value("CacheEviction") == 320 - 32
    assert lazyjit.metrics.counter_value("KernelCompile") == 1
    assert traced.cache_info().currsize <= traced.cache_info().maxsize


def test_replays_keep_no_object():
    traced = lazyjit.trace(three_writes)

    def objects_after(calls):
        for _ in range(calls):
            traced(*three_arguments())
        gc.collect()
        return sys.getallocatedblocks()

    settled = objects_after(2000)
    assert objects_after(5000) - settled < 100
    assert traced.cache_info().hits == 6999
