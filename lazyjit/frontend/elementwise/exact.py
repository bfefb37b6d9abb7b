"""The ufuncs that give NumPy's very bits: arithmetic, comparison, logic and rounding."""

from __future__ import annotations

import operator
from math import pi
from typing import Any

import numpy as np

from lazyjit.frontend.elementwise import derivatives
from lazyjit.frontend.elementwise.derivatives import extreme, fixed_power, flat, slopes
from lazyjit.frontend.elementwise.registry import define, pick
from lazyjit.ir import half
from lazyjit.ir.complex import Complex
from lazyjit.ir.deferred_maths import division, integers
from lazyjit.ir.maths import floats, order
from lazyjit.ir.maths.order import truth
from lazyjit.ir.scalar import BOOL, Scalar, const, primitive, where

ALL = "biufc"


def _unchanged(x: object) -> Any:
    return x


def _integer_reciprocal(x: Scalar) -> Scalar:
    with np.errstate(all="ignore"):
        of_zero = np.reciprocal(x.dtype.type(0))  # infinity, cast as this platform casts it
    return where(integers.magnitude(x) == 1, x, where(x == 0, const(of_zero, x.dtype), 0))


def _heaviside(x: Scalar, at_zero: Scalar) -> Scalar:
    return where(x == 0, at_zero, where(x > 0, 1, where(x < 0, 0, x)))


# Arithmetic
define(np.add, "b", operator.or_)
define(np.add, "iufc", operator.add, derivative=slopes(1, 1))
define(np.subtract, "iufc", operator.sub, derivative=slopes(1, -1))
define(np.multiply, "b", operator.and_)
define(np.multiply, "iuf", operator.mul, derivative=derivatives.product)
define(np.divide, "f", operator.truediv, derivative=derivatives.quotient)
define(np.negative, "iufc", operator.neg, derivative=slopes(-1))
define(np.positive, "iufc", _unchanged, derivative=slopes(1))
define(np.conjugate, "iuf", _unchanged, derivative=slopes(1))
define(np.conjugate, "c", Complex.conjugate, derivative=lambda z, y: np.conjugate)
define(np.absolute, "bu", _unchanged)
define(np.absolute, "if", abs, derivative=derivatives.absolute)
define(np.fabs, "f", abs, derivative=derivatives.absolute)
define(np.square, "iuf", lambda x: x * x, derivative=fixed_power(2))
define(np.sqrt, "f", floats.sqrt, derivative=fixed_power(0.5))
define(np.reciprocal, "f", lambda x: 1 / x, derivative=derivatives.reciprocal)
define(np.sign, "u", lambda x: floats.at_most(x, 1))
define(np.sign, "i", lambda x: floats.clamp(x, -1, 1))
define(np.sign, "f", lambda x: where(x > 0, 1, where(x < 0, -1, x + 0.0)), derivative=flat)
define(np.heaviside, "f", _heaviside, derivative=lambda x, h, y: (0, x == 0))
define(np.gcd, "iu", integers.gcd)
define(np.lcm, "iu", integers.lcm)
define(np.power, "iu", integers.power, reference=lambda a, b: np.power(a, np.maximum(b, 0)))
define(np.reciprocal, "iu", _integer_reciprocal)
for to_radians in (np.radians, np.deg2rad):
    define(to_radians, "f", lambda x: x * (const(pi, x.dtype) / 180), derivative=slopes(pi / 180))
for to_degrees in (np.degrees, np.rad2deg):
    define(to_degrees, "f", lambda x: x * (180 / const(pi, x.dtype)), derivative=slopes(180 / pi))


# Division
for kinds, both in (("iu", division.integer_divmod), ("f", division.float_divmod)):
    define(np.divmod, kinds, both, derivative=(flat, derivatives.remainder))
    define(np.floor_divide, kinds, pick(both, 0), derivative=flat)
    define(np.remainder, kinds, pick(both, 1), derivative=derivatives.remainder)
define(np.fmod, "iu", division.integer_fmod)
define(np.fmod, "f", division.fmod, derivative=derivatives.remainder)

# Order
define(np.equal, ALL, order.equal)
define(np.not_equal, ALL, lambda a, b: ~order.equal(a, b))
define(np.less, ALL, order.less)
define(np.less_equal, ALL, order.less_equal)
define(np.greater, ALL, lambda a, b: order.less(b, a))
define(np.greater_equal, ALL, lambda a, b: order.less_equal(b, a))
define(np.maximum, ALL, order.maximum, derivative=extreme(np.greater))
define(np.minimum, ALL, order.minimum, derivative=extreme(np.less))
define(np.fmax, ALL, order.fmax, derivative=extreme(np.greater, skips_nan=True))
define(np.fmin, ALL, order.fmin, derivative=extreme(np.less, skips_nan=True))

# Logic and bits
define(np.logical_and, ALL, lambda a, b: truth(a) & truth(b))
define(np.logical_or, ALL, lambda a, b: truth(a) | truth(b))
define(np.logical_xor, ALL, lambda a, b: truth(a) ^ truth(b))
define(np.logical_not, ALL, lambda x: ~truth(x))
define(np.bitwise_and, "biu", operator.and_)
define(np.bitwise_or, "biu", operator.or_)
define(np.bitwise_xor, "biu", operator.xor)
define(np.invert, "biu", operator.invert)
define(np.left_shift, "iu", integers.left_shift)
define(np.right_shift, "iu", integers.right_shift)
define(
    np.bitwise_count, "iu", lambda x: primitive("popcount", integers.magnitude(x)).cast(np.uint8)
)

# Rounding
for ufunc, rounding in ((np.floor, floats.floor), (np.ceil, floats.ceil), (np.trunc, floats.trunc)):
    define(ufunc, "biu", _unchanged)
    define(ufunc, "f", rounding, derivative=flat)
define(np.rint, "f", floats.rint, derivative=flat)
define(np.rint, "c", lambda z: Complex(floats.rint(z.real), floats.rint(z.imag)), derivative=flat)
define(np.modf, "f", floats.modf, derivative=(slopes(1), flat))

# The anatomy of floats
define(np.isnan, ALL, order.isnan)
define(np.isinf, "biu", lambda _: const(False, BOOL))
define(np.isinf, "f", floats.isinf)
define(np.isinf, "c", lambda z: floats.isinf(z.real) | floats.isinf(z.imag))
define(np.isfinite, "biu", lambda _: const(True, BOOL))
define(np.isfinite, "f", floats.isfinite)
define(np.isfinite, "c", lambda z: floats.isfinite(z.real) & floats.isfinite(z.imag))
define(np.signbit, "f", floats.signbit)
define(np.copysign, "f", floats.copysign, derivative=derivatives.copysign)
define(
    np.frexp,
    "f",
    floats.frexp,
    derivative=(lambda x, y: np.ldexp(x.dtype.type(1), -np.frexp(x)[1]), flat),
)
define(np.ldexp, "f", floats.ldexp, derivative=lambda x, n, y: (np.ldexp(x.dtype.type(1), n), 0))
define(np.nextafter, "e", half.nextafter, derivative=slopes(1, 0))
define(np.nextafter, "f", floats.nextafter, derivative=slopes(1, 0))
define(np.spacing, "e", half.spacing, derivative=flat)
define(np.spacing, "f", floats.spacing, derivative=flat)
