"""See a plan's windows as NumPy arrays, for its library calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.ir.plan import Window


def view(window: Window, owner: Any, start: int, is_input: bool) -> Any:
    """The window, whose slot begins `start` bytes from the first element of the `owner`."""
    shape, strides, dtype = window.shape, window.strides, window.dtype
    offset = start + window.offset
    if not offset and (owner.shape, owner.strides, owner.dtype) == (shape, strides, dtype):
        return owner
    if not owner.flags.forc:
        return np.asarray(_Borrowed(owner, offset, window))
    # Given the array itself, NumPy asks to write, which warns after `broadcast_arrays`.
    return np.ndarray(shape, dtype, owner.data if is_input else owner, offset, strides)


class _Borrowed:
    """A window on the memory of an array that has gaps, which therefore offers no buffer."""

    def __init__(self, owner: Any, offset: int, window: Window) -> None:
        self.owner = owner
        address, read_only = owner.__array_interface__["data"]
        self.__array_interface__ = {
            "version": 3,
            "data": (address + offset, read_only),
            "shape": window.shape,
            "strides": window.strides,
            "typestr": window.dtype.str,
        }
