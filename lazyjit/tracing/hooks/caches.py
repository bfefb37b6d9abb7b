"""Calls that answer from a cache. A replay asks the cache too, among its guards."""

from __future__ import annotations

import gc
from functools import partial
from itertools import chain
from typing import Any

from lazyjit.frontend.concrete.packages import is_users
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Literal, Local
from lazyjit.replay.objects import ATOMS, MISSING, is_constant
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS, Symbol, read
from lazyjit.tracing.state.wrappers import is_tuple


class _Unfit(Exception):
    pass


class _Key:
    """The arguments of a cached function, as they are now and as a replay has them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.has_symbols = False
        self.has_objects = False  # whether any may have changed since its result was cached

    def of(self, value: Any) -> tuple[Any, ir.Expression]:
        session, kind = self._session, type(value := read(value))
        if kind is Symbol:
            self.has_symbols = True
            return value.value, value.variable
        if kind in ATOMS or is_constant(value):
            return value, Literal(value)
        if kind is tuple:
            parts = [self.of(item) for item in containers.opened(session, value)]
            return tuple(x for x, _ in parts), ir.Build(tuple, tuple(x for _, x in parts))
        if kind is frozenset and (data := containers.as_data(session, value)) is not MISSING:
            return data, Literal(data)
        origin = session.origin(value)
        if origin is None or kind in STAND_INS or kind.__hash__ is None or is_tuple(kind):
            raise _Unfit
        self.has_objects = True
        return value, origin


def _with_keywords(names: tuple[str, ...], function: Any, /, *values: Any) -> Any:
    split = len(values) - len(names)
    return function(*values[:split], **dict(zip(names, values[split:], strict=True)))


def _is_cached(is_typed: bool, names: tuple[str, ...], function: Any, /, *values: Any) -> bool:
    """Whether a call would be a hit. The collector alone is shown the table, and the keys' mark."""
    parts = gc.get_referents(function)[::-1]
    table = next((x for x in parts if type(x) is dict and x is not vars(function)), {})
    split = len(values) - len(names)
    key = values[:split]
    if names:
        mark = next((x for x in parts if type(x) is object), None)
        key += (mark, *chain.from_iterable(zip(names, values[split:], strict=True)))
    if is_typed:
        key += tuple(map(type, values))
    return (key[0] if len(key) == 1 and type(key[0]) in (int, str) else key) in table


def _is_untouched(session: Session) -> bool:
    """Whether the call has done nothing yet, or put nothing off, that other code could notice."""
    attempt, recorder = session.attempt, session.recorder
    is_pending = session.stores or recorder.writes.written or recorder.errors.checks
    return not (is_pending or attempt.has_effects or attempt.written or session.adapter.is_busy)


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The result of a function under `functools.lru_cache`, or MISSING for a foreign call."""
    origin, key = session.origin(function), _Key(session)
    if origin is None or function.cache_parameters()["maxsize"] == 0:
        return MISSING
    try:
        given = [key.of(value) for value in (*args, *kwargs.values())]
    except _Unfit:
        return MISSING
    # A miss runs the function as it is. A library's is taken to read its arguments alone.
    inner = function.__wrapped__
    is_librarys = hasattr(inner, "__code__") and not is_users(inner)
    if (key.has_objects or not is_librarys) and not _is_untouched(session):
        return MISSING
    if type(origin) is Local:
        session.require_identity(function)
    values, operands = [x for x, _ in given], tuple(x for _, x in given)
    # A replay's guards come before its draws and prints, and before it knows its path.
    body, is_cached = session.attempt.body, None
    callee = origin if type(origin) is Local else Literal(function, function.__name__)
    if not is_librarys and (body.has_acted or body.has_exits):
        is_cached = partial(_is_cached, function.cache_parameters()["typed"], tuple(kwargs))
        if session.attempt.is_dry and body.has_acted and not is_cached(function, *values):
            return MISSING
        if key.has_symbols:  # any call may be a miss, so it waits for its turn
            session.attempt.test(ir.Let(in_turn := Local(), callee))
            callee, is_cached = in_turn, None
    shown = source = Computed(callee, operands)
    if kwargs:
        source = Computed(Literal(partial(_with_keywords, tuple(kwargs))), (callee, *operands))
    value = _with_keywords(tuple(kwargs), function, *values)
    if is_cached:
        if not is_cached(function, *values):
            session.attempt.forbid(f"{function.__name__}() keeps its cache in an unknown way")
        is_hit = Computed(Literal(is_cached), (callee, *operands))
        session.attempt.require(ir.Holds(is_hit, "has no such result in its cache", callee))
    held = session.recall(place := (id(function), source), value)
    return session.load(place, value, source, shown) if held is MISSING else held


def dispatched(session: Session, function: Any, kind: type) -> Any:
    """The function that one under `functools.singledispatch` has for a class."""
    session.require_identity(function)
    source = Computed(Literal(function.dispatch, function.__name__), (Literal(kind),))
    value = function.dispatch(kind)
    held = session.recall(place := (id(function), kind), value)
    return session.load(place, value, source) if held is MISSING else held
