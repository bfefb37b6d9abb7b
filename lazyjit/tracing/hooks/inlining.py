"""Inline Python functions: call copies of them that have this session's hooks."""

from __future__ import annotations

import inspect
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.packages import is_entered
from lazyjit.frontend.concrete.packages import package_of as package_of
from lazyjit.replay import ir
from lazyjit.replay.ir import Infix, Literal
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.rewrite import looping
from lazyjit.tracing.rewrite.expressions import GLOBALS, HOOKS
from lazyjit.tracing.rewrite.statements import hooked
from lazyjit.tracing.state.session import Session

_FRAME_READERS = frozenset({"_getframe", "currentframe", "stack"})


def reads_frames(function: FunctionType) -> bool:
    """Whether a function may look at its caller's frame."""
    if _FRAME_READERS.isdisjoint(function.__code__.co_names):
        return False
    return not {"sys", "inspect", "_getframe", "currentframe"}.isdisjoint(
        function.__code__.co_names
    )


def _hooked_code(function: FunctionType) -> object:
    if not function.__code__.co_flags & inspect.CO_GENERATOR:
        return hooked(function)
    from lazyjit.tracing.rewrite.generators import hooked_generator  # kept out of a warm start

    return hooked_generator(function)


class Inliner:
    """Makes and caches the hooked copies of functions for one session."""

    def __init__(self, session: Session, hooks: object, package: str | None) -> None:
        self.session = session
        self._hooks = hooks  # what the copies call
        self._outer_package, sites.tracing.package = sites.tracing.package, package or ""
        self._aligned: dict[int | str, tuple[Any, Any]] = {}  # with what plain loops call for them

    def close(self) -> None:
        self._hooks, sites.tracing.package = None, self._outer_package
        self._aligned.clear()

    def with_hooks(self, function: FunctionType, given: int) -> FunctionType | None:
        """The hooked copy of a function, for a call with so many positional arguments."""
        session, original = self.session, function.__code__
        uses_defaults = given < original.co_argcount or original.co_kwonlyargcount > 0
        if copy := session.inlined.get((id(function), uses_defaults)):
            return copy
        if not isinstance(code := _hooked_code(function), CodeType):
            return None
        defaults, keyword_defaults = function.__defaults__, function.__kwdefaults__
        if is_outside := function in session.outside:
            _guard_code(session, function)
            if uses_defaults:
                defaults = _load_defaults(session, function, "__defaults__")
                defaults = defaults and tuple(defaults)
                keyword_defaults = _load_defaults(session, function, "__kwdefaults__")
        copy = self._copy(function, code, defaults, keyword_defaults)
        if is_outside:
            session.inlined[id(function), uses_defaults] = copy
        return copy

    def aligned(self, function: Any) -> Any:
        """What to call on real values, so that each ufunc keeps one implementation in this call."""
        kind, ufuncs = type(function), self.session.attempt.ufuncs
        if not self.session.is_over:
            return ufuncs.around(function)
        if not ufuncs.ours:
            return looping.with_loops(function)
        if kind is MethodType and type(function.__func__) is FunctionType:
            return MethodType(self.aligned(function.__func__), function.__self__)
        is_python = kind is FunctionType
        if not (is_python or kind is np.ufunc or kind is BuiltinFunctionType):
            return function
        # A lambda or a bound method may be a new object on every turn.
        key = id(function.__code__) if is_python else function.__name__
        known, aligned = self._aligned.get(key, (None, None))
        if known is not function:
            aligned = self._plain_copy(function) if is_python else ufuncs.around_in_loop(function)
            self._aligned[key] = function, aligned
        return aligned

    def _plain_copy(self, function: FunctionType) -> FunctionType:
        code = hooked(function, plain=True) if is_entered(function) else None
        if not isinstance(code, CodeType):
            return function
        return self._copy(function, code, function.__defaults__, function.__kwdefaults__)

    def _copy(
        self, function: FunctionType, code: CodeType, defaults: Any, named: Any
    ) -> FunctionType:
        copy = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
        copy.__qualname__ = function.__qualname__  # errors about arguments give it
        copy.__kwdefaults__ = {**(named or {}), HOOKS: self._hooks, GLOBALS: copy.__globals__}
        return copy


def _load_defaults(session: Session, function: FunctionType, name: str) -> Any:
    value, origin = getattr(function, name), session.origin(function)
    held = session.load((id(function), name), value, origin and ir.Attribute(origin, name))
    return held and containers.opened(session, held)


def _guard_code(session: Session, function: FunctionType) -> None:
    """Guard what an outside function runs, and take in the cells that it closes over."""
    origin = session.locate(function)
    # A function that the replay itself keeps cannot come to have other globals.
    for name in ("__code__",) if type(origin) is Literal else ("__code__", "__globals__"):
        is_same = Infix("is", (ir.Attribute(origin, name), Literal(getattr(function, name))))
        session.attempt.require(ir.Holds(is_same, "is another function now", origin))
    known = session.origin(function)
    for index, cell in enumerate(function.__closure__ or ()):
        source = known and ir.Cell(known, index, function.__code__.co_freevars[index])
        session.load((id(function), index), cell, source)
