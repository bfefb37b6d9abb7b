"""Python's builtins, and containers' methods, done in terms of hooks.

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
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import numpy as np

from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.tracing import attributes, containers, operators
from lazyjit.tracing.containers import concrete, iterate, opened, plain, real_type
from lazyjit.tracing.symbols import SCALARS, STAND_INS, Conversion, derive, read
from lazyjit.tracing.tape import BODY
from lazyjit.tracing.values import (
    ATOMS,
    CONTAINERS,
    MISSING,
    ArrayMethod,
    Stream,
    all_atoms,
    is_tuple,
)

if TYPE_CHECKING:
    from lazyjit.tracing.hooks import Hooks

StandIn = TypeVar("StandIn", bound=Callable[..., Any])
Table = dict[Any, Callable[..., Any]]

CALLS: Table = {}
STREAMS: Table = {}  # for calls whose result is iterated at once; they give an iterator


def _register(table: Table, *functions: Any) -> Callable[[StandIn], StandIn]:
    def register(stand_in: StandIn) -> StandIn:
        table.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return register


@functools.lru_cache(256)
def fits(stand_in: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    """Whether a stand-in takes that many arguments after the hooks, and those keywords."""
    try:
        inspect.signature(stand_in).bind(None, *range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


@_register(CALLS, len)
def _len(hooks: Hooks, value: Any, /) -> Any:
    kind = type(value)
    if kind in LAZY_TYPES or kind in ATOMS:
        return len(value)
    return containers.length(hooks, value) if kind in CONTAINERS or is_tuple(kind) else MISSING


@_register(CALLS, type)
def _type(hooks: Hooks, value: Any, /) -> Any:
    return MISSING if type(value) is ArrayMethod else real_type(value)


@_register(CALLS, callable)
def _callable(hooks: Hooks, value: Any, /) -> Any:
    return type(value) is ArrayMethod or callable(value)


def _are_ordinary(classes: Any) -> bool:
    if type(classes) is tuple or type(classes) is UnionType:
        return all(map(_are_ordinary, classes if type(classes) is tuple else get_args(classes)))
    return type(classes) in (type, ABCMeta, EnumType, type(np.dtype))


def _require_registrations(hooks: Hooks, classes: Any) -> None:
    """`register` changes which classes an abstract one covers."""
    if type(classes) is tuple or type(classes) is UnionType:
        for part in classes if type(classes) is tuple else get_args(classes):
            _require_registrations(hooks, part)
    elif type(classes) is ABCMeta:
        test = f"{hooks.tape.literal(get_cache_token)}() == {hooks.tape.literal(get_cache_token())}"
        hooks.tape.require_that(
            test, BODY, "tests for an abstract class, and one has gained members"
        )


@_register(CALLS, issubclass)
def _issubclass(hooks: Hooks, kind: Any, classes: Any, /) -> Any:
    classes = plain(hooks, classes)
    if not (_are_ordinary(kind) and _are_ordinary(classes)):
        return MISSING
    _require_registrations(hooks, classes)
    return issubclass(kind, classes)


@_register(CALLS, isinstance)
def _isinstance(hooks: Hooks, value: Any, classes: Any, /) -> Any:
    classes = plain(hooks, classes)
    if not _are_ordinary(classes) or type(value) is ArrayMethod:
        return MISSING
    _require_registrations(hooks, classes)
    if type(value) in STAND_INS:
        return issubclass(real_type(value), classes)
    is_honest = attributes.attribute(hooks, value, "__class__") is type(value)
    return isinstance(value, classes) if is_honest else MISSING


@_register(CALLS, np.isscalar)
def _isscalar(hooks: Hooks, value: Any, /) -> Any:
    return real_type(value) in np.ScalarType if type(value) in STAND_INS else np.isscalar(value)


@_register(CALLS, hasattr)
def _hasattr(hooks: Hooks, holder: Any, name: Any, /) -> Any:
    return attributes.has_attribute(hooks, holder, name) if type(name) is str else MISSING


@_register(CALLS, getattr)
def _getattr(hooks: Hooks, holder: Any, name: Any, default: Any = MISSING, /) -> Any:
    found = True if default is MISSING else _hasattr(hooks, holder, name)
    if type(name) is not str or found is MISSING:
        return MISSING
    return attributes.attribute(hooks, holder, name) if found else default


@_register(CALLS, setattr)
def _setattr(hooks: Hooks, holder: Any, name: Any, value: Any, /) -> Any:
    return attributes.set_attribute(hooks, holder, name, value) if type(name) is str else MISSING


@_register(CALLS, bool, operator.truth)
def _bool(hooks: Hooks, value: Any = False, /) -> Any:
    return operators.truth(hooks, value)


@_register(CALLS, list)
def _list(hooks: Hooks, items: Any = (), /) -> Any:
    return list(iterate(hooks, items))


@_register(CALLS, tuple)
def _tuple(hooks: Hooks, items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(iterate(hooks, items))


@_register(CALLS, dict)
def _dict(hooks: Hooks, source: Any = (), /, **more: Any) -> Any:
    if type(source) is dict:
        return opened(hooks, source) | more
    if type(source) not in (Stream, list, tuple):
        return MISSING
    pairs = (tuple(iterate(hooks, pair)) for pair in iterate(hooks, source))
    return dict(
        ((*(concrete(hooks, key) for key in pair[:1]), *pair[1:]) for pair in pairs), **more
    )


def _fold(hooks: Hooks, builtin: Any, name: str, items: Iterator[Any], total: Any) -> Any:
    """Python's own sum of floats is compensated, so numbers alone are left to it."""
    items, total = map(read, items), read(total)
    numbers = [total]
    for item in items:
        numbers.append(item)
        if not SCALARS.issuperset(map(type, (total, item))):
            break
    else:
        return derive(hooks.tape, builtin, numbers)
    total = derive(hooks.tape, builtin, numbers[:-1]) if len(numbers) > 2 else total
    for item in itertools.chain(numbers[-1:], items):
        total = operators.binary(hooks, name, total, item)
    return total


