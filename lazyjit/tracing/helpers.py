"""Give a Python function its hooks for one session, if it is the user's own."""

from __future__ import annotations

from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lazyjit.tracing import containers, texts
from lazyjit.tracing.expressions import GLOBALS, HOOKS
from lazyjit.tracing.rewrite import hooked
from lazyjit.tracing.session import Session
from lazyjit.tracing.tape import Variable

_NEVER_HOOKED = ("lazyjit", "numpy")


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_users(session: Session, function: FunctionType) -> bool:
    package = package_of(function)
    if package in _NEVER_HOOKED:
        return False
    filename = function.__code__.co_filename
    return package == session.package or not texts.is_installed(filename)


def with_hooks(session: Session, function: FunctionType, given: int) -> FunctionType | None:
    """A copy that calls the session's hooks, for a call with so many positional arguments."""
    original = function.__code__
    uses_defaults = given < original.co_argcount or original.co_kwonlyargcount > 0
    copy = session.bound.get((id(function), uses_defaults))
    if copy is not None:
        return copy
    code = hooked(function)
    if not isinstance(code, CodeType):
        return None
    defaults, keyword_defaults = function.__defaults__, function.__kwdefaults__
    is_outside = function in session.outside
    if is_outside:
        _guard_code(session, function)
        if uses_defaults:
            defaults = _load_defaults(session, function, "__defaults__")
            defaults = defaults and tuple(defaults)
            keyword_defaults = _load_defaults(session, function, "__kwdefaults__")
    copy = _copy(session, function, code, defaults, keyword_defaults)
    if is_outside:
        session.bound[id(function), uses_defaults] = copy
    return copy


def same(session: Session, function: Any) -> Any:
    """What to call on real values, so that each ufunc keeps its routine for this call."""
    kind, routines = type(function), session.tape.routines
    if not session.is_over:
        return routines.around(function)
    if not routines.ours:
        return function
    if kind is MethodType and type(function.__func__) is FunctionType:
        return MethodType(same(session, function.__func__), function.__self__)
    is_python = kind is FunctionType
    if not (is_python or kind is np.ufunc or kind is BuiltinFunctionType):
        return function
    # A lambda or a bound method may be a new object on every turn.
    key = id(function.__code__) if is_python else function.__name__
    known, aligned = session.aligned.get(key, (None, None))
    if known is not function:
        aligned = _with_plain_hooks(session, function) if is_python else routines.settled(function)
        session.aligned[key] = function, aligned
    return aligned


def _with_plain_hooks(session: Session, function: FunctionType) -> FunctionType:
    code = hooked(function, plain=True) if is_users(session, function) else None
    if not isinstance(code, CodeType):
        return function
    return _copy(session, function, code, function.__defaults__, function.__kwdefaults__)


def _copy(
    session: Session, function: FunctionType, code: CodeType, defaults: Any, keyword_defaults: Any
) -> FunctionType:
    copy = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__qualname__ = function.__qualname__  # errors about arguments give it
    copy.__kwdefaults__ = {**(keyword_defaults or {}), HOOKS: session, GLOBALS: copy.__globals__}
    return copy


def _load_defaults(session: Session, function: FunctionType, name: str) -> Any:
    value, code = getattr(function, name), f"{{}}.{name}"
    held = session.load((id(function), name), value, session.origin(function), code, code)
    return held and containers.opened(session, held)


def _guard_code(session: Session, function: FunctionType) -> None:
    """Guard what an outside function runs, and take in the cells that it closes over."""
    tape, variable = session.tape, session.origin(function)
    if variable is None:
        session.fix(function)
    else:
        # A function that the replay itself keeps cannot come to have other globals.
        for name in ("__code__", "__globals__") if variable.parent else ("__code__",):
            test = f"{variable.name}.{name} is {tape.literal(getattr(function, name))}"
            tape.require_that(test, variable, "is another function now")
    for index, cell in enumerate(function.__closure__ or ()):
        owner = variable and Variable(variable.name, function.__code__.co_freevars[index], variable)
        session.load((id(function), index), cell, owner, f"{{}}.__closure__[{index}]", "{}")
