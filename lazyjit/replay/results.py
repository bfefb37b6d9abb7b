"""Describe what a call in NumPy gave, so that a replay can check that it gives the like."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.ndarrays import WRITEABLE, is_supported
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType
from lazyjit.replay import support
from lazyjit.structs import TupleStruct

_MOST_ITEMS = 64
_BY_VALUE = (bool, int, str, type(None))


class Undescribable(Exception):
    """A result holds something other than arrays, numbers and plain sequences."""


class _Array(TupleStruct):
    dtype: DType
    char: str  # C's long and long long are equal dtypes
    shape: Shape
    strides: tuple[int, ...]
    access: int

    def blank(self) -> np.ndarray:
        """An array of this layout, whose memory is never touched."""
        steps = [max(n - 1, 0) * step for n, step in zip(self.shape, self.strides, strict=True)]
        memory = np.zeros(sum(map(abs, steps)) + self.dtype.itemsize, np.uint8)
        start = -sum(step for step in steps if step < 0)
        array = np.ndarray(self.shape, self.dtype, memory, start, self.strides)
        array.flags.writeable = bool(self.access & WRITEABLE)
        return array


def layout_of(array: np.ndarray) -> _Array:
    dtype = array.dtype
    return _Array(dtype, dtype.char, array.shape, array.strides, array.flags.num & support.ACCESS)


def _is_sequence(kind: type) -> bool:
    return kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _outline(value: Any, given: Sequence[Any], found: list[np.ndarray]) -> tuple[type | None, Any]:
    """The value's type and what else a trace could see of it. Its new arrays go into `found`."""
    kind = type(value)
    if kind is np.ndarray:
        for position, operand in enumerate(given):
            if operand is value:
                return None, position
    if (kind is np.ndarray or issubclass(kind, np.generic)) and is_supported(value.dtype):
        found.append(array := np.asarray(value))
        return kind, layout_of(array)
    if kind in _BY_VALUE:
        return kind, value
    if _is_sequence(kind) and len(value) <= _MOST_ITEMS:
        return kind, tuple([_outline(item, given, found) for item in value])
    raise Undescribable(f"it gives a {kind.__name__}")


def _built(
    outline: tuple[Any, Any],
    supply: Iterator[np.ndarray],
    given: Sequence[np.ndarray],
    scalar: Callable[[np.ndarray], Any],
) -> Any:
    kind, detail = outline
    if kind is None:
        return given[detail]
    if type(detail) is _Array:
        return next(supply) if kind is np.ndarray else scalar(next(supply))
    if kind in _BY_VALUE:
        return detail
    return getattr(kind, "_make", kind)([_built(item, supply, given, scalar) for item in detail])


def _shared(found: Sequence[np.ndarray], given: Sequence[np.ndarray]) -> Any:
    if all(array.base is None for array in found) and support.are_distinct(*found):
        return ()
    return support.overlaps(range(len(found)), *found, *given)


class ResultForm:
    """The nesting and layouts of a result, and how it shares memory with the call's arrays."""

    def __init__(self, result: Any, given: Sequence[np.ndarray]) -> None:
        self.arrays: list[np.ndarray] = []  # a NumPy scalar counts as one with no axes
        self._outline = _outline(result, given, self.arrays)
        self._layouts = list(map(layout_of, self.arrays))
        self.shared: tuple[tuple[int, int, int], ...] = _shared(self.arrays, given)

    def take_arrays(self) -> list[np.ndarray]:
        arrays, self.arrays = self.arrays, []
        return arrays

    def checked(self, result: Any, *given: np.ndarray) -> list[np.ndarray]:
        """The new arrays of another result. It raises unless that one has this form."""
        found: list[np.ndarray] = []
        if _outline(result, given, found) != self._outline or _shared(found, given) != self.shared:
            raise ValueError("the result has another form")
        return found

    def filled(self, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """The arrays, with a blank for each that is missing."""
        pairs = zip(arrays, self._layouts, strict=True)
        return [layout.blank() if array is None else array for array, layout in pairs]

    def built(
        self,
        arrays: Sequence[np.ndarray],
        given: Sequence[np.ndarray],
        scalar: Callable[[np.ndarray], Any],
    ) -> Any:
        """A result of this form. `scalar` makes each NumPy scalar from its array."""
        return _built(self._outline, iter(arrays), given, scalar)
