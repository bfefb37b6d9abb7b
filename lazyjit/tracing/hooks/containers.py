"""Read built-in containers under guards, make plain data of them, and hold back stores to them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, LazyArray, LazyFlags, is_memmap
from lazyjit.replay import ir
from lazyjit.replay.builder import MOST_STEPS
from lazyjit.replay.ir import Computed, Infix, Literal, Ref
from lazyjit.replay.objects import (
    ATOMS,
    MISSING,
    all_atoms,
    has_special_methods,
    is_constant,
    name_of,
)
from lazyjit.tracing.hooks import moving_items
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.session import PendingStore, Session
from lazyjit.tracing.state.symbols import Conversion, Symbol, read
from lazyjit.tracing.state.wrappers import is_tuple

# A longer list of numbers is data: guarding each item would cost more than a replay saves.
_MOST_GUARDED_NUMBERS = 1024
MOST_UNROLLED_ELEMENTS = 256  # of an array that a builtin iterates over
_DEEPEST_DATA = 64  # NumPy's limit on dimensions; anything deeper may well be a cycle
_REAL_FLAGS = type(np.empty(0).flags)
SELF_ITERATING = frozenset({range, str, bytes})


def is_bulk(session: Session, value: Any) -> bool:
    """Whether it holds too many numbers to take in one at a time."""
    if type(value) in LAZY_TYPES:
        return bool(value.ndim == 1 and len(value) > MOST_UNROLLED_ELEMENTS)
    if type(value) is range:
        return bool(value[MOST_STEPS:])
    is_long = type(value) in (list, tuple) and len(value) > _MOST_GUARDED_NUMBERS
    could_replay = session.attempt.replayable and value not in session.outside
    return is_long and type(value[0]) in ATOMS and not could_replay


def fix_waiting_key(session: Session, container: Any) -> None:
    """Specialise the key of a waiting store, which another access to the container might meet."""
    if session.stores and (waiting := moving_items.withdrawn(session, container)):
        store_item(session, container, *waiting)


def _reads_as_a_whole(session: Session, container: Any) -> None:
    if type(container) is dict:
        fix_waiting_key(session, container)
    if id(container) in session.grown:
        session.hand_over([], "it reads a container that it has added to")


def length(session: Session, container: Any) -> int:
    """The length of a built-in container."""
    if container in session.outside:
        _reads_as_a_whole(session, container)
        session.attempt.require(ir.LengthIs(session.locate(container), len(container)))
    return len(container)


def has_key(session: Session, container: Any, key: Any) -> bool:
    """Whether a concrete key is in a dict or a set."""
    if container not in session.outside:
        return key in container
    fix_waiting_key(session, container)
    if (id(container), key) in session.stores:
        return True
    found = key in container
    origin = session.locate(container)
    is_same = Infix("in" if found else "not in", (Literal(key), origin))
    session.attempt.require(
        ir.Holds(is_same, f"has {'lost' if found else 'gained'} {key!r}", origin)
    )
    return found


def require_hasattr(session: Session, origin: Ref, name: str, has: bool, complaint: str) -> None:
    found = Computed(Literal(hasattr), (origin, Literal(name)))
    session.attempt.require(ir.Holds(Infix("is", (found, Literal(has))), complaint, origin))


def element(session: Session, container: Any, key: Any) -> Any:
    """The item of a built-in container at a concrete key, or at an index that is not negative."""
    if container not in session.outside:
        return container[key]
    fix_waiting_key(session, container)
    place = id(container), key
    if place in session.stores:
        return session.stored(place, container)
    value = container[key]
    held = session.recall(place, value)
    if held is MISSING:
        origin = session.origin(container)
        held = session.load(place, value, origin and ir.Item(origin, Literal(key)))
    return held


def keys(session: Session, mapping: dict[Any, Any]) -> list[Any]:
    if mapping not in session.outside:
        return list(mapping)
    _reads_as_a_whole(session, mapping)
    found, origin = list(mapping), session.origin(mapping)
    source = origin and Computed(Literal(list), (origin,))
    if source and all(type(key) is str for key in found):
        session.attempt.require(ir.Equal(source, Literal(found)))
        return list(found)
    # Other keys may be equal and yet differ, as 1 and 1.0 do.
    session.load((id(mapping), list), found, source)
    return [concrete(session, key) for key in opened(session, found)]


def opened(session: Session, container: Any) -> Any:
    """A built-in container's items, in a new list or dict."""
    if type(container) is dict:
        return {key: element(session, container, key) for key in keys(session, container)}
    if container not in session.outside:
        return list(container)
    size = length(session, container)
    if size > _MOST_GUARDED_NUMBERS and all_atoms(container):
        session.hand_over([], "it reads a long list, where an array would do")
        if all_atoms(container):  # a waiting store may just have changed that
            return list(container)
    return [element(session, container, index) for index in range(size)]


