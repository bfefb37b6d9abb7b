"""Evaluating the fitted polynomials, and sums and products that keep their rounding errors."""

from __future__ import annotations

from collections.abc import Sequence

from lazyjit.ir.maths.coefficients import Coefficients
from lazyjit.ir.maths.floats import muladd, residual
from lazyjit.ir.scalar import Operand, Scalar, const, either, where
from lazyjit.structs import struct

# From this many terms on, one more multiplication buys two chains that the CPU can overlap.
_SPLIT_TERMS = 9


def row(table: Coefficients, x: Scalar) -> tuple[float, ...]:
    return table[x.dtype.name]


def horner(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    """The polynomial with these coefficients, lowest power first."""
    *lower, highest = coefficients
    total = highest if isinstance(highest, Scalar) else const(highest, x.dtype)
    for coefficient in reversed(lower):
        total = muladd(total, x, coefficient)
    return total


def polynomial(table: Coefficients, x: Scalar) -> Scalar:
    return split_horner(x, row(table, x))


def split_horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The same polynomial as `horner`, with a shorter chain of operations if it is long."""
    if len(coefficients) < _SPLIT_TERMS:
        return horner(x, coefficients)
    # The first terms decide the rounding error, so they keep Horner's order.
    even, odd = horner(x * x, coefficients[2::2]), horner(x * x, coefficients[3::2])
    return horner(x, [*coefficients[:2], even, odd])


@struct(slots=True, eq=False)
class Pair:
    """A number of twice the precision: the sum of `high` and a far smaller `low`."""

    high: Scalar
    low: Scalar

    @staticmethod
    def sum(large: Scalar, small: Scalar) -> Pair:
        """Exact if `large` is zero or has the larger magnitude."""
        high = large + small
        return Pair(high, (large - high) + small)

    @staticmethod
    def unordered_sum(a: Scalar, b: Scalar) -> Pair:
        """Exact for any magnitudes, at twice the cost."""
        of_b = (a + b) - a
        return Pair(a + b, (a - ((a + b) - of_b)) + (b - of_b))

    @staticmethod
    def product(a: Scalar, b: Scalar) -> Pair:
        return Pair(a * b, residual(a, b, -(a * b)))

    @staticmethod
    def constant(table: Coefficients, like: Scalar) -> Pair:
        high, low = row(table, like)[:2]
        return Pair(const(high, like.dtype), const(low, like.dtype))

    @staticmethod
    def choose(condition: Scalar, yes: Pair, no: Pair) -> Pair:
        return Pair(where(condition, yes.high, no.high), where(condition, yes.low, no.low))

    @staticmethod
    def either(portable: Pair, extended: Pair) -> Pair:
        return Pair(either(portable.high, extended.high), either(portable.low, extended.low))

    def rounded(self) -> Scalar:
        return self.high + self.low

    def normalised(self) -> Pair:
        """The same number, with a `low` of at most half an ulp."""
        return Pair.sum(self.high, self.low)

    def remainder(self, divisor: Pair, quotient: Scalar) -> Scalar:
        """What is left of this number after a division, to first order in the low parts."""
        left = residual(-quotient, divisor.high, self.high) + self.low
        return muladd(-quotient, divisor.low, left)

    def __add__(self, smaller: Pair) -> Pair:
        total = Pair.sum(self.high, smaller.high)
        return Pair(total.high, total.low + (self.low + smaller.low))

    def __mul__(self, other: Pair | Scalar) -> Pair:
        if isinstance(other, Scalar):
            product = Pair.product(self.high, other)
            return Pair(product.high, muladd(self.low, other, product.low))
        product = self * other.high
        return Pair(product.high, muladd(self.high, other.low, product.low))
