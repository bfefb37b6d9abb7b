"""Resolve the items of a subscript that hold symbols, into sliding views or else into integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit.frontend.arrays.proxies import Lazy, LazyArray, LazyScalar
from lazyjit.frontend.arrays.symbolic import Symbolic, current_value, specialised
from lazyjit.frontend.building import emit
from lazyjit.frontend.building.arguments import integer
from lazyjit.frontend.building.operands import as_lazy
from lazyjit.frontend.concrete.nesting import map_leaves
from lazyjit.frontend.pending.recording import current
from lazyjit.frontend.pending.sliding import sliding_view
from lazyjit.ir import builder
from lazyjit.ir.scalar import BOOL
from lazyjit.structs import TupleStruct

Subscript = tuple[Any, ...]  # of integers, None, `...`, slices written as tuples, and lazy arrays


class RunTimeItem(TupleStruct):
    """An integer, a slice or a list of integers, of which some are symbols."""

    given: Any


def is_run_time(item: Any) -> bool:
    """Whether an item of a key is one for a `RunTimeItem`."""
    parts = [item.start, item.stop, item.step] if type(item) is slice else [item]
    parts = item if type(item) is list else parts
    return any(isinstance(part, Symbolic) for part in parts) and all(
        (is_integer(part) and type(part) is not LazyScalar)
        or (part is None and type(item) is slice)
        for part in parts
    )


def is_integer(value: object) -> bool:
    """Whether it is an integer, be it a symbol or lazy. A bool is none."""
    number = current_value(value)
    return type(number) is int or isinstance(number, np.signedinteger | np.unsignedinteger)


def resolved(array: Lazy, items: Subscript) -> tuple[Lazy, Subscript]:
    """A view of an array and a key with no symbol, which together pick the same elements."""
    widths = [_axes_taken(item) for item in items]
    may_slide = type(array) is LazyArray and array.size and sum(widths) <= array.ndim
    done, axis = [], 0
    for item, width in zip(items, widths, strict=True):
        if type(item) is not RunTimeItem:
            done.append(item)
        elif may_slide and axis < array.ndim:
            array, item = _along(array, axis, item.given)
            done.append(item)
        else:
            done.append(_fixed(map_leaves(item.given, specialised)))
        axis += array.ndim - sum(widths) if item is ... else width
    return array, tuple(done)


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Lazy) and item.dtype == BOOL else 1


def _fixed(given: Any) -> Any:
    """An item, with the values that its symbols have in this call."""
    if type(given) is list:
        return as_lazy([integer(current_value(index)) for index in given])
    if type(given) is not slice:
        return integer(current_value(given))
    bounds = map(current_value, (given.start, given.stop, given.step))
    return tuple(None if bound is None else integer(bound) for bound in bounds)


def _along(array: Lazy, axis: int, given: Any) -> tuple[Lazy, Any]:
    choices, length = current.recorder.listener.indices, array.shape[axis]
    if type(given) is list:
        return array, _listed(given, length)
    if type(given) is not slice:
        position = choices.position(given, length)
        if position is None:
            return array, _fixed(given)
        return sliding_view(array, axis, 1, position), 0
    given = slice(given.start, given.stop, specialised(given.step))
    bounds = _fixed(given)
    picked = range(length)[slice(*bounds)]
    if (position := choices.lowest_position(given, length)) is None:
        return array, bounds
    width = abs(picked[-1] - picked[0]) + 1
    return sliding_view(array, axis, width, position), (None, None, bounds[2])


def _listed(indices: list[Any], length: int) -> Any:
    choices = current.recorder.listener.indices
    nodes = [choices.position(x, length) if isinstance(x, Symbolic) else None for x in indices]
    if not any(nodes):
        return _fixed(indices)
    places = [
        node or builder.param(range(length)[current_value(index)], builder.INDEX)
        for node, index in zip(nodes, indices, strict=True)
    ]
    joined = emit.fresh(builder.concat([builder.reshape(place, (1,)) for place in places], 0))
    return np.minimum(np.maximum(joined, 0), length - 1)  # which proves that it needs no check
