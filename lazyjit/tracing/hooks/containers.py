"""Hooks for subscripts and iteration, and the reading of containers as plain data."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, LazyArray, LazyFlags, LazyScalar, is_memmap
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.remedies import Remedy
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
from lazyjit.tracing.hooks import long_lists, moving_items, python_numbers
from lazyjit.tracing.rewrite.expressions import Pattern
from lazyjit.tracing.state.composites import Composite
from lazyjit.tracing.state.session import PendingStore, Session
from lazyjit.tracing.state.symbols import Conversion, Symbol, read
from lazyjit.tracing.state.wrappers import HookedIterator, is_tuple

# A longer list of numbers is data: guarding each item would cost more than a replay saves.
_MOST_GUARDED_NUMBERS = 1024
_MOST_UNROLLED_ELEMENTS = 256  # of an array that a builtin iterates over
_DEEPEST_DATA = 64  # NumPy's limit on dimensions; anything deeper may well be a cycle
_REAL_FLAGS = type(np.empty(0).flags)
_SELF_ITERATING = frozenset({range, str, bytes})
_KEYED = frozenset({list, tuple, dict})


def count_left_to_numpy(operation: str, *operands: Any) -> None:
    """Count an operation on an array that has no proxy."""
    for operand in operands:
        kind = type(operand)
        if issubclass(kind, np.ndarray) and frontend.adopt(operand) is operand:
            what = f"of dtype {operand.dtype}" if kind is np.ndarray else f"of type {kind.__name__}"
            frontend.note_fallback(
                operation, Remedy.LAYOUT.of(f"an array {what}, as laid out, is not supported")
            )
            return


def is_bulk(session: Session, value: Any) -> bool:
    """Whether it holds too many numbers to take in one at a time."""
    if type(value) in LAZY_TYPES:
        return bool(value.ndim == 1 and len(value) > _MOST_UNROLLED_ELEMENTS)
    if type(value) is range:
        return bool(value[MOST_STEPS:])
    is_long = type(value) in (list, tuple) and len(value) > _MOST_GUARDED_NUMBERS
    could_replay = session.attempt.replayable and value not in session.outside
    return is_long and type(value[0]) in ATOMS and not could_replay


def _fix_waiting_key(session: Session, container: Any) -> None:
    """Specialise the key of a waiting store, which another access to the container might meet."""
    if session.stores and (waiting := moving_items.withdrawn(session, container)):
        _store_item(session, container, *waiting)


def _reads_as_a_whole(session: Session, container: Any) -> None:
    if type(container) is dict:
        _fix_waiting_key(session, container)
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
    _fix_waiting_key(session, container)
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
    _fix_waiting_key(session, container)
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


def _position(session: Session, sequence: Any, index: int) -> int:
    """The index, counted from the front."""
    _reads_as_a_whole(session, sequence)
    if not -len(sequence) <= index < len(sequence):
        sequence[index]  # raises
    return index + length(session, sequence) if index < 0 else int(index)


def _array_key(session: Session, key: Any) -> Any:
    """An array's subscript as data, in which symbols stay and long lists are arrays."""
    if type(key) is list:
        key = long_lists.as_array(session, key)
    elif type(key) is tuple and key not in session.outside and list in map(type, key):
        key = tuple(long_lists.as_array(session, part) for part in key)
    return as_data(session, key, arrays=True, symbols=True)


def _at_moving_key(session: Session, holder: Any, key: Any) -> Any:
    found = session.adapter.apply(operator.getitem, (holder, key), {})
    return moving_items.fetched(session, holder, key) if found is MISSING else found


def item(session: Session, holder: Any, key: Any) -> Any:
    kind = type(holder)
    if kind in _KEYED:
        key = moving_items.as_key(session, key)
    if kind in LAZY_TYPES:
        index = _array_key(session, key)
        if index is not MISSING:
            result = holder[index]
            session.budget.scalars += type(result) is LazyScalar
            return result
    elif (found := _at_moving_key(session, holder, key)) is not MISSING:
        return found
    elif (holder is np.s_ or holder is np.index_exp) and not session.is_over:
        session.require_identity(holder)
        return holder[key]
    elif frontend.handles_subscript(holder) and not session.is_over:
        if (index := as_data(session, key, arrays=True)) is not MISSING:
            session.require_identity(holder)
            return frontend.subscript(holder, index)
    elif not session.is_over and (index := as_data(session, key)) is not MISSING:
        if kind is dict:
            return element(session, holder, index)
        if kind is list or is_tuple(kind):
            if type(index) is slice:
                items = opened(session, holder)[index]
                if kind is tuple and index.indices(len(holder)) == (0, len(holder), 1):
                    return holder
                return items if kind is list else tuple(items)
            return element(session, holder, _position(session, holder, operator.index(index)))
        if kind in _SELF_ITERATING:
            return holder[index]
    return _foreign_subscript(session, operator.getitem, holder, key)


