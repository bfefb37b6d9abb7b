"""Decide how each call is made: inlined, by a stand-in, by the frontend, or as foreign code."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import partial, singledispatch
from time import perf_counter_ns
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from lazyjit import events, frontend, settings
from lazyjit.events import Site
from lazyjit.frontend import LAZY_TYPES, LazyArray
from lazyjit.frontend.concrete import packages, sites
from lazyjit.lines import caller_at
from lazyjit.linking.recognition import is_numbas
from lazyjit.remedies import Remedy
from lazyjit.replay.objects import (
    ATOMS,
    MISSING,
    is_constant,
    lookup,
    name_of,
)
from lazyjit.tracing.hooks import (
    attributes,
    blocks,
    containers,
    fields,
    gradient_calls,
    host_calls,
    inlining,
    instances,
    iterators,
    library,
    messages,
    numba_calls,
    routines,
)
from lazyjit.tracing.hooks.contexts import OpenContexts
from lazyjit.tracing.hooks.inlining import Inliner
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.hooks.natives import Natives
from lazyjit.tracing.state.attempt import Engine
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator, TracedBase

# A hooked call uses the C stack, which is shorter than Python's. Deeper ones are foreign.
_MOST_FRAMES = 160
_BOUND = (FunctionType, TracedBase, fields.CachedFunction, *attributes.C_METHODS)
_DISPATCHING = singledispatch(lambda value: value).__code__  # type: ignore[attr-defined]
_UNDER_ERRSTATE = np.errstate()(lambda: None).__code__


class Callee(Enum):
    """What a prepared call runs."""

    NOTHING = auto()  # the result is there already
    HELPER = auto()
    FOREIGN = auto()


class Initialiser(NamedTuple):
    """What a prepared call runs in place of a class: the `__init__` of this new object."""

    instance: Any


Prepared = tuple[Callee | Initialiser, Callable[[], Any]]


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


def _on_scalars(function: Any, args: Arguments) -> tuple[Any, Arguments]:
    """The same call, but of scalars, if it only reads the number in an array."""
    if type(function) is ArrayMethod:
        array, name = function
        is_read = name == "item" and not args and type(array) is LazyArray and array.size == 1
        return ArrayMethod(array.reshape(())[()], name) if is_read else function, args
    if LazyArray in map(type, args) and (function is float or function is int):
        is_number = [type(x) is LazyArray and not x.ndim and x.dtype.kind != "c" for x in args]
        args = tuple(x[()] if y else x for x, y in zip(args, is_number, strict=True))
    return function, args


def _stack_depth() -> int:
    frame, depth = sys._getframe(), 0
    while frame.f_back:
        frame, depth = frame.f_back, depth + 1
    return depth


def _initialised(instance: Any, result: Any) -> Any:
    if result is not None:
        name = containers.real_type(result).__name__
        raise TypeError(f"__init__() should return None, not {name!r}")
    return instance


class Caller:
    """The hooks for calls. One prepares a call, the user's frame makes it, and one ends it."""

    def __init__(self, inliner: Inliner) -> None:
        self._inliner, self._session = inliner, inliner.session
        self.prepared: Callable[[], Any] = tuple  # the call that the user's frame is about to make
        self.contexts = OpenContexts(self._session)
        self._natives = Natives(self._session, self.contexts)
        self._deepest = _stack_depth() + _MOST_FRAMES
        self._timed: tuple[Site, int] | None = None  # a foreign call under way, and its start

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee | Initialiser:
        callee, self.prepared = self._prepare(function, args, kwargs)
        if events.listeners and callee is Callee.FOREIGN and not self._session.is_over:
            self._timed = sites.site_of(name_of(function)), perf_counter_ns()
        return callee

    def say(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee | Initialiser:
        """Prepare a call that is given f-strings as templates."""
        session = self._session
        is_open = session.attempt.replayable and not session.recorder.tapes
        if is_open and (prepared := _done(messages.call(session, function, args, kwargs))):
            callee, self.prepared = prepared
            return callee
        return self.call(function, *[messages.spelled(session, x) for x in args], **kwargs)

    def stream(self, function: Any, /, *args: Any, **kwargs: Any) -> Callee | Initialiser:
        """Prepare a call whose result is about to be iterated."""
        callee, self.prepared = self._prepare(function, args, kwargs, streams=True)
        return callee

    def result(self, callee: Callee | Initialiser, value: Any) -> Any:
        self.prepared = tuple
        if type(callee) is Initialiser:
            return _initialised(callee.instance, self._session.returned(value))
        if callee is Callee.FOREIGN and self._timed:  # from here, as a frame in between is seen
            (site, start), self._timed = self._timed, None
            events.emit(events.ForeignCall(site, start, perf_counter_ns()))
        return self._session.returned(value) if callee is Callee.FOREIGN else value

    def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make a whole call, on behalf of a builtin or a property."""
        callee = self.call(function, *args, **kwargs)
        if callee is Callee.FOREIGN:  # it may look at its caller's frame
            return self.result(callee, caller_at(sites.site_of("call"))(self.prepared))
        return self.result(callee, self.prepared())

    def enter(self, function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
        """Prepare to call what a decorator was given, which is inlined wherever it is installed."""
        is_python = type(function) is FunctionType and packages.package_of(function) != "numpy"
        prepared = self._helper(function, args, kwargs) if is_python else None
        return prepared or self._prepare(function, args, kwargs)

    def _prepare(
        self, function: Any, args: Arguments, kwargs: Keywords, *, streams: bool = False
    ) -> Prepared:
        session = self._session
        if prepared := _done(gradient_calls.call(self, session, function, args, kwargs)):
            return prepared
        if not session.is_over:
            function, args = _on_scalars(function, args)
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
        real, given = values[0], values[1 : len(args) + 1]
        detacher = None if session.is_over or session.recorder.tapes else session.attempt.detacher
        call = detacher and detacher.prepare_from_trace(real, given, named)
        return Callee.FOREIGN, call or partial(self._inliner.aligned(real), *given, **named)

    def _known(
        self, function: Any, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Prepared | None:
        session, kind = self._session, type(function)
        if kind is ArrayMethod:
            return _done(library.call_method(session, function, args, kwargs))
        if is_numbas(function):
            return _done(numba_calls.call(session, function, args, kwargs))
        if kind is MethodType and issubclass(type(function.__func__), _BOUND):
            inner, owner = (fields.load(session, function, n) for n in ("__func__", "__self__"))
            return self._known(inner, (owner, *args), kwargs, streams)
        if kind is BuiltinFunctionType and not is_constant(function):
            return self._builtin_method(function, args, kwargs, streams)
        if prepared := _done(routines.call(session, function, args, kwargs)):
            return prepared
        if kind is FunctionType:
            return self._python(function, args, kwargs, streams)
        if kind is fields.CachedFunction:
            from lazyjit.tracing.hooks import caches  # kept out of a warm start

            return _done(caches.call(session, function, args, kwargs))
        if issubclass(kind, TracedBase):
            return self._traced(function, args, kwargs)
        if issubclass(kind, partial) and kind.__call__ is partial.__call__:
            inner, first, named = (
                attributes.load(session, function, n) for n in ("func", "args", "keywords")
            )
            args = (*containers.opened(session, first), *args)
            return self._prepare(inner, args, containers.opened(session, named) | kwargs)
        if is_constant(function):
            session.require_identity(function)
            return self._by_identity(function, args, kwargs, streams)
        method = lookup(kind, "__call__")
        if issubclass(type(method), FunctionType | TracedBase) or kind.__module__ == "operator":
            method = fields.load(session, kind, "__call__")
            return self._known(method, (function, *args), kwargs, streams)
        return None

    def _python(
        self, function: FunctionType, args: Arguments, kwargs: Keywords, streams: bool
    ) -> Prepared | None:
        """Prepare to call a Python function."""
        session, package = self._session, packages.package_of(function)
        if function.__code__ is _DISPATCHING and args:
            from lazyjit.tracing.hooks import caches

            kind = attributes.attribute(session, self.invoke, args[0], "__class__")
            return self._prepare(caches.dispatched(session, function, kind), args, kwargs)
        if function.__code__ is _UNDER_ERRSTATE:
            return _done(self._under_errstate(function, args, kwargs))
        is_entered = packages.is_entered(function)
        if package == "numpy" or (package in sys.stdlib_module_names and not is_entered):
            session.require_identity(function)
            prepared = self._by_identity(function, args, kwargs, streams, is_entered)
            if prepared or not is_entered:
                return prepared
        is_inlined = is_entered and session.attempt.enters(function)
        return self._helper(function, args, kwargs) if is_inlined else None

    def _under_errstate(self, wrapper: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Call a function that has `np.errstate` for its decorator."""
        session = self._session
        session.require_identity(wrapper)
        held = (cell.cell_contents for cell in wrapper.__closure__)
        manager = copy.copy(next(value for value in held if type(value) is np.errstate))
        function = fields.load(session, wrapper, "__wrapped__")
        with blocks.SettingsBlock(session, self.contexts, manager):
            return self.invoke(function, *args, **kwargs)

    def _is_too_deep(self) -> bool:
        try:
            sys._getframe(self._deepest)
        except ValueError:
            return False
        return True

    def _helper(self, function: Any, args: Arguments, kwargs: Keywords) -> Prepared | None:
        session, code = self._session, function.__code__
        session.tick()
        if session.is_over or HookedIterator in map(type, args) or self._is_too_deep():
            return None
        if (hooked := self._inliner.with_hooks(function, len(args))) is None:
            return _done(self._without_source(function, args, kwargs))
        if not code.co_flags & inspect.CO_GENERATOR:
            return Callee.HELPER, partial(hooked, *args, **kwargs)
        # The defaults of a function that the trace made may not be real when it would be called.
        has_defaults = function.__defaults__ or function.__kwdefaults__
        call = (
            None if has_defaults and function not in session.outside else (function, args, kwargs)
        )
        return _done(iterators.kept(session, GeneratorType, hooked(*args, **kwargs), call))

    def _without_source(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (
            not function.__code__.co_filename.startswith("<")
            or function not in self._session.outside
        ):
            return MISSING
        if args and instances.is_generated_for_dataclass(type(args[0]), function):
            done = instances.initialise_dataclass(
                self._session, self.invoke, function, args[0], args[1:], kwargs
            )
            if done is not MISSING:
                return done
        from lazyjit.tracing.hooks import generated  # kept out of a warm start

        return generated.call(self._session, function, args, kwargs)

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
        unbound = lookup(kind, name)
        if kind is not np.ndarray and kind not in ATOMS and not fields.is_ordinary(kind):
            return None
        if type(unbound) not in attributes.C_METHODS or unbound.__get__(method.__self__) != method:
            return None
        owner = fields.load(session, method, "__self__")
        fields.load(session, method, "__name__")
        return self._by_identity(unbound, (owner, *args), kwargs, streams)

    def _by_identity(
        self,
        function: Any,
        args: Arguments,
        kwargs: Keywords,
        streams: bool,
        is_entered: bool = False,
    ) -> Prepared | None:
        """Prepare to call a builtin, a class, or a function of NumPy or of the standard library."""
        if function is super:
            return Callee.NOTHING, partial(super, *args, **kwargs)
        if prepared := _done(self._natives.call(self.invoke, function, args, kwargs, streams)):
            return prepared
        if isinstance(function, type):
            return self._construct(function, args, kwargs)
        is_numpys = str(getattr(function, "__module__", "")).startswith("numpy")
        is_counted = is_numpys and not is_entered and not library.handler(function, args, kwargs)
        if is_counted and not LAZY_TYPES.isdisjoint(map(type, args)):
            name = name_of(args[0] if name_of(function) == "__call__" else function)
            frontend.note_fallback(name, Remedy.NO_RULE.of("it has no compiled form"))
        return None

    def _construct(self, kind: type, args: Arguments, kwargs: Keywords) -> Prepared | None:
        session = self._session
        if not instances.is_constructed_by_hooks(kind):
            return _done(instances.plain_value(session, kind, args, kwargs))
        methods = [f for f in (kind.__new__, lookup(kind, "__init__")) if type(f) is FunctionType]
        if any(map(inlining.reads_frames, methods)) or not all(
            map(session.attempt.enters, methods)
        ):
            return None
        instance = instances.allocated(session, self.invoke, kind, args, kwargs)
        if instance is MISSING or kind not in type(instance).__mro__:
            return _done(instance)
        if (init := fields.load(session, type(instance), "__init__")) is object.__init__:
            return _done(instance)
        return Initialiser(instance), self._prepare(init, (instance, *args), kwargs)[1]
