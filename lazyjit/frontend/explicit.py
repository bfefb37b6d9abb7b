"""Explicit lazy mode, for code that is not under the decorator."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lazyjit.frontend import boundary, forms
from lazyjit.frontend.proxies import Lazy
from lazyjit.frontend.recording import current
from lazyjit.ir import builder
from lazyjit.ir.nodes import Node


def lazy(array: ArrayLike) -> NDArray[Any]:
    """An array that records NumPy's operations, and computes them when a value is needed.

    It shares `array`'s memory: its writes arrive there at the next sync, and until then
    `array` must not be written under its own name. `np.asarray` gives a real array back.
    An array that cannot be compiled, such as one of strings, is returned as it is.
    """
    array = boundary.adopt(array)  # it may be a device array
    if not isinstance(array, np.ndarray):
        converted = np.asarray(array)
        if converted.dtype == object:
            raise TypeError(f"lazy() takes an array of numbers, not {type(array).__name__}")
        array = converted
    proxy: NDArray[Any] = boundary.adopt(array)
    return proxy


def sync(*arrays: ArrayLike) -> None:
    """Compute these lazy arrays and all pending writes. With none, compute every live one."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"sync() takes arrays, not {type(array).__name__}")
    wanted = [array._storage for array in arrays if isinstance(array, Lazy)]
    for recorder in {current.recorder, *(storage.recorder for storage in wanted)}:
        own = [s for s in wanted if s.recorder is recorder] if arrays else recorder.live()
        recorder.sync(own, "lazyjit.sync() was called", flush=True)


def pending_node(value: Any) -> Node:
    """The node that would compute a value. Nothing is computed."""
    if isinstance(value, Lazy):
        read = forms.reader(value._form, value.shape, forms.c_order(value.ndim))
        return read(value._storage.node) if read else value._storage.node
    if isinstance(value, np.ndarray):
        return builder.data(value)
    raise TypeError(f"expected an array, not {type(value).__name__}")
