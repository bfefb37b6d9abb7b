"""Run a step's rule for no code, to learn what it does with operands of some types."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from lazyjit.ir.procedure import WORD
from lazyjit.ir.scalar import Scalar
from lazyjit.loops.context import CALL_COST, Unsampled
from lazyjit.loops.emitter import Rehearsal, Word
from lazyjit.loops.flow import Refused
from lazyjit.loops.frame import FrameLayout, Holder
from lazyjit.loops.heap import Route
from lazyjit.loops.kinds import UNBOUND, ArrayKind, Kinds, ValueKind
from lazyjit.loops.lessons import Surprise
from lazyjit.loops.rules.rows import Deferred
from lazyjit.loops.step_context import Premises, StepContext, Variant
from lazyjit.loops.values import TypedValue


class Effects(NamedTuple):
    """What a variant of a step does."""

    results: Kinds = ()
    changes: bool = False  # whether it changes anything but its target
    refusal: str | None = None
    is_unsampled: bool = False  # it could be delegated, were the type of its result known
    is_delegated: bool = False
    is_heavy: bool = False  # its time depends on its operands
    is_fresh: bool = False  # its result is an array of the loop's own
    route: Route | None = None  # if it only loads from there
    transcript: Callable[[], Hashable] = object


class _Rehearsed(StepContext):
    code: Rehearsal

    def __init__(self, premises: Premises, layout: FrameLayout) -> None:
        super().__init__(premises, Rehearsal(), layout)
        self.results: list[TypedValue] = []
        self.changes = self.depends_on_layout = self._is_heavy = False
        self._loaded: dict[int, tuple[TypedValue, Route]] = {}
        self._slots: list[Scalar] = []

    def effects(self, *, is_delegated: bool) -> Effects:
        kinds = tuple(dict.fromkeys(value.kind for value in self.results))
        loaded = self._loaded.get(id(self.results[0])) if len(self.results) == 1 else None
        return Effects(
            kinds,
            self.changes,
            is_delegated=is_delegated,
            is_heavy=self._is_heavy or is_delegated,
            is_fresh=bool(self.results) and all(map(self._is_in_a_room, self.results)),
            route=loaded[1] if loaded else None,
            transcript=object if is_delegated else self.code.transcript,
        )

    def _is_in_a_room(self, value: TypedValue) -> bool:
        terms = value.parts[0].operands if isinstance(value.kind, ArrayKind) else ()
        return any(term is slot for term in terms for slot in self._slots)

    def value_of(self, holder: Holder, kind: ValueKind) -> TypedValue:
        return TypedValue(kind, tuple(map(self.code.register, kind.parts)))

    def finish(self, value: TypedValue) -> None:
        self.results.append(value)
        self.code.note("give", value.kind, *value.parts)
        self.code.goto(0)

    def load(self, route: Route) -> TypedValue:
        *others, last = self.survey.kinds_at(route)
        if UNBOUND in (*others, last):
            raise Refused(f"it reads {route.key}, which is a property or has no value")
        self.results += (self.value_of(route, kind) for kind in others)
        self.code.note("load", route)
        value = self.value_of(route, last)
        self._loaded[id(value)] = value, route
        return value

    def store(self, route: Route, value: TypedValue) -> None:
        self.survey.note_store(route, value.kind)
        self.code.note("store", route, value.kind, *value.parts)
        self.changes = True

    def effect(self) -> None:
        self.changes = True

    def leave(self) -> TypedValue:
        self.code.goto(0)
        return TypedValue(UNBOUND)

    def leave_if(self, condition: Scalar, surprise: Surprise | None = None) -> None:
        self.code.note("leave", condition, surprise)
        self.depends_on_layout |= surprise is Surprise.LAYOUT

    def pass_on(self, owner: Scalar) -> None:
        self.code.goto(0)

    def spend(self, steps: Word) -> None:
        self.code.note("spend", steps)
        self._is_heavy |= not isinstance(steps, int) or steps > 4 * CALL_COST

    def hold_lock(self) -> None: ...

    def rely_on(self, condition: Callable[[], bool]) -> None: ...

    def is_screened_later(self) -> bool:
        self.code.note("screened")
        return False

    def is_in_bounds(self, axis: int) -> bool:
        self.code.note("in bounds", axis)
        return False

    def cannot_overflow(self) -> bool:
        self.code.note("cannot overflow")
        return False

    def slot(self) -> Scalar:
        self._slots.append(self.code.register(WORD))
        return self._slots[-1]

    def held(self) -> Iterator[tuple[TypedValue, Scalar]]:
        return iter(())


def rehearse(premises: Premises, layout: FrameLayout, number: int, variant: Variant) -> Effects:
    """By the step's own rule, or else by delegating it to Python."""
    native, delegated = _Rehearsed(premises, layout), _Rehearsed(premises, layout)
    try:
        native.translate(number, variant, is_delegated=False)
        own = native.effects(is_delegated=False)
        is_deferred = any(isinstance(kind, Deferred) for kind in own.results)
        if not (number in premises.lessons.delegated and (native.depends_on_layout or is_deferred)):
            return own
    except Unsampled:
        return Effects(refusal="it iterates over items of an unknown type", is_unsampled=True)
    except Refused as refusal:
        own = Effects(refusal=str(refusal))
    try:
        delegated.translate(number, variant, is_delegated=True)
    except Unsampled:
        return own._replace(is_unsampled=own.refusal is not None)
    except Refused:
        return own
    return delegated.effects(is_delegated=True)
