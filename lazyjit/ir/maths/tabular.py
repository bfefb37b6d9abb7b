"""Shorter forms of the commonest functions, for backends that have the scalar `EXTENSIONS`.

A table of 16 entries fits in registers there. It narrows the range of a polynomial, which then
needs about half as many terms and no division.
"""

from __future__ import annotations

from math import inf

import numpy as np

from lazyjit.ir.maths import coefficients
from lazyjit.ir.maths.angles import reduce_angle
from lazyjit.ir.maths.coefficients import Coefficients
from lazyjit.ir.maths.floats import LN2, LOG2_E, fma, integer_shift, is_single, isnan, limits
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, primitive, where
from lazyjit.structs import struct

ENTRIES = 16


def _entry(table: Coefficients, count: Scalar) -> Scalar:
    entries = np.array(row(table, count), count.dtype)
    return Scalar("permute", count.dtype, (count,), entries.tobytes())


def _scaled(fraction: Scalar, n: Scalar) -> Scalar:
    # Scaling is twenty times slower if it underflows. This also discards the r of a huge argument.
    vanishes = n < limits(n).minexp - limits(n).nmant - 1
    return primitive("scalef", where(vanishes, 0.0, fraction), n)


def _exp(count: Scalar, n: Scalar, r: Scalar) -> Scalar:
    """2**n exp(r), where `count` holds the sixteenths of n in its low bits."""
    power = _entry(coefficients.EXP_POWERS, count)
    return _scaled(fma(power * r, horner(r, [1.0, *row(coefficients.EXP_NARROW, r)]), power), n)


def _precise_exp(count: Scalar, n: Scalar, r: Scalar) -> Scalar:
    """The same, making up for the table's rounding, so that a power such as 10**3 is exact."""
    power, error = _entry(coefficients.EXP_POWERS, count), _entry(coefficients.EXP_ERRORS, count)
    tail = fma(r * r, polynomial(coefficients.EXP_NARROW_PRECISE, r), error)
    return _scaled(fma(power, r + tail, power), n)


def _reduce(x: Scalar, low: Scalar | None) -> tuple[Scalar, Scalar, Scalar]:
    """The count, n and r of an argument x + low that is not far past overflow."""
    count = fma(x, LOG2_E, integer_shift(x) / ENTRIES)
    n = count - integer_shift(x) / ENTRIES
    first, second = row(coefficients.LN2_PARTS, x)
    exact = fma(n, -first, x)
    return count, n, fma(n, -second, exact if low is None else exact + low)


def exp(x: Scalar, low: Scalar | None = None) -> Scalar:
    return _exp(*_reduce(x, low))


def precise_exp(x: Scalar, low: Scalar | None = None) -> Scalar:
    return _precise_exp(*_reduce(x, low))


def exp2(x: Scalar) -> Scalar:
    """For an argument that is not far past overflow."""
    shift = integer_shift(x) / ENTRIES
    n = (x + shift) - shift
    return (_exp if is_single(x) else _precise_exp)(x + shift, n, (x - n) * LN2)


@struct(eq=False)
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


def _linear_log(x: Scalar) -> tuple[Pair, Scalar]:
    """log(2**k c) + r, and the exact r. The low part is NaN at x's special values."""
    split = _Split.of(x)
    k, count = split.k, split.count
    r = fma(split.m, _entry(coefficients.LOG_SHORT_INVERSES, count), -1.0)
    ln2, ln2_low = row(coefficients.LN2_PARTS, x)
    total = Pair.sum(fma(k, ln2, _entry(coefficients.LOG_POINTS_HIGH, count)), r)
    low = fma(k, ln2_low, _entry(coefficients.LOG_POINTS_LOW, count))
    return Pair(total.high, total.low + low), r


def precise_log(x: Scalar) -> Pair:
    linear, r = _linear_log(x)
    return Pair(linear.high, fma(r * r, polynomial(coefficients.LOG_NARROW_PRECISE, r), linear.low))


def log_as_pair(x: Scalar) -> Pair:
    linear, r = _linear_log(x)
    high = fma(-0.5 * r, r, linear.high)
    low = linear.low + fma(-0.5 * r, r, linear.high - high)
    total = Pair.sum(high, fma(r * r * r, polynomial(coefficients.LOG_NARROW_TAIL, r), low))
    return Pair(where(abs(high) == inf, high, total.high), total.low)


def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    """The addition theorems on x = n pi / 8 + r. A kernel that needs both shares nearly all."""
    angle = reduce_angle(x, ENTRIES // 4)
    count, r, z = angle.count, angle.r, angle.r * angle.r
    sin_series = polynomial(coefficients.SIN_NARROW, z)
    cos_series = polynomial(coefficients.COS_NARROW, z)

    def wave(level: Scalar, level_excess: Scalar, slope: Scalar) -> Scalar:
        """level * cos(r) + slope * sin(r). The tail is subtracted, which keeps a zero's sign."""
        head = fma(slope, r, level)
        tail = fma(slope, angle.excess, level_excess) - fma(slope, r, level - head)
        return head - fma(-z, fma(slope * r, sin_series, level * cos_series), tail)

    sine, cosine = _entry(coefficients.SINES, count), _entry(coefficients.COSINES, count)
    return (
        wave(sine, _entry(coefficients.SINES_EXCESS, count), cosine),
        wave(cosine, _entry(coefficients.COSINES_EXCESS, count), -sine),
    )


def inverse_sqrt(x: Scalar) -> Scalar:
    """An estimate y, corrected by the binomial series of (1 - excess)**-0.5."""
    y = primitive("rsqrt14", x)
    excess = fma(-(x * y), y, 1.0)
    terms = [1 / 2] if is_single(x) else [1 / 2, 3 / 8, 5 / 16]
    return where(isnan(excess), y, fma(y * excess, horner(excess, terms), y))
