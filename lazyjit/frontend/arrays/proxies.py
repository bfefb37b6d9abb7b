"""The lazy values. `protocols/methods.py` gives them the rest of NumPy's interface."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import ref

import numpy as np

from lazyjit.frontend.arrays.layouts import Layout
from lazyjit.frontend.arrays.storage import Storage
from lazyjit.frontend.arrays.symbolic import Symbolic
from lazyjit.ir.nodes import Shape
from lazyjit.ir.scalar import DType


class Lazy:
    """A proxy for a NumPy value that may not be computed yet: a layout on a storage."""

    # A selection changes its class in place, so every class needs its slots.
    __slots__ = "__weakref__ _layout _links _mask _origin _real _storage _whole".split()

    _whole: Lazy
    _mask: Lazy
    _links: SelectionLinks

    def __init__(self, storage: Storage, layout: Layout, origin: Origin | None = None) -> None:
        self._storage = storage
        self._layout = layout
        self._origin = origin  # None unless it is a view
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

    if TYPE_CHECKING:  # what rules use of the methods that `protocols` installs
        real: Lazy
        imag: Lazy
        T: Lazy

        def __getattr__(self, method: str) -> Callable[..., Lazy]: ...
        def __array__(self) -> np.ndarray: ...
        def __hash__(self) -> int: ...
        def __int__(self) -> int: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Lazy]: ...
        def __setitem__(self, key: object, value: object) -> None: ...
        def __eq__(self, other: object) -> Lazy: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Lazy: ...  # type: ignore[override]
        def __neg__(self) -> Lazy: ...
        def __getitem__(self, other: object) -> Lazy: ...

        __abs__ = __invert__ = __neg__
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __getitem__
        __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __rshift__ = __getitem__
        __and__ = __rand__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__


# What a NumPy function returns for lazy operands. NumPy's stubs say `ndarray`, which `Any` admits.
LazyResult: TypeAlias = Lazy | Any
LazyOrNumber: TypeAlias = Lazy | Symbolic | complex | np.generic
Viewer: TypeAlias = Callable[[Any], Any]  # takes a real array, and gives a view of it
# How to make a view real: what it views (another view's origin, or a whole array), and how.
Origin: TypeAlias = tuple["Origin | Lazy", Viewer]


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
class SelectionLinks:
    """The other selections that become ordinary arrays when this one does."""

    parent: Selection | None = None  # what it is a view of
    viewer: Viewer | None = None  # the function that gives that view
    axis: int | None = None  # which of a mask's coordinates it is
    followers: list[ref[Selection]] = field(default_factory=list)  # its views, or all coordinates
    length: int | None = None


class Selection(LazyArray):
    """A masked read, `whole[mask]`, whose length is unknown.

    It has no storage and no layout: asking for either makes it an ordinary array.
    """

    __slots__ = ()

    def __init__(self, whole: Lazy, mask: Lazy) -> None:
        self._whole, self._mask, self._links = whole, mask, SelectionLinks()
        self._real = None

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return self._whole.ndim - self._mask.ndim + 1


LAZY_TYPES = frozenset({LazyArray, LazyScalar, Selection})


def recorded_shape(value: Lazy) -> Shape:
    """The shape that kernels work on. Unlike `shape`, it leaves a selection as it is."""
    return value._whole.shape if type(value) is Selection else value.shape


def is_exposed(value: Lazy) -> bool:
    """Whether code outside the recorder can reach the value's memory."""
    return value._storage.exposed


def memory_of(value: Lazy) -> Any:
    """The host or device array that holds the whole storage under a value, or None so far."""
    return value._storage.base
