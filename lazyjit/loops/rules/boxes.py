"""Make Python's objects from a loop's values, and values from objects, by the C APIs."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import and_

import numpy as np

from lazyjit.ir.maths.floats import unsigned
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, DType, Scalar, const, where
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import ALWAYS, Word, word
from lazyjit.loops.flow import Refused
from lazyjit.loops.heap import DATA_OFFSET, ROOM_AXES, ROOM_HEADER, ROOM_SHAPE, ROOM_SIZE, SLOTS
from lazyjit.loops.kinds import (
    ALIGNED,
    COMPLEX,
    FLAG,
    FLOAT,
    INT,
    NONE,
    UNBOUND,
    WARNS_ON_WRITE,
    WRITEABLE,
    ArrayKind,
    ConstantKind,
    Fixed,
    List,
    NumberKind,
    Opaque,
    Record,
    ValueKind,
)
from lazyjit.loops.rules.foreign import c_function, numpy_function, python_function
from lazyjit.loops.rules.indexing import strided
from lazyjit.loops.rules.numpy_numbers import read_element, write_element
from lazyjit.loops.values import TypedValue, items_of, record

HEADER = object.__basicsize__  # a number's value comes next, as does a list's or tuple's length
C_INT: DType = np.dtype(np.int32)
_TYPE, _LIST_ITEMS, _TUPLE_ITEMS, _DIGIT = HEADER - 8, HEADER + 8, tuple.__basicsize__, HEADER + 8
_AXES, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (DATA_OFFSET + k for k in (8, 16, 24, 40, 48))
_MAKERS: dict[ValueKind, str] = {
    INT: "PyLong_FromLongLong",
    FLOAT: "PyFloat_FromDouble",
    COMPLEX: "PyComplex_FromDoubles",
}
_IS_KNOWN = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
_NEW_OBJECT_COST = 256  # in steps; it bounds the dead lists that wait for the next pause


def use_objects(context: Context) -> None:
    if not _IS_KNOWN:
        raise Refused("it uses a Python object, and this Python has no interpreter lock")
    context.hold_lock()


def api(context: Context, dtype: DType, name: str, *arguments: Word) -> Scalar:
    use_objects(context)
    return context.call(dtype, python_function(name), *arguments)


def retained(context: Context, address: Scalar) -> Scalar:
    context.run(python_function("Py_IncRef"), address)
    return address


def release(context: Context, address: Scalar) -> None:
    context.run(python_function("Py_DecRef"), address)


def _made(context: Context, address: Scalar) -> Scalar:
    """Out of memory, it leaves with the error set."""
    context.leave_if(address == 0)
    return address


def list_item(context: Context, items: Scalar, index: Word) -> Scalar:
    return context.code.read(WORD, context.code.read(WORD, items, _LIST_ITEMS), 8 * index)


def keep(context: Context, address: Scalar) -> Scalar:
    """Put a new reference in a slot, which is then its owner."""
    slot = context.slot()
    api(context, C_INT, "PyList_SetItem", context.heap(), slot, address)
    return slot


def keep_lists(context: Context, pieces: Iterable[tuple[TypedValue, Scalar]]) -> None:
    """Have the heap hold these lists until the next pause. Machine code only borrows them."""
    for piece, is_held in pieces:
        if isinstance(piece.kind, List):
            with context.code.when(is_held):
                append = context.constant(python_function("PyList_Append"))
                context.code.run(append, context.heap(), piece.scalar)


# From values


def _new_array(context: Context, dtype: DType, ndim: Word, *layout: Word, flags: int = 0) -> Scalar:
    """The layout is the addresses of its shape, its strides and its data."""
    descr = retained(context, context.constant(id(np.dtype(dtype.type))))
    head = context.constant(id(np.ndarray)), descr, word(ndim).cast(C_INT)
    maker = numpy_function("PyArray_NewFromDescr")
    return _made(context, context.call(WORD, maker, *head, *layout, const(flags, C_INT), 0))


def _arrays(context: Context, own: TypedValue) -> Iterator[tuple[TypedValue, Scalar]]:
    yield own, ALWAYS
    dtype = strided(own).kind.dtype
    for piece, is_held in context.held():
        if isinstance(piece.kind, ArrayKind) and piece.kind.dtype == dtype:
            yield piece, is_held


def _move_out(context: Context, own: TypedValue, root: Scalar) -> None:
    """Copy a room's array to an object in its slot, and have the variables refer to that."""
    code = context.code
    (room,) = code.fix(context.room(root - SLOTS))
    size, ndim = code.read(WORD, room, ROOM_SIZE), code.read(WORD, room, ROOM_AXES)
    made = _new_array(context, strided(own).kind.dtype, ndim, room + ROOM_SHAPE, 0, 0)
    data = code.read(WORD, made, DATA_OFFSET)
    context.run(c_function("memcpy"), data, room + ROOM_HEADER, size)
    context.spend(size >> 3)
    api(context, C_INT, "PyList_SetItem", context.heap(), root - SLOTS, made)
    (distance,) = code.fix(data - room - ROOM_HEADER)
    for piece, is_held in _arrays(context, own):
        owner, address = piece.parts[:2]
        moves = is_held & (owner ^ (owner >> 63) == root)
        moved = where(moves, owner ^ SLOTS, owner), where(moves, address + distance, address)
        code.assign([owner, address], moved)


