"""The ufuncs that are computed to within a bound: elementary, complex and special functions."""

import operator
from math import e, log10

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.elementwise import derivatives
from lazyjit.frontend.elementwise.derivatives import LN_2, LN_10, TWO_OVER_ROOT_PI, scipy_special
from lazyjit.frontend.elementwise.registry import define
from lazyjit.ir.deferred_maths import (
    analytic,
    exponential,
    logarithm,
    power,
    special,
    trigonometric,
)
from lazyjit.ir.maths.floats import LOG2_E

ELEMENTARY_ULPS = 4
COMPLEX_ULPS = 8  # in units of the last place of the result's modulus
COMPLEX_POWER_ULPS = 16  # for moderate operands: the error grows with |y log(x)|, as NumPy's does
SPECIAL_ULPS = 10
_UNVALIDATED = ELEMENTARY_ULPS, ELEMENTARY_ULPS  # for functions that NumPy has no vectors for


def _rotated(function: Function) -> Function:
    return lambda z: analytic.rotated(function)(z)  # noqa: PLW0108 - or it would import now


# The bounds in float32 and in float64 are those that NumPy's validation vectors set for NumPy
# itself. Float64 exp and log are tighter, since programs compare them with constants from outside.
for ufunc, (single, double), of_real, of_complex, derivative in (
    (np.exp, (3, 0.55), exponential.exp, analytic.exp, lambda x, y: y),
    (np.exp2, (2, 1), exponential.exp2, analytic.exp2, lambda x, y: LN_2 * y),
    (np.expm1, (3, 1), exponential.expm1, analytic.expm1, lambda x, y: np.exp(x)),
    (np.log, (4, 0.55), logarithm.log, analytic.log, lambda x, y: 1 / x),
    (np.log2, (3, 1), logarithm.log2, lambda z: analytic.scaled(analytic.log(z), LOG2_E),
     lambda x, y: 1 / LN_2 / x),
    (np.log10, (4, 1), logarithm.log10, lambda z: analytic.scaled(analytic.log(z), log10(e)),
     lambda x, y: 1 / LN_10 / x),
    (np.log1p, (2, 1), logarithm.log1p, analytic.log1p, lambda x, y: 1 / (1 + x)),
    (np.logaddexp, _UNVALIDATED, logarithm.logaddexp, None, derivatives.log_sum(np.exp)),
    (np.logaddexp2, _UNVALIDATED, logarithm.logaddexp2, None, derivatives.log_sum(np.exp2)),
    (np.power, _UNVALIDATED, power.power, None, derivatives.power),
    (np.float_power, _UNVALIDATED, power.power, None, derivatives.power),
    (np.cbrt, (2, 2), power.cbrt, None, derivatives.cbrt),
    (np.hypot, _UNVALIDATED, power.hypot, None, derivatives.hypot),
    (np.sin, (2, 1), trigonometric.sin, _rotated(analytic.sinh), lambda x, y: np.cos(x)),
    (np.cos, (2, 1), trigonometric.cos, analytic.cosine, lambda x, y: -np.sin(x)),
    (np.tan, (4, 1), trigonometric.tan, _rotated(analytic.tanh), lambda x, y: 1 + y * y),
    (np.arcsin, (4, 1), trigonometric.arcsin, analytic.arcsin, derivatives.arcsin),
    (np.arccos, (3, 1), trigonometric.arccos, analytic.arccos,
     lambda x, y: -derivatives.arcsin(x, y)),
    (np.arctan, (3, 1), trigonometric.arctan, _rotated(analytic.arctanh),
     lambda x, y: 1 / (1 + x * x)),
    (np.arctan2, _UNVALIDATED, trigonometric.arctan2, None, derivatives.arctan2),
    (np.sinh, (2, 1), exponential.sinh, analytic.sinh, lambda x, y: np.cosh(x)),
    (np.cosh, (3, 1), exponential.cosh, analytic.cosh, lambda x, y: np.sinh(x)),
    (np.tanh, (2, 2), exponential.tanh, analytic.tanh, lambda x, y: (1 - y) * (1 + y)),
    (np.arcsinh, (2, 1), logarithm.arcsinh, _rotated(analytic.arcsin), derivatives.arcsinh),
    (np.arccosh, (2, 1), logarithm.arccosh, analytic.arccosh, derivatives.arccosh),
    (np.arctanh, (2, 1), logarithm.arctanh, analytic.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x))),
):  # fmt: skip
    define(ufunc, "d", of_real, ulps=double, derivative=derivative)
    define(ufunc, "f", of_real, ulps=single, derivative=derivative)
    if of_complex:
        define(ufunc, "c", of_complex, ulps=COMPLEX_ULPS, derivative=derivative)

