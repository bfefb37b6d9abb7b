"""The cost model: which calls get kernels, and which are better off in NumPy."""

from unittest import mock

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.loops import sites
from tests.tracing.helpers import assert_same, data, repeat, untraceable


def counted_for(function, *args):
    """The counters of four calls, whose results are seen to be NumPy's."""
    with lazyjit.metrics.scope() as counted:
        results = repeat(lazyjit.trace(function), *args)
    assert_same(results, repeat(function, *args))
    return counted


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x.T, x[1], x[1, 2], len(x)), (10, 10)),
        (lambda x: np.split(x, 20), (1000, 1000)),
        (lambda x: np.concatenate([x, x]), 10_000),
        (lambda x: np.sort(x, axis=1), (100, 100)),
        (lambda x: np.sort(x)[::-1], 500_000),
    ],
    ids=["views", "large views", "a copy", "a sort", "a sort on one thread"],
)
def test_a_call_with_nothing_to_fuse_is_left_to_numpy(function, shape):
    counted = counted_for(function, data(shape))
    assert (counted["EagerCall"], counted["KernelCompile"], counted["Sync"]) == (4, 0, 0)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x + 1, 3),
        (lambda x: np.concatenate([x, x]), 3),
        (lambda x: np.concatenate([x, x]), 500_000),
        (lambda x: np.sort(x, axis=1), (1000, 1000)),
        (lambda x: np.sort(x * x + 2 * x, axis=1) - x, (100, 100)),
    ],
    ids=["one operation", "a tiny copy", "a shared copy", "a shared sort", "work around a sort"],
)
def test_a_call_that_gains_is_replayed(function, shape):
    assert counted_for(function, data(shape))["Replay"] == 3


def light(x):
    untraceable()
    return (x * x + x).sum()


def heavy(x):
    for _ in range(12):
        x = np.sqrt(np.hypot(x, x).round())
        x = np.arctan2(np.arctan(np.tanh(np.sinh(np.cos(np.sin(x))))), 1).round()
    untraceable()
    return x


def long_loop(x):
    untraceable()
    for _ in range(60):
        x = (x * 3 + x.sum()) % 64
    return x


@pytest.mark.parametrize(
    ("function", "size", "has_kernels"),
    [
        (light, 60_000, False),
        (light, 140_000, True),
        (heavy, 90_000, True),
        (long_loop, 40_000, True),
    ],
)
def test_a_call_with_no_replay_gets_kernels_if_they_repay_its_traces(function, size, has_kernels):
    traced, x = lazyjit.trace(function), data(size)
    assert_same(repeat(traced, x), repeat(function, x))
    with lazyjit.metrics.scope() as counted:
        traced(x)
    assert (counted["KernelLaunch"] > 0, counted["EagerCall"] == 0) == (has_kernels, has_kernels)


@pytest.mark.parametrize(("size", "has_kernels"), [(1_000_000, False), (4_000_000, True)])
def test_exact_work_with_no_replay_keeps_kernels_only_if_they_are_sure_to_gain(size, has_kernels):
    @lazyjit.trace
    def shifted(x):
        untraceable()
        return x * 2 + 1

    x = data(size, dtype=np.float32)
    for _ in range(20):
        shifted(x)
    with lazyjit.metrics.scope() as counted:
        assert_same(shifted(x), x * 2 + 1)
    assert counted["EagerCall"] == (not has_kernels)


def mix(x, rounds):
    x = x.copy()
    for _ in range(rounds):
        for row in range(40):
            x[row % 4] += x[(row + 1) % 4] ^ (x[(row + 2) % 4] >> 3)
    return x


@pytest.mark.parametrize(("rounds", "way"), [(5, "unrolled"), (12, "repeated")])
def test_a_few_long_turns_over_large_rows_keep_their_kernels(rounds, way):
    x = data((4, 100_000), dtype=np.uint32)
    traced = lazyjit.trace(mix)
    report = traced.explain(x, rounds)
    assert way in {finding.reason for finding in report.loops}
    assert_same(traced(x, rounds), mix(x, rounds))


def shrink(x, step):
    while len(x) > 1:
        x = x[step(len(x)) :] + 1
    return x


def test_a_loop_whose_arrays_creep_is_given_up_after_a_few_turns():
    heard, x = [], data(3000)
    with events.listening(heard.append):
        assert_same(lazyjit.trace(shrink)(x, lambda _: 1), shrink(x, lambda _: 1))
    assert sum(isinstance(event, events.Recorded) for event in heard) < 20


def test_a_loop_whose_arrays_halve_is_unrolled():
    assert counted_for(shrink, data(3000), lambda length: length // 2)["Replay"] == 3


def test_the_first_loop_of_a_process_waits_until_it_repays_importing_the_compiler():
    @lazyjit.trace
    def total(x):
        result = 0.0
        for i in range(len(x)):
            result += x[i]
        return result

    x = data(25_000)
    with mock.patch.object(sites.LEDGER, "has_compiler", False):
        ways = [[finding.reason for finding in total.explain(x).loops] for _ in range(3)]
    assert ["compiled" in way for way in ways] == [False, False, True]
