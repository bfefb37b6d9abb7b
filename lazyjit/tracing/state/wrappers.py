"""The tracer's own objects that hooked code may hold, and how to tell them from the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lazyjit.frontend import Lazy
from lazyjit.replay.objects import lookup
from lazyjit.structs import TupleStruct


class HookedIterator(TupleStruct):
    """An iterator that runs hooks, made for a loop or a call that is about to use it up."""

    items: Iterator[Any]


class ArrayMethod(TupleStruct):
    """A bound method of a lazy value."""

    array: Lazy
    name: str


def is_tuple(kind: type) -> bool:
    """Whether it is `tuple`, or a named tuple that holds its items as `tuple` does."""
    return kind is tuple or (
        issubclass(kind, tuple)
        and hasattr(kind, "_fields")
        and kind not in (HookedIterator, ArrayMethod)
        and all(lookup(kind, name) is vars(tuple)[name] for name in _SEQUENCE_METHODS)
    )


_SEQUENCE_METHODS = ("__getitem__", "__iter__", "__len__")


class BoundBase(partial[Any]):
    """The base of a traced function's bound methods, by which hooks know one."""

    __slots__ = ()


class TracedBase:
    """The base of `Traced`, by which hooks know one. Under the same options it is inlined."""

    __slots__ = ()
    __wrapped__: Callable[..., Any]
    _options: dict[str, Any]
