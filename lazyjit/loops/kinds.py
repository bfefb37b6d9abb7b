"""The types of a compiled loop's values, and how Python objects become machine parts and back."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir.casts import DTYPES
from lazyjit.ir.formula import part_types
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import DType, Scalar, const
from lazyjit.loops.flow import Refused
from lazyjit.loops.spelling import MISSING

LONGEST_TUPLE = 32
RANGE_LIMIT = 2**62  # below this, stepping through a range cannot overflow
# A room holds one of the loop's own arrays, after its number of axes and its shape. Their size is
# no multiple of a page, lest all of them compete for the same lines of the cache.
ROOM_HEADER, ROOM_BYTES = 64, (1 << 16) + 320
FIRST_ROOM = 1 << 32  # as an array's owner
_DATA_OFFSET = object.__basicsize__  # of an array's address, in NumPy's ABI
_ALIGNED, _WRITEABLE, _WARNS_ON_WRITE = 0x100, 0x400, 1 << 31
_SAMPLED_ITEMS = 8  # at each end of a list


class Route(NamedTuple):
    """The way to a value that the loop finds outside its own variables."""

    holder: Route | None
    how: str  # variable, global, cell or attribute
    key: Any


class Heap:
    """The objects that machine code refers to by number, during one run."""

    def __init__(self, rooms: np.ndarray | None = None) -> None:
        self.objects: list[Any] = []
        self.rooms = rooms
        self.found: dict[Route, Any] = {}
        self.made: dict[tuple[Any, ...], Any] = {}  # so that two names for one view stay so

    def add(self, value: Any) -> int:
        self.objects.append(value)
        return len(self.objects) - 1

    def array(self, owner: int, dtype: DType) -> tuple[np.ndarray, int]:
        """An owner's array, and how far that is from where machine code had its elements."""
        if owner < FIRST_ROOM:
            return self.objects[owner], 0
        assert self.rooms is not None
        room = self.rooms[(owner - FIRST_ROOM) * ROOM_BYTES :]
        ndim, *shape = room[:ROOM_HEADER].view(WORD).tolist()
        inside = np.ndarray(shape[:ndim], dtype, room, ROOM_HEADER)
        array = self.made.setdefault((owner,), inside.copy())
        return array, address_of(array) - address_of(inside)


@dataclass(frozen=True)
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


def within(kind: ValueKind) -> Iterator[ValueKind]:
    yield kind
    for member in kind.members:
        yield from within(member)


@dataclass(frozen=True)
class Untouched(ValueKind):
    """Machine code has not assigned the variable, and does not know what it holds."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
        return (value,) if len(self.parts) == 1 else (value.real, value.imag)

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


def address_of(array: np.ndarray) -> int:
    return ctypes.c_int64.from_address(id(array) + _DATA_OFFSET).value


def _view(root: np.ndarray, address: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The view that indexing would have given, down to its `base` if that is contiguous."""
    base = root
    while type(base.base) is np.ndarray and not base.flags.owndata:
        base = base.base
    offset = address - address_of(base)
    with suppress(ValueError, TypeError, BufferError):
        view = np.ndarray(shape, root.dtype, base, offset, strides)
        view.flags.writeable = root.flags.writeable
        return view
    layout = {"data": (address, not root.flags.writeable), "shape": shape, "strides": strides}
    return np.asarray(
        SimpleNamespace(__array_interface__=root.__array_interface__ | layout, of=root)
    )


