"""Calls that build an index from integers which move: `slice`, `divmod` and `np.arange`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import current_value
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.state.indices import RunTimeIndices
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Symbol, apply_to_scalars, read

_FARTHEST = 1 << 52  # `np.arange` finds its length in floating point


def call(session: Session, function: Any, args: tuple[Any, ...]) -> Any:
    """Make such a call, which has no keywords. Gives MISSING for any other."""
    if function is slice and 1 <= len(args) <= 3:
        return containers.make_slice(session, *args)
    if not ((function is divmod or function is np.arange) and len(args) == 2):
        return MISSING
    args, attempt = tuple(map(read, args)), session.attempt
    if Symbol not in map(type, args) or any(type(current_value(x)) is not int for x in args):
        return MISSING
    if function is divmod:
        quotient = apply_to_scalars(attempt, operator.floordiv, args, "//")
        return quotient, apply_to_scalars(attempt, operator.mod, args, "%")
    start, stop = args
    if not (type(start) is type(stop) and isinstance(attempt.indices, RunTimeIndices)):
        return MISSING
    length = stop.value - start.value
    if length < 1 or not (start.satisfies(_is_near) and stop.satisfies(_is_near)):
        return MISSING
    if not attempt.indices.moves(start, length):
        return MISSING
    frontend.specialised(apply_to_scalars(attempt, operator.sub, (stop, start), "-"))
    return frontend.call(np.arange, (length,), {}) + start


def _is_near(number: int) -> bool:
    return -_FARTHEST < number < _FARTHEST