def _boxed_view(context: Context, own: TypedValue, base: Scalar) -> Scalar:
    """The variables that hold the same view then refer to the object."""
    code, array = context.code, strided(own)
    layout, ndim = context.space(16 * array.kind.ndim), array.kind.ndim
    for position, number in enumerate((*array.shape, *array.strides)):
        code.write(layout, 8 * position, number)
    places, flags = (layout, layout + 8 * ndim, array.address), WRITEABLE * array.kind.is_writeable
    view = _new_array(context, array.kind.dtype, ndim, *places, flags=flags)
    context.call(C_INT, numpy_function("PyArray_SetBaseObject"), view, base)
    slot = keep(context, retained(context, view))
    for piece, is_held in list(_arrays(context, own))[1:]:
        if piece.kind == own.kind:
            is_same = reduce(and_, (a == b for a, b in zip(piece.parts, own.parts, strict=True)))
            code.assign(piece.parts[:1], [where(is_held & is_same, slot, piece.parts[0])])
    return view


def _boxed_array(context: Context, value: TypedValue) -> Scalar:
    code = context.code
    own = TypedValue(value.kind, tuple(map(code.variable, value.parts)))
    owner = own.parts[0]
    root = code.variable(owner ^ (owner >> 63))
    with code.when(unsigned(root - SLOTS) < SLOTS):
        _move_out(context, own, root)
    address = code.variable(list_item(context, context.heap(), owner ^ (owner >> 63)))
    retained(context, address)
    with code.when(owner < 0):
        code.assign([address], [_boxed_view(context, own, address)])
    return address


def _boxed_number(context: Context, kind: NumberKind, parts: tuple[Scalar, ...]) -> Scalar:
    if kind.dtype == BOOL:
        yes, no = (context.constant(id(kind.type(truth))) for truth in (True, False))
        return retained(context, context.code.fix(where(parts[0], yes, no))[0])
    if kind.is_python:
        return _made(context, api(context, WORD, _MAKERS[kind], *parts))
    made = api(context, WORD, "PyType_GenericAlloc", context.constant(id(kind.type)), 0)
    write_element(context, _made(context, made), HEADER, parts)
    return made


def _boxed_record(context: Context, kind: Record, items: list[TypedValue]) -> Scalar:
    code, fields = context.code, [boxed(context, item) for item in items]
    if kind.type is list:
        made = _made(context, api(context, WORD, "PyList_New", len(fields)))
        start = code.read(WORD, made, _LIST_ITEMS)
    else:
        made = _made(context, api(context, WORD, "PyTuple_New", len(fields)))
        start = made + _TUPLE_ITEMS
    for position, field in enumerate(fields):
        code.write(start, 8 * position, field)
    if kind.type is list or kind.type is tuple:
        return made
    result = api(context, WORD, "PyObject_CallObject", context.constant(id(kind.type)), made)
    release(context, made)
    return _made(context, result)


def boxed(context: Context, value: TypedValue) -> Scalar:
    """A new reference to the value as an object."""
    use_objects(context)
    match kind := value.kind:
        case NumberKind():
            return _boxed_number(context, kind, value.parts)
        case ArrayKind():
            return _boxed_array(context, value)
        case Record():
            return _boxed_record(context, kind, items_of(value))
        case ConstantKind() if kind != UNBOUND:
            return retained(context, context.constant(id(kind.value)))
        case List() | Fixed() | Opaque():
            return retained(context, borrowed(context, value))
    raise Refused(f"it hands {kind} to Python")


