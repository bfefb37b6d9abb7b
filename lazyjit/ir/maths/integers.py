"""Shifts, powers and common divisors of integers, wrapping as NumPy's do."""

from __future__ import annotations

from lazyjit.ir.maths.division import integer_divmod
from lazyjit.ir.maths.floats import at_least, at_most, unsigned, width
from lazyjit.ir.routine import iterated
from lazyjit.ir.scalar import Scalar, const, primitive, where


def magnitude(x: Scalar) -> Scalar:
    return abs(x) if x.dtype.kind == "i" else x


def left_shift(a: Scalar, b: Scalar) -> Scalar:
    return where(unsigned(b) < width(a), a << (b & (width(a) - 1)), 0)


def right_shift(a: Scalar, b: Scalar) -> Scalar:
    shifted = a >> at_most(unsigned(b), width(a) - 1).bitcast(a.dtype)
    return shifted if a.dtype.kind == "i" else where(b < width(a), shifted, 0)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """Square and multiply. A negative exponent is the caller's error to raise, and counts as 0."""

    def turn(_: Scalar, result: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        product = where((bits & 1) != 0, result * square, result)
        return [bits > 1, product, square * square, bits >> 1]

    return iterated(turn, exponent > 0, const(1, base.dtype), base, exponent)[1]


def _trailing_zeros(x: Scalar) -> Scalar:
    return primitive("popcount", ~x & (x - 1)) & (width(x) - 1)


def gcd(a: Scalar, b: Scalar) -> Scalar:
    """The binary method. Each step at least halves the sum of two odd numbers, until they meet."""
    x, y = unsigned(magnitude(a)), unsigned(magnitude(b))
    x, y = where(x == 0, y, x), where(y == 0, x, y)
    twos = at_most(_trailing_zeros(x), _trailing_zeros(y))
    x, y = x >> _trailing_zeros(x), y >> _trailing_zeros(y)

    def turn(_: Scalar, x: Scalar, y: Scalar) -> list[Scalar]:
        low = at_most(x, y)
        gap = at_least(x, y) - low
        odd = gap >> _trailing_zeros(gap)
        return [low != odd, low, odd]

    return (iterated(turn, x != y, x, y)[1] << twos).bitcast(a.dtype)


def lcm(a: Scalar, b: Scalar) -> Scalar:
    reduced, _ = integer_divmod(unsigned(magnitude(a)), unsigned(gcd(a, b)))
    return reduced.bitcast(a.dtype) * magnitude(b)
