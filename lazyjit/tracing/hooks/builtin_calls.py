"""Stand-ins for Python's builtins and containers' methods, written in terms of hooks.

A stand-in returns MISSING, before it has done anything, to have the real function called as
foreign code. So does one whose signature does not fit the arguments.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
from abc import ABCMeta, get_cache_token
from collections.abc import Callable, Iterator
from enum import EnumType
from types import UnionType
from typing import Any, TypeVar, get_args

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, all_atoms
from lazyjit.tracing.hooks import attributes, containers, operators
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, concrete, iterate, opened, real_type
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import SCALARS, STAND_INS, Conversion, apply_to_scalars, read
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator, is_tuple

StandIn = TypeVar("StandIn", bound=Function)
StandIns = dict[Any, Function]

CALLS: StandIns = {}
STREAMS: StandIns = {}  # for calls whose result is iterated at once; they give an iterator
CALLING_BACK: set[Function] = set()  # stand-ins that take `invoke` after the session


def _register(
    table: StandIns, *functions: Any, calls_back: bool = False
) -> Callable[[StandIn], StandIn]:
    def register(stand_in: StandIn) -> StandIn:
        table.update(dict.fromkeys(functions, stand_in))
        if calls_back:
            CALLING_BACK.add(stand_in)
        return stand_in

    return register


@functools.lru_cache(256)
def fits(stand_in: Function, count: int, keywords: tuple[str, ...]) -> bool:
    """Whether a stand-in takes that many arguments, and those keywords."""
    try:
        inspect.signature(stand_in).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


@_register(CALLS, len)
def _len(session: Session, value: Any, /) -> Any:
    kind = type(value)
    if kind in LAZY_TYPES or kind in ATOMS:
        return len(value)
    return containers.length(session, value) if kind in CONTAINERS or is_tuple(kind) else MISSING


@_register(CALLS, type)
def _type(session: Session, value: Any, /) -> Any:
    return MISSING if type(value) is ArrayMethod else real_type(value)


@_register(CALLS, callable)
def _callable(session: Session, value: Any, /) -> Any:
    return type(value) is ArrayMethod or callable(value)


def _are_ordinary(classes: Any) -> bool:
    if type(classes) is tuple or type(classes) is UnionType:
        return all(map(_are_ordinary, classes if type(classes) is tuple else get_args(classes)))
    return type(classes) in (type, ABCMeta, EnumType, type(np.dtype))


def _require_registrations(session: Session, classes: Any) -> None:
    """`register` changes which classes an abstract one covers."""
    if type(classes) is tuple or type(classes) is UnionType:
        for part in classes if type(classes) is tuple else get_args(classes):
            _require_registrations(session, part)
    elif type(classes) is ABCMeta:
        complaint = "tests for an abstract class, and one has gained members"
        session.attempt.require_setting(get_cache_token, complaint)


@_register(CALLS, issubclass)
def _issubclass(session: Session, kind: Any, classes: Any, /) -> Any:
    classes = as_data(session, classes)
    if not (_are_ordinary(kind) and _are_ordinary(classes)):
        return MISSING
    _require_registrations(session, classes)
    return issubclass(kind, classes)


@_register(CALLS, isinstance, calls_back=True)
def _isinstance(session: Session, invoke: Invoke, value: Any, classes: Any, /) -> Any:
    classes = as_data(session, classes)
    if not _are_ordinary(classes) or type(value) is ArrayMethod:
        return MISSING
    _require_registrations(session, classes)
    if type(value) in STAND_INS:
        return issubclass(real_type(value), classes)
    is_honest = attributes.attribute(session, invoke, value, "__class__") is type(value)
    return isinstance(value, classes) if is_honest else MISSING


@_register(CALLS, np.isscalar)
def _isscalar(session: Session, value: Any, /) -> Any:
    return real_type(value) in np.ScalarType if type(value) in STAND_INS else np.isscalar(value)


@_register(CALLS, hasattr)
def _hasattr(session: Session, holder: Any, name: Any, /) -> Any:
    return attributes.has_attribute(session, holder, name) if type(name) is str else MISSING


@_register(CALLS, getattr, calls_back=True)
def _getattr(
    session: Session, invoke: Invoke, holder: Any, name: Any, default: Any = MISSING, /
) -> Any:
    found = True if default is MISSING else _hasattr(session, holder, name)
    if type(name) is not str or found is MISSING:
        return MISSING
    return attributes.attribute(session, invoke, holder, name) if found else default


@_register(CALLS, setattr)
def _setattr(session: Session, holder: Any, name: Any, value: Any, /) -> Any:
    return attributes.set_attribute(session, holder, name, value) if type(name) is str else MISSING


@_register(CALLS, bool, operator.truth)
def _bool(session: Session, value: Any = False, /) -> Any:
    return operators.truth(session, value)


@_register(CALLS, list)
def _list(session: Session, items: Any = (), /) -> Any:
    return list(iterate(session, items))


@_register(CALLS, tuple)
def _tuple(session: Session, items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(iterate(session, items))


@_register(CALLS, dict)
def _dict(session: Session, source: Any = (), /, **more: Any) -> Any:
    if type(source) is dict:
        return opened(session, source) | more
    if type(source) not in (HookedIterator, list, tuple):
        return MISSING
    pairs = (tuple(iterate(session, pair)) for pair in iterate(session, source))
    return dict(
        ((*(concrete(session, key) for key in pair[:1]), *pair[1:]) for pair in pairs), **more
    )


def _fold(session: Session, builtin: Function, name: str, items: Iterator[Any], total: Any) -> Any:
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
        total = operators.binary(session, name, total, item)
    return total


def _sum_of(start: Any, *items: Any) -> Any:
    return sum(items, start)


def _product_of(start: Any, *items: Any) -> Any:
    return math.prod(items, start=start)


@_register(CALLS, sum)
def _sum(session: Session, items: Any, /, start: Any = 0) -> Any:
    if type(start) in (str, bytes):
        return MISSING
    return _fold(session, _sum_of, "Add", iter(iterate(session, items)), start)


@_register(CALLS, math.prod)
def _prod(session: Session, items: Any, /, *, start: Any = 1) -> Any:
    return _fold(session, _product_of, "Mult", iter(iterate(session, items)), start)


@_register(CALLS, functools.reduce, calls_back=True)
def _reduce(
    session: Session, invoke: Invoke, function: object, items: Any, /, *initial: Any
) -> Any:
    return functools.reduce(functools.partial(invoke, function), iterate(session, items), *initial)


def _extreme(builtin: Function, name: str, session: Session, /, *args: Any) -> Any:
    if not args:
        return MISSING
    items = list(iterate(session, args[0])) if len(args) == 1 else args
    if len(items) > 1 and SCALARS.issuperset(map(type, items)):
        return apply_to_scalars(session.attempt, builtin, items)

    def better(best: Any, item: Any) -> Any:
        return (
            item if operators.truth(session, operators.binary(session, name, item, best)) else best
        )

    return functools.reduce(better, items) if items else builtin(items)


def _quantifier(builtin: Function, session: Session, items: Any, /) -> Any:
    return builtin(operators.truth(session, item) for item in iterate(session, items))


CALLS[min] = functools.partial(_extreme, min, "Lt")
CALLS[max] = functools.partial(_extreme, max, "Gt")
CALLS[any] = functools.partial(_quantifier, any)
CALLS[all] = functools.partial(_quantifier, all)


@_register(CALLS, sorted)
def _sorted(session: Session, items: Any, /, *, reverse: Any = False) -> Any:
    found = list(iterate(session, items))
    data = as_data(session, found)
    if data is MISSING or not all_atoms(data):
        (data,) = session.hand_over([found], "sorted() compares its items")
    ordered = sorted(data, reverse=concrete(session, reverse))
    return [session.arrive(item) for item in ordered]


@_register(CALLS, float)
def _float(session: Session, value: Any = 0.0, /) -> Any:
    if type(value) is LazyScalar and value.dtype.kind != "c":
        return Conversion(float, value)
    return MISSING


def _operator(name: str, session: Session, left: Any, right: Any, /) -> Any:
    return operators.binary(session, name, left, right)


for _name, _op in operators.BINARY.items():
    CALLS[_op.function] = functools.partial(_operator, _name)


@_register(CALLS, list.append)
def _append(session: Session, holder: list[Any], value: Any, /) -> Any:
    if holder in session.outside:
        return containers.append(session, holder, value)
    return holder.append(value)


@_register(CALLS, list.extend)
def _extend(session: Session, holder: list[Any], items: Any, /) -> Any:
    for item in opened(session, holder) if items is holder else iterate(session, items):
        _append(session, holder, item)


@_register(CALLS, list.copy, dict.copy)
def _copy(session: Session, holder: Any, /) -> Any:
    return opened(session, holder)


@_register(CALLS, dict.get)
def _get(session: Session, holder: Any, key: Any, default: Any = None, /) -> Any:
    if (key := as_data(session, key)) is MISSING:
        return MISSING
    found = containers.has_key(session, holder, key)
    return containers.element(session, holder, key) if found else default


@_register(CALLS, dict.update)
def _update(session: Session, holder: Any, source: Any = (), /, **more: Any) -> Any:
    if (items := _dict(session, source, **more)) is MISSING:
        return MISSING
    for key, value in items.items():
        containers.set_item(session, holder, key, value)
    return None


def _on_local(method: Function, session: Session, holder: Any, /, *args: Any) -> Any:
    """A method whose first argument is a key or an index, and that leaves the items alone."""
    key = [as_data(session, first) for first in args[:1]]
    if holder in session.outside or any(first is MISSING for first in key):
        return MISSING
    return method(holder, *key, *args[1:])


for _method in (
    *(list.pop, list.insert, list.reverse, list.clear),
    *(dict.pop, dict.popitem, dict.setdefault, dict.clear),
    *(set.add, set.discard),
):
    CALLS[_method] = functools.partial(_on_local, _method)


@_register(STREAMS, enumerate)
def _enumerate(session: Session, iterable: Any, start: Any = 0) -> Any:
    return enumerate(iterate(session, iterable), concrete(session, start))


@_register(STREAMS, zip)
def _zip(session: Session, *sources: Any, strict: Any = False) -> Any:
    iterables = [iterate(session, source) for source in sources]
    return zip(*iterables, strict=operators.truth(session, strict))


@_register(STREAMS, map, calls_back=True)
def _map(session: Session, invoke: Invoke, function: object, first: Any, /, *rest: Any) -> Any:
    iterables = [iterate(session, source) for source in (first, *rest)]
    return map(functools.partial(invoke, function), *iterables)


@_register(STREAMS, reversed)
def _reversed(session: Session, sequence: Any, /) -> Any:
    kind = type(sequence)
    if kind is range:
        return reversed(sequence)
    if not (kind is list or is_tuple(kind) or (kind in LAZY_TYPES and sequence.ndim)):
        return MISSING
    return (containers.item(session, sequence, i) for i in reversed(range(_len(session, sequence))))


STREAMS[dict.keys] = containers.dict_keys


@_register(STREAMS, dict.values)
def _values(session: Session, holder: Any, /) -> Any:
    return (containers.item(session, holder, key) for key in containers.dict_keys(session, holder))


@_register(STREAMS, dict.items)
def _items(session: Session, holder: Any, /) -> Any:
    keys = containers.dict_keys(session, holder)
    return ((key, containers.item(session, holder, key)) for key in keys)


@_register(STREAMS, np.ndindex)
def _ndindex(session: Session, *shape: Any) -> Any:
    return np.ndindex(*(concrete(session, extent) for extent in shape))


def _combine(tool: Function, session: Session, /, *args: Any, **counts: Any) -> Any:
    """The itertools whose arguments are iterables and counts."""
    sources = 1 if tool in (itertools.combinations, itertools.permutations) else len(args)
    given = [iterate(session, source) for source in args[:sources]]
    given += [concrete(session, count) for count in args[sources:]]
    return tool(*given, **{name: concrete(session, count) for name, count in counts.items()})


for _tool in ("chain", "combinations", "pairwise", "permutations", "product"):
    STREAMS[getattr(itertools, _tool)] = functools.partial(_combine, getattr(itertools, _tool))
