"""More of `scipy.special`'s ufuncs."""

from functools import partial
from math import pi, sqrt
from typing import Any

import numpy as np

from lazyjit.frontend.elementwise.approximate import ELEMENTARY_ULPS, SPECIAL_ULPS
from lazyjit.frontend.elementwise.derivatives import ROOT_TWO_PI, scipy_special
from lazyjit.frontend.elementwise.registry import define
from lazyjit.ir.deferred_maths import bessel, statistical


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
    ("psi", statistical.digamma, SPECIAL_ULPS, _trigamma),
    ("gamma", statistical.gamma, SPECIAL_ULPS, lambda x, y: y * scipy_special.psi(x)),
    ("erfinv", statistical.erfinv, SPECIAL_ULPS, lambda x, y: sqrt(pi) / 2 * np.exp(y * y)),
    ("erfcinv", statistical.erfcinv, SPECIAL_ULPS, lambda x, y: -sqrt(pi) / 2 * np.exp(y * y)),
    ("ndtri", statistical.ndtri, SPECIAL_ULPS, lambda x, y: ROOT_TWO_PI * np.exp(y * y / 2)),
    ("exprel", statistical.exprel, ELEMENTARY_ULPS, _exprel_slope),
    ("huber", statistical.huber, ELEMENTARY_ULPS, _huber_slopes),
    (
        "rel_entr",
        statistical.rel_entr,
        ELEMENTARY_ULPS,
        lambda x, y, _: (np.log(x / y) + 1, -x / y),
    ),
    ("kl_div", statistical.kl_div, ELEMENTARY_ULPS, lambda x, y, _: (np.log(x / y), 1 - x / y)),
    (
        "i0",
        partial(bessel.modified, order=0, is_scaled=False),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i1(x),
    ),
    (
        "i1",
        partial(bessel.modified, order=1, is_scaled=False),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i0(x) - _over(y, x, 0.5),
    ),
    (
        "i0e",
        partial(bessel.modified, order=0, is_scaled=True),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i1e(x) - np.sign(x) * y,
    ),
    (
        "i1e",
        partial(bessel.modified, order=1, is_scaled=True),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.i0e(x) - _over(y, x, 0.5) - abs(y),
    ),
    ("j0", partial(bessel.plain, order=0), SPECIAL_ULPS, lambda x, y: -scipy_special.j1(x)),
    (
        "j1",
        partial(bessel.plain, order=1),
        SPECIAL_ULPS,
        lambda x, y: scipy_special.j0(x) - _over(y, x, 0.5),
    ),
):
    define(_name, "f", _body, ulps=_ulps, derivative=_derivative)
