"""Read and write the attributes that are only stored values, which runs nobody's code."""

from __future__ import annotations

import re
import sys
from collections import OrderedDict, defaultdict, deque
from contextvars import ContextVar
from functools import cache, partial
from types import CodeType, FunctionType, MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal, Ref
from lazyjit.replay.objects import MISSING, lookup
from lazyjit.tracing.hooks.variables import attribute_store
from lazyjit.tracing.state.made import DICT_VIEWS
from lazyjit.tracing.state.session import PendingStore, Place, Session

CachedFunction: Any = type(cache(int))
# Classes written in C that get attributes as `object` does.
_ORDINARY = (
    *(object, SimpleNamespace, tuple, dict, list, set, frozenset, int, float, str, BaseException),
    *(OrderedDict, defaultdict, deque, MappingProxyType, *DICT_VIEWS, re.Pattern, re.Match),
    *(partial, FunctionType, CodeType, CachedFunction, property, ContextVar, np.ufunc),
)
_GETTERS = {kind.__getattribute__ for kind in _ORDINARY}
SETTERS: tuple[Any, ...] = (object.__setattr__, SimpleNamespace.__setattr__, partial.__setattr__)
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_NO_DICT: dict[str, Any] = {}


def is_data_descriptor(found: Any) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def is_ordinary(kind: type) -> bool:
    """Whether a class reads attributes as `object` does."""
    return lookup(kind, "__getattribute__") in _GETTERS


def is_pythons(kind: type) -> bool:
    """Whether it is a Python class whose attributes `object` keeps, whatever its own methods do."""
    base = next(base for base in kind.__mro__ if base.__flags__ & IMMUTABLE_TYPE)
    return base is not kind and is_ordinary(base) and not kind.__module__.startswith("lazyjit.")


def namespace_of(holder: Any) -> dict[str, Any]:
    if not type(holder).__dictoffset__:
        return _NO_DICT
    namespace: dict[str, Any] = object.__getattribute__(holder, "__dict__")
    return namespace


def is_own(session: Session, holder: Any) -> bool:
    """Whether the trace made an object, and no other code can reach its attributes."""
    if holder in session.outside:
        return False
    if type(holder).__dictoffset__ and namespace_of(holder) in session.outside:
        session.hand_over([holder], "it has given an object's attributes away")
        return False
    return True


def is_computed(kind: type, name: str) -> bool:
    """Whether assigning to the attribute runs a descriptor other than a Python class's slot."""
    found = lookup(kind, name)
    is_slot = type(found) is MemberDescriptorType and "__slots__" in vars(found.__objclass__)
    return is_data_descriptor(found) and not is_slot


def _home(holder: Any, name: str) -> Place:
    """Where an attribute is kept, which hooked code may also reach through `vars(holder)`."""
    kind = type(holder)
    if issubclass(kind, type) or not kind.__dictoffset__ or is_data_descriptor(lookup(kind, name)):
        return id(holder), name
    return id(namespace_of(holder)), name


def is_waiting(session: Session, holder: Any, name: str) -> bool:
    return bool(session.stores) and _home(holder, name) in session.stores


def require_definition(session: Session, kind: type, name: str) -> None:
    """Make the replay depend on what sort of thing a class defines under a name, if anything."""
    for base in kind.__mro__ if session.attempt.replayable else ():
        if not base.__flags__ & IMMUTABLE_TYPE:
            sort = Literal(type(vars(base)[name])) if name in vars(base) else None
            session.attempt.require(
                ir.Defines(Literal(base, base.__name__), sys.intern(name), sort)
            )
        if name in vars(base):
            return


def load(session: Session, holder: Any, name: str) -> Any:
    """Read an attribute that is known to run nobody's code."""
    if is_waiting(session, holder, name):
        require_definition(session, type(holder), name)  # a property would give something else
        return session.stored(_home(holder, name), holder)
    place, value = (id(holder), name), getattr(holder, name)
    if holder not in session.outside:
        return value
    held = session.recall(place, value)
    if held is MISSING:
        origin = session.origin(holder)
        written = origin and ir.Attribute(origin, name)
        held = session.load(place, value, _inert_source(session, holder, name, origin), written)
    return held


def _inert_source(session: Session, holder: Any, name: str, origin: Ref | None) -> ir.Source | None:
    """How a replay reads an attribute, so that nobody's code runs whatever has changed."""
    kind, is_in_dict = type(holder), _home(holder, name) != (id(holder), name)
    if origin is None:
        return None
    if is_in_dict:  # the class may gain a property
        require_definition(session, kind, name)
    # The attribute may be deleted, which would leave it to a cached property or `__getattr__`.
    if is_in_dict and hasattr(type(lookup(kind, name)), "__get__"):
        return ir.Item(ir.Attribute(origin, "__dict__"), Literal(name))
    if lookup(kind, "__getattr__") is not MISSING and not issubclass(kind, type):
        return Computed(Literal(object.__getattribute__), (origin, Literal(name)))
    return ir.Attribute(origin, name)


def require_lacking(session: Session, holder: Any, name: str) -> None:
    """Make the replay depend on an object's having no attribute of its own under a name."""
    if type(holder).__dictoffset__ and holder in session.outside:
        origin = session.origin(holder)
        if origin:
            is_absent = Infix("not in", (Literal(name), ir.Attribute(origin, "__dict__")))
            session.attempt.require(ir.Holds(is_absent, f"has its own {name} now", origin))


def definition(session: Session, kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases define under a name, such as a descriptor, taken in as it is."""
    bases = kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        owner = Literal(base, base.__name__)
        if name in vars(base):
            source = ir.Item(ir.Attribute(owner, "__dict__"), Literal(name))
            shown = ir.Attribute(owner, name)
            return session.load((id(base), (vars, name)), vars(base)[name], source, shown)
        if not base.__flags__ & IMMUTABLE_TYPE:
            session.attempt.require(ir.Defines(owner, sys.intern(name), None))
    return MISSING


def can_store(kind: type, name: str) -> bool:
    """Whether `object.__setattr__` would only store the value."""
    has_room = kind.__dictoffset__ or type(lookup(kind, name)) is MemberDescriptorType
    return bool(has_room) and not is_computed(kind, name)


def store(session: Session, holder: Any, name: str, value: Any) -> None:
    """Assign as `object.__setattr__` does, where `can_store` allows it."""
    is_usual = type(holder).__setattr__ in SETTERS
    if is_own(session, holder):
        require_definition(session, type(holder), name)
        (setattr if is_usual else object.__setattr__)(holder, name, value)
        return
    place, waiting = _home(holder, name), attribute_store(session, holder, name, value)
    if not is_usual:
        put = partial(object.__setattr__, holder, name)
        step = partial(_raw_store, session.locate(holder), name)
        waiting = PendingStore(holder, put, step, value)
    session.store(place, waiting)
    if place[0] != id(holder) and name not in namespace_of(holder):
        session.grown.add(place[0])


def take_back(session: Session, holder: Any, name: str) -> bool:
    """Delete an attribute of an outside object, if it is only a store that is still waiting."""
    place = _home(holder, name)
    waiting = session.stores.get(place)
    if waiting is None or waiting.holder is not holder or place[0] == id(holder):
        return False
    if name in namespace_of(holder):
        return False
    require_lacking(session, holder, name)
    del session.stores[place]
    return True


def _raw_store(origin: Ref, name: str, value: ir.Expression) -> ir.ReplayStep:
    return ir.HostCall(Computed(Literal(object.__setattr__), (origin, Literal(name), value)))
