"""Explicit lazy mode, for code that is not under the decorator."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lazyjit.frontend.arrays import layouts
from lazyjit.frontend.arrays.proxies import Lazy
from lazyjit.frontend.building import emit
from lazyjit.frontend.pending import boundary
from lazyjit.frontend.pending.loans import ExplicitRecorder
from lazyjit.frontend.pending.recording import current, recorder_of
from lazyjit.ir import builder
from lazyjit.ir.nodes import Node


def lazy(array: ArrayLike) -> NDArray[Any]:
    """An array that records NumPy's operations, and computes them when a value is needed.

    It has the contents that `array` has now, and a write to it reaches `array` at once.
    `np.asarray` gives a real array back, which shares `array`'s memory.
    An array that cannot be compiled, such as one of strings, is returned as it is.
    """
    if current.recorder is current.outermost and not isinstance(current.recorder, ExplicitRecorder):
        current.recorder = current.outermost = ExplicitRecorder()
    if not isinstance(array, np.ndarray):
        array = boundary.adopt(array)  # it may be a device array
    if not isinstance(array, np.ndarray):
        converted = np.asarray(array)
        if converted.dtype == object:
            raise TypeError(f"lazy() takes an array of numbers, not {type(array).__name__}")
        array = converted
    if isinstance(array, Lazy) or not isinstance(current.recorder, ExplicitRecorder):
        proxy: Any = boundary.adopt(array)
    else:  # through a view, so that each call has a snapshot of its own
        current.recorder.bindings.borrowing = view = array.view()
        proxy, current.recorder.bindings.borrowing = boundary.adopt(view), None
        if not isinstance(proxy, Lazy):
            return array
        emit.contents(proxy)
    return cast("NDArray[Any]", proxy)


def sync(*arrays: ArrayLike) -> None:
    """Compute these lazy arrays and all pending writes. With none, compute every live one."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"sync() takes arrays, not {type(array).__name__}")
    wanted = [array._storage for array in arrays if isinstance(array, Lazy)]
    for recorder in {current.recorder, *(recorder_of(storage) for storage in wanted)}:
        own = [s for s in wanted if s.owner is recorder] if arrays else recorder.live()
        recorder.sync([s for s in own if not s.loan], "lazyjit.sync() was called", flush=True)
        if isinstance(recorder, ExplicitRecorder):
            recorder.follow_originals()


def pending_node(value: Lazy) -> Node:
    """The node that would compute a value. Nothing is computed."""
    if isinstance(value, Lazy):
        return layouts.read(value._layout, value._storage.node)
    if isinstance(value, np.ndarray):
        return builder.data(value)
    raise TypeError(f"expected an array, not {type(value).__name__}")
