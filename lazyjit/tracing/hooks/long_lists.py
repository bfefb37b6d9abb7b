"""Turn a long outside list into an array in one step, with no load or guard for each item."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend.concrete import sites
from lazyjit.frontend.concrete.ndarrays import SCALAR_TYPES, Function, is_supported
from lazyjit.lines import caller_at
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.state.session import Session

# Each number would be a parameter and a launch. Each array costs a trace half a millisecond.
FEWEST_NUMBERS, FEWEST_ARRAYS = 32, 256
_MOST_AXES = 8
_SEQUENCES = frozenset({list, tuple})
_DTYPE = attrgetter("dtype")

# These make one new array of a sequence.
JOINERS = frozenset({
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray,
    np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack,
})  # fmt: skip
# These begin by making an array of their first argument.
_CONVERTERS = frozenset({
    np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.ptp, np.median,
    np.argmin, np.argmax, np.all, np.any, np.nansum, np.nanmean, np.nanstd, np.nanvar, np.average,
    np.percentile, np.quantile, np.cumsum, np.cumprod, np.diff, np.sort, np.argsort, np.dot,
    np.bincount, np.histogram, np.cov, np.corrcoef, np.linalg.norm,
})  # fmt: skip


def is_long(session: Session, items: Any) -> bool:
    """Whether it is an outside sequence that starts like a long one of numbers or of arrays."""
    if type(items) not in _SEQUENCES or session.is_over or items not in session.outside:
        return False
    return _starts_long(items)


def _starts_long(items: Any) -> bool:
    count, first = 1, items
    for _ in range(_MOST_AXES):
        if type(first) not in _SEQUENCES or not first:
            break
        count, first = count * len(first), first[0]
    if type(first) is np.ndarray:
        return len(items) >= FEWEST_ARRAYS and first is items[0] and is_supported(first.dtype)
    return count >= FEWEST_NUMBERS and type(first) in SCALAR_TYPES


def _flattened(items: Sequence[Any]) -> tuple[Sequence[Any], set[type], list[int] | None]:
    """The innermost items of nested sequences, their types, and the shape if there is one."""
    shape: list[int] | None = [len(items)]
    for _ in range(_MOST_AXES):
        kinds = set(map(type, items))
        if not kinds or not kinds <= _SEQUENCES:
            break
        lengths = set(map(len, items))
        shape = [*shape, *lengths] if shape and len(lengths) == 1 else None
        items = list(chain.from_iterable(items))
    return items, kinds, shape


def _total_length(items: Sequence[Any]) -> int:
    """How many rows its plain arrays have in all. It is -1 if it holds anything else."""
    try:
        return sum(map(len, items)) if set(map(type, items)) == {np.ndarray} else -1
    except TypeError:
        return -1


def _joined_arrays(function: Function, items: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
    is_stack = function in (np.stack, np.vstack) and not args and not kwargs
    if is_stack and items[0].ndim == 1 and len(set(map(_DTYPE, items))) == 1:
        with suppress(ValueError):  # the shapes differ, which the function itself is to say
            return np.array(items)  # it has no loop in Python
    return function(items, *args, **kwargs)


def _joined_numbers(function: Function, items: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function's result, or False if it could run some of the user's code."""
    numbers, kinds, shape = _flattened(items)
    if not kinds <= SCALAR_TYPES:
        return False
    if function in (np.array, np.asarray) and kinds == {float} and shape and not (args or kwargs):
        result = np.fromiter(numbers, float, prod(shape))
        result.resize(shape, refcheck=False)  # in place, so that it owns its memory
        return result
    return function(items, *args, **kwargs)


def joined(
    session: Session,
    items: Any,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """A joiner's result for a long outside sequence and plain options. Otherwise MISSING."""
    if not is_long(session, items) or any(type(x.holder) is list for x in session.stores.values()):
        return MISSING
    attempt, total = session.attempt, None
    if type(items[0]) is np.ndarray and (total := _total_length(items)) < 0:
        return MISSING
    origin = session.locate(items)
    attempt.require(ir.LengthIs(origin, len(items)))
    attempt.require(ir.Holds(Computed(Literal(_starts_long), (origin,)), "has other items", origin))
    if total is None:
        first = Computed(Literal(type), (ir.Item(origin, Literal(0)),))
        is_numbers = Infix("!=", (first, Literal(np.ndarray)))
        attempt.require(ir.Holds(is_numbers, "holds arrays now", origin))
    else:
        source = Computed(Literal(_total_length), (origin,))
        attempt.require_value(attempt.find(source) or attempt.define(source), total)
        if session.recorder.writes.written:
            frontend.hand_over([], "a long list may hold an array that is written")
    join = _joined_numbers if total is None else _joined_arrays
    caller = caller_at(sites.site_of(function.__name__))
    callee = Computed(Literal(partial), (*map(Literal, (caller, join, function)), origin))
    perform = partial(caller, join, function, items)
    result = attempt.call_in_numpy(perform, perform, args, kwargs or {}, callee=callee)
    if result is False:
        return MISSING
    proxy = frontend.adopt_new(result)
    return session.arrive(result) if proxy is result else proxy


def as_array(session: Session, value: Any, *dtype: np.dtype[Any]) -> Any:
    """The array of a long outside sequence. Any other value is returned as it is."""
    array = joined(session, value, np.asarray, dtype)
    return value if array is MISSING else array


def with_arrays(session: Session, function: Function, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a NumPy function, with the long ones that it would convert as arrays."""
    count = function.nin if type(function) is np.ufunc else function in _CONVERTERS
    return (*(as_array(session, value) for value in args[:count]), *args[count:])
