"""Conveniences that are a few lines over other operations."""

from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, cast

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.arrays.symbolic import specialised
from lazyjit.frontend.building import emit, watches
from lazyjit.frontend.building.arguments import AxisArg, integer, is_several
from lazyjit.frontend.building.library_calls import invocation, step
from lazyjit.frontend.building.operands import Array, ArrayOrScalar, as_lazy, as_operand, promoted
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.operations import products, reductions, views
from lazyjit.frontend.operations.views import along
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing import table
from lazyjit.ir.scalar import BOOL, DType

operation = partial(table.operation, template=True)

_FEWEST_LOOKED_UP = 1024  # bytes, whose bits NumPy takes from a table ten times as fast as we shift


@operation(getattr(np, "unstack", None))
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Lazy, ...]:
    if not isinstance(x, np.ndarray):
        raise Unusual("the operand is not an array")
    array: Any = views.viewable(x)
    return tuple(np.moveaxis(array, axis, 0))


def _cumulative(ufunc: np.ufunc) -> Function:
    def rule(
        x: Array, /, *, axis: Any = None, dtype: DType | None = None, include_initial: bool = False
    ) -> LazyResult:
        if not x.ndim or is_several(axis) or (axis is None and x.ndim != 1):
            raise Unusual("there must be one axis")
        if not x.size:
            raise Unsupported("the array is empty")
        running = reductions.accumulate(ufunc, x, axis or 0, dtype)
        if not include_initial:
            return running
        start = np.full_like(along(running, (axis or 0) % x.ndim, 0, 1), ufunc.identity)
        return np.concatenate([start, running], axis or 0)

    return rule


operation(getattr(np, "cumulative_sum", None))(_cumulative(np.add))
operation(getattr(np, "cumulative_prod", None))(_cumulative(np.multiply))


@operation(getattr(np, "matvec", None))
@watches.reported_as("matvec")
def _matvec(a: Array, b: Array, /) -> Lazy:
    return products.batched(a, b, "ik", "k", "i")


@operation(getattr(np, "vecmat", None))
@watches.reported_as("vecmat")
def _vecmat(a: Array, b: Array, /) -> Lazy:
    return products.batched(a.conj(), b, "k", "kj", "j")


@operation(np.delete)
def _delete(arr: Array, obj: object, axis: AxisArg = None) -> Lazy:
    """One position."""
    a, axis = views.flat_unless(arr, axis)
    k = range(a.shape[axis])[integer(obj)]
    parts = [along(a, axis, 0, k), along(a, axis, k + 1)]
    return emit.joined(parts, axis, views.copy_order(a, "A"))


@operation(np.insert)
def _insert(arr: Array, obj: object, value: Any, /, axis: Any = None) -> Lazy:
    """One scalar at one position."""
    a, axis = views.flat_unless(arr, axis)
    k = integer(obj)
    if np.ndim(value) or abs(k) > a.shape[axis]:
        raise Unsupported("only a scalar at a valid position is supported")
    shape = a.shape[:axis] + (1,) + a.shape[axis + 1 :]
    middle = np.broadcast_to(emit.cast(as_lazy(value, a.dtype), a.dtype), shape)
    parts = [along(a, axis, 0, k), middle, along(a, axis, k)]
    return emit.joined(parts, axis, views.copy_order(a, "A"))


@operation(np.block)
def _block(arrays: Any) -> LazyResult:
    """Rows of matrices and scalars."""
    is_table = type(arrays) is list and all(type(row) is list for row in arrays)
    if not is_table or any(type(cell) in (list, tuple) for row in arrays for cell in row):
        raise Unsupported("only a list of rows is supported")
    rows = [[views.at_least(as_lazy(cell), 2) for cell in row] for row in arrays]
    if any(cell.ndim > 2 for row in rows for cell in row):
        raise Unsupported("only matrices and scalars are supported")
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


