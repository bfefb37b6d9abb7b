"""Convolutions, which fuse as sums over a sliding window, and Fourier transforms."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from lazyjit.frontend.arrays.proxies import Lazy, LazyResult
from lazyjit.frontend.building import emit, library_calls, watches
from lazyjit.frontend.building.arguments import AxisArg, integer, integers, is_several
from lazyjit.frontend.building.library_calls import invocation
from lazyjit.frontend.building.operands import Array
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.operations import views
from lazyjit.frontend.refusals import Unsupported, Unusual
from lazyjit.frontend.routing.table import operation

# NumPy calls BLAS once for each result, which longer filters repay.
MOST_FUSED_TAPS = 256


def _register_sliding(function: Function, default: str) -> None:
    def whole(a: Lazy, v: Lazy, mode: object) -> LazyResult:
        (m,), (n,) = a.shape, v.shape
        lengths = {"full": m + n - 1, "same": max(m, n), "valid": abs(m - n) + 1}
        if mode not in lengths:
            raise Unsupported(f"mode={mode!r} is not supported")
        return library_calls.step(invocation(function, mode=mode), [a, v], (lengths[mode],))

    @operation(function)
    @watches.SILENT
    def rule(a: Array, v: Array, mode: str = default) -> LazyResult:
        """A long real signal and up to 256 taps fuse."""
        if not (a.ndim and v.ndim):
            raise Unusual("an operand has no axes")
        if function is np.convolve and a.size < v.size:
            a, v = v, a
        (m,), (n,), dtype = a.shape, v.shape, np.result_type(a.dtype, v.dtype)
        fuses = dtype.kind in "iuf" and dtype != np.float16 and m >= library_calls.FEWEST_FUSED
        if not (fuses and 0 < n <= min(m, MOST_FUSED_TAPS) and mode in ("full", "same", "valid")):
            return whole(a, v, mode)
        taps = emit.cast(v[::-1] if function is np.convolve else v, dtype)
        inside = (sliding_window_view(a, m - n + 1) * taps[:, np.newaxis]).sum(0, dtype)
        if mode == "valid" or n == 1:
            return inside
        # Padding with zeros would turn an infinite tap into NaN, so NumPy computes the ends.
        before, after = (n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2)
        head = whole(a[:n], v, "full")[n - 1 - before : n - 1]
        tail = whole(a[-n:], v, "full")[n : n + after]
        return emit.joined([head, inside, tail], 0, (0,))


_register_sliding(np.convolve, "full")
_register_sliding(np.correlate, "valid")


def _transformed(name: str, a: Lazy, length: object, axis: int, norm: object) -> LazyResult:
    if length is None:
        length = 2 * (a.shape[axis] - 1) if name == "irfft" else a.shape[axis]
    if (length := integer(length)) < 1:
        raise Unsupported("the lengths must be positive")
    function = getattr(np.fft, name)
    call, tried = (invocation(function, n=n, axis=axis, norm=norm) for n in (length, 2))
    shape = (*a.shape[:axis], length // 2 + 1 if name == "rfft" else length, *a.shape[axis + 1 :])
    order = views.copy_order(a, "K")
    return library_calls.step(
        call, [a], shape, order, tried=tried, fill=library_calls.with_out, along=(axis,)
    )


def _register_transform(name: str, function: Function, default_axes: object) -> None:
    def transform(a: Lazy, lengths: object, axes: object, norm: object) -> Lazy:
        """One pass for each axis, in NumPy's order."""
        axes = normalize_axis_tuple(integers(axes), a.ndim, allow_duplicate=True)
        if not axes or len(set(axes)) < len(axes):
            raise Unusual("there is no axis, or one is repeated")
        lengths = [None] * len(axes) if lengths is None else integers(lengths)
        *passes, (length, axis) = zip(lengths, axes, strict=True)
        plain = [(name.replace("r", ""), *one) for one in passes]
        last = (name, length, axis)
        for kind, length, axis in [*plain, last] if name == "irfft" else [last, *plain[::-1]]:
            a = _transformed(kind, a, length, axis, norm)
        return a

    def along_one(a: Array, n: int | None = None, axis: AxisArg = -1, norm: object = None) -> Lazy:
        return transform(a, n, integer(axis), norm)

    def along_several(a: Array, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Lazy:
        if not all(given is None or is_several(given) for given in (s, axes)):
            raise Unusual("s= and axes= must be sequences")
        return transform(a, s, range(a.ndim) if axes is s is None else axes, norm)

    operation(function)(along_one if default_axes == -1 else along_several)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("", -1), ("2", (-2, -1)), ("n", None)):
        _register_transform(_name, getattr(np.fft, _name + _suffix), _axes)
