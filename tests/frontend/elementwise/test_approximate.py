"""Every approximate ufunc keeps its bound, and is right at its special values."""

from pathlib import Path

import numpy as np
import pytest
import scipy.special

from lazyjit.frontend.elementwise.approximate import ELEMENTARY_ULPS
from tests.backends.cpu.kernels import pytest_on
from tests.frontend.elementwise import accuracy
from tests.frontend.elementwise.accuracy import assert_none, compiled, differs, eager

CASES = accuracy.cases(exact=False)
REAL = [name for name, (_, loop) in CASES.items() if loop[0].kind == "f"]
COMPLEX = [name for name in CASES if name not in REAL]


@pytest.mark.parametrize("case", CASES)
def test_the_error_is_within_the_bound(case):
    rule, loop = CASES[case]
    count = 600 if accuracy.needs_mpmath(rule, loop[0]) else 10_000
    arrays = accuracy.operands(rule, loop, np.random.default_rng(0), count)
    got = compiled(rule.ufunc, *arrays)
    errors = accuracy.errors(rule, arrays, got)
    assert_none(errors > rule.ulps, *arrays, got, errors)


def test_the_docs_state_every_bound():
    page = (Path(__file__).parents[3] / "docs/accuracy.md").read_text()
    rows = {f"| `{accuracy.label(rule)}` | {rule.ulps} |" for rule, _ in CASES.values()}
    assert [row for row in rows if row not in page] == []


def is_special(x):
    return (x == 0) | ~np.isfinite(x)


@pytest.mark.parametrize("case", REAL)
def test_real_zeros_infinities_and_nans_are_right(case):
    rule, loop = CASES[case]
    arrays = accuracy.every_pair(*map(accuracy.special_values, loop))
    got = compiled(rule.ufunc, *arrays)
    wanted = eager(accuracy.true_values(rule, arrays).astype, got.dtype)
    assert_none(differs(got, wanted) & (is_special(got) | is_special(wanted)), *arrays, got, wanted)
    assert_none(accuracy.errors(rule, arrays, got) > rule.ulps, *arrays, got, wanted)


