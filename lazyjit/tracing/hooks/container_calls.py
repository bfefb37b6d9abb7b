"""Stand-ins that make built-in containers, and for those methods of theirs that take others."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function
from lazyjit.replay.objects import MISSING
from lazyjit.tracing.hooks import (
    containers,
    mappings,
    special_methods,
    subscripts,
)
from lazyjit.tracing.hooks.attributes import Invoke
from lazyjit.tracing.hooks.containers import as_data, concrete, opened
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.hooks.mappings import is_mapping
from lazyjit.tracing.hooks.special_methods import entered, iterate
from lazyjit.tracing.hooks.stand_ins import CALLS, register
from lazyjit.tracing.state.iterators import Resumable
from lazyjit.tracing.state.session import Session
from lazyjit.tracing.state.wrappers import HookedIterator


@register(CALLS, list)
def _list(session: Session, invoke: Invoke, items: Any = (), /) -> Any:
    return list(iterate(session, invoke, items))


@register(CALLS, tuple)
def _tuple(session: Session, invoke: Invoke, items: Any = (), /) -> Any:
    return items if type(items) is tuple else tuple(iterate(session, invoke, items))


def _pairs(session: Session, invoke: Invoke, source: Any, more: dict[str, Any]) -> Any:
    """The items that `dict(source, **more)` would have, or MISSING."""
    source = mappings.behind(session, source)
    kind = type(source)
    if is_mapping(kind) or entered(session, source, "keys"):
        return special_methods.mapping(session, invoke, source) | more
    if kind not in (HookedIterator, Resumable, list, tuple) and not mappings.is_view(
        session, source
    ):
        return MISSING
    pairs = (tuple(iterate(session, invoke, pair)) for pair in iterate(session, invoke, source))
    return dict(
        ((*(concrete(session, key) for key in pair[:1]), *pair[1:]) for pair in pairs), **more
    )


@register(CALLS, dict)
def _dict(session: Session, invoke: Invoke, source: Any = (), /, **more: Any) -> Any:
    return _pairs(session, invoke, source, more)


@register(CALLS, dict.fromkeys)
def _fromkeys(session: Session, invoke: Invoke, keys: Any, value: Any = None, /) -> Any:
    return {concrete(session, key): value for key in iterate(session, invoke, keys)}


@register(CALLS, dict.update, dict.__init__)
def _update(session: Session, invoke: Invoke, holder: Any, source: Any = (), /, **more: Any) -> Any:
    is_own = issubclass(type(holder), dict) and holder not in session.outside
    if (
        not (type(holder) is dict or is_own)
        or (items := _pairs(session, invoke, source, more)) is MISSING
    ):
        return MISSING
    if type(holder) is dict:
        for key, value in items.items():
            subscripts.set_item(session, holder, key, value)
    elif holder in session.outside:  # foreign code has had it meanwhile
        session.foreign(dict.update, "it updates a dict", holder, items)
    else:
        dict.update(holder, items)
    return None


@register(CALLS, OrderedDict.update, OrderedDict.__init__)
def _update_in_order(
    session: Session, invoke: Invoke, holder: Any, source: Any = (), /, **more: Any
) -> Any:
    is_own = issubclass(type(holder), OrderedDict) and holder not in session.outside
    if not is_own or (items := _pairs(session, invoke, source, more)) is MISSING:
        return MISSING
    for key, value in items.items():
        special_methods.set_item(session, invoke, holder, key, value)
    return None


@register(CALLS, defaultdict.__init__)
def _init_defaults(
    session: Session, invoke: Invoke, holder: Any, factory: Any = None, /, *args: Any, **more: Any
) -> Any:
    if type(holder) is not defaultdict or holder in session.outside or args[1:]:
        return MISSING
    foreseen(defaultdict.__init__, holder, factory)
    return _update(session, invoke, holder, *args, **more)


@register(CALLS, deque.__init__)
def _init_deque(
    session: Session, invoke: Invoke, holder: Any, /, iterable: Any = (), maxlen: Any = None
) -> Any:
    if type(holder) is not deque or holder in session.outside:
        return MISSING
    items, most = list(iterate(session, invoke, iterable)), concrete(session, maxlen)
    if holder in session.outside:
        return session.foreign(deque.__init__, "it fills a deque", holder, items, most)
    return foreseen(deque.__init__, holder, items, most)


@register(CALLS, SimpleNamespace.__init__)
def _init_namespace(session: Session, invoke: Invoke, holder: Any, /, **values: Any) -> Any:
    is_own = isinstance(holder, SimpleNamespace) and holder not in session.outside
    return vars(holder).update(values) if is_own else MISSING


@register(CALLS, dict.setdefault)
def _setdefault(
    session: Session, invoke: Invoke, holder: Any, key: Any, value: Any = None, /
) -> Any:
    if type(holder) is not dict or (key := as_data(session, key)) is MISSING:
        return MISSING
    if (found := mappings.value_at(session, holder, key)) is not MISSING:
        return found
    subscripts.set_item(session, holder, key, value)
    return value


@register(CALLS, list.append)
def _append(session: Session, invoke: Invoke, holder: list[Any], value: Any, /) -> Any:
    if type(holder) is not list:
        return MISSING
    if holder in session.outside:
        return containers.append(session, holder, value)
    return holder.append(value)


@register(CALLS, list.extend)
def _extend(session: Session, invoke: Invoke, holder: list[Any], items: Any, /) -> Any:
    if type(holder) is not list:
        return MISSING
    for item in opened(session, holder) if items is holder else iterate(session, invoke, items):
        _append(session, invoke, holder, item)
    return None


@register(CALLS, list.copy)
def _copy(session: Session, invoke: Invoke, holder: Any, /) -> Any:
    return opened(session, holder) if type(holder) is list else MISSING


@register(CALLS, list.remove)
def _remove(session: Session, invoke: Invoke, holder: Any, value: Any, /) -> Any:
    if type(holder) is not list or holder in session.outside:
        return MISSING
    if (data := as_data(session, [holder, value])) is MISSING:
        return MISSING
    if data[1] not in data[0]:
        foreseen(data[0].remove, data[1])
    return subscripts.delete_item(session, holder, data[0].index(data[1]))


def _on_local(
    method: Function, session: Session, invoke: Invoke, holder: Any, /, *args: Any
) -> Any:
    """A method whose first argument is an index, and that leaves the items alone."""
    key = [as_data(session, first) for first in args[:1]]
    if type(holder) is not list or holder in session.outside or any(x is MISSING for x in key):
        return MISSING
    return foreseen(method, holder, *key, *args[1:])


for _method in (list.pop, list.insert, list.reverse, list.clear):
    CALLS[_method] = functools.partial(_on_local, _method)


def _hashable_items(session: Session, invoke: Invoke, source: Any) -> Any:
    """What a set can take its items from. Their order in it depends on the source's type."""
    if mappings.members(session, source) is not MISSING:
        return source
    items = [concrete(session, item) for item in iterate(session, invoke, source)]
    return dict.fromkeys(items) if type(source) is dict else items


def _make_set(kind: Any, session: Session, invoke: Invoke, source: Any = (), /) -> Any:
    if containers.is_bulk(session, source):
        return MISSING
    return foreseen(kind, _hashable_items(session, invoke, source))


def _on_set(method: Any, session: Session, invoke: Invoke, holder: Any, /, *others: Any) -> Any:
    name = method.__name__
    is_changing = not hasattr(frozenset, name)
    if type(holder) is not method.__objclass__ or (is_changing and holder in session.outside):
        return MISSING
    if name in ("add", "discard", "remove"):
        given = [as_data(session, item) for item in others]
    elif mappings.members(session, holder) is MISSING:
        return MISSING
    else:
        given = [_hashable_items(session, invoke, other) for other in others]
    return MISSING if any(x is MISSING for x in given) else foreseen(method, holder, *given)


for _kind in mappings.SETS:
    CALLS[_kind] = functools.partial(_make_set, _kind)
    for _name, _method in vars(_kind).items():
        if not _name.startswith("_"):
            CALLS[_method] = functools.partial(_on_set, _method)
