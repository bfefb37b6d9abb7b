"""Replays that branch on data, and calls that leave one after it has had an effect."""

import collections
import gc
import math
import sys
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.routing import table
from lazyjit.tracing import dispatch
from tests.tracing.helpers import N, assert_same, attempt, data, like_plain, untraceable


def signed(sign, size=N, seed=0):
    return sign * data(size, seed)


@like_plain(Trace=2, Replay=4)
def test_each_side_of_a_branch_is_traced_once(jit):
    @jit
    def f(x):
        y = x * 2
        return y + 1 if y.sum() > 0 else y - 1

    return [f(signed(sign, seed=seed)) for seed, sign in enumerate((1, -1, 1, -1, -1, 1))]


@like_plain(Trace=2, Replay=4, EagerCall=0)
def test_a_small_call_replays_across_a_branch(jit):
    @jit
    def f(v):
        size = (v * v).sum()
        if size > 100:
            v = v / 2
        return v * 3 + 1

    return [f(np.array([3.0, last])) for last in (4, 40, 5, 50, 60, 6)]


def test_the_work_before_a_branch_is_done_once_on_either_path():
    @lazyjit.trace
    def f(x):
        y = np.sort(x)
        return y + 1 if y[0] > 0 else y - 1

    f(signed(1)), f(signed(-1))
    for sign in (1, -1):
        with lazyjit.metrics.scope() as counted:
            f(signed(sign))
        assert (counted["Sync"], counted["Replay"]) == (2, 1)


@like_plain(Replay=2)
def test_a_check_raises_on_bad_input_and_goes_on_replaying(jit):
    @jit
    def f(x):
        if np.any(x < 0):
            raise ValueError("negative")
        return np.sqrt(x * x) + 1

    return [attempt(f, signed(sign)) for sign in (1, 1, -1, 1)]


@like_plain(Trace=4, Replay=4)
def test_a_write_before_a_new_path_is_made_once(jit):
    @jit
    def f(x, out):
        out += x
        dropped = np.cumsum(out)
        if dropped[-1] > 0:
            del dropped
            out *= 2
        kept = out - 1
        if x[1] > 0:
            return kept
        out[::2] = 0
        return kept * 3

    results = []
    for first, second in [(1, 1), (-1, 1), (1, -1), (-1, -1)] * 2:
        x, out = signed(first), np.ones(N)
        x[1] = second
        results.append((f(x, out), out))
    return results


@like_plain(Replay=1)
def test_an_error_after_a_write_keeps_the_write_and_the_stores(jit):
    @jit
    def f(state):
        state.u -= 30
        state.steps += 1
        if state.u.max() < 0:
            raise ArithmeticError
        state.steps += 10

    state = SimpleNamespace(u=data() + 20, steps=0)
    return [attempt(f, state) for _ in range(3)], state.u, state.steps


@like_plain(Trace=1, Replay=3)
def test_a_number_that_is_read_stays_a_run_time_value(jit):
    @jit
    def f(x):
        top = float(x.max())
        scale = math.floor(math.sqrt(top)) + int(x[0]) + x[1].item() + round(x[3] / 7, 1)
        return x * scale, top + 1, x[int(x[2])]

    return [f(data(seed=seed) * (seed + 1)) for seed in range(4)]


@like_plain
def test_arithmetic_on_a_read_number_raises_as_python_does(jit):
    @jit
    def f(x, out):
        out += 1
        return x * (1 / float(x[0])) * math.sqrt(x[1])

    results, out = [], np.zeros(N)
    for first, second in ((2, 4), (4, 16), (0, 4), (2, -4), (8, 4)):
        x = data()
        x[:2] = first, second
        results.append(attempt(f, x, out))
    return results, out


@like_plain(Trace=3, Replay=3)
def test_a_length_that_depends_on_the_data_is_a_path(jit):
    @jit
    def f(x, out):
        out += 1
        return np.arange(int(x[0])) + len(x[x > 48])

    out, x = np.zeros(N), data()
    results = []
    for first in (3, 5, 49, 5, 3, 49):
        x[0] = first
        results.append(f(x, out))
    return results, out


@like_plain(Replay=2)
def test_a_bad_index_inside_try_reaches_the_handler(jit):
    @jit
    def f(x, places, log):
        x += 1
        log.calls += 1
        try:
            return x[places] * 2
        except IndexError:
            return None

    x, log = data(), SimpleNamespace(calls=0)
    return [f(x, np.full(N, last), log) for last in (1, 2, N, 3)], x, log.calls


@like_plain(Trace=2, Replay=2)
def test_a_fallback_is_a_step_whose_result_is_guarded(jit):
    @jit
    def f(x):
        kept = np.trim_zeros(x + 0)
        kept *= 2
        return kept + 1

    results = []
    for zeros in (3, 3, 5, 5):
        x = data(seed=len(results))
        x[:zeros] = 0
        results.append(f(x))
    return results


