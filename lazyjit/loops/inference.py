"""Find the types that each variable may have before each step, by rehearsing the steps' rules.

A variable may have several. A step then has a variant for each combination of its operands' types.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, NamedTuple

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import BOOL, Scalar
from lazyjit.loops import operations, routes, rows
from lazyjit.loops.context import Caution, Context
from lazyjit.loops.emitter import Rehearsal, Word
from lazyjit.loops.flow import Flow, Jump, Known, Perform, Refused, Turn, Unless, Verbatim, reads
from lazyjit.loops.frame import Holder
from lazyjit.loops.kinds import (
    UNBOUND,
    UNTOUCHED,
    ArrayKind,
    ConstantKind,
    Fixed,
    Heap,
    NumberKind,
    Opaque,
    Record,
    Route,
    TypedValue,
    ValueKind,
    kind_of,
    literal,
    within,
)
from lazyjit.loops.spelling import IN_PLACE

Kinds = tuple[ValueKind, ...]
Types = dict[str, Kinds]
Variant = dict[str, ValueKind]  # of the assigned variables that a step reads

_MOST_VARIANTS = 32  # of one step
_MOST_KINDS = 24  # of one variable
_MOST_ROUNDS = 12  # each follows a new type for an attribute, a global or a list's items


@dataclass(frozen=True)
class Decided(ValueKind):
    """The outcome of a test that types alone decide, so that only one branch is compiled."""

    truth: bool

    def unpack(self, parts: Any, heap: Heap) -> Any:
        return self.truth


class Effects(NamedTuple):
    """What a variant of a step does."""

    results: Kinds
    changes: bool  # whether it changes anything but its target
    refusal: str | None


@dataclass
class Surroundings:
    """What the loop finds outside its own variables. Machine code relies on all of it."""

    kinds: dict[Route, Kinds] = field(default_factory=dict)  # a holder comes before its routes
    stored: dict[Route, None] = field(default_factory=dict)
    # For each route, the first one to the same place, which stands for it.
    firsts: dict[Route, Route] = field(default_factory=dict)
    identities: dict[Route, Any] = field(default_factory=dict)
    compared: list[tuple[Route, Route, bool]] = field(default_factory=list)
    conditions: list[Callable[[], bool]] = field(default_factory=list)
    list_items: dict[ValueKind, None] = field(default_factory=dict)


def is_passing(kind: ValueKind) -> bool:
    """Whether a value exists only within an expression, so that Python cannot be given it."""
    return any(
        isinstance(part, rows.Deferred) or (isinstance(part, Record) and part.type is list)
        for part in within(kind)
    )


class StepContext(Context):
    """What rehearsing a step and writing it have in common."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.flow, self.ours = inference, inference.flow, inference.ours
        self.outside = inference.outside

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        raise NotImplementedError

    def finish(self, value: TypedValue) -> None:
        raise NotImplementedError

    def translate(self, number: int, variant: Variant) -> None:
        step = self.flow.steps[number]
        assert isinstance(step, Perform)
        self.number, self._step = number, step
        values = []
        for term in step.operands:
            if isinstance(term, Known):
                values.append(literal(term.value))
            elif term not in variant:
                values.append(self.load(Route(None, "variable", term)))
            elif variant[term] == UNBOUND:
                raise Refused("it reads a variable that has no value yet")
            else:
                values.append(self.value_of(term, variant[term]))
        self.give(operations.apply(self, step, values))

    def give(self, value: TypedValue) -> None:
        if not self.code.is_open:
            return
        if is_passing(value.kind) and not self._is_used_at_once():
            value = operations.lasting(self, value)
        if type(value.known) is bool and self._is_only_tested():
            value = TypedValue(Decided(value.known))
        self.finish(value)

    def _is_only_tested(self) -> bool:
        following = self.flow.steps[self.number + 1]
        return isinstance(following, Unless) and following.test == self._step.target

    def _is_used_at_once(self) -> bool:
        """Whether nothing can happen between this step and the only one that reads its result."""
        flow, target = self.flow, self._step.target
        for number in range(self.number + 1, len(flow.steps)):
            step = flow.steps[number]
            if not isinstance(step, Perform) or len(flow.predecessors[number]) > 1:
                return False
            if target in step.operands:
                is_last = target not in flow.live[number + 1] or step.target == target
                return is_last and target not in flow.shared
            may_change = step.operation == "call" or step.operation.startswith(("set_", IN_PLACE))
            if may_change or step.target in flow.shared or step.target in flow.live[self.number]:
                return False
        return False

    def is_one_place(self, first: Route, second: Route) -> bool:
        return self.inference.is_one_place(first, second)

    def identity(self, kind: Fixed) -> Any:
        found = routes.identity(self.inference.found[kind.route])
        return self.outside.identities.setdefault(kind.route, found)

    def list_items(self, added: ValueKind | None = None) -> Kinds:
        if added and added not in self.outside.list_items:
            self.outside.list_items[added] = None
            self.inference.is_stale = True
        return tuple(self.outside.list_items)


