"""Trace a function whose source is missing, through NumPy's protocols alone."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType
from typing import Any

from lazyjit import frontend
from lazyjit.tracing.escape import fields
from lazyjit.tracing.session import Session, Store
from lazyjit.tracing.values import ATOMS, LAZY, all_atoms, is_constant, is_tuple

# Arguments are opened this deep, which covers a tuple of tuples of arrays.
_DEEPEST_TUPLES = 3
# After a call, lazy values are looked for among a container's newest items, nearest objects first.
_NEWEST_ITEMS = 256
_MOST_SEARCHED = 256  # objects

Entry = tuple[Callable[[Any], None] | None, Any]  # how to replace a value, and the value


def _with_proxies(value: Any, depth: int = 0) -> Any:
    """Mutable containers keep their real arrays, since their owner may be looking."""
    if is_tuple(type(value)) and depth < _DEEPEST_TUPLES and not all_atoms(value):
        items = [_with_proxies(item, depth + 1) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else tuple.__new__(type(value), items)
    return frontend.adopt(value)


def _items(holder: Any, keys: Iterable[Any]) -> Iterator[Entry]:
    for key in list(islice(keys, _NEWEST_ITEMS)):
        yield partial(operator.setitem, holder, key), holder[key]


def _entries(holder: Any) -> Iterator[Entry]:
    kind = type(holder)
    if kind is list or kind is deque:
        yield from _items(holder, reversed(range(len(holder))))
    elif issubclass(kind, dict) and kind.__getitem__ is dict.__getitem__:
        yield from _items(holder, reversed(dict.keys(holder)))
    elif is_tuple(kind):
        yield from ((None, item) for item in holder[:_NEWEST_ITEMS])
    elif kind is CellType:
        with suppress(ValueError):
            yield partial(setattr, holder, "cell_contents"), holder.cell_contents
    elif kind is FunctionType or kind is MethodType:
        yield None, holder.__closure__ if kind is FunctionType else holder.__self__
    elif not is_constant(holder):
        for name, value in fields(holder).items():
            yield partial(object.__setattr__, holder, name), value


def _holds_lazy(value: Any) -> bool:
    kind = type(value)
    return kind in LAZY or (is_tuple(kind) and any(map(_holds_lazy, value[:_NEWEST_ITEMS])))


def _recover(session: Session, roots: Iterable[Entry]) -> None:
    """Have the lazy values that were left near these roots replaced when the call ends."""
    queue, seen = deque(roots), set[int]()
    while queue:
        put, value = queue.popleft()
        if put and _holds_lazy(value):
            session.stores[id(put), None] = Store(None, put, "", value)
        is_leaf = type(value) in ATOMS or type(value) in LAZY
        if not is_leaf and id(value) not in seen and len(seen) < _MOST_SEARCHED:
            seen.add(id(value))
            queue += _entries(value)


def run(
    session: Session,
    function: Callable[..., Any],
    inner: FunctionType | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    def review() -> None:
        if not session.is_over and (why := session.effort.verdict()):
            session.give_up(why)

    session.tape.hooked, session.tape.reviewer = False, review
    session.outside.objects.clear()  # any container may be given a lazy value, unseen
    given = [_with_proxies(value) for value in args]
    named = {name: _with_proxies(value) for name, value in kwargs.items()}
    result = None
    try:
        return (result := function(*given, **named))
    finally:
        roots: list[Entry] = [(None, v) for v in (result, function, *args, *kwargs.values())]
        if inner:
            names = inner.__globals__.keys() & inner.__code__.co_names
            roots += _items(inner.__globals__, names)
        _recover(session, roots)
