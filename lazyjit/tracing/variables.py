"""Hooks for globals and closure cells."""

from __future__ import annotations

import builtins
import gc
import operator
import sys
from functools import partial
from types import CellType, FunctionType
from typing import Any

from lazyjit.frontend import LAZY_TYPES
from lazyjit.tracing.session import Session, Store
from lazyjit.tracing.symbols import Symbol
from lazyjit.tracing.tape import Entry, Variable
from lazyjit.tracing.values import ATOMS, MISSING, is_constant

_BUILTINS = vars(builtins)


def read_global(session: Session, namespace: dict[str, Any], name: str) -> Any:
    """A global variable, which so far may exist only as a waiting store."""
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
    tape = session.tape
    parent, key = Variable(tape.literal(namespace), ""), tape.literal(sys.intern(name))
    code = f"{{}}[{key}]"
    entries: list[Entry] = [(namespace, name, (value,))]
    if name not in namespace:
        code = f"({code} if {key} in {{}} else {tape.literal(_BUILTINS)}[{key}])"
        entries = [(namespace, name, ()), (_BUILTINS, name, (value,))]
    held = session.load(place, value, parent, code, f"global {name}")
    if tape.replayable and is_constant(value):
        tape.entries[tape.variables[code.replace("{}", parent.name)].name] = entries
    return held


def _assigned(session: Session, holder: Any, key: Any, value: Any, put: Any, code: str) -> None:
    """Python has already given an outside variable this value."""
    shown = value.value if type(value) is Symbol else value
    if shown is not value:
        put(shown)  # another thread might look
    if type(value) in LAZY_TYPES or (type(value) not in ATOMS and value not in session.outside):
        shown = MISSING
    session.store((id(holder), key), Store(holder, put, code, value, shown))
    if session.is_over:
        session.hand_over([], "an assignment")


def _deleted(session: Session, place: tuple[int, Any]) -> None:
    session.stores.pop(place, None)
    session.hand_over([], "it deletes a variable that is not its own")


def _global_store(session: Session, namespace: dict[str, Any], name: str) -> tuple[Any, str]:
    tape, put = session.tape, partial(operator.setitem, namespace, name)
    return put, f"{tape.literal(namespace)}[{tape.literal(name)}] = {{}}"


def set_global(session: Session, namespace: dict[str, Any], name: str, value: Any) -> None:
    if session.is_over:
        (namespace[name],) = session.hand_over([value], "an assignment")
        return
    put, code = _global_store(session, namespace, name)
    session.store((id(namespace), name), Store(namespace, put, code, value))
    if name not in namespace:
        session.grown.add(id(namespace))


def to_global(session: Session, namespace: dict[str, Any], name: str) -> None:
    """Python has bound or deleted a global variable."""
    if name not in namespace:
        return _deleted(session, (id(namespace), name))
    put, code = _global_store(session, namespace, name)
    return _assigned(session, namespace, name, namespace[name], put, code)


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
        held = session.load(place, value, session.origin(cell), "{}.cell_contents", "{}")
    return held


def _cell_store(session: Session, cell: CellType) -> tuple[Any, str]:
    variable = session.origin(cell)
    code = f"{variable and variable.name}.cell_contents = {{}}"
    return partial(setattr, cell, "cell_contents"), code


def set_cell(session: Session, closure: FunctionType, value: Any) -> None:
    cell = _cell_of(closure)
    if id(cell) not in session.outside.objects and not session.is_over:
        cell.cell_contents = value
    elif session.is_over or not gc.get_referents(cell):  # Python could not read an empty one
        (cell.cell_contents,) = session.hand_over([value], "it binds a variable that had no value")
    else:
        session.store((id(cell), None), Store(cell, *_cell_store(session, cell), value))


def to_cell(session: Session, closure: FunctionType) -> None:
    """Python has bound or deleted a variable that other functions share."""
    cell = _cell_of(closure)
    if id(cell) not in session.outside.objects and not session.is_over:
        return None
    try:
        value = cell.cell_contents
    except ValueError:
        return _deleted(session, (id(cell), None))
    return _assigned(session, cell, None, value, *_cell_store(session, cell))
