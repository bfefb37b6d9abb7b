"""The anatomy of a float: its sign, exponent, class and neighbours."""

from __future__ import annotations

from math import e, inf, log, log2, nan
from typing import Any

import numpy as np

from lazyjit.ir.scalar import DType, Operand, Scalar, alike, const, primitive, where

LN2 = log(2)
LOG2_E = log2(e)


def limits(x: Scalar) -> np.finfo[Any]:
    return np.finfo(x.dtype)


def width(x: Scalar) -> int:
    return 8 * x.dtype.itemsize


def bias(x: Scalar) -> int:
    return limits(x).maxexp - 1


def is_single(x: Scalar) -> bool:
    return x.dtype == np.float32


def unsigned(x: Scalar) -> Scalar:
    """The bits of a float or an integer."""
    return x.bitcast(f"u{x.dtype.itemsize}")


def signed(x: Scalar) -> Scalar:
    return x.bitcast(f"i{x.dtype.itemsize}")


def bits_of(value: float, dtype: DType) -> int:
    return int(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def muladd(a: Operand, b: Operand, c: Operand) -> Scalar:
    return primitive("muladd", a, b, c)


def fma(a: Operand, b: Operand, c: Operand) -> Scalar:
    return primitive("fma", a, b, c)


def residual(a: Operand, b: Operand, c: Operand) -> Scalar:
    """a * b + c, where the two nearly cancel. Unlike `fma`, it is fast on every processor."""
    return primitive("residual", a, b, c)


def rough_inverse(x: Scalar) -> Scalar:
    """1 / x to within 5%, from the bits of a positive x. It is finite at 0."""
    return (bits_of(1, x.dtype) + bits_of(0.9494, x.dtype) - unsigned(x)).bitcast(x.dtype)


def sqrt(x: Scalar) -> Scalar:
    return primitive("sqrt", x)


def floor(x: Scalar) -> Scalar:
    return primitive("floor", x)


def ceil(x: Scalar) -> Scalar:
    return primitive("ceil", x)


def trunc(x: Scalar) -> Scalar:
    return primitive("trunc", x)


def rint(x: Scalar) -> Scalar:
    return primitive("rint", x)


def isnan(x: Scalar) -> Scalar:
    return x != x


def isinf(x: Scalar) -> Scalar:
    return abs(x) == inf


def isfinite(x: Scalar) -> Scalar:
    return abs(x) < inf


def signbit(x: Scalar) -> Scalar:
    return signed(x) < 0


def sign_of(x: Scalar) -> Scalar:
    """The sign bit alone, in its place."""
    return unsigned(x) & (1 << width(x) - 1)


def flip(x: Scalar, sign: Scalar) -> Scalar:
    """`x`, negated if the lone bit `sign` is set."""
    return (unsigned(x) ^ sign).bitcast(x.dtype)


def copysign(magnitude: Operand, source: Scalar) -> Scalar:
    return flip(abs(alike(magnitude, source)[0]), sign_of(source))


def at_most(x: Scalar, bound: Operand) -> Scalar:
    """The lesser value, or `x` if either is NaN. One instruction on x86, as `at_least` is."""
    return where(bound < x, bound, x)


def at_least(x: Scalar, bound: Operand) -> Scalar:
    return where(bound > x, bound, x)


def clamp(x: Scalar, low: float, high: float) -> Scalar:
    return at_most(at_least(x, low), high)


def integer_shift(x: Scalar) -> float:
    """Adding this to a small float rounds it to an integer, and puts that in the low bits.

    It stands in for conversions between floats and int64, which AVX2 lacks.
    """
    return 1.5 * 2.0 ** limits(x).nmant


def two_to(n: Scalar, dtype: DType) -> Scalar:
    """2**n for a normal result, where n is in the low bits of an integer of the float's width."""
    info = np.finfo(dtype)
    return ((unsigned(n) + (info.maxexp - 1)) << info.nmant).bitcast(dtype)


def normalise(x: Scalar) -> tuple[Scalar, Scalar]:
    """`x`, multiplied by 2**nmant if it is subnormal; and whether it was."""
    tiny = abs(x) < float(limits(x).smallest_normal)
    return where(tiny, x * 2.0 ** limits(x).nmant, x), tiny


def frexp(x: Scalar) -> tuple[Scalar, Scalar]:
    nmant = limits(x).nmant
    normal, was_tiny = normalise(x)
    field = unsigned(normal) & bits_of(inf, x.dtype)
    fraction = (unsigned(normal) ^ field ^ bits_of(0.5, x.dtype)).bitcast(x.dtype)
    exponent = (field >> nmant).cast(np.int32) - (bias(x) - 1)
    ordinary = isfinite(x) & (x != 0)
    exponent = where(was_tiny, exponent - nmant, exponent)
    of_not_finite = int(np.frexp(x.dtype.type(inf))[1])  # C leaves it open, and Windows gives -1
    otherwise = where(x == 0, 0, const(of_not_finite, np.int32)) if of_not_finite else 0
    return where(ordinary, fraction, x), where(ordinary, exponent, otherwise)


def ldexp(x: Scalar, n: Scalar) -> Scalar:
    fraction, exponent = frexp(x)
    # Beyond `reach` every result is 0 or infinite. Of the two products only the last rounds.
    reach = bias(x) + limits(x).nmant + 3
    total = clamp(clamp(n, -2 * reach, 2 * reach).cast(np.int32) + exponent, -reach, reach)
    first, second = (part.cast(signed(x).dtype) for part in (total >> 1, total - (total >> 1)))
    return fraction * two_to(first, x.dtype) * two_to(second, x.dtype)


def modf(x: Scalar) -> tuple[Scalar, Scalar]:
    return copysign(where(isinf(x), 0.0, x - trunc(x)), x), trunc(x)


def next_bits(a: Scalar, b: Scalar, a_bits: Scalar, b_bits: Scalar) -> Scalar:
    """The bits of the float that follows `a` on the way to a different `b`."""
    outward = (a < b) == (a > 0)
    least = (b_bits & (1 << width(b_bits) - 1)) | 1
    return where(a == 0, least, where(outward, a_bits + 1, a_bits - 1))


def nextafter(a: Scalar, b: Scalar) -> Scalar:
    moved = next_bits(a, b, unsigned(a), unsigned(b)).bitcast(a.dtype)
    return where(isnan(a) | isnan(b), nan, where(a == b, b, moved))


def spacing(x: Scalar) -> Scalar:
    return nextafter(x, where(x < 0, -inf, const(inf, x.dtype))) - x
