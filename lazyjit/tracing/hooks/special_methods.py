"""Hooks for subscripts, loops and truth that follow Python's data model.

Each enters the special methods of a Python class, and leaves built-in values to `containers`.
"""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FunctionType, GenericAlias, MappingProxyType
from typing import Any

from lazyjit.frontend import LAZY_TYPES, LazyFlags
from lazyjit.frontend.concrete.packages import is_entered
from lazyjit.replay.ir import Computed, Equal, Literal, Ref
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, lookup
from lazyjit.tracing.hooks import (
    attributes,
    containers,
    fields,
    iteration,
    iterators,
    mappings,
    operators,
    subscripts,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, real_type
from lazyjit.tracing.hooks.handlers import HandledBlock, as_foreseen, foreseen
from lazyjit.tracing.hooks.mappings import SETS, is_mapping
from lazyjit.tracing.rewrite.expressions import Pattern
from lazyjit.tracing.state import made
from lazyjit.tracing.state.iterators import Resumable, relay
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import STAND_INS
from lazyjit.tracing.state.wrappers import HookedIterator, is_tuple

VALUES = ATOMS | STAND_INS
_FLAGS = {
    **dict.fromkeys(("C", "C_CONTIGUOUS", "CONTIGUOUS"), "c_contiguous"),
    **dict.fromkeys(("F", "F_CONTIGUOUS", "FORTRAN"), "f_contiguous"),
    **dict.fromkeys(("W", "WRITEABLE"), "writeable"),
}
SEQUENCES = (list, tuple)
_KNOWN_ITERABLES = VALUES | {dict, list, tuple, HookedIterator}


def entered(session: Session, value: Any, name: str) -> Any:
    """The Python function that an object's class has under a name, if traces enter it."""
    kind = type(value)
    if session.is_over or kind in VALUES or not is_entered(lookup(kind, name)):
        return None
    return fields.load(session, kind, name)


def _is_own_deque(session: Session, value: Any) -> bool:
    return type(value) is deque and value not in session.outside


def apply_builtin(session: Session, holder: Any, name: str, *args: Any) -> Any:
    """Apply a special method, written in C, of a mapping or a deque. Otherwise MISSING."""
    kind = type(holder)
    if session.is_over or not issubclass(kind, dict | deque | MappingProxyType):
        return MISSING
    if not hasattr(method := lookup(kind, name), "__objclass__"):
        return MISSING
    return mappings.call_method(session, method, holder, args, {})


def item(session: Session, invoke: Invoke, holder: Any, key: Any) -> Any:
    kind = type(holder)
    if kind in VALUES or session.is_over:
        return subscripts.item(session, holder, key)
    if kind is dict or kind in SEQUENCES:
        try:
            return subscripts.item(session, holder, key)
        except LookupError as error:
            if not session.attempt.replayable:
                raise
            key = as_data(session, key)
            if kind is dict:
                containers.has_key(session, holder, key)
            else:
                containers.length(session, holder)
            as_foreseen(error)
    if method := entered(session, holder, "__getitem__"):
        return invoke(method, holder, key)
    if kind is LazyFlags and type(key) is str and key in _FLAGS:
        return getattr(holder, _FLAGS[key])
    if kind is MappingProxyType:
        kind = type(holder := mappings.behind(session, holder))
    if is_mapping(kind) and (index := as_data(session, key)) is not MISSING:
        found = mappings.value_at(session, holder, index)
        return _lacking(session, invoke, holder, index) if found is MISSING else found
    is_generic = kind is type and holder in CONTAINERS  # as in `list[int]`
    if is_generic and (given := as_data(session, key)) is not MISSING:
        return GenericAlias(holder, given)
    found = apply_builtin(session, holder, "__getitem__", key)
    return subscripts.item(session, holder, key) if found is MISSING else found


def _lacking(session: Session, invoke: Invoke, mapping: Any, key: Any) -> Any:
    """What a mapping gives for a key that it lacks."""
    fallback = lookup(type(mapping), "__missing__")
    if fallback is MISSING:
        return foreseen(operator.getitem, mapping, key)
    if method := entered(session, mapping, "__missing__"):
        return invoke(method, mapping, key)
    if type(mapping) is defaultdict and mapping not in session.outside and mapping.default_factory:
        set_item(session, invoke, mapping, key, value := invoke(mapping.default_factory))
        return value
    return subscripts.item(session, mapping, key)


def set_item(session: Session, invoke: Invoke, holder: Any, key: Any, value: Any) -> None:
    if type(holder) in _KNOWN_ITERABLES:
        subscripts.set_item(session, holder, key, value)
    elif method := entered(session, holder, "__setitem__"):
        invoke(method, holder, key, value)
    elif apply_builtin(session, holder, "__setitem__", key, value) is MISSING:
        subscripts.set_item(session, holder, key, value)


def delete_item(session: Session, invoke: Invoke, holder: Any, key: Any) -> None:
    if method := entered(session, holder, "__delitem__"):
        invoke(method, holder, key)
    elif apply_builtin(session, holder, "__delitem__", key) is MISSING:
        subscripts.delete_item(session, holder, key)


def length(session: Session, invoke: Invoke, value: Any) -> Any:
    """`len`, or MISSING if only foreign code can tell."""
    kind = type(value)
    if kind in LAZY_TYPES and value.ndim:
        return len(value)
    if kind in VALUES:
        example = attributes.example_of(value)
        return MISSING if example is MISSING else foreseen(len, example)
    if kind in CONTAINERS or is_tuple(kind):
        return containers.length(session, value)
    if mappings.is_view(session, value):
        return containers.length(session, made.viewed(value))
    if method := entered(session, value, "__len__"):
        size = operator.index(containers.concrete(session, invoke(method, value)))
        if size < 0:
            raise ValueError("__len__() should return >= 0")
        return size
    return apply_builtin(session, value, "__len__")


def truth(session: Session, invoke: Invoke, value: Any) -> bool:
    kind = type(value)
    if kind in _KNOWN_ITERABLES or session.is_over:
        return operators.truth(session, value)
    if method := entered(session, value, "__bool__"):
        outcome = invoke(method, value)
        if real_type(outcome) is not bool:
            raise TypeError(f"__bool__ should return bool, returned {real_type(outcome).__name__}")
        return operators.truth(session, outcome)
    own = lookup(kind, "__bool__")
    if issubclass(kind, Enum) and type(own) is not FunctionType and issubclass(kind, int | str):
        return bool(value)
    if own is MISSING and (size := length(session, invoke, value)) is not MISSING:
        fields.require_definition(session, kind, "__bool__")
        return bool(size)
    if own is MISSING and lookup(kind, "__len__") is MISSING:
        for name in ("__bool__", "__len__"):
            fields.require_definition(session, kind, name)
        return True
    return operators.truth(session, value)


def special_items(session: Session, invoke: Invoke, value: Any) -> Iterator[Any] | None:
    """The items of an object that `containers` would take for foreign, if hooks can get them."""
    kind = type(value)
    if kind is Resumable:
        return iterators.items_of(session, value)
    if kind in _KNOWN_ITERABLES or is_tuple(kind) or session.is_over:
        return None
    if mappings.is_view(session, value):
        return mappings.items_of_view(session, value)
    if kind in SETS and value in session.outside:
        return containers.dict_keys(session, value)
    if kind in SETS or _is_own_deque(session, value):
        items: Iterator[Any] = iter(value)
        return items
    if method := entered(session, value, "__iter__"):
        iterator = invoke(method, value)
        if type(iterator) is not Resumable and not hasattr(type(iterator), "__next__"):
            name = real_type(iterator).__name__
            raise TypeError(f"iter() returned non-iterator of type {name!r}")
        return _advancing(session, invoke, iterator)
    base = getattr(lookup(kind, "__iter__"), "__objclass__", None)
    if base in SEQUENCES and session.attempt.replayable and (origin := session.origin(value)):
        return _inherited_items(session, base, value, origin)
    value = mappings.behind(session, value)
    return containers.dict_keys(session, value) if is_mapping(type(value)) else None


def _inherited_items(session: Session, base: Any, value: Any, origin: Ref) -> Iterator[Any]:
    """The items of an outside list or tuple, whose class may have another idea of subscripts."""
    size = Computed(Literal(base.__len__), (origin,))
    session.attempt.require(Equal(size, Literal(base.__len__(value))))
    for index, found in enumerate(base.__iter__(value)):
        source = Computed(Literal(base.__getitem__), (origin, Literal(index)))
        yield session.load((id(value), index), found, source)


def advance(session: Session, invoke: Invoke, iterator: Any, default: Any = MISSING) -> Any:
    """`next`."""
    try:
        if method := entered(session, iterator, "__next__"):
            with HandledBlock(session):
                return invoke(method, iterator)
        return iterators.resume(session, iterator, "send", None)
    except StopIteration:
        if default is MISSING:
            raise
        return default


def _advancing(session: Session, invoke: Invoke, iterator: Any) -> Iterator[Any]:
    end = object()
    while (value := advance(session, invoke, iterator, end)) is not end:
        yield value


def _iterable(session: Session, invoke: Invoke, value: Any) -> Any:
    items = special_items(session, invoke, value)
    return value if items is None else HookedIterator(items)


def iterate(
    session: Session, invoke: Invoke, value: Any, pattern: Pattern | None = None
) -> Iterable[Any]:
    return iteration.iterate(session, _iterable(session, invoke, value), pattern)


def unpack(session: Session, invoke: Invoke, value: Any, pattern: Pattern) -> Iterable[Any]:
    return iteration.unpack(session, _iterable(session, invoke, value), pattern)


def delegate(session: Session, invoke: Invoke, value: Any) -> Iterable[Any]:
    """What `yield from value` takes its items from, and passes what it is sent on to."""
    if type(value) is Resumable or hasattr(type(value), "send"):
        return relay(lambda method, sent: iterators.resume(session, value, method, sent))
    return iterate(session, invoke, value)


def mapping(session: Session, invoke: Invoke, value: Any) -> Any:
    """What `**value` unpacks."""
    if type(value) is not dict and not session.is_over:
        if is_mapping(type(value := mappings.behind(session, value))):
            return mappings.pairs(session, value)
        if entered(session, value, "keys") and entered(session, value, "__getitem__"):
            keys = iterate(
                session, invoke, invoke(fields.load(session, type(value), "keys"), value)
            )
            return {
                containers.concrete(session, key): item(session, invoke, value, key) for key in keys
            }
    return containers.mapping(session, value)
