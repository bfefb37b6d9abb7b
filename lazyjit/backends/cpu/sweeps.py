"""Render a procedure's sweep: a loop of vectors, and a loop of scalars for what that leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyjit.backends.cpu import target
from lazyjit.backends.cpu.builder import FunctionBuilder, StackVariable, Value
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.ir import procedure as ir
from lazyjit.ir.procedure import Immediate, Register
from lazyjit.ir.scalar import BOOL

_MOST_LANES = 16  # more would leave short rows of bytes to the loop of scalars
_IDENTITIES = {"or": 0, "add": 0, "mul": 1}

Totals = dict[Register, StackVariable]


def _line_type(line: ir.ReadLine | ir.WriteLine) -> ir.ProcedureOperand:
    return line.targets[0] if line.targets else line.sources[2]


def _is_dense(line: ir.ReadLine | ir.WriteLine) -> bool:
    size = _line_type(line).dtype.itemsize
    return line.sources[1] == Immediate(ir.WORD.type(size).tobytes(), ir.WORD)


def _widest(sweep: ir.Sweep) -> int | None:
    """The bytes of its largest elements, or None if vectors would gain nothing."""
    lines = [x for x in sweep.body if isinstance(x, ir.ReadLine | ir.WriteLine)]
    reads = [line for line in lines if line.targets]
    if not all(_is_dense(line) for line in lines if not line.targets):
        return None
    if reads and not any(map(_is_dense, reads)):
        return None
    values = [*map(_line_type, lines), *(r for x in sweep.body for r in x.targets)]
    return max((value.dtype.itemsize for value in values), default=None)


class _Pass:
    """The body, for so many indices at a time."""

    def __init__(self, code: FunctionBuilder, sweep: ir.Sweep, lanes: int, widest: int) -> None:
        self._code, self._sweep, self._lanes = code, sweep, lanes
        self.arithmetic = Arithmetic(code, target.host(), widest)

    def settled(self, value: Value, total: Register) -> Value:
        return self.arithmetic.settled([value], [total.dtype], self._lanes)[0]

    def write(self, outside: dict[Register, Value], totals: Totals, index: Value) -> None:
        code, lanes, values = self._code, self._lanes, dict(outside)
        values[self._sweep.position] = (
            index if lanes == 1 else code.splat(index, lanes) + code.sequence(range(lanes))
        )
        for statement in self._sweep.body:
            sources = [
                values[x] if isinstance(x, Register) else self.arithmetic.constant(x.dtype, x.bits)
                for x in statement.sources
            ]
            if isinstance(statement, ir.Accumulate):
                (total,) = statement.targets
                term = self.settled(sources[0], total)
                totals[total].set(code.binary(statement.op, totals[total].get(), term))
            else:
                results = self._results(statement, sources, index)
                values.update(zip(statement.targets, results, strict=True))

    def _results(
        self,
        statement: ir.Evaluate | ir.Read | ir.ReadLine | ir.WriteLine,
        sources: Sequence[Value],
        index: Value,
    ) -> Sequence[Value]:
        code, arithmetic, lanes = self._code, self.arithmetic, self._lanes
        if isinstance(statement, ir.Evaluate):
            pairs = zip(statement.sources, sources, strict=True)
            by_number: Any = {register.number: value for register, value in pairs}
            return arithmetic.apply(statement.routine, by_number)
        start = code.convert("inttoptr", sources[0], "ptr")
        if isinstance(statement, ir.WriteLine):
            value = arithmetic.to_memory(
                arithmetic.widen(sources[2], lanes), statement.sources[2].dtype
            )
            start.at(index * sources[1], "i8").store(value)
            return []
        dtype, step = statement.targets[0].dtype, sources[1]
        element = element_of(dtype)
        if isinstance(statement, ir.Read):
            each = range(step.lanes)
            offsets = [code.shuffle([k], step) for k in each] if step.lanes > 1 else [step]
        elif _is_dense(statement):
            loaded = start.at(index * step, "i8").load(element, lanes)
            return [arithmetic.from_memory(loaded, dtype)]
        else:
            offsets = [(index + lane) * step for lane in range(lanes)]
        items = [start.at(offset, "i8").load(element) for offset in offsets]
        loaded = code.vector(items, len(items)) if items[1:] else items[0]
        return [arithmetic.from_memory(loaded, dtype)]


def render(code: FunctionBuilder, sweep: ir.Sweep, sources: Sequence[Value]) -> list[Value]:
    """Gives the totals."""
    pairs = zip(sweep.sources, sources, strict=True)
    outside = {x: value for x, value in pairs if isinstance(x, Register)}
    totals = {total: code.variable(outside[total]) for total in sweep.targets}
    ops = {x.targets[0]: x.op for x in sweep.body if isinstance(x, ir.Accumulate)}
    length, done = sources[0], code.constant(0)
    if widest := _widest(sweep):
        lanes = min(target.host().register_bytes // widest, _MOST_LANES)
        wide, done = _Pass(code, sweep, lanes, widest), length & -lanes
        with code.when(done > 0):
            partial = {
                x: code.variable(
                    wide.settled(code.constant(_IDENTITIES[op], outside[x].element), x)
                )
                for x, op in ops.items()
            }
            with code.loop(0, done, lanes) as index:
                wide.write(outside, partial, index)
            for total, op in ops.items():
                each = partial[total].get()
                if total.dtype == BOOL:
                    term = wide.arithmetic.any(each)
                else:
                    term = code.call(f"llvm.vector.reduce.{op}.{each.suffix}", each.element, each)
                totals[total].set(code.binary(op, totals[total].get(), term))
    with code.loop(done, length) as index:
        _Pass(code, sweep, 1, ir.WORD.itemsize).write(outside, totals, index)
    return [totals[total].get() for total in sweep.targets]
