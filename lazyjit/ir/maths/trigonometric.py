"""Trigonometric functions, from x = n pi / 2 + r, and their inverses."""

from __future__ import annotations

from math import pi

from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.coefficients import Table
from lazyjit.ir.maths.floats import copysign, flip, fma, muladd, sign_of
from lazyjit.ir.maths.series import polynomial, row
from lazyjit.ir.scalar import Scalar, const, either, patch, where

# Beyond these, three parts of pi / 2 leave too few bits of r, and the C library takes over.
_LARGEST_ANGLE = {"float32": 2.0**17, "float64": 2.0**40}


def _reduce(x: Scalar) -> tuple[Scalar, Scalar]:
    """An integer whose low bits are those of n, and r."""
    shift = floats.integer_shift(x)
    count = muladd(x, 2 / pi, shift)
    n = count - shift
    first, second, third = row(coefficients.HALF_PI_PARTS, x)
    return floats.unsigned(count), muladd(n, -third, fma(n, -second, fma(n, -first, x)))


def _is_odd(n: Scalar) -> Scalar:
    return floats.signbit(n << floats.width(n) - 1)


def _even_series(table: Table, r: Scalar) -> Scalar:
    return muladd(r * r, polynomial(table, r * r), 1.0)


def _patched(name: str, x: Scalar, usual: Scalar) -> Scalar:
    return patch(abs(x) > _LARGEST_ANGLE[x.dtype.name], usual, name, x)


def _wave(n: Scalar, r: Scalar) -> Scalar:
    """sin(n pi / 2 + r). Sine and cosine differ in n alone, so a kernel shares the rest."""
    sine, cosine = r * _even_series(coefficients.SIN, r), _even_series(coefficients.COS, r)
    return flip(where(_is_odd(n), cosine, sine), sign_of(n << floats.width(n) - 2))


def sin(x: Scalar) -> Scalar:
    return _patched("sin", x, either(_wave(*_reduce(x)), tabular.sin_and_cos(x)[0]))


def cos(x: Scalar) -> Scalar:
    n, r = _reduce(x)
    return _patched("cos", x, either(_wave(n + 1, r), tabular.sin_and_cos(x)[1]))


def tan(x: Scalar) -> Scalar:
    n, r = _reduce(x)
    r_cot_r = _even_series(coefficients.COT, r)
    return _patched("tan", x, where(_is_odd(n), -r_cot_r, r) / where(_is_odd(n), r, r_cot_r))


def _folded_arcsin(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| > 1/2; and if so arccos(|x|) / 2, or else arcsin(|x|)."""
    steep = abs(x) > 0.5
    square = floats.at_most(x * x, muladd(abs(x), -0.5, 0.5))
    sine = where(steep, floats.sqrt(square), abs(x))
    return steep, muladd(sine * square, polynomial(coefficients.ASIN, square), sine)


def arcsin(x: Scalar) -> Scalar:
    steep, angle = _folded_arcsin(x)
    return flip(where(steep, muladd(angle, -2.0, pi / 2), angle), sign_of(x))


def arccos(x: Scalar) -> Scalar:
    steep, angle = _folded_arcsin(x)
    return where(steep, where(x < 0, pi - 2 * angle, 2 * angle), pi / 2 - flip(angle, sign_of(x)))


def _first_quadrant(y: Scalar, x: Scalar) -> Scalar:
    steep = y > x
    slope = where(steep, x, y) / where(steep, y, x)
    square = slope * slope
    angle = muladd(slope * square, polynomial(coefficients.ATAN, square), slope)
    # The diagonal is exact, and includes inf / inf.
    return where(y == x, pi / 4, where(steep, pi / 2 - angle, angle))


def arctan(x: Scalar) -> Scalar:
    return flip(_first_quadrant(abs(x), const(1, x.dtype)), sign_of(x))


def arctan2(y: Scalar, x: Scalar) -> Scalar:
    angle = where(abs(x) + abs(y) == 0, 0.0, _first_quadrant(abs(y), abs(x)))
    return copysign(where(floats.signbit(x), pi - angle, angle), y)
