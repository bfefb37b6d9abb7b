"""Pass Python's state to a loop's machine code, run that, and take the state back."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from lazyjit.loops import frame, objects, routes, stepping
from lazyjit.loops.flow import TURNS, Ending
from lazyjit.loops.frame import Compartment, Holder
from lazyjit.loops.heap import Heap, address_of
from lazyjit.loops.inference import Inference
from lazyjit.loops.kinds import INT, UNTOUCHED, Fixed, Kinds
from lazyjit.loops.lessons import SampleKey, Surprise
from lazyjit.loops.routes import Cells
from lazyjit.loops.signals import despite_interrupts
from lazyjit.loops.spelling import MISSING
from lazyjit.loops.translate import Translator
from lazyjit.loops.watching import watch_table

# Machine code pauses after this many steps: usually a few milliseconds, and at worst about 0.1 s.
STEPS_BETWEEN_PAUSES = 1 << 23
_WORD, _PAIR = struct.Struct("=q"), struct.Struct("=2q")
_NO_LAST_TURN = 2**63 - 1
_SURPRISES: dict[int, Surprise | None] = {0: None, **{each: each for each in Surprise}}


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


def _address(memory: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _pack(field: _Field, value: Any, memory: bytearray, heap: Heap) -> bool:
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
        self._flow, self._layout, self._function = flow, layout, function
        self._inputs = fields({r: k for r, k in places.items() if type(k[0]) is not Fixed})
        self._entries = {
            top: fields({x: k for x, k in inference.types[top].items() if x in flow.live[top]})
            for top in inference.entries
            if top in inference.types
        }
        self._exits = [(way, fields(state)) for way, state in translator.states.items()]
        self._outside = inference.survey.outside
        self.hides_state = inference.hides_state()
        self._turns_offset = layout.compartment(TURNS, INT).offset
        self.rooms, self.has_kept = translator.rooms, bool(flow.kept)
        self._template = bytes(layout.template)

    def packed(self, top: int, cells: Cells, heap: Heap, heard: int) -> bytearray | None:
        """The frame for a run from the top of a turn, or None if a type differs."""
        if top not in self._entries:
            return None
        memory, found = bytearray(self._template), heap.found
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
        if self._layout.watch_table:
            table = watch_table(self._outside, self._flow.exposed, cells, heap)
            _WORD.pack_into(memory, self._layout.watch_table, address_of(table))
        for route, offset in self._layout.generators.items():
            owner = found[route].__self__
            bits = owner._bit_generator.ctypes.bit_generator.value
            _PAIR.pack_into(memory, offset, id(owner), bits)
        rooms = (
            (heap.rooms.address, heap.rooms.pitch, heap.rooms.capacity) if heap.rooms else (0,) * 3
        )
        head = top, STEPS_BETWEEN_PAUSES, 0, heard, id(heap.objects), *rooms, _NO_LAST_TURN
        frame.HEAD.pack_into(memory, 0, *head)
        return memory

    def narrowed(self, memory: bytearray, heap: Heap, turns: range, fuel: int) -> bytearray:
        """A copy of a frame, for some turns of the outermost loop."""
        own = bytearray(memory)
        rooms = heap.rooms.address if heap.rooms else 0
        words = {
            self._turns_offset: turns.start,
            frame.LAST: turns.stop,
            frame.FUEL: fuel,
            frame.ROOMS: rooms,
        }
        for offset, number in words.items():
            _WORD.pack_into(own, offset, number)
        return own

    def has_reached(self, before: bytes, after: bytes, turn: int) -> bool:
        """Whether a run has taken all the turns before this one, and no step of any other."""
        stop = self.stop_of(before, after)
        if stop.step == 0 and after != before:
            return bool(_WORD.unpack_from(after, self._turns_offset)[0] == turn)
        return getattr(self._flow.steps[stop.step], "ending", None) is Ending.EXHAUSTED

    def call(self, memory: bytearray) -> None:
        self._function(_address(memory))

    def run(self, memory: bytearray, cells: Cells, heap: Heap) -> Stop:
        held = self._locks(heap) if self._layout.generators else []
        before, run = bytes(memory), partial(self._function, _address(memory))
        actions = [*(x.acquire for x in held), run, *(x.release for x in held)] if held else [run]
        done: list[Any] = []

        def settle() -> Stop:
            while len(done) <= len(held) and done and done.pop():
                held[len(done)].release()
            return self.restore(before, bytes(memory), cells, heap)

        try:
            done.extend(map(operator.call, actions))  # no handler runs between these
            return settle()
        except BaseException as error:
            stop = despite_interrupts(settle, None)
            if stop.surprise is Surprise.ERROR:
                stepping.raise_at(self._flow.steps[stop.culprit].place, error)
            raise

    def _locks(self, heap: Heap) -> list[Any]:
        """Of the generators that it draws from, in an order that every thread would choose."""
        drawers = (heap.found[route].__self__ for route in self._layout.generators)
        return sorted({each._bit_generator.lock for each in drawers}, key=id)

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
