"""A linked ufunc among other operations: its loops, masks, warnings and errors."""

import itertools
import math
import pickle
import subprocess
import sys
import warnings

import numba
import numpy as np
import pytest

import lazyjit
from lazyjit.linking import formulas, overloads
from tests.backends.cuda.helpers import needs_extra, run_python
from tests.linking.comparison import BACKENDS, assert_fuses, lazily, operand, outcome


@numba.vectorize(["f8(f8)"])
def inverse(x):
    return 1 / x


@numba.vectorize(["f8(f8)"])
def checked_root(x):
    if x < -100:
        raise KeyError("far too small")
    if x < 0:
        raise ValueError("negative")
    return math.sqrt(x)


def collatz_steps(n):
    """It never ends for 0."""
    steps = 0
    while n != 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


def test_it_shares_one_kernel_with_its_neighbours():
    x = operand("d")
    with lazyjit.metrics.scope() as counted:
        assert_fuses(lambda x: inverse(x * 2 + 1) - x, x)
    assert (counted["Sync"], counted["KernelLaunch"]) == (1, 1)


OPERANDS = [np.ones(3, code) for code in "bifd"] + [2, 2.5, np.float32(2), True]


@pytest.mark.parametrize("signatures", [[], ["i4(i4, i4)", "f4(f4, f4)", "f8(f8, f8)"]])
def test_loops_are_chosen_and_compiled_as_numba_would(signatures):
    ours, theirs = (numba.vectorize(signatures)(lambda a, b: a + b) for _ in range(2))
    with lazyjit.options(backend="numpy", strict=True):
        for array, other in itertools.product(OPERANDS[:4], OPERANDS):
            assert outcome(lazily(ours), array, other) == outcome(theirs, array, other)
            assert ours.types == theirs.types


def test_a_call_that_fits_no_signature_raises_numbas_error():
    assert outcome(lazily(inverse), np.ones(3, complex)) == outcome(inverse, np.ones(3, complex))


@pytest.mark.parametrize("backend", BACKENDS)
def test_elements_that_a_mask_leaves_out_neither_warn_nor_raise(backend):
    x = np.round(operand("d"))
    assert not assert_fuses(
        lambda x: inverse(checked_root(x[x > 0])).max()[None], x, backend=backend
    )
    assert assert_fuses(lambda x: inverse(x[x >= 0]).max()[None], x, backend=backend)


