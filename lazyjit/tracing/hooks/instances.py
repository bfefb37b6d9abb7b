"""Make objects of simple classes, which can hold lazy values until they leave the trace."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABCMeta
from types import FunctionType
from typing import Any

from lazyjit.replay.objects import (
    ATOMS,
    MISSING,
    all_atoms,
    lookup,
)
from lazyjit.tracing.hooks import attributes, containers
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.inlining import Inliner
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import is_tuple


def instantiate(
    inliner: Inliner, invoke: Invoke, kind: type, args: Arguments, kwargs: Keywords
) -> Any:
    """The new object, or MISSING if the class must be called as foreign code."""
    session = inliner.session
    if type(kind) not in (type, ABCMeta) or lookup(kind, "__del__") is not MISSING:
        return MISSING
    new: Any = kind.__new__
    init = lookup(kind, "__init__")
    if is_tuple(kind) and str(new.__module__).startswith("namedtuple_") and init is object.__init__:
        if kind.__dictoffset__:
            return MISSING
        defaults = attributes.load(
            session, attributes.load(session, kind, "__new__"), "__defaults__"
        )
        is_complete = len(args) + len(kwargs) >= len(kind._fields)  # type: ignore[attr-defined]
        return kind(*args, **kwargs) if is_complete or _are_atoms(session, defaults) else MISSING
    if (
        new is not object.__new__
        or type(init) is not FunctionType
        or not attributes.is_ordinary(kind)
    ):
        return MISSING
    init = attributes.load(session, kind, "__init__")
    if dataclasses.is_dataclass(kind) and init.__code__.co_filename == "<string>":
        return _dataclass(session, invoke, kind, init, args, kwargs)
    if not inliner.is_users(init):
        return MISSING
    instance = _make(session, kind)
    if (result := invoke(init, instance, *args, **kwargs)) is not None:
        name = containers.real_type(result).__name__
        raise TypeError(f"__init__() should return None, not {name!r}")
    return instance


def _are_atoms(session: Session, values: Any) -> bool:
    data = as_data(session, values or ())
    return data is not MISSING and all_atoms(data)


def _make(session: Session, kind: type) -> Any:
    instance: Any = object.__new__(kind)
    session.outside.made[id(instance)] = kind
    return instance


def _dataclass(
    session: Session,
    invoke: Invoke,
    kind: Any,
    init: FunctionType,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    """Build a dataclass as its generated `__init__` would, which has no source to inline."""
    session.require_identity(init)
    names = [field.name for field in dataclasses.fields(kind)]
    signature = inspect.signature(init)
    is_frozen = kind.__dataclass_params__.frozen
    if names != list(signature.parameters)[1:] or not (
        is_frozen or kind.__setattr__ is object.__setattr__
    ):
        return MISSING
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError:
        return MISSING
    values = {name: given.get(name, signature.parameters[name].default) for name in names}
    if any(type(values[name]) not in ATOMS for name in names if name not in given):
        return MISSING
    if any(attributes.is_computed(kind, name) for name in names):
        return MISSING
    instance = _make(session, kind)
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    if "__post_init__" in init.__code__.co_names:
        invoke(attributes.attribute(session, invoke, instance, "__post_init__"))
    return instance
