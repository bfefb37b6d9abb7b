"""The derivatives of elementwise functions that are too long for their entries, or are shared.

A derivative is written in NumPy, so that it can be differentiated in turn. It takes the operands
and then the result, and gives one partial derivative for each operand, in a tuple if there are
several. A partial derivative is one of these:

- An array or a number, by which the result's cotangent is multiplied. 0 means that none flows.
- A boolean array, which selects elements of the cotangent.
- A function of the cotangent, for any other linear map.

A cotangent `c` of a complex `z` means that the objective changes by the real part of `c * dz`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from math import log, pi, sqrt
from typing import Any

import numpy as np

Derivative = Callable[..., Any]

LN_2, LN_10 = log(2), log(10)
TWO_OVER_ROOT_PI, ROOT_TWO_PI = 2 / sqrt(pi), sqrt(2 * pi)


class _SciPySpecial:
    """`scipy.special`, which whoever differentiates one of its functions has imported."""

    def __getattr__(self, name: str) -> Any:
        module = sys.modules["scipy.special"]
        return getattr(module if hasattr(module, name) else module._ufuncs, name)


scipy_special = _SciPySpecial()


def flat(*values: Any) -> Any:
    """Of a function that is constant between its jumps."""
    return (0,) * (len(values) - 1)


def slopes(*partials: complex) -> Derivative:
    """Of a function that is linear between its jumps."""
    return lambda *_: partials


def product(a: Any, b: Any, _: Any) -> Any:
    return b, a


def quotient(a: Any, b: Any, y: Any) -> Any:
    inverse = np.reciprocal(b)  # one division, which is hoisted if the divisor is broadcast
    return inverse, -y * inverse


def reciprocal(x: Any, y: Any) -> Any:
    return -y * y


def copysign(x: Any, _: Any, y: Any) -> Any:
    return np.sign(x) * np.sign(y), 0


def absolute(x: Any, _: Any) -> Any:
    return np.conjugate(np.sign(x)) if x.dtype.kind == "c" else np.sign(x)


def complex_sign(z: Any, unit: Any) -> Any:
    return lambda cotangent: (cotangent - np.conjugate(cotangent * unit * unit)) / (2 * abs(z))


def power(x: Any, exponent: Any, y: Any) -> Any:
    is_zero = x == 0  # there `x ** 0` does not change with x, nor `0 ** exponent` with the exponent
    lower = np.power(np.where(is_zero & (exponent == 0), 1, x), exponent - 1)
    return exponent * lower, y * np.log(np.where(is_zero, 1, x))


def fixed_power(exponent: float) -> Derivative:
    if exponent in (0, 1):
        return slopes(exponent)
    if exponent == 0.5:
        return lambda x, y: 0.5 / y
    return lambda x, y: exponent * (x if exponent == 2 else np.power(x, exponent - 1))


def extreme(beats: np.ufunc, *, skips_nan: bool = False) -> Derivative:
    """Of a maximum or a minimum. Equal operands share the cotangent."""

    def share(own: Any, other: Any, cotangent: Any) -> Any:
        is_taken = beats(own, other) | np.isnan(other if skips_nan else own)
        return np.where(own == other, 0.5 * cotangent, np.where(is_taken, cotangent, 0))

    return lambda a, b, _: (partial(share, a, b), partial(share, b, a))


def clip(x: Any, low: Any, high: Any, _: Any) -> Any:
    """An operand that equals a bound keeps its cotangent, so that it can move off that bound."""
    is_capped = (x > high) | (low > high)
    is_raised = (x < low) & ~is_capped
    return ~(is_capped | is_raised), is_raised, is_capped


def log_sum(exp: np.ufunc) -> Derivative:
    """Of `logaddexp` or `logaddexp2`. Two equal infinities share the cotangent."""
    return lambda a, b, y: tuple(
        np.where(np.isinf(y) & (x == y), np.where(a == b, 0.5, 1.0), exp(x - y)) for x in (a, b)
    )


def arctan2(rise: Any, run: Any, _: Any) -> Any:
    radius = np.hypot(rise, run)
    return run / radius / radius, -rise / radius / radius


def remainder(a: Any, b: Any, y: Any) -> Any:
    return 1, np.rint((y - a) / b)


def x_log(shift: int) -> Derivative:
    """Of `xlogy` or `xlog1py`, which are 0 wherever the first operand is."""

    def derivative(x: Any, z: Any, _: Any) -> Any:
        argument = z + shift if shift else z
        logarithm = np.log1p(z) if shift else np.log(z)
        return logarithm, x / np.where((x == 0) & (argument == 0), 1, argument)

    return derivative


def arcsin(x: Any, _: Any) -> Any:
    return 1 / np.sqrt((1 - x) * (1 + x))


def arcsinh(x: Any, _: Any) -> Any:
    return 1 / (np.sqrt(1 + x * x) if x.dtype.kind == "c" else np.hypot(x, 1))


def arccosh(x: Any, _: Any) -> Any:
    return 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))


def hypot(a: Any, b: Any, y: Any) -> Any:
    return a / y, b / y


def cbrt(x: Any, y: Any) -> Any:
    return 1 / (3 * y * y)


def error_function(sign: int) -> Derivative:
    return lambda x, y: sign * TWO_OVER_ROOT_PI * np.exp(-x * x)


def normal_density(x: Any, _: Any) -> Any:
    return np.exp(-0.5 * x * x) / ROOT_TWO_PI


def log_ndtr(x: Any, y: Any) -> Any:
    # Far into the lower tail, the density and the distribution both underflow.
    in_tail = 2 / ROOT_TWO_PI / scipy_special.erfcx(-sqrt(0.5) * x)
    return np.where(x < 0, in_tail, np.exp(-0.5 * x * x - y) / ROOT_TWO_PI)
