"""The lazy values. `methods` gives them the rest of NumPy's interface."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType


class Lazy:
    """A view of a storage, which passes for the NumPy value that it will become."""

    __slots__ = ("__weakref__", "_kin", "_layout", "_origin", "_real", "_storage")
    _kin: Kin  # only a selection has one

    def __init__(self, storage: Storage, layout: Layout, origin: Any = None) -> None:
        self._storage = storage
        self._layout = layout
        # A view's origin is (what it views, function): another origin, or else the whole array.
        self._origin = origin
        self._real: Any = None

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def strides(self) -> tuple[int, ...]:
        return self._layout.strides

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class LazyArray(Lazy):
    """An `ndarray` whose values are computed when they are needed."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray


class LazyScalar(Lazy):
    """A NumPy scalar whose value is computed when it is needed."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._layout.dtype.type


@dataclass(slots=True)
class Kin:
    """How a selection is tied to those that become ordinary arrays when it does."""

    parent: Selection | None = None  # what it is a view of
    make: Any = None  # the function that gives that view
    axis: int | None = None  # which of a mask's coordinates it is
    followers: list[ref[Selection]] = field(default_factory=list)  # its views, or all coordinates
    length: int | None = None


class Selection(LazyArray):
    """`values[mask]`, whose length is unknown. Its origin is that pair.

    It has no storage and no form: asking for either makes it an ordinary array.
    """

    __slots__ = ()

    def __init__(self, values: Lazy, mask: Lazy) -> None:
        self._origin = values, mask
        self._kin = Kin()
        self._real = None
        mask._storage.recorder.ledger.select(self)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._origin[0].dtype
        return dtype

    @property
    def ndim(self) -> int:
        values, mask = self._origin
        return int(values.ndim - mask.ndim + 1)


class Symbolic:
    """A scalar input, whose value may be another when the call is replayed."""

    __slots__ = ()
    value: Any  # a Python or NumPy scalar, whose type stays the same

    def pin(self) -> Any:
        """The value, on which what is recorded now depends."""
        raise NotImplementedError

    def satisfies(self, predicate: Callable[[Any], Any]) -> bool:
        """`predicate(value)`, on which what is recorded now depends."""
        raise NotImplementedError


def pinned(value: Any) -> Any:
    return value.pin() if isinstance(value, Symbolic) else value


def satisfies(value: Any, predicate: Callable[[Any], Any]) -> bool:
    return value.satisfies(predicate) if isinstance(value, Symbolic) else bool(predicate(value))
