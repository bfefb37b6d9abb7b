"""Calls that a replay repeats in Python: draws, messages, clocks, and maths on computed numbers."""

from __future__ import annotations

import time
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LazyScalar
from lazyjit.frontend.concrete import sites
from lazyjit.replay.ir import Computed, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import draws, messages
from lazyjit.tracing.hooks.library import Arguments, Keywords, is_math
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import (
    SCALARS,
    Conversion,
    Symbol,
    apply_to_scalars,
    read,
    symbol_of,
)

_CLOCKS = {
    getattr(time, name + unit)
    for name in ("monotonic", "perf_counter", "process_time", "time")
    for unit in ("", "_ns")
}
DECORATORS: set[int] = set()  # the id of `trace`, which is above this layer
_NUMBERS = SCALARS | {Conversion, LazyScalar}


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Make such a call. Gives MISSING for any other, or to leave it to the other hooks."""
    for handler in (
        () if session.is_over else (_on_computed, _clock, _decorate, draws.call, messages.call)
    ):
        if (result := handler(session, function, args, kwargs)) is not MISSING:
            return result
    return MISSING


def _on_computed(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A function of Python's numbers, which needs the values of lazy ones."""
    kinds = set(map(type, args))
    if kinds == {Symbol} and not kwargs and _belongs_in_a_kernel(session, function, args):
        session.require_identity(function)
        session.budget.scalars += 1
        return frontend.call(function, args, kwargs)
    if kwargs or kinds <= SCALARS or not kinds <= _NUMBERS or not session.attempt.replayable:
        return MISSING
    gives_pythons = is_math(function) or function is int or function is round
    is_pythons = LazyScalar not in kinds and any(function is f for f in (abs, float, pow))
    if not (gives_pythons or is_pythons):
        return MISSING
    session.require_identity(function)
    numbers = [symbol_of(x) if type(x) is LazyScalar else read(x) for x in args]
    return apply_to_scalars(session.attempt, function, numbers)


def _belongs_in_a_kernel(session: Session, function: Any, args: Arguments) -> bool:
    """Whether it is a call like `np.sin(t)`, which apart from the arrays' kernel needs its own.

    A library's numbers are more often tested than used, and a test of a symbol costs no graph.
    """
    attempt = session.attempt
    if type(function) is not np.ufunc or len(args) != function.nin or not attempt.inputs:
        return False
    is_ours = attempt.replayable and attempt.ufuncs.takes_formula(function)
    are_doubles = all(isinstance(symbol.value, float) for symbol in args)
    return is_ours and are_doubles and not (attempt.is_in_handler() or sites.is_in_library())


def _decorate(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """`trace` of a function that this call has defined, which is then inlined."""
    if id(function) not in DECORATORS or kwargs or list(map(type, args)) != [FunctionType]:
        return MISSING
    if args[0] in session.outside:
        return MISSING
    session.require_identity(function)
    traced = function(*args)
    session.outside.made[id(traced)] = type(traced)
    return traced


def _clock(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    attempt = session.attempt
    if type(function) is not BuiltinFunctionType or function not in _CLOCKS or args or kwargs:
        return MISSING
    if not sites.is_in_library():  # the user may be timing the work, and a library only logs
        frontend.hand_over([], "a clock is read")
    if not attempt.replayable:
        return function()
    variable, now = attempt.call_simple(
        Computed(Literal(function)), function, function, is_seen=False
    )
    return Symbol(attempt, variable, now) if attempt.replayable else now
