"""The AVX-512 formulas on any processor, with each extension spelt in portable primitives."""

from dataclasses import replace
from functools import cache

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir.maths import floats
from lazyjit.ir.scalar import Scalar, lookup, where
from tests.frontend.elementwise.accuracy import applied


def _scalef(scalar, a, b):
    n = floats.floor(floats.clamp(b, -5000, 5000))
    usual = floats.ldexp(a, where(floats.isnan(n), 0.0, n).cast(np.int32))
    return where(floats.isfinite(b), usual, a * where(b < 0, 0.0, b))


def _getexp(scalar, a):
    usual = (floats.frexp(a)[1] - 1).cast(a.dtype)
    return where(a == 0, -np.inf, where(floats.isfinite(a), usual, abs(a)))


def _getmant(scalar, a):
    usual = where((a == 0) | (a == np.inf), floats.copysign(1.0, a), 2 * floats.frexp(a)[0])
    return where(a < 0, np.nan, usual)


def _rsqrt14(scalar, a):
    dropped = floats.limits(a).nmant - 14
    return (floats.unsigned(1 / floats.sqrt(a)) >> dropped << dropped).bitcast(a.dtype)


def _permute(scalar, a):
    return lookup(np.frombuffer(scalar.detail, scalar.dtype), floats.unsigned(a) & 15)


_EXTENSIONS = {f.__name__[1:]: f for f in (_scalef, _getexp, _getmant, _rsqrt14, _permute)}


def _rewritten(scalar, done):
    if id(scalar) not in done:
        if scalar.op == "either":
            return _rewritten(scalar.operands[1], done)
        operands = tuple(_rewritten(operand, done) for operand in scalar.operands)
        if scalar.op in _EXTENSIONS:
            done[id(scalar)] = _EXTENSIONS[scalar.op](scalar, *operands)
        else:
            op = "fma" if scalar.op in ("muladd", "residual") else scalar.op
            done[id(scalar)] = Scalar(op, scalar.dtype, operands, scalar.detail)
    return done[id(scalar)]


@cache
def _formula(ufunc, loop):
    formula = elementwise.formula(ufunc, (*loop, loop[0]))
    return replace(
        formula,
        name=f"extended.{formula.name}",
        body=lambda *operands: _rewritten(formula.body(*operands), {}),
    )


def emulated(ufunc, *arrays):
    """What AVX-512 gives for float32 or float64 operands."""
    return applied([_formula(ufunc, tuple(array.dtype for array in arrays))], *arrays)[0]