class _Rehearsed(StepContext):
    def __init__(self, inference: Inference) -> None:
        super().__init__(inference)
        self.code = Rehearsal()
        self.results: dict[ValueKind, None] = {}
        self.changes = False

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        return TypedValue(kind, tuple(map(self.code.register, kind.parts)))

    def finish(self, value: TypedValue) -> None:
        self.results[value.kind] = None
        self.code.goto(0)

    def load(self, route: Route) -> TypedValue:
        *others, last = self.inference.kinds_at(route)
        if UNBOUND in (*others, last):
            raise Refused(f"it reads {route.key}, which is a property or has no value")
        self.results.update(dict.fromkeys(others))
        return self.value_of(route, last)

    def store(self, route: Route, value: TypedValue) -> None:
        self.inference.note_store(route, value.kind)
        self.changes = True

    def effect(self) -> None:
        self.changes = True

    def leave(self) -> TypedValue:
        self.code.goto(0)
        return TypedValue(UNBOUND)

    def leave_if(self, condition: Scalar) -> None: ...

    def spend(self, steps: Word) -> None: ...

    def hold_lock(self) -> None: ...

    def relocate(self, room: Scalar, owner: Scalar, distance: Scalar) -> None: ...

    def rely_on(self, condition: Callable[[], bool]) -> None: ...

    def rules_out(self, caution: Caution, condition: Scalar) -> bool:
        return True

    def is_screened_later(self) -> bool:
        return False

    def hears(self, faults: int) -> Scalar:
        return self.code.register(BOOL)

    def constant(self, number: int) -> Scalar:
        return self.code.register(WORD)

    def space(self, size: int) -> Scalar:
        return self.constant(0)

    def heap(self) -> Scalar:
        return self.constant(0)

    def scratch(self) -> Scalar:
        return self.constant(0)

    def room(self) -> tuple[Scalar, Scalar]:
        return self.constant(0), self.constant(0)

    def generator(self, method: Fixed) -> tuple[Scalar, Scalar]:
        return self.constant(0), self.constant(0)


def _is_storable(kind: ValueKind) -> bool:
    return all(
        isinstance(part, NumberKind | ArrayKind | Record | ConstantKind) for part in within(kind)
    )