def joined_by_subscript(source: object, key: object) -> LazyResult:
    """`np.r_[key]` and `np.c_[key]`, for arrays and scalars."""
    items = list(map(as_operand, key if type(key) is tuple else (key,)))
    dtype = promoted(*items)
    parts = [emit.cast(as_lazy(item, dtype), dtype) for item in items]
    if source is np.r_:
        return np.concatenate([views.at_least(part, 1) for part in parts])
    return np.concatenate([p if p.ndim > 1 else views.at_least(p, 2).T for p in parts], -1)


@operation(np.ix_)
def _ix(*args: object) -> tuple[Lazy, ...]:
    """Vectors of integers."""
    lines = list(map(views.viewable, args))
    if any(line.ndim != 1 or line.dtype.kind not in "iu" for line in lines):
        raise Unsupported("only vectors of integers are supported")
    return tuple(views.oriented(line, axis, len(lines)) for axis, line in enumerate(lines))


@operation(np.linalg.matrix_power)
def _matrix_power(a: Array, n: int | None) -> Lazy:
    """Exponents from 2 up."""
    n = integer(n)
    if n < 2 or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Unsupported("only square matrices and exponents from 2 up are supported")
    half = a if n < 4 else _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@operation(np.linalg.multi_dot)
@products.AS_DOT
def _multi_dot(arrays: Any) -> Lazy:
    """Matrices, with a vector at either end."""
    factors = list(map(as_lazy, arrays))
    if len(factors) < 2 or any(x.ndim != 2 for x in factors[1:-1]):
        raise ValueError("there must be several matrices")
    if not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise Unusual("the ends must be vectors or matrices")
    is_flattened = len(factors) > 2 and factors[0].ndim != factors[-1].ndim
    while len(factors) > 1:  # the pair with the smallest product goes first
        sizes = [prod(a.shape[:-1] + b.shape[1:]) for a, b in pairwise(factors)]
        k = sizes.index(min(sizes))
        factors[k : k + 2] = [factors[k] @ factors[k + 1]]
    return views.as_view(factors[0]) if is_flattened else factors[0]


_BIT_PLACES = {"big": range(7, -1, -1), "little": range(8)}


def _bit_places(bitorder: object) -> Lazy:
    if bitorder not in _BIT_PLACES:
        raise ValueError("the bit order must be 'big' or 'little'")
    return as_lazy(_BIT_PLACES[bitorder], np.dtype(np.uint8))


@table.operation(np.unpackbits)
def _unpackbits(a: Array, /, axis: AxisArg = None, *, bitorder: object = "big") -> Lazy:
    """Along the last axis."""
    a, axis = views.flat_unless(a, axis)
    if a.dtype != np.uint8 or axis != a.ndim - 1 or not a._layout.c_contiguous:
        raise Unsupported("only the last axis of C-ordered bytes is supported")
    places, shape = _bit_places(bitorder), (*a.shape[:-1], 8 * a.shape[-1])
    if a.size >= _FEWEST_LOOKED_UP and not current.recorder.runner.reach_devices():
        return cast(Lazy, step(invocation(np.unpackbits, axis=axis, bitorder=bitorder), [a], shape))
    return (a[..., np.newaxis] >> places & 1).reshape(shape).copy()


@operation(np.unwrap)
def _unwrap(p: Array, *, axis: Any = -1, period: ArrayOrScalar = 2 * np.pi) -> Lazy:
    """Floats."""
    period = specialised(period)
    if p.dtype.kind != "f" or isinstance(period, Lazy) or promoted(p, period) != p.dtype:
        raise Unsupported("only floats with a Python number as the period are supported")
    steps, half = np.diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    correction = np.where(abs(steps) < half, 0, wrapped - steps).cumsum(axis)
    axis %= p.ndim
    parts = [along(p, axis, 0, 1), along(p, axis, 1) + correction]
    return emit.joined(parts, axis, views.copy_order(p, "K"))


@operation(np.isreal)
def _isreal(x: Array) -> Lazy:
    return x.imag == 0


@operation(np.iscomplex)
def _iscomplex(x: Array) -> Lazy:
    return x.imag != 0 if x.dtype.kind == "c" else emit.filled(0, x.shape, BOOL)[()]