def test_a_loop_sees_no_idle_lane_no_masked_element_and_nothing_after_an_error():
    """In a process of its own, since the failure would be never to return."""
    script = """
import numba, numpy as np, pytest, lazyjit
from tests.linking.test_ufuncs import collatz_steps, assert_fuses, BACKENDS
steps, n = numba.vectorize(collatz_steps), np.arange(1, 38)
for backend in BACKENDS:
    assert_fuses(steps, n, backend=backend)
    assert_fuses(lambda n: steps(n[n > 0]).max()[None], n - 9, backend=backend)
    assert_fuses(lambda n: steps((n - 1)[n]), n, backend=backend)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("last", [-1, -1000])
def test_the_last_element_to_raise_decides_the_exception(order, last):
    x = np.ones((7, 9), order=order)
    x[5, 1], x[1, 5] = -1001 - last, last
    assert_fuses(checked_root, x)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_warnings_from_a_branch_that_is_not_taken_are_numbas_own(backend):
    """Its vector loop computes both sides, and its scalar loop may not."""
    guarded = numba.vectorize(["f8(f8)"])(lambda x: 1 / x if x != 0 else 0)
    for length in (1, 200):
        assert_fuses(guarded, np.zeros(length), backend=backend)


def test_warnings_from_code_that_is_hoisted_out_of_a_loop_are_numbas_own():
    @numba.vectorize(["f8(f8, i8)"])
    def hoisted(x, n):
        total = 0.0
        for k in range(n):
            if math.sin(total) <= 2 - k // 4321:
                total += 1
                continue
            total = -3 * math.sqrt(x)
        return total

    assert_fuses(hoisted, np.full(50, -1.0), np.full(50, 3))


def test_clean_data_runs_the_ufunc_only_in_the_kernel(monkeypatch):
    x, runs = operand("d"), []
    assert_fuses(inverse, x)
    run = overloads.Overload.run
    monkeypatch.setattr(overloads.Overload, "run", lambda *args: runs.append(1) or run(*args))
    assert_fuses(inverse, x)
    with np.errstate(all="ignore"):
        assert_fuses(inverse, np.round(x))
    assert not runs
    assert assert_fuses(inverse, np.round(x)) == ["divide by zero encountered in inverse"]
    assert runs == [1]


def test_a_nan_that_only_passes_through_runs_the_ufunc_only_in_the_kernel(monkeypatch):
    blend = numba.vectorize(["f8(f8, f8)"])(lambda a, b: (a * a + 1) * math.exp(b) + b)
    a, b = operand("d"), operand("d", 1)
    a[::7] = b[::5] = np.nan
    assert_fuses(blend, a, b)
    runs, run = [], overloads.Overload.run
    monkeypatch.setattr(overloads.Overload, "run", lambda *args: runs.append(1) or run(*args))
    assert not assert_fuses(blend, a, b)
    assert not runs
    a[5] = 1e200  # its square overflows, and then meets a NaN
    assert assert_fuses(blend, a, b) == ["overflow encountered in <lambda>"]


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: 0.5 * x * x if abs(x) <= k else k * (abs(x) - 0.5 * k),
        lambda x, k: x if x > k else math.log1p(math.exp(x)),
    ],
)
def test_a_comparison_with_a_nan_warns_just_where_numbas_does(function, backend, monkeypatch):
    ufunc, x = numba.vectorize(["f8(f8, f8)"])(function), operand("d")
    x[::7] = np.nan
    for args in [(x, np.ones_like(x)), (x[:1], 1.0), (x.astype("f"), 1.0)]:
        assert_fuses(ufunc, *args, backend=backend)
    assert_fuses(lambda x: ufunc(x[x != 0], 1.0).max()[None], x, backend=backend)
    if not assert_fuses(ufunc, x, 1.0, backend=backend):
        monkeypatch.delattr(overloads.Overload, "run")  # so that only the kernel can run it
        assert_fuses(ufunc, x, 1.0, backend=backend)


def test_a_warning_names_the_users_file():
    with pytest.warns(RuntimeWarning, match="divide by zero") as heard:
        np.asarray(inverse(lazyjit.lazy(np.zeros(40))))
    assert [warning.filename for warning in heard] == [__file__]


@needs_extra
def test_cuda_links_arithmetic_and_calls_the_rest_on_the_host():
    script = """
import math, numba, numpy as np, lazyjit
from tests.linking.test_ufuncs import assert_fuses, checked_root, collatz_steps, inverse
assert assert_fuses(lambda x: inverse(checked_root(x)), np.arange(9.0), backend="cuda")
assert_fuses(checked_root, np.arange(-1.0, 9), backend="cuda")
steps, n = numba.vectorize(collatz_steps), np.arange(1, 9)
assert_fuses(lambda n: steps(n[n > 0]).max()[None], n - 3, backend="cuda")
log = numba.vectorize(lambda x, k: math.log(x) * k)
assert assert_fuses(lambda x: log(x - 1, 2.5) + 1, n / 1, backend="cuda")
recorded = steps(lazyjit.lazy(n) + 1) * 2
with lazyjit.options(backend="cuda"), lazyjit.metrics.scope() as counted:
    assert np.array_equal(recorded, steps(n + 1) * 2)
assert [k for k in dict(counted) if k.startswith("numpy::numba.collatz_steps")]
"""
    run_python("-c", script, NUMBA_ENABLE_CUDASIM="1")


def test_errstate_makes_a_fault_an_error():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="in inverse"):
        lazily(inverse)(np.zeros(40))


def test_verify_accepts_it():
    with lazyjit.options(verify=True), warnings.catch_warnings(action="ignore"):
        got = lazily(lambda x: inverse(np.exp(x) - 1).cumsum())(x := np.arange(-5.0, 50))
        assert np.allclose(got, inverse(np.exp(x) - 1).cumsum())


def test_a_formula_can_be_pickled():
    choice = overloads.choose(inverse, [np.dtype(float)], before_compiling=bool)
    formula = formulas.result_formula(formulas.link(choice.overload))
    copy = pickle.loads(pickle.dumps(formula))
    assert (copy.name, copy.routine.code) == (formula.name, formula.routine.code)
