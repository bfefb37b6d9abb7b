"""Bessel functions of the first kind, plain and modified, of orders 0 and 1."""

from __future__ import annotations

from math import pi, sqrt

from lazyjit.ir.maths import floats, trigonometric
from lazyjit.ir.maths import special_coefficients as fits
from lazyjit.ir.maths.exponential import exp
from lazyjit.ir.maths.floats import muladd
from lazyjit.ir.maths.series import horner, split_horner
from lazyjit.ir.maths.statistical import in_double, rational
from lazyjit.ir.scalar import Scalar, where

_MIDDLE_START, _FAR_START = 2.0, 8.0  # the ends of the fits
_MODIFIED = (fits.I0, fits.I0_FAR), (fits.I1, fits.I1_FAR)
_PLAIN = (fits.J0, fits.J0_MIDDLE), (fits.J1, fits.J1_MIDDLE)
_HANKEL = (
    ((fits.J0_COSINE, fits.J0_COSINE_BELOW), (fits.J0_SINE, fits.J0_SINE_BELOW)),
    ((fits.J1_COSINE, fits.J1_COSINE_BELOW), (fits.J1_SINE, fits.J1_SINE_BELOW)),
)


def _with_parity(order: int, x: Scalar, of_magnitude: Scalar) -> Scalar:
    return floats.flip(of_magnitude, floats.sign_of(x)) if order else of_magnitude


@in_double
def modified(x: Scalar, *, order: int, is_scaled: bool) -> Scalar:
    """i0 or i1, or if it `is_scaled`, that times exp(-|x|)."""
    a, (series, asymptote) = abs(x), _MODIFIED[order]
    near = split_horner(a * a, series) * (a if order else 1)
    far = split_horner(2 * _FAR_START / a - 1, asymptote) / floats.sqrt(a)
    near, far = (near * exp(-a), far) if is_scaled else (near, far * exp(a))
    return _with_parity(order, x + 0.0, where(a <= _FAR_START, near, far))


@in_double
def plain(x: Scalar, *, order: int) -> Scalar:
    """j0 or j1."""
    a, (series, between) = abs(x), _PLAIN[order]
    near = horner(a * a, series) * (a if order else 1)
    middle = split_horner((a - 5) * (1 / 3), between)
    inverse = 1 / a
    w = _FAR_START**2 * inverse * inverse
    of_cosine, of_sine = (rational(w, *fit) for fit in _HANKEL[order])
    sine, cosine = trigonometric.sin(a), trigonometric.cos(a)
    # The phase is a less an odd multiple of pi / 4, which is never formed, lest it be rounded.
    first, second = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    wave = muladd(of_cosine, first, -(of_sine * inverse) * second)
    far = wave / (floats.sqrt(a) * sqrt(pi))
    inside = where(a <= _MIDDLE_START, near, middle)
    return _with_parity(order, x, where(a <= _FAR_START, inside, far))
