"""Assignment targets. Rewritten code assigns to and deletes their items, whatever it wrote."""

from __future__ import annotations

import threading
from functools import WRAPPER_ASSIGNMENTS
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from lazyjit.frontend import LazyArray, LazyFlags
from lazyjit.replay.objects import ATOMS, MISSING, lookup, name_of
from lazyjit.structs import TupleStruct
from lazyjit.tracing.hooks import attributes, containers, fields, special_methods, variables
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.special_methods import entered
from lazyjit.tracing.state.made import Enclosure
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS
from lazyjit.tracing.state.wrappers import ArrayMethod


def set_attribute(session: Session, invoke: Invoke, holder: Any, name: str, value: Any) -> None:
    if session.is_over or not _sets(session, invoke, holder, name, value):
        session.foreign(setattr, f"it sets {name_of(holder)}.{name}", holder, name, value)


def _sets(session: Session, invoke: Invoke, holder: Any, name: str, value: Any) -> bool:
    """Assign to an attribute, unless that takes foreign code."""
    kind = type(holder)
    if kind is LazyArray and name in ("real", "imag"):
        if (part := containers.as_data(session, value, arrays=True)) is not MISSING:
            setattr(holder, name, part)
        return part is not MISSING
    if kind is LazyFlags and name == "writeable" and value is False:
        invoke(ArrayMethod(holder._array, "setflags"), write=False)
        return True
    if kind in STAND_INS or kind in ATOMS:
        example = attributes.example_of(holder)
        if example is not MISSING and not hasattr(example, name):
            foreseen(setattr, example, name, None)
        return False
    if issubclass(kind, threading.local) and attributes.is_per_thread(kind, name):
        session.store((id(holder), name), variables.attribute_store(session, holder, name, value))
        return True
    setter = lookup(kind, "__setattr__")
    if setter in fields.SETTERS:
        return set_on_object(session, invoke, holder, name, value)
    if setter is dict.__setitem__ or entered(session, holder, "__setattr__"):
        invoke(fields.load(session, kind, "__setattr__"), holder, name, value)
        return True
    return False


def set_on_object(session: Session, invoke: Invoke, holder: Any, name: str, value: Any) -> bool:
    """Assign as `object.__setattr__` does, unless that takes foreign code."""
    kind = type(holder)
    found = lookup(kind, name)
    if kind is np.ufunc or issubclass(kind, Enclosure):
        return False
    if fields.can_store(kind, name):
        fields.store(session, holder, name, value)
    elif type(found) is property and found.fset:
        invoke(fields.load(session, fields.definition(session, kind, name), "fset"), holder, value)
    elif method := entered(session, found, "__set__"):
        invoke(method, fields.definition(session, kind, name), holder, value)
    elif kind is FunctionType and name in WRAPPER_ASSIGNMENTS and holder not in session.outside:
        is_real = value in session.outside and type(value) not in STAND_INS
        is_real |= type(value) is dict and STAND_INS.isdisjoint(map(type, value.values()))
        setattr(holder, name, value if is_real else containers.concrete(session, value))
    else:
        return False
    return True


def delete_attribute(session: Session, invoke: Invoke, holder: Any, name: str) -> None:
    kind = type(holder)
    found = lookup(kind, name)
    is_stored = type(found) is MemberDescriptorType or not fields.is_data_descriptor(found)
    is_plain = is_stored and lookup(kind, "__delattr__") is object.__delattr__
    may_be_own = is_plain and not session.is_over and not issubclass(kind, Enclosure)
    if may_be_own and fields.is_own(session, holder):
        foreseen(delattr, holder, name)
    elif may_be_own and fields.take_back(session, holder, name):
        pass
    elif method := entered(session, holder, "__delattr__"):
        invoke(method, holder, name)
    else:
        session.foreign(delattr, f"it deletes {name_of(holder)}.{name}", holder, name)


class AttributeTarget(TupleStruct):
    session: Session
    invoke: Invoke
    holder: Any

    def __getitem__(self, name: str) -> Any:  # type: ignore[override]
        return attributes.attribute(self.session, self.invoke, self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        set_attribute(self.session, self.invoke, self.holder, name, value)

    def __delitem__(self, name: str) -> None:
        delete_attribute(self.session, self.invoke, self.holder, name)


class ItemTarget(TupleStruct):
    session: Session
    invoke: Invoke
    holder: Any

    def __getitem__(self, key: Any) -> Any:
        return special_methods.item(self.session, self.invoke, self.holder, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        special_methods.set_item(self.session, self.invoke, self.holder, key, value)

    def __delitem__(self, key: Any) -> None:
        special_methods.delete_item(self.session, self.invoke, self.holder, key)


class GlobalTarget(TupleStruct):
    session: Session
    namespace: dict[str, Any]

    def __setitem__(self, name: str, value: Any) -> None:
        variables.set_global(self.session, self.namespace, name, value)


class CellTarget(TupleStruct):
    session: Session
    closure: Any

    def __setitem__(self, _: str, value: Any) -> None:
        variables.set_cell(self.session, self.closure, value)
