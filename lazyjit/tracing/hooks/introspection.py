"""Stand-ins for the builtins that ask about an object's class and its attributes."""

from __future__ import annotations

import typing
import weakref
from abc import ABCMeta, get_cache_token
from contextlib import suppress
from types import FunctionType, GenericAlias, MethodType, UnionType
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyFlags
from lazyjit.frontend.concrete.packages import is_entered
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, is_constant, lookup
from lazyjit.tracing.hooks import attributes, containers, fields, special_methods, targets
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, real_type
from lazyjit.tracing.hooks.handlers import HandledBlock, foreseen
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.iterators import Resumable
from lazyjit.tracing.state.made import Enclosure
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator

_FORWARDING = (*weakref.ProxyTypes, GenericAlias, super, ArrayMethod, HookedIterator, LazyFlags)


@register(CALLS, type)
def _type(session: Session, invoke: Invoke, value: Any, /) -> Any:
    if type(value) is Resumable and value.kind.__name__ == "generator":
        return value.kind
    return MISSING if issubclass(type(value), ArrayMethod | Enclosure) else real_type(value)


@register(CALLS, callable)
def _callable(session: Session, invoke: Invoke, value: Any, /) -> Any:
    return type(value) is ArrayMethod or callable(value)


def _classes(session: Session, classes: Any) -> list[Any]:
    """The second argument of `isinstance`, as a flat list."""
    if type(classes) is tuple:
        parts = containers.opened(session, classes)
    elif type(classes) is UnionType:
        parts = typing.get_args(classes)
    elif type(classes).__module__ == "typing" and not isinstance(classes, type):
        session.require_identity(classes)
        origin, parts = typing.get_origin(classes), typing.get_args(classes)
        if origin is not typing.Union:
            return [classes if parts or origin is None else origin]
    else:
        return [classes]
    return [kind for part in parts for kind in _classes(session, part)]


def _is_nominal(session: Session, kind: Any, test: str) -> bool:
    """Whether a class's members are those that descend from it, or were registered with it."""
    if not issubclass(type(kind), type):
        return False
    method = lookup(type(kind), test)
    if method is vars(type)[test]:
        return True
    is_concrete = issubclass(type(kind), ABCMeta) and vars(kind).get("_is_protocol") is False
    is_abstract = method is vars(ABCMeta)[test] or (is_concrete and _is_typings(method))
    if is_abstract:
        complaint = "tests for an abstract class, and one has gained members"
        session.attempt.require_setting(get_cache_token, complaint)
    return is_abstract


def _is_typings(method: Any) -> bool:
    return getattr(method, "__module__", None) in ("typing", "typing_extensions")


@register(CALLS, issubclass)
def _issubclass(session: Session, invoke: Invoke, kind: Any, classes: Any, /) -> Any:
    found = _classes(session, classes)
    is_plain = issubclass(type(kind), type) or type(kind) in ATOMS
    if not (is_plain and all(_is_nominal(session, x, "__subclasscheck__") for x in found)):
        return MISSING
    return foreseen(issubclass, kind, tuple(found))


def _class_of(session: Session, invoke: Invoke, value: Any) -> Any:
    """The class that `isinstance` takes a value to have, or MISSING if it may claim another."""
    kind = type(value)
    if kind in STAND_INS:
        return real_type(value)
    if kind is Resumable:
        return value.kind
    is_plain = type(lookup(kind, "__getattribute__")) is not FunctionType
    is_honest = is_plain and lookup(kind, "__class__") is vars(object)["__class__"]
    return kind if is_honest and not issubclass(kind, _FORWARDING) else MISSING


@register(CALLS, isinstance)
def _isinstance(session: Session, invoke: Invoke, value: Any, classes: Any, /) -> Any:
    if (own := _class_of(session, invoke, value)) is MISSING:
        return MISSING
    for kind in _classes(session, classes):
        if _is_nominal(session, kind, "__instancecheck__"):
            outcome = issubclass(own, kind)
        elif isinstance(kind, type) and vars(kind).get("_is_runtime_protocol"):
            outcome = _follows(session, value, kind)
        elif method := special_methods.entered(session, kind, "__instancecheck__"):
            found = own is kind or invoke(method, kind, value)
            outcome = special_methods.truth(session, invoke, found)
        else:
            outcome = MISSING
        if outcome is MISSING:
            outcome = session.foreign(isinstance, "isinstance() runs a class's code", value, kind)
        if outcome:
            return True
    return False


