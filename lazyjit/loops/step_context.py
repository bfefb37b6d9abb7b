"""What rehearsing a step and writing its machine code have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar
from lazyjit.loops import frame, stepping
from lazyjit.loops.context import Context, Unsampled
from lazyjit.loops.emitter import Emitter
from lazyjit.loops.flow import Flow, Known, Perform, Refused, Unless, target_of
from lazyjit.loops.frame import FrameLayout, Holder
from lazyjit.loops.heap import Heap, Route
from lazyjit.loops.kinds import UNBOUND, Fixed, Kinds, Record, ValueKind, within
from lazyjit.loops.lessons import Lessons, SampleKey, Surprise, sample_key
from lazyjit.loops.rules import delegation, operations
from lazyjit.loops.rules.rows import Deferred
from lazyjit.loops.surroundings import Survey
from lazyjit.loops.values import TypedValue, literal
from lazyjit.structs import struct

Variant = dict[str, ValueKind]  # of the assigned variables that a step reads


@struct()
class Decided(ValueKind):
    """The outcome of a test that types alone decide, so that only one branch is compiled."""

    truth: bool

    def unpack(self, parts: Any, heap: Heap) -> Any:
        return self.truth


def is_passing(kind: ValueKind) -> bool:
    """Whether a value exists only within an expression, so that Python cannot be given it."""
    return any(
        isinstance(part, Deferred) or (isinstance(part, Record) and part.type is list)
        for part in within(kind)
    )


class Premises(NamedTuple):
    """What all the steps of one version are translated under."""

    flow: Flow
    ours: frozenset[str]
    lessons: Lessons
    survey: Survey
    changing: set[int]  # the steps that have been found to have an effect
    holders: dict[str, Route]  # for each variable that holds an inlined function


class StepContext(Context):
    def __init__(self, premises: Premises, code: Emitter, layout: FrameLayout) -> None:
        self.premises, self.code, self.layout = premises, code, layout
        self.flow, self.ours, self.survey = premises.flow, premises.ours, premises.survey
        self.number = self._spaces = 0

    @abstractmethod
    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue: ...

    @abstractmethod
    def finish(self, value: TypedValue) -> None: ...

    def translate(self, number: int, variant: Variant, *, is_delegated: bool) -> None:
        step = self.flow.steps[number]
        assert isinstance(step, Perform)
        self.number, self.step, self._spaces = number, step, 0
        values = [self._operand(term, variant) for term in step.operands]
        pairs = zip(step.operands, values, strict=True)
        self._kinds = [value.kind for term, value in pairs if isinstance(term, str)]
        self.give((delegation if is_delegated else operations).apply(self, step, values))

    def _operand(self, term: str | Known, variant: Variant) -> TypedValue:
        if isinstance(term, Known):
            return literal(term.value)
        if term not in variant:
            return self.load(Route(None, "variable", term))
        if variant[term] == UNBOUND:
            raise Refused("it reads a variable that has no value yet")
        return self.value_of(term, variant[term])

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
        return isinstance(following, Unless) and following.test == self.step.target

    def _is_used_at_once(self) -> bool:
        """Whether nothing can happen between this step and the only one that reads its result."""
        flow, target = self.flow, self.step.target
        if self.number in self.premises.changing:  # in another variant
            return False
        for number in range(self.number + 1, len(flow.steps)):
            step = flow.steps[number]
            if not isinstance(step, Perform) or len(flow.predecessors[number]) > 1:
                return False
            if target in step.operands:
                is_last = target not in flow.live[number + 1] or step.target == target
                return is_last and target not in flow.shared
            is_overwritten = step.target in flow.shared or step.target in flow.live[self.number]
            if is_overwritten or number in self.premises.changing:
                return False
        return False

    def _has_negative_literal(self) -> bool:
        """Whether the step indexes from the end in so many words, as `a[i, -1]` and `pop()` do."""
        step = self.step
        keys = (x for x in self.flow.steps[: self.number] if target_of(x) in step.operands[1:2])
        terms = [*step.operands[1:2], *(term for x in keys for term in getattr(x, "operands", ()))]
        values = (term.value for term in terms if isinstance(term, Known))
        return step.operation == "call" or any(type(x) is int and x < 0 for x in values)

    def expects(self, surprise: Surprise) -> bool:
        if surprise in self.premises.lessons.expected:
            return True
        return surprise is Surprise.WRAPS and self._has_negative_literal()

    @property
    def key(self) -> SampleKey:
        return sample_key(self.number, self._kinds)

    def samples(self) -> Kinds:
        if self.step.target not in self.flow.live[self.number + 1] | self.flow.kept:
            return ()
        if not (kinds := self.premises.lessons.samples.get(self.key)):
            raise Unsampled
        return kinds

    def is_one_place(self, first: Route, second: Route) -> bool:
        return self.survey.is_one_place(first, second)

    def fact(self, kind: Fixed, question: Callable[[Any], Any]) -> Any:
        return self.survey.fact(kind.route, question)

    def list_items(self, added: ValueKind | None = None) -> Kinds:
        return self.survey.list_items(added)

    # The frame

    def _word(self, offset: int) -> Scalar:
        return self.code.read(WORD, self.code.frame, offset)

    def hears(self, faults: int) -> Scalar:
        return self._word(frame.HEARD) & int(faults) != 0

    def constant(self, number: int) -> Scalar:
        return self._word(self.layout.constant(number))

    def address_of(self, kind: Fixed) -> Scalar:
        offset = self.layout.addresses[kind.route] = self.layout.offset(("address", kind.route))
        return self._word(offset)

    def step_function(self, spelled: Perform) -> Scalar:
        holder = self.premises.holders.get(name := spelled.place.function)
        if holder is None:
            self.survey.kinds_at(holder := Route(None, "variable", name))
        key = holder, spelled.place.filename, stepping.code_of_step(spelled)
        offset = self.layout.functions[key] = self.layout.offset(key)
        return self._word(offset)

    def generator(self, method: Fixed) -> tuple[Scalar, Scalar]:
        offset = self.layout.offset(("generator", method.route), 16)
        self.layout.generators[method.route] = offset
        return self._word(offset), self._word(offset + 8)

    def space(self, size: int) -> Scalar:
        self._spaces += 1
        return self.code.frame + self.layout.offset(("space", self._spaces, size), size)

    def heap(self) -> Scalar:
        return self._word(frame.HEAP)

    def watch_table(self) -> Scalar:
        self.layout.watch_table = self.layout.offset("the watch table")
        return self._word(self.layout.watch_table)

    def room(self, slot: Scalar) -> Scalar:
        return self._word(frame.ROOMS) + slot * self._word(frame.PITCH)

    def room_capacity(self) -> Scalar:
        return self._word(frame.CAPACITY)