def _sum_of(start: Any, *items: Any) -> Any:
    return sum(items, start)


def _product_of(start: Any, *items: Any) -> Any:
    return math.prod(items, start=start)


@_register(CALLS, sum)
def _sum(hooks: Hooks, items: Any, /, start: Any = 0) -> Any:
    if type(start) in (str, bytes):
        return MISSING
    return _fold(hooks, _sum_of, "Add", iter(iterate(hooks, items)), start)


@_register(CALLS, math.prod)
def _prod(hooks: Hooks, items: Any, /, *, start: Any = 1) -> Any:
    return _fold(hooks, _product_of, "Mult", iter(iterate(hooks, items)), start)


@_register(CALLS, functools.reduce)
def _reduce(hooks: Hooks, function: Any, items: Any, /, *initial: Any) -> Any:
    return functools.reduce(
        functools.partial(hooks.invoke, function), iterate(hooks, items), *initial
    )


def _extreme(builtin: Any, name: str, hooks: Hooks, /, *args: Any) -> Any:
    if not args:
        return MISSING
    items = list(iterate(hooks, args[0])) if len(args) == 1 else args
    if len(items) > 1 and SCALARS.issuperset(map(type, items)):
        return derive(hooks.tape, builtin, items)

    def better(best: Any, item: Any) -> Any:
        return item if operators.truth(hooks, operators.binary(hooks, name, item, best)) else best

    return functools.reduce(better, items) if items else builtin(items)


def _quantifier(builtin: Any, hooks: Hooks, items: Any, /) -> Any:
    return builtin(operators.truth(hooks, item) for item in iterate(hooks, items))


CALLS[min] = functools.partial(_extreme, min, "Lt")
CALLS[max] = functools.partial(_extreme, max, "Gt")
CALLS[any] = functools.partial(_quantifier, any)
CALLS[all] = functools.partial(_quantifier, all)


@_register(CALLS, sorted)
def _sorted(hooks: Hooks, items: Any, /, *, reverse: Any = False) -> Any:
    found = list(iterate(hooks, items))
    data = plain(hooks, found)
    if data is MISSING or not all_atoms(data):
        (data,) = hooks.hand_over([found], "sorted() compares its items")
    ordered = sorted(data, reverse=concrete(hooks, reverse))
    return [hooks.arrive(item) for item in ordered]


@_register(CALLS, float)
def _float(hooks: Hooks, value: Any = 0.0, /) -> Any:
    if type(value) is LazyScalar and value.dtype.kind != "c":
        return Conversion(float, value)
    return MISSING


def _operator(name: str, hooks: Hooks, left: Any, right: Any, /) -> Any:
    return operators.binary(hooks, name, left, right)


