"""Polynomials, evaluated in NumPy's own order of operations."""

from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.operands import Array, as_operand
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import table

operation = partial(table.operation, template=True)


@operation(np.polyval)
def _polyval(p: Array, x: Array) -> LazyResult:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


def _coefficients(c: Lazy) -> list[Lazy]:
    if c.ndim != 1 or len(c) < 2:
        raise Unsupported("the coefficients must be a vector of two or more")
    return list(c if c.dtype.kind in "fc" else c.astype(float))


def _points(x: object) -> LazyResult:
    if type(x) is range:
        raise Unusual("NumPy does not convert a range here")
    return as_operand(x)


@operation(polynomial.polyval)
def _power_series(x: Any, c: Array) -> LazyResult:
    """One vector of coefficients."""
    x = _points(x)
    *lower, highest = _coefficients(c)
    total = highest + x * 0
    for coefficient in reversed(lower):
        total = coefficient + total * x
    return total


@operation(chebyshev.chebval)
def _chebyshev_series(x: Any, c: Array) -> LazyResult:
    """One vector of coefficients."""
    x = _points(x)
    *lower, even, odd = _coefficients(c)
    for coefficient in reversed(lower):
        even, odd = coefficient - odd, even + odd * (2 * x)
    return even + odd * x


@operation(np.vander)
@watches.reported_as("accumulate")
def _vander(x: Array, N: Any = None, increasing: bool = False) -> LazyResult:
    (length,) = x.shape
    count = length if N is None else integer(N)
    if count < 1:
        raise Unsupported("there must be a column")
    x = emit.cast(x, np.promote_types(x.dtype, int))
    powers: list[LazyResult] = [np.ones_like(x), x][:count]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], -1)
