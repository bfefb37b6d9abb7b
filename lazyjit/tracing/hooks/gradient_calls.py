"""Calls that make or run a gradient function, and those that mean something else inside one."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Protocol

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import attributes, containers
from lazyjit.tracing.state.differentiated import MAKERS, Differentiated
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Conversion
from lazyjit.tracing.state.wrappers import ArrayMethod, TracedBase

# Their results are text or whole numbers, which do not change smoothly.
_SHOWING = (print, repr, str, format, str.format, warnings.warn)
_ROUNDING = (bool, int, math.floor, math.ceil, math.trunc, math.isfinite, math.isnan, math.isinf)
_UFUNCS = {
    getattr(math, name): getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)
    for name in """acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2
    expm1 fabs fmod hypot log log10 log1p log2 radians sin sinh sqrt tan tanh""".split()
} | {math.pow: np.float_power}
_DEEPEST_SHOWN = 4


class Calls(Protocol):
    """What this module needs of the hooks for calls."""

    def invoke(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    def enter(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def result(self, callee: Any, value: Any) -> Any: ...


def call(
    calls: Calls, session: Session, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The result, or MISSING if gradients have no bearing on this call."""
    if session.is_over:
        return MISSING
    if type(function) is Differentiated:
        return _differentiate(calls, session, function, args, kwargs)
    if type(function) is FunctionType and function in MAKERS:
        return _make(session, function, args, kwargs)
    return _on_tape(calls, session, function, args, kwargs) if session.recorder.tapes else MISSING


def _make(session: Session, maker: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    session.require_identity(maker)
    args = [*args[:1], *(containers.concrete(session, x) for x in args[1:])]
    named = {k: x if k == "f" else containers.concrete(session, x) for k, x in kwargs.items()}
    traced = maker(*args, **named)
    for made in (traced, traced.__wrapped__):
        session.outside.made[id(made)] = type(made)
    return traced


def _inline(calls: Calls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    callee, body = calls.enter(function, tuple(args), dict(kwargs))
    return calls.result(callee, body())


def _differentiate(
    calls: Calls, session: Session, function: Differentiated, args: Any, kwargs: Any
) -> Any:
    from lazyjit.gradients import Calling  # kept out of a warm start

    session.require_identity(function)
    inner = attributes.load(session, function, "__wrapped__")
    calling = Calling(partial(_inline, calls), partial(containers.opened, session), _as_lazy)
    budget, ufuncs = session.budget, session.attempt.ufuncs
    # NumPy can compute nothing of a gradient, so it may take over neither a loop nor a ufunc.
    kept, budget.may_bail_out, ufuncs.numpys = (budget.may_bail_out, ufuncs.numpys), False, set()
    try:
        return function.objective.differentiate(calling, inner, args, kwargs)
    finally:
        budget.may_bail_out, ufuncs.numpys = kept


def _as_lazy(value: Any) -> Any:
    is_float = type(value) is Conversion and containers.real_type(value) is float
    return _double(value.scalar) if is_float else value


def _double(scalar: Any) -> Any:
    return scalar if scalar.dtype == np.float64 else scalar.astype(np.float64)[()]


def _on_tape(
    calls: Calls, session: Session, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    from lazyjit import gradients

    kind = type(function)
    if issubclass(kind, TracedBase):  # whatever its options, since its work must be on the tape
        session.require_identity(function)
        return _inline(calls, attributes.load(session, function, "__wrapped__"), args, kwargs)
    if _only_shows(function) and not gradients.is_confined():
        args, named = for_showing(session, args), for_showing(session, kwargs)
        with gradients.confined():
            return calls.invoke(function, *args, **named)
    if kind is ArrayMethod and function.name in ("item", "tolist") and not (args or kwargs):
        array = function.array
        if gradients.is_active(array) and array.dtype.kind == "f":
            is_list = function.name == "tolist"
            return _numbers(array) if is_list else _only_number(array)
    if kwargs or kind not in (type, BuiltinFunctionType) or not any(map(gradients.is_active, args)):
        return MISSING
    if function in _ROUNDING or (function is round and len(args) == 1):
        return calls.invoke(function, *map(gradients.without_gradient, args))
    if any(type(x) in LAZY_TYPES and (x.ndim or x.dtype.kind == "c") for x in args):
        return MISSING
    if function is float and len(args) == 1:
        return _only_number(args[0])
    if (ufunc := _UFUNCS.get(function)) and len(args) == ufunc.nin:
        session.require_identity(function)
        return calls.invoke(ufunc, *(_double(x) if type(x) in LAZY_TYPES else x for x in args))
    return MISSING


def _only_number(array: Any) -> Any:
    """What stands for the Python float in an array: a float64, which stays in the graph."""
    if array.size != 1:
        return MISSING
    return _double(array if type(array) is LazyScalar else array.reshape(())[()])


def _numbers(array: Any) -> Any:
    return list(map(_numbers, array)) if array.ndim else _only_number(array)


def _only_shows(function: Any) -> bool:
    if type(function) is BuiltinFunctionType and type(function.__self__) is str:
        return function.__name__ == "format"
    inner = function.__func__ if type(function) is MethodType else function
    is_logging = type(inner) is FunctionType and inner.__module__ == "logging"
    return is_logging or any(function is known for known in _SHOWING)


def for_showing(session: Session, value: Any, depth: int = 0) -> Any:
    """A value that is about to become text, with copies in place of what has a gradient."""
    if not session.recorder.tapes:
        return value
    from lazyjit import gradients

    kind = type(value)
    if kind not in (tuple, list, dict) or depth > _DEEPEST_SHOWN or value in session.outside:
        return gradients.without_gradient(value)
    if kind is dict:
        return {key: for_showing(session, item, depth + 1) for key, item in value.items()}
    return kind(for_showing(session, item, depth + 1) for item in value)
