"""Trigonometric functions, from x = n pi / 2 + r, and their inverses."""

from __future__ import annotations

from math import pi
from typing import NamedTuple

from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.angles import LARGEST_ANGLE, Angle, reduce_angle
from lazyjit.ir.maths.floats import (
    at_least,
    at_most,
    copysign,
    flip,
    is_single,
    isinf,
    muladd,
    residual,
    rough_inverse,
    sign_of,
)
from lazyjit.ir.maths.series import Pair, polynomial, row
from lazyjit.ir.scalar import Scalar, const, either, patch, where


def _is_odd(n: Scalar) -> Scalar:
    return floats.signbit(n << floats.width(n) - 1)


def _patched(name: str, x: Scalar, usual: Scalar) -> Scalar:
    return patch(abs(x) > LARGEST_ANGLE[x.dtype.name], usual, name, x)


def _sine_and_cosine(angle: Angle) -> tuple[Pair, Pair]:
    """Of r - excess. The first terms are exact, and the low parts hold the rest of the series."""
    r, excess = angle.r, angle.excess
    z, minus_half = r * r, -0.5 * r
    head = muladd(minus_half, r, 1.0)
    low = muladd(r, excess, residual(minus_half, r, 1 - head))
    cosine = Pair(head, muladd(z * z, polynomial(coefficients.COS_TAIL, z), low))
    # Negated last, this is -0 where r is a zero, whose sign the sum then keeps.
    sine = Pair(r, -muladd(-(r * z), polynomial(coefficients.SIN, z), excess * head))
    return sine, cosine


def _wave(angle: Angle, n: Scalar) -> Scalar:
    """sin(n pi / 2 + r). Sine and cosine differ in n alone, so a kernel shares the rest."""
    sine, cosine = _sine_and_cosine(angle)
    size = where(_is_odd(n), cosine.rounded(), sine.rounded())
    return flip(size, sign_of(n << floats.width(n) - 2))


def sin(x: Scalar) -> Scalar:
    angle = reduce_angle(x)
    portable = _wave(angle, floats.unsigned(angle.count))
    return _patched("sin", x, either(portable, tabular.sin_and_cos(x)[0]))


def cos(x: Scalar) -> Scalar:
    angle = reduce_angle(x)
    portable = _wave(angle, floats.unsigned(angle.count) + 1)
    return _patched("cos", x, either(portable, tabular.sin_and_cos(x)[1]))


def tan(x: Scalar) -> Scalar:
    angle = reduce_angle(x)
    odd = _is_odd(floats.unsigned(angle.count))
    if is_single(x):
        r = angle.r - angle.excess
        r_cot_r = muladd(r * r, polynomial(coefficients.COT, r * r), 1.0)
        return _patched("tan", x, where(odd, -r_cot_r, r) / where(odd, r, r_cot_r))
    sine, cosine = (pair.normalised() for pair in _sine_and_cosine(angle))
    above = Pair.choose(odd, Pair(-cosine.high, -cosine.low), sine)
    below = Pair.choose(odd, sine, cosine)
    inverse = 1 / below.high
    guess = above.high * inverse
    usual = muladd(above.remainder(below, guess), inverse, guess)
    return _patched("tan", x, where(x == 0, x, usual))


def _turned(right_angles: Scalar, factor: Scalar, angle: Pair) -> Scalar:
    """right_angles * pi / 2 + factor * angle, for multipliers so short that products are exact."""
    half_pi = Pair.constant(coefficients.HALF_PI_PAIR, factor)
    base = right_angles * half_pi.high
    if is_single(factor):
        return muladd(factor, angle.rounded(), base)
    high = muladd(factor, angle.high, base)
    low = muladd(right_angles, half_pi.low, muladd(factor, angle.high, base - high))
    return high + muladd(factor, angle.low, low)


class _Folded(NamedTuple):
    """arcsin(|x|) as sine + tail; or if |x| is over 1/2, which is steep, half of arccos(|x|)."""

    steep: Scalar
    square: Scalar  # of the sine
    sine: Scalar
    tail: Scalar

    @staticmethod
    def of(x: Scalar) -> _Folded:
        steep = abs(x) > 0.5
        square = at_most(x * x, muladd(abs(x), -0.5, 0.5))
        sine = where(steep, floats.sqrt(square), abs(x))
        return _Folded(steep, square, sine, sine * square * polynomial(coefficients.ASIN, square))


