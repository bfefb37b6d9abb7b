"""The types of a compiled loop's values, and how Python objects become machine parts and back."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from lazyjit.ir.casts import DTYPES
from lazyjit.ir.formula import part_types
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType
from lazyjit.loops.heap import Heap, Route, address_of, view_of
from lazyjit.loops.spelling import MISSING
from lazyjit.structs import struct

LONGEST_TUPLE = 32
RANGE_LIMIT = 2**61  # below this, no sum of a range's ends and its step can overflow
ALIGNED, WRITEABLE, WARNS_ON_WRITE = 0x100, 0x400, 1 << 31
_SAMPLED_ITEMS = 8  # at each end of a list


@struct()
class ValueKind:
    """A type. `pack` gives the parts of an object, or None if the object is of another type."""

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return ()

    @property
    def members(self) -> tuple[ValueKind, ...]:
        return ()

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        return None

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        raise NotImplementedError

    def __str__(self) -> str:
        return "such an object"


Kinds = tuple[ValueKind, ...]


def within(kind: ValueKind) -> Iterator[ValueKind]:
    yield kind
    for member in kind.members:
        yield from within(member)


@struct()
class Untouched(ValueKind):
    """Machine code has not assigned the variable, and does not know what it holds."""


@struct()
class ConstantKind(ValueKind):
    """None, `...`, a literal that is no number, or `MISSING` for a variable with no value."""

    value: Any
    type: type

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        return () if value is self.value else None

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        return self.value

    def __str__(self) -> str:
        return self.type.__name__


@struct()
class NumberKind(ValueKind):
    """One of Python's numbers, or a NumPy scalar. Python's ints are those that fit an int64."""

    type: type
    dtype: DType

    @property
    def is_python(self) -> bool:
        return not issubclass(self.type, np.generic)

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return part_types(self.dtype)

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        kind: Any = type(value)
        if kind is not self.type or (kind is int and not -(2**63) <= value < 2**63):
            return None
        if kind is np.float16:
            return (value.view(np.uint16),)
        return (value.real, value.imag) if self.dtype.kind == "c" else (value,)

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        if self.type is np.float16:
            return np.uint16(next(parts)).view(np.float16)
        return self.type(next(parts) if len(self.parts) == 1 else complex(next(parts), next(parts)))

    def __str__(self) -> str:
        return self.type.__name__ if self.is_python else f"np.{self.dtype.name}"


UNTOUCHED = Untouched()
UNBOUND, NONE, ELLIPSIS = (ConstantKind(value, type(value)) for value in (MISSING, None, ...))
FLAG, INT, FLOAT, COMPLEX = (
    NumberKind(kind, np.dtype(code))
    for kind, code in ((bool, "?"), (int, "i8"), (float, "f8"), (complex, "c16"))
)
NUMBERS = {kind.type: kind for kind in (FLAG, INT, FLOAT, COMPLEX)}
NUMBERS |= {dtype.type: NumberKind(dtype.type, dtype) for dtype in DTYPES}


@struct()
class ArrayKind(ValueKind):
    """Its parts are its owner, its address, its shape and its strides in bytes.

    A view has the complement of its array's owner.
    """

    dtype: DType
    ndim: int
    is_dense: bool  # along its last axis
    is_writeable: bool

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return (WORD,) * (2 + 2 * self.ndim)

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        if type(value) is not np.ndarray or value.ndim != self.ndim:
            return None
        flags, strides, dtype = value.flags.num, value.strides, value.dtype
        is_alike = (
            (dtype is self.dtype or _is_plain(dtype, self.dtype))
            and flags & (ALIGNED | WARNS_ON_WRITE) == ALIGNED
            and bool(flags & WRITEABLE) == self.is_writeable
            and (strides[-1] == dtype.itemsize or not self.is_dense)
        )
        return (heap.add(value), address_of(value), *value.shape, *strides) if is_alike else None

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        owner, address, *rest = words = tuple(islice(parts, len(self.parts)))
        root, moved = heap.array(max(owner, ~owner), self.dtype)
        if owner >= 0:
            return root
        if words not in heap.made:
            shape, strides = tuple(rest[: self.ndim]), tuple(rest[self.ndim :])
            heap.made[words] = view_of(root, address + moved, shape, strides)
        return heap.made[words]

    def __str__(self) -> str:
        return f"an array of {self.dtype.name}"


def _is_plain(dtype: DType, usual: DType) -> bool:
    return dtype.type is usual.type and dtype.isnative and dtype.metadata is None


def _fields(value: Any) -> Sequence[Any] | None:
    kind = type(value)
    if kind is tuple:
        return value if len(value) <= LONGEST_TUPLE else None
    if kind is slice:
        return value.start, value.stop, value.step
    if kind is not range:
        return None
    start, stop, step = value.start, value.stop, value.step
    if abs(start) | abs(stop) | abs(step) >= RANGE_LIMIT:
        return None
    return (start, stop) if step == 1 else (start, stop, step)


@struct()
class Record(ValueKind):
    """A tuple, a slice, or a range, which has no third item if its step is 1."""

    type: type
    items: tuple[ValueKind, ...]

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return tuple(part for item in self.items for part in item.parts)

    @property
    def members(self) -> tuple[ValueKind, ...]:
        return self.items

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        fields = _fields(value) if type(value) is self.type else None
        if fields is not None and self.type is range:
            return (*fields, 1)[: len(self.items)] if len(fields) <= len(self.items) else None
        if fields is None or len(fields) != len(self.items):
            return None
        parts: list[Any] = []
        for item, field in zip(self.items, fields, strict=True):
            if (packed := item.pack(field, heap)) is None:
                return None
            parts += packed
        return parts

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        fields = [item.unpack(parts, heap) for item in self.items]
        return tuple(fields) if self.type is tuple else self.type(*fields)

    def __str__(self) -> str:
        return f"a {self.type.__name__}"


@struct()
class Method(ValueKind):
    """A bound method of an array, a number, a list or another of Python's containers."""

    owner: ValueKind
    name: str

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return self.owner.parts

    @property
    def members(self) -> tuple[ValueKind, ...]:
        return (self.owner,)

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        return getattr(self.owner.unpack(parts, heap), self.name)