def borrowed(context: Context, value: TypedValue) -> Scalar:
    """The address of a list, or of an object that machine code does not look into."""
    use_objects(context)
    if isinstance(value.kind, Fixed):
        return context.address_of(value.kind)
    is_list = isinstance(value.kind, List)
    return value.scalar if is_list else list_item(context, context.heap(), value.scalar)


def new_list(context: Context, display: TypedValue) -> Scalar:
    """A list that the heap owns until machine code stops."""
    context.spend(_NEW_OBJECT_COST)
    address = boxed(context, display)
    status = api(context, C_INT, "PyList_Append", context.heap(), address)
    release(context, address)
    context.leave_if(status != 0)
    return address


# From objects


@cache
def _has_tagged_ints() -> bool | None:
    """Whether an int's size and sign are in a tag, as from Python 3.12. None if that is unknown."""
    size = ctypes.c_int64.from_address(id(sample := int("-1234")) + HEADER).value
    digit = ctypes.c_int32.from_address(id(sample) + _DIGIT).value
    return {(-1, 1234): False, (10, 1234): True}.get((size, digit))


def _unboxed_int(context: Context, address: Scalar, otherwise: int) -> Scalar:
    code, end = context.code, context.code.label()
    number = code.variable(0)
    if (is_tagged := _has_tagged_ints()) is not None:  # most have one digit
        size, digit = code.read(WORD, address, HEADER), code.read(C_INT, address, _DIGIT)
        code.assign([number], [(1 - (size & 3) if is_tagged else size) * digit.cast(WORD)])
        code.fork(
            size >= 16 if is_tagged else unsigned(size + 1) > 2, wide := code.label(), rare=True
        )
        code.goto(end)
        code.start(wide)
    overflow = context.space(8)
    code.assign([number], [api(context, WORD, "PyLong_AsLongLongAndOverflow", address, overflow)])
    code.fork(code.read(C_INT, overflow) != 0, otherwise, rare=True)
    code.start(end)
    return number


def _unboxed_array(
    context: Context, kind: ArrayKind, address: Scalar, otherwise: int
) -> TypedValue:
    code = context.code
    flags = code.read(C_INT, address, _FLAGS).cast(WORD) & (ALIGNED | WRITEABLE | WARNS_ON_WRITE)
    code.fork(
        (code.read(C_INT, address, _AXES) != kind.ndim)
        | (code.read(WORD, address, _DTYPE) != context.constant(id(np.dtype(kind.dtype.type))))
        | (flags != ALIGNED | WRITEABLE * kind.is_writeable),
        otherwise,
    )
    tables = code.read(WORD, address, _SHAPE), code.read(WORD, address, _STRIDES)
    layout = [code.read(WORD, table, 8 * axis) for table in tables for axis in range(kind.ndim)]
    if kind.is_dense:
        code.fork(layout[-1] != kind.dtype.itemsize, otherwise)
    owner = keep(context, retained(context, address))
    return TypedValue(kind, (owner, code.read(WORD, address, DATA_OFFSET), *layout))


def can_unbox(kind: ValueKind) -> bool:
    if isinstance(kind, Record):
        return kind.type is tuple and all(map(can_unbox, kind.items))
    return isinstance(kind, NumberKind | ArrayKind | List | Opaque) or kind == NONE


def unboxed(context: Context, kind: ValueKind, address: Scalar, otherwise: int) -> TypedValue:
    """The object as a value of that type. If it is none, it goes to the label."""
    code = context.code
    use_objects(context)
    expected = np.ndarray if isinstance(kind, ArrayKind) else getattr(kind, "type", list)
    code.fork(code.read(WORD, address, _TYPE) != context.constant(id(expected)), otherwise)
    match kind:
        case Record(items=items):
            code.fork(code.read(WORD, address, HEADER) != len(items), otherwise)
            fields = (code.read(WORD, address, _TUPLE_ITEMS + 8 * k) for k in range(len(items)))
            pairs = zip(items, fields, strict=True)
            return record(tuple, [unboxed(context, item, at, otherwise) for item, at in pairs])
        case ArrayKind():
            return _unboxed_array(context, kind, address, otherwise)
        case Opaque():
            return TypedValue(kind, (keep(context, retained(context, address)),))
        case NumberKind() if kind is FLAG:
            return TypedValue(kind, (address == context.constant(id(True)),))
        case NumberKind() if kind is INT:
            return TypedValue(kind, (_unboxed_int(context, address, otherwise),))
        case NumberKind():
            return TypedValue(kind, read_element(context, kind.dtype, address, HEADER))
    return TypedValue(kind, (address,) * len(kind.parts))
