"""The memory of a function that is being translated: constant tables, and cells on the stack."""

from __future__ import annotations

import pickle
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lazyjit.ir.scalar import BOOL, Scalar, const, lookup
from lazyjit.linking.arithmetic import dtype_of, unsigned
from lazyjit.linking.expressions import FALSE, chosen, known
from lazyjit.linking.llvm_text import (
    LlvmInstruction,
    LlvmModule,
    LlvmType,
    LlvmValue,
    Unlinkable,
    members,
    size_of,
)

# Each kernel that reads a table holds a copy, and a GPU has this much room for constants.
MOST_TABLE_BYTES = 2**16
_EXCEPTION = "@.const.picklebuf."
_READS_MEMORY = "it uses memory that may change, such as a large or strided global array"


class Reference(NamedTuple):
    """A place in a constant table, or in the stack slot of that number."""

    base: bytes | int
    offset: Scalar

    def moved(self, distance: Scalar | int) -> Reference:
        own, step = known(self.offset), distance if isinstance(distance, int) else known(distance)
        is_known = own is not None and step is not None
        offset = const((own or 0) + (step or 0), np.int64) if is_known else self.offset + distance
        return Reference(self.base, offset)


# A pointer to an exception is its number, which counts from 1. A null pointer is 0.
Content: TypeAlias = Scalar | Reference | list["Content"]
StackCell = tuple[int, int]  # a slot, and an offset


def number(value: Content) -> Scalar:
    if not isinstance(value, Scalar):
        raise Unlinkable("it computes with an address")
    return value


def items(value: Content) -> list[Content]:
    assert isinstance(value, list)
    return value


def zero(kind: LlvmType) -> Content:
    if isinstance(kind, str):
        return const(0, dtype_of(kind))
    return [zero(member) for _, member in members(kind)]


def leaves(value: Content) -> list[Scalar]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value.offset if isinstance(value, Reference) else value]


def rebuilt(model: Content, new: list[Scalar]) -> Content:
    """A value like the model, whose leaves are taken from the front of a list."""
    if isinstance(model, list):
        return [rebuilt(item, new) for item in model]
    return Reference(model.base, new.pop(0)) if isinstance(model, Reference) else new.pop(0)


def bases(value: Content) -> list[bytes | int | None]:
    if isinstance(value, list):
        return [base for item in value for base in bases(item)]
    return [value.base if isinstance(value, Reference) else None]


def require_same_bases(one: Content, other: Content) -> None:
    if bases(one) != bases(other):
        raise Unlinkable("it chooses between arrays")


def selected(condition: Scalar, yes: Content, no: Content) -> Content:
    require_same_bases(yes, no)
    pairs = zip(leaves(yes), leaves(no), strict=True)
    return rebuilt(yes, [chosen(condition, *pair) for pair in pairs])


