"""Loops in traced functions, at the sizes from which they are compiled."""

import io
import math
import signal
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics
from lazyjit.loops.sites import LEDGER, VISIT_COST
from tests.loops.comparing import difference

N = 30_011


def data(dtype=np.float64):
    return (np.random.default_rng(0).random(N) + 0.5).astype(dtype)


def agrees_compiled(function, make_args, calls=2):
    """The first call bails out of a trace, and the second does not start one."""
    traced = lazyjit.trace(function)
    for _ in range(calls):
        metrics.clear_all()
        assert difference(function, make_args, compiled=traced) is None
        assert metrics.counter_value("LoopRun")


def test_integers_outgrow_64_bits():
    def f(x, bits):
        h = 1
        for i in range(len(x)):
            h = (h * 31 + int(x[i] * 100)) % (1 << (20 if i < N - 50 else bits))
        return h

    agrees_compiled(f, lambda: (data(), 100))


def test_a_variable_takes_the_type_that_the_data_gives_it():
    def f(x, floor):
        best = 0
        for value in x:
            if value > floor and value > best:
                best = value
        return best, value

    for floor in (0.0, 9.0):
        agrees_compiled(f, lambda floor=floor: (data(np.float32), floor))


def test_a_bad_index_raises_on_its_line_after_the_earlier_writes():
    def f(out, places):
        for k, place in enumerate(places):
            if place:
                out[place] += k

    agrees_compiled(f, lambda: (np.zeros(9), np.append(np.arange(N) % 9, [9, 1])))


def test_numpy_warns_of_each_fault():
    def f(x):
        total = np.int8(0)
        for i in range(len(x)):
            if x[i] <= 0:
                total += np.int8(100)
                x[i] = 1 / x[i]
        return total

    agrees_compiled(f, lambda: (np.append(data(), [0.0, -1.0, 0.0]),))


def test_break_else_and_return_leave_the_right_way():
    def f(x, low, high):
        i = 0
        while i < len(x):
            if x[i] < low:
                break
            if x[i] > high:
                return "high", i
            i += 1
        else:
            return "none", i
        return "low", i

    for last in (1.0, 0.0, 9.0):
        agrees_compiled(f, lambda last=last: (np.append(data(), last), 0.1, 5.0))


def test_a_rare_turn_runs_in_python_and_the_rest_stay_compiled():
    def f(x, lines):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 0:
                total += x[i]
            if i % 10_000 == 9_999:
                lines.append(f"{i}: {total}")
                x[i + 1] = 0
        return total

    agrees_compiled(f, lambda: (data(), []))
    assert metrics.counter_value("LoopHandback") == 3


def test_a_loop_in_a_helper_is_compiled():
    def count(x, floor):
        return len([i for i in range(len(x)) if x[i] > floor])

    agrees_compiled(lambda x: count(x, 1.0) + count(x, 1.2), lambda: (data(),))


def test_draws_follow_numpys_stream_and_leave_its_state():
    def f(rng, old):
        place = 0.0
        for _ in range(N):
            if rng.random() < 0.3:
                place += rng.integers(-2, 3) * old.normal()
        return place

    agrees_compiled(f, lambda: (np.random.default_rng(1), np.random.RandomState(2)))


def test_rows_move_and_change_length():
    def f(a, b):
        x = np.zeros(len(b))
        for _ in range(200):
            for i in range(len(b)):
                if a[i, i]:
                    x[i] = (b[i] - a[i, :i] @ x[:i] - (a[i, i + 1 :] * x[i + 1 :]).sum()) / a[i, i]
        return x

    a = np.random.default_rng(0).random((40, 40)) + 40 * np.eye(40)
    traced, b = lazyjit.trace(f), data()[:40]
    np.testing.assert_allclose(traced(a, b), np.linalg.solve(a, b), rtol=1e-12)
    assert metrics.counter_value("LoopRun")


def test_a_nest_over_short_columns_is_compiled_whole():
    def f(q, r):
        for j in range(q.shape[1]):
            q[:, j] /= np.linalg.norm(q[:, j])
            for k in range(j + 1, q.shape[1]):
                r[j, k] = (q[:, j] * q[:, k]).sum()
                q[:, k] -= r[j, k] * q[:, j]

    agrees_compiled(f, lambda: (data()[: 170 * 166].reshape(170, 166), np.zeros((166, 166))))
    assert not metrics.counter_value("RepeatedTurn")


def test_a_ufunc_keeps_the_value_that_kernels_gave_it():
    @lazyjit.trace
    def f(x):
        whole, unequal = np.sin(x) + np.tanh(x), 0
        for i in range(len(x)):
            if np.sin(x[i]) + np.tanh(x[i]) != whole[i]:
                unequal += 1
        return unequal

    assert f(np.tile(data(), 4) * 3) == 0
    assert metrics.counter_value("KernelLaunch") > metrics.counter_value("LoopRun") > 0


def test_a_loop_calls_the_users_numba_function():
    import numba

    @numba.njit
    def split(value, scale=2):
        return int(value * scale), 1 / (value - 1)

    def f(x):
        count, total = 0, 0.0
        for value in x:
            if value > 0.6:
                whole, inverse = split(value)
                count, total = count + whole, total + inverse
        return count, total

    agrees_compiled(f, lambda: (data(),))
    agrees_compiled(f, lambda: (np.append(data(), 1.0),))


def shade(image, x):
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            total = 0.0
            for value in x[:40]:
                total += math.sqrt(x[i] + value * j)
            image[i, j] = total
    return total


