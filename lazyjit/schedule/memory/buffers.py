"""Share buffers among temporaries whose lives do not overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from heapq import heappop, heappush
from math import prod

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Shape
from lazyjit.ir.plan import Buffer, Launch, Step
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import dense_strides
from lazyjit.schedule import limits
from lazyjit.schedule.memory.placement import Placement

# A time loop takes turns between two buffers, however large. The most only bounds the search.
_FEWEST_IDLE, _MOST_IDLE = 2, 256


def allocate(
    graph: Graph, placement: Placement
) -> tuple[tuple[Buffer, ...], tuple[Step, ...], tuple[int, ...]]:
    """The buffers, and the steps and the results in terms of their slots."""
    inputs, steps = placement.inputs, placement.steps
    lives: dict[int, tuple[int, int]] = {}
    for time, step in enumerate(steps):
        for memory in _memories(step):
            lives[memory] = (lives.get(memory, (time,))[0], time)
    results = dict(zip(placement.results, graph.results, strict=True))
    lives |= {memory: (0, 0) for memory in results if memory not in lives}  # they are empty

    buffers: list[Buffer] = []
    slots = {memory: memory for memory in range(inputs)}
    spares = _Spares()
    for memory, (first, last) in lives.items():
        if memory < inputs:
            continue
        shape, dtype = placement.memories[memory]
        if result := results.get(memory):
            entry = graph.entries[result.position]
            buffer = _buffer(entry.shape, entry.dtype, result.axes, first, None)
        else:
            buffer = _buffer(shape, dtype, None, first, last)
        size = prod(shape) * dtype.itemsize
        if (number := spares.take(size, first)) is not None:
            buffers[number] = replace(buffer, first_step=buffers[number].first_step)
        else:
            number = len(buffers)
            buffers.append(buffer)
        if buffer.last_step is not None:
            spares.offer(number, size, last)
        slots[memory] = inputs + number
    slot = slots.__getitem__
    moved = tuple(_in_slots(step, slot) for step in steps)
    return tuple(buffers), moved, tuple(map(slot, placement.results))


class _Spares:
    """Dead buffers. One that is shared stays allocated while it waits, so few of them may wait."""

    def __init__(self) -> None:
        self._busy: list[tuple[int, int, int]] = []  # a heap of last steps, numbers and sizes
        self._idle: dict[int, int] = {}  # sizes by number, in the order that they died

    def offer(self, number: int, size: int, last_step: int) -> None:
        heappush(self._busy, (last_step, number, size))

    def take(self, size: int, step: int) -> int | None:
        idle = self._idle
        while self._busy and self._busy[0][0] < step:
            _, number, room = heappop(self._busy)
            idle[number] = room
        found = next((number for number, room in idle.items() if room == size), None)
        if found is not None:
            del idle[found]
            return found
        excess = sum(idle.values()) - limits.SPARE_BYTES
        while len(idle) > _MOST_IDLE or (excess > 0 and len(idle) > _FEWEST_IDLE):
            excess -= idle.pop(next(iter(idle)))
        return None


def _buffer(
    shape: Shape, dtype: DType, axes: tuple[int, ...] | None, first: int, last: int | None
) -> Buffer:
    order, strides = axes or range(len(shape)), dense_strides(shape)
    byte_strides = tuple(strides[k] * dtype.itemsize for k in order)
    return Buffer(tuple(shape[k] for k in order), dtype, byte_strides, first, last)


def _memories(step: Step) -> Iterator[int]:
    if isinstance(step, Launch):
        return (memory for memory, _ in step.pointers)
    return (window.slot for window in (*step.operands, step.out))


def _in_slots(step: Step, slot: Callable[[int], int]) -> Step:
    if isinstance(step, Launch):
        return replace(step, pointers=tuple((slot(memory), at) for memory, at in step.pointers))
    out, *operands = (replace(x, slot=slot(x.slot)) for x in (step.out, *step.operands))
    return replace(step, out=out, operands=tuple(operands))