def _follows(session: Session, value: Any, protocol: type) -> Any:
    """Whether a value follows a protocol, or MISSING if it would take its code to tell."""
    if type(value) in STAND_INS:
        example = attributes.example_of(value)
        return MISSING if example is MISSING else isinstance(example, protocol)
    if type(value) not in ATOMS and type(value) not in CONTAINERS:
        members = getattr(protocol, "__protocol_attrs__", None)  # from Python 3.12
        for name in members or vars(typing)["_get_protocol_attrs"](protocol):
            is_known = attributes.has_attribute(session, value, name) is not MISSING
            if not is_known or type(value) is Resumable or fields.is_waiting(session, value, name):
                return MISSING
    return isinstance(value, protocol)


@register(CALLS, np.isscalar)
def _isscalar(session: Session, invoke: Invoke, value: Any, /) -> Any:
    return real_type(value) in np.ScalarType if type(value) in STAND_INS else np.isscalar(value)


@register(CALLS, np.iterable)
def _is_iterable(session: Session, invoke: Invoke, value: Any, /) -> Any:
    kind = type(value)
    if kind in LAZY_TYPES:
        return value.ndim > 0
    if kind in ATOMS or kind in CONTAINERS:
        return np.iterable(value)
    if kind is Resumable:
        return True
    if kind is Composite or lookup(kind, "__iter__") is not lookup(kind, "__getitem__"):
        return MISSING
    return False if lookup(kind, "__iter__") is MISSING else MISSING


def _found(session: Session, invoke: Invoke, holder: Any, name: str) -> Any:
    """An attribute, or MISSING if reading it raises `AttributeError`."""
    with suppress(AttributeError), HandledBlock(session):
        return attributes.attribute(session, invoke, holder, name)
    return MISSING


@register(CALLS, hasattr)
def _hasattr(session: Session, invoke: Invoke, holder: Any, name: Any, /) -> Any:
    if type(name) is not str:
        return MISSING
    if (outcome := attributes.has_attribute(session, holder, name)) is not MISSING:
        return outcome
    session.recorder.raise_pending_errors()
    return _found(session, invoke, holder, name) is not MISSING


@register(CALLS, getattr)
def _getattr(
    session: Session, invoke: Invoke, holder: Any, name: Any, default: Any = MISSING, /
) -> Any:
    if type(name) is not str:
        return MISSING
    has = True if default is MISSING else attributes.has_attribute(session, holder, name)
    if has is not MISSING:
        return attributes.attribute(session, invoke, holder, name) if has else default
    session.recorder.raise_pending_errors()
    return default if (value := _found(session, invoke, holder, name)) is MISSING else value


@register(CALLS, setattr)
def _setattr(session: Session, invoke: Invoke, holder: Any, name: Any, value: Any, /) -> Any:
    if type(name) is not str:
        return MISSING
    return targets.set_attribute(session, invoke, holder, name, value)


@register(CALLS, delattr)
def _delattr(session: Session, invoke: Invoke, holder: Any, name: Any, /) -> Any:
    return targets.delete_attribute(session, invoke, holder, name) if type(name) is str else MISSING


@register(CALLS, vars)
def _vars(session: Session, invoke: Invoke, holder: Any, /) -> Any:
    has_dict = type(holder).__dictoffset__ and type(holder) not in STAND_INS
    return attributes.attribute(session, invoke, holder, "__dict__") if has_dict else MISSING


@register(CALLS, object.__getattribute__)
def _get_of_object(session: Session, invoke: Invoke, holder: Any, name: Any, /) -> Any:
    is_plain = type(name) is str and fields.is_pythons(type(holder))
    return attributes.of_object(session, invoke, holder, name) if is_plain else MISSING


@register(CALLS, object.__setattr__)
def _set_on_object(session: Session, invoke: Invoke, holder: Any, name: Any, value: Any, /) -> Any:
    is_plain = type(name) is str and fields.is_pythons(type(holder))
    return (
        None
        if is_plain and targets.set_on_object(session, invoke, holder, name, value)
        else MISSING
    )


@register(CALLS, object.__init__)
def _init_object(session: Session, invoke: Invoke, instance: Any, /) -> Any:
    return None


@register(CALLS, MethodType)
def _bind(session: Session, invoke: Invoke, function: Any, owner: Any, /) -> Any:
    is_real = function in session.outside or is_constant(function)
    return MethodType(function, owner) if is_real and is_entered(function) else MISSING


@register(CALLS, np.ndarray.__array_namespace__, getattr(np.generic, "__array_namespace__", None))
def _array_namespace(
    session: Session, invoke: Invoke, array: Any, /, api_version: Any = None
) -> Any:
    if (version := as_data(session, api_version)) is MISSING or type(
        array
    ) not in STAND_INS | ATOMS:
        return MISSING
    return foreseen(np.empty(0).__array_namespace__, api_version=version)