@pytest.mark.parametrize("bad_row", [None, 0, 77, 199])
def test_threads_share_independent_turns_and_leave_what_one_thread_would(bad_row):
    def make_args(bad_row=bad_row):
        x = data()[:240]
        x[[] if bad_row is None else 40 + bad_row] = -100
        return np.zeros((240, 64)), x

    traced = lazyjit.trace(shade, threads=3)
    traced(*make_args(None))
    metrics.clear_all()
    assert difference(shade, make_args, compiled=traced) is None
    assert metrics.counter_value("LoopShare")


def test_turns_that_write_what_others_read_stay_on_one_thread():
    def make_args():
        image = np.ones((240, 240))
        return image, image[0]

    traced = lazyjit.trace(shade, threads=3)
    for _ in range(2):
        assert difference(shade, make_args, compiled=traced) is None
    assert metrics.counter_value("LoopRun") and not metrics.counter_value("LoopShare")


def test_a_progress_bar_counts_the_turns_of_a_compiled_loop():
    from tqdm import tqdm

    def f(x):
        total, bar = 0.0, tqdm(range(len(x)), file=io.StringIO())
        for i in bar:
            total += x[i] * x[i - 1]
        return total, bar.n

    traced = lazyjit.trace(f)
    assert traced(data()) == traced(data()) == f(data())
    assert metrics.counter_value("LoopRun")


def test_a_loop_that_would_only_call_python_is_left_to_it():
    @lazyjit.trace
    def f(words, counts):
        for word in words:
            counts[word.lower()] = word.upper()
        return len(counts)

    assert f(["Ab", "aB", "c"] * N, {}) == f(["Ab", "c"] * N, {}) == 2
    assert not metrics.counter_value("LoopCompile")


def spin(job, x):
    while not job.is_cancelled:
        if x[0] >= 0:
            x[0] += 1
            job.steps += 1


def test_a_loop_sees_a_flag_that_another_thread_sets():
    job, x = SimpleNamespace(is_cancelled=False, steps=0), np.zeros(1)

    def cancel():
        while x[0] < 1e7:
            threading.Event().wait(0.01)
        job.is_cancelled = True

    threading.Thread(target=cancel, daemon=True).start()
    lazyjit.trace(spin)(job, x)
    assert job.steps == x[0] and metrics.counter_value("LoopRun")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_ctrl_c_leaves_arrays_and_attributes_in_step():
    job, x = SimpleNamespace(is_cancelled=False, steps=0), np.zeros(1)

    def press(*_):
        if x[0] > 1e7:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    old = signal.signal(signal.SIGALRM, press)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            lazyjit.trace(spin)(job, x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)
    assert job.steps == x[0] and metrics.counter_value("LoopRun")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_a_signal_handler_sees_arrays_and_attributes_in_step():
    job, x, leads = SimpleNamespace(is_cancelled=False, steps=0), np.zeros(1), []

    def save(*_):
        if metrics.counter_value("LoopRun"):
            leads.append(x[0] - job.steps)
            job.is_cancelled = len(leads) >= 8

    old = signal.signal(signal.SIGALRM, save)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        lazyjit.trace(spin)(job, x)
        assert signal.getsignal(signal.SIGALRM) is save
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)
    assert len(leads) >= 8 and set(leads) <= {0, 1}  # Python too may be between the two lines


def test_a_loop_compiled_for_two_objects_notices_when_they_are_one():
    def f(first, second, x):
        for i in range(len(x)):
            first.count += 1
            x[i] = second.count

    traced = lazyjit.trace(f)
    for are_one in (False, False, True, False):
        first, x = SimpleNamespace(count=0), np.zeros(N)
        traced(first, first if are_one else SimpleNamespace(count=0), x)
        np.testing.assert_array_equal(x, np.arange(1, N + 1) * are_one)
    assert metrics.counter_value("LoopRun") >= 3


def positives(x):
    total = 0.0
    for value in x:
        if value > 1:
            total += math.sqrt(value)
    return total


def test_a_function_with_short_loops_runs_as_written_until_it_is_given_a_long_one():
    traced, short = lazyjit.trace(positives), data()[:20]
    for _ in range(1000):
        traced(short)
    before = LEDGER.spent
    for _ in range(100):
        traced(short)
    assert LEDGER.spent - before < 10 * VISIT_COST
    for _ in range(3):
        metrics.clear_all()
        assert traced(data()) == positives(data()) and metrics.counter_value("LoopRun")


def test_no_array_outlives_the_call():
    x, traced = data(), lazyjit.trace(positives)
    traced(x), traced(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None and metrics.counter_value("LoopRun") == 2


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_other_backends_run_the_plain_loop(backend):
    assert lazyjit.trace(backend=backend)(positives)(data()) == positives(data())
    assert not metrics.counter_value("LoopRun")


def test_explain_says_how_each_loop_ran():
    @lazyjit.trace
    def f(x):
        labels = []
        for value in x:
            labels.append(f"{value:.1f}")
        return positives(x)

    f(data())
    reasons = [finding.reason for finding in f.explain(data()).loops]
    assert reasons[0].startswith("compiled")
    assert reasons[1].startswith("left to Python: on line") and "f-string" in reasons[1]

    @lazyjit.trace
    def g(x):
        for _ in range(3):
            x = x * 2
        return x

    assert [finding.reason for finding in g.explain(data()).loops] == ["unrolled"]


def test_a_program_with_no_hot_loop_does_not_import_the_compiler(tmp_path):
    script = tmp_path / "short.py"
    script.write_text(
        "import sys, numpy as np, lazyjit\n"
        "@lazyjit.trace(backend='numpy')\n"
        "def f(x):\n"
        "    for i in range(len(x)):\n"
        "        x[i] = x[i] > 0 and 2\n"
        "f(np.ones(500))\n"
        "assert 'lazyjit.loops.running' not in sys.modules\n"
    )
    subprocess.run([sys.executable, script], check=True)
