"""Look inside the objects that a trace has made, which may hold lazy values, and remake them."""

from __future__ import annotations

import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from lazyjit.frontend.concrete.ndarrays import Function

Convert = Callable[[Any], Any]
HandOver = Callable[[Sequence[Any], str], Sequence[Any]]

DICT_VIEWS = frozenset(
    type(view)
    for table in ({0: 0}, OrderedDict[int, int]())
    for view in (table.keys(), table.values(), table.items())
)
# The classes written in C from which an object that a trace makes may descend, the closest first.
BASES: tuple[Any, ...] = (OrderedDict, defaultdict, dict, deque, partial, SimpleNamespace, object)


class Enclosure:
    """A stand-in that holds values where only it can find them, as a generator's frame does."""

    __slots__ = ()

    def parts(self) -> Iterable[Any]:
        """The values that must be real before foreign code has it."""
        raise NotImplementedError

    def real(self, convert: Convert, hand_over: HandOver) -> Any:
        """What foreign code gets in its place. `convert` gives the real form of each part."""
        raise NotImplementedError


def base_of(kind: type) -> Any:
    return next(base for base in BASES if base in kind.__mro__)


def viewed(view: Any) -> Any:
    """The mapping behind a view of a dict, or behind a read-only proxy."""
    return gc.get_referents(view)[0]


def _slots(instance: Any) -> dict[Any, Any]:
    """The values in the slots of Python classes, by their descriptors."""
    found = {}
    for base in type(instance).__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    found[slot] = slot.__get__(instance)
    return found


def _namespace(instance: Any) -> Any:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else None


def _held(instance: Any, base: Any) -> list[Any]:
    """What the part of an object that is written in C holds."""
    if base is partial:
        return [instance.func, instance.args, instance.keywords]
    if base is deque:
        return [instance.maxlen, *deque.__iter__(instance)]
    if issubclass(base, dict):
        factory = instance.default_factory if base is defaultdict else None
        return [factory, *(part for pair in base.items(instance) for part in pair)]
    return []


def _fill(instance: Any, base: Any, held: Sequence[Any]) -> None:
    if base is partial:
        instance.__setstate__((*held, _namespace(instance)))
    elif base is deque:
        deque.__init__(instance, held[1:], held[0])
    elif issubclass(base, dict):
        if base is defaultdict:
            defaultdict.__init__(instance, held[0])
        for key, value in zip(held[1::2], held[2::2], strict=True):
            base.__setitem__(instance, key, value)


def parts(instance: Any) -> Iterable[Any]:
    """What an object that the trace made refers to."""
    kind = type(instance)
    if issubclass(kind, Enclosure):
        return instance.parts()  # type: ignore[no-any-return]
    if kind in DICT_VIEWS:
        return [viewed(instance)]
    return [_namespace(instance), *_slots(instance).values(), *_held(instance, base_of(kind))]


def refill(instance: Any, convert: Convert) -> None:
    """Replace what an object holds. Its `__dict__` is one of its parts, and is left alone."""
    if issubclass(type(instance), tuple):
        return
    for slot, value in _slots(instance).items():
        slot.__set__(instance, convert(value))
    base = base_of(type(instance))
    _fill(instance, base, list(map(convert, _held(instance, base))))


def replace_attributes(instance: Any, convert: Convert) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Convert each of an object's attributes, and give the old ones."""
    slots, namespace = _slots(instance), _namespace(instance)
    old = slots, dict(namespace or ())
    new = [{key: convert(value) for key, value in table.items()} for table in old]
    restore_attributes(instance, (new[0], new[1]))
    return old


def restore_attributes(instance: Any, state: tuple[dict[Any, Any], dict[str, Any]]) -> None:
    for slot in _slots(instance).keys() - state[0].keys():
        slot.__delete__(instance)
    for slot, value in state[0].items():
        slot.__set__(instance, value)
    if (namespace := _namespace(instance)) is not None:
        namespace.clear()
        namespace.update(state[1])


def _new(kind: Any, slots: tuple[Any, ...], namespace: Any, /, *values: Any) -> Any:
    base = base_of(kind)
    instance = base.__new__(kind, *values[len(slots) :][: base is partial])
    if base is SimpleNamespace:
        vars(instance).update(namespace)
    elif namespace is not None:
        object.__setattr__(instance, "__dict__", namespace)
    for slot, value in zip(slots, values, strict=False):
        slot.__set__(instance, value)
    _fill(instance, base, values[len(slots) :])
    return instance


def new_tuple(kind: Any, namespace: Any, /, *items: Any) -> Any:
    instance = tuple.__new__(kind, items)
    if namespace is not None:
        object.__setattr__(instance, "__dict__", namespace)
    return instance


def tuple_like(old: Any, items: Iterable[Any]) -> Any:
    """A tuple of the same class and with the same attributes, but with other items."""
    return new_tuple(type(old), _namespace(old), *items)


def blueprint(instance: Any) -> tuple[Function, list[Any]] | None:
    """A function, and the arguments from which it makes an equal object. None if there is none."""
    kind = type(instance)
    if issubclass(kind, Enclosure) or kind in DICT_VIEWS:
        return None
    if issubclass(kind, tuple):
        return new_tuple, [kind, _namespace(instance), *tuple.__iter__(instance)]
    return partial(_new, kind, tuple(_slots(instance))), list(parts(instance))
