"""Cheaper formulas for a right operand whose value is known when the kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable
from math import frexp
from typing import Any

import numpy as np

from lazyjit.frontend.elementwise.derivatives import fixed_power, slopes
from lazyjit.frontend.elementwise.registry import UfuncLoop, formula
from lazyjit.ir.deferred_maths import analytic, division, power
from lazyjit.ir.formula import Formula
from lazyjit.ir.interning import interning
from lazyjit.ir.scalar import DType

# Each special exponent is a kernel of its own, so there are few of them.
LARGEST_WHOLE_EXPONENT = 16
HALF_EXPONENTS = (-1.5, -0.5, 0.5, 1.5, 2.5)

Unary = Callable[[Any], Any]


def with_scalar(ufunc: np.ufunc, loop: UfuncLoop, value: Any) -> Formula | None:
    """A unary formula for `ufunc(x, value)`, if there is one that beats the general formula.

    The loop's dtype must hold the value. Few exponents have a formula, but many divisors do.
    """
    if ufunc not in _BODIES or value.imag != 0:
        return None
    if loop[1].kind in "iu":
        return _with_operand(ufunc, loop, int(value))
    return _with_operand(ufunc, loop, float(value.real))


@interning
def _with_operand(ufunc: np.ufunc, loop: UfuncLoop, value: float) -> Formula | None:
    dtype = loop[0]
    if formula(ufunc, loop) is None or (body := _BODIES[ufunc](dtype, value)) is None:
        return None
    name, operand = f"{ufunc.__name__}({value})", dtype.type(value)
    derivative = fixed_power(value) if ufunc is np.power else slopes(1 / value)
    return Formula(
        name, (dtype,), dtype, body, lambda x: ufunc(x, operand), ufunc, value, None, derivative
    )


def _power(dtype: DType, exponent: float) -> Unary | None:
    if dtype.kind == "f" and exponent in HALF_EXPONENTS:
        return lambda x: power.half_power(x, int(2 * exponent))
    if dtype.kind == "c" and exponent == 0.5:
        return analytic.sqrt
    if not (abs(exponent) <= LARGEST_WHOLE_EXPONENT and exponent == int(exponent)):
        return None
    n = int(exponent)
    if dtype.kind == "f":
        return lambda x: power.whole_power(x, n)
    if dtype.kind == "c":
        return lambda z: analytic.whole_power(z, n)
    return (lambda x: power.repeated_product(x, n)) if n > 0 else None


def _divide(dtype: DType, divisor: float) -> Unary | None:
    """A multiplication for a division. It gives the same bits only if `1 / divisor` is exact."""
    if dtype.kind != "f" or abs(frexp(divisor)[0]) != 0.5:
        return None
    tiny = float(np.finfo(dtype).tiny)
    return (lambda x: x * (1 / divisor)) if tiny <= abs(divisor) <= 1 / tiny else None


def _divmod(which: int) -> Callable[[DType, float], Unary | None]:
    def body(dtype: DType, divisor: float) -> Unary | None:
        if dtype.kind == "f" or divisor <= 0:
            return None
        return lambda x: division.divmod_by(x, int(divisor))[which]

    return body


_BODIES: dict[np.ufunc, Callable[[DType, float], Unary | None]] = {
    np.power: _power,
    np.divide: _divide,
    np.floor_divide: _divmod(0),
    np.remainder: _divmod(1),
}
