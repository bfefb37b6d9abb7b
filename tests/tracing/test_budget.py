"""Giving up: where tracing cannot pay, the call finishes in NumPy and later ones start there."""

import functools
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.tracing.state.budget import Budget
from tests.tracing.helpers import N, data, like_plain, repeat, untraceable

TOTAL = 0.0
gives_up = like_plain(EagerCall=4, Trace=0, KernelCompile=0)


@gives_up
def test_an_element_loop_finishes_in_numpy(jit):
    @jit
    def gauss_seidel(u):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        return u.sum()

    u = data((30, 40))
    return repeat(gauss_seidel, u), u


@gives_up
def test_everything_that_a_loop_holds_turns_real_when_it_gives_up(jit):
    global TOTAL
    TOTAL, log = 0.0, []

    @jit
    def f(x, k, table):
        global TOTAL  # noqa: PLW0603
        y, untouched, mine = x * k, x + 1, []
        rows = [y[:2], y[2:4]] * 500

        def note(value):
            mine.append(value + y[0])

        for (i, a), (b, c) in zip(enumerate(y), rows, strict=False):
            note(a * b + c * k)
            TOTAL += a
            table["last"] = rows[i]
        log.append(untouched)
        table["mine"] = mine
        return untouched * 2, k

    table = {}
    return repeat(f, data(1000), 2.0, table), TOTAL, table, log


@gives_up
def test_a_while_loop_on_small_arrays_that_reads_its_data(jit):
    @jit
    def halve(x):
        steps = 0
        while x.max() > 1e-100:
            x, steps = x / 2, steps + 1
        return x, steps

    with lazyjit.options(backend="numpy"):
        return repeat(halve, data(10))


@gives_up
def test_comprehensions_and_builtins_give_up_too(jit):
    @jit
    def f(x):
        squares = [v * v + 1 for v in x]
        return squares, sum(v for v in x * 2), functools.reduce(lambda a, b: a + b, x), max(x)

    return repeat(f, data(1000))


@gives_up
def test_iteration_outside_a_loop_gives_up(jit):
    return repeat(jit(lambda x: sum([*x])), data(5000))


@like_plain(Trace=32, EagerCall=28, UncachedCompile=32)
def test_calls_that_each_need_a_new_plan_go_to_numpy(jit):
    f = jit(lambda x: x * 0.375 - 11)
    return [f(data(N + 100 + extra)) for extra in range(60)]


def test_a_call_left_to_numpy_is_traced_once_the_flag_that_led_there_changes():
    state = SimpleNamespace(verbose=True)

    @lazyjit.trace(backend="numpy")
    def f(x):
        if state.verbose:
            untraceable()
        return x * 2

    repeat(f, data(4))
    state.verbose = False
    repeat(f, data(4))
    assert f.cache_info()[:2] == (3, 2)


@gives_up
def test_plain_python_recursion_gives_up(jit):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return repeat(jit(lambda x: x * fibonacci(21)), data(10))


@like_plain(Trace=1, Replay=3, Sync=4)
def test_a_short_time_loop_on_a_small_grid_replays_as_one_graph(jit):
    @jit
    def diffuse(u, rate):
        for _ in range(60):
            u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
            u[0], u[-1] = u[1], 0.0

    u = data(64)
    return [diffuse(u, rate) for rate in (0.1, 0.2, 0.3, 0.4)], u


def in_time(u, steps):
    for _ in range(steps):
        u[1:] = u[:-1] * 0.625 + 3


def by_rows(u, steps):
    for i in range(steps):
        u[i + 1] = u[i] * 0.625 + 3


def shrinking(u, steps):
    for i in range(steps):
        u[i + 1 :] = u[i] * 0.625 + u[i + 1 :] * 0.25


def by_elements(u, steps):
    for i in range(steps):
        u[i + 1, 0] = u[i, 1] * 0.625 + 3


