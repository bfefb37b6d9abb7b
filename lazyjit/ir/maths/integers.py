"""Shifts, powers and common divisors of integers, wrapping as NumPy's do."""

from __future__ import annotations

from lazyjit.ir.maths.division import integer_divmod
from lazyjit.ir.maths.floats import at_least, at_most, unsigned, width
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
    exponent = unsigned(at_least(exponent, 0))
    result = const(1, base.dtype)
    steps = width(base) // 2 - 1
    for step in range(steps):
        result = where((exponent & (1 << step)) != 0, result * base, result)
        base = base * base
    # The base has wrapped to 0, or to 1 + t where t * t wraps to 0, whose nth power is 1 + n t.
    n = (exponent >> steps).bitcast(base.dtype)
    return result * where(base == 0, (n == 0).cast(base.dtype), 1 + n * (base - 1))


def _trailing_zeros(x: Scalar) -> Scalar:
    return primitive("popcount", ~x & (x - 1)) & (width(x) - 1)


def gcd(a: Scalar, b: Scalar) -> Scalar:
    """The binary method. Each step at least halves the sum of two odd numbers, until they meet."""
    x, y = unsigned(magnitude(a)), unsigned(magnitude(b))
    twos = _trailing_zeros(x | y)
    x, y = where(x == 0, y, x), where(y == 0, x, y)
    x, y = x >> _trailing_zeros(x), y >> _trailing_zeros(y)
    for _ in range(width(a) - 1):
        low = at_most(x, y)
        gap = where(x == y, x, at_least(x, y) - low)
        x, y = low, gap >> _trailing_zeros(gap)
    return (at_most(x, y) << twos).bitcast(a.dtype)


def lcm(a: Scalar, b: Scalar) -> Scalar:
    reduced, _ = integer_divmod(unsigned(magnitude(a)), unsigned(gcd(a, b)))
    return reduced.bitcast(a.dtype) * magnitude(b)
