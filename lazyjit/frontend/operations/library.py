"""Pure NumPy calls whose result has a known shape. They are steps of the plan, not graph breaks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lazyjit.frontend import boundary, checks, forms, values
from lazyjit.frontend.forms import CACHED_FORMS, Axes, Unsupported
from lazyjit.frontend.operations import indexing, views
from lazyjit.frontend.proxies import Lazy, pinned
from lazyjit.frontend.table import operation
from lazyjit.frontend.values import Array, Target
from lazyjit.ir import builder
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType

Function = Callable[..., Any]


class Invocation(NamedTuple):
    """A NumPy function with its keyword arguments."""

    function: Function
    options: tuple[tuple[str, Any], ...]
    spelling: str  # tells apart options that compare equal, as 1 and 1.0 do

    def __call__(self, *arrays: np.ndarray) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*arrays, **dict(self.options))


def _constant(value: Any) -> Any:
    if type(value) in (list, tuple):
        return tuple(map(_constant, value))
    value = pinned(value)
    if value is not None and type(value) is not str and type(value) not in values.SCALARS:
        raise Unsupported("an option must be a constant")
    return value


def _invocation(function: Function, **options: Any) -> Invocation:
    items = tuple((name, _constant(value)) for name, value in options.items())
    return Invocation(function, items, repr(items))


@lru_cache(CACHED_FORMS)
def _trial(invocation: Invocation, *operands: tuple[DType, int]) -> DType:
    """The result's dtype for operands of these dtypes and ranks. NumPy also vets the options."""
    with warnings.catch_warnings(action="ignore"):
        result = invocation(*(np.ones((1,) * rank, dtype) for dtype, rank in operands))
    return boundary.supported(result.dtype)


def _fill(out: np.ndarray, *rest: Any) -> None:
    *operands, invocation, axes = rest
    out.transpose(axes)[...] = invocation(*operands)


def _fill_or_flag(out: np.ndarray, *rest: Any) -> None:
    """A plan must not stop midway, so the last element says whether the call succeeded."""
    *operands, invocation = rest
    try:
        out[:-1], out[-1] = invocation(*operands).ravel(), 1
    except ValueError:  # LinAlgError is one
        out[:] = 0


def _prepared(invocation: Invocation, arrays: Sequence[Lazy]) -> DType:
    values.require_quiet()
    if not all(array.size for array in arrays):
        raise Unsupported("an operand is empty")
    return _trial(invocation, *((array.dtype, array.ndim) for array in arrays))


def _step(
    invocation: Invocation,
    arrays: Sequence[Lazy],
    shape: Shape,
    order: Axes | None = None,
    trial: Invocation | None = None,
) -> Any:
    dtype, order = _prepared(trial or invocation, arrays), order or forms.c_order(len(shape))
    operands, settings = list(map(values.node_of, arrays)), (invocation, forms.inverse(order))
    name, extent = invocation.function.__name__, forms.permute(shape, order)
    node = builder.call(name, _fill, operands, extent, dtype, settings)
    return values.decayed(values.fresh(node, order))


def _fallible_step(
    invocation: Invocation, arrays: Sequence[Lazy], shape: Shape, error: Exception
) -> Any:
    dtype, name = _prepared(invocation, arrays), invocation.function.__name__.lstrip("_")
    operands, size = list(map(values.node_of, arrays)), prod(shape) + 1
    flat = values.fresh(builder.call(name, _fill_or_flag, operands, (size,), dtype, (invocation,)))
    checks.require(flat[-1] != 0, type(error), str(error))
    return flat[:-1].reshape(shape).copy()


