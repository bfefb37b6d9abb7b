"""Render a kernel as an LLVM function: `kernel(arguments, cells, begin, end)`.

The grid is flattened into *units*, which are points, or strips of `@strip` points along a vector
axis. A call runs the units from `begin` to `end`. A vector loop is rendered twice: several
registers wide, and as a tail of one register whose last lanes may not exist.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from lazyjit.backends.cpu import bands, finding, sparsity, width
from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.compaction import MaskedLoop
from lazyjit.backends.cpu.flags import FlagRenderer
from lazyjit.backends.cpu.folds import ScanState, Totals
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.machine import LONGEST_KEPT_ROW
from lazyjit.backends.cpu.memory import AccessRenderer
from lazyjit.backends.cpu.prefetch import Prefetcher
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.backends.cpu.spans import Span, cover
from lazyjit.backends.cpu.target import Target
from lazyjit.ir import loops
from lazyjit.ir.loops import Fold, Kernel, Loop, Statement


def render(kernel: Kernel, target: Target) -> str:
    module = Module()
    renderer = _KernelRenderer(kernel, target, module)
    renderer.level(0, *renderer.code.parameters[2:])
    renderer.flags.finish()
    renderer.code.leave()
    module.define_strip(renderer.strip)
    return str(module)


class _KernelRenderer:
    def __init__(self, kernel: Kernel, target: Target, module: Module) -> None:
        self.kernel = kernel
        self.target = target
        self.code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.width = width.choose(kernel.levels[-1], len(kernel.grid) - 1, target)
        self.strip = self.width.main if kernel.vector and kernel.grid else 1
        self.frame = Frame(kernel, Arithmetic(self.code, target, self.width.element_bytes))
        self.prefetcher = Prefetcher(kernel, self.frame)
        self.flags = FlagRenderer(self.frame)
        self.rows: dict[tuple[int, int], Value] = {}
        self.scans: dict[tuple[loops.Carry, int], ScanState] = {}

    def level(self, axis: int, begin: Value, end: Value) -> None:
        """Run units `begin` to `end`, counted from the current positions of the outer axes."""
        code, frame, levels = self.code, self.frame, self.kernel.levels
        self.block(levels[axis])
        match [frame.sizes[size] for size in self.kernel.grid[axis:]]:
            case [extent] if self.strip > 1:
                points = self.strip if axis else frame.unit_points
                start, stop = begin * points, code.minimum(end * points, extent)
                self.vector_loop(Span(axis, start, stop), self.width, levels[-1], ())
            case [_]:
                with code.loop(begin, end) as frame.positions[axis]:
                    self.block(levels[-1])
            case [_, *middle, last]:
                span = prod(middle, start=(last + (self.strip - 1)) // self.strip)
                with code.loop(begin // span, (end - 1) // span + 1) as frame.positions[axis]:
                    done = frame.positions[axis] * span
                    inside = code.maximum(begin - done, 0), code.minimum(end - done, span)
                    self.level(axis + 1, *inside)

    def loop(self, loop: Loop) -> None:
        frame = self.frame
        start, stop = frame.bounds(loop)
        frame.loops.append((loop, start))
        if finding.finds(loop):
            finding.Finder(loop, frame, self.block).render(Span(loop.axis, start, stop))
        elif loop.vector:
            chosen = width.of_loop(loop, self.target)
            self.vector_loop(Span(loop.axis, start, stop), chosen, loop.body, loop.folds)
        else:

            def body(position: Value) -> None:
                frame.positions[loop.axis] = position
                self.block(loop.body)

            totals = Totals(loop.folds, frame.lanes.width, frame)
            totals.run(start, stop, 1, frame.lanes.width, body)
            totals.finish()
        frame.loops.pop()

    def vector_loop(
        self, span: Span, chosen: width.Width, body: Sequence[Statement], folds: Sequence[Fold]
    ) -> None:
        totals = Totals(folds, chosen.tail, self.frame)
        if split := sparsity.find(body, folds, self.kernel):
            MaskedLoop(split, body, chosen, totals, self.frame, self.block).render(span)
        elif not folds and (place := bands.loop_of(body, span.axis, self.kernel)) is not None:
            bands.BandedLoop(body, place, self.frame, self.block).render(span, chosen, self.kernel)
        else:
            if not any(fold.combine.is_ordered for fold in folds):
                chosen = width.riffled(chosen, body, span.axis, self.target)
            cover(span, chosen, self.frame, totals, lambda: self.block(body))
        totals.finish()

    def block(self, statements: Sequence[Statement]) -> None:
        if requests := self.prefetcher.requests(statements):
            with self.code.interleaving(requests):
                self.statements(statements)
        else:
            self.statements(statements)

    def statements(self, statements: Sequence[Statement]) -> None:
        frame, arithmetic = self.frame, self.frame.arithmetic
        memory = AccessRenderer(frame, statements, self.flags)
        for statement in statements:
            match statement:
                case loops.Constant(out, dtype, bits):
                    frame.define([out], [arithmetic.constant(dtype, bits)], [dtype])
                case loops.Argument(out, dtype, number):
                    frame.define([out], [frame.scalars[number]], [dtype])
                case loops.Position(out, terms, offset):
                    frame.define([out], [frame.position(terms, offset)], [np.dtype(np.int64)])
                case loops.Load(out, dtype):
                    frame.define([out], [memory.load(statement)], [dtype])
                case loops.Apply(outs, routine, operands):
                    results = arithmetic.apply(routine, frame.operands(operands))
                    frame.define(outs, results, routine.outputs)
                case loops.Store():
                    memory.store(statement)
                case loops.Keep(row, number):
                    value = frame.stored(number)
                    self.kept(row, value.element).store(value)
                case loops.Recall(out, dtype, row):
                    element = element_of(dtype)
                    value = self.kept(row, element).load(element, frame.lanes.width)
                    frame.define([out], [arithmetic.from_memory(value, dtype)], [dtype])
                case loops.Carry(outs, combine):
                    frame.define(outs, self.scan(statement).advance(), combine.outputs)
                case loops.Flag(_, operands):
                    self.flags.flag(statement, frame.operands(operands))
                case loops.Screen():
                    self.flags.screen(statement)
                case loops.Recheck(values, body):
                    with self.code.when(self.flags.suspect(values), rare=True):
                        self.statements(body)
                case Loop():
                    memory.flush()
                    self.loop(statement)
        memory.flush()

    def lanes_per_position(self) -> int:
        """How many elements a value has at one position of the innermost loop."""
        return 1 if self.frame.loops[-1][0].vector else self.frame.lanes.width

    def kept(self, row: int, element: str) -> Value:
        """The current place in a row on the stack. A tail may run past the row's end."""
        (loop, start), lanes = self.frame.loops[-1], self.lanes_per_position()
        if (row, lanes) not in self.rows:
            longest: Value | int = LONGEST_KEPT_ROW
            if lanes > 1:  # the longest would take megabytes
                longest = self.code.minimum(self.frame.sizes[loop.extent], longest)
            length = longest * lanes + self.target.register_bytes
            self.rows[row, lanes] = self.code.stack(element, length)
        return self.rows[row, lanes].at((self.frame.positions[loop.axis] - start) * lanes, element)

    def scan(self, carry: loops.Carry) -> ScanState:
        key = carry, self.lanes_per_position()
        if key not in self.scans:
            self.scans[key] = ScanState(*key, self.frame)
        return self.scans[key]
