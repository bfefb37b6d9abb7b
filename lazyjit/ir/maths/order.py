"""Truth and order among values of any dtype, with NumPy's treatment of NaN."""

from __future__ import annotations

from lazyjit.ir.complex import Complex, Number, choose
from lazyjit.ir.maths import floats
from lazyjit.ir.scalar import BOOL, Scalar, const, where


def truth(x: Scalar | Complex) -> Scalar:
    return truth(x.real) | truth(x.imag) if isinstance(x, Complex) else x.cast(BOOL)


def isnan(x: Scalar | Complex) -> Scalar:
    if isinstance(x, Complex):
        return floats.isnan(x.real) | floats.isnan(x.imag)
    return floats.isnan(x) if x.dtype.kind == "f" else const(False, BOOL)


def less(a: Number, b: Number) -> Scalar:
    if isinstance(a, Scalar) and a.dtype == BOOL:
        return ~a & b
    if isinstance(a, Scalar) and a.dtype != b.dtype:  # int64 and uint64, in either order
        below = floats.unsigned(a) < floats.unsigned(b)
        return (a < 0) | below if a.dtype.kind == "i" else (b >= 0) & below
    return a < b


def less_equal(a: Number, b: Number) -> Scalar:
    if isinstance(a, Complex) or a.dtype.kind == "f":
        return a <= b
    return ~less(b, a)


def equal(a: Number, b: Number) -> Scalar:
    if isinstance(a, Scalar) and a.dtype != b.dtype:
        return (floats.unsigned(a) == floats.unsigned(b)) & (floats.signed(a) >= 0)
    return a == b


def _unless_nan(test: Number, on_nan: Number, usual: Number) -> Number:
    if isinstance(test, Scalar) and test.dtype.kind != "f":
        return usual
    return choose(isnan(test), on_nan, usual)


# Selecting on `<` alone is one instruction on x86, and gives `a` if either is NaN.
def _larger(a: Number, b: Number) -> Number:
    return choose(less(a, b), b, a)


def _smaller(a: Number, b: Number) -> Number:
    return choose(less(b, a), b, a)


def maximum(a: Number, b: Number) -> Number:
    return _unless_nan(a, a, _larger(b, a))


def minimum(a: Number, b: Number) -> Number:
    return _unless_nan(a, a, _smaller(b, a))


def fmax(a: Number, b: Number) -> Number:
    return _unless_nan(b, a, _larger(b, a))


def fmin(a: Number, b: Number) -> Number:
    return _unless_nan(b, a, _smaller(b, a))


def _clips_before(a: Complex, b: Complex) -> Scalar:
    """The order of NumPy's `clip`, which unlike `<` overlooks a NaN imaginary part."""
    return where(a.real == b.real, a.imag < b.imag, a.real < b.real)


def clip(x: Number, low: Number, high: Number) -> Number:
    if isinstance(x, Complex):
        raised = choose(isnan(x) | _clips_before(low, x), x, low)
        return choose(isnan(raised) | _clips_before(raised, high), raised, high)
    # A bound is mostly the same for all elements, and then its test for NaN leaves the loop.
    return minimum(high, maximum(low, x))
