"""Convolutions, which fuse as sums over a sliding window, and Fourier transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from lazyjit.frontend import steps, values
from lazyjit.frontend.forms import Unsupported
from lazyjit.frontend.operations import views
from lazyjit.frontend.proxies import Lazy
from lazyjit.frontend.steps import Function
from lazyjit.frontend.table import operation
from lazyjit.frontend.values import Array

# NumPy calls BLAS once for each result, which longer filters repay.
MOST_FUSED_TAPS = 256


def _register_sliding(function: Function, default: str) -> None:
    def whole(a: Lazy, v: Lazy, mode: Any) -> Any:
        (m,), (n,) = a.shape, v.shape
        lengths = {"full": m + n - 1, "same": max(m, n), "valid": abs(m - n) + 1}
        if mode not in lengths:
            raise Unsupported(f"mode={mode!r} is not supported")
        return steps.step(steps.invocation(function, mode=mode), [a, v], (lengths[mode],))

    @operation(function)
    def rule(a: Array, v: Array, mode: Any = default) -> Any:
        """A long real signal and up to 256 taps fuse."""
        if function is np.convolve and a.size < v.size:
            a, v = v, a
        (m,), (n,), dtype = a.shape, v.shape, np.result_type(a.dtype, v.dtype)
        fuses = dtype.kind in "iuf" and dtype != np.float16 and m >= steps.FEWEST_FUSED
        if not (fuses and 0 < n <= min(m, MOST_FUSED_TAPS) and mode in ("full", "same", "valid")):
            return whole(a, v, mode)
        taps = values.cast(v[::-1] if function is np.convolve else v, dtype)
        inside = (sliding_window_view(a, m - n + 1) * taps[:, np.newaxis]).sum(0, dtype)
        if mode == "valid" or n == 1:
            return inside
        # Padding with zeros would turn an infinite tap into NaN, so NumPy computes the ends.
        before, after = (n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2)
        head = whole(a[:n], v, "full")[n - 1 - before : n - 1]
        tail = whole(a[-n:], v, "full")[n : n + after]
        return values.joined([head, inside, tail], 0, (0,))


_register_sliding(np.convolve, "full")
_register_sliding(np.correlate, "valid")


def _register_transform(function: Function, default_axes: Any) -> None:
    name = function.__name__

    def transform(a: Lazy, lengths: Any, axes: Any, norm: Any) -> Any:
        axes = normalize_axis_tuple(values.integers(axes), a.ndim)
        natural = [a.shape[axis] for axis in axes]
        if lengths is None:
            lengths = [*natural[:-1], 2 * (natural[-1] - 1)] if name[:2] == "ir" else natural
        lengths, shape = values.integers(lengths), list(a.shape)
        for axis, length in zip(axes, lengths, strict=True):
            shape[axis] = length // 2 + 1 if name[0] == "r" and axis == axes[-1] else length
        if min(lengths) < 1:
            raise Unsupported("the lengths must be positive")
        call, tried = (
            steps.invocation(function, n=s[0], axis=axes[0], norm=norm)
            if default_axes == -1
            else steps.invocation(function, s=s, axes=axes, norm=norm)
            for s in (lengths, (2,) * len(axes))
        )
        # Each pass writes to `out=`, so the later ones must keep the shape.
        direct = {"fill": steps.with_out} if list(lengths[:-1]) == natural[:-1] else {}
        return steps.step(call, [a], tuple(shape), views.layout(a, "K"), tried=tried, **direct)

    def along_one(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return transform(a, n, values.integer(axis), norm)

    def along_several(a: Array, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Any:
        return transform(a, s, range(a.ndim) if axes is s is None else axes, norm)

    operation(function)(along_one if default_axes == -1 else along_several)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("", -1), ("2", (-2, -1)), ("n", None)):
        _register_transform(getattr(np.fft, _name + _suffix), _axes)
