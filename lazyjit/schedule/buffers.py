"""Share buffers among temporaries whose lives do not overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Shape
from lazyjit.ir.plan import Buffer, Launch, Step
from lazyjit.ir.scalar import DType
from lazyjit.schedule.affine import dense_strides
from lazyjit.schedule.placement import Placement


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
    by_size: dict[int, list[int]] = defaultdict(list)
    for memory, (first, last) in lives.items():
        if memory < inputs:
            continue
        shape, dtype = placement.memories[memory]
        if result := results.get(memory):
            entry = graph.entries[result.position]
            buffer = _buffer(entry.shape, entry.dtype, result.axes, first, None)
        else:
            buffer = _buffer(shape, dtype, None, first, last)
        alike = by_size[prod(shape) * dtype.itemsize]
        number = next((k for k in alike if _ends_before(buffers[k], first)), len(buffers))
        if number < len(buffers):
            buffers[number] = replace(buffer, first_step=buffers[number].first_step)
            alike.remove(number)
        else:
            buffers.append(buffer)
        if buffer.last_step is not None:
            alike.append(number)
        slots[memory] = inputs + number
    slot = slots.__getitem__
    moved = tuple(_in_slots(step, slot) for step in steps)
    return tuple(buffers), moved, tuple(map(slot, placement.results))


def _ends_before(buffer: Buffer, time: int) -> bool:
    return buffer.last_step is not None and buffer.last_step < time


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
