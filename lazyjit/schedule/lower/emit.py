"""Write arranged steps as a kernel, and move every length and offset out into its arguments.

Everything is numbered in order of first use, so like computations give the same text.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from lazyjit.ir import loops as ir
from lazyjit.ir.faults import Detector
from lazyjit.ir.formula import Reducer, part_types
from lazyjit.ir.plan import SCATTERED
from lazyjit.ir.scalar import DType
from lazyjit.schedule import limits
from lazyjit.schedule.lower.fission import Item, Kept, Pass, Recalled, arrange
from lazyjit.schedule.lower.loop_transforms import Loops
from lazyjit.schedule.lower.scalarize import Kind, Step, Value, split_bytes
from lazyjit.schedule.lower.spec import Task


class Pointer(NamedTuple):
    is_destination: bool
    number: int  # of the write, or of the data's entry
    offset: int  # in bytes


class Lowered(NamedTuple):
    """A launch, in terms of its task."""

    kernel: ir.Kernel
    pointers: tuple[Pointer, ...]
    sizes: tuple[int, ...]
    scalars: tuple[tuple[int, int], ...]  # a parameter's entry, and which part
    work: int
    traffic: int
    checks: tuple[tuple[int, Detector, int], ...]  # a value, its detector, and its entry


def render(task: Task, loops: Loops, vector: list[int], longest_kept_row: int) -> Lowered:
    across_grid = bool(loops.grid) and vector == loops.grid[-1:]
    renderer = _Renderer(task, loops, vector)
    grid = tuple(map(renderer.extent, loops.grid))
    levels = tuple(map(renderer.block, arrange(loops, vector, longest_kept_row)))
    kernel = ir.Kernel(
        grid,
        levels,
        vector=across_grid,
        ordered=any(write.lookups for write in task.writes),
        pointers=tuple(dtype for _, dtype, _ in renderer.pointers),
        sizes=len(renderer.sizes),
        scalars=tuple(dtype for _, dtype in renderer.scalars),
    )
    return Lowered(
        kernel,
        tuple(pointer for pointer, _, _ in renderer.pointers),
        tuple(value for _, value in renderer.sizes),
        tuple(part for part, _ in renderer.scalars),
        loops.work,
        _traffic(task, loops),
        tuple(renderer.checks()),
    )


def _number(table: dict, key: Hashable) -> int:  # type: ignore[type-arg]
    return int(table.setdefault(key, len(table)))


class _Renderer:
    def __init__(self, task: Task, loops: Loops, vector: list[int]) -> None:
        self.task, self.loops, self.vector = task, loops, vector
        self.axes = {axis: k for k, axis in enumerate(loops.grid)}
        self.values: dict[Value, int] = {}
        self.rows: dict[Value, int] = {}
        self.sizes: dict[tuple[Hashable, int], int] = {}
        self.scalars: dict[tuple[tuple[int, int], DType], int] = {}
        self.pointers: dict[tuple[Pointer, DType, Hashable], int] = {}
        self.bases = self.shared_bases()

    def checks(self) -> Iterator[tuple[int, Detector, int]]:
        for number, step in enumerate(self.loops.steps):
            if (value := self.values.get((number, 0))) is not None:
                yield from ((value, detector, entry) for entry, detector in step.checks)
        for write in self.task.writes:
            if write.detector:
                yield SCATTERED, write.detector, SCATTERED

    def size(self, role: Hashable, value: int) -> ir.Size:
        return ir.Size(_number(self.sizes, (role, value)))

    def extent(self, axis: int) -> ir.Size:
        return self.size(("extent", axis), self.loops.nest[axis].extent)

    def terms(self, step: Step) -> ir.Terms:
        terms = []
        for axis, stride in step.place.terms:
            fixed = stride == 1 or (axis in self.vector and abs(stride) <= limits.TINY)
            terms.append((self.axes[axis], stride if fixed else self.size(axis, stride)))
        return tuple(sorted(terms, key=lambda term: term[0]))

    def shared_bases(self) -> dict[Step, int]:
        """The offset of each access's pointer. Neighbours in a tiny block share one."""
        streams: dict[Hashable, list[Step]] = defaultdict(list)
        for step in self.loops.steps:
            if step.kind in (Kind.LOAD, Kind.STORE):
                streams[_stream(step)].append(step)
        bases = {}
        for steps in streams.values():
            window, base = self.window(steps[0]), None
            for step in sorted(steps, key=lambda step: step.place.offset):
                if base is None or step.place.offset - base >= window:
                    base = step.place.offset
                bases[step] = base
        return bases

    def window(self, step: Step) -> int:
        is_load = step.kind is Kind.LOAD
        entry = self.task.entries[
            step.detail if is_load else self.task.writes[step.detail].position
        ]
        parts = len(part_types(entry.dtype))
        strides = [abs(by) for _, by in (*step.place.terms, *step.lookups)]
        if not strides and max(entry.shape, default=0) <= limits.TINY:
            return parts * prod(entry.shape)
        shortest = min(strides, default=0)
        return shortest if parts <= shortest <= parts * limits.TINY else parts

    def address(self, step: Step) -> ir.Address:
        base, dtype = self.bases[step], step.dtypes[0]
        pointer = Pointer(step.kind is Kind.STORE, step.detail, base * dtype.itemsize)
        lookups = tuple(
            (self.values[value], by if abs(by) <= limits.TINY else self.size("lookup", by))
            for value, by in step.lookups
        )
        number = _number(self.pointers, (pointer, dtype, _stream(step)))
        return ir.Address(number, self.terms(step), step.place.offset - base, lookups)

    def outs(self, number: int) -> tuple[int, ...]:
        parts = range(len(self.loops.steps[number].dtypes))
        return tuple(_number(self.values, (number, part)) for part in parts)

    def operands(self, step: Step) -> tuple[int, ...]:
        return tuple(self.values[value] for value in step.operands)

    def block(self, items: list[Item]) -> tuple[ir.Statement, ...]:
        return tuple(statement for item in items for statement in self.statements(item))

    def statements(self, item: Item) -> Iterator[ir.Statement]:
        match item:
            case Kept(step):
                for part, value in enumerate(self.outs(step)):
                    yield ir.Keep(_number(self.rows, (step, part)), value)
            case Recalled(step):
                dtypes = self.loops.steps[step].dtypes
                for part, out in enumerate(self.outs(step)):
                    yield ir.Recall(out, dtypes[part], self.rows[step, part])
            case Pass():
                yield self.loop(item)
            case int():
                yield self.statement(item, self.loops.steps[item])

    def statement(self, number: int, step: Step) -> ir.Statement:
        if step.kind is Kind.STORE:
            reducer = self.task.writes[step.detail].reducer
            address, operands, parts = self.address(step), self.operands(step), len(step.dtypes)
            mask = operands[parts] if len(operands) > parts else None
            return ir.Store(address, operands[:parts], reducer and reducer.routine, mask=mask)
        outs, dtype = self.outs(number), step.dtypes[0]
        match step.kind:
            case Kind.CONSTANT:
                return ir.Constant(outs[0], dtype, step.detail)
            case Kind.ARGUMENT:
                return ir.Argument(outs[0], dtype, _number(self.scalars, (step.detail, dtype)))
            case Kind.POSITION:
                offset = step.place.offset
                fixed = not step.place.terms and abs(offset) <= limits.TINY
                start = offset if fixed else self.size(("start", number), offset)
                return ir.Position(outs[0], self.terms(step), start)
            case Kind.LOAD:
                return ir.Load(outs[0], dtype, self.address(step))
            case Kind.CARRY:
                return ir.Carry(outs, step.detail.routine, self.operands(step))
        return ir.Apply(outs, step.detail, self.operands(step))

    def loop(self, loop: Pass) -> ir.Loop:
        axis, block = _number(self.axes, loop.axis), self.loops.nest[loop.axis].block
        extent, body = self.extent(loop.axis), self.block(loop.body)
        folds = []
        for number in loop.folds:
            step = self.loops.steps[number]
            reducer: Reducer = step.detail
            outs, operands = self.outs(number), self.operands(step)
            identity = _identity(reducer)
            folds.append(ir.Fold(outs, reducer.routine, operands, identity, reducer.is_float_sum))
        blocks = block and (self.axes[block[0]], self.size(("block", loop.axis), block[1]))
        return ir.Loop(axis, extent, body, tuple(folds), blocks, loop.axis in self.vector)


def _stream(step: Step) -> Hashable:
    return step.kind, step.detail, step.place.terms, step.lookups


def _identity(reducer: Reducer) -> tuple[bytes, ...]:
    return tuple(
        part
        for value, dtype in zip(reducer.identity, reducer.dtypes, strict=True)
        for part in split_bytes(np.array(value, dtype).tobytes(), len(part_types(dtype)))
    )


def _traffic(task: Task, loops: Loops) -> int:
    """Bytes moved, counting an array that is read again, from cache, once."""
    read: dict[int, int] = defaultdict(int)
    written = 0
    for step, scope in zip(loops.steps, loops.scopes, strict=True):
        moved = loops.nest.trips(scope) * sum(dtype.itemsize for dtype in step.dtypes)
        if step.kind is Kind.LOAD:
            read[step.detail] += moved
        elif step.kind is Kind.STORE:
            written += moved
    whole = {k: prod(task.entries[k].shape) * task.entries[k].dtype.itemsize for k in read}
    return written + sum(min(moved, whole[k]) for k, moved in read.items())