def as_data(
    session: Session, value: Any, *, arrays: bool = False, symbols: bool = False, depth: int = 0
) -> Any:
    """A copy that is safe to give to NumPy or to a builtin, or MISSING if there is none.

    Lazy values are allowed if `arrays`. Symbols are kept if `symbols`, and otherwise specialised.
    """
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is Symbol:
        return value if symbols else value.specialise()
    if kind is Conversion:
        return read(value) if symbols else value.read()
    if kind in LAZY_TYPES:
        return value if arrays else MISSING
    if kind is slice:
        ends = value.start, value.stop, value.step
        if not all(type(end) in ATOMS or type(end) is Symbol for end in ends):
            return MISSING
        return value if symbols or all_atoms(ends) else slice(*map(frontend.specialised, ends))
    if kind is list or is_tuple(kind):
        items = opened(session, value)
        if not all_atoms(items):
            if depth > _DEEPEST_DATA:
                return MISSING
            convert = partial(as_data, session, arrays=arrays, symbols=symbols, depth=depth + 1)
            for index, item in enumerate(items):
                items[index] = convert(item)
                if items[index] is MISSING:
                    return MISSING
        if kind is list or kind is tuple:
            return kind(items)
        return tuple(items) if arrays else MISSING  # a named tuple may have operators of its own
    if kind is frozenset or kind is set:
        return value if value not in session.outside and all_atoms(value) else MISSING
    if kind is np.ndarray and arrays:  # foreign code has put it in a container that was local
        proxy = session.arrive(value)
        return MISSING if proxy is value else proxy
    # NumPy would call a function, but only looks at a class.
    is_allowed = is_constant(value) and (not arrays or isinstance(value, type))
    return value if is_allowed and not has_special_methods(kind) else MISSING


def concrete(session: Session, value: Any) -> Any:
    """Specialise or materialise a value, so that Python can hash, format or compare it."""
    kind = type(value)
    if kind in ATOMS:
        return value
    copy = MISSING if kind is list or session.is_over else as_data(session, value)
    if copy is MISSING:
        return session.hand_over([value], f"Python looks at a {real_type(value).__name__}")[0]
    return copy


def original(result: Any, copies: Iterable[Any], values: Iterable[Any]) -> Any:
    """Undo `as_data`: if a function returned one of the copies, give its original instead."""
    if type(result) in (list, tuple):
        return next((v for c, v in zip(copies, values, strict=True) if c is result), result)
    return result


def real_type(value: Any) -> type:
    """The type that the value has without the decorator."""
    kind = type(value)
    if kind is LazyArray and is_memmap(value):
        return np.memmap
    if kind in LAZY_TYPES:
        real: type = value.__class__
        return real
    if type(value) is Composite:
        return value.kind
    if kind is LazyFlags:
        return _REAL_FLAGS
    if kind is Symbol:
        return type(value.value)
    return type(value.convert(value.scalar.dtype.type())) if kind is Conversion else kind


def make_slice(session: Session, *ends: Any) -> slice:
    """A slice, whose ends may be symbols."""
    numbers = (moving_items.as_key(session, end) for end in ends)
    is_live = not session.is_over
    return slice(*[x if type(x) is Symbol and is_live else concrete(session, x) for x in numbers])


def make_set(session: Session, items: Iterable[Any]) -> set[Any]:
    return {concrete(session, item) for item in items}


def mapping(session: Session, value: Any) -> Any:
    """What `**value` unpacks."""
    if type(value) is dict and not session.is_over:
        return opened(session, value)
    (real,) = session.hand_over([value], f"it unpacks a {name_of(value)}")
    return {key: session.arrive(item) for key, item in {**real}.items()}


def position_in(session: Session, sequence: Any, index: int) -> int:
    """The index, counted from the front."""
    _reads_as_a_whole(session, sequence)
    if not -len(sequence) <= index < len(sequence):
        sequence[index]  # raises
    return index + length(session, sequence) if index < 0 else int(index)


def item_store(origin: Ref, holder: Any, key: Any, value: Any) -> PendingStore:
    step = partial(ir.Assign, ir.Item(origin, Literal(key)))
    return PendingStore(holder, partial(operator.setitem, holder, key), step, value)


def store_item(session: Session, holder: Any, key: Any, value: Any) -> None:
    """Assign an item of an outside list or dict, at a concrete key."""
    if type(holder) is list:
        key = position_in(session, holder, operator.index(key))
        length(session, holder)
    elif not has_key(session, holder, key):
        session.grown.add(id(holder))
    session.store((id(holder), key), item_store(session.locate(holder), holder, key, value))


def append(session: Session, holder: list[Any], value: Any) -> None:
    """Append to an outside list, which a replay can do whatever its length."""
    fix_waiting_key(session, holder)
    method = ir.Attribute(session.locate(holder), "append")
    session.grown.add(id(holder))
    store = PendingStore(
        holder, holder.append, lambda x: ir.HostCall(Computed(method, (x,))), value
    )
    session.store((id(holder), object()), store)


def dict_keys(session: Session, holder: dict[Any, Any]) -> Iterator[Any]:
    """Iterate over guarded keys, beside Python's own iterator, which raises if the dict changes."""
    held = keys(session, holder)
    known = list(holder)
    for position, key in enumerate(holder):
        is_known = position < len(known) and key is known[position]
        yield held[position] if is_known else session.arrive(key)
        _reads_as_a_whole(session, holder)
