"""Equal calls give equal bits, whatever came between them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit.tracing import bailouts, dispatch, facts
from lazyjit.tracing.state import budget
from tests.tracing.helpers import N, assert_same, attempt, data, like_plain, repeat, untraceable

COUNT = 0


def counters(size):
    """NumPy's sum of these along the rows counts no ones beyond 2048, and the kernels' does."""
    return np.full((size, 2), 8192 + 1, np.float32)


def total(x):
    return x.sum(axis=0)[0] % 8192


def after_a_branch(x):
    return total(x) if x.max() > 0 and untraceable() else None


def before_a_branch(x):
    result = total(x)
    return result if result > 0 and untraceable() else None


def after_a_draw(x):
    return np.random.default_rng(0).random() * (untraceable() > 0) * total(x)


def before_a_loop(x):
    result = total(x)
    for i in range(600):
        result = max(result, x[i, 0])
    return result


def before_a_loop_with_no_obstacle(x):
    result = total(x)
    for i in range(600):
        result = result * x[i, 0]
    return result


def with_a_check_and_a_store(x, state=SimpleNamespace(rows=np.arange(3000))):  # noqa: B008
    state.last = total(x[state.rows])
    return state.last


def returning_a_closure(x):
    result = total(x)
    return lambda: result


inner = lazyjit.trace(total)


def calling_a_traced_function(x):
    untraceable()
    return inner(x)


@pytest.mark.parametrize("size", [3000, 5000, 20_000])
@pytest.mark.parametrize(
    "function",
    [
        *(total, after_a_branch, before_a_branch, after_a_draw, before_a_loop),
        *(before_a_loop_with_no_obstacle, with_a_check_and_a_store, returning_a_closure),
        calling_a_traced_function,
    ],
)
def test_every_call_gives_the_bits_of_the_first(function, size, monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 3)
    traced = lazyjit.trace(function)
    results = [traced(counters(size)) for _ in range(20)]
    assert len({result() if callable(result) else result for result in results}) == 1


def test_the_two_engines_differ_on_these_inputs():
    assert (total(counters(3000)), lazyjit.trace(total)(counters(3000))) == (2048, 3000)


@pytest.mark.parametrize("function", [after_a_branch, before_a_branch, after_a_draw, before_a_loop])
def test_a_small_call_with_no_replay_is_numpys_from_the_first_and_traced_once(function):
    traced = lazyjit.trace(function)
    with lazyjit.metrics.scope() as counted:
        assert repeat(traced, counters(3000)) == [function(counters(3000))] * 4
    assert (counted["EagerCall"], counted["Sync"], traced.cache_info().misses) == (4, 0, 1)


def test_middling_arrays_have_kernels_only_for_exact_work():
    traced = lazyjit.trace(after_a_branch)
    with lazyjit.metrics.scope() as counted:
        assert repeat(traced, counters(5000)) == [2048] * 4
    assert (counted["Sync"], counted["EagerCall"], traced.cache_info().misses) == (1, 4, 1)


def test_a_large_operation_after_an_obstacle_runs_kernels():
    with lazyjit.metrics.scope() as counted:
        repeat(lazyjit.trace(after_a_draw), counters(70_000))
    assert (counted["Trace"], counted["Sync"]) == (4, 4)


def test_calls_that_had_kernels_keep_them_when_their_neighbours_go_to_numpy():
    traced, sizes = lazyjit.trace(total), range(3000, 3100, 2)
    first = [traced(counters(size)) for size in sizes]
    assert first == [*sizes[:32], *[2048] * 18]
    lazyjit.runtime.clear()
    assert [traced(counters(size)) for size in reversed(sizes)] == first[::-1]


def test_calls_that_differ_in_a_pinned_number_keep_their_engines():
    traced, x = lazyjit.trace(lambda x, skip: total(x[skip:])), counters(3200)
    first = [traced(x, skip) for skip in range(0, 100, 2)]
    assert (first[0], first[-1]) == (3200, 2048)
    lazyjit.runtime.clear()
    assert [traced(x, skip) for skip in range(0, 100, 2)] == first


def test_no_kind_goes_to_numpy_once_promises_can_no_longer_be_kept(monkeypatch):
    monkeypatch.setattr(bailouts, "_MOST_PROMISES", 4)
    traced, sizes = lazyjit.trace(total), range(3000, 3100, 2)
    assert [traced(counters(size)) for size in sizes] == list(sizes)


@pytest.mark.parametrize("sizes", [(16_000, 17_000), (17_000, 16_000)])
def test_sizes_on_both_sides_of_the_threshold_keep_their_engines(sizes):
    traced = lazyjit.trace(after_a_branch)
    first = [traced(counters(size)) for size in sizes]
    assert [traced(counters(size)) for size in sizes * 3] == first * 3


def test_a_later_replay_does_not_take_over_calls_that_numpy_has_run(monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 2)
    monkeypatch.setattr(facts, "_MOST_FLAGS", 0)

    @lazyjit.trace
    def f(x, k):
        if k == 2:
            untraceable()
        return total(x) * np.float32(k > 0)

    x = counters(3000)
    assert [f(x, k) for k in (2, 1, 5000, 5000, 5000, 5000, 1)] == [2048, 2048, *[3000] * 4, 2048]


def test_a_first_call_that_sets_things_up_gives_the_bits_of_the_rest():
    state = SimpleNamespace(scale=None)

    @lazyjit.trace
    def f(x):
        if state.scale is None:
            state.scale = 1
            untraceable()
        return total(x) * state.scale

    assert len(set(repeat(f, counters(3000)))) == 1


def test_a_call_under_way_obeys_a_kind_that_another_thread_adds():
    has_begun, may_finish = threading.Event(), threading.Event()

    @lazyjit.trace
    def f(size):
        if size[0] > 100:
            has_begun.set()
            may_finish.wait(10)
        return total(counters(int(size[0])))

    with ThreadPoolExecutor(1) as pool:
        under_way = pool.submit(f, np.array([20_000]))
        has_begun.wait(10)
        f(np.array([10]))
        may_finish.set()
        assert under_way.result() == f(np.array([20_000])) == 2048


def test_an_error_does_not_keep_a_small_function_from_numpy():
    @lazyjit.trace
    def f(x, k):
        x = x * (1 / k)
        return after_a_branch(x)

    assert attempt(f, counters(10), 0) == "raised ZeroDivisionError"
    repeat(f, counters(10), 1)
    assert f.cache_info().misses == 2


@like_plain(EagerCall=4)
def test_starting_again_repeats_no_effect(jit):
    global COUNT
    COUNT, calls, log, state = 0, 0, [], SimpleNamespace(steps=0)

    @jit
    def f(x, rows):
        global COUNT  # noqa: PLW0603
        nonlocal calls
        COUNT += 1
        calls += 1
        state.steps += 1
        log.append("before")
        x[rows] += 1
        x += 1
        try:
            with np.errstate(all="ignore"):
                is_positive = bool(x.sum() > 0)
        except BaseException:
            log.append("caught")
        finally:
            COUNT += 10
            log.append("finally")
        return is_positive, np.geterr(), np.geterrcall()

    x = data(5)
    return repeat(f, x, np.array([0, 2])), x, COUNT, calls, log, state.steps


@like_plain(Trace=1, Replay=3)
def test_a_small_call_with_several_graphs_makes_its_writes_once(jit):
    @jit
    def f(x, rows):
        x += 1
        x[rows] *= 2
        x -= x[rows].max()
        return x * 1

    x = data(5)
    return repeat(f, x, np.array([0, 2])), x


def test_a_long_loop_of_checked_operations_on_small_arrays_goes_to_numpy():
    def f(matrix, track):
        for row in range(len(track)):
            matrix = np.linalg.inv(matrix)
            track[row] = matrix[0]
        return track

    traced, matrix = lazyjit.trace(f, backend="numpy"), np.diag([2.0, 4.0])
    assert_same(repeat(traced, matrix, np.empty((300, 2))), repeat(f, matrix, np.empty((300, 2))))
    assert traced.cache_info().misses == 1


def test_a_loop_that_reads_arrays_too_small_to_break_even_is_numpys():
    @lazyjit.trace
    def f(x):
        size = total(x)
        while size > 1:
            size = total(x := x / 1.1)
        return size

    with lazyjit.metrics.scope() as counted:
        repeat(f, counters(5000))
    assert (counted["EagerCall"], counted["Sync"], f.cache_info().misses) == (4, 0, 1)


def test_a_large_call_that_gives_up_after_exact_work_goes_to_numpy(monkeypatch):
    monkeypatch.setattr(budget, "MOST_SCALAR_OPERATIONS", 20)

    def f(x):
        y = x * 2
        return [v for v in y[:300] if v > 50]

    traced = lazyjit.trace(f, backend="numpy")
    assert_same(repeat(traced, data(N)), repeat(f, data(N)))
    assert traced.cache_info().misses == 1


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_calls_keeps_each_ones_bits(seed, monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 2)
    monkeypatch.setattr(dispatch, "MOST_REPLAYS", 4)
    monkeypatch.setattr("lazyjit.tracing.state.novelty.MOST_NOVEL_CALLS", 4)
    rng, state, results = np.random.default_rng(seed), SimpleNamespace(), {}

    @lazyjit.trace
    def f(x, skip, repeats):
        if state.is_verbose:
            untraceable()
        if skip % 3 == 0 and x[0, 0] > 1:
            x = np.tile(x, (repeats, 1))
        return total(x[skip:])

    choices = [2500, 3000, 3001, 5000, 9000, 17_000], range(5), (1, 8), (1, 2), (False, True)
    for _ in range(400):
        size, skip, repeats, fill, state.is_verbose = call = tuple(
            options[rng.integers(len(options))] for options in choices
        )
        with np.errstate(over="ignore"):
            result = f(counters(size) * fill, skip, repeats)
        assert results.setdefault(call, result) == result
        if rng.random() < 0.02:
            lazyjit.runtime.clear()
    assert len(results) < 300


@pytest.mark.parametrize("length", [100, 12_000, 24_000])
def test_a_traced_helper_gives_the_same_bits_whether_or_not_its_caller_is_left_to_numpy(length):
    @lazyjit.trace
    def inner(v):
        return np.tanh(v) / v.sum()

    @lazyjit.trace
    def outer(v):
        if v[0] < 0:
            raise ValueError
        return inner(v * 1)

    v = np.random.default_rng(0).random(length)
    assert len({outer(v).tobytes() for _ in range(4)}) == 1


def test_a_loop_over_growing_rows_is_not_taken_for_a_small_part_of_its_call():
    def substitute(lower, b):
        x = np.zeros_like(b)
        for i in range(len(b)):
            x[i] = b[i] - lower[i, :i] @ x[:i]
        return x

    traced, lower, b = lazyjit.trace(substitute), np.eye(1000, k=-1), np.ones(1000)
    with lazyjit.metrics.scope() as counted:
        results = [traced(lower, b).tolist() for _ in range(3)]
    assert results == [[1.0, 0.0] * 500] * 3
    assert (counted["Sync"], traced.cache_info().misses) == (0, 1)
