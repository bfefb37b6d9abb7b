"""Exponentials and hyperbolic functions, all from x = n log(2) + r and a polynomial in r."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.floats import (
    LN2,
    LOG2_E,
    at_least,
    at_most,
    bias,
    clamp,
    limits,
    muladd,
    two_to,
)
from lazyjit.ir.maths.series import Pair, horner, polynomial, row
from lazyjit.ir.scalar import Scalar, either, where


@dataclass(frozen=True, eq=False)
class _Reduced:
    """The argument n log(2) + r, where `count` is the float `_shift` + n."""

    count: Scalar
    r: Scalar

    def exp_r(self) -> Scalar:
        return horner(self.r, [1.0, 1.0, polynomial(coefficients.EXP, self.r)])

    def expm1_r(self) -> Scalar:
        return muladd(self.r * self.r, polynomial(coefficients.EXP, self.r), self.r)

    def exp(self) -> Scalar:
        return _scale(self.exp_r(), self.count)


def _shift(x: Scalar) -> float:
    """Leaves n + 2 bias in the low bits: the sum of the exponent fields of two factors of 2**n."""
    return floats.integer_shift(x) + 2 * bias(x)


def _reach(x: Scalar) -> float:
    """The largest argument that `_scale` serves. At its negative, that multiplies by zero."""
    return 2 * bias(x) * LN2


def _extra_bits(x: Scalar) -> int:
    """A factor of two to this makes 1 vanish in a sum, and any subnormal number normal."""
    return limits(x).nmant + 3


def _reduce(x: Scalar, low: Scalar | None = None) -> _Reduced:
    count = muladd(x, LOG2_E, _shift(x))
    n = count - _shift(x)
    first, second = row(coefficients.LN2_PARTS, x)
    exact = muladd(n, -first, x)
    if low is None:
        return _Reduced(count, muladd(n, -second, exact))
    return _Reduced(count, exact + muladd(n, -second, low))


def _two_to_n(count: Scalar) -> Scalar:
    return two_to(floats.unsigned(count) - 2 * bias(count), count.dtype)


def _scale(x: Scalar, count: Scalar) -> Scalar:
    """x * 2**n, in two steps, so that the result may overflow or be subnormal."""
    both = floats.unsigned(count)
    first, second = (field << limits(x).nmant for field in (both >> 1, both - (both >> 1)))
    return x * first.bitcast(x.dtype) * second.bitcast(x.dtype)


def _scale_product(x: Scalar, factor: Scalar, count: Scalar) -> Scalar:
    """x * factor * 2**n, where n may pass `_reach` by `_extra_bits` and the factor be subnormal."""
    large = count > _shift(x) + bias(x)
    lifted = where(large, factor * 2.0 ** _extra_bits(x), factor)
    return _scale(x * lifted, where(large, count - _extra_bits(x), count))


def exp_of_negative(x: Scalar) -> Scalar:
    """For any argument up to `_reach`."""
    return either(_reduce(at_least(x, -_reach(x))).exp(), tabular.exp(x))


def exp(x: Scalar) -> Scalar:
    return exp_of_negative(at_most(x, _reach(x)))


def exp_of_bounded_pair(x: Pair) -> Scalar:
    """For an argument that is not far past overflow or underflow."""
    return either(_reduce(x.high, x.low).exp(), tabular.exp(x.high, x.low))


def exp_of_negative_pair(x: Pair) -> Scalar:
    reach = _reach(x.high)
    portable = _reduce(at_least(x.high, -reach), where(x.high > -reach, x.low, 0.0)).exp()
    return either(portable, tabular.exp(x.high, x.low))


def exp_of_pair(x: Pair) -> Scalar:
    reach = _reach(x.high)
    high, low = clamp(x.high, -reach, reach), where(abs(x.high) < reach, x.low, 0.0)
    return either(_reduce(high, low).exp(), tabular.precise_exp(high, low))


def exp_times(x: Scalar, factor: Scalar) -> Scalar:
    """exp(x) * factor, which may be finite though exp(x) is not."""
    reduced = _reduce(clamp(x, -_reach(x), _reach(x) + _extra_bits(x) * LN2))
    return _scale_product(reduced.exp_r(), factor, reduced.count)


def exp2(x: Scalar) -> Scalar:
    x = clamp(x, -2 * bias(x), 2 * bias(x))
    count = x + _shift(x)
    return either(_Reduced(count, (x - (count - _shift(x))) * LN2).exp(), tabular.exp2(x))


def expm1(x: Scalar) -> Scalar:
    reduced = _reduce(clamp(x, -_extra_bits(x) * LN2, ceil(limits(x).maxexp * LN2)))
    half = _two_to_n(reduced.count - 1)  # 2**n itself overflows a little before the result does
    usual = 2 * muladd(half, reduced.expm1_r(), half - 0.5)
    return where(abs(x) < float(limits(x).eps) / 4, x, usual)


def one_less_exp(x: Scalar) -> Scalar:
    """1 - exp(x), for an argument that is far from overflow and underflow."""
    reduced = _reduce(x)
    power = _two_to_n(reduced.count)
    return muladd(-power, reduced.expm1_r(), 1 - power)


def expit(x: Scalar) -> Scalar:
    small = exp_of_negative(-abs(x))
    return where(x < 0, small, 1.0) / (1 + small)


def _hyperbolic(x: Scalar, sign: int, factor: Scalar | None) -> Scalar:
    """(exp(|x|) + sign * exp(-|x|)) / 2, by the addition theorem, so that nothing cancels."""
    reach = _reach(x) + (0 if factor is None else _extra_bits(x) * LN2)
    reduced = _reduce(at_most(abs(x), reach))
    count, r = reduced.count, reduced.r
    terms = row(coefficients.EXP, x)
    cosh_r_less_1 = r * r * horner(r * r, terms[::2])
    sinh_r = muladd(r * r * r, horner(r * r, terms[1::2]), r)
    n = floats.unsigned(at_most(count, _shift(x) + _extra_bits(x))) - 2 * bias(x)
    mirror = two_to(0 - (n + n), x.dtype)  # 2**-n, as a share of 2**n
    of_cosh, of_sinh = (1 + mirror, 1 - mirror)[::sign]
    total = of_cosh + muladd(of_sinh, sinh_r, of_cosh * cosh_r_less_1)
    return _scale(total, count - 1) if factor is None else _scale_product(total, factor, count - 1)


def sinh(x: Scalar, factor: Scalar | None = None) -> Scalar:
    """sinh(x), times a factor that may save it from overflow."""
    return floats.flip(_hyperbolic(x, -1, factor), floats.sign_of(x))


def cosh(x: Scalar, factor: Scalar | None = None) -> Scalar:
    """cosh(x), times a factor that may save it from overflow."""
    return _hyperbolic(x, 1, factor)


def tanh(x: Scalar) -> Scalar:
    """The addition theorem on x = n log(2) / 2 + r, where the first tanh is (2**n-1) / (2**n+1)."""
    flat = _extra_bits(x) * LN2 / 2
    x = clamp(x, -flat, flat)
    shift = floats.integer_shift(x) + bias(x)
    count = muladd(x, 2 * LOG2_E, shift)
    r = muladd(count - shift, -LN2 / 2, x)  # one part will do: tanh flattens as its error grows
    tanh_r = r * muladd(r * r, polynomial(coefficients.TANH, r * r), 1.0)
    power = (floats.unsigned(count) << limits(x).nmant).bitcast(x.dtype)
    total, gap = 1 + power, 1 - power
    return muladd(tanh_r, total, -gap) / muladd(tanh_r, -gap, total)
