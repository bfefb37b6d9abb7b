"""The formulas for a known right operand agree with the ufuncs that they stand for."""

import numpy as np
import pytest

from lazyjit.frontend.elementwise import with_scalar
from lazyjit.frontend.elementwise.approximate import COMPLEX_POWER_ULPS, ELEMENTARY_ULPS
from lazyjit.frontend.elementwise.constants import HALF_EXPONENTS, LARGEST_WHOLE_EXPONENT
from tests.frontend.elementwise import accuracy
from tests.frontend.elementwise.accuracy import applied, assert_none, differs, eager, ulp_errors

WHOLE_EXPONENTS = range(-LARGEST_WHOLE_EXPONENT, LARGEST_WHOLE_EXPONENT + 1)


def specialised(ufunc, dtype, value):
    return with_scalar(ufunc, (np.dtype(dtype),) * 3, np.dtype(dtype).type(value))


def results(ufunc, x, values):
    formulas = [specialised(ufunc, x.dtype, value) for value in values]
    return zip(values, applied(formulas, x), strict=True)


def samples(dtype):
    return accuracy.specials_and_samples([np.dtype(dtype)])[0]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_constant_powers_are_within_the_bound(dtype):
    info = np.finfo(dtype)
    # Roots of every magnitude, so that some powers are subnormal and some nearly overflow.
    sizes = np.random.default_rng(0).uniform(info.minexp - info.nmant, info.maxexp, (8, 500))
    roots = 2 ** (sizes / np.array([-16, -7, -3, -2, 3, 4, 5, 16])[:, None])
    x = np.concatenate([samples(dtype), roots.ravel().astype(dtype)])
    for exponent, got in results(np.power, x, [*WHOLE_EXPONENTS, *HALF_EXPONENTS]):
        wide = x.astype(np.longdouble)
        true = eager(np.sqrt, wide) if exponent == 0.5 else eager(np.power, wide, exponent)
        wrong_sign = (np.signbit(got) != np.signbit(true)) & (got == got)
        wrong = (ulp_errors(got, true) > ELEMENTARY_ULPS) | wrong_sign
        assert_none(wrong, x, np.full(x.shape, exponent), got, true)


@pytest.mark.skipif(not accuracy.HAS_LONG_DOUBLE, reason="needs a wider type")
def test_whole_powers_of_a_float64_are_rounded_once():
    x = np.random.default_rng(0).uniform(-4, 4, 2000)
    for exponent, got in results(np.power, x, [-5, -2, 3, 4, 16]):
        assert_none(ulp_errors(got, x.astype(np.longdouble) ** exponent) > 0.51, x, got)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_squares_roots_and_reciprocals_have_numpys_bits(dtype):
    x = samples(dtype)
    twins = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}
    for exponent, got in results(np.power, x, list(twins)):
        assert_none(differs(got, eager(twins[exponent], x)), x, got)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_constant_powers_are_within_the_bound(dtype):
    if dtype == "c16" and not accuracy.HAS_LONG_DOUBLE:
        pytest.skip("needs a wider type")
    z = np.random.default_rng(0).normal(size=4000).view(complex).astype(dtype)
    for exponent, got in results(np.power, z, [-16, -3, -2, -1, 0, 1, 2, 3, 4, 7, 16]):
        errors = ulp_errors(got, z.astype(np.clongdouble) ** exponent)
        assert_none(errors > COMPLEX_POWER_ULPS, z, np.full(z.shape, exponent), errors)


def test_complex_constant_powers_have_numpys_special_values():
    z = accuracy.special_values(np.dtype(complex))
    for exponent, got in results(np.power, z, [-4, -3, -2, -1, 0, 0.5, 1, 2, 3, 4, 5, 11]):
        wanted = eager(pow, z, exponent)
        for part in np.real, np.imag:
            is_close = np.isclose(part(got), part(wanted), equal_nan=True)
            assert_none(~is_close, z, np.full(z.shape, exponent), got, wanted)


def test_a_complex_half_power_is_the_square_root():
    z = np.array([-1, -4e300, 3 + 4j, complex(-9, -0.0)])
    ((_, got),) = results(np.power, z, [0.5])
    assert got.tolist() == [1j, 2e150j, 2 + 1j, -3j]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_powers_quotients_and_remainders_have_numpys_bits(dtype):
    x, top = samples(dtype), np.iinfo(dtype).max
    divisors = [1, 2, 7, 10, 64, top // 2 + 1, top]
    for ufunc, values in [
        (np.power, [1, 2, 3, 16]),
        (np.floor_divide, divisors),
        (np.remainder, divisors),
    ]:
        for value, got in results(ufunc, x, values):
            assert_none(got != ufunc(x, x.dtype.type(value)), x, np.full(x.shape, value), got)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_dividing_by_a_power_of_two_has_numpys_bits(dtype):
    x, tiny = samples(dtype), np.finfo(dtype).tiny
    for divisor, got in results(np.divide, x, [2, -4, 0.125, tiny, 1 / tiny]):
        assert_none(differs(got, eager(np.divide, x, divisor)), x, got)


@pytest.mark.parametrize(
    ("ufunc", "dtype", "value"),
    [
        (np.power, "f8", 0.3),
        (np.power, "f8", LARGEST_WHOLE_EXPONENT + 1),
        (np.power, "f8", np.nan),
        (np.power, "f8", np.inf),
        (np.power, "c16", 2 + 1j),
        (np.power, "i8", -1),
        (np.divide, "f8", 3),
        (np.divide, "f8", 0),
        (np.divide, "f4", 2.0**-140),
        (np.floor_divide, "i8", 0),
        (np.remainder, "i8", -3),
        (np.remainder, "f8", 2),
        (np.add, "f8", 2),
    ],
)
def test_other_values_are_left_to_the_general_formula(ufunc, dtype, value):
    assert specialised(ufunc, dtype, value) is None
