"""Hooks for iterating over and unpacking arrays and built-in containers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

from lazyjit.frontend import LAZY_TYPES
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks.containers import (
    MOST_UNROLLED_ELEMENTS,
    SELF_ITERATING,
    as_data,
    dict_keys,
    element,
    length,
    real_type,
)
from lazyjit.tracing.rewrite.expressions import Pattern
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import HookedIterator, is_tuple


def iterate(session: Session, value: Any, pattern: Pattern | None = None) -> Iterable[Any]:
    """The items of a value, each ready for a target of that pattern."""
    kind = type(value)
    items: Iterable[Any]
    if kind in SELF_ITERATING:
        return cast(Iterable[Any], value)
    if kind is HookedIterator:
        items = _watched(session, value.items)
    elif session.is_over:
        items = session.hand_over([value], "a loop")[0]
    elif (kind in LAZY_TYPES and value.ndim) or kind is list or is_tuple(kind):
        items = _by_index(session, value)
    elif kind is dict:
        items = dict_keys(session, value)
    elif (copy := as_data(session, value)) is not MISSING and kind in (set, frozenset):
        items = copy
    elif (labels := session.adapter.apply(iter, (value,), {})) is not MISSING:
        items = labels
    else:
        reason = f"it iterates over a {real_type(value).__name__}"
        items = _foreign_items(session, iter(session.hand_over([value], reason)[0]), reason)
    if not pattern:
        return items
    return (item if session.is_over else unpack(session, item, pattern) for item in items)


def _watched(session: Session, items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, materialised after a bail-out, when the loop's body has no hooks."""
    for value in items:
        yield session.hand_over([value], "a loop")[0] if session.is_over else value


def _by_index(session: Session, sequence: Any) -> Iterator[Any]:
    is_lazy, index = type(sequence) in LAZY_TYPES, 0
    while not session.is_over:
        if index > MOST_UNROLLED_ELEMENTS and session.tick() and session.is_over:
            break  # not every iteration is a loop that counts its own turns
        if index >= (len(sequence) if is_lazy else length(session, sequence)):
            return
        session.budget.scalars += is_lazy and sequence.ndim == 1
        yield sequence[index] if is_lazy else element(session, sequence, index)
        index += 1
    yield from islice(session.hand_over([sequence], "a loop")[0], index, None)


def _foreign_items(session: Session, items: Iterator[Any], reason: str) -> Iterator[Any]:
    while not session.is_over:
        session.hand_over([], reason)
        if (value := next(items, MISSING)) is MISSING:
            return
        yield session.arrive(value)
    yield from items


def unpack(session: Session, value: Any, pattern: Pattern) -> Iterable[Any]:
    """What to assign to a tuple target. Python itself checks the number of items."""
    if not any(type(part) is tuple for part in pattern):
        is_local = type(value) is tuple and value not in session.outside
        return value if is_local else iterate(session, value)
    is_starred = ... in pattern
    items = list(islice(iterate(session, value), None if is_starred else len(pattern) + 1))
    parts = list(pattern)
    if is_starred:
        star = parts.index(...)
        parts[star : star + 1] = [None] * (len(items) - len(parts) + 1)
    if len(parts) != len(items):
        return items
    return [
        unpack(session, item, part) if part else item
        for item, part in zip(items, parts, strict=True)
    ]
