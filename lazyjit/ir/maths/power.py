"""Powers and roots of floats."""

from __future__ import annotations

from functools import reduce
from math import inf, nan
from operator import mul
from typing import TypeVar

from lazyjit.ir.complex import Complex
from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.exponential import exp_of_pair
from lazyjit.ir.maths.floats import bits_of, floor, isinf, limits, muladd, sqrt, unsigned
from lazyjit.ir.maths.logarithm import log_as_pair, split
from lazyjit.ir.maths.series import Pair, polynomial
from lazyjit.ir.scalar import Scalar, const, either, where

Factor = TypeVar("Factor", Scalar, Pair, Complex)

# Each rounding may cost an ulp, so a longer product is carried in twice the precision.
_PLAIN_ROUNDINGS = {"float32": 3, "float64": 1}


def power(x: Scalar, y: Scalar) -> Scalar:
    size = where((y == 0) | (abs(x) == 1), 1.0, exp_of_pair(log_as_pair(abs(x)) * y))
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) != y * 0.5)
    signed = where(odd, floats.flip(size, floats.sign_of(x)), size)
    return where((x < 0) & (x > -inf) & ~whole, nan, signed)


def repeated_product(x: Factor, n: int) -> Factor:
    """x**n for n >= 1, by squaring."""
    if n == 1:
        return x
    root = repeated_product(x, n // 2)
    return reduce(mul, [root, root] + [x] * (n % 2))


def whole_power(x: Scalar, n: int) -> Scalar:
    """x**n for a small constant n. No step overflows or underflows unless the result does."""
    if n == 0:
        return const(1, x.dtype)
    base = x if n > 0 else 1 / x
    if (n - 1 if n > 0 else -2 * n - 1) <= _PLAIN_ROUNDINGS[x.dtype.name]:
        return repeated_product(base, abs(n))
    error = const(0, x.dtype) if n > 0 else floats.residual(-base, x, 1.0) * base
    product = repeated_product(Pair(base, error), abs(n))
    return where(abs(product.low) < abs(product.high), product.high + product.low, product.high)


def half_power(x: Scalar, halves: int) -> Scalar:
    """x**(halves / 2), for halves in -3, -1, 1, 3 and 5."""
    if halves == 1:
        return sqrt(x)
    x = where(x == -inf, inf, x + 0.0)  # unlike a root, a power ignores the sign of these two
    if halves < 0:
        root = either(1 / sqrt(x), tabular.inverse_sqrt(x))
        return root if halves == -1 else root / x
    return repeated_product(x, halves // 2) * sqrt(x)


def cbrt(x: Scalar) -> Scalar:
    k, m = split(abs(x))
    shift = floats.integer_shift(x)
    count = muladd(k, 1 / 3, shift)
    spare = muladd(count - shift, -3.0, k)  # -1, 0 or 1
    cube = m * floats.two_to(spare + shift, x.dtype)
    nudge = where(spare < 0, 2 ** (-1 / 3), muladd(spare, 2 ** (1 / 3) - 1, 1.0))
    guess = polynomial(coefficients.CBRT, m) * nudge
    excess = muladd(guess * guess, guess, -cube)
    root = guess - guess * excess / muladd(excess, 2.0, 3 * cube)  # Halley's step
    scaled = floats.copysign(root * floats.two_to(count, x.dtype), x)
    return where(floats.isfinite(x) & (x != 0), scaled, x)


def hypot(a: Scalar, b: Scalar) -> Scalar:
    """Both operands are first divided by a power of two near the larger, which is exact."""
    smallest = float(limits(a).smallest_normal)
    a_unit, b_unit = ((unsigned(x) & bits_of(inf, a.dtype)).bitcast(a.dtype) for x in (a, b))
    unit = floats.clamp(floats.at_least(a_unit, b_unit), smallest, 1 / smallest)
    shrink = (2 * bits_of(1, a.dtype) - unsigned(unit)).bitcast(a.dtype)
    x, y = a * shrink, b * shrink
    return where(isinf(a) | isinf(b), inf, sqrt(muladd(x, x, y * y)) * unit)
