"""Every exact ufunc gives NumPy's bits, in each of its loops."""

import numpy as np
import pytest

from tests.frontend.elementwise.accuracy import (
    assert_none,
    cases,
    compiled,
    differs,
    eager,
    every_half,
    every_pair,
    specials_and_samples,
)

CASES = cases(exact=True)
EXTREMES = ("maximum", "minimum", "fmax", "fmin")


def inputs(rule, loop):
    if loop == (np.float16,):
        return [every_half()]
    if all(dtype.itemsize == 1 and dtype.kind in "iu" for dtype in loop):
        arrays = every_pair(*(np.arange(256).astype(dtype) for dtype in loop))
    else:
        arrays = specials_and_samples(loop)
    if rule.name == "power":
        return [array[arrays[1] >= 0] for array in arrays]
    return arrays


@pytest.mark.parametrize("case", CASES)
def test_a_ufunc_has_numpys_bits(case):
    rule, loop = CASES[case]
    arrays = inputs(rule, loop)
    results = compiled(rule.ufunc, *arrays), eager(rule.ufunc, *arrays)
    for got, wanted in zip(*results, strict=True) if rule.ufunc.nout > 1 else [results]:
        wrong = differs(got, wanted)
        if rule.name in EXTREMES:
            wrong &= got != wanted  # the sign of a zero tie is open
        assert_none(wrong, *arrays, got, wanted)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_division_is_exact_next_to_a_whole_quotient(dtype):
    rng = np.random.default_rng(0)
    b = rng.uniform(-10, 10, 3000).astype(dtype)
    multiples = b * np.rint(2 ** rng.uniform(0, 60, b.size)).astype(dtype)
    a = multiples + np.spacing(multiples) * rng.integers(-1, 2, b.size).astype(dtype)
    for got, wanted in zip(compiled(np.divmod, a, b), np.divmod(a, b), strict=True):
        assert_none(differs(got, wanted), a, b, got, wanted)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_gcd_finishes_on_the_operands_that_take_most_steps(dtype):
    top = np.iinfo(dtype).max
    a = np.array([top, top, top - 2, top // 3 * 3], dtype)
    b = np.array([1, top - 2, 3, 3], dtype)
    assert compiled(np.gcd, a, b).tolist() == np.gcd(a, b).tolist()