@dataclass(frozen=True)
class ArrayKind(ValueKind):
    """Its parts are its owner, its address, its shape and its strides in bytes.

    The owner is the array's number in the heap, or for a view, the complement of its array's.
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
            and flags & (_ALIGNED | _WARNS_ON_WRITE) == _ALIGNED
            and bool(flags & _WRITEABLE) == self.is_writeable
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
            heap.made[words] = _view(root, address + moved, shape, strides)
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
    if kind is range and max(map(abs, ends := (value.start, value.stop, value.step))) < RANGE_LIMIT:
        return ends[:2] if value.step == 1 else ends
    return None


@dataclass(frozen=True)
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
        if fields is not None and self.type is range and len(self.items) == 3:
            fields = value.start, value.stop, value.step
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


@dataclass(frozen=True)
class Method(ValueKind):
    """A bound method of an array, a number or a list."""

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


@dataclass(frozen=True)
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
        address = next(parts)
        return next(value for value in heap.objects if id(value) == address)

    def __str__(self) -> str:
        return "a list"


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Opaque(ValueKind):
    """An object that machine code can only pass along, by its number in the heap."""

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


def can_be_item(kind: ValueKind) -> bool:
    """Whether machine code can take such a value out of a list."""
    if isinstance(kind, Record):
        return kind.type is tuple and all(map(can_be_item, kind.items))
    return isinstance(kind, NumberKind | List)


def _item_kind(value: Any, depth: int) -> ValueKind | None:
    kind = kind_of(value, depth)
    return kind if can_be_item(kind) else None


def _list_kind(value: list[Any], depth: int) -> List:
    samples = value[:_SAMPLED_ITEMS] + value[-_SAMPLED_ITEMS:]
    kinds = dict.fromkeys(filter(None, (_item_kind(item, depth - 1) for item in samples)))
    inner = [kind for kind in kinds if isinstance(kind, List)]
    merged = [List(tuple(dict.fromkeys(item for kind in inner for item in kind.items)))]
    return List((*(kind for kind in kinds if kind not in inner), *merged[: len(inner)]))


def kind_of(value: Any, depth: int = 3) -> ValueKind:
    kind = type(value)
    if kind in NUMBERS and (kind is not int or -(2**63) <= value < 2**63):
        return NUMBERS[kind]
    if value is None or value is ... or value is MISSING:
        return ConstantKind(value, kind)
    if kind is np.ndarray and value.ndim and value.dtype.type in NUMBERS:
        is_dense = value.strides[-1] == value.itemsize
        array = ArrayKind(
            NUMBERS[value.dtype.type].dtype,
            value.ndim,
            is_dense,
            bool(value.flags.num & _WRITEABLE),
        )
        return array if array.pack(value, Heap()) else Opaque(kind)
    if depth and (fields := _fields(value)) is not None:
        return Record(kind, tuple(kind_of(field, depth - 1) for field in fields))
    return _list_kind(value, depth) if depth and kind is list else Opaque(kind)


class TypedValue(NamedTuple):
    """What a term holds, while a step is translated."""

    kind: ValueKind
    parts: tuple[Scalar, ...] = ()
    known: Any = MISSING  # the value of a literal

    @property
    def scalar(self) -> Scalar:
        (part,) = self.parts
        return part


def literal(value: Any) -> TypedValue:
    kind = kind_of(value)
    if isinstance(kind, NumberKind):
        parts = kind.pack(value, Heap()) or ()
        return TypedValue(kind, tuple(map(const, parts, kind.parts)), value)
    return TypedValue(ConstantKind(value, type(value)), (), value)


def record(kind: type, items: Sequence[TypedValue]) -> TypedValue:
    made = Record(kind, tuple(item.kind for item in items))
    if sum(1 for _ in within(made)) > 4 * LONGEST_TUPLE:
        raise Refused("it nests tuples without end")
    return TypedValue(made, tuple(part for item in items for part in item.parts))


def split(kinds: Sequence[ValueKind], parts: Sequence[Scalar]) -> list[TypedValue]:
    remaining = iter(parts)
    return [TypedValue(kind, tuple(islice(remaining, len(kind.parts)))) for kind in kinds]


def items_of(value: TypedValue) -> list[TypedValue]:
    return split(value.kind.members, value.parts)


def is_a(value: TypedValue, kind: type) -> bool:
    return isinstance(value.kind, Record) and value.kind.type is kind


StepRule = Callable[..., TypedValue]
