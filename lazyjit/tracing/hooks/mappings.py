"""Dicts with their subclasses, views and proxies; sets; and the methods of all of these."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import MappingProxyType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from lazyjit.replay.ir import Computed, Literal
from lazyjit.replay.objects import MISSING, lookup
from lazyjit.tracing.hooks import containers
from lazyjit.tracing.hooks.containers import as_data
from lazyjit.tracing.hooks.handlers import foreseen
from lazyjit.tracing.state import made
from lazyjit.tracing.state.made import DICT_VIEWS
from lazyjit.tracing.state.session import Session

SETS = (set, frozenset)
_C_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_READERS = ("__getitem__", "__contains__", "__iter__", "__len__")
_OWNERS = (dict, OrderedDict, defaultdict, MappingProxyType)
KEY_VIEWS = (type({0: 0}.keys()), type(OrderedDict[int, int]().keys()))
_ITEM_VIEWS = (type({0: 0}.items()), type(OrderedDict[int, int]().items()))
# The methods that never look at an item, with the number of keys or counts that each takes first.
_BLIND = {
    **dict.fromkeys("__len__ append appendleft clear popleft reverse".split(), 0),
    **dict.fromkeys("__contains__ __delitem__ __getitem__ __setitem__ get insert".split(), 1),
    **dict.fromkeys("pop popitem rotate setdefault".split(), 1),
    "move_to_end": 2,
}


def is_mapping(kind: type) -> bool:
    """Whether its items are read as a dict's are, with no Python code in between."""
    return kind is dict or (
        issubclass(kind, dict)
        and all(getattr(lookup(kind, name), "__objclass__", None) in _OWNERS for name in _READERS)
    )


def behind(session: Session, value: Any) -> Any:
    """The mapping that a read-only proxy shows, if hooks can read it. Otherwise the value."""
    if type(value) is not MappingProxyType or not is_mapping(type(shown := made.viewed(value))):
        return value
    origin = session.origin(value)
    source = origin and Computed(Literal(made.viewed), (origin,))
    return session.load((id(value), made.viewed), shown, source, origin)


def is_view(session: Session, value: Any) -> bool:
    """Whether it is a view of a dict that hooked code has asked for."""
    return type(value) in DICT_VIEWS and value not in session.outside


def view_of(session: Session, method: Any, mapping: Any) -> Any:
    view = method(mapping)
    session.outside.made[id(view)] = type(view)
    return view


def value_at(session: Session, mapping: Any, key: Any, default: Any = MISSING) -> Any:
    """A mapping's item at a concrete key, or else the default."""
    has_key = containers.has_key(session, mapping, key)
    return containers.element(session, mapping, key) if has_key else default


def pairs(session: Session, mapping: Any) -> dict[Any, Any]:
    """A mapping's items, in a new dict."""
    keys = containers.keys(session, mapping)
    return {key: containers.element(session, mapping, key) for key in keys}


def items_of_view(session: Session, view: Any) -> Iterator[Any]:
    mapping, kind = made.viewed(view), type(view)
    keys = containers.dict_keys(session, mapping)
    if kind in KEY_VIEWS:
        return keys

    def value(key: Any) -> Any:
        if session.is_over:
            return session.foreign(type(mapping).__getitem__, "a loop", mapping, key)
        return containers.element(session, mapping, key)

    return ((key, value(key)) for key in keys) if kind in _ITEM_VIEWS else map(value, keys)


def members(session: Session, value: Any) -> Any:
    """A set or a view of keys, for Python's own operations to read. MISSING if it is neither."""
    kind = type(value)
    if kind in KEY_VIEWS and is_view(session, value):
        keys = containers.keys(session, made.viewed(value))
    elif kind in SETS:
        keys = containers.keys(session, value)
    else:
        return MISSING
    return MISSING if as_data(session, keys) is MISSING else value


def call_method(session: Session, method: Any, holder: Any, args: Any, kwargs: Any) -> Any:
    """Call a built-in method of a mapping or a deque that has no stand-in, or give MISSING."""
    name, kind = method.__name__, type(holder)
    if type(method) not in _C_METHODS or not issubclass(kind, method.__objclass__):
        return MISSING
    if kind is MappingProxyType:
        holder = behind(session, holder)
        kind, method = type(holder), getattr(type(holder), name, None)
        if not is_mapping(kind) or type(method) not in _C_METHODS:
            return MISSING
    if not issubclass(kind, dict | deque):
        return MISSING
    count = _BLIND.get(name, 0)
    keys = [as_data(session, key) for key in args[:count]]
    named = {name: as_data(session, value) for name, value in kwargs.items()}
    if any(value is MISSING for value in (*keys, *named.values())):
        return MISSING
    if is_mapping(kind) and not named:
        found = _read(session, method, holder, (*keys, *args[count:]))
        if found is not MISSING:
            return found
    if holder in session.outside or name not in _BLIND:
        return MISSING
    # OrderedDict's methods call a subclass's, and any dict's `__getitem__` calls `__missing__`.
    calls_back = method.__objclass__ is OrderedDict and kind is not OrderedDict
    is_lacking = name == "__getitem__" and issubclass(kind, dict) and len(keys) == 1
    if is_lacking and not dict.__contains__(holder, keys[0]):
        calls_back = lookup(kind, "__missing__") is not MISSING
    return MISSING if calls_back else foreseen(method, holder, *keys, *args[count:], **named)


def _read(session: Session, method: Any, mapping: Any, args: tuple[Any, ...]) -> Any:
    match method.__name__, args:
        case "keys" | "values" | "items", ():
            return view_of(session, method, mapping)
        case "__len__", ():
            return containers.length(session, mapping)
        case "__contains__", (key,):
            return containers.has_key(session, mapping, key)
        case "get", (key,):
            return value_at(session, mapping, key, None)
        case "get", (key, default):
            return value_at(session, mapping, key, default)
        case "__getitem__" | "setdefault", (key, *_):
            return value_at(session, mapping, key)
        case "copy", () if method.__objclass__ is dict:
            return pairs(session, mapping)
    return MISSING