@pytest.mark.parametrize("loop", [in_time, by_rows, shrinking, by_elements])
def test_a_long_loop_over_small_parts_is_given_up_after_a_few_turns(loop):
    heard, got, want = [], data((601, 3)), data((601, 3))
    with events.listening(heard.append), lazyjit.metrics.scope() as counted:
        lazyjit.trace(loop, backend="numpy")(got, 600)
    loop(want, 600)
    np.testing.assert_array_equal(got, want)
    assert sum(isinstance(event, events.Recorded) for event in heard) < 40
    assert (counted["EagerCall"], counted["Sync"]) == (1, 0)


def test_a_nest_of_plain_loops_is_given_up_after_its_first_rows():
    def f(text):
        count = 0
        for a in text:
            for b in text:
                count += a == b
        return count

    with patch.object(Budget, "turn", autospec=True, side_effect=Budget.turn) as turn:
        assert lazyjit.trace(f, backend="numpy")("ab" * 100) == 20_000
    assert turn.call_count < 500


def test_a_loop_that_shrinks_its_arrays_until_the_data_says_stop_is_given_up_early():
    def f(x):
        while x.max() > 0 and len(x) > 2 * N - 100:
            x = x[1:] * 1
        return x

    with lazyjit.metrics.scope() as counted:
        assert len(lazyjit.trace(f, backend="numpy")(data(2 * N))) == 2 * N - 100
    assert counted["UncachedCompile"] < 10


def test_the_size_of_an_input_does_not_keep_a_loop_over_its_elements_under_hooks():
    def f(x):
        return [x[i] * 2 for i in range(3000)]

    heard = []
    with events.listening(heard.append):
        assert lazyjit.trace(f, backend="numpy")(np.zeros(20_000_000)) == [0] * 3000
    assert sum(isinstance(event, events.Recorded) for event in heard) < 500


@like_plain()
def test_a_loops_variables_last_while_anything_can_read_them(jit):
    @jit
    def carried(x):
        last = x
        for turn in range(4):
            step, both = last + 1, x * turn
            last = step * 2
            if turn == 2:
                break
            late = both - 1
        return step, both, last, late

    @jit
    def caught(x):
        try:
            for divisor in (2, 1, 0):
                y = x + 4 // divisor
        except ZeroDivisionError:
            return y

    return repeat(carried, data(N)), repeat(caught, data(N))


@like_plain(Trace=2, EagerCall=5)
def test_small_calls_with_no_replay_go_to_numpy_until_their_arrays_grow(jit):
    class Noisy:
        @jit
        def step(self):
            untraceable()
            return self.x * 2

    noisy, out = Noisy(), []
    for size in (10, 10, 10, 12, 5 * N, 5 * N, 10):
        noisy.x = data(size)
        out.append(noisy.step())
    return out


@like_plain(Trace=17 + 2, EagerCall=3)
def test_larger_calls_with_no_replay_go_to_numpy_later_if_that_changes_no_bit(jit):
    f = jit(lambda x: (x * 2 if x.max() > 0 and untraceable() else x)[:3])
    return [f(data(size)) for size in [2 * N] * 20 + [40 * N] * 2]


def test_later_calls_repeat_the_reason():
    @lazyjit.trace
    def total(x):
        result = 0
        for value in x:
            result += value
        return result

    found = []
    with events.listening(found.append):
        repeat(total, data(2000))
    reasons = [(e.reason, e.site[2]) for e in found if isinstance(e, events.GaveUp)]
    line = total.__wrapped__.__code__.co_firstlineno + 3
    assert reasons == [("a loop works on one element at a time", line)] * 4


@pytest.mark.parametrize("option", ["strict", "verify"])
def test_whoever_asked_to_be_told_is_not_left_to_numpy(option):
    f = lazyjit.trace(lambda x: sum(v for v in x), backend="numpy", **{option: True})
    with lazyjit.metrics.scope() as counted:
        assert f(np.ones(300)) == 300
    assert (counted["Trace"], counted["EagerCall"]) == (1, 0)


@pytest.mark.parametrize(
    ("size", "additions", "mode"), [(9, 1, "eager"), (9, 20, "replayed"), (N, 1, "replayed")]
)
def test_a_small_call_needs_enough_to_fuse_around_a_library_call(size, additions, mode):
    @lazyjit.trace(backend="numpy")
    def f(x):
        return sum([np.sort(x)] * additions)

    f(data(size))
    assert f.explain(data(size)).mode == mode
