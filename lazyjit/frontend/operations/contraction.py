"""The layout of `np.einsum(..., optimize=...)`, which depends on the path that NumPy chooses.

NumPy follows that path on miniatures of the operands, whose result is laid out in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.layouts import CACHED_LAYOUTS, Axes, Layout
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.refusals import Unsupported, Unusual

# A miniature with more elements than this would take about as long as planning does.
_MOST_ELEMENTS = 1 << 20
_SEARCHES = ("greedy", "optimal")


def result_order(subscripts: str, operands: Sequence[Lazy], optimize: Any) -> tuple[Axes, bool]:
    """The result's memory order, and whether it is a view."""
    is_path = type(optimize) is list and optimize[:1] == ["einsum_path"]
    if not (optimize is True or is_path or (type(optimize) is str and optimize in _SEARCHES)):
        raise Unusual("this form of optimize= is not supported")
    choice = tuple(optimize[:1] + list(map(tuple, optimize[1:]))) if is_path else optimize
    return _layout(subscripts, choice, *(operand._layout for operand in operands))


@lru_cache(CACHED_LAYOUTS)
def _layout(subscripts: str, optimize: Any, *operands: Layout) -> tuple[Axes, bool]:
    hollow = [np.broadcast_to(False, layout.shape) for layout in operands]
    path, _ = np.einsum_path(subscripts, *hollow, optimize=optimize)
    # NumPy orders the axes of an intermediate by their lengths, so those keep their ranks.
    lengths = sorted({n for layout in operands for n in layout.shape if n > 1})
    shrunk = {0: 0, 1: 1} | {n: rank for rank, n in enumerate(lengths, 2)}
    result = np.einsum(subscripts, *(_miniature(x, shrunk) for x in operands), optimize=path)
    if not isinstance(result, np.ndarray):
        return (), False
    return layouts.memory_order(result.shape, [result.strides]), not result.flags.owndata


def _miniature(layout: Layout, shrunk: dict[int, int]) -> np.ndarray:
    """A small array whose axes have an operand's order, and can be merged where its can."""
    shape = tuple(shrunk[n] for n in layout.shape)
    if prod(shape) > _MOST_ELEMENTS:
        raise Unsupported("the operands have too many axes")
    strides, room, reach = [0] * len(shape), 1, layout.dtype.itemsize
    for axis in reversed(layout.order):
        if layout.shape[axis] > 1 and (stride := layout.strides[axis]):
            room += abs(stride) != reach  # a gap
            strides[axis] = room if stride > 0 else -room
            room, reach = room * shape[axis], abs(stride) * layout.shape[axis]
    start = -sum(s * (n - 1) for s, n in zip(strides, shape, strict=True) if s < 0)
    return np.ndarray(shape, bool, bytearray(2 * room + start), start, strides)
