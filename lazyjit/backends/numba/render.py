"""Render a kernel as the source of a Python function: `kernel(frame, begin, end)`.

The frame has a word for each size, then each pointer's address, then each scalar as an integer or
a double. The grid is flattened into *units*, which are points, or strips along a vector axis. A
call runs the units from `begin` to `end`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from lazyjit.backends.numba import phases
from lazyjit.backends.numba.flags import FlagWords, gather, word_for
from lazyjit.backends.numba.machine import MACHINE
from lazyjit.backends.numba.phases import Mend, PhaseItem
from lazyjit.backends.numba.states import LoopState, combine_lanes
from lazyjit.backends.numba.strips import FEW_LANES, LANES, LaneValues
from lazyjit.backends.numba.writer import NumbaWriter
from lazyjit.backends.pysource.primitives import from_memory
from lazyjit.backends.pysource.statements import amount_text, place_text
from lazyjit.backends.pysource.writer import FunctionText
from lazyjit.ir import loops
from lazyjit.ir.loops import Address, Carry, Fold, Kernel, Loop, Recheck, Statement, Store
from lazyjit.ir.scalar import BOOL, DType

# A float sum adds this many terms in a row, as the leaves of NumPy's pairwise sum do.
_STRIPS_BETWEEN_FLUSHES = 16
_POSITION: DType = np.dtype(np.int64)


def render(kernel: Kernel) -> FunctionText:
    renderer = _NumbaRenderer(kernel)
    renderer.level(0, "begin", "end")
    renderer.flags.finish()
    return renderer.writer.source(f"lazyjit_{kernel.digest[:16]}", ["frame", "begin", "end"])


def unit_points(kernel: Kernel) -> int:
    """The most points of the grid's last axis that a unit has."""
    return _width(kernel.levels[-1]) if kernel.vector and kernel.grid else 1


def _width(body: Iterable[Statement]) -> int:
    inner = loops.walk(statement for statement in body if isinstance(statement, Loop))
    return FEW_LANES if any(isinstance(x, loops.Keep) for x in inner) else LANES


@dataclass
class _OpenLoop:
    loop: Loop
    start: str
    in_lanes: bool  # each lane of a strip runs it
    states: dict[Fold | Carry, LoopState] = field(default_factory=dict)


