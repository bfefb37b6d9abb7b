"""Read and assign the items of outside lists, tuples and dicts at keys that are symbols.

A replay then fetches whichever item the key picks, and guards it like any other input.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from lazyjit.frontend import LazyScalar, current_value
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.replay.objects import ATOMS, MISSING
from lazyjit.structs import struct
from lazyjit.tracing.state.indices import operand
from lazyjit.tracing.state.session import PendingStore, Session
from lazyjit.tracing.state.symbols import Symbol, read, symbol_of

_LONGEST_SLICE = 1024  # each item is guarded
_SOMEWHERE = object()  # the key of a container's one waiting store at a symbol


@struct(slots=True, eq=False)
class _Assignment:
    """What makes the step of a store at a symbol."""

    origin: Ref
    key: Symbol

    def __call__(self, value: ir.Expression) -> ir.ReplayStep:
        operands = self.origin, self.key.variable, value
        return ir.HostCall(Computed(Literal(operator.setitem), operands))


def _is_integer(key: object) -> bool:
    return type(key) is Symbol and isinstance(
        key.value, int | np.signedinteger | np.unsignedinteger
    )


def as_key(session: Session, key: Any) -> Any:
    """A key, or else the symbol for an integer that the call computes."""
    if session.is_over or not session.attempt.replayable:
        return key
    return symbol_of(key) if type(key) is LazyScalar and key.dtype.kind in "iu" else read(key)


def _origin(session: Session, holder: Any) -> Ref | None:
    """How a replay finds an outside container that no waiting store will change."""
    is_outside = type(holder) in (list, tuple, dict) and holder in session.outside
    if session.is_over or not (is_outside and session.attempt.replayable):
        return None
    if any(store.holder is holder for store in session.stores.values()):
        return None
    return session.origin(holder)


def _waiting(session: Session, holder: Any) -> tuple[Symbol, Any] | None:
    store = session.stores.get((id(holder), _SOMEWHERE))
    return (store.step.key, store.value) if store and type(store.step) is _Assignment else None


def _has(holder: Any, key: Any) -> bool:
    return key in holder if type(holder) is dict else bool(-len(holder) <= key < len(holder))


def _loaded(session: Session, holder: Any, value: Any, name: object, source: ir.Source) -> Any:
    held = session.recall(place := (id(holder), name), value)
    return session.load(place, value, source) if held is MISSING else held


def fetched(session: Session, holder: Any, key: Any) -> Any:
    """The item or the slice, or MISSING if the key has to be specialised."""
    if type(key) is slice:
        return MISSING if type(holder) is dict else _fetched_slice(session, holder, key)
    if not _is_integer(key):
        return MISSING
    if (waiting := _waiting(session, holder)) and waiting[0].variable is key.variable:
        return waiting[1]
    if (origin := _origin(session, holder)) is None or not _has(holder, key.value):
        return MISSING
    value = holder[key.value]
    if _is_computed(session, key) and type(value) not in ATOMS:
        return MISSING
    return _loaded(session, holder, value, key.variable, ir.Item(origin, key.variable))


def _is_computed(session: Session, key: Symbol) -> bool:
    """Whether a replay knows it only midway, too late to guard how an item aliases other inputs."""
    return key.variable in session.attempt.body.late


def _fetched_slice(session: Session, holder: Any, key: slice) -> Any:
    ends = key.start, key.stop
    if not (all(map(_is_integer, ends)) and key.step is None):
        return MISSING
    if (origin := _origin(session, holder)) is None or any(_is_computed(session, x) for x in ends):
        return MISSING
    items, attempt = holder[slice(*map(current_value, ends))], session.attempt
    if items is holder or len(items) > _LONGEST_SLICE:
        return MISSING
    source = ir.Item(origin, Computed(Literal(slice), tuple(map(operand, ends))))
    part: Local = attempt.find(source) or attempt.define(source)
    attempt.require(ir.TypeIs(part, Literal(type(holder))))
    attempt.require(ir.LengthIs(part, len(items)))
    return type(holder)(
        _loaded(session, holder, item, (part, k), ir.Item(part, Literal(k)))
        for k, item in enumerate(items)
    )


def assign(session: Session, holder: Any, key: Any, value: Any) -> bool:
    """Assign an item of a list or a dict, unless the key has to be specialised."""
    if not _is_integer(key):
        return False
    if (waiting := _waiting(session, holder)) and waiting[0].variable is key.variable:
        origin = session.origin(holder)
    else:
        origin = _origin(session, holder)
    if origin is None or (type(holder) is list and not _has(holder, key.value)):
        return False
    if type(holder) is list:
        length = Computed(Literal(len), (origin,))
        bounds = Infix("-", (length,)), key.variable, Infix("-", (length, Literal(1)))
        session.attempt.require(ir.Holds(Infix("<=", bounds), "is out of range", key.variable))
    put = partial(operator.setitem, holder, key.value)
    store = PendingStore(holder, put, _Assignment(origin, key), value)
    session.store((id(holder), _SOMEWHERE), store)
    return True


def withdrawn(session: Session, holder: Any) -> tuple[Any, Any] | None:
    """Take back a waiting store at a symbol, and give its key, now specialised, and its value."""
    if (waiting := _waiting(session, holder)) is None:
        return None
    del session.stores[id(holder), _SOMEWHERE]
    return waiting[0].specialise(), waiting[1]
