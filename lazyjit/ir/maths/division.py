"""Quotients and remainders of integers and floats, with NumPy's results at every edge."""

from __future__ import annotations

import numpy as np

from lazyjit.ir.maths import floats
from lazyjit.ir.maths.floats import copysign, floor, trunc
from lazyjit.ir.scalar import Scalar, const, patch, where


def _divide(a: Scalar, b: Scalar, *, down: bool) -> tuple[Scalar, Scalar]:
    """Divide integers, rounding down or toward zero. Dividing by zero gives zeros."""
    is_signed = a.dtype.kind == "i"
    # Hardware traps on 0, and on -1 under the minimum. For both, the quotient is the product.
    awkward = (b == 0) | (b == -1) if is_signed else b == 0
    divisor = where(awkward, 1, b)
    if floats.width(a) < 64:
        # No SIMD unit divides integers, but a float with bits to spare rounds to the right side.
        wide = np.float32 if floats.width(a) <= 16 else np.float64
        ratio = a.cast(wide) / divisor.cast(wide)
        quotient = (floor(ratio) if down and is_signed else ratio).cast(a.dtype)
    else:
        quotient = a / divisor
        if down and is_signed:
            quotient -= (((a ^ divisor) < 0) & (quotient * divisor != a)).cast(a.dtype)
    return where(awkward, a * b, quotient), a - quotient * divisor


def integer_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return _divide(a, b, down=True)


def integer_fmod(a: Scalar, b: Scalar) -> Scalar:
    return _divide(a, b, down=False)[1]


def divmod_by(a: Scalar, divisor: int) -> tuple[Scalar, Scalar]:
    """Divide by a positive constant, which compilers do with a multiplication."""
    if divisor.bit_count() == 1:
        return a >> divisor.bit_length() - 1, a & (divisor - 1)
    # For a negative a, a // d is ~(~a // d).
    ones = -(a < 0).cast(a.dtype) if a.dtype.kind == "i" else const(0, a.dtype)
    quotient = (floats.unsigned(a ^ ones) / divisor).bitcast(a.dtype) ^ ones
    return quotient, a - quotient * divisor


def fmod(a: Scalar, b: Scalar) -> Scalar:
    x, y = abs(a), abs(b)
    quotient = trunc(x / y)  # right, or one too large
    rest = floats.fma(-quotient, y, x)
    rest = where(x < y, x, where(rest < 0, rest + y, rest))
    inexact = (quotient >= 2.0 ** floats.limits(a).nmant) & (y > 0) & floats.isfinite(x)
    return copysign(patch(inexact, rest, "fmod", x, y), a)


def float_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Python's `divmod`, step for step, since the roundings show in the quotient."""
    rest = fmod(a, b)
    wraps = (rest != 0) & ((b < 0) != (rest < 0))
    ratio = (a - rest) / b
    ratio = where(wraps, ratio - 1, ratio)
    nearest = where(ratio - floor(ratio) > 0.5, floor(ratio) + 1, floor(ratio))
    quotient = where(b == 0, a / b, where(ratio == 0, copysign(0.0, a / b), nearest))
    return quotient, copysign(where(wraps, rest + b, rest), b)
