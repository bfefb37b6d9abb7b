"""More of `scipy.special`'s ufuncs. Their formulas are imported when one is first compiled."""

from functools import partial
from importlib import import_module
from math import pi, sqrt
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.elementwise.approximate import ELEMENTARY_ULPS, SPECIAL_ULPS
from lazyjit.frontend.elementwise.derivatives import ROOT_TWO_PI, scipy_special
from lazyjit.frontend.elementwise.registry import define


def _deferred(module: str, name: str, *operands: Any, **options: Any) -> Any:
    return getattr(import_module(f"lazyjit.ir.maths.{module}"), name)(*operands, **options)


def _statistical(name: str) -> Function:
    return partial(_deferred, "statistical", name)


def _bessel(name: str, order: int, **options: bool) -> Function:
    return partial(_deferred, "bessel", name, order=order, **options)


def _over(y: Any, x: Any, at_zero: float) -> Any:
    """y / x, which has this limit at 0."""
    return np.where(x == 0, at_zero, y / np.where(x == 0, 1, x))


def _exprel_slope(x: Any, y: Any) -> Any:
    is_small = abs(x) < 0.01  # where the difference would cancel
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return np.where(is_small, series, y + (1 - y) / np.where(is_small, 1, x))


def _huber_slopes(delta: Any, r: Any, _: Any) -> Any:
    return np.maximum(abs(r) - delta, 0), np.clip(r, -delta, delta)


def _trigamma(x: Any, _: Any) -> Any:
    return scipy_special._zeta(np.float32(2), x)


for _name, _body, _ulps, _derivative in (
    ("psi", _statistical("digamma"), SPECIAL_ULPS, _trigamma),
    ("gamma", _statistical("gamma"), SPECIAL_ULPS, lambda x, y: y * scipy_special.psi(x)),
    ("erfinv", _statistical("erfinv"), SPECIAL_ULPS, lambda x, y: sqrt(pi) / 2 * np.exp(y * y)),
    ("erfcinv", _statistical("erfcinv"), SPECIAL_ULPS, lambda x, y: -sqrt(pi) / 2 * np.exp(y * y)),
    ("ndtri", _statistical("ndtri"), SPECIAL_ULPS, lambda x, y: ROOT_TWO_PI * np.exp(y * y / 2)),
    ("exprel", _statistical("exprel"), ELEMENTARY_ULPS, _exprel_slope),
    ("huber", _statistical("huber"), ELEMENTARY_ULPS, _huber_slopes),
    (
        "rel_entr",
        _statistical("rel_entr"),
        ELEMENTARY_ULPS,
        lambda x, y, _: (np.log(x / y) + 1, -x / y),
    ),
    ("kl_div", _statistical("kl_div"), ELEMENTARY_ULPS, lambda x, y, _: (np.log(x / y), 1 - x / y)),
    ("i0", _bessel("modified", 0, is_scaled=False), SPECIAL_ULPS, lambda x, y: scipy_special.i1(x)),
    (
        "i1",
        _bessel("modified", 1, is_scaled=False),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i0(x) - _over(y, x, 0.5),
    ),
    (
        "i0e",
        _bessel("modified", 0, is_scaled=True),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i1e(x) - np.sign(x) * y,
    ),
    (
        "i1e",
        _bessel("modified", 1, is_scaled=True),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i0e(x) - _over(y, x, 0.5) - abs(y),
    ),
    ("j0", _bessel("plain", 0), SPECIAL_ULPS, lambda x, y: -scipy_special.j1(x)),
    ("j1", _bessel("plain", 1), SPECIAL_ULPS, lambda x, y: scipy_special.j0(x) - _over(y, x, 0.5)),
):
    define(_name, "f", _body, ulps=_ulps, derivative=_derivative)