class Inference:
    def __init__(self, flow: Flow, cells: routes.Cells, ours: frozenset[str]) -> None:
        self.flow, self.ours, self._cells = flow, ours, cells
        self.outside = Surroundings()
        self.found: dict[Route, Any] = {}
        self.types: dict[int, Types] = {}  # before each step that machine code reaches
        self.is_stale = False
        self._effects: dict[tuple[int, Kinds], Effects] = {}
        self._places: dict[Hashable, Route] = {}

    # The surroundings

    def kinds_at(self, route: Route) -> Kinds:
        outside = self.outside
        if route not in outside.firsts:
            value = self.found[route] = routes.follow(route, self._cells, self.found)
            place = routes.location(route, self._cells, self.found)
            outside.firsts[route] = self._places.setdefault(place, route)
            kind = kind_of(value)
            outside.kinds[route] = (Fixed(route, kind.type) if isinstance(kind, Opaque) else kind,)
        first = outside.firsts[route]
        if first.how == "cell" and routes.is_variable(
            first, self._cells, self.found, self.flow.assigned
        ):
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

    # The steps

    def variants(self, number: int) -> list[Variant]:
        types, step = self.types[number], self.flow.steps[number]
        terms = step.operands if isinstance(step, Perform) else reads(step)[:1]
        names = list(
            dict.fromkeys(term for term in terms if isinstance(term, str) and term in types)
        )
        if prod(len(types[name]) for name in names) > _MOST_VARIANTS:
            raise Refused("its variables take too many types")
        return [
            dict(zip(names, kinds, strict=True))
            for kinds in product(*map(types.__getitem__, names))
        ]

    def effects(self, number: int, variant: Variant) -> Effects:
        key = number, tuple(variant.values())
        if key not in self._effects:
            rehearsed = _Rehearsed(self)
            try:
                rehearsed.translate(number, variant)
                self._effects[key] = Effects(tuple(rehearsed.results), rehearsed.changes, None)
            except Refused as refusal:
                self._effects[key] = Effects((), False, str(refusal))
        return self._effects[key]

    def _after(self, number: int) -> list[tuple[int, Types]]:
        flow, types = self.flow, self.types[number]
        match step := flow.steps[number]:
            case Perform(target=target):
                results = (
                    self.effects(number, variant).results for variant in self.variants(number)
                )
                if not (kinds := tuple(dict.fromkeys(kind for each in results for kind in each))):
                    return []
                return [(number + 1, types | {target: kinds} if target else types)]
            case Unless(test=test, goal=goal):
                truths = {getattr(kind, "truth", None) for kind in types[test]}
                ways = (number + 1, truths != {False}), (goal, truths != {True})
                return [(following, types) for following, is_open in ways if is_open]
            case Jump() | Turn():
                return [(following, types) for following in flow.successors(number)]
        assert not isinstance(step, Perform)
        return []

    def _join(self, number: int, arriving: Mapping[str, Kinds]) -> bool:
        flow, is_new = self.flow, number not in self.types
        types = self.types.setdefault(number, {})
        is_turn, live = isinstance(flow.steps[number], Turn), flow.live[number]
        for name in sorted((live & flow.assigned) | flow.kept):
            old, extra = types.get(name, ()), (UNTOUCHED,) * (is_turn and name not in live)
            types[name] = tuple(dict.fromkeys((*old, *extra, *arriving.get(name, ()))))
            is_new |= len(types[name]) > len(old)
            if len(types[name]) > _MOST_KINDS:
                raise Refused("its variables take too many types")
        return is_new

    def _spread(self, number: int, seed: Mapping[str, Kinds]) -> None:
        waiting = [number] if self._join(number, seed) else []
        while waiting:
            for following, types in self._after(heapq.heappop(waiting)):
                if self._join(following, types) and following not in waiting:
                    heapq.heappush(waiting, following)

    def run(self, seeds: Mapping[int, Types]) -> None:
        """The seeds are types that variables have been seen to have at the tops of turns."""
        for _ in range(_MOST_ROUNDS):
            self.is_stale = False
            self.types.clear()
            self._effects.clear()
            for number, seed in sorted(seeds.items()):
                is_whole = self.flow.live[number] & self.flow.assigned <= seed.keys()
                if is_whole or number in self.types:
                    self._spread(number, seed)
            if not self.is_stale:
                return
        raise Refused("its attributes or lists take too many types")

    def refusal(self, number: int) -> str | None:
        step = self.flow.steps[number]
        if isinstance(step, Verbatim):
            return f"it has {step.what}"
        variants = self.variants(number) if isinstance(step, Perform) else []
        return next(filter(None, (self.effects(number, x).refusal for x in variants)), None)

    def obstacle(self) -> tuple[int, str] | None:
        """A step that keeps every turn of some loop from ending in machine code, and why."""
        for top, turn in enumerate(self.flow.steps):
            if isinstance(turn, Turn) and top in self.types:
                reached = [number for number in range(top, turn.end) if number in self.types]
                if not any(number in reached for number in self.flow.predecessors[top]):
                    for number in reversed(reached):
                        if not self._after(number) and (reason := self.refusal(number)):
                            return number, reason
        return None
