"""Polynomials, evaluated in NumPy's own order of operations."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit, standbys, watches
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.library_calls import invocation
from lazyjit.frontend.building.operands import Array, as_lazy, as_operand, promoted
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing.table import operation
from lazyjit.ir import builder, recurrences
from lazyjit.ir.scalar import BOOL

# More coefficients are a loop in the kernel, so that the first call does not grow with the degree.
MOST_UNROLLED = 32
_LEADING = 2  # steps, after which each running value has the result's dtype and shape


def _after(
    step: recurrences.Step, coefficients: Lazy, factor: Any, *state: Any
) -> tuple[LazyResult, ...]:
    """The running values of a recurrence, once it has taken each of the coefficients."""
    for coefficient in coefficients:
        state = step(coefficient, factor, *state)
    return state


def _is_looped(coefficients: Lazy, x: Any) -> bool:
    """Whether the terms are many, and all but the first few are computed in one machine type."""
    if coefficients.ndim != 1 or len(coefficients) <= MOST_UNROLLED or current.recorder.tapes:
        return False
    dtype = promoted(coefficients, x)
    return dtype.kind != "b" and dtype != np.float16 and np.size(x) > 0


def _looped(
    step: recurrences.Step, coefficients: Lazy, factor: Any, *state: Any
) -> tuple[LazyResult, ...]:
    """As `_after`, by a reducer. It reports no faults, which all leave a value not finite."""
    if len(coefficients) <= _LEADING:
        return _after(step, coefficients, factor, *state)
    state = _after(step, coefficients[:_LEADING], factor, *state)
    shape, dtype, order = state[-1].shape, state[-1].dtype, state[-1]._layout.order
    taken = coefficients[_LEADING - 1 :]
    axes, extents = (*order, len(shape)), (*shape, len(taken))
    of_points = [as_lazy(np.full_like(state[-1], x))[..., np.newaxis] for x in (factor, *state)]
    terms = emit.cast(taken, dtype), of_points[0], emit.filled(True, (), BOOL), *of_points[1:]
    operands = tuple(emit.node_of(term, axes, extents) for term in terms)
    reducer = recurrences.recurrence(step, len(state), dtype)
    results = (
        builder.reduce(reducer, operands, (len(shape),), recurrences.RUNNING + which)
        for which in range(len(state))
    )
    return tuple(
        emit.decayed(emit.fresh(builder.reshape(node, node.shape[:-1]), order)) for node in results
    )


def _evaluated(series: Function, plain: Function, coefficients: Lazy, x: Any) -> LazyResult:
    """`series(how, coefficients, x)`, where `how` runs its recurrence. `plain` is NumPy's form."""
    if not _is_looped(coefficients, x):
        return series(_after, coefficients, x)
    x = x if isinstance(x, Lazy) else emit.fresh(emit.param(x, promoted(coefficients, x)))
    with watches.SILENT:
        total = series(_looped, coefficients, x)
    watch = watches.of_call("polyval") if total.dtype.kind in "fc" else None
    if watch is None:
        return total
    is_clean = np.all(np.isfinite(total) | np.isnan(x))
    checked = standbys.or_else(is_clean, total, invocation(plain), [coefficients, x], watch)
    return emit.decayed(emit.copied(checked, order=total._layout.order))


def _highest_first(how: Function, p: Lazy, x: Lazy) -> LazyResult:
    return how(recurrences.horner, p, x, np.zeros_like(x))[0]


@operation(np.polyval)
def _polyval(p: Array, x: Array) -> LazyResult:
    """More than 32 coefficients are a loop in the kernel."""
    return _evaluated(_highest_first, np.polyval, p, x)


def _coefficients(c: Lazy) -> Lazy:
    if c.ndim != 1 or len(c) < 2:
        raise Unsupported("the coefficients must be a vector of two or more")
    return c if c.dtype.kind in "fc" else c.astype(float)


def _points(x: object) -> LazyResult:
    if type(x) is range:
        raise Unusual("NumPy does not convert a range here")
    return as_operand(x)


def _powers(how: Function, c: Lazy, x: Any) -> LazyResult:
    return how(recurrences.horner, c[-2::-1], x, c[-1] + x * 0)[0]


def _numpys_powers(c: np.ndarray, x: np.ndarray) -> Any:
    return polynomial.polyval(x, c)


@operation(polynomial.polyval)
def _power_series(x: Any, c: Array) -> LazyResult:
    """One vector of coefficients. More than 32 are a loop in the kernel."""
    return _evaluated(_powers, _numpys_powers, _coefficients(c), _points(x))


def _chebyshevs(how: Function, c: Lazy, x: Any) -> LazyResult:
    even, odd = c[-2], c[-1]
    if len(c) > 2:
        even, odd = how(recurrences.clenshaw, c[-3::-1], 2 * x, even, odd)
    return even + odd * x


def _numpys_chebyshevs(c: np.ndarray, x: np.ndarray) -> Any:
    return chebyshev.chebval(x, c)


@operation(chebyshev.chebval)
def _chebyshev_series(x: Any, c: Array) -> LazyResult:
    """One vector of coefficients. More than 32 are a loop in the kernel."""
    return _evaluated(_chebyshevs, _numpys_chebyshevs, _coefficients(c), _points(x))


@operation(np.vander, template=True)
@watches.reported_as("accumulate")
def _vander(x: Array, N: Any = None, increasing: bool = False) -> LazyResult:
    (length,) = x.shape
    count = length if N is None else integer(N)
    if count < 1:
        raise Unsupported("there must be a column")
    x = emit.cast(x, np.promote_types(x.dtype, int))
    if count > MOST_UNROLLED:
        factors = np.broadcast_to(x[:, np.newaxis], (length, count - 1))
        table = np.concatenate([np.ones_like(x)[:, np.newaxis], factors.cumprod(1, x.dtype)], 1)
        return table[:, :: 1 if increasing else -1].copy()
    powers: list[LazyResult] = [np.ones_like(x), x][:count]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], -1)
