"""Shorter forms of the commonest functions, for backends that have the scalar `EXTENSIONS`.

A table of 16 entries fits in registers there. It narrows the range of a polynomial, which then
needs about half as many terms and no division.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, pi

import numpy as np

from lazyjit.ir.maths import coefficients
from lazyjit.ir.maths.coefficients import Table
from lazyjit.ir.maths.floats import LN2, LOG2_E, fma, integer_shift, is_single, isnan, limits
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, primitive, where

ENTRIES = 16


def _entry(table: Table, count: Scalar) -> Scalar:
    entries = np.array(row(table, count), count.dtype)
    return Scalar("permute", count.dtype, (count,), entries.tobytes())


def _exp(count: Scalar, n: Scalar, r: Scalar) -> Scalar:
    """2**n exp(r), where `count` holds the sixteenths of n in its low bits."""
    power = _entry(coefficients.EXP_POWERS, count)
    fraction = fma(power * r, horner(r, [1.0, *row(coefficients.EXP_NARROW, r)]), power)
    # Scaling is twenty times slower if it underflows. This also discards the r of a huge argument.
    vanishes = n < limits(n).minexp - limits(n).nmant - 1
    return primitive("scalef", where(vanishes, 0.0, fraction), n)


def _sixteenths(x: Scalar) -> Scalar:
    return fma(x, LOG2_E, integer_shift(x) / ENTRIES)


def exp(x: Scalar, low: Scalar | None = None) -> Scalar:
    """exp(x + low), for an argument that is not far past overflow."""
    count = _sixteenths(x)
    n = count - integer_shift(x) / ENTRIES
    first, second = row(coefficients.LN2_PARTS, x)
    exact = fma(n, -first, x)
    return _exp(count, n, fma(n, -second, exact if low is None else exact + low))


def precise_exp(x: Scalar, low: Scalar) -> Scalar:
    """Makes up for the table's rounding, so that a power such as 10**3 is exact."""
    return exp(x, low + _entry(coefficients.EXP_ERRORS, _sixteenths(x)))


def exp2(x: Scalar) -> Scalar:
    """For an argument that is not far past overflow."""
    shift = integer_shift(x) / ENTRIES
    n = (x + shift) - shift
    return _exp(x + shift, n, (x - n) * LN2)


@dataclass(frozen=True, eq=False)
class _Split:
    """x = 2**k m with 1 <= m < 2. `count` picks the point c nearest to m, out of 1, 16/15, ..., 2.

    At x's special values, k is infinite or m is NaN, which gives a logarithm its own.
    """

    k: Scalar
    m: Scalar
    count: Scalar
    inverse: Scalar  # of c

    @staticmethod
    def of(x: Scalar) -> _Split:
        m = primitive("getmant", x)
        count = fma(m, ENTRIES - 1, integer_shift(x) - (ENTRIES - 1))
        return _Split(primitive("getexp", x), m, count, _entry(coefficients.LOG_INVERSES, count))

    @property
    def r(self) -> Scalar:
        return fma(self.m, self.inverse, -1.0)

    @property
    def log_c(self) -> Scalar:
        return _entry(coefficients.LOG_POINTS, self.count)


def _log1p(r: Scalar) -> Scalar:
    return fma(r * r, polynomial(coefficients.LOG_NARROW, r), r)


def log(x: Scalar) -> Scalar:
    split = _Split.of(x)
    return fma(split.k, LN2, split.log_c) + _log1p(split.r)


def log_in_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and log(m) for x = 2**k m, with m within about a factor sqrt(2) of 1."""
    split = _Split.of(x)
    upper = split.log_c > LN2 / 2
    log_c = where(upper, split.log_c - LN2, split.log_c)
    return where(upper, split.k + 1, split.k), log_c + _log1p(split.r)


def log1p(x: Scalar) -> Scalar:
    """But for the sign of a zero."""
    split = _Split.of(1 + x)
    lost = (x - ((1 + x) - 1)) * primitive("scalef", split.inverse, -split.k)
    lost = where(lost < 1, lost, 1.0)  # it is NaN where k is infinite
    return fma(split.k, LN2, split.log_c) + _log1p(split.r + lost)


def log1p_of_fraction(x: Scalar) -> Scalar:
    count = fma(x, ENTRIES - 1, integer_shift(x))
    inverse = _entry(coefficients.LOG_INVERSES, count)
    return _entry(coefficients.LOG_POINTS, count) + _log1p(fma(x, inverse, inverse - 1))


def log_as_pair(x: Scalar) -> Pair:
    split = _Split.of(x)
    k, r, product = split.k, split.r, Pair.product(split.m, split.inverse)
    r_low = ((product.high - 1) - r) + product.low
    ln2, ln2_low = row(coefficients.LN2_PARTS, x)
    linear = Pair.sum(fma(k, ln2, _entry(coefficients.LOG_POINTS_HIGH, split.count)), r)
    high = fma(-0.5 * r, r, linear.high)
    low = fma(k, ln2_low, _entry(coefficients.LOG_POINTS_LOW, split.count)) + linear.low
    low += fma(-0.5 * r, r, linear.high - high) + fma(-r, r_low, r_low)
    total = Pair.sum(high, fma(r * r * r, polynomial(coefficients.LOG_NARROW_TAIL, r), low))
    return Pair(where(abs(k) == inf, k, total.high), total.low)


def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    """The addition theorems on x = n pi / 8 + r. A kernel that needs both shares nearly all."""
    count = fma(x, ENTRIES / (2 * pi), integer_shift(x))
    n, r = count - integer_shift(x), x
    for part in row(coefficients.HALF_PI_PARTS, x):
        r = fma(n, -part * 4 / ENTRIES, r)
    sin_r = r * fma(r * r, polynomial(coefficients.SIN_NARROW, r * r), 1.0)
    # Adding +0 here, and the table's -0, keep the sign of sin(-0).
    cos_r_less_1 = fma(r * r, polynomial(coefficients.COS_NARROW, r * r), 0.0)
    sine, cosine = _entry(coefficients.SINES, count), _entry(coefficients.COSINES, count)
    return (
        fma(cosine, sin_r, fma(sine, cos_r_less_1, sine)),
        fma(-sine, sin_r, fma(cosine, cos_r_less_1, cosine)),
    )


def inverse_sqrt(x: Scalar) -> Scalar:
    """An estimate y, corrected by the binomial series of (1 - excess)**-0.5."""
    y = primitive("rsqrt14", x)
    excess = fma(-(x * y), y, 1.0)
    terms = [1 / 2] if is_single(x) else [1 / 2, 3 / 8, 5 / 16]
    return where(isnan(excess), y, fma(y * excess, horner(excess, terms), y))
