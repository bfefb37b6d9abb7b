"""Flatten a kernel spec's entries, at the indices where they are read, into scalar ops.

Unrolled axes are constants here, so concatenations pick their part and tiny reductions become
trees. Equal ops are recorded once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from lazyjit.ir.faults import Detector, of_accumulation
from lazyjit.ir.formula import Reducer, part_types
from lazyjit.ir.graph import Entry
from lazyjit.ir.nodes import (
    Concat,
    Const,
    Data,
    Gather,
    Iota,
    Map,
    Param,
    Reduce,
    Scan,
    View,
    watch_of,
)
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType
from lazyjit.schedule.analysis.affine import (
    ZERO,
    Affine,
    Index,
    along,
    axes_of,
    dot,
    through,
    with_item,
)
from lazyjit.schedule.fuse.nest import Nest
from lazyjit.schedule.lower.spec import KernelSpec, Write

INT64: DType = np.dtype(np.int64)

# NumPy adds fewer terms than this from left to right, and so its bits can be had for free.
_SHORTEST_TREE = 8

ResultRef = tuple[int, int]  # an op, and which of its results
Parts = tuple[ResultRef, ...]
Lookups = tuple[tuple[ResultRef, int], ...]  # each index that is computed, and its stride
Need = tuple[int, Index]  # an entry, and where it is read


class Opcode(Enum):
    """Each becomes the loop IR's statement of that name."""

    CONSTANT = auto()
    ARGUMENT = auto()
    POSITION = auto()
    LOAD = auto()
    APPLY = auto()
    FOLD = auto()
    CARRY = auto()
    STORE = auto()  # an operand beyond the parts that it stores is its mask


class ScalarOp(NamedTuple):
    """A statement that is in no loop yet."""

    kind: Opcode
    dtypes: tuple[DType, ...]  # of its results, or of what it stores
    number: int = 0  # of a load's or an argument's entry, or of a store's destination
    operands: Parts = ()
    place: Affine = ZERO  # in parts, not elements
    lookups: Lookups = ()
    axes: tuple[int, ...] = ()  # that it folds, scans or stores along
    checks: tuple[tuple[int, Detector], ...] = ()  # the watched entries that it computes
    bits: bytes = b""  # of a constant
    part: int = 0  # of an argument
    routine: Routine | None = None  # that it applies, folds or scans with
    reducer: Reducer | None = None  # whose routine that is, for a fold or a scan

    @property
    def inputs(self) -> list[int]:
        """The ops that it reads."""
        return [value[0] for value in (*self.operands, *(v for v, _ in self.lookups))]


def scalarize(spec: KernelSpec, nest: Nest, starts: Sequence[int]) -> list[ScalarOp]:
    """The ops for the part of the nest in which each axis begins at its start."""
    return _Scalarizer(spec, nest).run(starts)


