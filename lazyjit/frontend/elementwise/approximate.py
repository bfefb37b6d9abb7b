"""The ufuncs that are computed to within a bound: elementary, complex and special functions."""

import operator

import numpy as np

from lazyjit.frontend.elementwise.registry import define
from lazyjit.ir.maths import analytic, exponential, logarithm, power, special, trigonometric
from lazyjit.ir.maths.analytic import rotated, scaled
from lazyjit.ir.maths.floats import LOG2_E

ELEMENTARY_ULPS = 4
COMPLEX_ULPS = 8  # in units of the last place of the result's modulus
COMPLEX_POWER_ULPS = 16  # for moderate operands: the error grows with |y log(x)|, as NumPy's does
SPECIAL_ULPS = 10
_UNVALIDATED = ELEMENTARY_ULPS, ELEMENTARY_ULPS  # for functions that NumPy has no vectors for


# The bounds in float32 and in float64 are those that NumPy's validation vectors set for NumPy
# itself. Float64 exp and log are tighter, since programs compare them with constants from outside.
for ufunc, (single, double), of_real, of_complex in (
    (np.exp, (3, 0.55), exponential.exp, analytic.exp),
    (np.exp2, (2, 1), exponential.exp2, analytic.exp2),
    (np.expm1, (3, 1), exponential.expm1, analytic.expm1),
    (np.log, (4, 0.55), logarithm.log, analytic.log),
    (np.log2, (3, 1), logarithm.log2, lambda z: scaled(analytic.log(z), LOG2_E)),
    (np.log10, (4, 1), logarithm.log10, lambda z: scaled(analytic.log(z), logarithm.LOG10_E)),
    (np.log1p, (2, 1), logarithm.log1p, analytic.log1p),
    (np.logaddexp, _UNVALIDATED, logarithm.logaddexp, None),
    (np.logaddexp2, _UNVALIDATED, logarithm.logaddexp2, None),
    (np.power, _UNVALIDATED, power.power, None),
    (np.float_power, _UNVALIDATED, power.power, None),
    (np.cbrt, (2, 2), power.cbrt, None),
    (np.hypot, _UNVALIDATED, power.hypot, None),
    (np.sin, (2, 1), trigonometric.sin, rotated(analytic.sinh)),
    (np.cos, (2, 1), trigonometric.cos, analytic.cosine),
    (np.tan, (4, 1), trigonometric.tan, rotated(analytic.tanh)),
    (np.arcsin, (4, 1), trigonometric.arcsin, analytic.arcsin),
    (np.arccos, (3, 1), trigonometric.arccos, analytic.arccos),
    (np.arctan, (3, 1), trigonometric.arctan, rotated(analytic.arctanh)),
    (np.arctan2, _UNVALIDATED, trigonometric.arctan2, None),
    (np.sinh, (2, 1), exponential.sinh, analytic.sinh),
    (np.cosh, (3, 1), exponential.cosh, analytic.cosh),
    (np.tanh, (2, 2), exponential.tanh, analytic.tanh),
    (np.arcsinh, (2, 1), logarithm.arcsinh, rotated(analytic.arcsin)),
    (np.arccosh, (2, 1), logarithm.arccosh, analytic.arccosh),
    (np.arctanh, (2, 1), logarithm.arctanh, analytic.arctanh),
):
    define(ufunc, "d", of_real, ulps=double)
    define(ufunc, "f", of_real, ulps=single)
    if of_complex:
        define(ufunc, "c", of_complex, ulps=COMPLEX_ULPS)

define(np.power, "c", analytic.power, ulps=COMPLEX_POWER_ULPS)
define(np.float_power, "c", analytic.power, ulps=COMPLEX_POWER_ULPS)
define(np.multiply, "c", operator.mul, ulps=ELEMENTARY_ULPS)
define(np.square, "c", lambda z: z * z, ulps=ELEMENTARY_ULPS)
define(np.divide, "c", operator.truediv, ulps=ELEMENTARY_ULPS)
define(np.reciprocal, "c", analytic.reciprocal, ulps=ELEMENTARY_ULPS)
define(np.absolute, "c", analytic.absolute, ulps=ELEMENTARY_ULPS)
define(np.sign, "c", analytic.sign, ulps=ELEMENTARY_ULPS)
define(np.sqrt, "c", analytic.sqrt, ulps=ELEMENTARY_ULPS)

# SciPy's ufuncs go by name, so that it need not be imported.
define("cbrt", "f", power.cbrt, ulps=ELEMENTARY_ULPS)
define("exp2", "f", exponential.exp2, ulps=ELEMENTARY_ULPS)
define("expm1", "f", exponential.expm1, ulps=ELEMENTARY_ULPS)
define("log1p", "f", logarithm.log1p, ulps=ELEMENTARY_ULPS)
define("expit", "f", exponential.expit, ulps=ELEMENTARY_ULPS)
define("log_expit", "f", logarithm.log_expit, ulps=ELEMENTARY_ULPS)
define("logit", "f", logarithm.logit, ulps=ELEMENTARY_ULPS)
define("xlogy", "f", special.xlogy, ulps=ELEMENTARY_ULPS)
define("xlog1py", "f", special.xlog1py, ulps=ELEMENTARY_ULPS)
define("entr", "f", special.entr, ulps=ELEMENTARY_ULPS)
define("erf", "f", special.erf, ulps=SPECIAL_ULPS)
define("erfc", "f", special.erfc, ulps=SPECIAL_ULPS)
define("erfcx", "f", special.erfcx, ulps=SPECIAL_ULPS)
define("ndtr", "f", special.ndtr, ulps=SPECIAL_ULPS)
define("log_ndtr", "f", special.log_ndtr, ulps=SPECIAL_ULPS)
define("gammaln", "f", special.gammaln, ulps=SPECIAL_ULPS)