@pytest.mark.parametrize("case", COMPLEX)
def test_complex_zeros_infinities_and_nans_are_numpys(case):
    rule, loop = CASES[case]
    arrays = accuracy.every_pair(*map(accuracy.special_values, loop))
    got, wanted = compiled(rule.ufunc, *arrays), eager(rule.ufunc, *arrays)
    if rule.ufunc is np.arccosh:  # C17's value, which NumPy 2.0's wheels do not yet give
        (z,) = arrays
        wanted[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    for ours, theirs, other in [
        (got.real, wanted.real, wanted.imag),
        (got.imag, wanted.imag, wanted.real),
    ]:
        # C leaves the sign open beside a NaN.
        ours, theirs = (np.where(np.isnan(other), abs(x), x) for x in (ours, theirs))
        is_close = np.isclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
        wrong_zero = (ours == theirs) & differs(ours, theirs)
        assert_none(~is_close | wrong_zero, *arrays, got, wanted)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("ufunc", [np.divide, np.reciprocal])
def test_complex_division_overflows_and_underflows_as_numpys_does(ufunc, dtype):
    arrays = accuracy.specials_and_samples([np.dtype(dtype)] * ufunc.nin, 10_000)
    got, wanted = compiled(ufunc, *arrays), eager(ufunc, *arrays)
    errors = accuracy.ulp_errors(got, wanted.astype(np.clongdouble))
    assert_none(errors > ELEMENTARY_ULPS, *arrays, got, wanted)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_round_numbers_come_out_exactly(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    twos, small = np.ldexp(np.ones_like(n), n.astype(int)), np.arange(1, 11, dtype=dtype)
    sides = np.arange(1, 200, dtype=dtype)
    zero, one = np.zeros(1, dtype), np.ones(1, dtype)
    for ufunc, arrays, wanted in [
        (np.exp2, [n], twos),
        (np.log2, [twos], n),
        (np.power, [np.full_like(n, 2), n], twos),
        (np.log10, [(10.0 ** small.astype(float)).astype(dtype)], small),
        (np.power, [np.full_like(small, 10), small], 10.0 ** small.astype(float)),
        (np.power, [sides, np.full_like(sides, 3)], sides * sides * sides),
        (np.power, [sides, np.full_like(sides, 2)], sides * sides),
        (np.power, [sides * sides, np.full_like(sides, 0.5)], sides),
        (np.cbrt, [sides * sides * sides], sides),
        (np.hypot, [3 * sides, 4 * sides], 5 * sides),
        (np.hypot, [twos, 0 * twos], twos),
        (np.exp, [zero], one),
        (np.cos, [zero], one),
        (np.cosh, [zero], one),
        (np.sin, [one * (np.pi / 2)], one),
        (np.cos, [one * np.pi], -one),
        (np.arcsin, [one], one * (np.pi / 2)),
        (np.arccos, [-one], one * np.pi),
        (np.arctan, [one], one * (np.pi / 4)),
        (np.logaddexp, [zero, zero], one * np.log(2).astype(dtype)),
        (scipy.special.ndtr, [zero], one / 2),
        (scipy.special.expit, [zero], one / 2),
        (scipy.special.erfc, [zero], one),
    ]:
        got = compiled(ufunc, *arrays)
        assert_none(got != wanted, np.full(got.shape, ufunc.__name__), *arrays, got)


@pytest.mark.parametrize("ufunc", [np.sin, np.cos, np.tan])
def test_the_float32_nearest_to_each_multiple_of_half_pi_keeps_the_bound(ufunc):
    x = (np.arange(100_000) * (np.pi / 2)).astype(np.float32)
    got = compiled(ufunc, x)
    assert_none(accuracy.ulp_errors(got, ufunc(x.astype(float))) > ELEMENTARY_ULPS, x, got)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bounded_functions_stay_in_their_range(dtype):
    """Or else `arccos(cos(x))` and `sqrt(1 - tanh(x)**2)` would give NaN."""
    rng = np.random.default_rng(0)
    peaks = rng.integers(-99, 99, 50_000) * (np.pi / 2)
    near = peaks + rng.normal(size=peaks.size) * 10 ** rng.uniform(-9, -2, peaks.size)
    x = np.concatenate([near, rng.uniform(-40, 40, 50_000)]).astype(dtype)
    special = scipy.special
    for ufunc in np.sin, np.cos, np.tanh, special.erf, special.ndtr, special.expit:
        got = compiled(ufunc, x)
        assert_none(abs(got) > 1, np.full(got.shape, ufunc.__name__), x, got)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_odd_and_even_functions_are_symmetric(dtype):
    x = accuracy.samples(np.random.default_rng(0), np.dtype(dtype), 5000)
    odd = "sin tan arcsin arctan sinh tanh arcsinh arctanh cbrt".split()
    for name in [*odd, "cos", "cosh"]:
        right, left = (compiled(getattr(np, name), side) for side in (x, -x))
        mirrored = -right if name in odd else right
        assert_none(differs(left, mirrored), np.full(x.shape, name), x, right, left)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_value_does_not_depend_on_its_place_in_a_vector(dtype):
    def functions(x):
        return np.exp(x), np.log(x), np.sin(x), x**-0.5

    x = np.random.default_rng(0).uniform(0, 9, 99).astype(dtype)
    whole = compiled(functions, x)
    for part in np.s_[5, ...], np.s_[3:6], np.s_[1:], np.s_[::7]:
        for got, wanted in zip(compiled(functions, x[part]), whole, strict=True):
            assert got.tolist() == wanted[part].tolist()


@pytest.mark.parametrize(("cpu", "register_bytes"), [("generic", 16), ("haswell", 32)])
def test_real_functions_and_casts_keep_their_promises_on_older_processors(cpu, register_bytes):
    """They use other formulas than AVX-512 does, and the oldest have no fused multiply-add."""
    files = __file__, "tests/ir/test_casts.py"
    chosen = "(approximate and not (older or complex or float16)) or (casts and float16)"
    assert "passed" in pytest_on(cpu, register_bytes, "-k", chosen, *files)
