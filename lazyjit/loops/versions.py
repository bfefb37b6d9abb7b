"""A loop compiled for some types, and the passing of Python's state to it and back."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazyjit.ir import validation
from lazyjit.ir.procedure import Procedure, validate_procedure
from lazyjit.loops import frame, objects, routes
from lazyjit.loops.flow import Flow, Refused, StepPlace, Turn
from lazyjit.loops.frame import Holder, Slot
from lazyjit.loops.inference import Inference, Kinds, Types
from lazyjit.loops.kinds import UNTOUCHED, Fixed, Heap, Opaque, Route, address_of, kind_of
from lazyjit.loops.routes import Cells
from lazyjit.loops.spelling import IN_PLACE, MISSING
from lazyjit.loops.translate import Translator

# Machine code pauses after this many steps: usually a few milliseconds, and at worst about 0.1 s.
STEPS_BETWEEN_PAUSES = 1 << 23
_FAILED_TEST = "it met an error, a warning, a big int, a long row or an item of another type"
_WORD = struct.Struct("=q")

LoadProcedure = Callable[[Procedure], Callable[[int], int]]


class _Field(NamedTuple):
    """Where the frame has a holder's value."""

    holder: Holder
    tag_offset: int
    slots: dict[int, Slot]  # by tag


class Stop(NamedTuple):
    step: int
    spent: int
    is_pause: bool
    wanted: int  # a `Caution` that would have let it go on


def _is_among(value: Any, kinds: Kinds, heap: Heap) -> bool:
    return any(kind.pack(value, heap) is not None for kind in kinds)


def _require_alignable(flow: Flow, ours: frozenset[str]) -> None:
    """Plain Python leaves `abs` and some `**=` to NumPy, where steps would use our formulas."""
    operations = {getattr(step, "operation", "") for step in flow.steps}
    if "absolute" in ours or ("power" in ours and f"{IN_PLACE}Pow" in operations):
        raise Refused("it may take a power or a modulus, as kernels of this call have")


