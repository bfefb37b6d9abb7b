"""Pass Python's state to a loop's machine code, run that, and take the state back."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from lazyjit.loops import frame, objects, routes, stepping
from lazyjit.loops.flow import TURNS
from lazyjit.loops.frame import Compartment, Holder
from lazyjit.loops.heap import Heap
from lazyjit.loops.inference import Inference
from lazyjit.loops.kinds import INT, UNTOUCHED, Fixed, Kinds
from lazyjit.loops.lessons import SampleKey, Surprise
from lazyjit.loops.routes import Cells
from lazyjit.loops.spelling import MISSING
from lazyjit.loops.translate import Translator

# Machine code pauses after this many steps: usually a few milliseconds, and at worst about 0.1 s.
STEPS_BETWEEN_PAUSES = 1 << 23
_WORD, _PAIR = struct.Struct("=q"), struct.Struct("=2q")
_SURPRISES: dict[int, Surprise | None] = {0: None, **{each: each for each in Surprise}}

FrameMemory = ctypes.Array[ctypes.c_char]


class _Field(NamedTuple):
    """Where the frame has a holder's value."""

    holder: Holder
    tag_offset: int
    compartments: dict[int, Compartment]  # by tag


class Stop(NamedTuple):
    step: int  # that Python is to run next
    spent: int
    surprise: Surprise | None
    culprit: int  # the step that met the surprise
    sample: SampleKey | None


def _pack(field: _Field, value: Any, memory: FrameMemory, heap: Heap) -> bool:
    for tag, (kind, offset, layout) in field.compartments.items():
        if (parts := kind.pack(value, heap)) is not None:
            layout.pack_into(memory, offset, *parts)
            _WORD.pack_into(memory, field.tag_offset, tag)
            return True
    return False


class Handover:
    """A version's machine code, with the layout of its frame."""

    def __init__(
        self, inference: Inference, translator: Translator, function: Callable[[int], int]
    ) -> None:
        flow, layout = inference.flow, translator.layout

        def fields(state: Mapping[Any, Kinds]) -> list[_Field]:
            return [
                _Field(
                    holder,
                    layout.offset(holder),
                    {layout.tag(kind): layout.compartment(holder, kind) for kind in kinds},
                )
                for holder, kinds in state.items()
            ]

        places = inference.survey.outside.places()
        self._flow, self._layout, self.function = flow, layout, function
        self._inputs = fields({r: k for r, k in places.items() if type(k[0]) is not Fixed})
        self._entries = {
            top: fields({x: k for x, k in inference.types[top].items() if x in flow.live[top]})
            for top in inference.entries
            if top in inference.types
        }
        self._exits = [(way, fields(state)) for way, state in translator.states.items()]
        self.turns_offset = layout.compartment(TURNS, INT).offset
        self.rooms = translator.rooms
        self._template = bytes(layout.template)
        self._memory = ctypes.c_char * len(self._template)

    def packed(self, top: int, cells: Cells, heap: Heap, heard: int) -> FrameMemory | None:
        """The frame for a run from the top of a turn, or None if a type differs."""
        if top not in self._entries:
            return None
        memory, found = self._memory.from_buffer_copy(self._template), heap.found
        for field in self._inputs:
            if not _pack(field, found[field.holder], memory, heap):  # type: ignore[index]
                return None
        for field in self._entries[top]:
            if not _pack(field, objects.contents(cells[field.holder]), memory, heap):  # type: ignore[index]
                return None
        for route, offset in self._layout.addresses.items():
            _WORD.pack_into(memory, offset, id(found[route]))
        for (route, _, code), offset in self._layout.functions.items():
            heap.add(function := stepping.function_of_step(code, found[route]))
            _WORD.pack_into(memory, offset, id(function))
        for route, offset in self._layout.generators.items():
            owner = found[route].__self__
            bits = owner._bit_generator.ctypes.bit_generator.value
            _PAIR.pack_into(memory, offset, id(owner), bits)
        rooms = (
            (heap.rooms.address, heap.rooms.pitch, heap.rooms.capacity) if heap.rooms else (0,) * 3
        )
        head = top, STEPS_BETWEEN_PAUSES, 0, heard, id(heap.objects), *rooms, -1
        frame.HEAD.pack_into(memory, 0, *head)
        return memory

    def run(self, memory: FrameMemory, cells: Cells, heap: Heap) -> Stop:
        drawers = (heap.found[route].__self__ for route in self._layout.generators)
        locks = {id(lock): lock for lock in (each._bit_generator.lock for each in drawers)}
        held = [locks[key] for key in sorted(locks)]
        before, run = memory.raw, partial(self.function, ctypes.addressof(memory))
        actions = [*(lock.acquire for lock in held), run, *(lock.release for lock in held)]
        done: list[Any] = []
        failure: BaseException | None = None
        try:
            done.extend(map(operator.call, actions))  # no handler runs between these
        except BaseException as error:
            failure = error
        while True:  # an exception from a handler must not leave the variables half written
            try:
                while len(done) <= len(held) and done and done.pop():
                    held[len(done)].release()
                stop = self.restore(before, memory.raw, cells, heap)
                break
            except BaseException as error:
                if failure is not None and type(error) is not KeyboardInterrupt:
                    raise
                failure = error
        if failure is None:
            return stop
        try:
            if stop.surprise is Surprise.ERROR:
                stepping.raise_at(self._flow.steps[stop.culprit].place, failure)
            raise failure
        finally:
            failure = None  # whose traceback holds this frame

    def stop_of(self, before: bytes, after: bytes) -> Stop:
        top, fuel = _PAIR.unpack_from(before)
        if after == before:  # it has not run
            return Stop(top, 0, None, top, None)
        number, left, why, *_ = frame.HEAD.unpack_from(after)
        culprit, surprise = divmod(why, 1 << frame.SURPRISE_BITS)
        step, sample = self._exits[number][0]
        reason = Surprise.UNSAMPLED if sample else _SURPRISES[surprise]
        return Stop(step, fuel - left, reason, culprit % (1 << frame.STEP_BITS), sample)

    def restore(self, before: bytes, after: bytes, cells: Cells, heap: Heap) -> Stop:
        """Give Python the values that machine code has changed. It may be done twice."""
        flow, stop = self._flow, self.stop_of(before, after)
        fields = self._exits[_WORD.unpack_from(after)[0]][1] if after != before else []
        for holder, tag_offset, compartments in fields:
            (tag,) = tags = _WORD.unpack_from(after, tag_offset)
            kind, offset, layout = compartments[tag]
            end = offset + layout.size
            if kind is UNTOUCHED or (
                before[offset:end] == after[offset:end]
                and tags == _WORD.unpack_from(before, tag_offset)
            ):
                continue
            value = kind.unpack(iter(layout.unpack_from(after, offset)), heap)
            if isinstance(holder, str):
                objects.fill(cells[holder], value)
            else:
                routes.store(holder, value, cells, heap.found)
        dead = flow.live[_WORD.unpack_from(before)[0]] - flow.live[stop.step] - flow.shared
        for name in dead & flow.assigned:
            objects.fill(cells[name], MISSING)
        return stop
