"""What a loop finds outside its own variables, and the test that it is still as it was."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from lazyjit.loops import routes
from lazyjit.loops.flow import Flow, Refused
from lazyjit.loops.heap import Heap, Route
from lazyjit.loops.kinds import (
    UNBOUND,
    ArrayKind,
    ConstantKind,
    Fixed,
    Kinds,
    NumberKind,
    Opaque,
    Record,
    ValueKind,
    kind_of,
    within,
)
from lazyjit.loops.routes import Cells

_MAY_COMPILE = (int, np.ndarray, tuple, range)  # some objects of these types are opaque


def is_among(value: Any, kinds: Kinds, heap: Heap) -> bool:
    return any(kind.pack(value, heap) is not None for kind in kinds)


@dataclass
class Surroundings:
    """Machine code relies on all of it. It holds none of the user's data."""

    kept: frozenset[str]  # the loop's variables that no route may lead to
    kinds: dict[Route, Kinds] = field(default_factory=dict)  # a holder comes before its routes
    stored: dict[Route, None] = field(default_factory=dict)
    # For each route, the first one to the same place, which stands for it.
    firsts: dict[Route, Route] = field(default_factory=dict)
    facts: dict[tuple[Route, Callable[[Any], Any]], Any] = field(default_factory=dict)
    compared: list[tuple[Route, Route, bool]] = field(default_factory=list)
    conditions: list[Callable[[], bool]] = field(default_factory=list)
    refused: set[Route] = field(default_factory=set)  # they did lead to one, and are not used

    def places(self) -> dict[Route, Kinds]:
        """One route to each."""
        return {route: kinds for route, kinds in self.kinds.items() if self.firsts[route] == route}

    @cached_property
    def _ways(self) -> list[tuple[Route, type | None]]:
        kinds = ((route, kinds[0]) for route, kinds in self.kinds.items())
        return [(route, kind.type if type(kind) is Fixed else None) for route, kind in kinds]

    @cached_property
    def _may_be_shared(self) -> bool:
        is_single = all(first == route for route, first in self.firsts.items())
        has_cell = any(route.how == "cell" for route in self.kinds)
        return bool(self.stored or self.compared) or has_cell or not is_single

    def are_found(self, cells: Cells, found: dict[Route, Any]) -> bool:
        """Follow the routes, and say whether they lead to objects like those of the survey.

        The types of numbers, arrays and lists are tested as they are packed.
        """
        for route, fixed in self._ways:
            value = found[route] = routes.follow(route, cells, found)
            if fixed and type(value) is not fixed:
                return False
            if fixed in _MAY_COMPILE and type(kind_of(value)) is not Opaque:
                return False
        for (route, question), expected in self.facts.items():
            now = question(found[route])
            if now is not expected and now != expected:
                return False
        if self._may_be_shared and not self._has_same_places(cells, found):
            return False
        return all(map(operator.call, self.conditions))

    def _has_same_places(self, cells: Cells, found: dict[Route, Any]) -> bool:
        place = partial(routes.location, cells=cells, found=found)
        if any((place(a) == place(b)) != were_same for a, b, were_same in self.compared):
            return False
        firsts: dict[Any, Route] = {}
        for route, first in self.firsts.items():
            if self.stored:
                if firsts.setdefault(place(route), route) != first:
                    return False
            elif route is not first and found[route] is not found[first]:
                return False
            is_watched = route.how == "cell" and route not in self.refused
            if is_watched and routes.is_variable(route, cells, found, self.kept):
                return False
        return all(routes.can_store(route, found) for route in self.stored)


def _is_storable(kind: ValueKind) -> bool:
    return all(
        isinstance(part, NumberKind | ArrayKind | Record | ConstantKind) for part in within(kind)
    )


class Survey:
    """Finds the surroundings from the live objects, while types are inferred."""

    def __init__(self, flow: Flow, cells: Cells) -> None:
        self._assigned, self._cells = flow.assigned, cells
        self.outside = Surroundings(flow.kept)
        self.found: dict[Route, Any] = {}
        self.is_stale = False  # whether a type has turned up since inference last started
        self._places: dict[Hashable, Route] = {}
        self._list_items: dict[ValueKind, None] = {}

    def kinds_at(self, route: Route) -> Kinds:
        outside, cells, found = self.outside, self._cells, self.found
        if route not in outside.firsts:
            value = found[route] = routes.follow(route, cells, found)
            place = routes.location(route, cells, found)
            outside.firsts[route] = self._places.setdefault(place, route)
            kind = kind_of(value)
            outside.kinds[route] = (Fixed(route, kind.type) if isinstance(kind, Opaque) else kind,)
        first = outside.firsts[route]
        if first.how == "cell" and routes.is_variable(first, cells, found, self._assigned):
            outside.refused.add(route)
            raise Refused("a helper reads a variable that the loop assigns")
        return outside.kinds[first]

    def note_store(self, route: Route, kind: ValueKind) -> None:
        kinds, first = self.kinds_at(route), self.outside.firsts[route]
        is_plain = UNBOUND not in kinds and all(map(_is_storable, (*kinds, kind)))
        if not (is_plain and routes.can_store(route, self.found)):
            raise Refused(f"it assigns {kind} to {route.key} in a way that only Python can")
        self.outside.stored[first] = self.outside.stored[route] = None
        if kind not in kinds:
            self.outside.kinds[first], self.is_stale = (*kinds, kind), True

    def is_one_place(self, first: Route, second: Route) -> bool:
        places = [routes.location(route, self._cells, self.found) for route in (first, second)]
        fact = first, second, places[0] == places[1]
        self.outside.compared += [fact] * (fact not in self.outside.compared)
        return fact[2]

    def fact(self, route: Route, question: Callable[[Any], Any]) -> Any:
        return self.outside.facts.setdefault((route, question), question(self.found[route]))

    def list_items(self, added: ValueKind | None) -> Kinds:
        if added and added not in self._list_items:
            self._list_items[added], self.is_stale = None, True
        return tuple(self._list_items)
