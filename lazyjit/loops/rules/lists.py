"""Read and change Python's own lists, in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar, const
from lazyjit.loops.collecting import NUMBER_TYPES, Collector
from lazyjit.loops.context import Context
from lazyjit.loops.emitter import ALWAYS
from lazyjit.loops.flow import Refused
from lazyjit.loops.heap import Route
from lazyjit.loops.kinds import (
    ArrayKind,
    Fixed,
    List,
    NumberKind,
    Record,
    ValueKind,
    can_be_item,
    distinct,
    within,
)
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules import boxes, indexing
from lazyjit.loops.rules.boxes import C_INT, HEADER, api
from lazyjit.loops.rules.conversions import as_index
from lazyjit.loops.rules.row_evaluation import settled
from lazyjit.loops.values import NOTHING, StepRule, TypedValue, is_a, items_of, record


def length(context: Context, value: TypedValue) -> Scalar:
    return context.code.read(WORD, boxes.borrowed(context, value), HEADER)


def _holds(kind: ValueKind, *classes: type) -> bool:
    return any(isinstance(part, classes) for part in within(kind))


def _item_kinds(context: Context, value: TypedValue) -> Sequence[ValueKind]:
    assert isinstance(value.kind, List)
    if not (kinds := distinct([*value.kind.items, *context.list_items()])):
        raise Refused("it reads a list of other objects than numbers, arrays and strings")
    return kinds


def _take(
    context: Context,
    value: TypedValue,
    index: Scalar,
    kinds: Sequence[ValueKind],
    then: Callable[[TypedValue, Scalar], TypedValue],
) -> TypedValue:
    """End the step with what `then` makes of the item and its address, whichever type it has."""
    code, address = context.code, boxes.list_item(context, value.scalar, index)
    for kind in kinds:
        otherwise = code.label()
        context.give(then(boxes.unboxed(context, kind, address, otherwise), address))
        code.start(otherwise)
    context.leave_if(ALWAYS, Surprise.LAYOUT)
    return context.leave()


def item_at(context: Context, value: TypedValue, index: Scalar) -> TypedValue:
    return _take(context, value, index, _item_kinds(context, value), lambda item, _: item)


def item(context: Context, value: TypedValue, key: TypedValue) -> TypedValue:
    return item_at(context, value, indexing.position(context, key, length(context, value)))


def _droppable(context: Context, value: TypedValue) -> list[ValueKind]:
    """The types of the items that may be let go: that runs no code, and frees no list in use."""
    if not (kinds := [kind for kind in _item_kinds(context, value) if not _holds(kind, List)]):
        raise Refused("it takes a list out of a list")
    return kinds


def _as_item(context: Context, value: TypedValue) -> TypedValue:
    value = settled(context, value)
    if any(isinstance(x, Record) and x.type is list for x in within(value.kind)):
        raise Refused("it puts a new list in a list")
    # Every read of a list would be compiled for arrays too, which are seldom read back.
    if can_be_item(value.kind) and not _holds(value.kind, List, ArrayKind):
        context.list_items(value.kind)
    return value


def set_item(context: Context, value: TypedValue, key: TypedValue, new: TypedValue) -> TypedValue:
    new = _as_item(context, new)
    index = indexing.position(context, key, length(context, value))

    def replace(*_: object) -> TypedValue:
        address = boxes.boxed(context, new)
        context.effect()
        api(context, C_INT, "PyList_SetItem", value.scalar, index, address)
        return NOTHING

    return _take(context, value, index, _droppable(context, value), replace)


def _append(context: Context, value: TypedValue, new: TypedValue) -> TypedValue:
    address = boxes.boxed(context, _as_item(context, made(context, new)))
    status = api(context, C_INT, "PyList_Append", value.scalar, address)
    boxes.release(context, address)
    context.leave_if(status != 0)
    context.effect()
    return NOTHING


def _pop(context: Context, value: TypedValue, key: TypedValue | None = None) -> TypedValue:
    size = length(context, value)
    if key is None:
        context.leave_if(size == 0)
        index = size - 1
    else:
        index = indexing.position(context, indexing.integer(as_index(context, key)), size)
        context.spend(size - index >> 3)

    def remove(found: TypedValue, address: Scalar) -> TypedValue:
        found = TypedValue(found.kind, context.code.fix(*found.parts))
        if key is None:  # the list keeps its memory, until Python next changes its length
            context.code.write(value.scalar, HEADER, index)
            boxes.release(context, address)
        else:
            status = api(context, C_INT, "PyList_SetSlice", value.scalar, index, index + 1, 0)
            context.leave_if(status != 0)
        context.effect()
        return found

    return _take(context, value, index, _droppable(context, value), remove)


def made(context: Context, value: TypedValue) -> TypedValue:
    """The value, as an object if it is a display of a list."""
    if not is_a(value, list):
        return value
    items = [_as_item(context, made(context, item)) for item in items_of(value)]
    inner = distinct(item.kind for item in items if isinstance(item.kind, List | ArrayKind))
    is_deep = any(_holds(each, List) for kind in inner for each in getattr(kind, "items", ()))
    kind = List(() if is_deep else inner)
    return TypedValue(kind, (boxes.new_list(context, record(list, items)),))


def is_collector(value: TypedValue) -> bool:
    return isinstance(value.kind, Fixed) and value.kind.type is Collector


def _collect(context: Context, collector: TypedValue, new: TypedValue) -> TypedValue:
    assert isinstance(collector.kind, Fixed)
    code, route = context.code, partial(Route, collector.kind.route, "attribute")
    items, words, tags, count = (
        context.load(route(x)) for x in ("items", "words", "tags", "count")
    )
    if isinstance(new.kind, NumberKind) and new.kind.type in NUMBER_TYPES:
        numbers, position = indexing.strided(words), count.scalar
        with code.when((length(context, items) == 0) & (position < numbers.shape[0])):
            code.write(numbers.address, 8 * position, new.scalar)
            tag = const(NUMBER_TYPES.index(new.kind.type), np.uint8)
            code.write(indexing.strided(tags).address, position, tag)
            context.store(route("count"), indexing.integer(position + 1))
            context.give(NOTHING)
    return _append(context, items, new)


def appended(context: Context, value: TypedValue, new: TypedValue) -> TypedValue:
    _append(context, value, new)
    return value


METHODS: dict[str, StepRule] = {"append": _append, "pop": _pop}
COLLECTOR_METHODS: dict[str, StepRule] = {"append": _collect}
