"""Logarithms, all from x = 2**k m and a series in (m - 1) / (m + 1), and functions made of them."""

from __future__ import annotations

from collections.abc import Callable
from math import e, inf, nan, sqrt
from math import log10 as _log10

from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.exponential import exp2, exp_of_negative, exp_of_negative_pair
from lazyjit.ir.maths.floats import (
    LN2,
    LOG2_E,
    at_least,
    at_most,
    bias,
    bits_of,
    copysign,
    is_single,
    limits,
    muladd,
    residual,
)
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, const, either, where

LOG10_E = _log10(e)


def _exponent_field(x: Scalar) -> Scalar:
    """k + bias as an integer, for a normal x > 0."""
    carried = floats.unsigned(x) + (bits_of(1, x.dtype) - bits_of(sqrt(0.5), x.dtype))
    return carried >> limits(x).nmant


def _as_float(field: Scalar, x: Scalar) -> Scalar:
    """`integer_shift` plus a small integer."""
    return (field | bits_of(floats.integer_shift(x), x.dtype)).bitcast(x.dtype)


def split(x: Scalar) -> tuple[Scalar, Scalar]:
    """The floats k and m of a finite x = 2**k m > 0, with m within a factor sqrt(2) of 1."""
    nmant, offset = limits(x).nmant, floats.integer_shift(x) + bias(x)
    tiny = x < float(limits(x).smallest_normal)
    normal = where(tiny, x * 2.0**nmant, x)
    field = _exponent_field(normal)
    m = floats.unsigned(normal) + bits_of(1, x.dtype) - (field << nmant)
    k = _as_float(field, x) - where(tiny, offset + nmant, const(offset, x.dtype))
    return k, m.bitcast(x.dtype)


def _log1p_near_zero(f: Scalar) -> Scalar:
    # 2 s is written f - s f, which keeps the division's error out of the leading term.
    s = f / (2 + f)
    return muladd(-s, muladd(-(s * s), polynomial(coefficients.LOG, s * s), f), f)


def _with_edges(x: Scalar, usual: Scalar) -> Scalar:
    """A logarithm of x, given its value for a finite x > 0."""
    return where(x >= 0, where(x == 0, -inf, where(x == inf, x, usual)), nan)


def _precise_log(x: Scalar) -> Pair:
    """log(x) with five or more extra bits, for a finite x > 0. The low part may be a 50th of it."""
    k, m = split(x)
    f = m - 1
    u = f / muladd(m, 0.5, 0.5)  # 2 s
    z = u * u
    # The division's remainder adds itself times (1 + 1 / m) / 2, of which a few bits will do.
    weight = horner(f, [1.0, -0.52, 0.47])
    ln2, ln2_low = row(coefficients.LN2_PARTS, x)
    high = muladd(k, ln2, u)
    low = muladd(k, ln2_low, muladd(k, ln2, -high) + u)
    low = muladd(residual(-0.5 * f, u, f - u), weight, low)
    series = [term / 2 ** (2 * i + 3) for i, term in enumerate(row(coefficients.LOG, x))]
    return Pair.either(Pair(high, muladd(u * z, horner(z, series), low)), tabular.precise_log(x))


def _rounded(x: Scalar, logarithm: Pair) -> Scalar:
    """A logarithm of x as one float, at x's special values too."""
    extended = logarithm.high + where(logarithm.low < 1e3, logarithm.low, 1e3)  # drops a NaN
    return either(_with_edges(x, logarithm.rounded()), extended)


def _log_plus(x: Scalar, small: Scalar) -> Scalar:
    """log(x) + small, rounded once."""
    logarithm = _precise_log(x)
    return _rounded(x, Pair(logarithm.high, logarithm.low + small))


def log(x: Scalar) -> Scalar:
    if not is_single(x):
        return _rounded(x, _precise_log(x))
    k, m = split(x)
    return either(_with_edges(x, muladd(k, LN2, _log1p_near_zero(m - 1))), tabular.log(x))


