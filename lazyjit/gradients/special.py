"""The derivatives of ufuncs that run as library calls, having no formula."""

from __future__ import annotations

import sys
from math import pi, sqrt
from typing import Any

import numpy as np

from lazyjit.frontend.elementwise import RULES
from lazyjit.frontend.elementwise.derivatives import LN_10, Derivative
from lazyjit.frontend.elementwise.derivatives import scipy_special as special
from lazyjit.gradients import formulas
from lazyjit.gradients.routines import Outcome, Shares, equivalent, pullback
from lazyjit.gradients.terms import NoDerivative, Term


def _betaln(a: Term, b: Term, _: Term) -> Any:
    both = special.psi(a + b)
    return special.psi(a) - both, special.psi(b) - both


def _gamma_density(a: Term, x: Term) -> Term:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(a: Term, b: Term, x: Term) -> Term:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _student_density(df: Term, t: Term) -> Term:
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)) / np.sqrt(df)


def _binom(n: Term, k: Term, y: Term) -> Any:
    rest = special.psi(n - k + 1)
    return y * (special.psi(n + 1) - rest), y * (rest - special.psi(k + 1))


def _box_cox(x: Term, logarithm: Term, power: Term, y: Term) -> Any:
    t = power * logarithm
    is_small = abs(t) < 0.01  # where the difference would cancel
    series = 1 / 2 + t * (1 / 3 + t * (1 / 8 + t * (1 / 30 + t * (1 / 144 + t / 840))))
    direct = (logarithm * np.exp(t) - y) / np.where(is_small, 1, power)
    return np.exp(t) / x, np.where(is_small, logarithm * logarithm * series, direct)


def _pseudo_huber(delta: Term, r: Term, y: Term) -> Any:
    slope = r * delta / np.hypot(delta, r)
    return (2 * y - r * slope) / delta, slope


def _owens_t(h: Term, a: Term, _: Term) -> Any:
    of_h = -np.exp(-h * h / 2) * special.erf(a * h / sqrt(2)) / sqrt(8 * pi)
    return of_h, np.exp(-h * h * (1 + a * a) / 2) / (2 * pi * (1 + a * a))


def _bessel(name: str, lower: int, higher: int, scaling: int = 0) -> Derivative:
    """By the functions of the neighbouring orders, each with its sign."""

    def derivative(order: Term, x: Term, y: Term) -> Any:
        function = getattr(special, name)
        slope = (lower * function(order - 1, x) + higher * function(order + 1, x)) / 2
        if scaling and x.dtype.kind == "c":
            raise NoDerivative("it has no rule for a complex operand")
        return None, slope + scaling * np.sign(x) * y if scaling else slope

    return derivative


# By their names in `scipy.special`, in the form that `elementwise/derivatives.py` describes.
DERIVATIVES: dict[str, Derivative] = {
    "beta": lambda a, b, y: tuple(y * slope for slope in _betaln(a, b, y)),
    "betainc": lambda a, b, x, y: (None, None, _beta_density(a, b, x)),
    "betaln": _betaln,
    "binom": _binom,
    "boxcox": lambda x, power, y: _box_cox(x, np.log(x), power, y),
    "boxcox1p": lambda x, power, y: _box_cox(1 + x, np.log1p(x), power, y),
    "chdtr": lambda df, x, y: (None, _gamma_density(df / 2, x / 2) / 2),
    "chdtrc": lambda df, x, y: (None, -_gamma_density(df / 2, x / 2) / 2),
    "dawsn": lambda x, y: 1 - 2 * x * y,
    "ellipe": lambda m, y: (y - special.ellipk(m)) / (2 * m),
    "ellipk": lambda m, y: (special.ellipe(m) - (1 - m) * y) / (2 * m * (1 - m)),
    "erfi": lambda x, y: 2 / sqrt(pi) * np.exp(x * x),
    "exp1": lambda x, y: -np.exp(-x) / x,
    "exp10": lambda x, y: LN_10 * y,
    "expi": lambda x, y: np.exp(x) / x,
    "gammainc": lambda a, x, y: (None, _gamma_density(a, x)),
    "gammaincc": lambda a, x, y: (None, -_gamma_density(a, x)),
    "gammaincinv": lambda a, p, y: (None, 1 / _gamma_density(a, y)),
    "iv": _bessel("iv", 1, 1),
    "ive": _bessel("ive", 1, 1, -1),
    "jv": _bessel("jv", 1, -1),
    "k0": lambda x, y: -special.k1(x),
    "k0e": lambda x, y: y - special.k1e(x),
    "k1": lambda x, y: -special.k0(x) - y / x,
    "k1e": lambda x, y: y - special.k0e(x) - y / x,
    "kv": _bessel("kv", -1, -1),
    "kve": _bessel("kve", -1, -1, 1),
    "loggamma": lambda x, y: special.psi(x),
    "owens_t": _owens_t,
    "pdtr": lambda k, m, y: (0, -_gamma_density(np.floor(k) + 1, m)),
    "pdtrc": lambda k, m, y: (0, _gamma_density(np.floor(k) + 1, m)),
    "poch": lambda z, m, y: (y * (special.psi(z + m) - special.psi(z)), y * special.psi(z + m)),
    "pseudo_huber": _pseudo_huber,
    "rgamma": lambda x, y: -y * special.psi(x),
    "stdtr": lambda df, t, y: (None, _student_density(df, t)),
    "stdtrit": lambda df, p, y: (None, 1 / _student_density(df, y)),
    "wofz": lambda z, y: np.subtract(2j / sqrt(pi), 2 * z * y),
    "y0": lambda x, y: -special.y1(x),
    "y1": lambda x, y: special.y0(x) - y / x,
    "yv": _bessel("yv", 1, -1),
    "_zeta": lambda s, q, y: (None, -s * special._zeta(s + 1, q)),
}


def _derivative_of(ufunc: np.ufunc) -> Derivative:
    name = ufunc.__name__
    known = [rule.derivatives[0] for rule in RULES.get(name, ()) if rule.derivatives]
    found = DERIVATIVES.get(name) or next(iter(known), None)
    try:
        is_scipys = getattr(special, name) is ufunc
    except (KeyError, AttributeError):
        is_scipys = False
    if not (found and is_scipys and ufunc.nout == 1):
        raise NoDerivative("it has no derivative")
    return found


@pullback("ufunc")
def _ufunc(outcome: Outcome, ufunc: np.ufunc, *operands: Term) -> Shares:
    derivative, (y, g) = _derivative_of(ufunc), outcome.only()
    slopes = derivative(*operands, y)
    for operand, slope in zip(operands, slopes if type(slopes) is tuple else [slopes], strict=True):
        if slope is not None:
            found = formulas.applied(slope, g, outcome.gaps)
            yield operand, found and found[0]


@equivalent("numpy.i0")
def _i0(x: Term) -> Term:
    if "scipy.special" not in sys.modules:
        raise NoDerivative("its derivative is in scipy.special, which has not been imported")
    return special.i0(x)
