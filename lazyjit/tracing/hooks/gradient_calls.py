"""Calls that make or run a gradient function, and those that mean something else inside one."""

from __future__ import annotations

import math
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from operator import is_not
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Protocol

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.frontend.concrete.nesting import leaves
from lazyjit.lines import caller_at
from lazyjit.remedies import Remedy
from lazyjit.replay.objects import ATOMS, MISSING
from lazyjit.tracing.hooks import attributes, containers
from lazyjit.tracing.state.differentiated import MAKERS, Differentiated
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Conversion
from lazyjit.tracing.state.wrappers import ArrayMethod, TracedBase

# Their results are text or whole numbers, which do not change smoothly.
_GIVING_TEXT = (repr, str, format, str.format)
_ROUNDING = (bool, int, math.floor, math.ceil, math.trunc, math.isfinite, math.isnan, math.isinf)
_UFUNCS = {
    getattr(math, name): getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)
    for name in """acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2
    expm1 fabs fmod hypot log log10 log1p log2 radians sin sinh sqrt tan tanh""".split()
} | {math.pow: np.float_power}
_DEEPEST_SHOWN = 5
_DECIMAL = re.compile(r"\d\.|\de[+-]\d")
_SHOWN = Remedy.PRINT.of("a value is shown")


class _Unparsed(threading.local):
    call: object = None  # the function that `_parse` is about to have the other hooks call


_unparsed = _Unparsed()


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
    if function.is_shared:
        inner, *args = args
    else:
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

    if issubclass(
        type(function), TracedBase
    ):  # whatever its options, since its work must be on the tape
        session.require_identity(function)
        return _inline(calls, attributes.load(session, function, "__wrapped__"), args, kwargs)
    if _is_message(function) and not gradients.is_confined():
        return _say(calls, session, function, args, kwargs)
    if _gives_text(function):
        shown = for_showing(session, (args, kwargs))
        if any(map(is_not, leaves(shown), leaves((args, kwargs)))):
            return calls.invoke(function, *shown[0], **shown[1])
    is_being_made, _unparsed.call = _unparsed.call is function, None
    if gradients.has_made_text() and not is_being_made and _may_parse(function, args, kwargs):
        return _parse(calls, function, args, kwargs)
    return _as_number(calls, session, function, args, kwargs)


def _as_number(
    calls: Calls, session: Session, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A call that would make Python's number of a value with a gradient."""
    from lazyjit import gradients

    kind = type(function)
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


def _is_message(function: Any) -> bool:
    inner = function.__func__ if type(function) is MethodType else function
    is_logging = type(inner) is FunctionType and inner.__module__ == "logging"
    return is_logging or function is print or function is warnings.warn


def _gives_text(function: Any) -> bool:
    if type(function) is BuiltinFunctionType and type(function.__self__) is str:
        return function.__name__ == "format"
    return any(function is known for known in _GIVING_TEXT)


def _say(calls: Calls, session: Session, function: Any, args: Any, kwargs: Any) -> Any:
    """Make a call that only says something, and so neither reads nor changes any other array."""
    from lazyjit import gradients

    args, kwargs = _changed(session, (args, kwargs), gradients.without_gradient)
    if not session.attempt.replayable and function is not warnings.warn:
        args, kwargs = _changed(session, (args, kwargs), _looked_at)
        if all(type(x) in ATOMS or type(x) is np.ndarray for x in leaves((args, kwargs))):
            session.recorder.materialise_all(_SHOWN)  # but a waiting store would be a leak
            return caller_at(sites.site_of("call"))(function, *args, **kwargs)
    with gradients.confined():
        return calls.invoke(function, *args, **kwargs)


def _looked_at(value: Any) -> Any:
    return frontend.peek(frontend.specialised(value), _SHOWN, is_pure=False)


def _changed(session: Session, value: Any, change: Function, depth: int = 0) -> Any:
    kind = type(value)
    if kind not in (tuple, list, dict) or depth > _DEEPEST_SHOWN or value in session.outside:
        return change(value)
    if kind is dict:
        return {key: _changed(session, x, change, depth + 1) for key, x in value.items()}
    return kind(_changed(session, x, change, depth + 1) for x in value)


def for_showing(session: Session, value: Any) -> Any:
    """A value that is about to become text, with real copies of what has a gradient."""
    if not session.recorder.tapes:
        return value
    from lazyjit import gradients

    def shown(item: Any) -> Any:
        if not gradients.is_active(item):
            return item
        gradients.note_text()
        return _looked_at(gradients.without_gradient(item))

    return _changed(session, value, shown)


def _may_parse(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    owner = function.__self__ if type(function) is BuiltinFunctionType else None
    texts = (x for x in leaves((owner, *args, *kwargs.values())) if type(x) in (str, bytes))
    return any(_DECIMAL.search(str(text)) for text in texts)


def _parse(calls: Calls, function: Any, args: Any, kwargs: Any) -> Any:
    """Make a call that is given the digits of a value with a gradient, which it may turn back."""
    from lazyjit import gradients

    _unparsed.call = function
    try:
        result = calls.invoke(function, *args, **kwargs)
    finally:
        _unparsed.call = None
    if type(result) not in (str, bytes, int, bool, type(None)):
        gradients.note_leak("it is read back from text")
    return result
