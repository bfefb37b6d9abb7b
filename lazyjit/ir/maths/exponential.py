"""Exponentials and hyperbolic functions, all from x = n log(2) + r and a polynomial in r.

In float64, NumPy's functions keep the leading terms exact, so that only the last sum rounds.
"""

from __future__ import annotations

from math import ceil

from lazyjit.ir.maths import coefficients, floats, tabular
from lazyjit.ir.maths.floats import (
    LN2,
    LOG2_E,
    at_least,
    at_most,
    bias,
    clamp,
    is_single,
    limits,
    muladd,
    residual,
    two_to,
)
from lazyjit.ir.maths.series import Pair, horner, polynomial, row, split_horner
from lazyjit.ir.scalar import Scalar, const, either, patch, where
from lazyjit.structs import struct

_COARSE_SHIFT = 1.5 * 2.0**27  # rounds to a multiple of 2**-25, whose square a float64 sum can hold


@struct(eq=False)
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


@struct(eq=False)
class _Precise:
    """A float64 `_Reduced` whose r is `coarse` + `fine`. The first has an exact square."""

    count: Scalar
    coarse: Scalar
    fine: Scalar

    @staticmethod
    def of(x: Scalar, low: Scalar | None = None, shift: float | None = None) -> _Precise:
        shift = shift or _shift(x)
        count = muladd(x, LOG2_E, shift)
        first, second = row(coefficients.LN2_COARSE_PARTS, x)
        rest = x - _coarse(x) if low is None else (x - _coarse(x)) + low
        n = count - shift
        return _Precise(count, muladd(n, -first, _coarse(x)), muladd(n, -second, rest))

    @property
    def r(self) -> Scalar:
        return self.coarse + self.fine

    def _plus_cubic(self, small: Scalar, factor: float = 1) -> Scalar:
        r, terms = self.r, [factor * term for term in row(coefficients.EXP_TAIL, self.r)]
        return muladd(r * r * r, split_horner(r, terms), small)

    def exp_r(self, factor: float = 1) -> Scalar:
        """Times a power of two, which costs nothing."""
        slope = muladd(self.coarse, factor / 2, factor)
        tail = self._plus_cubic(self.fine * muladd(self.r, factor / 2, slope), factor)
        return muladd(self.coarse, slope, factor) + tail

    def expm1_r(self) -> Pair:
        head = Pair.sum(self.coarse * muladd(self.coarse, 0.5, 1.0), self.fine)
        tail = self._plus_cubic(self.fine * muladd(self.fine, 0.5, self.coarse))
        return Pair(head.high, head.low + tail)


def _coarse(x: Scalar) -> Scalar:
    return (x + _COARSE_SHIFT) - _COARSE_SHIFT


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
    if is_single(x):
        return exp_of_negative(at_most(x, _reach(x)))
    # At these bounds, the one factor 2**(n - 1) is zero or infinite.
    lowest, bounded = limits(x).minexp * LN2, at_most(x, (bias(x) + 2) * LN2)
    reduced = _Precise.of(at_least(bounded, lowest), shift=floats.integer_shift(x) + bias(x) - 1)
    power = (floats.unsigned(reduced.count) << limits(x).nmant).bitcast(x.dtype)
    usual = either(reduced.exp_r(2) * power, tabular.precise_exp(bounded))
    # Scaling would round a subnormal result a second time.
    start, stop = lowest - (limits(x).nmant + 2) * LN2, lowest + LN2
    return patch(abs(x - (start + stop) / 2) < (stop - start) / 2, usual, "exp", x)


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
    reduced = _reduce(high, low) if is_single(high) else _Precise.of(high, low)
    return either(_scale(reduced.exp_r(), reduced.count), tabular.precise_exp(high, low))


def exp_times(x: Scalar, factor: Scalar) -> Scalar:
    """exp(x) * factor, which may be finite though exp(x) is not."""
    reduced = _reduce(clamp(x, -_reach(x), _reach(x) + _extra_bits(x) * LN2))
    return _scale_product(reduced.exp_r(), factor, reduced.count)