def _register_ordering(function: Function, *methods: str) -> None:
    @operation(function, *methods)
    def rule(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        a, axis = indexing.flat_unless(a, axis)
        order = views.layout(a, "K" if function is np.sort else "C")
        return _step(
            _invocation(function, axis=axis, kind=kind, stable=stable), [a], a.shape, order
        )


_register_ordering(np.sort)
_register_ordering(np.argsort, "argsort")


@operation("sort")
def _sort_in_place(a: Target, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    values.write(a, np.sort(a, values.integer(axis), kind, stable=stable))


def _register_partition(function: Function, *methods: str) -> None:
    @operation(function, *methods)
    def rule(a: Array, kth: Any, axis: Any = -1) -> Any:
        a, axis = indexing.flat_unless(a, axis)
        ranks = tuple(range(a.shape[axis])[k] for k in values.integers(kth))
        order = views.layout(a, "K" if function is np.partition else "C")
        invocation, trial = (_invocation(function, kth=k, axis=axis) for k in (ranks, 0))
        return _step(invocation, [a], a.shape, order, trial)


_register_partition(np.partition)
_register_partition(np.argpartition, "argpartition")


def _summary(function: Function, a: Lazy, axis: Any, keepdims: Any, **options: Any) -> Any:
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else values.integers(axis), a.ndim)
    shape = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    if a.ndim - len(axes) > 1 and not a._form.c_contiguous:
        raise Unsupported("a result of several axes needs a C-ordered operand")
    invocation = _invocation(function, axis=views.plain(axis), keepdims=keepdims, **options)
    return _step(invocation, [a], np.shape(_constant(options.get("q"))) + tuple(shape))


@operation(np.median)
def _median(a: Array, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _summary(np.median, a, axis, keepdims)


def _register_quantile(function: Function) -> None:
    @operation(function)
    def rule(
        a: Array, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Any:
        return _summary(function, a, axis, keepdims, q=q, method=method)


_register_quantile(np.quantile)
_register_quantile(np.percentile)


def _register_sliding(function: Function, default: str) -> None:
    @operation(function)
    def rule(a: Array, v: Array, mode: Any = default) -> Any:
        (m,), (n,) = a.shape, v.shape
        lengths = {"full": m + n - 1, "same": max(m, n), "valid": abs(m - n) + 1}
        if mode not in lengths:
            raise Unsupported(f"mode={mode!r} is not supported")
        return _step(_invocation(function, mode=mode), [a, v], (lengths[mode],))


_register_sliding(np.convolve, "full")
_register_sliding(np.correlate, "valid")


@operation(np.interp)
def _interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError("xp and fp must be vectors of one length")
    return _step(
        _invocation(np.interp, left=left, right=right, period=period), [x, xp, fp], x.shape
    )


@operation(np.searchsorted, "searchsorted")
def _searchsorted(a: Array, v: Array, side: Any = "left") -> Any:
    return _step(_invocation(np.searchsorted, side=side), [a, v], v.shape)


@operation(np.digitize)
def _digitize(x: Array, bins: Array, right: Any = False) -> Any:
    error = ValueError("bins must be monotonically increasing or decreasing")
    invocation = _invocation(np.digitize, right=right)
    return values.decayed(_fallible_step(invocation, [x, bins], x.shape, error))


@operation(np.isin)
def _isin(element: Array, test_elements: Array, *, invert: Any = False) -> Any:
    invocation = _invocation(np.isin, invert=invert)
    return views.viewable(_step(invocation, [element, test_elements], element.shape))


def _histogram(*arrays: Any, **options: Any) -> Any:
    return np.histogram(*arrays, **options)[0]


@operation(np.histogram)
def _histogram_rule(a: Array, bins: Any = 10, range: Any = None, density: Any = None) -> Any:
    """A number of bins, or their edges."""
    if np.ndim(bins):
        edges = views.viewable(bins)
        error = ValueError("`bins` must increase monotonically, when an array")
        invocation = _invocation(_histogram, density=density)
        return _fallible_step(invocation, [a, edges], (len(edges) - 1,), error), edges
    count, error = values.integer(bins), ValueError("the range is not finite, or too narrow")
    counting = _invocation(_histogram, bins=count, range=range, density=density)
    dividing = _invocation(np.histogram_bin_edges, bins=count, range=range)
    return (
        _fallible_step(counting, [a], (count,), error),
        _fallible_step(dividing, [a], (count + 1,), error),
    )


def _register_transform(function: Function, default_axes: Any) -> None:
    name = function.__name__

    def transform(a: Lazy, lengths: Any, axes: Any, norm: Any) -> Any:
        axes = normalize_axis_tuple(values.integers(axes), a.ndim)
        if lengths is None:
            lengths = [a.shape[axis] for axis in axes]
            lengths[-1] = 2 * (lengths[-1] - 1) if name.startswith("ir") else lengths[-1]
        lengths, shape = values.integers(lengths), list(a.shape)
        for axis, length in zip(axes, lengths, strict=True):
            shape[axis] = length // 2 + 1 if name[0] == "r" and axis == axes[-1] else length
        if min(lengths) < 1:
            raise Unsupported("the lengths must be positive")
        smallest = (2,) * len(axes)
        invocation, trial = (
            _invocation(function, n=s[0], axis=axes[0], norm=norm)
            if default_axes == -1
            else _invocation(function, s=s, axes=axes, norm=norm)
            for s in (lengths, smallest)
        )
        return _step(invocation, [a], tuple(shape), views.layout(a, "K"), trial)

    def along_one(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return transform(a, n, values.integer(axis), norm)

    def along_several(a: Array, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Any:
        return transform(a, s, range(a.ndim) if axes is s is None else axes, norm)

    operation(function)(along_one if default_axes == -1 else along_several)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("", -1), ("2", (-2, -1)), ("n", None)):
        _register_transform(getattr(np.fft, _name + _suffix), _axes)


def _require_square(a: Lazy) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("the matrix is not square")
    if a.ndim > 2 and not a._form.c_contiguous:
        raise Unsupported("a stack of matrices must be C-ordered")


@operation(np.linalg.solve)
def _solve(a: Array, b: Array) -> Any:
    _require_square(a)
    core = b.shape[-2:]
    if core[0] != a.shape[-1]:
        raise ValueError("the right-hand side does not match the matrix")
    shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + core
    error = np.linalg.LinAlgError("Singular matrix")
    return _fallible_step(_invocation(np.linalg.solve), [a, b], shape, error)


def _register_factoring(function: Function, message: str) -> None:
    @operation(function)
    def rule(a: Array, /) -> Any:
        _require_square(a)
        return _fallible_step(_invocation(function), [a], a.shape, np.linalg.LinAlgError(message))


_register_factoring(np.linalg.inv, "Singular matrix")
_register_factoring(np.linalg.cholesky, "Matrix is not positive definite")


@operation(np.linalg.det)
def _det(a: Array) -> Any:
    _require_square(a)
    return _step(_invocation(np.linalg.det), [a], a.shape[:-2])
