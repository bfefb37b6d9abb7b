"""Functions of a complex variable, with the branch cuts and special values of C99's Annex G."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan, pi

import numpy as np

from lazyjit.ir.complex import Complex, choose
from lazyjit.ir.maths import exponential, floats, logarithm
from lazyjit.ir.maths.exponential import exp_times
from lazyjit.ir.maths.floats import LN2, copysign, isfinite, isinf, isnan, limits, muladd
from lazyjit.ir.maths.logarithm import is_huge
from lazyjit.ir.maths.power import hypot, repeated_product
from lazyjit.ir.maths.trigonometric import arctan2, cos, quick_arctan2, sin
from lazyjit.ir.scalar import Scalar, const, where

_MULTIPLIED_POWERS = 100  # NumPy multiplies out whole exponents below this
# C17 gives arccosh(0 + NaN j) the angle pi / 2. NumPy has NaN there if it was built with C99's.
with np.errstate(invalid="ignore"):
    _KEEPS_RIGHT_ANGLE = not np.isnan(np.arccosh(complex(0, nan)).imag)


def _constant(value: complex, like: Complex) -> Complex:
    return Complex(const(value.real, like.real.dtype), const(value.imag, like.real.dtype))


def scaled(z: Complex, factor: Scalar | float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _is_infinite(z: Complex) -> Scalar:
    return isinf(z.real) | isinf(z.imag)


def _is_huge(z: Complex) -> Scalar:
    return is_huge(abs(z.real)) | is_huge(abs(z.imag))


def absolute(z: Complex) -> Scalar:
    return hypot(z.real, z.imag)


def squared_absolute(z: Complex) -> Scalar:
    return where(_is_infinite(z), inf, muladd(z.real, z.real, z.imag * z.imag))


def _rescaled(z: Complex) -> tuple[Complex, Scalar]:
    """z / f**2 and f, for a power of two f that keeps |z| from overflowing or being subnormal."""
    info, size = limits(z.real), abs(z.real) + abs(z.imag)
    lift = const(2.0**-info.nmant, size.dtype)
    factor = where(size > float(info.max) / 4, 2.0, where(size < 4 * float(info.tiny), lift, 1.0))
    return scaled(z, 1 / (factor * factor)), factor


def sign(z: Complex) -> Complex:
    w, _ = _rescaled(z)
    size = absolute(w)
    x, y = z.real, z.imag
    on_axis = Complex(
        where(isinf(x), copysign(1.0, x), 0.0), where(isinf(y), copysign(1.0, y), 0.0)
    )
    infinite = choose(isinf(x) & isinf(y), _constant(complex(nan, nan), z), on_axis)
    finite = choose(size == 0, _constant(0, z), Complex(w.real / size, w.imag / size))
    return choose(_is_infinite(z), infinite, finite)


def reciprocal(z: Complex) -> Complex:
    flat = abs(z.imag) <= abs(z.real)
    large, small = where(flat, z.real, z.imag), where(flat, z.imag, z.real)
    ratio = small / large
    divisor = large + small * ratio
    return Complex(where(flat, 1.0, ratio) / divisor, -where(flat, ratio, 1.0) / divisor)


def sqrt(z: Complex) -> Complex:
    w, factor = _rescaled(z)
    large = floats.sqrt(0.5 * (abs(w.real) + absolute(w))) * factor
    small = where(large == 0, 0.0, abs(z.imag) / (2 * large))
    real, imag = where(z.real < 0, small, large), where(z.real < 0, large, small)
    return Complex(
        where(isinf(z.imag), inf, real), copysign(where(isinf(z.imag), inf, imag), z.imag)
    )


def _lost_angle(z: Complex) -> Scalar:
    """Whether exp(z) has a known size, zero or infinite, but no direction."""
    return isinf(z.real) & ~isfinite(z.imag)


def exp(z: Complex) -> Complex:
    x, y = z.real, z.imag
    usual = Complex(exp_times(x, cos(y)), where(y == 0, y, exp_times(x, sin(y))))
    lost = choose(x < 0, Complex(const(0, x.dtype), copysign(0.0, y)), Complex(x, usual.imag))
    return choose(_lost_angle(z), lost, usual)


def exp2(z: Complex) -> Complex:
    return exp(scaled(z, LN2))


def expm1(z: Complex) -> Complex:
    x, y = z.real, z.imag
    versine = 2 * sin(y / 2) * sin(y / 2)
    return Complex(exponential.expm1(x) * cos(y) - versine, exponential.exp(x) * sin(y))


def _log_size(z: Complex, real_less_1: Scalar | None = None) -> Scalar:
    """log|z|, without forming |z|. The caller may know z.real - 1 more exactly than z does."""
    x, y = abs(z.real), abs(z.imag)
    large, small = where(x < y, y, x), where(x < y, x, y)
    near_1 = (large > 0.7) & (large < 1.4)
    gap = large - 1 if real_less_1 is None else where(large == z.real, real_less_1, large - 1)
    ratio = where(large == small, 1.0, small / large)
    excess = where(near_1, muladd(small, small, muladd(gap, gap, 2 * gap)), ratio * ratio)
    size = muladd(logarithm.quick_log1p(excess), 0.5, where(near_1, 0.0, logarithm.log(large)))
    return where(_is_infinite(z), inf, size)


def log(z: Complex) -> Complex:
    return Complex(_log_size(z), arctan2(z.imag, z.real))


def log1p(z: Complex) -> Complex:
    w = Complex(1 + z.real, z.imag)
    return Complex(_log_size(w, z.real), quick_arctan2(w.imag, w.real))


def _direction(z: Complex) -> Complex:
    """An infinite number's parts as 1 or 0, or else its parts with NaN as 0."""
    real, imag = (
        where(isinf(part), copysign(1.0, part), where(_is_infinite(z) | isnan(part), 0.0, part))
        for part in (z.real, z.imag)
    )
    return Complex(real, imag)