def exp2(x: Scalar) -> Scalar:
    x = clamp(x, -2 * bias(x), 2 * bias(x))
    count = x + _shift(x)
    fraction = x - (count - _shift(x))
    if is_single(x):
        return either(_Reduced(count, fraction * LN2).exp(), tabular.exp2(x))
    ln2, ln2_low = row(coefficients.LN2_PAIR, x)
    coarse = _coarse(fraction * ln2)
    fine = muladd(fraction, ln2_low, residual(fraction, ln2, -coarse))
    return either(_scale(_Precise(count, coarse, fine).exp_r(), count), tabular.exp2(x))


def expm1(x: Scalar) -> Scalar:
    bounded = clamp(x, -_extra_bits(x) * LN2, ceil(limits(x).maxexp * LN2))
    reduced = _reduce(bounded)
    half = _two_to_n(reduced.count - 1)  # 2**n itself overflows a little before the result does
    if is_single(x):
        halved = muladd(half, reduced.expm1_r(), half - 0.5)
    else:
        excess = _Precise.of(bounded).expm1_r()
        base = Pair.unordered_sum(half, const(-0.5, x.dtype))
        halved = (base + Pair(half * excess.high, half * excess.low)).rounded()
    return where(abs(x) < float(limits(x).eps) / 4, x, 2 * halved)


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
    n = floats.unsigned(at_most(count, _shift(x) + _extra_bits(x))) - 2 * bias(x)
    mirror = two_to(0 - (n + n), x.dtype)  # 2**-n, as a share of 2**n
    one = const(1, x.dtype)
    of_cosh, of_sinh = (Pair.sum(one, mirror), Pair.sum(one, -mirror))[::sign]
    if is_single(x) or factor is not None:
        terms = row(coefficients.EXP, x)
        cosh_r_less_1 = r * r * horner(r * r, terms[::2])
        sinh_r_less_r = r * r * r * horner(r * r, terms[1::2])
        tail = muladd(of_sinh.high, sinh_r_less_r, of_cosh.high * cosh_r_less_1)
        total = of_cosh.high + muladd(of_sinh.high, r, tail)
    else:
        total = _precise_combination(of_cosh, of_sinh, _Precise.of(at_most(abs(x), reach)))
    return _scale(total, count - 1) if factor is None else _scale_product(total, factor, count - 1)


def _precise_combination(of_cosh: Pair, of_sinh: Pair, reduced: _Precise) -> Scalar:
    """of_cosh * cosh(r) + of_sinh * sinh(r), where the first term is zero or the larger."""
    exact = Pair.sum(reduced.coarse, reduced.fine)
    r, terms = exact.high, row(coefficients.EXP_TAIL, exact.high)
    odd = muladd(r * r * r, horner(r * r, terms[::2]), exact.low)
    even = muladd(r * r, horner(r * r, [0.5, *terms[1::2]]), r * exact.low)
    head = of_cosh + of_sinh * r
    return head.high + muladd(of_cosh.high, even, muladd(of_sinh.high, odd, head.low))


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
    ln2, ln2_low = row(coefficients.LN2_PAIR, x)
    r = residual(shift - count, ln2 / 2, x)
    cube, series = r * (r * r), polynomial(coefficients.TANH, r * r)
    if is_single(x):  # where the rest of log(2) is too small to matter
        tanh_r = muladd(cube, series, r)
    else:
        tanh_r = r + muladd(cube, series, (shift - count) * (ln2_low / 2))
    power = (floats.unsigned(count) << limits(x).nmant).bitcast(x.dtype)
    total, gap = 1 + power, 1 - power
    # The quotient only corrects a guess, which shrinks its rounding errors four times or more.
    guess = clamp(x, -1.0, 1.0)
    excess = residual(-tanh_r, muladd(guess, gap, total), residual(guess, total, gap))
    return muladd(-excess, 1 / muladd(tanh_r, -gap, total), guess)
