"""Hooks for subscripts of arrays and built-in containers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazyjit import frontend
from lazyjit.frontend import LAZY_TYPES, LazyScalar
from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.remedies import Remedy
from lazyjit.replay.objects import ATOMS, MISSING, name_of
from lazyjit.tracing.hooks import long_lists, moving_items, python_numbers
from lazyjit.tracing.hooks.containers import (
    SELF_ITERATING,
    as_data,
    element,
    fix_waiting_key,
    opened,
    position_in,
    store_item,
)
from lazyjit.tracing.hooks.iteration import iterate
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.symbols import Symbol
from lazyjit.tracing.state.wrappers import is_tuple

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


def _is_numpy_number(value: Any) -> bool:
    kind = type(value.value if type(value) is Symbol else value)
    return kind in ATOMS and issubclass(kind, np.generic) and np.dtype(kind).kind in "biufc"


def item(session: Session, holder: Any, key: Any) -> Any:
    kind = type(holder)
    if kind in _KEYED:
        key = moving_items.as_key(session, key)
    elif _is_numpy_number(holder) and not session.is_over:  # NumPy too subscripts its 0-d array
        return item(session, frontend.call(np.asarray, (holder,), {}), key)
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
            return element(session, holder, position_in(session, holder, operator.index(index)))
        if kind in SELF_ITERATING:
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
            fix_waiting_key(session, holder)
            store_item(session, holder, index, value)
            return
    _foreign_subscript(session, operator.setitem, holder, key, value)


def delete_item(session: Session, holder: Any, key: Any) -> None:
    is_local = type(holder) in (list, dict) and holder not in session.outside
    if is_local and not session.is_over and (index := as_data(session, key)) is not MISSING:
        del holder[index]
    else:
        _foreign_subscript(session, operator.delitem, holder, key)
