"""Hooks for globals and closure cells."""

from __future__ import annotations

import builtins
import gc
import sys
from functools import partial
from types import CellType, FunctionType
from typing import Any

from lazyjit.frontend import LAZY_TYPES
from lazyjit.replay import ir
from lazyjit.replay.ir import Literal
from lazyjit.replay.objects import ATOMS, MISSING
from lazyjit.tracing.hooks.containers import item_store
from lazyjit.tracing.state.session import PendingStore, Session
from lazyjit.tracing.state.symbols import Symbol

_BUILTINS = vars(builtins)


def read_global(session: Session, namespace: dict[str, Any], name: str) -> Any:
    """Read a global or a builtin. A store that is still pending counts as made."""
    value = namespace.get(name, MISSING)
    if value is MISSING and (id(namespace), name) not in session.stores:
        others = namespace.get("__builtins__")
        value = (others if type(others) is dict else _BUILTINS).get(name, MISSING)
        if value is MISSING:
            raise NameError(f"name {name!r} is not defined", name=name)
    return from_global(session, value, namespace, name)


def from_global(session: Session, value: Any, namespace: dict[str, Any], name: str) -> Any:
    place = id(namespace), name
    held = session.recall(place, value)
    if held is not MISSING:
        return held
    if session.is_over:
        return value
    source = ir.Global(Literal(namespace), sys.intern(name), name not in namespace)
    return session.load(place, value, source)


def _assigned(session: Session, key: str | None, store: PendingStore) -> None:
    """Note a store that Python has already made to an outside variable."""
    value = store.value
    shown = value.value if type(value) is Symbol else value
    if shown is not value:
        store.put(shown)  # another thread might look
    if type(value) in LAZY_TYPES or (type(value) not in ATOMS and value not in session.outside):
        shown = MISSING
    session.store((id(store.holder), key), store._replace(shown=shown))
    if session.is_over:
        session.hand_over([], "an assignment")


def _deleted(session: Session, place: tuple[int, Any]) -> None:
    session.stores.pop(place, None)
    session.hand_over([], "it deletes a variable that is not its own")


def set_global(session: Session, namespace: dict[str, Any], name: str, value: Any) -> None:
    if session.is_over:
        (namespace[name],) = session.hand_over([value], "an assignment")
        return
    session.store((id(namespace), name), item_store(Literal(namespace), namespace, name, value))
    if name not in namespace:
        session.grown.add(id(namespace))


def to_global(session: Session, namespace: dict[str, Any], name: str) -> None:
    """Note that Python has bound or deleted a global variable."""
    if name not in namespace:
        return _deleted(session, (id(namespace), name))
    store = item_store(Literal(namespace), namespace, name, namespace[name])
    return _assigned(session, name, store)


def _cell_of(closure: FunctionType) -> CellType:
    assert closure.__closure__ is not None
    return closure.__closure__[0]


def from_cell(session: Session, value: Any, closure: FunctionType) -> Any:
    cell = _cell_of(closure)
    if id(cell) not in session.outside.objects:
        return value
    place = id(cell), None
    held = session.recall(place, value)
    if held is MISSING:
        origin = session.origin(cell)
        held = session.load(place, value, origin and ir.Attribute(origin, "cell_contents"), origin)
    return held


def attribute_store(session: Session, holder: object, name: str, value: Any) -> PendingStore:
    step = partial(ir.Assign, ir.Attribute(session.locate(holder), name))
    return PendingStore(holder, partial(setattr, holder, name), step, value)


def set_cell(session: Session, closure: FunctionType, value: Any) -> None:
    cell = _cell_of(closure)
    if id(cell) not in session.outside.objects and not session.is_over:
        cell.cell_contents = value
    elif session.is_over or not gc.get_referents(cell):  # Python could not read an empty one
        (cell.cell_contents,) = session.hand_over([value], "it binds a variable that had no value")
    else:
        session.store((id(cell), None), attribute_store(session, cell, "cell_contents", value))


def to_cell(session: Session, closure: FunctionType) -> None:
    """Note that Python has bound or deleted a variable that other functions share."""
    cell = _cell_of(closure)
    if id(cell) not in session.outside.objects and not session.is_over:
        return None
    try:
        value = cell.cell_contents
    except ValueError:
        return _deleted(session, (id(cell), None))
    return _assigned(session, None, attribute_store(session, cell, "cell_contents", value))
