"""Write the procedure for a flow whose types have been inferred."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_, or_

import numpy as np

from lazyjit.ir.procedure import WORD, Procedure
from lazyjit.ir.scalar import BOOL, Scalar, const, where
from lazyjit.loops import frame
from lazyjit.loops.context import Caution
from lazyjit.loops.emitter import Emitter, Word, word
from lazyjit.loops.flow import Finish, Flow, Jump, Known, Perform, Turn, Unless, target_of
from lazyjit.loops.foreign import python_function
from lazyjit.loops.frame import FrameLayout, Holder
from lazyjit.loops.inference import Decided, Inference, Kinds, StepContext, is_passing
from lazyjit.loops.kinds import (
    FIRST_ROOM,
    NUMBERS,
    ROOM_BYTES,
    UNBOUND,
    ArrayKind,
    Fixed,
    List,
    Route,
    TypedValue,
    ValueKind,
    split,
)
from lazyjit.loops.spelling import IN_PLACE

_SCREENED = NUMBERS[np.float32], NUMBERS[np.float64]
_ROOMS_FOR_A_STEP = 3  # for a new value, while variables still hold the last two


def _is_arithmetic(step: Perform) -> bool:
    return step.operation.removeprefix(IN_PLACE) in ("Add", "Sub", "Mult", "Div")


def turn_cost(flow: Flow, top: int) -> int:
    """The steps of a loop, less those of the loops in it."""
    turn = flow.steps[top]
    assert isinstance(turn, Turn)
    number, cost = top + 1, 1
    while number < turn.end:
        step = flow.steps[number]
        number, cost = step.end if isinstance(step, Turn) else number + 1, cost + 1
    return cost


def _leaves(value: TypedValue) -> Iterator[TypedValue]:
    """The value, and all that it is made of."""
    yield value
    own = len(value.parts) - sum(len(member.parts) for member in value.kind.members)
    for member in split(value.kind.members, value.parts[own:]):
        yield from _leaves(member)


class Translator(StepContext):
    def __init__(self, inference: Inference, cautions: int) -> None:
        super().__init__(inference)
        self._cautions = cautions
        self._surprises: list[tuple[int, int, Caution]] = []  # their labels, and their exits
        self.code, self.layout = Emitter(), FrameLayout()
        self._types = inference.types
        self._values: dict[tuple[Holder, ValueKind], TypedValue] = {}
        self._tags: dict[Holder, Scalar] = {}
        self._labels: dict[int, int] = {}
        self._exits: dict[int, int] = {}
        self.checkpoints = self._find_checkpoints()
        self._has_changed = self._holds_lock = False
        self._scratches, self._own_rooms = list[int](), list[int]()
        self._used_scratches = self._used_rooms = 0
        self.states: dict[int, dict[Holder, Kinds]] = {}  # at each step where it starts or stops

    def _find_checkpoints(self) -> dict[int, int]:
        """For each step, the earliest one from which Python could run up to it again."""
        flow, found = self.flow, dict[int, int]()
        for number in sorted(self._types):
            earlier = flow.predecessors[number]
            found[number] = number
            if len(earlier) == 1 and not isinstance(flow.steps[number], Turn | Finish):
                step, start = flow.steps[earlier[0]], found[earlier[0]]
                variants = self.inference.variants(earlier[0]) if isinstance(step, Perform) else []
                changes = any(self.inference.effects(earlier[0], x).changes for x in variants)
                if not changes and target_of(step) not in flow.live[start] | flow.kept:
                    found[number] = start
        return found

    # Registers

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        if (holder, kind) not in self._values:
            self._values[holder, kind] = TypedValue(
                kind, tuple(map(self.code.register, kind.parts))
            )
        return self._values[holder, kind]

    def _tag(self, holder: Holder) -> Scalar:
        if holder not in self._tags:
            self._tags[holder] = self.code.register(WORD)
        return self._tags[holder]

    def _has(self, holder: Holder, kind: ValueKind) -> Scalar:
        return self._tag(holder) == self.layout.tag(kind)

    def _assign(self, holder: Holder, value: TypedValue) -> None:
        registers = [self._tag(holder), *self.value_of(holder, value.kind).parts]
        self.code.assign(registers, [self.layout.tag(value.kind), *value.parts])

    def _state(self, number: int) -> dict[Holder, Kinds]:
        outside = self.outside
        stored = {
            route: outside.kinds[route]
            for route in outside.stored
            if outside.firsts[route] == route
        }
        return {**self._types[number], **stored}  # type: ignore[dict-item]

    def _fetch(self, holder: Holder, kinds: Kinds) -> None:
        code, layout = self.code, self.layout
        tag = (
            layout.tag(kinds[0])
            if len(kinds) == 1
            else code.read(WORD, code.frame, layout.tag_offset(holder))
        )
        code.assign([self._tag(holder)], [tag])
        for kind in kinds:
            parts = enumerate(kind.parts)
            offset = layout.slot(holder, kind).offset
            read = [code.read(dtype, code.frame, offset + 8 * k) for k, dtype in parts]
            code.assign(self.value_of(holder, kind).parts, read)

    def _save(self, holder: Holder, kinds: Kinds) -> None:
        code, layout = self.code, self.layout
        code.write(code.frame, layout.tag_offset(holder), self._tag(holder))
        for kind in kinds:
            assert not is_passing(kind)
            value, offset = self.value_of(holder, kind), layout.slot(holder, kind).offset
            for position, part in enumerate(value.parts):
                code.write(code.frame, offset + 8 * position, part)
            for leaf in _leaves(value) if self._holds_lock else ():
                if isinstance(leaf.kind, List):  # it may be an item that another thread will drop
                    with code.when(self._has(holder, kind)):
                        heap = self.heap()
                        code.run(self.constant(python_function("PyList_Append")), heap, leaf.scalar)

    # What rules ask for

    def _exit(self, number: int) -> int:
        start = self.checkpoints[number]
        if start not in self._exits:
            self._exits[start] = self.code.label()
        return self._exits[start]

    def leave_if(self, condition: Scalar) -> None:
        assert not self._has_changed
        self.code.fork(condition, self._exit(self.number), rare=True)

    def leave(self) -> TypedValue:
        assert not self._has_changed
        self.code.goto(self._exit(self.number))
        return TypedValue(UNBOUND)

    def _has_negative_literal(self) -> bool:
        """Whether the step indexes from the end in so many words, as `a[i, -1]` and `pop()` do."""
        step = self._step
        keys = (x for x in self.flow.steps[: self.number] if target_of(x) in step.operands[1:2])
        terms = [*step.operands[1:2], *(term for x in keys for term in getattr(x, "operands", ()))]
        values = (term.value for term in terms if isinstance(term, Known))
        return step.operation == "call" or any(type(x) is int and x < 0 for x in values)

    def rules_out(self, caution: Caution, condition: Scalar) -> bool:
        if caution & self._cautions or (caution is Caution.WRAPS and self._has_negative_literal()):
            return False
        assert not self._has_changed
        self._surprises.append((label := self.code.label(), self._exit(self.number), caution))
        self.code.fork(condition, label, rare=True)
        return True

    def is_screened_later(self) -> bool:
        """An infinity or a NaN survives a sum, a difference and a product."""
        if self._cautions & Caution.FAULTS or not _is_arithmetic(self._step):
            return False
        for number in range(self.number + 1, len(self.flow.steps)):
            step = self.flow.steps[number]
            if (
                not isinstance(step, Perform)
                or self.checkpoints.get(number) != self.checkpoints[self.number]
            ):
                return False
            if self._step.target in step.operands:
                kinds = self._types.get(number + 1, {}).get(step.target or "", ())
                are_floats = kinds and all(kind in _SCREENED for kind in kinds)
                return (
                    bool(are_floats) and _is_arithmetic(step) and not step.operation.endswith("Div")
                )
        return False

    def hears(self, faults: int) -> Scalar:
        return self.code.read(WORD, self.code.frame, frame.HEARD) & int(faults) != 0

    def effect(self) -> None:
        self._has_changed = True

    def finish(self, value: TypedValue) -> None:
        if (target := self._step.target) in self._types[self.number + 1]:
            assert target and value.kind in self._types[self.number + 1][target]
            self._assign(target, value)
        self._has_changed = False
        self.code.goto(self._label(self.number + 1))

    def spend(self, steps: Word) -> None:
        self.code.assign([self._fuel], [self._fuel - steps])

    def load(self, route: Route) -> TypedValue:
        first = self.outside.firsts[route]
        *others, last = self.outside.kinds[first]
        for kind in others:
            with self.code.when(self._has(first, kind)):
                self.give(self.value_of(first, kind))
        return self.value_of(first, last)

    def store(self, route: Route, value: TypedValue) -> None:
        self._assign(self.outside.firsts[route], value)

    def constant(self, number: int) -> Scalar:
        return self.code.read(WORD, self.code.frame, self.layout.constant(number))

    def space(self, size: int) -> Scalar:
        return self.code.frame + self.layout.allocate(size)

    def _room_at(self, number: Word) -> Scalar:
        return self.code.read(WORD, self.code.frame, frame.ROOMS) + word(number) * ROOM_BYTES

    def _new_rooms(self, count: int) -> int:
        self.layout.rooms += count
        return self.layout.rooms - count

    def scratch(self) -> Scalar:
        if self._used_scratches == len(self._scratches):
            self._scratches.append(self._new_rooms(1))
        self._used_scratches += 1
        return self._room_at(self._scratches[self._used_scratches - 1])

    def room(self) -> tuple[Scalar, Scalar]:
        if self._used_rooms == len(self._own_rooms):  # the variants of a step share them
            self._own_rooms.append(self._new_rooms(_ROOMS_FOR_A_STEP))
        first = FIRST_ROOM + self._own_rooms[self._used_rooms]
        self._used_rooms += 1
        state: dict[tuple[Holder, ValueKind], None] = {}
        for number in (self.checkpoints[self.number], self.number):
            state |= {
                (holder, kind): None
                for holder, kinds in self._state(number).items()
                for kind in kinds
            }
        owners = [
            where(self._has(*key), leaf.parts[0] ^ (leaf.parts[0] >> 63), 0)
            for key in state
            for leaf in _leaves(self.value_of(*key))
            if isinstance(leaf.kind, ArrayKind) and leaf.kind.is_writeable
        ]
        chosen = word(0)
        for owner in reversed(range(first, first + _ROOMS_FOR_A_STEP)):
            is_taken = reduce(or_, (other == owner for other in owners), const(False, BOOL))
            chosen = where(is_taken, chosen, owner)
        (chosen,) = self.code.fix(chosen)
        self.leave_if(chosen == 0)
        return chosen, self._room_at(chosen - FIRST_ROOM)

    def relocate(self, room: Scalar, owner: Scalar, distance: Scalar) -> None:
        for holder, kinds in self._state(self.number).items():
            for leaf in (leaf for kind in kinds for leaf in _leaves(self.value_of(holder, kind))):
                if isinstance(leaf.kind, ArrayKind):
                    old, address = leaf.parts[:2]
                    new = where(old == room, owner, where(old == ~room, ~owner, old))
                    self.code.assign(
                        [old, address], [new, address + where(new != old, distance, 0)]
                    )

    def generator(self, method: Fixed) -> tuple[Scalar, Scalar]:
        code, offset = self.code, self.layout.generator(method)
        return code.read(WORD, code.frame, offset), code.read(WORD, code.frame, offset + 8)

    def heap(self) -> Scalar:
        return self.code.read(WORD, self.code.frame, frame.HEAP)

    def rely_on(self, condition: Callable[[], bool]) -> None:
        self.outside.conditions.append(condition)

    def hold_lock(self) -> None:
        self._holds_lock = True

    # Steps

    def _label(self, number: int) -> int:
        if number not in self._labels:
            self._labels[number] = self.code.label()
        return self._labels[number]

    def _apply(self, number: int) -> None:
        code, types = self.code, self._types[number]
        *others, last = self.inference.variants(number)
        self._own_rooms = []
        for variant in (*others, last):
            if variant is not last:
                tests = (self._has(name, kind) for name, kind in variant.items() if types[name][1:])
                code.fork(~reduce(and_, tests), following := code.label())
            self._used_scratches = self._used_rooms = 0
            if self.inference.effects(number, variant).refusal:
                self.leave()
            else:
                self.translate(number, variant)
            if variant is not last:
                code.start(following)

    def _branch(self, number: int, step: Unless) -> None:
        *others, last = self._types[number][step.test]
        for kind in (*others, last):
            if kind is not last:
                self.code.fork(~self._has(step.test, kind), following := self.code.label())
            if not isinstance(kind, Decided):
                self.code.fork(~self.value_of(step.test, kind).scalar, self._label(step.goal))
            self.code.goto(self._label(number + 1 if getattr(kind, "truth", True) else step.goal))
            if kind is not last:
                self.code.start(following)

    def _write(self, number: int) -> None:
        self.number = number
        self.code.start(self._label(number))
        match step := self.flow.steps[number]:
            case Perform():
                self._apply(number)
            case Unless():
                self._branch(number, step)
            case Jump(goal=goal):
                self.code.goto(self._label(goal))
            case Turn():
                self.spend(turn_cost(self.flow, number))
                self.leave_if(self._fuel < 0)
                self.code.goto(self._label(number + 1))
            case _:
                self.leave()

    def procedure(self) -> Procedure:
        code, outside = self.code, self.outside
        self._fuel = code.variable(code.read(WORD, code.frame, frame.FUEL))
        for route, kinds in outside.kinds.items():
            if outside.firsts[route] == route:
                self._fetch(route, kinds)
        code.goto(blanks := code.label())
        for number in sorted(self._types):
            self._write(number)
        for label, goal, caution in self._surprises:
            code.start(label)
            # With a word of its own in each, LLVM does not merge their tests into slower code.
            code.write(code.frame, frame.WANTED, int(caution) | label << 8)
            code.goto(goal)
        for number, label in self._exits.items():
            code.start(label)
            self.states[number] = self._state(number)
            for holder, kinds in self.states[number].items():
                self._save(holder, kinds)
            code.write(code.frame, frame.FUEL, self._fuel)
            code.write(code.frame, frame.STEP, number)
            code.finish(number)
        code.start(blanks)
        # Exits save the parts of all of a variable's types, so none may be left undefined.
        held = (
            value.parts for (holder, _), value in self._values.items() if isinstance(holder, str)
        )
        tags = [tag for holder, tag in self._tags.items() if isinstance(holder, str)]
        registers = [*tags, *(part for parts in held for part in parts)]
        code.assign(registers, [const(0, register.dtype) for register in registers])
        start = code.read(WORD, code.frame, frame.STEP)
        for number in self._types:
            if isinstance(self.flow.steps[number], Turn):
                with code.when(start == number, rare=number > 0):
                    for name, kinds in self._types[number].items():
                        self._fetch(name, kinds)
                    code.goto(self._label(number))
        code.finish(-1)
        return code.procedure(holds_lock=self._holds_lock)
