"""Read and change Python's own lists of numbers, tuples and lists, through CPython's C API."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Sequence

import numpy as np

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, where
from lazyjit.loops import indexing, rows
from lazyjit.loops.context import Context
from lazyjit.loops.conversions import as_index
from lazyjit.loops.emitter import Word, word
from lazyjit.loops.flow import Refused
from lazyjit.loops.foreign import array_maker, c_function, python_function
from lazyjit.loops.kinds import (
    COMPLEX,
    FIRST_ROOM,
    FLAG,
    FLOAT,
    INT,
    NONE,
    List,
    NumberKind,
    Record,
    StepRule,
    TypedValue,
    ValueKind,
    can_be_item,
    items_of,
    literal,
    record,
    within,
)
from lazyjit.loops.numpy_numbers import read_element, write_element

_HEADER = object.__basicsize__  # a number's value comes next, as does a list's or tuple's length
_TYPE, _LIST_ITEMS, _TUPLE_ITEMS = _HEADER - 8, _HEADER + 8, tuple.__basicsize__
_NEW_LIST_COST = 256  # in steps; it bounds the dead lists that wait for the next pause
_C_INT: DType = np.dtype(np.int32)
_IS_KNOWN = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")


def _api(context: Context, dtype: DType, name: str, *arguments: Word) -> Scalar:
    return context.call(dtype, python_function(name), *arguments)


def _use_objects(context: Context) -> None:
    if not _IS_KNOWN:
        raise Refused("it uses a list, and this Python has no interpreter lock")
    context.hold_lock()


def length(context: Context, value: TypedValue) -> Scalar:
    _use_objects(context)
    return context.code.read(WORD, value.scalar, _HEADER)


def _unboxed(context: Context, kind: ValueKind, address: Scalar, otherwise: int) -> TypedValue:
    """The object as a value of that type. If it is none, it goes to the label."""
    code, expected = context.code, getattr(kind, "type", list)
    code.fork(code.read(WORD, address, _TYPE) != context.constant(id(expected)), otherwise)
    if isinstance(kind, Record):
        code.fork(code.read(WORD, address, _HEADER) != len(kind.items), otherwise)
        fields = (code.read(WORD, address, _TUPLE_ITEMS + 8 * k) for k in range(len(kind.items)))
        pairs = zip(kind.items, fields, strict=True)
        return record(tuple, [_unboxed(context, item, at, otherwise) for item, at in pairs])
    if not isinstance(kind, NumberKind):
        return TypedValue(kind, (address,))
    if kind is FLAG:
        return TypedValue(kind, (address == context.constant(id(True)),))
    if kind is not INT:
        return TypedValue(kind, read_element(context, kind.dtype, address, _HEADER))
    overflow = context.space(8)
    number = _api(context, WORD, "PyLong_AsLongLongAndOverflow", address, overflow)
    code.fork(code.read(_C_INT, overflow) != 0, otherwise, rare=True)
    return TypedValue(kind, (number,))


def _boxed(context: Context, value: TypedValue) -> Scalar:
    """A new reference to the value as an object. Out of memory, it leaves with the error set."""
    kind = value.kind
    if isinstance(kind, Record):
        fields = [_boxed(context, item) for item in items_of(value)]
        address = _api(context, WORD, "PyTuple_New", len(fields))
    elif isinstance(kind, NumberKind) and kind.dtype == BOOL:
        yes, no = (context.constant(id(kind.type(truth))) for truth in (True, False))
        context.run(python_function("Py_IncRef"), address := where(value.scalar, yes, no))
    elif isinstance(kind, NumberKind) and not kind.is_python:
        address = _api(context, WORD, "PyType_GenericAlloc", context.constant(id(kind.type)), 0)
    else:
        makers: dict[ValueKind, str] = {
            INT: "PyLong_FromLongLong",
            FLOAT: "PyFloat_FromDouble",
            COMPLEX: "PyComplex_FromDoubles",
        }
        address = _api(context, WORD, makers[kind], *value.parts)
    context.leave_if(address == 0)
    if isinstance(kind, Record):
        for position, field in enumerate(fields):
            context.code.write(address, _TUPLE_ITEMS + 8 * position, field)
    elif isinstance(kind, NumberKind) and not kind.is_python and kind.dtype != BOOL:
        write_element(context, address, _HEADER, value.parts)
    return address


def _holds_list(kind: ValueKind) -> bool:
    return any(isinstance(part, List) for part in within(kind))


def _item_kinds(context: Context, value: TypedValue) -> Sequence[ValueKind]:
    assert isinstance(value.kind, List)
    if not (kinds := list(dict.fromkeys([*value.kind.items, *context.list_items()]))):
        raise Refused("it reads a list that holds no numbers or tuples of numbers")
    return kinds


def _take(
    context: Context,
    value: TypedValue,
    index: Scalar,
    kinds: Sequence[ValueKind],
    then: Callable[[TypedValue], TypedValue],
) -> TypedValue:
    """End the step with what `then` makes of the item, whichever of these types it has."""
    code = context.code
    address = code.read(WORD, code.read(WORD, value.scalar, _LIST_ITEMS), 8 * index)
    for kind in kinds:
        otherwise = code.label()
        context.give(then(_unboxed(context, kind, address, otherwise)))
        code.start(otherwise)
    return context.leave()


def item_at(context: Context, value: TypedValue, index: Scalar) -> TypedValue:
    _use_objects(context)
    return _take(context, value, index, _item_kinds(context, value), lambda item: item)


def item(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    return item_at(context, value, indexing.position(context, key, length(context, value)))


def _droppable(context: Context, value: TypedValue) -> list[ValueKind]:
    """The types of the items that may be let go: that runs no code, and frees no list in use."""
    return [kind for kind in _item_kinds(context, value) if not _holds_list(kind)]


def _as_item(context: Context, value: TypedValue) -> None:
    if not can_be_item(value.kind) or _holds_list(value.kind):
        raise Refused(f"it puts {value.kind} in a list")
    context.list_items(value.kind)


def set_item(context: Context, value: TypedValue, key: TypedValue, new: TypedValue) -> TypedValue:
    _as_item(context, new)
    index = indexing.position(context, key, length(context, value))

    def replace(_: TypedValue) -> TypedValue:
        address = _boxed(context, new)
        context.effect()
        _api(context, _C_INT, "PyList_SetItem", value.scalar, index, address)
        return TypedValue(NONE)

    return _take(context, value, index, _droppable(context, value), replace)


def _extend(context: Context, value: TypedValue, new: TypedValue) -> None:
    _use_objects(context)
    _as_item(context, new)
    address = _boxed(context, new)
    status = _api(context, _C_INT, "PyList_Append", value.scalar, address)
    context.run(python_function("Py_DecRef"), address)
    context.leave_if(status != 0)


def _append_array(context: Context, value: TypedValue, new: TypedValue) -> None:
    """An array in a room first becomes an object, which its variables then share with the list."""
    _use_objects(context)
    code, array = context.code, indexing.strided(rows.settled(context, new))
    heap, dtype = TypedValue(List(()), (context.heap(),)), array.kind.dtype
    context.leave_if(array.owner < 0)  # a view, whose base only Python can make
    room, owner, distance = code.variable(array.owner), code.variable(array.owner), code.variable(0)
    with code.when(room >= FIRST_ROOM):
        shape, descr = (
            context.space(8 * array.kind.ndim),
            context.constant(id(np.dtype(dtype.type))),
        )
        for axis, size in enumerate(array.shape):
            code.write(shape, 8 * axis, size)
        context.run(python_function("Py_IncRef"), descr)
        kind, ndim = context.constant(id(np.ndarray)), const(array.kind.ndim, _C_INT)
        made = context.call(
            WORD, array_maker(), kind, descr, ndim, shape, 0, 0, const(0, _C_INT), 0
        )
        context.leave_if(made == 0)
        code.assign([owner], [length(context, heap)])
        status = _api(context, _C_INT, "PyList_Append", heap.scalar, made)
        context.run(python_function("Py_DecRef"), made)
        context.leave_if(status != 0)
        data, size = code.read(WORD, made, _HEADER), array.shape[0] * array.strides[0]
        context.run(c_function("memcpy"), data, array.address, size)
        context.spend(_NEW_LIST_COST + (size >> 3))
        code.assign([distance], [data - array.address])
    held = code.read(WORD, code.read(WORD, heap.scalar, _LIST_ITEMS), 8 * owner)
    context.leave_if(_api(context, _C_INT, "PyList_Append", value.scalar, held) != 0)
    context.effect()
    context.relocate(room, owner, distance)


def _append(context: Context, value: TypedValue, new: TypedValue) -> TypedValue:
    if rows.is_row(new):
        _append_array(context, value, new)
        return TypedValue(NONE)
    _extend(context, value, new)
    context.effect()
    return TypedValue(NONE)


def _pop(context: Context, value: TypedValue, key: TypedValue | None = None) -> TypedValue:
    size = length(context, value)
    index = indexing.position(
        context, indexing.integer(as_index(context, key or literal(-1))), size
    )
    context.spend(size - index >> 3)

    def remove(found: TypedValue) -> TypedValue:
        status = _api(context, _C_INT, "PyList_SetSlice", value.scalar, index, index + 1, word(0))
        context.leave_if(status != 0)
        context.effect()
        return found

    return _take(context, value, index, _droppable(context, value), remove)


def made_of(context: Context, items: Sequence[TypedValue]) -> TypedValue:
    """A new list, which the heap owns until machine code stops."""
    _use_objects(context)
    context.spend(_NEW_LIST_COST)
    address = _api(context, WORD, "PyList_New", 0)
    context.leave_if(address == 0)
    status = _api(context, _C_INT, "PyList_Append", context.heap(), address)
    context.run(python_function("Py_DecRef"), address)
    context.leave_if(status != 0)
    made = TypedValue(List(()), (address,))
    for new in items:
        _extend(context, made, new)
    return made


def appended(context: Context, value: TypedValue, new: TypedValue) -> TypedValue:
    _append(context, value, new)
    return value


METHODS: dict[str, StepRule] = {"append": _append, "pop": _pop}