@struct()
class List(ValueKind):
    """A list, whose one part is its address. Machine code works on the object itself."""

    items: tuple[ValueKind, ...]  # what it is expected to hold; each read tests that

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return (WORD,)

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        if type(value) is not list:
            return None
        first = _item_kind(value[0], 1) if value and self.items else None
        if first and first not in self.items and not isinstance(first, List):
            return None
        heap.add(value)
        return (id(value),)

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        return ctypes.cast(next(parts), ctypes.py_object).value  # which the heap has kept alive

    def __str__(self) -> str:
        return "a list"


@struct()
class Fixed(ValueKind):
    """Any other object that stays where it is while machine code runs."""

    route: Route
    type: type

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        known = heap.found[self.route]
        is_method = callable(known) and hasattr(self.type, "__self__") and type(value) is self.type
        return () if value is known or (is_method and value == known) else None

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        return heap.found[self.route]

    def __str__(self) -> str:
        return f"a {self.type.__name__}"


@struct()
class Opaque(ValueKind):
    """An object that machine code does not look into. Its one part is its owner."""

    type: type

    @cached_property
    def parts(self) -> tuple[DType, ...]:
        return (WORD,)

    def pack(self, value: Any, heap: Heap) -> Sequence[Any] | None:
        is_alike = type(value) is self.type and kind_of(value) == self
        return (heap.add(value),) if is_alike else None

    def unpack(self, parts: Iterator[Any], heap: Heap) -> Any:
        return heap.objects[next(parts)]

    def __str__(self) -> str:
        return "an int of over 64 bits" if self.type is int else f"a {self.type.__name__}"


TEXT = Opaque(str)


def can_be_item(kind: ValueKind) -> bool:
    """Whether machine code can take such a value out of a list."""
    if isinstance(kind, Record):
        return kind.type is tuple and all(map(can_be_item, kind.items))
    return isinstance(kind, NumberKind | List | ArrayKind) or kind in (NONE, TEXT)


def _item_kind(value: Any, depth: int) -> ValueKind | None:
    kind = kind_of(value, depth)
    return kind if can_be_item(kind) else None


def distinct(kinds: Iterable[ValueKind]) -> Kinds:
    """Each type once, with one for all lists, since no test of an object tells those apart."""
    found = dict.fromkeys(kinds)
    lists = [kind for kind in found if isinstance(kind, List)]
    merged = [List(distinct(item for kind in lists for item in kind.items))] if lists else []
    return (*(kind for kind in found if kind not in lists), *merged)


def _list_kind(value: list[Any], depth: int) -> List:
    samples = value[:_SAMPLED_ITEMS] + value[-_SAMPLED_ITEMS:]
    return List(distinct(filter(None, (_item_kind(item, depth - 1) for item in samples))))


def kind_of(value: Any, depth: int = 3) -> ValueKind:
    kind = type(value)
    if kind in NUMBERS and (kind is not int or -(2**63) <= value < 2**63):
        return NUMBERS[kind]
    if value is None or value is ... or value is MISSING:
        return ConstantKind(value, kind)
    if kind is np.ndarray and value.ndim and value.dtype.type in NUMBERS:
        # A column is likely to be broadcast, which code for dense rows does not do.
        is_dense = value.strides[-1] == value.itemsize and value.shape[1:][-1:] != (1,)
        array = ArrayKind(
            NUMBERS[value.dtype.type].dtype,
            value.ndim,
            is_dense,
            bool(value.flags.num & WRITEABLE),
        )
        return array if array.pack(value, Heap()) else Opaque(kind)
    if depth and (fields := _fields(value)) is not None:
        return Record(kind, tuple(kind_of(field, depth - 1) for field in fields))
    return _list_kind(value, depth) if depth and kind is list else Opaque(kind)
