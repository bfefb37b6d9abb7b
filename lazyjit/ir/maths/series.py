"""Evaluating the fitted polynomials, and sums and products that keep their rounding errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lazyjit.ir.maths.coefficients import Table
from lazyjit.ir.maths.floats import fma, muladd
from lazyjit.ir.scalar import Operand, Scalar, const

# From this many terms on, one more multiplication buys two chains that the CPU can overlap.
_SPLIT_TERMS = 9


def row(table: Table, x: Scalar) -> tuple[float, ...]:
    return table[x.dtype.name]


def horner(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    """The polynomial with these coefficients, lowest power first."""
    *lower, highest = coefficients
    total = highest if isinstance(highest, Scalar) else const(highest, x.dtype)
    for coefficient in reversed(lower):
        total = muladd(total, x, coefficient)
    return total


def polynomial(table: Table, x: Scalar) -> Scalar:
    coefficients = row(table, x)
    if len(coefficients) < _SPLIT_TERMS:
        return horner(x, coefficients)
    # The first terms decide the rounding error, so they keep Horner's order.
    even, odd = horner(x * x, coefficients[2::2]), horner(x * x, coefficients[3::2])
    return horner(x, [*coefficients[:2], even, odd])


@dataclass(frozen=True, slots=True, eq=False)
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
    def product(a: Scalar, b: Scalar) -> Pair:
        return Pair(a * b, fma(a, b, -(a * b)))

    def __add__(self, smaller: Pair) -> Pair:
        total = Pair.sum(self.high, smaller.high)
        return Pair(total.high, total.low + (self.low + smaller.low))

    def __mul__(self, other: Pair | Scalar) -> Pair:
        if isinstance(other, Scalar):
            product = Pair.product(self.high, other)
            return Pair(product.high, muladd(self.low, other, product.low))
        product = self * other.high
        return Pair(product.high, muladd(self.high, other.low, product.low))
