"""The ufuncs that are computed to within a bound: elementary, complex and special functions."""

import operator
from functools import partial

import numpy as np

from lazyjit.frontend.elementwise.registry import define
from lazyjit.ir.maths import logarithm
from lazyjit.ir.scalar import libm

for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh hypot pow cbrt".split():
    define(getattr(np, name), "f", partial(libm, name), ulps=4)
define(np.logaddexp, "f", logarithm.logaddexp, ulps=4)
define(np.multiply, "c", operator.mul, ulps=4)
define(np.divide, "c", operator.truediv, ulps=4)
define(np.square, "c", lambda z: z * z, ulps=4)
define(np.absolute, "c", lambda z: libm("hypot", z.real, z.imag), ulps=4)
define("erf", "f", partial(libm, "erf"), ulps=4)
define("ndtr", "f", lambda x: 0.5 * libm("erfc", x * -(0.5**0.5)), ulps=4)
