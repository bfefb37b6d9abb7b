"""Exponentials and hyperbolic functions, all from x = n log(2) + r and a polynomial in r."""

from __future__ import annotations

from math import ceil, e, inf, log, log2
from typing import NamedTuple

from lazyjit.ir.maths import coefficients, floats
from lazyjit.ir.maths.floats import at_least, at_most, bias, clamp, limits, muladd, two_to
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, where

LN2 = log(2)
LOG2_E = log2(e)


class Reduced(NamedTuple):
    """The argument n log(2) + `rest`. The low bits of the float `count` hold n + 2 bias."""

    count: Scalar
    rest: Scalar

    def scale(self, x: Scalar) -> Scalar:
        """x * 2**n, in two steps, so that the result may overflow or be subnormal."""
        both = floats.unsigned(self.count)
        first, second = (part << limits(x).nmant for part in (both >> 1, both - (both >> 1)))
        return x * first.bitcast(x.dtype) * second.bitcast(x.dtype)

    def exp_of_rest(self) -> Scalar:
        return horner(self.rest, [1.0, 1.0, polynomial(coefficients.EXP, self.rest)])


def _shift(x: Scalar) -> float:
    return floats.integer_shift(x) + 2 * bias(x)


def reach(x: Scalar) -> float:
    """The largest argument that `_reduce` takes. At its negative, `scale` multiplies by zero."""
    return 2 * bias(x) * LN2


def _reduce(x: Scalar, low: Scalar | None = None) -> Reduced:
    count = muladd(x, LOG2_E, _shift(x))
    n = count - _shift(x)
    first, second = row(coefficients.LN2_PARTS, x)
    exact = muladd(n, -first, x)
    return Reduced(
        count, muladd(n, -second, exact) if low is None else exact + muladd(n, -second, low)
    )


def _exp(reduced: Reduced) -> Scalar:
    return reduced.scale(reduced.exp_of_rest())


def exp(x: Scalar) -> Scalar:
    return _exp(_reduce(clamp(x, -reach(x), reach(x))))


def exp_in_reach(x: Pair) -> Scalar:
    return _exp(_reduce(x.high, x.low))


def exp_of_pair(x: Pair) -> Scalar:
    limit = reach(x.high)
    return exp_in_reach(Pair(clamp(x.high, -limit, limit), where(abs(x.high) < limit, x.low, 0.0)))


def exp_times(x: Scalar, factor: Scalar) -> Scalar:
    """exp(x) * factor, which may be finite though exp(x) is not."""
    reduced = _reduce(clamp(x, -reach(x), reach(x)))
    return where(x > reach(x), inf * factor, reduced.scale(reduced.exp_of_rest() * factor))


def exp2(x: Scalar) -> Scalar:
    x = clamp(x, -2 * bias(x), 2 * bias(x))
    count = x + _shift(x)
    return _exp(Reduced(count, (x - (count - _shift(x))) * LN2))


def _saturation(x: Scalar) -> int:
    """Beyond this, exp(-x) vanishes beside 1."""
    return ceil((limits(x).nmant + 3) * LN2)


def _expm1_terms(x: Scalar) -> tuple[Scalar, Scalar]:
    """The count of `Reduced`, and expm1 of its rest."""
    count, r = _reduce(x)
    return count, muladd(r * r, polynomial(coefficients.EXP, r), r)


def _two_to_n(count: Scalar, offset: int = 0) -> Scalar:
    return two_to(floats.unsigned(count) - (2 * bias(count) - offset), count.dtype)


def expm1(x: Scalar) -> Scalar:
    count, small = _expm1_terms(clamp(x, -_saturation(x), ceil(limits(x).maxexp * LN2)))
    half = _two_to_n(count, -1)  # 2**n itself overflows a little before the result does
    return where(abs(x) < float(limits(x).eps) / 4, x, 2 * muladd(half, small, half - 0.5))


def decay(x: Scalar) -> Scalar:
    """1 - exp(-x), for a moderate x >= 0."""
    count, small = _expm1_terms(-x)
    return muladd(-_two_to_n(count), small, 1 - _two_to_n(count))


def _hyperbolic(x: Scalar, sign: int, factor: Scalar | None) -> Scalar:
    """(exp(|x|) + sign * exp(-|x|)) / 2, by the addition theorem, so that nothing cancels."""
    count, r = _reduce(at_most(abs(x), reach(x)))
    terms = row(coefficients.EXP, x)
    cosh_less_1 = r * r * horner(r * r, terms[::2])
    sinh = muladd(r * r * r, horner(r * r, terms[1::2]), r)
    n = floats.unsigned(at_most(count, _shift(x) + limits(x).nmant)) - 2 * bias(x)
    mirror = two_to(0 - (n + n), x.dtype)  # 2**-n, as a share of 2**n
    even, odd = (1 + mirror, 1 - mirror)[::sign]
    total = even + muladd(odd, sinh, even * cosh_less_1)
    halved = Reduced(count - 1, r)
    if factor is None:
        return halved.scale(total)
    return where(abs(x) > reach(x), inf * factor, halved.scale(total * factor))


def sinh(x: Scalar, factor: Scalar | None = None) -> Scalar:
    """sinh(x), times a factor that may save it from overflow."""
    return floats.flip(_hyperbolic(x, -1, factor), floats.sign_of(x))


def cosh(x: Scalar, factor: Scalar | None = None) -> Scalar:
    """cosh(x), times a factor that may save it from overflow."""
    return _hyperbolic(x, 1, factor)


def tanh(x: Scalar) -> Scalar:
    """The addition theorem on x = n log(2) / 2 + r, where the first tanh is (2**n-1) / (2**n+1)."""
    x = clamp(x, -_saturation(x) / 2, _saturation(x) / 2)
    shift = floats.integer_shift(x) + bias(x)
    count = muladd(x, 2 * LOG2_E, shift)
    r = muladd(count - shift, -LN2 / 2, x)  # tanh flattens faster than this error grows
    small = r * muladd(r * r, polynomial(coefficients.TANH, r * r), 1.0)
    power = (floats.unsigned(count) << limits(x).nmant).bitcast(x.dtype)
    above, below = power + 1, 1 - power
    return muladd(small, above, -below) / muladd(small, -below, above)


def expit(x: Scalar) -> Scalar:
    small = exp_of_negative(-abs(x))
    return where(x < 0, small, 1.0) / (1 + small)


def exp_of_negative(x: Scalar) -> Scalar:
    return _exp(_reduce(at_least(x, -reach(x))))