def test_a_replayed_fallback_is_counted():
    f = lazyjit.trace(lambda x: np.trim_zeros(x + 0) * 2)
    f(data())
    with lazyjit.metrics.scope() as counted:
        f(data())
    assert (counted["Replay"], counted["numpy::trim_zeros"]) == (1, 1)


@pytest.mark.parametrize("writes", [False, True])
def test_a_warning_before_a_branch_is_given_once_on_every_path(writes):
    @lazyjit.trace
    def f(x, out):
        if writes:
            out += 1
        y = 1 / x
        return y + 1 if (y > 0).sum() > 9 else y - 1

    for sign in (1, -1, 1, -1):
        x = signed(sign)
        x[0] = 0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            f(x, np.zeros(N))
        assert [str(w.message) for w in caught] == ["divide by zero encountered in divide"]
    assert f.cache_info()[:2] == (2, 2)


def test_a_warnings_handler_that_keeps_its_frame_changes_no_path(monkeypatch):
    def f(x, out):
        y = np.sqrt(1 / (x * 2) + 1) * 3 - x
        out += y
        z = np.log(out * 2 - 1) + 2
        return z + 1 if (x > 0).sum() > 9 else z - 1

    frames = []
    traced = lazyjit.trace(f)
    monkeypatch.setattr(table, "MOST_PENDING", 2)
    for sign in (1, -1, 1, -1):
        x = signed(sign)
        x[0] = 0
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = lambda *_: frames.append(sys._getframe())
            np.testing.assert_allclose(traced(x, np.zeros(N)), f(x, np.zeros(N)), atol=1e-9)
    assert traced.cache_info().hits == 2


def test_a_resumed_call_sees_what_its_replay_read():
    job = SimpleNamespace(is_cancelled=False)

    @lazyjit.trace
    def f(x):
        if job.is_cancelled:
            return "cancelled"
        x /= x[0]
        return "high" if x[1] > 0 else "low"

    assert f(data()) == "high"
    x = data()
    x[:2] = 0, -1
    with warnings.catch_warnings():  # its handler stands in for another thread
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_: setattr(job, "is_cancelled", True)
        assert f(x) == "low"
    assert f(data()) == "cancelled"


def test_a_replay_frees_what_the_program_has_dropped_before_a_branch():
    @lazyjit.trace
    def f(x):
        for _ in range(3):
            x = np.sort(x) + 1
            if x[0] < 0:
                break
        return x

    f(data())
    (replay,) = f._dispatcher._replays
    forks = [step for step in replay.script.body if type(step).__name__ == "Fork"]
    assert len({len(fork.exit.live) for fork in forks}) == 1 < len(forks)


def test_no_path_keeps_an_argument_alive():
    @lazyjit.trace
    def f(x):
        x += 1
        return 1 if x[0] > 0 else 2

    for sign in (1, -1, -1):
        x = signed(sign) * 2
        alive = weakref.ref(x)
        f(x)
        del x
        assert alive() is None
    assert gc.isenabled()


def test_a_direct_entry_takes_every_path():
    def step(v, total):
        total += v
        return v * 2 + total if v.sum() > 0 else v * 3 - total

    traced, totals = lazyjit.trace(step), np.zeros((2, 3))
    calls = dispatch.CALLS_BEFORE_ENTRY + 40
    for k in range(calls):
        v = np.full(3, 1.0 if k < calls - 20 or k % 2 else -1.0)
        assert_same(traced(v, totals[0]), step(v, totals[1]))
    assert traced.__call__.__name__ == "replay"
    assert traced.cache_info()[:2] == (calls - 2, 2)


@pytest.mark.parametrize("bad", [-1.0, np.nan, 0.0])
def test_checks_that_always_pass_are_fused_with_the_work(bad, monkeypatch):
    def f(x, scale):
        if np.any(x < 0) or np.isnan(x).any():
            raise ValueError("out of range")
        return scale / x + 1

    def heard(function, x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return attempt(function, x, 2.0), [str(w.message) for w in caught]

    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 2)
    traced, x = lazyjit.trace(f), np.asfortranarray(data((50, 9)))
    for _ in range(3):
        traced(x, 2.0)
    with lazyjit.metrics.scope() as counted:
        assert_same(traced(x, 3.0), f(x, 3.0))
    assert counted["Sync"] == 1
    for last in (bad, 4.0):
        x[-1, -1] = last
        assert_same(heard(traced, x), heard(f, x))


def test_lengths_that_never_come_back_stop_being_kept():
    f = lazyjit.trace(lambda x, least: x[x > least] * 2.5, backend="numpy")
    x = np.arange(float(N))
    for least in range(40):
        assert_same(f(x, float(least)), x[x > least] * 2.5)
    assert f.cache_info().currsize == 0


def test_a_small_call_with_endless_paths_is_left_to_numpy():
    def f(x):
        y = np.exp(x)
        for k in range(12):
            y = y * 2 + 1 if x[k] > 0 else y * 3 - 1
        return y

    traced = lazyjit.trace(f, backend="numpy")
    inputs = np.random.default_rng(0).normal(size=(90, 12))
    first = [traced(x) for x in inputs]
    assert traced.cache_info().misses <= 64
    for x, result in zip(inputs, first, strict=True):
        np.testing.assert_allclose(result, f(x))
        assert traced(x).tobytes() == result.tobytes()


