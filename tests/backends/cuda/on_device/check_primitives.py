"""Each scalar primitive, on the values where a change of width or rounding would show."""

import numpy as np
import pytest

from lazyjit.ir.casts import DTYPES
from tests.backends.cuda.helpers import assert_exact, run_both
from tests.frontend.elementwise.accuracy import every_pair, special_values, ulp_errors


def pairs(dtype):
    return every_pair(*[special_values(np.dtype(dtype))] * 2)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_integers_wrap_at_their_width(dtype):
    def arithmetic(a, b):
        wrapped = [a + b, a - b, a * b, -a, abs(a), a << b, a >> b, ~a ^ b & a | 1]
        # Halving shows any bits that were kept beyond the width.
        return (a * b + a) >> 1, *wrapped, a // b, np.fmod(a, b), np.bitwise_count(a), a < b

    assert_exact(arithmetic, *pairs(dtype))


def test_a_comparison_sees_that_an_int64_wrapped():
    assert_exact(lambda a, b: (a + b > a, a - b > a, a * b >= 0), *pairs("i8"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_float_arithmetic_has_numpys_bits(dtype):
    def arithmetic(a, b):
        rounded = np.floor(a), np.ceil(a), np.trunc(a), np.rint(a)
        return a + b, a - b, a * b * 0.1, a / b, np.sqrt(a), -abs(a), a % b, a != b, *rounded

    assert_exact(arithmetic, *pairs(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_product_is_rounded_before_it_is_added(dtype):
    a, b = np.random.default_rng(0).random((2, 100)).astype(dtype)
    assert_exact(lambda a, b, c: a * b + c, a, b, -(a * b))


def test_any_nonzero_byte_is_true():
    def logic(a, b, flag):
        return a & b, a ^ b, ~a, np.where(a, b, flag), a + b, a < b, a.astype(np.float32)

    a, b = (np.array(x, np.uint8).view(bool) for x in ([0, 0, 1, 1], [0, 1, 0, 1]))
    assert_exact(logic, a, b, np.True_)
    assert_exact(lambda a: a.astype(np.int32), np.array([0, 1, 2, 255], np.uint8).view(bool))


@pytest.mark.parametrize("dtype", ["i2", "u8", "f4"])
def test_casts_have_numpys_bits(dtype):
    values = special_values(np.dtype(dtype))
    if values.dtype.kind == "f":
        values = values[(values > -1) & (values < 127)]
    assert_exact(lambda x: [x.astype(target) for target in DTYPES], values)


def test_scalars_of_every_width_reach_the_kernel():
    scalars = np.int8(-7), np.uint64(2**64 - 3), np.float16(0.1), np.float32(0.1), np.complex64(2j)
    arrays = [np.ones(3, scalar.dtype) for scalar in scalars]
    assert_exact(lambda xs, ss: [x + s for x, s in zip(xs, ss, strict=True)], arrays, scalars)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elementary_functions_are_within_four_ulp(dtype):
    def functions(x):
        return np.exp(x), np.log(x), np.sin(x), np.tanh(x), np.arctan(x), x ** x.dtype.type(0.3)

    x = np.concatenate([special_values(np.dtype(dtype)), np.geomspace(1e-3, 1e30, 99, dtype=dtype)])
    (got, _), _ = run_both(functions, x)
    with np.errstate(all="ignore"):
        true = functions(x.astype(np.longdouble))[:-1]
        true += (x.astype(np.longdouble) ** x.dtype.type(0.3),)
    for ours, theirs in zip(got, true, strict=True):
        assert ulp_errors(ours, theirs).max() <= 4
