"""Evaluate a task's entries at their indices, into a list of steps that know no loops yet.

Unrolled axes are constants here, so concatenations pick their part and tiny reductions become
trees. Equal steps are recorded once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, product
from typing import Any, NamedTuple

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
    replaced,
    through,
)
from lazyjit.schedule.fuse.nest import Nest
from lazyjit.schedule.lower.spec import Task, Write

INT64: DType = np.dtype(np.int64)

# NumPy adds fewer terms than this from left to right, and so its bits can be had for free.
_SHORTEST_TREE = 8

Value = tuple[int, int]  # a step, and which of its results
Parts = tuple[Value, ...]
Need = tuple[int, Index]


class Kind(Enum):
    CONSTANT = auto()  # detail: its bytes
    ARGUMENT = auto()  # detail: the parameter's entry, and which part
    POSITION = auto()
    LOAD = auto()  # detail: the data's entry
    APPLY = auto()  # detail: the routine
    FOLD = auto()  # detail: the reducer
    CARRY = auto()  # detail: the reducer
    STORE = auto()  # detail: the number of its destination; a further operand is its mask


class Step(NamedTuple):
    kind: Kind
    dtypes: tuple[DType, ...]  # of its results, or of what it stores
    detail: Any = None
    operands: Parts = ()
    place: Affine = ZERO  # in parts, not elements
    lookups: tuple[tuple[Value, int], ...] = ()
    axes: tuple[int, ...] = ()  # that it folds, scans or stores along
    checks: tuple[tuple[int, Detector], ...] = ()  # the watched entries that it computes

    @property
    def inputs(self) -> list[int]:
        """The steps that it reads."""
        return [value[0] for value in (*self.operands, *(v for v, _ in self.lookups))]


def record(task: Task, nest: Nest, starts: Sequence[int]) -> list[Step]:
    """The steps for the part of the nest in which each axis begins at its start."""
    return _Recorder(task, nest).run(starts)


class _Recorder:
    def __init__(self, task: Task, nest: Nest) -> None:
        self.task, self.nest = task, nest
        self.extents = nest.extents
        self.reduced = dict(task.reduced)
        self.staged = {position: (axis, data) for position, axis, data in task.staged}
        self.steps: dict[Step, int] = {}
        self.checks: dict[int, dict[int, Detector]] = defaultdict(dict)  # by step
        self.watched: tuple[int, Detector] | None = None  # the entry being evaluated, if it is

    def run(self, starts: Sequence[int]) -> list[Step]:
        entries = self.task.entries
        stores = [
            (write.destination, write, index, place)
            for write in self.task.writes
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
            self.add(Step(Kind.STORE, dtypes, number, value, place, lookups, axes))
        steps = list(self.steps)
        for number, checks in self.checks.items():
            steps[number] = steps[number]._replace(checks=tuple(checks.items()))
        return steps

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
                    dot([bound[k] for k, _ in x.terms], [step for _, step in x.terms], x.offset)
                    for x in index
                )
            )
        return instances

    def written(self, write: Write, index: Index) -> list[Need]:
        positions = [write.position, *(position for position, _ in write.lookups)]
        positions += [] if write.mask is None else [write.mask]
        return [self.leading(position, index) for position in positions]

    def leading(self, position: int, index: Index) -> Need:
        return position, index[: len(self.task.entries[position].shape)]

    def is_fetched(self, position: int, index: Index) -> bool:
        """Whether an earlier loop of the kernel has stored this value."""
        return position in self.staged and self.staged[position][0] not in axes_of(index)

    def reads(self, position: int, index: Index) -> list[Need]:
        if self.is_fetched(position, index):
            return [(self.staged[position][1], index)]
        _, op, operands, _, _ = self.task.entries[position]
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
                return [(operands[0], replaced(index, dimension, Affine(k))) for k in earlier]
            case Scan():
                return [(operands[0], index)]
            case Reduce(_, dimensions):
                indices = [index]
                for dimension, axis in zip(dimensions, self.reduced.get(position, ()), strict=True):
                    unrolled = self.nest[axis].unrolled
                    places = map(Affine, range(self.extents[axis])) if unrolled else [along(axis)]
                    indices = [replaced(x, dimension, at) for x, at in product(indices, places)]
                return [(operand, inner) for inner in indices for operand in operands]
        return []

    def part(self, parts: tuple[int, ...], dimension: int, index: Index) -> Need:
        lengths = [self.task.entries[part].shape[dimension] for part in parts]
        low, _ = index[dimension].bounds(self.extents)
        for part, length, stop in zip(parts, lengths, accumulate(lengths), strict=True):
            if low < stop:
                return part, replaced(index, dimension, index[dimension].shifted(length - stop))
        raise AssertionError("a concatenation was read past its end")

    def add(self, step: Step) -> Parts:
        number = self.steps.setdefault(step, len(self.steps))
        if self.watched and step.kind in (Kind.APPLY, Kind.FOLD, Kind.CARRY):
            position, detector = self.watched
            if step.kind is not Kind.APPLY:
                by_parts = step.detail.ufunc is np.add
                detector = of_accumulation(step.detail.dtypes[0], 1, by_parts=by_parts)
            self.checks[number][position] = detector
        return tuple((number, k) for k in range(len(step.dtypes)))

    def evaluate(self, position: int, index: Index, operands: list[Parts]) -> Parts:
        if self.is_fetched(position, index):
            return operands[0]
        entry = self.task.entries[position]
        dtypes = part_types(entry.dtype)
        match entry.op:
            case Map(formula):
                return self.apply(formula.routine, sum(operands, ()))
            case Data(strides):
                return self.load(position, dot(index, strides), ())
            case Gather():
                source = self.task.entries[entry.operands[0]]
                assert isinstance(source.op, Data)
                strides, rank = source.op.strides, len(source.shape) - len(operands)
                place = dot(index[len(index) - rank :], strides[len(operands) :])
                return self.load(entry.operands[0], place, _lookups(operands, strides, len(dtypes)))
            case Param():
                steps = [Step(Kind.ARGUMENT, (x,), (position, k)) for k, x in enumerate(dtypes)]
            case Const(bits):
                chunks = split_bytes(bits, len(dtypes))
                steps = [Step(Kind.CONSTANT, dtypes[:1], chunk) for chunk in chunks]
            case Iota():
                steps = [Step(Kind.POSITION, (INT64,), place=index[0])]
            case Scan(reducer, dimension):
                if not index[dimension].terms:
                    return self.in_turn(reducer, operands)
                axes = (index[dimension].terms[0][0],)
                steps = [Step(Kind.CARRY, dtypes, reducer, operands[0], axes=axes)]
            case Reduce() as op:
                return self.reduce(position, entry, op, operands)
            case _:
                return operands[0]
        return sum(map(self.add, steps), ())

    def load(self, position: int, place: Affine, lookups: tuple[tuple[Value, int], ...]) -> Parts:
        dtypes = part_types(self.task.entries[position].dtype)
        places = [dot([place], [len(dtypes)], part) for part in range(len(dtypes))]
        steps = [Step(Kind.LOAD, dtypes[:1], position, (), at, lookups) for at in places]
        return sum(map(self.add, steps), ())

    def apply(self, routine: Routine, operands: Parts) -> Parts:
        instructions, results = routine.code
        if not self.watched and all(instruction.op == "input" for instruction in instructions):
            return tuple(operands[instructions[k].detail] for k in results)  # type: ignore[index]
        return self.add(Step(Kind.APPLY, routine.outputs, routine, operands))

    def reduce(self, position: int, entry: Entry, op: Reduce, operands: list[Parts]) -> Parts:
        reducer, width = op.reducer, len(entry.operands)
        states = [sum(operands[k : k + width], ()) for k in range(0, len(operands), width)]
        state = self.pairwise(reducer, states)
        if loops := tuple(k for k in self.reduced.get(position, ()) if not self.nest[k].unrolled):
            state = self.add(Step(Kind.FOLD, reducer.routine.outputs, reducer, state, axes=loops))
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


def _lookups(
    indices: list[Parts], strides: Sequence[int], parts: int
) -> tuple[tuple[Value, int], ...]:
    return tuple((x, stride * parts) for (x,), stride in zip(indices, strides, strict=False))
