"""Make objects, which can hold lazy values until they leave the trace."""

from __future__ import annotations

import dataclasses
import inspect
from collections import OrderedDict, defaultdict, deque
from enum import Enum, EnumType
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from lazyjit.frontend.concrete.packages import is_entered
from lazyjit.replay.ir import Item, Literal
from lazyjit.replay.objects import ATOMS, MISSING, lookup
from lazyjit.tracing.hooks import attributes, containers, fields, special_methods
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import is_tuple

_EMPTY_AT_FIRST = (object, dict, OrderedDict, defaultdict, deque, SimpleNamespace)


def _native_base(kind: type) -> type:
    return next(base for base in kind.__mro__ if base.__flags__ & fields.IMMUTABLE_TYPE)


def _can_be_own(kind: Any) -> bool:
    """Whether `state.made` can look inside an object of this class, and nobody sees it die."""
    if not isinstance(kind, type) or lookup(kind, "__del__") is not MISSING:
        return False
    return _native_base(kind) in _EMPTY_AT_FIRST or is_tuple(kind)


def _own(session: Session, instance: Any) -> Any:
    session.outside.made[id(instance)] = type(instance)
    return instance


def _allocate(new: Any, session: Session, invoke: Invoke, kind: Any, /, *_: Any, **__: Any) -> Any:
    """A `__new__` that leaves the arguments to `__init__`."""
    if not _can_be_own(kind) or is_tuple(kind):
        return MISSING
    return _own(session, foreseen(new, kind))


for _base in _EMPTY_AT_FIRST[1:]:
    CALLS[_base.__new__] = partial(_allocate, _base.__new__)


@register(CALLS, object.__new__)
def _new_object(session: Session, invoke: Invoke, kind: Any, /) -> Any:
    return _allocate(object.__new__, session, invoke, kind)


@register(CALLS, tuple.__new__)
def _new_tuple(session: Session, invoke: Invoke, kind: Any, items: Any = (), /) -> Any:
    if not (_can_be_own(kind) and is_tuple(kind)):
        return MISSING
    return tuple.__new__(kind, list(special_methods.iterate(session, invoke, items)))


@register(CALLS, partial)
def _partial(session: Session, invoke: Invoke, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function) is partial and not vars(function):  # Python joins the two
        inner, first, named = (
            fields.load(session, function, n) for n in ("func", "args", "keywords")
        )
        args = *containers.opened(session, first), *args
        function, kwargs = inner, containers.opened(session, named) | kwargs
    if isinstance(function, partial) or not callable(function):
        return MISSING
    return _own(session, partial(function, *args, **kwargs))


def plain_value(session: Session, kind: type, args: Arguments, kwargs: Keywords) -> Any:
    """An exception or an enum's member, if making it runs nobody's code. Otherwise MISSING."""
    if issubclass(kind, BaseException):
        is_plain = not any(
            type(lookup(kind, n)) in (FunctionType, staticmethod) for n in ("__new__", "__init__")
        )
    else:
        is_plain = type(kind) is EnumType and len(args) == 1
        is_plain = is_plain and lookup(kind, "_missing_") is vars(Enum)["_missing_"]
    if not is_plain or kwargs or list in map(type, args):
        return MISSING
    return MISSING if (data := as_data(session, args)) is MISSING else kind(*data)


def is_constructed_by_hooks(kind: type) -> bool:
    """Whether `allocated`, and then its `__init__`, do what calling a class does."""
    if lookup(type(kind), "__call__") is not type.__call__ or not _can_be_own(kind):
        return False
    methods = (kind.__new__, lookup(kind, "__init__"))
    is_pythons = [type(method) is FunctionType for method in methods]
    if is_tuple(kind) and not is_pythons[0]:
        return False
    return all(is_entered(x) for x, y in zip(methods, is_pythons, strict=True) if y)


def allocated(
    session: Session, invoke: Invoke, kind: Any, args: Arguments, kwargs: Keywords
) -> Any:
    """What a class's `__new__` gives, or MISSING if the arguments are for an error to name."""
    new = fields.load(session, kind, "__new__")
    if new is not object.__new__:
        return invoke(new, kind, *args, **kwargs)
    if (args or kwargs) and lookup(kind, "__init__") is object.__init__:
        return MISSING
    return _new_object(session, invoke, kind)


def is_generated_for_dataclass(kind: type, init: Any) -> bool:
    is_generated = type(init) is FunctionType and init.__code__.co_filename == "<string>"
    return is_generated and dataclasses.is_dataclass(kind)


def initialise_dataclass(
    session: Session, invoke: Invoke, init: Any, instance: Any, args: Arguments, kwargs: Keywords
) -> Any:
    """Do what a dataclass's generated `__init__` would, which has no source. Or give MISSING."""
    kind = type(instance)
    owner = next((base for base in kind.__mro__ if vars(base).get("__init__") is init), None)
    if owner is None or "__dataclass_fields__" not in vars(owner):
        return MISSING
    session.require_identity(init)
    found, signature = dataclasses.fields(owner), inspect.signature(init)
    if {field.name for field in found if field.init} != set(list(signature.parameters)[1:]):
        return MISSING
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError:
        return MISSING
    options = vars(owner)["__dataclass_params__"]
    assign = object.__setattr__ if options.frozen else setattr
    for field in found:
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = invoke(_fixed(session, field.default_factory))
        elif field.init:
            value = _fixed(session, signature.parameters[field.name].default)
        elif field.default is not dataclasses.MISSING and "__slots__" in vars(owner):
            value = _fixed(session, field.default)
        else:
            continue
        invoke(assign, instance, field.name, value)
    if "__post_init__" in init.__code__.co_names:
        invoke(attributes.attribute(session, invoke, instance, "__post_init__"))
    return None


def _fixed(session: Session, value: Any) -> Any:
    """Take in something that a generated function holds for good."""
    if type(value) in ATOMS or (session.origin(value) and type(value) is not np.ndarray):
        return value
    return session.load((id(value), _fixed), value, Item(Literal([value]), Literal(0)))