def _rebased(x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """A float32 logarithm to another base, which `combine` makes from k and log(m)."""
    k, m = split(x)
    portable = _with_edges(x, combine(k, _log1p_near_zero(m - 1)))
    return either(portable, combine(*tabular.log_in_parts(x)))


def log2(x: Scalar) -> Scalar:
    if not is_single(x):
        return _rounded(x, _precise_log(x) * Pair.constant(coefficients.LOG2_E_PAIR, x))
    return _rebased(x, lambda k, log_m: muladd(log_m, LOG2_E, k))


def log10(x: Scalar) -> Scalar:
    if not is_single(x):
        return _rounded(x, _precise_log(x) * Pair.constant(coefficients.LOG10_E_PAIR, x))
    high, low = row(coefficients.LOG10_2_PARTS, x)  # two parts make powers of ten exact
    return _rebased(x, lambda k, log_m: muladd(k, high, muladd(log_m, LOG10_E, k * low)))


def _is_tiny(x: Scalar) -> Scalar:
    """Whether x**2 vanishes beside 1."""
    return abs(x) < sqrt(limits(x).eps) / 8


def log1p(x: Scalar) -> Scalar:
    if is_single(x):
        return quick_log1p(x)
    total = Pair.sum(at_least(x, 1.0), at_most(x, 1.0))
    return where(_is_tiny(x), muladd(-0.5 * x, x, x), _log_plus(total.high, total.low / total.high))


def quick_log1p(x: Scalar) -> Scalar:
    """Within 2 ulp, which is enough for a step of a longer formula."""
    field = _exponent_field(1 + x)
    k = _as_float(field, x) - (floats.integer_shift(x) + bias(x))
    shrink = floats.two_to(bias(x) + 2 - field, x.dtype) * 0.25  # 2**-k, which may be subnormal
    f = muladd(x, shrink, shrink - 1)  # m - 1, without the rounding of 1 + x
    portable = _with_edges(1 + x, muladd(k, LN2, _log1p_near_zero(f)))
    return where(x == 0, x, either(portable, tabular.log1p(x)))


def log_as_pair(x: Scalar) -> Pair:
    """log(x) with ten or more extra bits, which a power needs."""
    k, m = split(x)
    f = m - 1
    inverse = 1 / (m + 1)
    first = f * inverse
    s = Pair(first, residual(-first, f, muladd(first, -2.0, f)) * inverse)
    z = s * s
    thirds, thirds_low = row(coefficients.TWO_THIRDS_PAIR, x)
    series = Pair.sum(const(thirds, x.dtype), z.high * polynomial(coefficients.LOG_TAIL, z.high))
    cubic = s * z * Pair(series.high, series.low + thirds_low)
    ln2, ln2_low = row(coefficients.LN2_PARTS, x)
    total = Pair(k * ln2, k * ln2_low) + (Pair(2 * s.high, 2 * s.low) + cubic)
    total = total.normalised()
    return Pair.either(Pair(_with_edges(x, total.high), total.low), tabular.log_as_pair(x))


def _log1p_of_fraction(x: Scalar) -> Scalar:
    """log1p(x) for 0 <= x <= 1."""
    upper = x > sqrt(2) - 1
    f = where(upper, muladd(x, 0.5, -0.5), x)
    portable = _log1p_near_zero(f) + where(upper, LN2, const(0, x.dtype))
    return either(portable, tabular.log1p_of_fraction(x))


def _peak_and_gap(a: Scalar, b: Scalar) -> tuple[Scalar, Pair]:
    """The larger operand, and the smaller less the larger."""
    peak = at_least(a, b)
    return peak, Pair.sum(at_most(b, a), -peak)


def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    peak, gap = _peak_and_gap(a, b)
    # Equal infinities have no gap.
    return peak + where(a == b, LN2, _log1p_of_fraction(exp_of_negative_pair(gap)))


def logaddexp2(a: Scalar, b: Scalar) -> Scalar:
    peak, gap = _peak_and_gap(a, b)
    share = exp2(gap.high)
    share = where(share > 0, muladd(share, gap.low * LN2, share), share)
    return where(a == b, a + 1, muladd(_log1p_of_fraction(share), LOG2_E, peak))


def log_expit(x: Scalar) -> Scalar:
    return -(at_least(-x, 0.0) + _log1p_of_fraction(exp_of_negative(-abs(x))))


def logit(p: Scalar) -> Scalar:
    nearer, was_tiny = floats.normalise(at_most(p, 1 - p) + 0.0)
    size = quick_log1p(abs(2 * p - 1) / nearer)
    return copysign(where(was_tiny, size + limits(p).nmant * LN2, size), p - 0.5)


def is_huge(x: Scalar) -> Scalar:
    """Whether 1 vanishes beside x. Below this, x**4 cannot overflow."""
    return x > 4 / float(limits(x).eps)


def _log_of_sum_with_root(x: Scalar, square: Pair) -> Scalar:
    """log(x + sqrt(square)) for a square of x**2 +- 1, which may have overflowed if x is huge."""
    root = floats.sqrt(square.high)
    total = Pair.unordered_sum(x, root)
    twice = at_least(root + root, float(limits(x).eps))  # the remainder is 0 if the root is
    low = muladd(total.low, twice, residual(-root, root, square.high) + square.low)
    huge = is_huge(x)
    return _log_plus(where(huge, x, total.high), where(huge, LN2, low / (twice * total.high)))


def arcsinh(x: Scalar) -> Scalar:
    square = Pair.product(x, x)
    total = Pair.sum(at_least(square.high, 1.0), at_most(square.high, 1.0))
    size = _log_of_sum_with_root(abs(x), Pair(total.high, total.low + square.low))
    return where(_is_tiny(x), x, copysign(size, x))


def arccosh(x: Scalar) -> Scalar:
    square = Pair.product(x, x)
    total = Pair.sum(square.high, const(-1, x.dtype))
    size = _log_of_sum_with_root(x, Pair.sum(total.high, total.low + square.low))
    return where(x < 1, nan, size)


def arctanh(x: Scalar) -> Scalar:
    one = const(1, x.dtype)
    above, below = Pair.sum(one, abs(x)), Pair.sum(one, -abs(x))
    ratio = above.high / below.high
    size = _log_plus(ratio, above.remainder(below, ratio) / above.high)
    return where(_is_tiny(x), x, copysign(0.5, x) * size)
