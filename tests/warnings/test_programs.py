"""Whole calls warn as they do in NumPy: the same words, lines and order, however they are run."""

import copy
import gc
import runpy
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics
from lazyjit.tracing.dispatch import CALLS_BEFORE_ENTRY
from tests.warnings.hearing import heard, heard_on_own_lines
from tests.warnings.programs import PROGRAMS, tables

N = 20_011


def gap(value=0.0):
    x = np.linspace(1, 2, N)
    x[N // 3] = value
    return x


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_program_warns_as_it_does_in_numpy(function, backend):
    traced, said = lazyjit.trace(function, backend=backend, strict=True), 0
    for x in tables():
        want = heard_on_own_lines(function, x.copy())
        assert heard(traced, x)[1] == want, x[[0, -1], [0, -1]]
        said += len(want)
    assert said or function.__name__ == "masks_avoid_trouble"


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_trouble_in_one_call_changes_no_bit_of_the_next(function):
    traced = lazyjit.trace(function, strict=True)
    traced.cache_clear()
    first, *_, last = [(x, heard(traced, x)[0]) for x in tables()]
    np.testing.assert_equal(first, last)


def test_clean_data_and_masks_never_need_a_closer_look():
    (function,) = [x for x in PROGRAMS if x.__name__ == "masks_avoid_trouble"]
    lazyjit.runtime.clear()
    traced = lazyjit.trace(function)
    for x in tables():
        traced(x)
    assert metrics.counter_value("KernelLaunch") and not metrics.counter_value("FaultCompile")


def test_nor_does_trouble_that_the_filters_would_drop():
    inverse = lazyjit.trace(lambda x: 3 / x - 17)
    with warnings.catch_warnings(action="ignore"):
        inverse(gap())
    assert not metrics.counter_value("FaultCompile")
    assert len(heard(inverse, gap())[1]) == metrics.counter_value("FaultCompile") == 1


def test_the_quickest_replay_warns_too():
    def scaled(x, k):
        return x / k

    traced, x = lazyjit.trace(scaled), np.ones(8, np.float32)
    for _ in range(2 * CALLS_BEFORE_ENTRY):
        traced(x, 2.0)
    for k in (0.0, 2.0, 1e300, 0.0, 1e-40):
        got, want = heard(traced, x, k), heard(scaled, x, k)
        np.testing.assert_equal(got, want)
    assert traced.cache_info().misses == 2  # a scalar that float32 cannot hold has its own graph


def test_a_loop_warns_on_each_turn_and_a_value_computed_twice_warns_once():
    def function(x, index):
        inverse, total = 1 / x, 0
        for _ in range(3):
            total = total + np.log(x)
        x[index] = inverse[index]  # the index is checked first, by a graph of its own
        return total + inverse

    traced, index = lazyjit.trace(function), np.arange(N)
    for _ in range(3):
        assert heard(traced, gap(), index)[1] == heard(function, gap(), index)[1]


def test_nothing_is_said_of_lines_after_an_error():
    def function(x, index):
        before = 1 / x
        picked = before[index]
        return np.log(picked * 0), np.log(x)

    def attempt(f, index):
        try:
            f(gap(), index)
        except IndexError:
            return "refused"

    traced = lazyjit.trace(function)
    for index in (np.arange(9), np.arange(9) * N, np.arange(9) * N):
        assert heard(attempt, traced, index) == heard(attempt, function, index)


def test_a_real_result_for_a_complex_target_under_a_mask_warns():
    def function(x):
        return np.add(x, 1, out=np.zeros(x.shape, complex), where=x > 1.5)

    assert heard(lazyjit.trace(function), gap())[1] == heard(function, gap())[1] != []


def test_a_method_on_a_line_of_its_own_warns_there():
    def function(x):
        return (
            x.clip(0, 9)
            .copy()
            .astype(int)
        )  # fmt: skip

    assert heard(lazyjit.trace(function), gap(np.nan))[1] == heard(function, gap(np.nan))[1] != []


def test_a_faulty_cast_that_is_an_error_has_written():
    def function(x, out):
        out[:] = x * 1e300

    out = np.zeros(N, np.float32)
    with as_errors(), pytest.raises(RuntimeWarning, match="overflow encountered in cast"):
        lazyjit.trace(function)(gap(1), out)
    assert np.isinf(out).all()


@pytest.mark.parametrize("n", [3, 150_000])
@pytest.mark.parametrize("by_filter", [False, True])
def test_a_faulty_write_to_an_overlapping_argument_is_made_before_its_error(n, by_filter):
    traced = lazyjit.trace(lambda a, b, k: np.divide(b[10 : 10 + n], k, out=a[:n]))
    strictly = partial(warnings.catch_warnings, action="error")
    for divisor, due in [(0.0, np.inf), (2.0, 0.5), (0.0, np.inf)]:
        memory = np.ones(200_000)
        outcome = nullcontext() if divisor else pytest.raises((FloatingPointError, RuntimeWarning))
        with outcome, strictly() if by_filter else np.errstate(divide="raise"):
            traced(memory[:-1], memory[1:], divisor)
        assert (set(memory[:n]), set(memory[n:])) == ({due}, {1})


def test_explicit_mode_obeys_the_filters_of_the_line():
    with warnings.catch_warnings(action="ignore"):
        logarithms = np.log(lazyjit.lazy(gap()))
    assert heard(np.asarray, logarithms)[1] == []
    assert len(heard(np.asarray, np.log(lazyjit.lazy(gap())))[1]) == 1


def test_a_script_that_has_warned_leaves_nothing_behind(tmp_path):
    script = tmp_path / "script.py"
    lines = "import numpy as np, lazyjit", f"x = np.zeros({N})", "lazyjit.trace(lambda x: 1 / x)(x)"
    script.write_text("\n".join(lines))
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="default") as caught:
            array = weakref.ref(runpy.run_path(str(script))["x"])
        gc.collect()
        assert (len(caught), array()) == (1, None)


