"""The positions of a mask, and the functions that are masked reads under another name."""

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.arguments import AxisArg
from lazyjit.frontend.building.operands import Array
from lazyjit.frontend.refusals import Unsupported
from lazyjit.frontend.routing import selections
from lazyjit.frontend.routing.table import operation
from lazyjit.ir.scalar import BOOL


@operation(np.nonzero, "nonzero")
def nonzero(a: Array) -> tuple[Lazy, ...]:
    """Lazy while the positions index an array of the mask's shape, or are reduced."""
    if not a.ndim or not a.size:
        raise Unsupported("the array has no axes or no elements")
    return selections.coordinates(emit.cast(a, BOOL))


@operation(np.flatnonzero)
def _flatnonzero(a: Array) -> Lazy:
    """Lazy while the positions index an array of the mask's shape, or are reduced."""
    return nonzero(a.ravel())[0]


@operation(np.extract)
def _extract(condition: Array, arr: Array) -> Lazy:
    """A masked read, if the condition is as long as the array."""
    return _compress(condition.ravel(), arr)


@operation(np.compress)
def _compress(condition: Array, a: Array, axis: AxisArg = None) -> Lazy:
    """A masked read, if the condition is as long as the array."""
    a = a.ravel() if axis is None else a
    if axis not in (None, 0) or condition.shape != a.shape[:1] or not a._layout.c_contiguous:
        raise Unsupported("the condition must cover the first axis of a C-ordered array")
    return a[emit.cast(condition, BOOL)]
