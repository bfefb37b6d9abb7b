"""List what an iterator's code must leave alone, for machine code to go on after asking it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from types import BuiltinFunctionType, CellType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from lazyjit.ir.faults import ERROR_STATE
from lazyjit.loops import inert, objects, routes
from lazyjit.loops.flow import Refused
from lazyjit.loops.heap import Heap
from lazyjit.loops.routes import Cells
from lazyjit.loops.spelling import MISSING
from lazyjit.loops.surroundings import Surroundings

_HEAP_TYPE = 1 << 9  # a class's flag: its attributes can be assigned


def _namespaces(holder: Any) -> Iterator[dict[str, Any]]:
    """The dicts in which an attribute may be."""
    is_class = isinstance(holder, type)
    if not is_class and type(holder).__dictoffset__:
        yield object.__getattribute__(holder, "__dict__")
    for base in (holder if is_class else type(holder)).__mro__:
        if base.__flags__ & _HEAP_TYPE:
            yield gc.get_referents(vars(base))[0]


def require_watchable(outside: Surroundings, found: routes.Reached, shows_state: bool) -> None:
    """Refuse if an iterator might see stale values, or change one unseen."""
    for route in outside.kinds:
        holder = found[route.holder] if route.holder and route.how == "attribute" else None
        shows_state |= (
            type(objects.in_class(type(holder), route.key)) is MemberDescriptorType
            and type(holder) is not MethodType
        )
        owner = (
            getattr(found[route], "__self__", None)
            if type(found[route]) in (MethodType, BuiltinFunctionType)
            else None
        )
        shows_state |= type(owner) in routes.DRAWERS and not inert.is_inert(owner)
    if shows_state:
        raise Refused("it takes items from an iterator whose code may use the loop's state")


def watch_table(
    outside: Surroundings, exposed: frozenset[str], cells: Cells, heap: Heap
) -> np.ndarray:
    """The number of rows and the error state, then rows of a dict or a cell, a key and a value."""
    rows: list[tuple[CellType | dict[str, Any], str | None]] = []
    for route in outside.kinds:
        if route.how == "global" and route.holder:
            rows.append((heap.found[route.holder].__globals__, route.key))
        elif route.how == "attribute" and route.holder:
            rows += ((names, route.key) for names in _namespaces(heap.found[route.holder]))
        elif route.holder or route.key in exposed:
            rows.append((routes.cell_of(route, cells, heap.found), None))
    state = ERROR_STATE.get()
    words, alive = [len(rows), id(state)], [state, rows]
    for holder, key in rows:
        is_cell = isinstance(holder, CellType)
        alive.append(value := objects.contents(holder) if is_cell else holder.get(key, MISSING))  # type: ignore[arg-type, union-attr]
        words += id(holder), id(key) * (not is_cell), id(value) * (value is not MISSING)
    table = np.array(words, np.int64)
    heap.add((table, alive))
    return table
