"""Stand-ins for the builtins that compute a value from numbers, or from the items of anything."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from lazyjit import frontend, settings
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import CONTAINERS, MISSING
from lazyjit.tracing.hooks import (
    attributes,
    containers,
    operators,
    overloading,
    special_methods,
    subscripts,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, concrete
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.special_methods import entered, iterate, truth
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import (
    SCALARS,
    Conversion,
    Symbol,
    apply_to_scalars,
    read,
)


@register(CALLS, len)
def _len(session: Session, invoke: Invoke, value: Any, /) -> Any:
    return special_methods.length(session, invoke, value)


@register(CALLS, bool, operator.truth)
def _bool(session: Session, invoke: Invoke, value: Any = False, /) -> Any:
    return truth(session, invoke, value)


def _fold(
    session: Session, invoke: Invoke, builtin: Function, name: str, items: Iterator[Any], total: Any
) -> Any:
    """Python's own sum of floats is compensated, so numbers alone are left to it."""
    items, total = map(read, items), read(total)
    numbers = [total]
    for item in items:
        numbers.append(item)
        if not SCALARS.issuperset(map(type, (total, item))):
            break
    else:
        return apply_to_scalars(session.attempt, builtin, numbers)
    total = apply_to_scalars(session.attempt, builtin, numbers[:-1]) if len(numbers) > 2 else total
    for item in itertools.chain(numbers[-1:], items):
        total = overloading.binary(session, invoke, name, total, item)
    return total


def _sum_of(start: Any, *items: Any) -> Any:
    return sum(items, start)


def _product_of(start: Any, *items: Any) -> Any:
    return math.prod(items, start=start)


@register(CALLS, sum)
def _sum(session: Session, invoke: Invoke, items: Any, /, start: Any = 0) -> Any:
    if type(start) in (str, bytes):
        return MISSING
    return _fold(session, invoke, _sum_of, "Add", iter(iterate(session, invoke, items)), start)


@register(CALLS, math.prod)
def _prod(session: Session, invoke: Invoke, items: Any, /, *, start: Any = 1) -> Any:
    return _fold(session, invoke, _product_of, "Mult", iter(iterate(session, invoke, items)), start)


@register(CALLS, functools.reduce)
def _reduce(
    session: Session, invoke: Invoke, function: object, items: Any, /, *initial: Any
) -> Any:
    return functools.reduce(
        functools.partial(invoke, function), iterate(session, invoke, items), *initial
    )


def _extreme(
    builtin: Function,
    name: str,
    session: Session,
    invoke: Invoke,
    /,
    *args: Any,
    key: Any = None,
    default: Any = MISSING,
) -> Any:
    if not args or (len(args) > 1 and default is not MISSING):
        return MISSING
    items = list(iterate(session, invoke, args[0])) if len(args) == 1 else args
    if not items:
        return foreseen(builtin, items) if default is MISSING else default
    if key is None and len(items) > 1 and SCALARS.issuperset(map(type, items)):
        return apply_to_scalars(session.attempt, builtin, items)

    def better(best: Any, rival: Any) -> Any:
        outcome = overloading.binary(session, invoke, name, rival[0], best[0])
        return rival if truth(session, invoke, outcome) else best

    ranked = ((item if key is None else invoke(key, item), item) for item in items)
    return functools.reduce(better, ranked)[1]


def _quantifier(builtin: Function, session: Session, invoke: Invoke, items: Any, /) -> Any:
    return builtin(truth(session, invoke, item) for item in iterate(session, invoke, items))


CALLS[min] = functools.partial(_extreme, min, "Lt")
CALLS[max] = functools.partial(_extreme, max, "Gt")
CALLS[any] = functools.partial(_quantifier, any)
CALLS[all] = functools.partial(_quantifier, all)


def of_elements(session: Session, function: Function, vector: Any) -> Any:
    """A builtin's result on a lazy array of one axis, in one step, or MISSING."""
    if function is all or function is any:
        return bool(vector.all() if function is all else vector.any())
    if function in (sum, min, max) and containers.is_bulk(session, vector):
        is_allowed = session.attempt.replayable and not settings.current().strict
        return frontend.call(function, (vector,), {}) if is_allowed else MISSING
    return MISSING


