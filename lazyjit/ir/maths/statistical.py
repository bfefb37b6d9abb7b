"""Gamma and digamma, the inverses of the error function, divergences and a loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from math import inf, nan, pi, sqrt

import numpy as np

from lazyjit.ir.maths import floats
from lazyjit.ir.maths import special_coefficients as fits
from lazyjit.ir.maths.exponential import exp_of_pair, expm1
from lazyjit.ir.maths.floats import at_least, at_most, copysign, isnan, muladd
from lazyjit.ir.maths.logarithm import log, log_as_pair, quick_log1p
from lazyjit.ir.maths.series import Pair, horner
from lazyjit.ir.scalar import Scalar, const, patch, where

_STIRLING_START = 24  # below it, the factorials are exact
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_LAST_GAMMA = 200.0  # beyond it, gamma is infinite on the right and zero on the left
_LIFT = 64.0  # of an exponent, so that only the last product can be subnormal
_MIDDLE_SQUARED, _TAIL_START = 23 / 32, 11 / 8  # of the fits for the inverse error function


def in_double(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Have a function compute float32 in float64, as SciPy does."""

    @wraps(function)
    def widened(*operands: Scalar, **options: object) -> Scalar:
        return function(*(x.cast(np.float64) for x in operands), **options).cast(operands[0].dtype)

    return widened


def rational(x: Scalar, above: tuple[float, ...], below: tuple[float, ...]) -> Scalar:
    return horner(x, above) / horner(x, below)


@in_double
def digamma(x: Scalar) -> Scalar:
    """From psi(x) = psi(1 + x) - 1 / x below 1, and psi(1 - x) - pi cot(pi x) below 0."""
    root, root_low = fits.DIGAMMA_ROOT
    is_moved = x < 1
    past_root = (abs(x) - where(is_moved, root - 1, const(root, x.dtype))) - root_low
    inverse = 1 / where(is_moved, 1 + abs(x), x)
    share = where(x == inf, 1.0, past_root * inverse)
    ratio = rational(inverse, fits.DIGAMMA, fits.DIGAMMA_BELOW)
    regular = muladd(share, ratio, quick_log1p(past_root * (1 / root)))
    r = where(x < 0, x - floats.rint(x), x)
    above = muladd(r, -2.0, 1.0) * muladd(r, 2.0, 1.0) * horner(r * r, fits.COT_PI)
    pole = where(x < 0, above, 1.0) / (r * where(x < 0, horner(r * r, fits.COT_PI_BELOW), 1.0))
    return where(is_moved, where((x < 0) & (r == 0), nan, regular - pole), regular)


@in_double
def gamma(x: Scalar) -> Scalar:
    """A product or Stirling's series for gamma(|x|), and then the reflection formula."""
    a, is_left = at_most(abs(x), _LAST_GAMMA), x < 0
    f = a - floats.floor(a)
    below = muladd(f * (1 - f), horner(f, fits.INVERSE_GAMMA), 1.0)
    odd, even = (_falling_product(a, range(k, _STIRLING_START - 1, 2)) for k in (1, 2))
    product = odd * even
    distance = x - floats.rint(x)
    is_odd = floats.rint(x) * 0.5 != floats.floor(floats.rint(x) * 0.5)
    sine = where(is_odd, -distance, distance) * horner(distance * distance, fits.SINC)  # over pi
    reflection = sine * at_least(a, 1.0)
    near = where(is_left, below, product) / where(
        is_left, product * reflection, below * at_most(a, 1.0)
    )

    inverse = 1 / a
    series = muladd(inverse, horner(inverse * inverse, _STIRLING), math.log(2 * pi) / 2)
    power = log_as_pair(a) * (a - 0.5)
    total = power + Pair.sum(-a, series)
    sign, lift = (where(is_left, k, const(n, x.dtype)) for k, n in ((-1.0, 1), (_LIFT, 0)))
    lifted = Pair.unordered_sum(total.high * sign, lift)
    size = exp_of_pair(Pair(lifted.high, muladd(total.low, sign, lifted.low)).normalised())
    far = where(is_left, size / reflection * math.exp(-_LIFT), size)
    usual = where(x == 0, 1 / x, where(a < _STIRLING_START, near, far))
    return where(is_left & ~(abs(distance) > 0), nan, usual)


def _falling_product(a: Scalar, steps: range) -> Scalar:
    """The product of the numbers a - k that are above 1."""
    first, *others = (at_least(a - k, 1.0) for k in steps)
    return math.prod(others, start=first)


def _inverse_error(y: Scalar, tail: Scalar) -> Scalar:
    """erfinv(y), given also 1 - |y| with all of its digits."""
    r = muladd(-y, y, _MIDDLE_SQUARED)
    s = floats.sqrt(-log(tail))
    is_middle = r >= 0
    above, below = (
        where(is_middle, horner(r, middle), horner(s - _TAIL_START, far))
        for middle, far in ((fits.ERFINV, fits.ERFCINV), (fits.ERFINV_BELOW, fits.ERFCINV_BELOW))
    )
    ratio = above / below
    return where(is_middle, y * ratio, copysign(where(tail == 0, inf, s - ratio), y))


@in_double
def erfinv(y: Scalar) -> Scalar:
    return _inverse_error(y + 0.0, 1 - abs(y))


@in_double
def erfcinv(y: Scalar) -> Scalar:
    # SciPy gives -0 at 1, and halves its operand, to 0 if that is the least float.
    return where(y == math.ulp(0), inf, -_inverse_error(y - 1, at_most(y, 2 - y)))


@in_double
def ndtri(p: Scalar) -> Scalar:
    return sqrt(2) * _inverse_error(muladd(p, 2.0, -1.0), 2 * at_most(p, 1 - p))


@in_double
def exprel(x: Scalar) -> Scalar:
    return where(x == 0, 1.0, where(x == inf, x, expm1(x) / x))


def _log_ratio(x: Scalar, y: Scalar) -> Scalar:
    """log(x / y) for positive operands, with all of its digits where they are close."""
    least = at_most(x, y)
    excess = abs(x - y) / least
    overflows, zero = (excess == inf) & (least > 0), const(0, x.dtype)
    apart = patch(overflows, zero, "log", x) - patch(overflows, zero, "log", y)
    return where(overflows, apart, copysign(quick_log1p(excess), x - y))


def _divergence(x: Scalar, y: Scalar, usual: Scalar, at_zero: Scalar | float) -> Scalar:
    edge = where((x == 0) & (y >= 0), at_zero, const(inf, x.dtype))
    return where(isnan(x) | isnan(y), nan, where((x > 0) & (y > 0), usual, edge))


def rel_entr(x: Scalar, y: Scalar) -> Scalar:
    return _divergence(x, y, x * _log_ratio(x, y), 0.0)


@in_double
def kl_div(x: Scalar, y: Scalar) -> Scalar:
    return _divergence(x, y, x * _log_ratio(x, y) - x + y, y)


@in_double
def huber(delta: Scalar, r: Scalar) -> Scalar:
    loss = where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return where(delta < 0, inf, loss)