class Version:
    """A flow's machine code for the types of the moment, or the reason that there is none."""

    def __init__(
        self,
        flow: Flow,
        cells: Cells,
        ours: frozenset[str],
        seeds: Mapping[int, Types],
        top: int,
        cautions: int,
    ) -> None:
        """The seeds are those of an earlier version, and `top` is the turn that the loop is at."""
        self.flow, self.ours, self.cautions = flow, ours, cautions
        self.seeds = {number: dict(types) for number, types in seeds.items()}
        self.refusal: tuple[int, str] | None = None  # with its line
        self.procedure: Procedure | None = None
        inference = Inference(flow, cells, ours)
        self.outside, self._types = inference.outside, inference.types
        try:
            _require_alignable(flow, ours)
            if top:
                inference.run(self.seeds)
            self._seed(top, cells, inference.found)
            inference.run(self.seeds)
            if obstacle := inference.obstacle():
                self.refusal = obstacle
        except Refused as refusal:
            self.refusal = top, str(refusal)
        if not self.refusal:
            self._translate(inference)
        tops = (k for k, step in enumerate(flow.steps) if isinstance(step, Turn))
        self._types = {k: self._types[k] for k in tops if k in self._types}

    def _seed(self, top: int, cells: Cells, found: dict[Route, Any]) -> None:
        heap, seed = Heap(), self.seeds.setdefault(top, {})
        heap.found = found
        for name in sorted(self.flow.live[top] & self.flow.assigned):
            value = objects.contents(cells[name])
            if not _is_among(value, self._types.get(top, {}).get(name, ()), heap):
                seed[name] = tuple(dict.fromkeys((*seed.get(name, ()), kind_of(value))))

    def _translate(self, inference: Inference) -> None:
        translator, outside = Translator(inference, self.cautions), self.outside
        self.procedure, layout = translator.procedure(), translator.layout
        self._refusals = {
            start: (number, reason)
            for number, start in translator.checkpoints.items()
            if (reason := inference.refusal(number))
        }
        if validation.enabled:
            validate_procedure(self.procedure)

        def field(holder: Holder, kinds: Kinds) -> _Field:
            slots = {layout.tag(kind): layout.slot(holder, kind) for kind in kinds}
            return _Field(holder, layout.tag_offset(holder), slots)

        self._inputs = [
            field(r, kinds) for r, kinds in outside.kinds.items() if outside.firsts[r] == r
        ]
        self._states = {
            number: [field(holder, kinds) for holder, kinds in state.items()]
            for number, state in translator.states.items()
        }
        self._generators, self.rooms = layout.generators, layout.rooms
        self._template = bytes(layout.template)
        self._memory = ctypes.c_char * len(self._template)

    def reason_for_stop(self, start: int) -> tuple[StepPlace, str]:
        """Why machine code is likely to have left a step to Python."""
        number, reason = self._refusals.get(start, (start, _FAILED_TEST))
        return self.flow.steps[number].place, reason

    def load(self, loader: LoadProcedure) -> None:
        if self.procedure:
            self._function = loader(self.procedure)

    def surroundings(self, cells: Cells, heap: Heap) -> bool:
        """Follow the routes, and say whether they lead to objects like those it was made for."""
        outside, found = self.outside, heap.found
        for route, (kind, *_) in outside.kinds.items():
            value = found[route] = routes.follow(route, cells, found)
            if type(kind) is Fixed:
                may_compile = kind.type in (int, np.ndarray, tuple, range)
                if type(value) is not kind.type or (
                    may_compile and kind_of(value) != Opaque(kind.type)
                ):
                    return False
            elif self.refusal and not _is_among(value, outside.kinds[outside.firsts[route]], heap):
                return False
        for route, expected in outside.identities.items():
            now = routes.identity(found[route])
            if now is not expected and now != expected:
                return False
        return all(map(operator.call, outside.conditions)) and self._has_same_places(cells, found)

    def _has_same_places(self, cells: Cells, found: dict[Route, Any]) -> bool:
        outside = self.outside
        place = partial(routes.location, cells=cells, found=found)
        if any((place(a) == place(b)) != were_same for a, b, were_same in outside.compared):
            return False
        firsts: dict[Any, Route] = {}
        for route, first in outside.firsts.items():
            if outside.stored:
                if firsts.setdefault(place(route), route) != first:
                    return False
            elif route is not first and found[route] is not found[first]:
                return False
            is_watched = route.how == "cell" and not self.refusal
            if is_watched and routes.is_variable(route, cells, found, self.flow.kept):
                return False
        return all(routes.can_store(route, found) for route in outside.stored)

    def is_refusal_for(self, top: int, cells: Cells, heap: Heap) -> bool:
        seed = self.seeds.get(top)
        return seed is not None and all(
            _is_among(objects.contents(cells[name]), kinds, heap) for name, kinds in seed.items()
        )

    def _pack(self, field: _Field, value: Any, memory: Any, heap: Heap) -> bool:
        for tag, (kind, offset, layout) in field.slots.items():
            if (parts := kind.pack(value, heap)) is not None:
                layout.pack_into(memory, offset, *parts)
                _WORD.pack_into(memory, field.tag_offset, tag)
                return True
        return False

    def run(self, top: int, cells: Cells, heap: Heap, heard: int) -> Stop | None:
        """Run from the top of a turn, once `surroundings` has passed. None if a type differs."""
        if top not in self._types:
            return None
        memory, live = self._memory.from_buffer_copy(self._template), self.flow.live[top]
        for field in self._inputs:
            if not self._pack(field, heap.found[field.holder], memory, heap):  # type: ignore[index]
                return None
        for field in self._states[top]:
            is_read = field.holder in live
            if is_read and not self._pack(
                field, objects.contents(cells[str(field.holder)]), memory, heap
            ):
                return None
        locks = {}
        for method, offset in self._generators.items():
            owner = heap.found[method.route].__self__
            bits = owner._bit_generator
            struct.pack_into("=2q", memory, offset, id(owner), bits.ctypes.bit_generator.value)
            locks[id(bits.lock)] = bits.lock
        held = [locks[key] for key in sorted(locks)]
        rooms = 0 if heap.rooms is None else address_of(heap.rooms)
        frame.HEAD.pack_into(
            memory, 0, top, STEPS_BETWEEN_PAUSES, heard, rooms, id(heap.objects), 0
        )
        before, run = memory.raw, partial(self._function, ctypes.addressof(memory))
        actions = [*(lock.acquire for lock in held), run, *(lock.release for lock in held)]
        interruption = None
        try:
            list(map(operator.call, actions))  # no signal's handler runs while the locks are held
        finally:
            while True:  # an exception from a handler must not leave the variables half written
                try:
                    stop = self._restore(top, before, memory.raw, cells, heap)
                    break
                except BaseException as error:
                    if interruption is not None and type(error) is not KeyboardInterrupt:
                        raise
                    interruption = error
        if interruption is not None:
            raise interruption
        return stop

    def _restore(self, top: int, before: bytes, after: bytes, cells: Cells, heap: Heap) -> Stop:
        """Give Python the values that machine code has changed. It may be done twice."""
        step, fuel, *_, wanted = frame.HEAD.unpack_from(after)
        for holder, tag_offset, slots in self._states[step] if after != before else ():
            (tag,) = _WORD.unpack_from(after, tag_offset)
            kind, offset, layout = slots[tag]
            end = offset + layout.size
            is_same = before[offset:end] == after[offset:end] and (tag,) == _WORD.unpack_from(
                before, tag_offset
            )
            if kind is not UNTOUCHED and not is_same:
                value = kind.unpack(iter(layout.unpack_from(after, offset)), heap)
                if isinstance(holder, str):
                    objects.fill(cells[holder], value)
                else:
                    routes.store(holder, value, cells, heap.found)
        for name in (
            self.flow.live[top] - self.flow.live[step] - self.flow.shared
        ) & self.flow.assigned:
            objects.fill(cells[name], MISSING)
        return Stop(step, STEPS_BETWEEN_PAUSES - fuel, fuel < 0, wanted & 0xFF)