def _ranks(session: Session, keys: list[Any]) -> Any:
    """What Python can compare in place of these keys."""
    if all(type(key) is tuple and containers.length(session, key) for key in keys):
        firsts = as_data(session, [containers.element(session, key, 0) for key in keys])
        is_named = firsts is not MISSING and all(type(first) is str for first in firsts)
        if is_named and len(set(firsts)) == len(firsts):  # the rest are never compared
            return firsts
    if (data := as_data(session, keys)) is MISSING:
        (data,) = session.hand_over([list(keys)], "sorted() compares its items")
    return data


@register(CALLS, sorted)
def _sorted(
    session: Session, invoke: Invoke, items: Any, /, *, key: Any = None, reverse: Any = False
) -> Any:
    found = list(iterate(session, invoke, items))
    ranks = _ranks(session, found if key is None else [invoke(key, item) for item in found])
    order = sorted(range(len(found)), key=ranks.__getitem__, reverse=concrete(session, reverse))
    return [found[index] for index in order]


@register(CALLS, list.sort)
def _sort(
    session: Session, invoke: Invoke, holder: Any, /, *, key: Any = None, reverse: Any = False
) -> Any:
    if type(holder) is not list or holder in session.outside:
        return MISSING
    ordered = _sorted(session, invoke, holder, key=key, reverse=reverse)
    return subscripts.set_item(session, holder, slice(None), ordered)


@register(CALLS, float)
def _float(session: Session, invoke: Invoke, value: Any = 0.0, /) -> Any:
    if type(value) is LazyScalar and value.dtype.kind != "c":
        return Conversion(float, value)
    return MISSING


@register(CALLS, abs, operator.abs)
def _abs(session: Session, invoke: Invoke, value: Any, /) -> Any:
    method = entered(session, value, "__abs__")
    return invoke(method, value) if method else MISSING


@register(CALLS, operator.index)
def _index(session: Session, invoke: Invoke, value: Any, /) -> Any:
    if type(value) is Symbol and type(value.value) is int:
        return value
    if type(value) in LAZY_TYPES and not value.ndim and value.dtype.kind in "iu":
        return invoke(int, value[()])
    if type(value) is Symbol and isinstance(value.value, np.integer):
        return apply_to_scalars(session.attempt, int, [value])
    example = () if type(value) in CONTAINERS else attributes.example_of(value)
    is_known = type(value) is not Conversion and example is not MISSING
    return foreseen(operator.index, example) if is_known else MISSING


@register(CALLS, hash)
def _hash(session: Session, invoke: Invoke, value: Any, /) -> Any:
    return MISSING if (data := as_data(session, value)) is MISSING else foreseen(hash, data)


@register(CALLS, str.join)
def _join(session: Session, invoke: Invoke, separator: Any, items: Any, /) -> Any:
    if type(separator) is not str:
        return MISSING
    parts = [concrete(session, item) for item in iterate(session, invoke, items)]
    return foreseen(separator.join, parts)


def _binary(name: str, session: Session, invoke: Invoke, left: Any, right: Any, /) -> Any:
    return overloading.compare(session, invoke, name, left, right)


def _in_place(name: str, session: Session, invoke: Invoke, left: Any, right: Any, /) -> Any:
    return overloading.in_place(session, invoke, left, name, right)


def _unary(name: str, session: Session, invoke: Invoke, operand: Any, /) -> Any:
    return overloading.unary(session, invoke, name, operand)


for _name, _op in operators.BINARY.items():
    CALLS[_op.function] = functools.partial(_binary, _name)
    if _op.in_place:
        CALLS[_op.in_place] = functools.partial(_in_place, _name)
for _name, _function in (("Is", operator.is_), ("IsNot", operator.is_not)):
    CALLS[_function] = functools.partial(_binary, _name)
for _name, _op in operators.UNARY.items():
    CALLS[_op.function] = functools.partial(_unary, _name)
CALLS[operator.getitem] = special_methods.item
CALLS[operator.setitem] = special_methods.set_item


@register(CALLS, operator.not_)
def _not(session: Session, invoke: Invoke, value: Any, /) -> Any:
    return not truth(session, invoke, value)


@register(CALLS, operator.contains)
def _contains(session: Session, invoke: Invoke, container: Any, value: Any, /) -> Any:
    return overloading.compare(session, invoke, "In", value, container)