class _NumbaRenderer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.writer = kernel, NumbaWriter()
        self.values = LaneValues(self.writer)
        self.flags = FlagWords(self.values)
        self.open: list[_OpenLoop] = []
        self.rows: dict[tuple[int, bool], str] = {}
        for k in range(kernel.sizes):
            self.writer.declare(f"n{k} = frame[{k}]")
        for k, dtype in enumerate(kernel.pointers):
            element = self.writer.element(dtype)
            self.writer.declare(f"p{k} = pointer(frame[{kernel.sizes + k}], {element})")

    def level(self, axis: int, begin: str, end: str) -> None:
        """Run units `begin` to `end`, counted from the current positions of the outer axes."""
        writer, levels, width = self.writer, self.kernel.levels, unit_points(self.kernel)
        self.block(levels[axis])
        match list(map(amount_text, self.kernel.grid[axis:])):
            case [extent] if width > 1:
                stop = writer.let(f"smaller({end} * {width}, {extent})", "stop")
                with self.values.strips(axis, f"{begin} * {width}", stop, width):
                    self.block(levels[-1])
            case [_]:
                self.values.positions[axis] = position = writer.fresh("i")
                with writer.block(f"for {position} in range({begin}, {end})"):
                    self.block(levels[-1])
            case [_, *middle, last]:
                last = f"(({last} + {width - 1}) // {width})" if width > 1 else last
                span = writer.let(" * ".join([*middle, last]), "span")
                self.values.positions[axis] = position = writer.fresh("i")
                reach = f"{begin} // {span}, ({end} - 1) // {span} + 1"
                with writer.block(f"for {position} in range({reach})"):
                    done = writer.let(f"{position} * {span}", "done")
                    begin = writer.let(f"larger({begin} - {done}, 0)", "begin")
                    end = writer.let(f"smaller({end} - {done}, {span})", "end")
                    self.level(axis + 1, begin, end)

    def block(self, items: Sequence[PhaseItem]) -> None:
        if not self.values.strip:
            for item in items:
                self.statement(item)
            return
        for is_loop, run in groupby(items, lambda item: isinstance(item, Loop)):
            if is_loop:
                for item in run:
                    self.statement(item)
            else:
                self.on_strip(list(run))

    def on_strip(self, items: Sequence[PhaseItem]) -> None:
        """Run items that hold no loop. The stores come last, so they spoil nothing."""
        strip = self.values.strip
        assert strip is not None
        along_lanes = bool(self.open) and not self.open[-1].in_lanes
        computing = [item for item in items if not isinstance(item, Store)]
        for phase in phases.arrange(computing, along_lanes):
            self.phase(phase)
        for stores in phases.group_stores([x for x in items if isinstance(x, Store)], strip.axis):
            with self.values.lanes():
                for store in stores:
                    self.store(store)

    def phase(self, phase: phases.Phase) -> None:
        writer, values = self.writer, self.values
        rare: list[Sequence[Mend | Recheck]] = [[recheck] for recheck in phase.rechecks]
        rare += [phase.mends] if phase.mends else []
        needs = [writer.fresh("needed") for _ in rare]
        if phase.together or rare:
            add_line = writer.bookmark()
            with values.lanes():
                for item in phase.together:
                    self.statement(item)
                for group, needed in zip(rare, needs, strict=True):
                    add_line(f"{needed} = {word_for(self.types_of(group[0]))}(0)")
                    for member in group:
                        gather(writer, needed, self.is_needed(member))
        for recheck, needed in zip(phase.rechecks, needs, strict=False):
            with writer.when([needed]):
                self.block(recheck.body)
        if phase.mends:
            with writer.when(needs[-1:]):
                self.mend(phase.mends)
        if phase.in_turn:
            with values.lanes():
                for item in phase.in_turn:
                    self.statement(item)

    def is_needed(self, item: Mend | Recheck) -> str:
        """The test for one lane."""
        if isinstance(item, Mend):
            return self.values.read(item.operands[:1])[0]
        return self.flags.suspect(self.values.read(item.values), self.types_of(item))

    def types_of(self, item: Mend | Recheck) -> Sequence[DType]:
        if isinstance(item, Mend):
            return item.routine.outputs
        return [self.values.dtypes[value] for value in item.values]

    def mend(self, mends: Sequence[Mend]) -> None:
        values = self.values
        usuals = [values.saved(mend.operands[1]) for mend in mends]
        with values.lanes():
            for mend, usual in zip(mends, usuals, strict=True):
                (result,) = self.writer.call(mend.routine, values.read(mend.operands))
                self.writer.line(f"{usual}[lane] = {result}")
        for mend, usual in zip(mends, usuals, strict=True):
            values.define_saved(mend.out, usual, mend.routine.outputs[0])

    def statement(self, item: PhaseItem) -> None:
        """Write an item for one point: outside any strip, or within a loop over its lanes."""
        writer, values = self.writer, self.values
        match item:
            case loops.Constant(out, dtype, bits):
                values.define_uniform(out, writer.constant(bits, dtype), dtype)
            case loops.Argument(out, dtype, number):
                word = f"frame[{self.kernel.sizes + len(self.kernel.pointers) + number}]"
                wide = f"reinterpret({word}, 0.0)" if dtype.kind == "f" else word
                self.let(out, dtype, f"{wide} != 0" if dtype == BOOL else f"{dtype.name}({wide})")
            case loops.Position(out, terms, offset):
                moved = place_text([(values.position(axis), by) for axis, by in terms], 0)
                self.let(out, _POSITION, f"int64({moved} + {amount_text(offset)})")
            case loops.Load(out, dtype, address):
                self.let(out, dtype, from_memory(self.cell(address), dtype))
            case loops.Apply(outs, routine, operands):
                values.define(outs, writer.apply(routine, values.read(operands)), routine.outputs)
            case Store():
                self.store(item)
            case loops.Keep(row, value):
                (name,) = values.read([value])
                writer.line(f"{self.kept(row, values.dtypes[value])} = {name}")
            case loops.Recall(out, dtype, row):
                self.let(out, dtype, from_memory(self.kept(row, dtype), dtype))
            case Carry():
                inner = self.open[-1]
                is_first = writer.let(f"{values.position(inner.loop.axis)} == {inner.start}")
                inner.states[item].advance(values.read(item.operands), is_first)
            case Fold():
                self.open[-1].states[item].fold_in(values.read(item.operands))
            case loops.Flag():
                self.flags.flag(item, values.read(item.operands))
            case loops.Screen(value, address):
                self.flags.screen(value, address)
            case Recheck():
                with writer.when([self.is_needed(item)]):
                    self.block(item.body)
            case Loop():
                self.loop(item)

    def let(self, value: int, dtype: DType, expression: str) -> None:
        self.values.define([value], [self.writer.let(expression)], [dtype])

    # Memory

    def cell(self, address: Address, part: int = 0) -> str:
        values = self.values
        factors = [(values.position(axis), by) for axis, by in address.terms]
        factors += [(values.read([value])[0], by) for value, by in address.lookups]
        return f"p{address.pointer}[{place_text(factors, address.offset + part)}]"

    def store(self, store: Store) -> None:
        writer, parts = self.writer, self.values.read(store.values)
        cells = [self.cell(store.address, part) for part in range(len(parts))]
        with writer.when([] if store.mask is None else self.values.read([store.mask])):
            if store.combine:
                dtypes = store.combine.outputs
                operands = [*map(writer.let, map(from_memory, cells, dtypes)), *parts]
                parts = writer.apply(store.combine, operands)
                if store.flag:
                    with writer.when([self.flags.suspect(parts, dtypes)]):
                        self.flags.flag(store.flag, operands + parts)
            for cell, part in zip(cells, parts, strict=True):
                writer.line(f"{cell} = {part}")

    def kept(self, row: int, dtype: DType) -> str:
        """The current place in a row on the stack."""
        inner, strip = self.open[-1], self.values.strip
        lanes = strip.width if strip and inner.in_lanes else 1
        if (key := (row, inner.in_lanes)) not in self.rows:
            extent = amount_text(inner.loop.block[1] if inner.loop.block else inner.loop.extent)
            length = f"smaller({extent}, {MACHINE.longest_kept_row}) * {lanes}"
            self.rows[key] = self.values.array(dtype, length, "row")
        place = f"{self.values.position(inner.loop.axis)} - {inner.start}"
        return f"{self.rows[key]}[{f'({place}) * {lanes} + lane' if inner.in_lanes else place}]"

    # Loops

    def loop(self, loop: Loop) -> None:
        writer, values = self.writer, self.values
        start, stop = "0", amount_text(loop.extent)
        if loop.block:
            length = amount_text(loop.block[1])
            start = writer.let(f"{values.positions[loop.block[0]]} * {length}", "start")
            stop = writer.let(f"smaller({start} + {length}, {stop})", "stop")
        strip = values.strip
        inner = _OpenLoop(loop, start, in_lanes=strip is not None)
        self.open.append(inner)
        carries = [statement for statement in loop.body if isinstance(statement, Carry)]
        handing_on: list[Fold | Carry] = [*loop.folds, *carries]
        with values.lanes() if strip and handing_on else nullcontext():
            inner.states = {x: LoopState(x, values, strip and strip.width) for x in handing_on}
        totals = [inner.states[fold] for fold in loop.folds]
        if loop.vector:
            self.vector_loop(inner, stop)
        else:
            values.positions[loop.axis] = position = writer.fresh("i")
            with writer.block(f"for {position} in range({start}, {stop})"):
                self.block([*loop.body, *loop.folds])
        self.open.pop()
        for total in totals:
            total.finish()

    def vector_loop(self, inner: _OpenLoop, stop: str) -> None:
        """Each lane folds its own positions, and then the lanes are combined."""
        writer, values, loop = self.writer, self.values, inner.loop
        width = _width(loop.body)
        in_turn = [fold for fold in loop.folds if fold.combine.is_ordered]
        totals = {
            replace(fold, is_float_sum=False): inner.states[fold]
            for fold in loop.folds
            if fold not in in_turn
        }
        items = [*loop.body, *in_turn, *totals]
        if not totals:
            with values.strips(loop.axis, inner.start, stop, width):
                self.block(items)
            return
        first = writer.let(inner.start, "first")
        with writer.block(f"while {first} < {stop}"):
            last = stop
            if any(fold.is_float_sum for fold in loop.folds):
                most = _STRIPS_BETWEEN_FLUSHES * width
                last = writer.let(f"smaller({first} + {most}, {stop})", "last")
            used = writer.let(f"smaller({last} - {first}, {width})", "used")
            with values.lanes(used):
                partials = {fold: LoopState(fold, values, width) for fold in totals}
            inner.states.update(partials.items())
            with values.strips(loop.axis, first, last, width):
                self.block(items)
            combine_lanes(list(partials.values()), values, used)
            for fold, total in totals.items():
                total.fold_in(partials[fold].read("0"))
            writer.line(f"{first} = {last}")