define(np.power, "c", analytic.power, ulps=COMPLEX_POWER_ULPS, derivative=derivatives.power)
define(np.float_power, "c", analytic.power, ulps=COMPLEX_POWER_ULPS, derivative=derivatives.power)
define(np.multiply, "c", operator.mul, ulps=ELEMENTARY_ULPS, derivative=derivatives.product)
define(np.square, "c", lambda z: z * z, ulps=ELEMENTARY_ULPS, derivative=derivatives.fixed_power(2))
define(np.divide, "c", operator.truediv, ulps=ELEMENTARY_ULPS, derivative=derivatives.quotient)
define(
    np.reciprocal, "c", analytic.reciprocal, ulps=ELEMENTARY_ULPS, derivative=derivatives.reciprocal
)
define(np.absolute, "c", analytic.absolute, ulps=ELEMENTARY_ULPS, derivative=derivatives.absolute)
define(np.sign, "c", analytic.sign, ulps=ELEMENTARY_ULPS, derivative=derivatives.complex_sign)
define(np.sqrt, "c", analytic.sqrt, ulps=ELEMENTARY_ULPS, derivative=derivatives.fixed_power(0.5))

# SciPy's ufuncs go by name, so that it need not be imported.
define("cbrt", "f", power.cbrt, ulps=ELEMENTARY_ULPS, derivative=derivatives.cbrt)
define("exp2", "f", exponential.exp2, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: LN_2 * y)
define("expm1", "f", exponential.expm1, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: np.exp(x))
define("log1p", "f", logarithm.log1p, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: 1 / (1 + x))
define("expit", "f", exponential.expit, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: y * (1 - y))
define(
    "log_expit",
    "f",
    logarithm.log_expit,
    ulps=ELEMENTARY_ULPS,
    derivative=lambda x, y: -np.expm1(y),
)
define(
    "logit", "f", logarithm.logit, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: 1 / (x * (1 - x))
)
define("xlogy", "f", special.xlogy, ulps=ELEMENTARY_ULPS, derivative=derivatives.x_log(0))
define("xlog1py", "f", special.xlog1py, ulps=ELEMENTARY_ULPS, derivative=derivatives.x_log(1))
define("entr", "f", special.entr, ulps=ELEMENTARY_ULPS, derivative=lambda x, y: -1 - np.log(x))
define("erf", "f", special.erf, ulps=SPECIAL_ULPS, derivative=derivatives.error_function(1))
define("erfc", "f", special.erfc, ulps=SPECIAL_ULPS, derivative=derivatives.error_function(-1))
define(
    "erfcx",
    "f",
    special.erfcx,
    ulps=SPECIAL_ULPS,
    derivative=lambda x, y: 2 * x * y - TWO_OVER_ROOT_PI,
)
define("ndtr", "f", special.ndtr, ulps=SPECIAL_ULPS, derivative=derivatives.normal_density)
define("log_ndtr", "f", special.log_ndtr, ulps=SPECIAL_ULPS, derivative=derivatives.log_ndtr)
define(
    "gammaln", "f", special.gammaln, ulps=SPECIAL_ULPS, derivative=lambda x, y: scipy_special.psi(x)
)
