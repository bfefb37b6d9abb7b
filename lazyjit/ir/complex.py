"""A complex number as two scalars, with NumPy's arithmetic and its lexicographic order."""

from __future__ import annotations

from typing import TypeVar

from lazyjit.ir.scalar import Scalar, primitive, where
from lazyjit.structs import struct


@struct(slots=True, eq=False)
class Complex:  # noqa: PLW1641 - `==` builds a scalar, so there is no hash
    real: Scalar
    imag: Scalar

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        # NumPy's vector loop fuses the same two products.
        return Complex(
            primitive("muladd", self.real, other.real, -(self.imag * other.imag)),
            primitive("muladd", self.real, other.imag, self.imag * other.real),
        )

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method: dividing through by the divisor's larger part avoids overflow."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        flat = abs(c) >= abs(d)
        large, small = where(flat, c, d), where(flat, d, c)
        ratio = where(large == 0, small, small / large)
        scale = 1 / (large + small * ratio + 0.0)  # either zero gives +inf
        real = where(flat, a + b * ratio, a * ratio + b)
        imag = where(flat, b - a * ratio, b * ratio - a)
        by_zero = flat & (large == 0)
        return Complex(where(by_zero, a, real) * scale, where(by_zero, b, imag) * scale)

    def __eq__(self, other: Complex) -> Scalar:  # type: ignore[override]
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Complex) -> Scalar:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Complex) -> Scalar:
        return self._precedes(other, self.imag < other.imag)

    def __le__(self, other: Complex) -> Scalar:
        return self._precedes(other, self.imag <= other.imag)

    def _precedes(self, other: Complex, on_tie: Scalar) -> Scalar:
        ordered = ~((self.imag != self.imag) | (other.imag != other.imag))
        return ((self.real < other.real) & ordered) | ((self.real == other.real) & on_tie)


Number = TypeVar("Number", Scalar, Complex)


def choose(condition: Scalar, yes: Number, no: Number) -> Number:
    """`where`, for real or complex choices."""
    if isinstance(yes, Complex):
        return Complex(where(condition, yes.real, no.real), where(condition, yes.imag, no.imag))
    return where(condition, yes, no)