class Memory:
    def __init__(self, module: LlvmModule) -> None:
        self._module, self._slots = module, count()
        self._raised: list[str] = []
        self.cells: dict[StackCell, Scalar] = {}  # any other holds zero

    def allocate(self) -> Reference:
        return Reference(next(self._slots), const(0, np.int64))

    def address_of(self, name: str) -> Content:
        if (constant := self._module.constant(name)) is None:
            raise Unlinkable(_READS_MEMORY)
        if name.startswith(_EXCEPTION):
            self._raised += [name] * (name not in self._raised)
            return const(self._raised.index(name) + 1, np.int64)
        _require_small(size_of(constant.type))
        return Reference(_contents(constant), const(0, np.int64))

    def exceptions(self) -> tuple[tuple[Any, ...], ...]:
        """Each one's class and arguments, which Numba has pickled in this process or its cache."""
        found = []
        for name in self._raised:
            record = self._module.constant(name)
            assert record is not None and isinstance(record.value, list)
            data = record.value[0].value
            data = data.operands[0].value if isinstance(data, LlvmInstruction) else data
            pickled = self._module.constant(str(data))
            assert pickled is not None
            described = pickle.loads(_contents(pickled))
            if type(described) is not tuple or described[0] is None:
                raise Unlinkable("it raises an exception that is not a constant")
            makers = (getattr(described[0], name) for name in ("__new__", "__init__"))
            if any(isinstance(maker, FunctionType) for maker in makers):
                raise Unlinkable("making its exception runs Python code")
            found.append(described[:2])
        return tuple(found)

    def load(self, place: Content, kind: LlvmType, alignment: int = 1) -> tuple[Content, Scalar]:
        """The value, and whether it lies outside its table."""
        if not isinstance(place, Reference):
            raise Unlinkable(_READS_MEMORY)
        if not isinstance(kind, str):
            loaded = [self.load(place.moved(k), member, alignment) for k, member in members(kind)]
            return [value for value, _ in loaded], loaded[-1][1] if loaded else FALSE
        dtype = dtype_of(kind)
        if isinstance(place.base, int):
            cell = self.cells.get(self._cell(place, dtype.itemsize), const(0, dtype))
            return cell.bitcast(dtype), FALSE
        if len(place.base) < dtype.itemsize or kind == "ptr" or dtype == BOOL:
            raise Unlinkable("it reads a global that is not a table of numbers")
        # A field of a packed record may start anywhere, so then the table's entries overlap.
        step = min(alignment, dtype.itemsize)
        length = (len(place.base) - dtype.itemsize) // step + 1
        _require_small(length * dtype.itemsize)
        table = np.ndarray(length, dtype, place.base, strides=step)
        index = unsigned(place.offset) >> step.bit_length() - 1
        is_inside = index < table.size
        return lookup(table, chosen(is_inside, index, const(0, index.dtype))), ~is_inside

    def store(self, place: Content, kind: LlvmType, value: Content, condition: Scalar) -> None:
        if not isinstance(place, Reference) or not isinstance(place.base, int):
            raise Unlinkable("it writes to memory")
        if not isinstance(kind, str):
            assert isinstance(value, list)
            for (offset, member), item in zip(members(kind), value, strict=True):
                self.store(place.moved(offset), member, item, condition)
            return
        new = number(value)
        cell = self._cell(place, new.dtype.itemsize)
        old = self.cells.get(cell, const(0, new.dtype))
        self.cells[cell] = chosen(condition, new.bitcast(old.dtype), old)

    def clear(self, place: Content, length: int, condition: Scalar) -> None:
        if not isinstance(place, Reference) or not isinstance(place.base, int):
            raise Unlinkable("it writes to memory")
        slot, start = place.base, _fixed(place)
        for cell, old in self.cells.items():
            if cell[0] == slot and start - old.dtype.itemsize < cell[1] < start + length:
                if cell[1] < start or cell[1] + old.dtype.itemsize > start + length:
                    raise Unlinkable("it reinterprets memory")
                self.cells[cell] = chosen(condition, const(0, old.dtype), old)

    def _cell(self, place: Reference, size: int) -> StackCell:
        assert isinstance(place.base, int)
        start = _fixed(place)
        for (slot, offset), old in self.cells.items():
            overlaps = slot == place.base and start - old.dtype.itemsize < offset < start + size
            if overlaps and (offset, old.dtype.itemsize) != (start, size):
                raise Unlinkable("it reinterprets memory")
        return place.base, start


def _require_small(size: int) -> None:
    if size > MOST_TABLE_BYTES:
        raise Unlinkable(f"it reads a global array that needs more than {MOST_TABLE_BYTES} bytes")


def _fixed(place: Reference) -> int:
    if (offset := known(place.offset)) is None:
        raise Unlinkable("it indexes a local array")
    return int(offset)


def _contents(constant: LlvmValue) -> bytes:
    kind, value = constant
    if isinstance(value, bytes):
        return value
    if isinstance(kind, str) and kind != "ptr" and isinstance(value, int | float):
        return np.array(value).astype(dtype_of(kind)).tobytes()
    contents = bytearray(size_of(kind))
    if isinstance(value, list) and not isinstance(kind, str):
        for (offset, member), item in zip(members(kind), value, strict=True):
            contents[offset : offset + size_of(member)] = _contents(item)
    elif value != 0:
        raise Unlinkable("it reads a global that is not a table of numbers")
    return bytes(contents)