def _c_product(a: Complex, b: Complex) -> Complex:
    """a * b as C has it, where an infinite factor gives an infinite product."""
    product = a * b
    lost = isnan(product.real) & isnan(product.imag) & (_is_infinite(a) | _is_infinite(b))
    return choose(lost, scaled(_direction(a) * _direction(b), inf), product)


def power(base: Complex, exponent: Complex) -> Complex:
    """NumPy's cases: a zero exponent, a zero base, a small whole exponent, and the rest."""
    n = exponent.real
    whole = (exponent.imag == 0) & (floats.floor(n) == n) & (abs(n) < _MULTIPLIED_POWERS)
    bits = where(whole, abs(n), 0.0).cast(np.int32)
    product, square = _constant(1, base), base
    for step in range(_MULTIPLIED_POWERS.bit_length()):
        product = choose((bits & (1 << step)) != 0, product * square, product)
        square = square * square
    product = choose(n < 0, _constant(1, base) / product, product)
    for count, short in enumerate([base, base * base, base * (base * base)], start=1):
        product = choose(n == count, short, product)
    of_zero = choose(n > 0, _constant(0, base), _constant(complex(nan, nan), base))
    usual = choose(whole, product, exp(_c_product(exponent, log(base))))
    zero = _constant(0, base)
    return choose(exponent == zero, _constant(1, base), choose(base == zero, of_zero, usual))


def whole_power(z: Complex, n: int) -> Complex:
    """z**n for a small constant n. NumPy's order of products decides which parts become NaN."""
    if n == -1:
        return reciprocal(z)
    if 1 <= n <= 3:
        return repeated_product(z, n)
    product, square = _constant(1, z), z
    for step in range(abs(n).bit_length()):
        product = product * square if abs(n) >> step & 1 else product
        square = square * square
    if n >= 0:
        return product
    return choose(z == _constant(0, z), _constant(complex(nan, nan), z), _constant(1, z) / product)


def sinh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    real = where(
        _lost_angle(z), inf, where((x == 0) & ~isfinite(y), x, exponential.sinh(x, cos(y)))
    )
    return Complex(real, where(y == 0, y, exponential.cosh(x, sin(y))))


def cosh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    imag = where(
        (x == 0) & ~isfinite(y), 0.0, where(isnan(x) & (y == 0), y, exponential.sinh(x, sin(y)))
    )
    return Complex(where(_lost_angle(z), inf, exponential.cosh(x, cos(y))), imag)


def tanh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    sinh_x, twist = exponential.sinh(x), sin(y) * cos(y)
    divisor = muladd(sinh_x, sinh_x, cos(y) * cos(y))
    near = Complex(where(x == 0, x, sinh_x * exponential.cosh(x) / divisor), twist / divisor)
    far = Complex(copysign(1.0, x), exp_times(-2 * abs(x), 4 * twist))
    usual = choose(is_huge(abs(sinh_x)) & isfinite(y), far, near)
    result = choose(_lost_angle(z), Complex(far.real, copysign(0.0, y)), usual)
    return Complex(result.real, where(y == 0, y, result.imag))


def _arcs(z: Complex) -> tuple[Scalar, Scalar, Scalar]:
    """Re arcsin(z), Re arccos(z) and |Im| of both, from Kahan's products of square roots."""
    x, y = z.real, abs(z.imag)
    a, b = sqrt(Complex(1 - x, y)), sqrt(Complex(1 + x, y))
    far = _is_huge(z)
    run = where(far, y, muladd(a.real, b.real, a.imag * b.imag))
    rise = logarithm.arcsinh(muladd(a.real, b.imag, a.imag * b.real))
    return (
        where(x == 0, x, quick_arctan2(x, run)),
        where(x == 0, pi / 2, quick_arctan2(run, x)),
        where(far, _log_size(z) + LN2, rise),
    )


def arcsin(z: Complex) -> Complex:
    angle, _, rise = _arcs(z)
    return Complex(angle, copysign(rise, z.imag))


def arccos(z: Complex) -> Complex:
    _, angle, rise = _arcs(z)
    return Complex(angle, copysign(rise, -z.imag))


def arccosh(z: Complex) -> Complex:
    _, angle, rise = _arcs(z)
    if not _KEEPS_RIGHT_ANGLE:
        angle = where(isnan(z.imag), nan, angle)
    return Complex(rise, copysign(angle, z.imag))


def arctanh(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    at_pole = (x == 1) & (y < float(limits(x).eps))  # where y * y may underflow
    near = 0.25 * logarithm.quick_log1p(4 * x / muladd(1 - x, 1 - x, y * y))
    near = where(at_pole, 0.5 * (LN2 - logarithm.log(y)), near)
    half_size = hypot(x / 2, y / 2)
    far = where(_is_infinite(z), 0.0, x / 4 / half_size / half_size)
    real = where(x == 0, x, where(_is_huge(z), far, near))
    angle = 0.5 * quick_arctan2(2 * y, muladd(-y, y, (1 - x) * (1 + x)))
    imag = where(isinf(y) | (_is_huge(z) & ~isnan(x + y)), pi / 2, angle)
    return Complex(copysign(real, z.real), copysign(imag, z.imag))


def rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """z -> f(i z) / i, which turns an odd hyperbolic function into its circular twin, and back."""

    def twin(z: Complex) -> Complex:
        w = function(Complex(z.imag, z.real))
        return Complex(w.imag, w.real)

    return twin


def cosine(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))