class _Scalarizer:
    def __init__(self, spec: KernelSpec, nest: Nest) -> None:
        self.spec, self.nest = spec, nest
        self.extents = nest.extents
        self.reduced = dict(spec.reduced)
        self.staged = {position: (axis, data) for position, axis, data in spec.staged}
        self.ops: dict[ScalarOp, int] = {}
        self.checks: dict[int, dict[int, Detector]] = defaultdict(dict)  # by op
        self.watched: tuple[int, Detector] | None = None  # the entry being evaluated, if it is

    def run(self, starts: Sequence[int]) -> list[ScalarOp]:
        entries = self.spec.entries
        stores = [
            (write.destination, write, index, place)
            for write in self.spec.writes
            for *index, place in self.instances((*write.index, write.place), starts)
        ]
        # Two sweeps instead of recursion, for a kernel can be deeper than Python's stack.
        needs: list[dict[Index, list[Need]]] = [{} for _ in entries]
        for _, write, index, _ in stores:
            for position, at in self.written(write, tuple(index)):
                needs[position][at] = []
        for position in reversed(range(len(entries))):
            for at in needs[position]:
                needs[position][at] = self.reads(position, at)
                for operand, inner in needs[position][at]:
                    needs[operand].setdefault(inner, [])
        values: dict[Need, Parts] = {}
        for position, indices in enumerate(needs):
            watch = watch_of(entries[position].op)
            self.watched = (position, watch.detector) if watch and watch.detector else None
            for at, reads in indices.items():
                values[position, at] = self.evaluate(position, at, [values[x] for x in reads])
        for number, write, index, place in stores:
            value, *found = (values[need] for need in self.written(write, tuple(index)))
            dtypes = part_types(entries[write.position].dtype)
            lookups = _lookups(found, [stride for _, stride in write.lookups], len(dtypes))
            axes = tuple(sorted(axes_of(tuple(index))))
            place = dot([place], [len(dtypes)], write.part or 0)
            if write.part is not None:
                dtypes, value = dtypes[:1], (value[write.part],)
            if write.mask is not None:
                value += found[-1]
            self.add(ScalarOp(Opcode.STORE, dtypes, number, value, place, lookups, axes))
        ops = list(self.ops)
        for number, checks in self.checks.items():
            ops[number] = ops[number]._replace(checks=tuple(checks.items()))
        return ops

    def instances(self, index: Index, starts: Sequence[int]) -> list[Index]:
        """The index at each position of its unrolled axes."""
        unrolled = sorted(axis for axis in axes_of(index) if self.nest[axis].unrolled)
        bound = [along(axis).shifted(start) for axis, start in enumerate(starts)]
        instances = []
        for positions in product(*(range(self.extents[axis]) for axis in unrolled)):
            for axis, position in zip(unrolled, positions, strict=True):
                bound[axis] = Affine(position)
            instances.append(
                tuple(
                    dot([bound[k] for k, _ in x.terms], [by for _, by in x.terms], x.offset)
                    for x in index
                )
            )
        return instances

    def written(self, write: Write, index: Index) -> list[Need]:
        positions = [write.position, *(position for position, _ in write.lookups)]
        positions += [] if write.mask is None else [write.mask]
        return [self.leading(position, index) for position in positions]

    def leading(self, position: int, index: Index) -> Need:
        return position, index[: len(self.spec.entries[position].shape)]

    def is_fetched(self, position: int, index: Index) -> bool:
        """Whether this value is loaded, because an earlier loop of the kernel has stored it."""
        return position in self.staged and self.staged[position][0] not in axes_of(index)

    def reads(self, position: int, index: Index) -> list[Need]:
        if self.is_fetched(position, index):
            return [(self.staged[position][1], index)]
        _, op, operands, _, _ = self.spec.entries[position]
        match op:
            case Map():
                return [self.leading(operand, index) for operand in operands]
            case View(view):
                return [(operands[0], through(view, index))]
            case Gather():
                return [self.leading(operand, index) for operand in operands[1:]]
            case Concat(dimension):
                return [self.part(operands, dimension, index)]
            case Scan(_, dimension) if not index[dimension].terms:
                earlier = range(index[dimension].offset + 1)
                return [(operands[0], with_item(index, dimension, Affine(k))) for k in earlier]
            case Scan():
                return [(operands[0], index)]
            case Reduce(_, dimensions):
                indices = [index]
                for dimension, axis in zip(dimensions, self.reduced.get(position, ()), strict=True):
                    unrolled = self.nest[axis].unrolled
                    places = map(Affine, range(self.extents[axis])) if unrolled else [along(axis)]
                    indices = [with_item(x, dimension, at) for x, at in product(indices, places)]
                return [(operand, inner) for inner in indices for operand in operands]
        return []

    def part(self, parts: tuple[int, ...], dimension: int, index: Index) -> Need:
        lengths = [self.spec.entries[part].shape[dimension] for part in parts]
        low, _ = index[dimension].bounds(self.extents)
        for part, length, stop in zip(parts, lengths, accumulate(lengths), strict=True):
            if low < stop:
                return part, with_item(index, dimension, index[dimension].shifted(length - stop))
        raise AssertionError("a concatenation was read past its end")

    def add(self, op: ScalarOp) -> Parts:
        number = self.ops.setdefault(op, len(self.ops))
        if self.watched and op.routine:
            position, detector = self.watched
            if op.reducer:
                by_parts = op.reducer.ufunc is np.add
                detector = of_accumulation(op.reducer.dtypes[0], 1, by_parts=by_parts)
            self.checks[number][position] = detector
        return tuple((number, k) for k in range(len(op.dtypes)))

    def evaluate(self, position: int, index: Index, operands: list[Parts]) -> Parts:
        if self.is_fetched(position, index):
            return operands[0]
        entry = self.spec.entries[position]
        dtypes = part_types(entry.dtype)
        match entry.op:
            case Map(formula):
                return self.apply(formula.routine, sum(operands, ()))
            case Data(strides):
                return self.load(position, dot(index, strides), ())
            case Gather():
                source = self.spec.entries[entry.operands[0]]
                assert isinstance(source.op, Data)
                strides, rank = source.op.strides, len(source.shape) - len(operands)
                place = dot(index[len(index) - rank :], strides[len(operands) :])
                return self.load(entry.operands[0], place, _lookups(operands, strides, len(dtypes)))
            case Param():
                parts = range(len(dtypes))
                ops = [ScalarOp(Opcode.ARGUMENT, dtypes[:1], position, part=k) for k in parts]
            case Const(bits):
                chunks = split_bytes(bits, len(dtypes))
                ops = [ScalarOp(Opcode.CONSTANT, dtypes[:1], bits=chunk) for chunk in chunks]
            case Iota():
                ops = [ScalarOp(Opcode.POSITION, (INT64,), place=index[0])]
            case Scan(reducer, dimension):
                if not index[dimension].terms:
                    return self.in_turn(reducer, operands)
                axis = index[dimension].terms[0][0]
                return self.accumulate(Opcode.CARRY, reducer, operands[0], (axis,))
            case Reduce() as op:
                return self.reduce(position, entry, op, operands)
            case _:
                return operands[0]
        return sum(map(self.add, ops), ())

    def load(self, position: int, place: Affine, lookups: Lookups) -> Parts:
        dtypes = part_types(self.spec.entries[position].dtype)
        places = [dot([place], [len(dtypes)], part) for part in range(len(dtypes))]
        ops = [ScalarOp(Opcode.LOAD, dtypes[:1], position, (), at, lookups) for at in places]
        return sum(map(self.add, ops), ())

    def apply(self, routine: Routine, operands: Parts) -> Parts:
        instructions, results = routine.code
        if not self.watched and all(instruction.op == "input" for instruction in instructions):
            return tuple(operands[instructions[k].detail] for k in results)  # type: ignore[call-overload]
        return self.add(ScalarOp(Opcode.APPLY, routine.outputs, 0, operands, routine=routine))

    def accumulate(self, kind: Opcode, by: Reducer, terms: Parts, axes: tuple[int, ...]) -> Parts:
        op = ScalarOp(kind, by.routine.outputs, 0, terms, axes=axes, routine=by.routine, reducer=by)
        return self.add(op)

    def reduce(self, position: int, entry: Entry, op: Reduce, operands: list[Parts]) -> Parts:
        reducer, width = op.reducer, len(entry.operands)
        states = [sum(operands[k : k + width], ()) for k in range(0, len(operands), width)]
        state = self.pairwise(reducer, states)
        if loops := tuple(k for k in self.reduced.get(position, ()) if not self.nest[k].unrolled):
            state = self.accumulate(Opcode.FOLD, reducer, state, loops)
        first = sum(len(part_types(dtype)) for dtype in reducer.dtypes[: op.which])
        return state[first : first + len(part_types(entry.dtype))]

    def in_turn(self, reducer: Reducer, states: list[Parts]) -> Parts:
        total = states[0]
        for state in states[1:]:
            total = self.apply(reducer.routine, total + state)
        return total

    def pairwise(self, reducer: Reducer, states: list[Parts]) -> Parts:
        if len(states) < _SHORTEST_TREE or reducer.is_ordered:
            return self.in_turn(reducer, states)
        halves = states[: len(states) // 2], states[len(states) // 2 :]
        return self.in_turn(reducer, [self.pairwise(reducer, half) for half in halves])


def split_bytes(bits: bytes, count: int) -> list[bytes]:
    width = len(bits) // count
    return [bits[k * width : (k + 1) * width] for k in range(count)]


def _lookups(indices: list[Parts], strides: Sequence[int], parts: int) -> Lookups:
    return tuple((x, stride * parts) for (x,), stride in zip(indices, strides, strict=False))
