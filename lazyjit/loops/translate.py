"""Write the procedure for a flow whose types have been inferred."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from lazyjit.ir.maths.floats import at_most, unsigned
from lazyjit.ir.procedure import WORD, Procedure
from lazyjit.ir.scalar import Scalar, primitive
from lazyjit.loops import frame, hoisting
from lazyjit.loops.emitter import Emitter, Word, word
from lazyjit.loops.flow import TURNS, Finish, Flow, Jump, Perform, Refused, Turn, Unless, target_of
from lazyjit.loops.frame import FrameLayout, Holder
from lazyjit.loops.heap import SLOTS, Route
from lazyjit.loops.inference import Inference
from lazyjit.loops.kinds import INT, NUMBERS, UNBOUND, ArrayKind, Opaque, ValueKind
from lazyjit.loops.lessons import SampleKey, Surprise
from lazyjit.loops.registers import Registers, State
from lazyjit.loops.rules import boxes
from lazyjit.loops.rules.conversions import flag
from lazyjit.loops.spelling import IN_PLACE
from lazyjit.loops.step_context import Decided, StepContext, is_passing
from lazyjit.loops.values import TypedValue

_STRETCH = 2048  # turns
_SCREENED = NUMBERS[np.float32], NUMBERS[np.float64]


class Exit(NamedTuple):
    """Where machine code hands the loop to Python."""

    step: int  # that Python is to run next
    # For the step before, if that has given an object of a new type.
    sample: SampleKey | None = None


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


class Translator(StepContext):
    def __init__(self, inference: Inference, *, has_last_turn: bool) -> None:
        super().__init__(inference.premises, Emitter(), FrameLayout())
        self._inference, self._types, self._has_last_turn = (
            inference,
            inference.types,
            has_last_turn,
        )
        self._outside = inference.survey.outside
        self._stored = {
            r: k for r, k in self._outside.places().items() if r in self._outside.stored
        }
        self._registers = Registers(self.code, self.layout)
        self._labels: dict[int, int] = defaultdict(self.code.label)
        self._later_turns: dict[int, int] = defaultdict(self.code.label)
        self._exits: dict[Exit, int] = defaultdict(self.code.label)
        self._surprises: list[tuple[int, int, int]] = []  # labels, their exits', and their words
        self._hoisted: hoisting.Hoisted | None = None  # of the latest loop
        # By top, a loop's number of turns, and how many of those have been counted as work.
        self._stretches: dict[int, tuple[Scalar, Scalar]] = {}
        self._taken: list[Scalar] = []  # the slots of the present variant
        self._has_changed = self.holds_lock = False
        self.checkpoints = self._find_checkpoints()
        self.states: dict[Exit, State] = {}  # in the order of their numbers
        self.rooms = 0

    def _find_checkpoints(self) -> dict[int, int]:
        """For each step, the earliest one from which Python could run up to it again."""
        flow, found = self.flow, dict[int, int]()
        for number in sorted(self._types):
            earlier = flow.predecessors[number]
            found[number] = number
            if len(earlier) == 1 and not isinstance(flow.steps[number], Turn | Finish):
                step, start = flow.steps[earlier[0]], found[earlier[0]]
                changes = earlier[0] in self.premises.changing
                if not changes and target_of(step) not in flow.live[start] | flow.kept:
                    found[number] = start
        return found

    def _state(self, number: int) -> State:
        return {**self._types[number], **self._stored}  # type: ignore[dict-item]

    # What rules ask for

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        return self._registers.value_of(holder, kind)

    def _way_out(self, surprise: Surprise | None) -> int:
        assert not self._has_changed
        goal = self._exits[Exit(self.checkpoints[self.number])]
        if surprise is None:
            return goal
        # With a word of its own in each, LLVM does not merge their tests into slower code.
        label = self.code.label()
        why = (label << frame.STEP_BITS | self.number) << frame.SURPRISE_BITS | surprise
        self._surprises.append((label, goal, why))
        return label

    def leave_if(self, condition: Scalar, surprise: Surprise | None = None) -> None:
        self.code.fork(condition, self._way_out(surprise), rare=True)

    def leave(self) -> TypedValue:
        self.code.goto(self._way_out(None))
        return TypedValue(UNBOUND)

    def is_screened_later(self) -> bool:
        """An infinity or a NaN survives a sum, a difference and a product."""
        if self.expects(Surprise.FAULTS) or not _is_arithmetic(self.step):
            return False
        for number in range(self.number + 1, len(self.flow.steps)):
            step = self.flow.steps[number]
            is_together = self.checkpoints.get(number) == self.checkpoints[self.number]
            if not isinstance(step, Perform) or not is_together or number in self.premises.changing:
                return False
            if self.step.target in step.operands:
                kinds = self._types.get(number + 1, {}).get(step.target or "", ())
                are_floats = bool(kinds) and all(kind in _SCREENED for kind in kinds)
                return are_floats and _is_arithmetic(step) and not step.operation.endswith("Div")
        return False

    def is_in_bounds(self, axis: int) -> bool:
        return self._hoisted is not None and (self.number, axis) in self._hoisted.proved

    def cannot_overflow(self) -> bool:
        return self._hoisted is not None and self.number in self._hoisted.sums

    def effect(self) -> None:
        self._has_changed = True

    def finish(self, value: TypedValue) -> None:
        if (target := self.step.target) in self._types[self.number + 1]:
            assert target and value.kind in self._types[self.number + 1][target]
            self._registers.assign(target, value)
        self._has_changed = False
        self.code.goto(self._labels[self.number + 1])

    def pass_on(self, owner: Scalar) -> None:
        assert self.step.target
        self._registers.assign(self.step.target, TypedValue(Opaque(object), (owner,)))
        self._has_changed = False
        self.code.goto(self._exits[Exit(self.number + 1, self.key)])

    def spend(self, steps: Word) -> None:
        self.code.assign([self._fuel], [self._fuel - steps])

    def load(self, route: Route) -> TypedValue:
        first = self._outside.firsts[route]
        *others, last = self._outside.kinds[first]
        for kind in others:
            with self.code.when(self._registers.has(first, kind)):
                self.give(self.value_of(first, kind))
        return self.value_of(first, last)

    def store(self, route: Route, value: TypedValue) -> None:
        self._registers.assign(self._outside.firsts[route], value)

    def held(self) -> Iterator[tuple[TypedValue, Scalar]]:
        """Python may have to start again from the checkpoint, so its variables count too."""
        now, then = self._state(self.number), self._state(self.checkpoints[self.number])
        return self._registers.pieces({**then, **now})

    def slot(self) -> Scalar:
        # A stale owner only keeps a slot from being used.
        owners = {
            id(piece.parts[0]): piece.parts[0]
            for piece, _ in self.held()
            if isinstance(piece.kind, ArrayKind | Opaque)
        }
        self.rooms = max(self.rooms, len(owners) + len(self._taken) + 1)
        if self.rooms >= SLOTS:
            raise Refused("it holds too many arrays at once")
        roots = (owner ^ (owner >> 63) for owner in owners.values())
        bits = [(unsigned(x) < 2 * SLOTS).cast(WORD) << (x & (SLOTS - 1)) for x in roots]
        taken = reduce(or_, [*bits, *(1 << (x & (SLOTS - 1)) for x in self._taken)], word(0))
        (slot,) = self.code.fix(primitive("popcount", taken & ~(taken + 1)))
        self._taken.append(self._marker(len(self._taken)))
        self.code.assign(self._taken[-1:], [slot])
        return slot

    def _marker(self, position: int) -> Scalar:
        """A register for a slot that a step takes, which has a value even if its branch is not."""
        return self.value_of(f"slot {position}", INT).scalar

    def rely_on(self, condition: Callable[[], bool]) -> None:
        self._outside.conditions.append(condition)

    def hold_lock(self) -> None:
        self.holds_lock = True

    # Steps

    def _apply(self, number: int) -> None:
        code, types, has = self.code, self._types[number], self._registers.has
        *others, last = self._inference.groups(number)
        for group in (*others, last):
            if group is not last:
                tests = ([has(*x) for x in each.items() if types[x[0]][1:]] for each in group)
                is_one = reduce(or_, (reduce(and_, each) for each in tests))
                code.fork(~is_one, following := code.label())
            effects, self._taken = self._inference.effects(number, group[0]), []
            if effects.refusal:
                code.goto(self._way_out(Surprise.UNSAMPLED if effects.is_unsampled else None))
            else:
                self.translate(number, group[0], is_delegated=effects.is_delegated)
            if group is not last:
                code.start(following)

    def _branch(self, number: int, step: Unless) -> None:
        code, otherwise = self.code, self.code.label()
        *others, last = self._types[number][step.test]
        for kind in (*others, last):
            if kind is not last:
                code.fork(~self._registers.has(step.test, kind), following := code.label())
            if not isinstance(kind, Decided):
                code.fork(~self.value_of(step.test, kind).scalar, otherwise)
            code.goto(self._labels[number + 1] if getattr(kind, "truth", True) else otherwise)
            if kind is not last:
                code.start(following)
        code.start(otherwise)
        if step.goal in self._inference.ways(number):
            self._jump(number, step.goal)
        else:
            code.finish(0)

    def _pause_if_due(self, number: int) -> None:
        # A nest pauses early between its outermost turns, so that it seldom has to within one.
        is_nest = not number and any(isinstance(step, Turn) for step in self.flow.steps[1:])
        self.leave_if(self._fuel < (self._word(frame.FUEL) >> 1 if is_nest else 0), Surprise.PAUSE)
        if self._has_last_turn and not number:
            self.leave_if(
                self.value_of(TURNS, INT).scalar >= self._word(frame.LAST), Surprise.PAUSE
            )

    def _top(self, number: int) -> None:
        code, hoisted = self.code, hoisting.hoist(self._inference, number)
        self._hoisted = hoisted
        if hoisted:
            turns = self.value_of(hoisted.turns, INT).scalar
            if hoisted.is_light:
                self._stretches[number] = turns, code.variable(turns)
            end, may_fail = hoisting.write_test(code, hoisted, self.value_of)
            self.leave_if(may_fail, Surprise.WRAPS)
            if hoisted.is_light:
                self._in_stretches(number, end, hoisted.ending)
                return
        code.start(self._later_turns[number])
        self._pause_if_due(number)
        self.spend(turn_cost(self.flow, number))
        code.goto(self._labels[number + 1])

    def _in_stretches(self, top: int, end: Scalar, ending: int) -> None:
        """Run a loop of light turns with one test for each, and count them afterwards."""
        code, (turns, counted) = self.code, self._stretches[top]
        code.start(again := code.label())
        code.fork(turns >= end, self._labels[ending])
        self._pause_if_due(top)
        limit = at_most(end, turns + _STRETCH)
        is_shared = self._has_last_turn and not top
        (limit,) = code.fix(at_most(limit, self._word(frame.LAST)) if is_shared else limit)
        code.goto(self._labels[top + 1])
        code.start(self._later_turns[top])
        code.fork(turns < limit, self._labels[top + 1])
        self._count_stretch(top)
        code.assign([counted], [turns])
        code.goto(again)

    def _count_stretch(self, top: int) -> None:
        if top in self._stretches:
            turns, counted = self._stretches[top]
            self.spend((turns - counted) * turn_cost(self.flow, top))

    def _jump(self, number: int, goal: int) -> None:
        top = self.flow.loop_of(number)
        if goal >= getattr(self.flow.steps[top], "end", 0):
            self._count_stretch(top)
        self.code.goto((self._later_turns if goal <= number else self._labels)[goal])

    def _is_counted(self, number: int) -> bool:
        hoisted = self._hoisted
        return hoisted is not None and hoisted.is_light and number in hoisted.counted

    def _write(self, number: int) -> None:
        self.number = number
        self.code.start(self._labels[number])
        match step := self.flow.steps[number]:
            case Perform(target=str(target)) if self._is_counted(number):
                self._registers.assign(target, flag(True))
                self.code.goto(self._labels[number + 1])
            case Perform():
                self._apply(number)
            case Unless():
                self._branch(number, step)
            case Jump(goal=goal):
                self._jump(number, goal)
            case Turn():
                self._top(number)
            case _:
                self.leave()

    def _save(self, state: State) -> None:
        assert not any(is_passing(kind) for kinds in state.values() for kind in kinds)
        self._registers.save(state)
        if self.holds_lock:  # a list may be an item that another thread will drop
            boxes.keep_lists(self, self._registers.pieces(state))

    def _write_exits(self) -> None:
        """Those of one loop share the code that saves what they have in common."""
        code, by_loop = self.code, defaultdict[int, list[Exit]](list)
        for way in self._exits:
            passed = {str(target_of(self.flow.steps[way.step - 1])): (Opaque(object),)}
            self.states[way] = {**self._state(way.step), **(passed if way.sample else {})}  # type: ignore[dict-item]
            is_over = isinstance(self.flow.steps[way.step], Finish)
            by_loop[-1 if is_over else self.flow.loop_of(way.step - bool(way.sample))].append(way)
        numbers = {way: number for number, way in enumerate(self.states)}
        for top, ways in by_loop.items():
            states, tail = [self.states[way] for way in ways], code.label()
            common = {x: k for x, k in states[0].items() if all(s.get(x) == k for s in states)}
            for way, state in zip(ways, states, strict=True):
                code.start(self._exits[way])
                self._save({x: kinds for x, kinds in state.items() if x not in common})
                code.write(code.frame, frame.STEP, numbers[way])
                code.goto(tail)
            code.start(tail)
            self._save(common)
            self._count_stretch(top)
            code.write(code.frame, frame.FUEL, self._fuel)
            code.finish(0)

    def procedure(self) -> Procedure:
        code = self.code
        self._fuel = code.variable(self._word(frame.FUEL))
        self._registers.fetch(self._outside.places())  # type: ignore[arg-type]
        code.goto(entry := code.label())
        for number in sorted(self._types):
            self._write(number)
        for label, goal, why in self._surprises:
            code.start(label)
            code.write(code.frame, frame.SURPRISE, why)
            code.goto(goal)
        self._write_exits()
        code.start(entry)
        self._registers.blank()
        *others, last = (top for top in reversed(self._inference.entries) if top in self._types)
        for top in others:
            with code.when(self._word(frame.STEP) == top, rare=True):
                self._start_at(top)
        self._start_at(last)
        return code.procedure(holds_lock=self.holds_lock)

    def _start_at(self, top: int) -> None:
        self._registers.fetch(self._types[top])  # type: ignore[arg-type]
        self.code.goto(self._labels[top])
