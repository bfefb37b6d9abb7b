"""The items of a `for` loop that come from an iterator."""

from __future__ import annotations

from lazyjit.ir.faults import ERROR_STATE
from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar
from lazyjit.loops.context import Context
from lazyjit.loops.kinds import Fixed, Opaque
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import boxes
from lazyjit.loops.rules.boxes import C_INT, api
from lazyjit.loops.rules.delegation import receive, sampled_kinds
from lazyjit.loops.spelling import MISSING, InertStream, Stream
from lazyjit.loops.values import TypedValue

_STREAM_ITEMS, _STREAM_LATEST = boxes.HEADER, boxes.HEADER + 8  # its slots, in their names' order


def is_stream(value: TypedValue) -> bool:
    """Only the outermost loop may have an iterator that is not inert."""
    if isinstance(value.kind, Fixed):
        return value.kind.type in (Stream, InertStream)
    return value.kind == Opaque(InertStream)


def _leave_if_disturbed(context: Context) -> None:
    """Leave if other code has rebound something that machine code has read. See `watching.py`."""
    code, table, place = context.code, context.watch_table(), context.space(8)
    api(context, C_INT, "PyContextVar_Get", context.constant(id(ERROR_STATE)), 0, place)
    boxes.release(context, state := code.read(WORD, place))
    context.leave_if(state != code.read(WORD, table, 8))
    with code.repeat(code.read(WORD, table)) as index:
        holder, key, value = (code.read(WORD, table, 24 * index + 8 * k) for k in (2, 3, 4))
        with code.when(key == 0):
            context.leave_if(code.read(WORD, holder, boxes.HEADER) != value)
        with code.when(key != 0):
            context.leave_if(api(context, WORD, "PyDict_GetItem", holder, key) != value)


def stream(context: Context, container: TypedValue) -> TypedValue:
    """As `spelling.sequence` makes it."""
    code = context.code
    items = api(context, WORD, "PyObject_GetIter", boxes.borrowed(context, container))
    context.leave_if(items == 0, Surprise.ERROR)
    made = api(context, WORD, "PyType_GenericAlloc", context.constant(id(InertStream)), 0)
    context.leave_if(made == 0)
    code.write(made, _STREAM_ITEMS, items)
    code.write(made, _STREAM_LATEST, boxes.retained(context, context.constant(id(MISSING))))
    return TypedValue(Opaque(InertStream), (boxes.keep(context, made),))


def _exchanged(context: Context, items: TypedValue, latest: Scalar) -> Scalar:
    address = boxes.borrowed(context, items)
    old = context.code.read(WORD, address, _STREAM_LATEST)
    context.code.write(address, _STREAM_LATEST, latest)
    return old


def stream_has_item(context: Context, items: TypedValue) -> Scalar:
    code = context.code
    boxes.keep_lists(context, context.held())
    iterator = code.read(WORD, boxes.borrowed(context, items), _STREAM_ITEMS)
    item = api(context, WORD, "PyIter_Next", iterator)
    with code.when(item == 0):
        context.leave_if(api(context, WORD, "PyErr_Occurred") != 0, Surprise.ERROR)
    with code.when(item != 0):
        boxes.release(context, _exchanged(context, items, item))
        if getattr(items.kind, "type", None) is Stream:
            _leave_if_disturbed(context)  # Python then finds the item waiting
    context.effect()
    return item != 0


def stream_item(context: Context, items: TypedValue) -> TypedValue:
    kinds = sampled_kinds(context)
    context.effect()
    item = _exchanged(context, items, boxes.retained(context, context.constant(id(MISSING))))
    return receive(context, item, kinds, is_slow=False)
