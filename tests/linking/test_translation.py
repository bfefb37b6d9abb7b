"""What Numba emits for each construct gives the same bits, errors and warnings in a kernel."""

import cmath
import math
import random
import subprocess
import sys

import numba
import numpy as np
import pytest

import lazyjit
from tests.linking.comparison import assert_fuses, lazily, operand, outcome

KNOTS = np.array([-2, 0.25, 1.5, 3, 4])
GRID = np.arange(12, dtype=np.int32).reshape(3, 4)
LARGE = np.arange(200_000.0)
PACKED = np.array([(1, 2.5, 3), (4, 5.5, 6)], "i1, f8, i4")
WEIGHTS = (1.0, 2.0, 5.0, 9.0)


@numba.njit
def halves(x):
    return x / 2 if x > 0 else -x, x * x


def arithmetic(a, b):
    return a * b + a / b - b


def division(a, b):
    return a // b + a % b


def choices(a, b):
    return max(a, b) - min(a, 2) + max(0, b) + (a if a > b * 2 else abs(b))


def rounding(x):
    if math.isnan(x) or abs(x) > 1e9:
        return math.isinf(x) + math.copysign(2, x)
    return math.floor(x) + math.ceil(x) + round(x) + int(x) + np.sign(x)


def library(x):
    return math.log(x) + math.erf(x) if x > 0 else math.sin(x) * math.ldexp(x, 3) + 2**x


def powers(x):
    return 10**x + x**0.5


def complex_library(z):
    return abs(z) + cmath.exp(z / 100)


def tables(i):
    return KNOTS[i % 5] + WEIGHTS[i & 3] + GRID[i % 3, i & 3]


def search(x):
    k = 0
    while k < 4 and KNOTS[k] < x:
        k += 1
    for weight in KNOTS:
        x = x * 0.5 + weight
    return KNOTS[k] * x


def helpers(x):
    a, b = halves(x)
    return a + halves(b - 3)[0]


def saturation(a, b):
    return min(max(a + b, -128), 127) * 1000 + min(max(a - b, -128), 127)


def hashing(x):
    x ^= x >> np.uint64(33)
    x *= np.uint64(0xFF51AFD7ED558CCD)
    return x << np.uint64(7) | x >> np.uint64(57)


def common_divisor(a, b):
    return math.gcd(a % 10007, b % 10007)


def escape_time(a, b):
    z = 0j
    for turn in range(50):
        z = z * z + complex(a, b)
        if z.real * z.real + z.imag * z.imag > 4:
            return turn
    return 50


def nested_loops(n):
    total = 0.0
    for i in range(n % 6):
        for j in range(i + 3):
            if j == 4:
                continue
            total += math.sin(total + n * j)
            if total > 2:
                break
    return total


def errors(x):
    if x > 1e5:
        raise ValueError("too large")
    if x < -1e5:
        raise KeyError("too small", 2)
    return 1 / x


# Each runs on the default backend, and these on the others too.
ON_ALL = [(library, "f"), (nested_loops, "q"), (errors, "d"), (tables, "i")]
CASES = [
    *((arithmetic, codes) for codes in ("dd", "DD", "hB", "??")),
    *((division, codes) for codes in ("ff", "qq", "II")),
    *((function, "d") for function in (rounding, library, powers, search, helpers)),
    *((function, "dd") for function in (choices, escape_time)),
    *((complex_library, "F"), (hashing, "Q"), (common_divisor, "qq"), (saturation, "bb")),
]


@pytest.mark.parametrize(("function", "codes"), CASES + ON_ALL)
def test_a_ufunc_is_linked_exactly(function, codes):
    ufunc = numba.vectorize(function)
    for backend in ("cpu", "numpy", "numba")[: 3 if (function, codes) in ON_ALL else 2]:
        for is_wild in (False, True):
            arrays = [operand(code, k, is_wild=is_wild) for k, code in enumerate(codes)]
            assert_fuses(ufunc, *arrays, backend=backend)


def prints(x):
    if x > 1e9:
        print(x)
    return x


def draws(x):
    return x + 0 * random.random()


def reads_a_large_array(x):
    return LARGE[int(abs(x))]


def allocates(x):
    return np.empty(int(abs(x)) + 1).ctypes.data % 1 + x


def formats_an_error(x):
    if x > 1e9:
        raise ValueError("too large", x)
    return x


class Logged(Exception):
    def __init__(self):
        print("raised")


def logs_an_error(x):
    if x > 1e9:
        raise Logged
    return x


@numba.njit
def fibonacci(n):
    return 1 if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (prints, {}, "calls the interpreter"),
        (draws, {}, "draws random numbers"),
        (reads_a_large_array, {}, "memory that may change"),
        (allocates, {}, "allocates memory"),
        (formats_an_error, {}, "not a constant"),
        (logs_an_error, {}, "runs Python code"),
        (lambda x: fibonacci(int(abs(x))), {}, "recursive"),
        (lambda x: x * x + 1, {"fastmath": True}, "fastmath"),
    ],
)
def test_what_is_not_shown_to_be_pure_runs_in_numba_with_a_reason(function, options, reason):
    ufunc, x = numba.vectorize(["f8(f8)"], **options)(function), operand("d")
    with lazyjit.options(strict=True), pytest.raises(lazyjit.FallbackError, match=reason):
        lazily(ufunc)(x)
    with lazyjit.metrics.scope() as counted:
        assert np.array_equal(lazily(ufunc)(x), ufunc(x))
    assert counted[f"numpy::{function.__name__}"] == 1


def test_a_trial_refuses_a_wrong_translation(monkeypatch):
    from lazyjit.linking import arithmetic

    monkeypatch.setitem(arithmetic.BINARY, "fsub", arithmetic.BINARY["fadd"])
    with lazyjit.options(strict=True), pytest.raises(lazyjit.FallbackError, match="a trial gave"):
        lazily(numba.vectorize(lambda a, b: a - b))(operand("d"), operand("d", 1))


def test_a_trial_spares_the_function_indices_that_are_out_of_range():
    spread = numba.vectorize(lambda i: KNOTS[i * 2**40 if i > 4 else i])
    assert_fuses(spread, np.arange(5))


def test_the_fields_of_packed_records_are_read_where_they_lie():
    """No sample of the trial is in range, so nothing else would notice."""
    fields = numba.vectorize(lambda year: PACKED[year - 2000]["f1"] * PACKED[year - 2000]["f2"])
    years = np.array([2000, 2001])
    assert lazily(fields)(years).tolist() == [7.5, 33]
    assert_fuses(fields, years)


def test_a_shift_by_the_width_or_more_gives_what_numbas_loop_does():
    counts = np.arange(256) % 100
    bit = numba.vectorize(lambda k: 1 << k)
    assert outcome(lazily(bit), counts) == outcome(bit, counts)
    assert_fuses(numba.vectorize(lambda k: 1 << (k & 63)), counts)


def test_a_trial_spares_the_function_an_endless_loop_whose_result_is_not_used():
    """In a process of its own, since the failure would be never to return."""
    script = """
import numba, numpy as np, lazyjit
@numba.njit
def vanishes(x):
    while x != 0:
        x *= 0.5
    return True
assert lazyjit.trace(lambda x: x * vanishes(x[6]))(np.arange(1.0, 50_000))[6] == 7
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
