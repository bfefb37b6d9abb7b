"""The error function and its kin, the logarithm of gamma, and the terms of entropies."""

from __future__ import annotations

import math
from math import inf, pi, sqrt

from lazyjit.ir.maths import coefficients, floats
from lazyjit.ir.maths.exponential import exp_of_bounded_pair, exp_of_pair, one_less_exp
from lazyjit.ir.maths.floats import at_most, isnan, muladd
from lazyjit.ir.maths.logarithm import is_huge, log, log1p, quick_log1p
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, patch, where

# The ends of the ranges that `scripts/fit` covers.
_ERF_END = {"float32": 4.0, "float64": 6.0}
_MILLS_END = {"float32": 15.0, "float64": 39.0}
_STIRLING_START = 8.0

_MILLS_ASYMPTOTE = [term / sqrt(2 * pi) for term in (1, -1, 3, -15, 105, -945, 10395)]


def erf(x: Scalar) -> Scalar:
    a = at_most(abs(x), _ERF_END[x.dtype.name])
    return floats.copysign(one_less_exp(-a * horner(a, row(coefficients.ERF, x))), x)


def _mills(x: Scalar) -> Scalar:
    """ndtr(-x) exp(x**2 / 2), from 0 to the end of the fit."""
    return horner(x, row(coefficients.MILLS, x)) / horner(x, row(coefficients.MILLS_BELOW, x))


def _mills_anywhere(x: Scalar) -> Scalar:
    far = horner(1 / (x * x), _MILLS_ASYMPTOTE) / x
    return where(x > _MILLS_END[x.dtype.name], far, _mills(x))


def _normal_tail(x: Scalar) -> Scalar:
    """ndtr(-|x|). The square is kept exact, since exp multiplies its error by x**2 / 2."""
    a = at_most(abs(x), _MILLS_END[x.dtype.name])
    return exp_of_bounded_pair(Pair.product(a, -0.5 * a)) * _mills(a)


def ndtr(x: Scalar) -> Scalar:
    tail = _normal_tail(x)
    return where(x > 0, 1 - tail, tail)


def log_ndtr(x: Scalar) -> Scalar:
    left = muladd(-0.5 * x, x, log(_mills_anywhere(-x)))
    return where(x > 0, quick_log1p(-_normal_tail(x)), left)


def erfc(x: Scalar) -> Scalar:
    a = at_most(abs(x), _MILLS_END[x.dtype.name] / sqrt(2))
    tail = exp_of_bounded_pair(Pair.product(a, -a)) * (2 * _mills(a * sqrt(2)))
    return where(x < 0, 2 - tail, tail)


def erfcx(x: Scalar) -> Scalar:
    a = abs(x)
    right = where(is_huge(a), (1 / sqrt(pi)) / a, 2 * _mills_anywhere(a * sqrt(2)))
    return where(x < 0, 2 * exp_of_pair(Pair.product(x, x)) - right, right)


def gammaln(x: Scalar) -> Scalar:
    log_x = log(x)
    t = where(x < 1, x, x - 1)  # gamma(x) is gamma(1 + x) / x
    ratio = polynomial(coefficients.LOG_GAMMA, t) / polynomial(coefficients.LOG_GAMMA_BELOW, t)
    near = muladd(t * (t - 1), ratio, where(x < 1, -log_x, 0.0))
    inverse = 1 / x
    correction = polynomial(coefficients.STIRLING, inverse * inverse)
    far = muladd(x - 0.5, log_x - 1, muladd(inverse, correction, (math.log(2 * pi) - 1) / 2))
    usual = where(floats.isfinite(x), where(x < _STIRLING_START, near, far), x)
    result = patch((x < 0) & (x > -inf), usual, "lgamma", x)
    return result if floats.is_single(x) else where(_overflows_in_scipy(x), inf, result)


def _overflows_in_scipy(x: Scalar) -> Scalar:
    """SciPy's float64 gammaln gives up where 1 / x overflows, and just before its result does."""
    return (abs(x) <= 2.0**-1024) | (x > 2.556348e305)


def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return where((x == 0) & ~isnan(y), 0.0, x * log(y))


def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return where((x == 0) & ~isnan(y), 0.0, x * log1p(y))


def entr(x: Scalar) -> Scalar:
    return where(x < 0, -inf, where(x == 0, 0.0, -x * log(x)))
