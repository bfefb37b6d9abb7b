"""Calls of the user's `numba.vectorize` and `numba.njit` functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LazyScalar
from lazyjit.linking.recognition import is_jitted, is_vectorized
from lazyjit.replay import ir
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import python_numbers
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.library import Arguments, Keywords
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import SCALARS, Conversion, apply_to_scalars

_REMEDY = "see what fuses in docs/guide.md, or call it outside the traced function"


def call(session: Session, function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The result, or MISSING for a foreign call: one that is not known to be pure."""
    is_ufunc = is_vectorized(function)
    if not is_ufunc and not is_jitted(function):
        return _foreign(session, function, "it is a generalised ufunc, or a ufunc's method")

    def argument(value: Any) -> Any:
        value = value if is_ufunc else python_numbers.as_array_would(value)
        is_read = type(value) is Conversion or type(value) is np.ndarray
        return as_data(session, value, arrays=True) if is_read else value

    args, kwargs = tuple(map(argument, args)), {k: argument(x) for k, x in kwargs.items()}
    found = frontend.link_call(function, args, kwargs)
    if isinstance(found, str):
        return _foreign(session, function, found)
    session.require_identity(function)
    still_holds = ir.Computed(ir.Literal(found.still_holds))
    session.attempt.require(ir.Holds(still_holds, f"{function.__name__}() was compiled anew"))
    if (
        not kwargs
        and SCALARS.issuperset(map(type, args))
        and _may_come_first(session, found.linked)
    ):
        return apply_to_scalars(session.attempt, function, args)
    result = found.perform(args, kwargs)
    results = result if type(result) is tuple else (result,)
    session.budget.scalars += type(results[0]) is LazyScalar
    if is_ufunc:
        return result
    numbers = tuple(map(python_numbers.from_scalar, results))
    return numbers if type(result) is tuple else numbers[0]


def _foreign(session: Session, function: Any, reason: str) -> Any:
    name = function.__name__
    if owner := getattr(function, "__self__", None):
        name = f"{owner.__name__}.{name}"
    session.attempt.forbid(f"{name}() cannot be linked: {reason}", _REMEDY)
    frontend.note_fallback(name, reason, is_foreign=True)
    return MISSING


def _may_come_first(session: Session, linked: Any) -> bool:
    """Whether a replay may call it among its guards, before any graph has raised an error."""
    errors = session.recorder.errors
    may_fail = session.attempt.graphs.runs or errors.checks or errors.first_fatal
    return not linked.overload.returns_tuple and not (linked.loops and may_fail)
