"""Hooks for attributes."""

from __future__ import annotations

import sys
from contextlib import suppress
from enum import Enum, EnumType
from functools import partial
from types import (
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, Lazy, LazyFlags
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal, Ref
from lazyjit.replay.objects import ATOMS, CONTAINERS, LIMITS, MISSING, lookup, name_of
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.hooks.variables import attribute_store, from_global
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.session import Place, Session
from lazyjit.tracing.state.symbols import STAND_INS, Conversion, Symbol
from lazyjit.tracing.state.wrappers import ArrayMethod, TracedBase, is_tuple

Invoke = Function  # makes a whole call under hooks, as reading a property must

# Classes written in C that get and set attributes as `object` does.
_ORDINARY = (object, SimpleNamespace, tuple, dict, list, partial, FunctionType, np.ufunc)
_GETTERS: list[Any] = [kind.__getattribute__ for kind in _ORDINARY]
_SETTERS: tuple[Any, ...] = (object.__setattr__, SimpleNamespace.__setattr__)
_FIELD = type(vars(ArrayMethod)["name"])  # of a named tuple
_C_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_OF_THE_TYPE = ("dtype", "ndim", "shape", "size")  # a scalar's value does not decide these


def _is_data_descriptor(found: Any) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def is_ordinary(kind: type) -> bool:
    """Whether a class reads attributes as `object` does."""
    return kind.__getattribute__ in _GETTERS


def is_generator(value: Any) -> bool:
    """Whether it is one of NumPy's random generators, whose methods `draws` calls."""
    is_random = str(type(value).__module__).startswith("numpy.random.")
    return is_random and type(value) in (np.random.Generator, np.random.RandomState)


def is_computed(kind: type, name: str) -> bool:
    """Whether assigning to the attribute runs a descriptor other than a Python class's slot."""
    found = lookup(kind, name)
    is_slot = type(found) is MemberDescriptorType and "__slots__" in vars(found.__objclass__)
    return _is_data_descriptor(found) and not is_slot


def _home(holder: Any, name: str) -> Place:
    """Where an attribute is kept, which hooked code may also reach through `vars(holder)`."""
    kind = type(holder)
    if issubclass(kind, type) or not kind.__dictoffset__ or _is_data_descriptor(lookup(kind, name)):
        return id(holder), name
    return id(_namespace(holder)), name


def _is_waiting(session: Session, holder: Any, name: str) -> bool:
    return bool(session.stores) and _home(holder, name) in session.stores


def _require_definition(session: Session, kind: type, name: str) -> None:
    """Make the replay depend on what sort of thing a class defines under a name, if anything."""
    for base in kind.__mro__ if session.attempt.replayable else ():
        if not base.__flags__ & _IMMUTABLE_TYPE:
            sort = Literal(type(vars(base)[name])) if name in vars(base) else None
            session.attempt.require(
                ir.Defines(Literal(base, base.__name__), sys.intern(name), sort)
            )
        if name in vars(base):
            return


def load(session: Session, holder: Any, name: str) -> Any:
    """Read an attribute that is known to run nobody's code."""
    if _is_waiting(session, holder, name):
        _require_definition(session, type(holder), name)  # a property would give something else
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
        _require_definition(session, kind, name)
    # The attribute may be deleted, which would leave it to a cached property or `__getattr__`.
    if is_in_dict and hasattr(type(lookup(kind, name)), "__get__"):
        return ir.Item(ir.Attribute(origin, "__dict__"), Literal(name))
    if lookup(kind, "__getattr__") is not MISSING and not issubclass(kind, type):
        return Computed(Literal(object.__getattribute__), (origin, Literal(name)))
    return ir.Attribute(origin, name)


def attribute(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    kind = type(holder)
    if name == "__class__" and kind in STAND_INS:
        return containers.real_type(holder)
    if kind in LAZY_TYPES:
        value = _of_lazy(holder, name)
    elif session.is_over:
        value = MISSING
    elif (value := session.adapter.apply(getattr, (holder, name), {})) is not MISSING:
        return value
    elif kind is Composite:
        pass
    elif kind is ModuleType:
        found = vars(holder).get(name, MISSING)
        if (place := (id(vars(holder)), name)) in session.stores:
            found = session.stores[place].value
        value = found if found is MISSING else from_global(session, found, vars(holder), name)
    elif kind is LazyFlags:
        value = getattr(holder, name)
    elif kind is Symbol and name in _OF_THE_TYPE:
        value = getattr(holder.value, name)
    elif kind is Symbol or kind is Conversion:
        value = getattr(containers.as_data(session, holder), name)
    elif kind in CONTAINERS and name.startswith("__") and name != "__class__":
        value = MISSING  # a special method would take the container away unseen
    elif kind is np.ufunc and (id(getattr(holder, "__dict__", None)), name) in session.stores:
        value = MISSING
    elif kind in ATOMS or kind in CONTAINERS or kind in LIMITS or kind in (slice, np.ufunc):
        value = _unshared(getattr(holder, name))
    elif kind is super:
        value = _of_class(session, invoke, holder.__self__, name, holder.__thisclass__)
    elif issubclass(kind, type):
        value = _of_type(session, holder, name)
    elif issubclass(kind, Enum) and name in ("name", "value"):
        value = load(session, holder, f"_{name}_")
    else:
        value = _of_instance(session, invoke, holder, name)
    if value is MISSING:
        return session.foreign(getattr, f"it reads {name_of(holder)}.{name}", holder, name)
    return value


def _of_lazy(array: Lazy, name: str) -> Any:
    found = getattr(array.__class__, name, MISSING)
    if type(found) in _C_METHODS:
        return MISSING if name.startswith("__") else ArrayMethod(array, name)
    return MISSING if found is MISSING or name.startswith("__") else _unshared(getattr(array, name))


def _unshared(value: Any) -> Any:
    """Copy a tuple: inputs are known by id, and NumPy's own `shape` tuple could be one."""
    return (*value,) if type(value) is tuple else value


def _of_type(session: Session, kind: type, name: str) -> Any:
    if isinstance(kind, EnumType) and name in kind.__members__:
        return kind.__members__[name]
    if name in ("__name__", "__qualname__"):
        return getattr(kind, name)
    found = lookup(kind, name)
    is_simple = type(found) in (FunctionType, classmethod, staticmethod, *_C_METHODS)
    if found is MISSING or _is_data_descriptor(lookup(type(kind), name)):
        return MISSING
    if is_simple or isinstance(found, TracedBase) or not hasattr(type(found), "__get__"):
        return load(session, kind, name)
    return MISSING


def _of_instance(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    kind = type(holder)
    if not is_ordinary(kind):
        return MISSING
    if name == "__class__" and lookup(kind, name) is vars(object)[name]:
        return kind
    found = lookup(kind, name)
    if issubclass(kind, np.ndarray) and callable(found):
        containers.count_left_to_numpy(name, holder)
    if is_generator(holder) and callable(found):
        return getattr(holder, name)
    if type(found) is _FIELD and is_tuple(kind):
        return containers.element(session, holder, kind._fields.index(name))
    if type(found) is MemberDescriptorType or (kind is FunctionType and name == "__name__"):
        with suppress(AttributeError):
            return load(session, holder, name)
        return MISSING
    if _is_data_descriptor(found) and not hasattr(type(found), "__get__"):
        return MISSING  # a validator, which leaves reading to the object's own dict
    if not _is_data_descriptor(found):
        own = _namespace(holder)
        if name in own or _is_waiting(session, holder, name):
            return load(session, holder, name)
        if found is not MISSING and (origin := session.origin(holder)) and own is not _NO_DICT:
            is_absent = Infix("not in", (Literal(name), ir.Attribute(origin, "__dict__")))
            session.attempt.require(ir.Holds(is_absent, f"has its own {name} now", origin))
    return _of_class(session, invoke, holder, name)


_NO_DICT: dict[str, Any] = {}


def _namespace(holder: Any) -> dict[str, Any]:
    if not type(holder).__dictoffset__:
        return _NO_DICT
    namespace: dict[str, Any] = object.__getattribute__(holder, "__dict__")
    return namespace


def _of_class(
    session: Session, invoke: Invoke, holder: Any, name: str, after: type | None = None
) -> Any:
    """An attribute that an object gets from its class, or from the bases that follow `after`."""
    kind = type(holder)
    if after is not None and after not in kind.__mro__:
        return MISSING
    found = lookup(kind, name, after)
    binds = type(found) in (FunctionType, *_C_METHODS) or isinstance(found, TracedBase)
    is_simple = type(found) in (property, classmethod, staticmethod)
    if found is MISSING or not (binds or is_simple or not hasattr(type(found), "__get__")):
        return MISSING
    if _is_data_descriptor(lookup(type(kind), name)):
        return MISSING
    if after is None:
        value = load(session, kind, name)
        if binds or type(found) is staticmethod:  # read from the class, the two look alike
            _require_definition(session, kind, name)
    else:
        origin, raw = session.origin(kind), getattr(super(after, kind), name)
        source = origin and ir.Attribute(Computed(Literal(super), (Literal(after), origin)), name)
        value = session.load((id(after), (id(kind), name)), raw, source)
    if type(found) is property:
        getter = load(session, value, "fget")
        # An AttributeError inside a property falls back on `__getattr__`.
        if getter is None or lookup(kind, "__getattr__") is not MISSING:
            return MISSING
        return invoke(getter, holder)
    return MethodType(value, holder) if binds else value


def has_attribute(session: Session, holder: Any, name: str) -> Any:
    """Whether an ordinary object has an attribute, or MISSING if only running code can tell."""
    kind = type(holder)
    if kind in ATOMS or kind in CONTAINERS:
        return hasattr(holder, name)
    if kind in STAND_INS:
        real = containers.real_type(holder)
        return (
            MISSING if real is np.memmap or kind is Composite else lookup(real, name) is not MISSING
        )
    found = lookup(kind, name)
    if not is_ordinary(kind) or lookup(kind, "__getattr__") is not MISSING:
        return MISSING
    if hasattr(type(found), "__get__") and type(found) not in (FunctionType, MemberDescriptorType):
        return MISSING
    if _is_waiting(session, holder, name):
        return True
    outcome = hasattr(holder, name)
    if holder in session.outside or session.origin(holder):
        complaint = f"has {'lost' if outcome else 'gained'} {name}"
        containers.require_hasattr(session, session.locate(holder), name, outcome, complaint)
    return outcome


def set_attribute(session: Session, holder: Any, name: str, value: Any) -> None:
    kind = type(holder)
    has_room = kind.__dictoffset__ or type(lookup(kind, name)) is MemberDescriptorType
    is_simple = kind.__setattr__ in _SETTERS and has_room and not is_computed(kind, name)
    if session.is_over or kind in STAND_INS or kind is np.ufunc or not is_simple:
        session.foreign(setattr, f"it sets {name_of(holder)}.{name}", holder, name, value)
    elif holder not in session.outside:
        setattr(holder, name, value)
    else:
        place = _home(holder, name)
        session.store(place, attribute_store(session, holder, name, value))
        if place[0] != id(holder) and name not in _namespace(holder):
            session.grown.add(place[0])
