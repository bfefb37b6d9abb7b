"""Logarithms, and sums of numbers that are held as their logarithms."""

from math import log

from lazyjit.ir.maths.order import maximum
from lazyjit.ir.scalar import Scalar, libm, where


def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    return where(a == b, a + log(2), maximum(a, b) + libm("log1p", libm("exp", -abs(a - b))))


def logaddexp2(a: Scalar, b: Scalar) -> Scalar:
    return logaddexp(a * log(2), b * log(2)) / log(2)
