"""What a backend with memory of its own offers, so that arrays can stay there between graphs.

An array in that memory is *resident* if it stands for a NumPy array that the host has not needed
yet, and *borrowed* if it belongs to one of the caller's own device arrays.
"""

from __future__ import annotations

from typing import Any, Protocol, Self

import numpy as np

from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.structs import TupleStruct


class ArrayFlags(TupleStruct):
    """As an `ndarray`'s."""

    aligned: bool
    behaved: bool  # aligned and writeable


class BorrowedArray(Protocol):
    """The memory of `base`. Like a resident array, it also has `size`, `bounds` and `transpose`."""

    base: Any
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    flags: ArrayFlags
    library: str  # whose type of array the caller uses

    def view(self, offset: int, shape: Shape, strides: tuple[int, ...], dtype: DType) -> Self: ...


class DeviceMemory(Protocol):
    def borrow(self, exporter: Any) -> BorrowedArray: ...

    def try_borrow(self, value: object) -> BorrowedArray | None:
        """None unless it is a device array that kernels can use. Other objects run no code."""

    def is_borrowed(self, value: object) -> bool: ...

    def is_resident(self, value: object) -> bool: ...

    def mirror(self, host: np.ndarray) -> object:
        """A program's input that keeps its device copy for as long as only programs write it."""

    def upload_ahead(self, host: np.ndarray) -> object:
        """A resident copy, made while kernels run, if the dtype has a device form."""

    def to_host(self, value: Any) -> Any:
        """A device array's values in a new NumPy array. Anything else is returned as it is."""

    def from_host(self, host: np.ndarray, library: str) -> Any:
        """A copy in a device array of that library, if the dtype has a device form."""

    def export(self, array: Any, library: str) -> Any:
        """A resident or borrowed array's very memory, as an array of that library."""


def changes(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """Which numbers have other bits: one mask, or one for each part of complex numbers."""
    return [np.asarray(old != new) for old, new in zip(bits(before), bits(after), strict=True)]


def bits(array: np.ndarray) -> list[np.ndarray]:
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return [part.view(f"u{part.itemsize}") for part in parts]