for _name, _op in operators.OPERATORS.items():
    if _op.syntax.count("{}") == 2:
        CALLS[_op.function] = functools.partial(_operator, _name)


@_register(CALLS, list.append)
def _append(hooks: Hooks, holder: list[Any], value: Any, /) -> Any:
    if holder in hooks.outside:
        return containers.append(hooks, holder, value)
    return holder.append(value)


@_register(CALLS, list.extend)
def _extend(hooks: Hooks, holder: list[Any], items: Any, /) -> Any:
    for item in opened(hooks, holder) if items is holder else iterate(hooks, items):
        _append(hooks, holder, item)


@_register(CALLS, list.copy, dict.copy)
def _copy(hooks: Hooks, holder: Any, /) -> Any:
    return opened(hooks, holder)


@_register(CALLS, dict.get)
def _get(hooks: Hooks, holder: Any, key: Any, default: Any = None, /) -> Any:
    if (key := plain(hooks, key)) is MISSING:
        return MISSING
    found = containers.has_key(hooks, holder, key)
    return containers.element(hooks, holder, key) if found else default


@_register(CALLS, dict.update)
def _update(hooks: Hooks, holder: Any, source: Any = (), /, **more: Any) -> Any:
    if (items := _dict(hooks, source, **more)) is MISSING:
        return MISSING
    for key, value in items.items():
        containers.set_item(hooks, holder, key, value)
    return None


def _on_local(method: Any, hooks: Hooks, holder: Any, /, *args: Any) -> Any:
    """A method whose first argument is a key or an index, and that leaves the items alone."""
    key = [plain(hooks, first) for first in args[:1]]
    if holder in hooks.outside or any(first is MISSING for first in key):
        return MISSING
    return method(holder, *key, *args[1:])


for _method in (
    *(list.pop, list.insert, list.reverse, list.clear),
    *(dict.pop, dict.popitem, dict.setdefault, dict.clear),
    *(set.add, set.discard),
):
    CALLS[_method] = functools.partial(_on_local, _method)


@_register(STREAMS, enumerate)
def _enumerate(hooks: Hooks, iterable: Any, start: Any = 0) -> Any:
    return enumerate(iterate(hooks, iterable), concrete(hooks, start))


@_register(STREAMS, zip)
def _zip(hooks: Hooks, *sources: Any, strict: Any = False) -> Any:
    iterables = [iterate(hooks, source) for source in sources]
    return zip(*iterables, strict=operators.truth(hooks, strict))


@_register(STREAMS, map)
def _map(hooks: Hooks, function: Any, first: Any, /, *rest: Any) -> Any:
    iterables = [iterate(hooks, source) for source in (first, *rest)]
    return map(functools.partial(hooks.invoke, function), *iterables)


@_register(STREAMS, reversed)
def _reversed(hooks: Hooks, sequence: Any, /) -> Any:
    kind = type(sequence)
    if kind is range:
        return reversed(sequence)
    if not (kind is list or is_tuple(kind) or (kind in LAZY_TYPES and sequence.ndim)):
        return MISSING
    return (containers.item(hooks, sequence, i) for i in reversed(range(_len(hooks, sequence))))


STREAMS[dict.keys] = containers.dict_keys


@_register(STREAMS, dict.values)
def _values(hooks: Hooks, holder: Any, /) -> Any:
    return (containers.item(hooks, holder, key) for key in containers.dict_keys(hooks, holder))


@_register(STREAMS, dict.items)
def _items(hooks: Hooks, holder: Any, /) -> Any:
    keys = containers.dict_keys(hooks, holder)
    return ((key, containers.item(hooks, holder, key)) for key in keys)


@_register(STREAMS, np.ndindex)
def _ndindex(hooks: Hooks, *shape: Any) -> Any:
    return np.ndindex(*(concrete(hooks, extent) for extent in shape))


def _combine(tool: Any, hooks: Hooks, /, *args: Any, **counts: Any) -> Any:
    """The itertools whose arguments are iterables and counts."""
    sources = 1 if tool in (itertools.combinations, itertools.permutations) else len(args)
    given = [iterate(hooks, source) for source in args[:sources]]
    given += [concrete(hooks, count) for count in args[sources:]]
    return tool(*given, **{name: concrete(hooks, count) for name, count in counts.items()})


for _tool in ("chain", "combinations", "pairwise", "permutations", "product"):
    STREAMS[getattr(itertools, _tool)] = functools.partial(_combine, getattr(itertools, _tool))