def test_by_default_a_line_warns_once():
    traced = lazyjit.trace(lambda x: np.sqrt(x - 1.5))
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(3):
            traced(gap())
    assert len(caught) == 1


def test_a_filter_can_name_the_users_module():
    traced = lazyjit.trace(lambda x: np.log(x))  # noqa: PLW0108
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", module=__name__)
        assert [traced(gap()).min() for _ in range(2)] == [-np.inf] * 2


class Model:
    def __init__(self):
        self.steps, self.before, self.after = 0, np.zeros(N), np.zeros(N)

    def write_around(self, x):
        self.before += 1
        inverse = 1 / x
        self.after[:] = inverse

    def write_in_place(self, x):
        self.before += 1
        self.before /= x
        self.after += 1

    def count_around(self, x):
        self.steps += 1
        inverse = 1 / x
        self.steps += 10
        return inverse

    def catch(self, x):
        try:
            self.before = np.log(x)
        except (RuntimeWarning, FloatingPointError):
            self.steps -= 1


def as_errors():
    return warnings.catch_warnings(action="error")


def raising():
    return np.errstate(divide="raise")


@pytest.mark.parametrize("strictness", [as_errors, raising])
@pytest.mark.parametrize("name", ["write_around", "write_in_place", "count_around", "catch"])
def test_a_warning_that_is_an_error_keeps_earlier_effects_and_has_no_later_ones(name, strictness):
    def history(method):
        model, states = Model(), []
        for _ in range(2):
            method(model, gap(1))  # a replay from before warnings were errors
        for x in (gap(), gap(1), gap(1), gap()):
            with strictness():
                try:
                    method(model, x)
                except (RuntimeWarning, FloatingPointError) as error:
                    states.append((type(error), str(error), method_line(error)))
            states.append(copy.deepcopy(vars(model)))
        return states

    def method_line(error):
        lines, trace = [], error.__traceback__
        while trace:
            lines += [trace.tb_lineno] * (trace.tb_frame.f_code.co_filename == __file__)
            trace = trace.tb_next
        return lines[-1]

    plain = getattr(Model, name)
    got, want = history(lazyjit.trace(plain)), history(plain)
    for state in (*got, *want):
        if isinstance(state, dict):
            state["before"] = state["before"].round(9)
    np.testing.assert_equal(got, want)


def test_kernels_still_run_and_replay_while_warnings_are_errors():
    traced = lazyjit.trace(lambda x: np.exp(-x) / x.sum(), strict=True)
    with as_errors():
        for _ in range(3):
            traced(gap())
    assert traced.cache_info().hits == 2


def test_an_errstate_block_keeps_its_kernels_and_raises_before_it_ends():
    def check(x):
        with raising():
            inverse = 1 / x  # noqa: F841
        return x * 2

    traced = lazyjit.trace(check, strict=True)
    for _ in range(2):
        assert traced(gap(1))[0] == 2
        with pytest.raises(FloatingPointError, match="divide by zero encountered in divide"):
            traced(gap())
    assert traced.cache_info().misses == 1


@pytest.mark.parametrize("mode", ["call", "log"])
def test_a_callback_and_underflow_are_numpys_own(mode):
    class Listener(list):
        def __call__(self, kind, _):
            self.append(kind)

        write = list.append

    def function(x):
        return 1 / x, x * 1e-200 * 1e-200, np.radians(x * 1e-307)

    got, want = Listener(), Listener()
    for f, listener in ((lazyjit.trace(function), got), (function, want)):
        with np.errstate(all=mode, call=listener):
            f(gap())
    assert got == want and len(want) == 3


def test_a_block_hears_of_a_value_that_it_drops():
    def function(x):
        with warnings.catch_warnings(record=True, action="always") as caught:
            np.log(x)
            narrow = np.zeros(N, np.float32)
            narrow[:] = x * 1e300
            narrow = None
            constant = np.zeros(N) / 0
        return len(caught), constant[0]

    np.testing.assert_equal(heard(lazyjit.trace(function), gap()), heard(function, gap()))


def test_threads_hear_only_their_own_trouble():
    def outcome(k):
        with raising():
            try:
                return traced(gap(k % 2)).size
            except FloatingPointError:
                return None

    traced = lazyjit.trace(lambda x: 1 / x + 3)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, range(200))) == [None, N] * 100


def test_calls_on_threads_leave_the_filters_alone():
    tail = lazyjit.trace(lambda x, q: np.percentile(x, q))  # noqa: PLW0108
    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(tail, [gap()] * 60, np.linspace(1, 99, 60).tolist()))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before
