"""Decide how each call is made: inlined, by a stand-in, by the frontend, or as foreign code."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from time import perf_counter_ns
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit import events, frontend, settings
from lazyjit.events import Site
from lazyjit.frontend import LAZY_TYPES
from lazyjit.frontend.concrete import sites
from lazyjit.linking.recognition import is_numbas
from lazyjit.remedies import Remedy
from lazyjit.replay.objects import (
    ATOMS,
    CONTAINERS,
    MISSING,
    is_constant,
    lookup,
    name_of,
)
from lazyjit.tracing.hooks import (
    attributes,
    builtin_calls,
    containers,
    gradient_calls,
    host_calls,
    inlining,
    instances,
    library,
    numba_calls,
    routines,
)
from lazyjit.tracing.hooks.builtin_calls import CALLING_BACK, CALLS, STREAMS
from lazyjit.tracing.hooks.inlining import Inliner
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.attempt import Engine
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator, TracedBase

# A hooked call uses the C stack, which is shorter than Python's. Deeper calls are foreign.
_DEEPEST_HELPERS = 64
# These are a hundred times quicker on a long run of numbers than their stand-ins.
_ITERATING = {all, any, list, max, min, sorted, sum, tuple}


class Callee(Enum):
    """What a prepared call runs."""

    NOTHING = auto()  # the result is there already
    HELPER = auto()
    FOREIGN = auto()


Prepared = tuple[Callee, Callable[[], Any]]


def _done(value: Any) -> Prepared | None:
    return None if value is MISSING else (Callee.NOTHING, lambda: value)


def _untraceable(function: object) -> str:
    remedy = Remedy.PRINT if function is print else Remedy.FOREIGN
    return remedy.of(f"{name_of(function)}() cannot be traced")


def _may_resize(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        return "resize" in function.__code__.co_names
    return type(function) is BuiltinFunctionType and function.__name__ == "resize"


def _stream(items: Any, function: Any, args: Arguments) -> HookedIterator:
    is_view = getattr(function, "__objclass__", None) is dict
    return HookedIterator(iter(items), function.__get__(args[0]) if is_view else None)


class Caller:
    """The hooks for calls. One prepares a call, the user's frame makes it, and one ends it."""

    def __init__(self, inliner: Inliner) -> None:
        self._inliner, self._session = inliner, inliner.session
        self.prepared: Callable[[], Any] = tuple  # the call that the user's frame is about to make
        self._depth = 0  # of inlined calls
        self._timed: tuple[Site, int] | None = None  # a foreign call under way, and its start

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee:
        callee, self.prepared = self._prepare(function, args, kwargs)
        if events.listeners and callee is Callee.FOREIGN and not self._session.is_over:
            self._timed = sites.site_of(name_of(function)), perf_counter_ns()
        return callee

    def stream(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee:
        """Prepare a call whose result is about to be iterated."""
        callee, self.prepared = self._prepare(function, args, kwargs, streams=True)
        return callee

    def result(self, callee: Callee, value: Any) -> Any:
        self.prepared = tuple
        if callee is Callee.HELPER:
            self._depth -= 1
        elif self._timed:  # timed from here, since a frame in between would be seen
            (site, start), self._timed = self._timed, None
            events.emit(events.ForeignCall(site, start, perf_counter_ns()))
        return self._session.returned(value) if callee is Callee.FOREIGN else value

    def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make a whole call, on behalf of a builtin or a property."""
        return self.result(self.call(function, *args, **kwargs), self.prepared())

    def enter(self, function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
        """Prepare to call what a decorator was given, which is inlined wherever it is installed."""
        is_python = type(function) is FunctionType and inlining.package_of(function) != "numpy"
        prepared = self._helper(function, args, kwargs) if is_python else None
        return prepared or self._prepare(function, args, kwargs)

    def _prepare(
        self, function: Any, args: Arguments, kwargs: Keywords, *, streams: bool = False
    ) -> Prepared:
        session = self._session
        if prepared := _done(gradient_calls.call(self, session, function, args, kwargs)):
            return prepared
        if prepared := _done(session.adapter.apply(function, args, kwargs)):
            return prepared
        if prepared := _done(host_calls.call(session, function, args, kwargs)):
            return prepared
        if not session.is_over and (prepared := self._known(function, args, kwargs, streams)):
            return prepared
        reason = "a call" if session.is_over else _untraceable(function)
        values = session.hand_over([function, *args, *kwargs.values()], reason)
        if _may_resize(values[0]):  # NumPy refuses an array to which there is a weak reference
            session.recorder.bindings.ledger.clear()
        named = dict(zip(kwargs, values[len(args) + 1 :], strict=True))
        aligned = self._inliner.aligned(values[0])
        return Callee.FOREIGN, partial(aligned, *values[1 : len(args) + 1], **named)

    def _known(
        self, function: Any, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Prepared | None:
        session, kind = self._session, type(function)
        if kind is ArrayMethod:
            return _done(library.call_method(session, function, args, kwargs))
        if is_numbas(function):
            return _done(numba_calls.call(session, function, args, kwargs))
        if kind is MethodType and issubclass(type(function.__func__), FunctionType | TracedBase):
            inner, owner = (attributes.load(session, function, n) for n in ("__func__", "__self__"))
            return self._known(inner, (owner, *args), kwargs, streams)
        if kind is BuiltinFunctionType and not is_constant(function):
            return self._builtin_method(function, args, kwargs, streams)
        if prepared := _done(routines.call(session, function, args, kwargs)):
            return prepared
        if kind is FunctionType and inlining.package_of(function) != "numpy":
            return (
                self._helper(function, args, kwargs) if self._inliner.is_users(function) else None
            )
        if issubclass(kind, TracedBase):
            return self._traced(function, args, kwargs)
        if issubclass(kind, partial) and kind.__call__ is partial.__call__:
            inner, first, named = (
                attributes.load(session, function, n) for n in ("func", "args", "keywords")
            )
            args = (*containers.opened(session, first), *args)
            return self._prepare(inner, args, containers.opened(session, named) | kwargs)
        if kind is FunctionType or is_constant(function):
            session.require_identity(function)
            return self._by_identity(function, args, kwargs, streams)
        if issubclass(type(lookup(kind, "__call__")), FunctionType | TracedBase):
            method = attributes.load(session, kind, "__call__")
            return self._known(method, (function, *args), kwargs, streams)
        return None

    def _helper(self, function: Any, args: Arguments, kwargs: Keywords) -> Prepared | None:
        self._session.tick()
        is_too_deep = self._depth >= _DEEPEST_HELPERS
        if is_too_deep or self._session.is_over or HookedIterator in map(type, args):
            return None
        if (copy := self._inliner.with_hooks(function, len(args))) is None:
            return None
        self._depth += 1
        return Callee.HELPER, partial(copy, *args, **kwargs)

    def _traced(self, traced: TracedBase, args: Arguments, kwargs: Keywords) -> Prepared | None:
        session, options = self._session, settings.current()
        if any(getattr(options, name) != value for name, value in traced._options.items()):
            return None
        # Under plain NumPy it would make a choice of its own, so it does when NumPy runs the call.
        if session.attempt.engine is Engine.NUMPY:
            return None
        session.attempt.note_inlined_trace()
        session.require_identity(traced)
        return self.enter(attributes.load(session, traced, "__wrapped__"), args, kwargs)

    def _builtin_method(
        self, method: Any, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Prepared | None:
        session, kind, name = self._session, type(method.__self__), method.__name__
        if not (kind in ATOMS or kind in CONTAINERS or kind is np.ndarray):
            return None
        owner = attributes.load(session, method, "__self__")
        attributes.load(session, method, "__name__")
        if type(owner) in LAZY_TYPES:
            return _done(library.call_method(session, ArrayMethod(owner, name), args, kwargs))
        return self._by_identity(getattr(kind, name), (owner, *args), kwargs, streams)

    def _by_identity(
        self, function: Any, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Prepared | None:
        """Prepare to call a builtin, one of NumPy's functions, or a class."""
        session = self._session
        if function is super:
            return Callee.NOTHING, partial(super, *args, **kwargs)
        may_iterate = library.is_math(function) or function in _ITERATING
        if may_iterate and any(containers.is_bulk(session, value) for value in args):
            return None
        for table in (STREAMS, CALLS) if streams else (CALLS,):
            if stand_in := table.get(function):
                given = (session, *[self.invoke] * (stand_in in CALLING_BACK), *args)
                fits = builtin_calls.fits(stand_in, len(given), tuple(kwargs))
                if fits and (result := stand_in(*given, **kwargs)) is not MISSING:
                    return _done(result if table is CALLS else _stream(result, function, args))
        if handler := library.handler(function, args, kwargs):
            return _done(handler(session, function, args, kwargs))
        if isinstance(function, type):
            return _done(instances.instantiate(self._inliner, self.invoke, function, args, kwargs))
        is_numpys = str(getattr(function, "__module__", "")).startswith("numpy")
        if is_numpys and not LAZY_TYPES.isdisjoint(map(type, args)):
            name = name_of(args[0] if name_of(function) == "__call__" else function)
            frontend.note_fallback(name, Remedy.NO_RULE.of("it has no compiled form"))
        return None