def _foreign_subscript(session: Session, function: Function, holder: Any, *rest: Any) -> Any:
    if not session.is_over:
        is_array = issubclass(type(holder), np.ndarray)  # the adapter may take it, uncounted
        result = session.adapter.apply(function, (holder, *rest), {}) if is_array else MISSING
        if result is not MISSING:
            return result
        count_left_to_numpy(function.__name__, holder)
    return session.foreign(function, f"it subscripts a {name_of(holder)}", holder, *rest)


def item_store(origin: Ref, holder: Any, key: Any, value: Any) -> PendingStore:
    step = partial(ir.Assign, ir.Item(origin, Literal(key)))
    return PendingStore(holder, partial(operator.setitem, holder, key), step, value)


def _is_namespace(holder: Any) -> bool:
    """Whether it holds global variables, which Python reads before any hook can."""
    return type(holder) is dict and "__builtins__" in holder


def set_item(session: Session, holder: Any, key: Any, value: Any) -> None:
    kind = type(holder)
    if kind in LAZY_TYPES:
        index, item = _array_key(session, key), python_numbers.for_array(value, holder.dtype)
        if type(item) in (list, tuple) and item and type(item[0]) in ATOMS:
            item = long_lists.as_array(session, item, holder.dtype)
        given = as_data(session, item, arrays=True, symbols=True)
        if index is not MISSING and given is not MISSING:
            holder[index] = given
            session.budget.scalars += type(given) is LazyScalar
            return
    elif kind in (list, dict) and not session.is_over and not _is_namespace(holder):
        key = moving_items.as_key(session, key)
        if moving_items.assign(session, holder, key, value):
            return
        index = as_data(session, key)
        if index is not MISSING and holder not in session.outside:
            holder[index] = list(iterate(session, value)) if type(index) is slice else value
            return
        if index is not MISSING and type(index) is not slice:
            _fix_waiting_key(session, holder)
            _store_item(session, holder, index, value)
            return
    _foreign_subscript(session, operator.setitem, holder, key, value)


def _store_item(session: Session, holder: Any, key: Any, value: Any) -> None:
    """Assign an item of an outside list or dict, at a concrete key."""
    if type(holder) is list:
        key = _position(session, holder, operator.index(key))
        length(session, holder)
    elif not has_key(session, holder, key):
        session.grown.add(id(holder))
    session.store((id(holder), key), item_store(session.locate(holder), holder, key, value))


def delete_item(session: Session, holder: Any, key: Any) -> None:
    is_local = type(holder) in (list, dict) and holder not in session.outside
    if is_local and not session.is_over and (index := as_data(session, key)) is not MISSING:
        del holder[index]
    else:
        _foreign_subscript(session, operator.delitem, holder, key)


def append(session: Session, holder: list[Any], value: Any) -> None:
    """Append to an outside list, which a replay can do whatever its length."""
    _fix_waiting_key(session, holder)
    method = ir.Attribute(session.locate(holder), "append")
    session.grown.add(id(holder))
    store = PendingStore(
        holder, holder.append, lambda x: ir.HostCall(Computed(method, (x,))), value
    )
    session.store((id(holder), object()), store)


def iterate(session: Session, value: Any, pattern: Pattern | None = None) -> Iterable[Any]:
    """The items of a value, each ready for a target of that pattern."""
    kind = type(value)
    items: Iterable[Any]
    if kind in _SELF_ITERATING:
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


def dict_keys(session: Session, holder: dict[Any, Any]) -> Iterator[Any]:
    """Iterate over guarded keys, beside Python's own iterator, which raises if the dict changes."""
    held = keys(session, holder)
    known = list(holder)
    for position, key in enumerate(holder):
        is_known = position < len(known) and key is known[position]
        yield held[position] if is_known else session.arrive(key)
        _reads_as_a_whole(session, holder)


def _watched(session: Session, items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, materialised after a bail-out, when the loop's body has no hooks."""
    for value in items:
        yield session.hand_over([value], "a loop")[0] if session.is_over else value


def _by_index(session: Session, sequence: Any) -> Iterator[Any]:
    is_lazy, index = type(sequence) in LAZY_TYPES, 0
    while not session.is_over:
        if index > _MOST_UNROLLED_ELEMENTS and session.tick() and session.is_over:
            break  # not every iteration is a loop that counts its own turns
        if index >= (len(sequence) if is_lazy else length(session, sequence)):
            return
        yield item(session, sequence, index) if is_lazy else element(session, sequence, index)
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
