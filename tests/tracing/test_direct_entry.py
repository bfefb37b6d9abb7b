"""A much-used function is entered through generated code, which must miss no change or count."""

import gc
import weakref

import numpy as np
import pytest

import lazyjit
from lazyjit.tracing import dispatch
from tests.tracing.helpers import assert_same, attempt, data, like_plain
from tests.warnings.hearing import heard

WARM = dispatch.CALLS_BEFORE_ENTRY + 1
activation = np.sqrt


def warmed(function, *args):
    for _ in range(WARM):
        function(*args)
    return function


def scaled(x, k):
    return activation(abs(x)) / k


def test_counters_stay_exact_and_timing_stops():
    f = warmed(lazyjit.trace(scaled), data(8), 1.0)
    lazyjit.metrics.clear_all()
    assert_same([f(data(8), k + 1.0) for k in range(9)], [scaled(data(8), k + 1) for k in range(9)])
    counts = {name: lazyjit.metrics.counter_value(name) for name in lazyjit.metrics.counter_names()}
    assert counts == dict.fromkeys(["CachedCompile", "KernelLaunch", "Replay", "Sync"], 9)
    assert "ExecuteTime" not in lazyjit.metrics.metric_names()
    assert f.cache_info().hits == WARM + 8


def test_counts_outlive_the_function():
    with lazyjit.metrics.scope() as counted:
        warmed(lazyjit.trace(scaled), data(8), 1.0)(data(8), 2.0)
        gc.collect()
    assert counted["Replay"] == WARM


@pytest.mark.parametrize(("name", "value"), [("activation", np.negative), ("abs", np.square)])
def test_a_rebound_global_or_shadowed_builtin_is_seen(name, value, monkeypatch):
    f = warmed(lazyjit.trace(scaled), data(8), 1.0)
    monkeypatch.setitem(globals(), name, value)
    assert_same(f(data(8), 2.0), scaled(data(8), 2.0))


@pytest.mark.parametrize("pinned", [{}, {"threads": 1}])
def test_options_the_error_state_and_observers_are_seen(pinned):
    f = warmed(lazyjit.trace(scaled, **pinned), data(8), 1.0)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        f(data(8), 0.0)
    assert "replayed" in str(f.explain(data(8), 1.0))
    with lazyjit.metrics.scope() as counted:
        with lazyjit.options(enabled=False):
            f(data(8), 1.0)
        lazyjit.set_option("enabled", False)
        f(data(8), 1.0)
    assert (counted["EagerCall"], counted["Sync"]) == (2, 0)


@like_plain
def test_other_calls_find_their_own_way(jit):
    f = warmed(jit(scaled), data(8), 1.0)
    calls = [(data(9), 2.0), (data(8), 2), (data(8, dtype="f"), 2.0), (data(8),), (4.0, 2.0)]
    return [attempt(f, *call) for call in calls], f(data(8), k=3.0), f(data(8), 4.0)


def test_cache_clear_closes_the_entry():
    f = warmed(lazyjit.trace(scaled), data(8), 1.0)
    f.cache_clear()
    f(data(8), 1.0)
    assert f.cache_info()[:2] == (0, 1)


@like_plain(Trace=1, EagerCall=WARM + 2)
def test_a_call_left_to_numpy_runs_once_and_its_errors_pass(jit):
    log = []

    @jit
    def f(x, k):
        log.insert(0, k)
        return x * (1 / k)

    warmed(f, data(4), 1.0)
    return f(data(4), 2.0), attempt(f, data(4), 0.0), f(data(100_000), 2.0), len(log)


def test_a_dropped_function_frees_its_closure_without_the_cycle_collector():
    def make(table):
        return warmed(lazyjit.trace(lambda x: x * table), data(8)), weakref.ref(table)

    gc.disable()
    try:
        f, table = make(data(8))
        del f
        assert table() is None
    finally:
        gc.enable()


def test_each_call_gives_the_warnings_of_its_own_data_from_one_run():
    def ratio(x):
        return np.log(x) / x

    traced = warmed(lazyjit.trace(ratio), data(8))
    spoiled = [np.append(data(7), last) for last in (0, 0, -1, -1, 1, 0, 1e-320)]
    for x in spoiled * 2:
        assert heard(traced, x)[1] == heard(ratio, x)[1]
    with lazyjit.metrics.scope() as counted:
        assert len(heard(traced, spoiled[0])[1]) == 1
    assert counted["Sync"] == 1


def test_a_plan_that_outgrows_its_direct_entry_when_it_looks_closer_still_runs():
    def square(x):
        return x @ x

    for side in range(28, 64, 4):
        clean, huge = data((side, side)), np.full((side, side), 1e200)
        traced = warmed(lazyjit.trace(square), clean)
        for x in (huge, clean, huge):
            assert_same(heard(traced, x), heard(square, x))
