"""Find the lazy values in what is leaving the trace, and put real ones in their place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from operator import getitem
from sys import getrefcount
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

from lazyjit.frontend import LAZY_TYPES, Lazy, LazyFlags
from lazyjit.replay.objects import ATOMS, CONTAINERS, MISSING, all_atoms
from lazyjit.tracing.state import made
from lazyjit.tracing.state.composites import Composite, Recipe
from lazyjit.tracing.state.made import HandOver
from lazyjit.tracing.state.symbols import Conversion, Symbol
from lazyjit.tracing.state.wrappers import ArrayMethod, HookedIterator, is_tuple

# Each hand-over looks at this many of the newest objects, which is where a loop's garbage is.
_RECENT = 16
_TRACKED = CONTAINERS - {tuple} | {FunctionType, CellType, MethodType, BuiltinFunctionType}
_WRAPPED = {
    Composite: "recipe",
    Conversion: "scalar",
    LazyFlags: "_array",
    super: "__self__",
}  # each holds one value


class Outside:
    """The containers, functions and cells that other code can reach. They hold nothing lazy.

    Objects of other classes are outside unless the trace made them.
    """

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}  # holding them keeps their ids from being reused
        self.made: dict[int, type] = {}
        self._swept = _RECENT

    def add(self, value: Any) -> None:
        self.made.pop(id(value), None)
        kind = type(value)
        # The empty tuple is shared with everybody, and holds nothing.
        if kind in _TRACKED or (issubclass(kind, tuple) and tuple.__len__(value)):
            self.objects[id(value)] = value

    def __contains__(self, value: Any) -> bool:
        kind = type(value)
        if kind in _TRACKED or issubclass(kind, tuple):
            return id(value) in self.objects
        return self.made.get(id(value)) is not kind

    def prune(self) -> None:
        """Let go of what nobody else holds, or a loop over batches would keep them all."""
        objects = self.objects
        sweeps = len(objects) > 2 * self._swept
        for key in list(objects if sweeps else islice(reversed(objects), _RECENT)):
            if getrefcount(objects[key]) <= 2:  # the table's reference, and the argument
                del objects[key]
        if sweeps:
            self._swept = max(len(objects), _RECENT)


def _parts(value: Any) -> Iterable[Any]:
    """What an object that the trace made refers to."""
    kind = type(value)
    if kind is dict:
        return list(value.values())  # keys, like the items of sets, were made concrete
    if kind is list or kind is ArrayMethod or is_tuple(kind):
        attributes = [vars(value)] if kind.__dictoffset__ else []
        return attributes if all_atoms(value) else [*value, *attributes]
    if kind is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value) or None
    if kind is CellType:
        with suppress(ValueError):
            return (value.cell_contents,)
    elif kind is MethodType or kind is BuiltinFunctionType:
        return (value.__self__,)
    elif kind not in CONTAINERS and not issubclass(kind, tuple):
        return made.parts(value)
    return ()


class Escape:
    """Values that leave the trace. Compute `lazies`, then `resolve`, `real` and `patch`."""

    def __init__(self, outside: Outside, hand_over: HandOver, values: Iterable[Any]) -> None:
        self._outside, self._hand_over = outside, hand_over
        self._reals: dict[int, Any] = {}
        self._holders: list[Any] = []
        self.lazies: list[Lazy] = []
        seen, parts = set(), []
        stack = list(values)[::-1]
        while stack:
            value = stack.pop()
            kind = type(value)
            if kind in ATOMS or kind is Symbol or id(value) in seen:
                continue
            seen.add(id(value))
            if kind in LAZY_TYPES:
                self.lazies.append(value)
            elif kind in _WRAPPED:
                stack.append(getattr(value, _WRAPPED[kind]))
                if kind is Composite and value.part_of and value.contents is not None:
                    parts.append((value, *value.part_of))
            elif kind is Recipe:
                self._holders.append(value)
                stack += reversed(value.parts)  # even if it is made, for a replay makes it again
            elif value not in outside:
                self._holders.append(value)
                stack += reversed(list(_parts(value)))
        for part, whole, key in parts:
            if id(whole) in seen:
                part.recipe = Recipe(getitem, (whole.recipe, key))

    def resolve(self, reals: Iterable[Any]) -> None:
        self._reals = dict(zip(map(id, self.lazies), reals, strict=True))
        for holder in self._holders[::-1]:  # the innermost first, so that nothing recurses far
            self.real(holder)

    def real(self, value: Any) -> Any:
        """The real counterpart of a value. A mutable object is kept, for `patch` to fill."""
        kind = type(value)
        if kind in ATOMS:
            return value
        if kind is Symbol:
            return value.value
        if kind is Composite:
            return self.real(value.recipe)
        if kind is Recipe:
            if value.made is MISSING:
                value.made = value.function(*map(self.real, value.parts))
            return value.made
        if id(value) in self._reals:
            return self._reals[id(value)]
        real = value
        if kind is Conversion:
            real = value.read(self.real(value.scalar))
        elif kind is LazyFlags:
            real = self.real(value._array).flags
        elif kind is slice and Symbol in map(type, ends := (value.start, value.stop, value.step)):
            real = slice(*map(self.real, ends))
        elif kind is ArrayMethod:
            real = getattr(self.real(value.array), value.name)
        elif kind in (MethodType, BuiltinFunctionType) and value not in self._outside:
            if (owner := self.real(value.__self__)) is not value.__self__:  # a tuple was rebuilt
                is_python = kind is MethodType
                real = kind(value.__func__, owner) if is_python else getattr(owner, value.__name__)
        elif kind is HookedIterator:
            real = _real_items(self._hand_over, value.items)
        elif is_tuple(kind) and value not in self._outside:
            items = [self.real(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                real = made.tuple_like(value, items)
            self._reals[id(value)] = real
        elif issubclass(kind, made.Enclosure):
            real = value.real(self.real, self._hand_over)
        if real is not value:
            self._holders.append(value)  # so that its id stays its own
            self._reals[id(value)] = real
        return real

    def patch(self) -> None:
        """Put real values in the mutable objects, which from now on are outside."""
        real, holders = self.real, list(self._holders)
        for holder in holders:
            kind = type(holder)
            if kind is list:
                holder[:] = map(real, holder)
            elif kind is dict:
                holder.update({key: real(item) for key, item in holder.items()})
            elif kind is FunctionType:
                holder.__defaults__ = real(holder.__defaults__)
            elif kind is CellType:
                for item in _parts(holder):
                    holder.cell_contents = real(item)
            elif self._outside.made.get(id(holder)) is kind:
                made.refill(holder, real)
        for holder in holders:
            if type(holder) not in (Conversion, LazyFlags, ArrayMethod, HookedIterator):
                self._outside.add(real(holder))


def _real_items(hand_over: HandOver, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        yield hand_over([item], "an iterator is used by foreign code")[0]
    hand_over([], "an iterator is used by foreign code")