def arcsin(x: Scalar) -> Scalar:
    steep, square, sine, tail = _Folded.of(x)
    if is_single(x):
        upper = muladd(sine + tail, -2.0, pi / 2)
    else:
        # One step of Newton's method makes up for the roundings of the root and of this sum.
        high = muladd(sine, -2.0, pi / 2)
        root, half_pi_low = muladd(high, -0.5, pi / 4), row(coefficients.HALF_PI_PAIR, x)[1]
        low = muladd(residual(root, root, -square), rough_inverse(root), half_pi_low)
        upper = high + muladd(tail, -2.0, low)
    return flip(where(steep, upper, sine + tail), sign_of(x))


def arccos(x: Scalar) -> Scalar:
    steep, square, sine, tail = _Folded.of(x)
    if not is_single(x):
        tail += where(steep, residual(-sine, sine, square) * rough_inverse(sine + sine), 0.0)
    factor = flip(where(steep, 2.0, const(-1, x.dtype)), sign_of(x))
    return _turned(where(steep, 1 - copysign(1.0, x), 1.0), factor, Pair(sine, tail))


def _folded_arctan(small: Scalar, large: Scalar) -> tuple[Scalar, Pair]:
    """arctan(small / large) as 0 or half a right angle, and the rest. `large` must be moderate."""
    diagonal = small + small > large
    above = where(diagonal, small - large, small)  # exact
    below = Pair.sum(large, where(diagonal, small, 0.0))
    t = above / below.high
    remainder = muladd(-t, below.low, residual(-t, below.high, above))
    low = remainder * rough_inverse(muladd(above, t, below.high))
    tail = muladd(t * t * t, polynomial(coefficients.ATAN_NARROW, t * t), low)
    # Where the slope is so small that the remainder underflows, t is already the nearest float.
    tail = where(abs(t) < float(floats.limits(t).eps), 0.0, tail)
    return where(diagonal, 0.5, const(0, t.dtype)), Pair(t, tail)


def _precise_angle(small: Scalar, large: Scalar, steep: Scalar, left: Scalar | None) -> Scalar:
    """The angle from 0 to pi of a point whose larger coordinate is y if `steep`, and else x."""
    turn, angle = _folded_arctan(small, large)
    turn, factor = where(steep, 1 - turn, turn), where(steep, -1.0, const(1, small.dtype))
    if left is not None:
        turn, factor = where(left, 2 - turn, turn), where(left, -factor, factor)
    return _turned(turn, factor, angle)


def _quick_angle(y: Scalar, x: Scalar) -> Scalar:
    """In the first quadrant."""
    steep = y > x
    slope = where(steep, x, y) / where(steep, y, x)
    square = slope * slope
    angle = muladd(slope * square, polynomial(coefficients.ATAN, square), slope)
    # The diagonal is exact, and includes inf / inf.
    return where(y == x, pi / 4, where(steep, pi / 2 - angle, angle))


def arctan(x: Scalar) -> Scalar:
    if is_single(x):
        return flip(_quick_angle(abs(x), const(1, x.dtype)), sign_of(x))
    size = at_most(abs(x), float(floats.limits(x).eps) ** -2)
    return flip(_precise_angle(at_most(size, 1.0), at_least(size, 1.0), size > 1, None), sign_of(x))


def quick_arctan2(y: Scalar, x: Scalar) -> Scalar:
    """Within about 2 ulp, which is enough for a step of a longer formula."""
    angle = where(abs(x) + abs(y) == 0, 0.0, _quick_angle(abs(y), abs(x)))
    return copysign(where(floats.signbit(x), pi - angle, angle), y)


def arctan2(y: Scalar, x: Scalar) -> Scalar:
    if is_single(x):
        return quick_arctan2(y, x)
    steep = abs(y) > abs(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    # Both go to a moderate size, which keeps `small` exact unless the result is 0.
    shrink = where(large > 2.0**500, 2.0**-500, where(large < 1, 2.0**500, const(1, x.dtype)))
    small = where(isinf(small), 1.0, small * where(isinf(large), 0.0, shrink))
    large = where(isinf(large) | (large == 0), 1.0, large * shrink)
    return copysign(_precise_angle(small, large, steep, floats.signbit(x)), y)
