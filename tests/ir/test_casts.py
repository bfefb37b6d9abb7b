"""Casts between all dtypes have NumPy's bits."""

import numpy as np
import pytest

from lazyjit.ir.casts import DTYPES, cast
from tests.frontend.elementwise import accuracy
from tests.frontend.elementwise.accuracy import applied, assert_none, differs, eager


def fits(x, target):
    """Where the result is not open."""
    if x.dtype.kind not in "fc" or target.kind not in "iu":
        return True
    whole = np.trunc(x.real.astype(float))
    return (whole >= np.iinfo(target).min) & (whole < np.iinfo(target).max + 1)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_a_cast_has_numpys_bits(source):
    is_half = source == np.float16
    x = accuracy.every_half() if is_half else accuracy.specials_and_samples([source])[0]
    for target, got in zip(DTYPES, applied([cast(source, t) for t in DTYPES], x), strict=True):
        wanted = eager(x.astype, target)
        assert_none(differs(got, wanted) & fits(x, target), x, got, wanted)


@pytest.mark.parametrize("source", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_floats_round_once_to_float16(source):
    halves = np.unique(accuracy.every_half()).astype(source).clip(-(2.0**16), 2.0**16)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    (got,) = applied([cast(source, np.dtype("f2"))], x)
    assert_none(differs(got, eager(x.astype, "f2")), x, got)


def test_two_casts_to_float16_round_twice():
    x = np.array([1 + 2.0**-11 + 2.0**-30])
    assert accuracy.compiled(lambda x: x.astype("f4").astype("f2"), x).tolist() == [1]


@pytest.mark.parametrize("source", [np.dtype("i8"), np.dtype("u8")], ids=str)
def test_wide_integers_round_once_to_floats(source):
    x = np.array([2**62 + 2**bit + nudge for bit in (9, 38) for nudge in (-1, 0, 1)], source)
    for got in applied([cast(source, np.dtype(target)) for target in "fd"], x):
        assert got.tolist() == x.astype(got.dtype).tolist()


@pytest.mark.parametrize("source", [np.dtype(code) for code in "efd"], ids=str)
def test_small_negative_floats_become_unsigned_as_in_numpy(source):
    targets, x = [dtype for dtype in DTYPES if dtype.kind == "u"], np.full(256, -1, source)
    for got in applied([cast(source, target) for target in targets], x):
        assert set(got.tolist()) == {eager(x.astype, got.dtype)[0]}
