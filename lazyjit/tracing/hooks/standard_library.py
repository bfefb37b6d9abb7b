"""Stand-ins for the standard library's pure helpers. Importing this adds them to the table."""

from __future__ import annotations

import collections
import copy
import functools
import importlib
import inspect
import keyword
import operator
import re
import sys
import textwrap
import warnings
from datetime import datetime, timezone
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Literal
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, is_constant, lookup
from lazyjit.tracing.hooks import (
    attributes,
    containers,
    context_variables,  # noqa: F401 - it adds stand-ins too
    fields,
    imports,
    mappings,
    overloading,
    special_methods,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.handlers import as_foreseen
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS

# Their results hold nothing that can change, or nothing that others have.
_PURE = (
    *(re.compile, re.escape, re.findall, re.fullmatch, re.match, re.search, re.split, re.sub),
    *(getattr(re.Pattern, name) for name in "findall fullmatch match search split sub".split()),
    *(getattr(re.Match, name) for name in "end group groupdict groups span start".split()),
    *(textwrap.dedent, textwrap.fill, textwrap.indent, textwrap.wrap, keyword.iskeyword),
    *(operator.attrgetter, operator.itemgetter, np.geterr, np.lib.array_utils.normalize_axis_index),
)
_IMMUTABLE = (re.Pattern, re.Match, operator.attrgetter, operator.itemgetter)
_DEEPEST_WRAPPING = 16


def _pure(
    function: Function, session: Session, invoke: Invoke, /, *args: Any, **kwargs: Any
) -> Any:
    def fixed(value: Any) -> Any:
        if type(value) in _IMMUTABLE:
            session.require_identity(value)
            return value
        return MISSING if callable(value) else as_data(session, value)

    given, named = list(map(fixed, args)), {key: fixed(value) for key, value in kwargs.items()}
    if any(value is MISSING for value in (*given, *named.values())):
        return MISSING
    try:
        result = function(*given, **named)
    except Exception as error:
        as_foreseen(error)
    if type(result) in _IMMUTABLE and not session.origin(result):
        session.as_constant(result, f"a {type(result).__name__}")
    return result


CALLS.update({function: functools.partial(_pure, function) for function in _PURE})


@register(CALLS, operator.itemgetter.__call__, operator.attrgetter.__call__)
def _get_parts(session: Session, invoke: Invoke, getter: Any, holder: Any, /) -> Any:
    session.require_identity(getter)
    if (keys := as_data(session, (*getter.__reduce__()[1],))) is MISSING:
        return MISSING
    if type(getter) is operator.itemgetter:
        found = [special_methods.item(session, invoke, holder, key) for key in keys]
    else:
        read = functools.partial(attributes.attribute, session, invoke)
        found = [functools.reduce(read, key.split("."), holder) for key in keys]
    return tuple(found) if len(found) > 1 else found[0]


@register(CALLS, vars(collections)["_count_elements"])
def _count(session: Session, invoke: Invoke, counter: Any, items: Any, /) -> Any:
    if containers.is_bulk(session, items) or type(counter) is not collections.Counter:
        return MISSING
    for item in special_methods.iterate(session, invoke, items):
        total = overloading.binary(session, invoke, "Add", invoke(dict.get, counter, item, 0), 1)
        special_methods.set_item(session, invoke, counter, item, total)
    return None


@register(CALLS, dir)
def _dir(session: Session, invoke: Invoke, value: Any, /) -> Any:
    kind = type(value)
    if not fields.is_pythons(kind) or lookup(kind, "__dir__") is not object.__dir__:
        return MISSING
    if not fields.is_ordinary(kind) or not kind.__dictoffset__:
        return MISSING
    session.attempt.require(ir.Equal(Computed(Literal(dir), (Literal(kind),)), Literal(dir(kind))))
    own = containers.keys(session, attributes.attribute(session, invoke, value, "__dict__"))
    return sorted({*dir(kind), *own})


@register(CALLS, importlib.import_module)
def _import_module(session: Session, invoke: Invoke, name: Any) -> Any:
    if type(name) is not str or (name not in sys.modules and not sites.is_in_library()):
        return MISSING
    modules = imports.loaded_modules(session)
    try:
        importlib.import_module(name)
    except ImportError as error:
        containers.has_key(session, modules, name)
        as_foreseen(error)
    return containers.element(session, modules, name)


@register(CALLS, warnings.catch_warnings)
def _catch_warnings(session: Session, invoke: Invoke, /, **options: Any) -> Any:
    named = {name: as_data(session, value) for name, value in options.items()}
    if any(x is MISSING for x in named.values()) or named.get("record") or named.get("module"):
        return MISSING
    manager = warnings.catch_warnings(**named)
    session.outside.made[id(manager)] = warnings.catch_warnings
    return manager


def _stamp(function: Function, session: Session, invoke: Invoke, /, *args: Any) -> Any:
    """A time or an identifier, with which a library marks its work. Each replay makes a new one."""
    attempt = session.attempt
    if not (attempt.replayable and sites.is_in_library() and set(map(type, args)) <= {timezone}):
        return MISSING
    make = functools.partial(function, *args)
    step = Computed(Literal(function), tuple(map(session.locate, args)))
    variable, stamp = attempt.call_simple(step, make, make, is_seen=False)
    session.origins[id(stamp)] = variable, stamp
    return stamp


def note_imports() -> None:
    """Add the stand-ins for the modules that are not worth importing unless the program has."""
    if (uuid := sys.modules.get("uuid")) and uuid.uuid4 not in CALLS:
        CALLS[uuid.uuid4] = functools.partial(_stamp, uuid.uuid4)


CALLS[datetime.now] = functools.partial(_stamp, datetime.now)


def _signature_parts(function: Any) -> list[Any] | None:
    """All that a function's signature is made from, or None if it is found in another way."""
    parts: list[Any] = []
    for _ in range(_DEEPEST_WRAPPING):
        if type(function) is not FunctionType:
            return None
        own, tables = vars(function), (function.__kwdefaults__ or {}, function.__annotations__)
        parts += function.__code__, function.__defaults__, own.get("__signature__")
        parts += (part for table in tables for pair in table.items() for part in pair)
        if "__wrapped__" not in own:
            return parts
        function = own["__wrapped__"]
    return None


def _has_signature_of(function: Any, parts: list[Any]) -> bool:
    found = _signature_parts(function) or []
    return len(found) == len(parts) and all(map(operator.is_, found, parts))


def _with_guarded_signature(session: Session, callee: Any) -> Any:
    """A real function or method like this one, whose signature is now guarded. Or MISSING."""
    if is_constant(function := callee) and not isinstance(callee, type):
        return callee
    if type(callee) is MethodType:
        function = fields.load(session, callee, "__func__")
        callee = MethodType(function, MISSING)
    elif type(callee) is type and lookup(callee, "__new__") is vars(object)["__new__"]:
        if hasattr(callee, "__signature__") or hasattr(callee, "__wrapped__"):
            return MISSING
        function = fields.load(session, callee, "__init__")
    origin = session.origin(function)
    if origin is None or (parts := _signature_parts(function)) is None:
        return MISSING
    if any(store.holder is function for store in session.stores.values()):
        return MISSING
    is_same = Computed(Literal(_has_signature_of), (origin, Literal(parts)))
    session.attempt.require(ir.Holds(is_same, "has another signature now", origin))
    return callee


@register(CALLS, inspect.signature)
def _signature(session: Session, invoke: Invoke, function: Any, /) -> Any:
    if (real := _with_guarded_signature(session, function)) is MISSING:
        return MISSING
    if not session.origin(signature := inspect.signature(real)):
        session.as_constant(signature, "a signature")
    return signature


@register(CALLS, inspect.getfullargspec)
def _argspec(session: Session, invoke: Invoke, function: Any, /) -> Any:
    if (real := _with_guarded_signature(session, function)) is MISSING:
        return MISSING
    found = inspect.getfullargspec(real)

    def own(part: Any) -> Any:
        if type(part) not in (tuple, dict) or not part:
            return part
        session.as_constant(part, "a signature")
        return type(part)(containers.opened(session, part))

    return inspect.FullArgSpec(*map(own, found))


@register(CALLS, inspect.getattr_static)
def _getattr_static(
    session: Session, invoke: Invoke, holder: Any, name: Any, default: Any, /
) -> Any:
    """Only for an attribute that is not there, since that is what it is used to learn."""
    kind = containers.real_type(holder)
    if type(name) is not str or type(holder) is Composite or lookup(kind, name) is not MISSING:
        return MISSING
    if type(holder) not in STAND_INS and kind not in ATOMS and kind not in CONTAINERS:
        if not fields.is_ordinary(kind) or name in fields.namespace_of(holder):
            return MISSING
        if fields.is_waiting(session, holder, name):
            return MISSING
        attributes.require_absent(session, holder, name)
    return MISSING if kind is np.memmap else default


def _is_its_own_copy(value: Any) -> bool:
    kind = type(value)
    is_number = kind in STAND_INS and kind not in LAZY_TYPES and kind is not Composite
    is_fixed = kind is FunctionType or (is_constant(value) and isinstance(value, type))
    return kind in ATOMS or is_number or is_fixed


@register(CALLS, copy.copy)
def _copy(session: Session, invoke: Invoke, value: Any, /) -> Any:
    kind = type(value)
    if _is_its_own_copy(value) or kind is tuple or kind is frozenset:
        return value
    if kind in LAZY_TYPES:
        return copy.copy(value)
    return containers.opened(session, value) if kind in (list, dict) else MISSING


@register(CALLS, copy.deepcopy)
def _deepcopy(session: Session, invoke: Invoke, value: Any, /) -> Any:
    """Only for an array, or a container of numbers and text, in which nothing can be shared."""
    kind = type(value)
    if kind in (tuple, list, dict):
        items = containers.opened(session, value)
        if not all(map(_is_its_own_copy, items.values() if kind is dict else items)):
            return MISSING
    return MISSING if kind in mappings.SETS else _copy(session, invoke, value)