def test_a_small_path_with_no_replay_is_not_traced_again():
    seen = []

    @lazyjit.trace
    def f(x):
        y = np.exp(x) * 2
        if y.sum() > 100:
            seen.append(sorted(map(id, [x])))
        return y + 1

    for x in (np.zeros(3), *[np.full(3, 9.0)] * 5, np.zeros(3)):
        np.testing.assert_allclose(f(x), np.exp(x) * 2 + 1)
    assert (len(seen), f.cache_info()[:2]) == (5, (1, 2))


@pytest.mark.parametrize(("first", "then"), [("error", "default"), ("ignore", "default")])
def test_a_new_path_is_taken_under_other_warning_filters(first, then):
    @lazyjit.trace(backend="numpy")
    def f(x, out):
        inverse = 1 / x
        out += 1
        return inverse + 1 if x.sum() > 0 else inverse - 1

    out = np.zeros(N)
    for action, sign in ((first, 1), (then, -1), (first, -1), (then, 1)):
        with warnings.catch_warnings(action=action):
            assert_same(f(signed(sign), out), 1 / signed(sign) + sign)
    assert_same(out, np.full(N, 4.0))


def test_a_sum_that_was_traced_while_warnings_were_ignored_warns_later():
    total = lazyjit.trace(lambda x: x.sum(), backend="numpy")
    with warnings.catch_warnings(action="ignore"):
        total(data())
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert total(data() * 1e305) == np.inf


def test_a_sum_heeds_the_functions_own_filter_in_a_replay():
    @lazyjit.trace(backend="numpy")
    def total(x):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "overflow")
            return x.sum()

    with warnings.catch_warnings(record=True, action="always") as heard:
        assert [total(data() * 1e305) for _ in range(2)] == [np.inf] * 2
    assert (heard, total.cache_info().hits) == ([], 1)


def by_an_array(x, rng):
    return x.sum() < 0


def by_a_draw(x, rng):
    return rng.random() < 0.5


@pytest.mark.parametrize("is_kept", [by_an_array, by_a_draw])
def test_a_small_call_is_left_to_numpy_if_a_path_after_its_draw_cannot_replay(is_kept):
    def step(x, rng, chain):
        proposal = (x + rng.integers(-9, 10, 4)) * 2 - 1
        if is_kept(proposal, rng):
            chain.appendleft(untraceable() * 0 + proposal)
        return proposal * 3 + 1

    def run(function):
        rng, chain = np.random.default_rng(0), collections.deque()
        return [function(np.full(4, start), rng, chain) for start in (99, *[0] * 12)], chain

    traced = lazyjit.trace(step, backend="numpy")
    assert_same(run(traced), run(step))
    assert traced.cache_info()[:2] == (0, 1)


def test_a_small_call_is_traced_once_on_a_path_that_raises():
    @lazyjit.trace(backend="numpy")
    def f(x):
        if (x * 2 + 1).min() < 0:
            raise ValueError("negative")
        return x * 3 + 1

    results = [attempt(f, np.full(2, sign)) for sign in (1, -1, -1, 1, -1)]
    good, bad = np.full(2, 4), "raised ValueError"
    assert_same(results, [good, bad, bad, good, bad])
    assert f.cache_info()[:2] == (1, 2)


def stepper(on_the_other_path):
    def step(x, out):
        out += x
        if x[0] > 0:
            return out * 2
        return on_the_other_path(out) if x[1] > 0 else out + untraceable() * 0

    return lazyjit.trace(step)


def test_exact_work_is_left_to_numpy_once_a_path_keeps_being_traced():
    step, out, ones = stepper(np.negative), np.zeros(9000), np.ones(9000)
    results = [step(sign * ones, out)[0] for sign in (1, *[-1] * 30)]
    assert results == [2, *range(0, -30, -1)]
    assert step.cache_info().misses < 20


def test_inexact_work_on_a_resumed_path_keeps_its_kernels():
    step, x = stepper(lambda out: np.exp(out / 7).sum()), np.linspace(-1, 9, 9000)
    x[1] = 1
    step(abs(x), np.zeros(9000))
    first = step(x, np.zeros(9000))
    for _ in range(20):
        step(-abs(x), np.zeros(9000))
    with lazyjit.metrics.scope() as counted:
        assert step(x, np.zeros(9000)) == first
    assert counted["Replay"] == 1


@like_plain
def test_two_arguments_may_become_one_before_a_new_path(jit):
    @jit
    def f(rng, a, b):
        y = (a + b) * rng.integers(1, 3)
        return y + 1 if y[0] > 0 else y - b

    rng, x = np.random.default_rng(0), signed(-1)
    return f(rng, signed(1), signed(1, seed=1)), f(rng, x, x), f(rng, x, x - 1)
