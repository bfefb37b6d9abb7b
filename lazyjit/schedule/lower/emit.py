"""Write arranged ops as a kernel, and move every length and offset out into its arguments.

Everything is numbered in order of first use, so like computations give the same text.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from lazyjit.ir import loops as ir
from lazyjit.ir.faults import Detector
from lazyjit.ir.formula import Reducer, part_types
from lazyjit.ir.plan import SCATTERED
from lazyjit.ir.scalar import DType
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import T
from lazyjit.schedule.lower.fission import BodyItem, Kept, Pass, Recalled, arrange
from lazyjit.schedule.lower.loop_transforms import Loops
from lazyjit.schedule.lower.scalarize import Opcode, ResultRef, ScalarOp, split_bytes
from lazyjit.schedule.lower.spec import KernelSpec


class PointerOrigin(NamedTuple):
    is_destination: bool
    number: int  # of the write, or of the data's entry
    offset: int  # in bytes


class Lowered(NamedTuple):
    """A launch, whose pointers and scalars are not yet bound to memory and parameters."""

    kernel: ir.Kernel
    pointers: tuple[PointerOrigin, ...]
    sizes: tuple[int, ...]
    scalars: tuple[tuple[int, int], ...]  # a parameter's entry, and which part
    work: int
    traffic: int
    checks: tuple[tuple[int, Detector, int], ...]  # a value, its detector, and its entry


def emit(spec: KernelSpec, loops: Loops, vector: list[int], longest_kept_row: int) -> Lowered:
    across_grid = bool(loops.grid) and vector == loops.grid[-1:]
    emitter = _Emitter(spec, loops, vector)
    grid = tuple(map(emitter.extent, loops.grid))
    levels = tuple(map(emitter.block, arrange(loops, vector, longest_kept_row)))
    kernel = ir.Kernel(
        grid,
        levels,
        vector=across_grid,
        ordered=any(write.may_collide for write in spec.writes),
        pointers=tuple(dtype for _, dtype, _ in emitter.pointers),
        sizes=len(emitter.sizes),
        scalars=tuple(dtype for _, _, dtype in emitter.scalars),
        trailing=emitter.trailing(),
    )
    return Lowered(
        kernel,
        tuple(pointer for pointer, _, _ in emitter.pointers),
        tuple(value for _, value in emitter.sizes),
        tuple((entry, part) for entry, part, _ in emitter.scalars),
        loops.work,
        _traffic(spec, loops),
        tuple(emitter.checks()),
    )


def _number(table: dict[T, int], key: T) -> int:
    return table.setdefault(key, len(table))


class _Emitter:
    def __init__(self, spec: KernelSpec, loops: Loops, vector: list[int]) -> None:
        self.spec, self.loops, self.vector = spec, loops, vector
        self.axes = {axis: k for k, axis in enumerate(loops.grid)}
        self.values: dict[ResultRef, int] = {}
        self.rows: dict[ResultRef, int] = {}
        self.sizes: dict[tuple[Hashable, int], int] = {}
        self.scalars: dict[tuple[int, int, DType], int] = {}
        self.pointers: dict[tuple[PointerOrigin, DType, Hashable], int] = {}
        self.bases = self.shared_bases()

    def checks(self) -> Iterator[tuple[int, Detector, int]]:
        for number, op in enumerate(self.loops.ops):
            if (value := self.values.get((number, 0))) is not None:
                yield from ((value, detector, entry) for entry, detector in op.checks)
        for write in self.spec.writes:
            if write.detector:
                yield SCATTERED, write.detector, SCATTERED

    def trailing(self) -> tuple[int, ...]:
        """The pointers whose reads overlap those of one further on, as a stencil's do."""
        furthest: dict[Hashable, int] = {}
        loads = [op for op in self.loops.ops if op.kind is Opcode.LOAD and not op.lookups]
        found = set()
        for op in sorted(loads, key=self.bases.__getitem__, reverse=True):
            span = sum(abs(by) * (self.loops.nest[k].extent - 1) for k, by in op.place.terms)
            gap = furthest.get(_stream(op), self.bases[op]) - self.bases[op]
            if self.window(op) <= gap <= span // 2:
                found.add(self.pointers.get(self.pointer(op)))
            else:
                furthest[_stream(op)] = self.bases[op]
        return tuple(sorted(number for number in found if number is not None))

    def size(self, role: Hashable, value: int) -> ir.Size:
        return ir.Size(_number(self.sizes, (role, value)))

    def extent(self, axis: int) -> ir.Size:
        return self.size(("extent", axis), self.loops.nest[axis].extent)

    def terms(self, op: ScalarOp) -> ir.Terms:
        terms = []
        for axis, stride in op.place.terms:
            fixed = stride == 1 or (axis in self.vector and abs(stride) <= limits.TINY)
            terms.append((self.axes[axis], stride if fixed else self.size(axis, stride)))
        return tuple(sorted(terms, key=lambda term: term[0]))

    def shared_bases(self) -> dict[ScalarOp, int]:
        """The offset of each access's pointer. Neighbours in a tiny block share one."""
        streams: dict[Hashable, list[ScalarOp]] = defaultdict(list)
        for op in self.loops.ops:
            if op.kind in (Opcode.LOAD, Opcode.STORE):
                streams[_stream(op)].append(op)
        bases = {}
        for ops in streams.values():
            window, base = self.window(ops[0]), None
            for op in sorted(ops, key=lambda op: op.place.offset):
                if base is None or op.place.offset - base >= window:
                    base = op.place.offset
                bases[op] = base
        return bases

    def window(self, op: ScalarOp) -> int:
        is_load = op.kind is Opcode.LOAD
        entry = self.spec.entries[op.number if is_load else self.spec.writes[op.number].position]
        parts = len(part_types(entry.dtype))
        strides = [abs(by) for _, by in (*op.place.terms, *op.lookups)]
        if not strides and max(entry.shape, default=0) <= limits.TINY:
            return parts * prod(entry.shape)
        shortest = min(strides, default=0)
        return shortest if parts <= shortest <= parts * limits.TINY else parts

    def pointer(self, op: ScalarOp) -> tuple[PointerOrigin, DType, Hashable]:
        offset = self.bases[op] * op.dtypes[0].itemsize
        return PointerOrigin(op.kind is Opcode.STORE, op.number, offset), op.dtypes[0], _stream(op)

    def address(self, op: ScalarOp) -> ir.Address:
        lookups = tuple(
            (self.values[value], by if abs(by) <= limits.TINY else self.size("lookup", by))
            for value, by in op.lookups
        )
        number = _number(self.pointers, self.pointer(op))
        return ir.Address(number, self.terms(op), op.place.offset - self.bases[op], lookups)

    def outs(self, number: int) -> tuple[int, ...]:
        parts = range(len(self.loops.ops[number].dtypes))
        return tuple(_number(self.values, (number, part)) for part in parts)

    def operands(self, op: ScalarOp) -> tuple[int, ...]:
        return tuple(self.values[value] for value in op.operands)

    def block(self, items: Sequence[BodyItem]) -> tuple[ir.Statement, ...]:
        return tuple(statement for item in items for statement in self.statements(item))

    def statements(self, item: BodyItem) -> Iterator[ir.Statement]:
        match item:
            case Kept(op):
                for part, value in enumerate(self.outs(op)):
                    yield ir.Keep(_number(self.rows, (op, part)), value)
            case Recalled(op):
                dtypes = self.loops.ops[op].dtypes
                for part, out in enumerate(self.outs(op)):
                    yield ir.Recall(out, dtypes[part], self.rows[op, part])
            case Pass():
                yield self.loop(item)
            case int():
                yield self.statement(item, self.loops.ops[item])

    def statement(self, number: int, op: ScalarOp) -> ir.Statement:
        if op.kind is Opcode.STORE:
            reducer = self.spec.writes[op.number].reducer
            address, operands, parts = self.address(op), self.operands(op), len(op.dtypes)
            combine = reducer.routine if reducer else None
            mask = operands[parts] if len(operands) > parts else None
            return ir.Store(address, operands[:parts], combine, mask=mask)
        outs, dtype = self.outs(number), op.dtypes[0]
        match op.kind:
            case Opcode.CONSTANT:
                return ir.Constant(outs[0], dtype, op.bits)
            case Opcode.ARGUMENT:
                scalar = _number(self.scalars, (op.number, op.part, dtype))
                return ir.Argument(outs[0], dtype, scalar)
            case Opcode.POSITION:
                offset = op.place.offset
                fixed = not op.place.terms and abs(offset) <= limits.TINY
                start = offset if fixed else self.size(("start", number), offset)
                return ir.Position(outs[0], self.terms(op), start)
            case Opcode.LOAD:
                return ir.Load(outs[0], dtype, self.address(op))
        assert op.routine is not None
        return (ir.Carry if op.reducer else ir.Apply)(outs, op.routine, self.operands(op))

    def loop(self, loop: Pass) -> ir.Loop:
        axis, block = _number(self.axes, loop.axis), self.loops.nest[loop.axis].block
        extent, body = self.extent(loop.axis), self.block(loop.body)
        folds = []
        for number in loop.folds:
            op = self.loops.ops[number]
            outs, operands, reducer = self.outs(number), self.operands(op), op.reducer
            assert reducer is not None
            identity = _identity(reducer)
            folds.append(ir.Fold(outs, reducer.routine, operands, identity, reducer.is_float_sum))
        blocks = block and (self.axes[block[0]], self.size(("block", loop.axis), block[1]))
        return ir.Loop(axis, extent, body, tuple(folds), blocks, loop.axis in self.vector)


def _stream(op: ScalarOp) -> Hashable:
    return op.kind, op.number, op.place.terms, op.lookups


def _identity(reducer: Reducer) -> tuple[bytes, ...]:
    return tuple(
        part
        for value, dtype in zip(reducer.identity, reducer.dtypes, strict=True)
        for part in split_bytes(np.array(value, dtype).tobytes(), len(part_types(dtype)))
    )


def _traffic(spec: KernelSpec, loops: Loops) -> int:
    """Bytes moved, counting an array that is read again, from cache, once."""
    read: dict[int, int] = defaultdict(int)
    written = 0
    for op, scope in zip(loops.ops, loops.scopes, strict=True):
        moved = loops.nest.trips(scope) * sum(dtype.itemsize for dtype in op.dtypes)
        if op.kind is Opcode.LOAD:
            read[op.number] += moved
        elif op.kind is Opcode.STORE:
            written += moved
    whole = {k: prod(spec.entries[k].shape) * spec.entries[k].dtype.itemsize for k in read}
    return written + sum(min(moved, whole[k]) for k, moved in read.items())
