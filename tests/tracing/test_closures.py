"""A closure that is made and decorated afresh on each call."""

import gc
import weakref

import numpy as np

import lazyjit
from lazyjit.tracing import closures, dispatch
from tests.tracing.helpers import assert_same, data, like_plain, untraceable

CALLS = closures.MOST_APART + 10


def scaled(jit, x, rate, table):
    @jit
    def inner(x, shift=rate + 1):
        nonlocal rate
        rate += 1
        return x * rate + table + shift

    return inner(x), rate


def test_fresh_closures_share_a_replay_and_read_their_own_cells():
    with lazyjit.metrics.scope() as counted:
        for k in range(CALLS + dispatch.CALLS_BEFORE_ENTRY):
            args = data(50), 0.5 * k, data(50, k)
            assert_same(scaled(lazyjit.trace, *args), scaled(lambda f: f, *args))
    assert counted["Trace"] == closures.MOST_APART + 1


def test_the_shared_replay_keeps_no_closure_alive():
    for _ in range(CALLS):
        table = data(50)
        alive = weakref.ref(table)
        scaled(lazyjit.trace, data(50), 1.0, table)
        del table
        assert alive() is None


@like_plain(Replay=0)
def test_a_fresh_closure_that_is_left_to_numpy_is_the_one_that_runs(jit):
    def make(k):
        return jit(lambda x: x + k * (untraceable() > 0))

    return [make(k)(np.ones(3)) for k in range(CALLS)]


def test_closures_with_other_options_do_not_share():
    def make(**options):
        return lazyjit.trace(lambda x: x * 2, **options)

    for _ in range(CALLS):
        make(backend="numpy")(data())
    with lazyjit.metrics.scope() as counted:
        make(enabled=False)(data())
    assert (counted["EagerCall"], counted["Replay"]) == (1, 0)


@like_plain(Trace=1, Replay=3)
def test_a_decorator_inside_a_traced_function_is_inlined(jit):
    @jit
    def outer(x, k):
        y = x * k

        @lazyjit.trace
        def inner(z):
            return y + z * k

        return inner(x) + inner(y)

    with lazyjit.options(enabled=jit is lazyjit.trace):
        return [outer(data(), k) for k in range(4)]


@like_plain
def test_a_decorated_closure_that_is_returned_holds_real_values(jit):
    @jit
    def make(x):
        y = x * 2
        return lazyjit.trace(lambda z: (y, y + z))

    return [make(data(seed=seed))(1.0) for seed in range(3)]


def test_the_shared_replay_keeps_no_traced_helper_alive():
    def make(table):
        inner = lazyjit.trace(lambda x, shift=table: x + shift)
        return lazyjit.trace(lambda x: inner(x) * table, backend="numpy")

    tables = []
    for _ in range(closures.MOST_APART + 2):
        tables.append(weakref.ref(table := data()))
        assert_same(make(table)(table), 2 * table * table)
    del table
    gc.collect()
    assert [reference() for reference in tables] == [None] * len(tables)
