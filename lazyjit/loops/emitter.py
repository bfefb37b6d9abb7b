"""Write a procedure, with scalars as its expressions. A register is a scalar's `input`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

from lazyjit.ir import procedure as ir
from lazyjit.ir.procedure import WORD, Immediate, ProcedureOperand, Register
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType, Scalar, const
from lazyjit.loops.pruning import pruned

Word = Scalar | int
ALWAYS, NEVER = const(True, BOOL), const(False, BOOL)


@lru_cache(1024)
def _constant(number: int) -> Scalar:
    return const(number, WORD)


def word(value: Word) -> Scalar:
    return _constant(value) if isinstance(value, int) else value


def _register(scalar: Scalar) -> Register:
    assert scalar.op == "input" and isinstance(scalar.detail, int)
    return Register(scalar.detail, scalar.dtype)


def _inputs(roots: Sequence[Scalar]) -> tuple[Register, ...]:
    seen, found, stack = set(), set(), list(roots)
    while stack:
        scalar = stack.pop()
        if id(scalar) not in seen:
            seen.add(id(scalar))
            stack += scalar.operands
            if scalar.op == "input":
                found.add(_register(scalar))
    return tuple(sorted(found))


class Emitter:
    def __init__(self) -> None:
        self.frame = Scalar("input", WORD, detail=ir.FRAME.number)
        self._numbers = count(ir.FRAME.number + 1)
        self._blocks: list[ir.BasicBlock | None] = [None]
        self._open: int | None = 0
        self._statements: list[Any] = []
        self._swept: Scalar | None = None  # the index of the sweep that is being written

    def procedure(self, *, holds_lock: bool) -> ir.Procedure:
        assert self._open is None and all(self._blocks)
        return ir.Procedure(pruned(tuple(filter(None, self._blocks))), holds_lock)

    def _add(self, kind: type, targets: Sequence[Scalar], *sources: Word, fields: Any = ()) -> None:
        operands: list[ProcedureOperand] = [
            Immediate(x.detail, x.dtype) if isinstance(x.detail, bytes) else _register(x)
            for x in self.fix(*map(word, sources))
        ]
        self._statements.append(kind(tuple(map(_register, targets)), *fields, tuple(operands)))

    # Values

    def register(self, dtype: DType) -> Scalar:
        return Scalar("input", dtype, detail=next(self._numbers))

    def fix(self, *scalars: Scalar, name: str = "evaluate") -> tuple[Scalar, ...]:
        """The same values, each in a register or a constant, so that it is computed only here."""
        open_ = [scalar for scalar in scalars if scalar.operands]
        if not open_:
            return scalars
        targets = [self.register(scalar.dtype) for scalar in open_]
        routine = Routine(name, (), tuple(scalar.dtype for scalar in open_), lambda _: open_)
        self._statements.append(
            ir.Evaluate(tuple(map(_register, targets)), routine, _inputs(open_))
        )
        fresh = iter(targets)
        return tuple(next(fresh) if scalar.operands else scalar for scalar in scalars)

    def assign(self, registers: Sequence[Scalar], values: Sequence[Word]) -> None:
        if registers:
            self._add(ir.Move, registers, *values)

    def variable(self, initial: Word) -> Scalar:
        register = self.register(word(initial).dtype)
        self.assign([register], [initial])
        return register

    def checked(self, op: str, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        targets = self.register(a.dtype), self.register(BOOL)
        self._add(ir.Checked, targets, a, b, fields=[op])
        return targets

    def read(self, dtype: DType, address: Scalar, offset: Word = 0) -> Scalar:
        self._add(ir.Read, [target := self.register(dtype)], address, offset)
        return target

    def write(self, address: Scalar, offset: Word, value: Word) -> None:
        self._add(ir.WriteMemory, (), address, offset, value)

    def invoke(self, dtype: DType, function: Scalar, *arguments: Word) -> Scalar:
        self._add(ir.CallAddress, [target := self.register(dtype)], function, *arguments)
        return target

    def run(self, function: Scalar, *arguments: Word) -> None:
        self._add(ir.CallAddress, (), function, *arguments)

    # Sweeps

    def read_line(self, dtype: DType, address: Scalar, stride: Scalar, index: Scalar) -> Scalar:
        if index is not self._swept:
            return self.read(dtype, address, index * stride)
        self._add(ir.ReadLine, [target := self.register(dtype)], address, stride)
        return target

    def write_line(self, address: Scalar, stride: Scalar, index: Scalar, value: Scalar) -> None:
        if index is self._swept:
            self._add(ir.WriteLine, (), address, stride, value)
        else:
            self.write(address, index * stride, value)

    def accumulate(self, op: str, total: Scalar, term: Scalar) -> None:
        self._add(ir.Accumulate, [total], term, fields=[op])

    @contextmanager
    def sweep(self, length: Scalar) -> Iterator[Scalar]:
        """Like `for index in range(length)`, for straight-line turns that are independent."""
        assert self._swept is None
        outer, self._statements = self._statements, []
        index = self._swept = self.register(WORD)
        yield index
        body, self._statements, self._swept = tuple(self._statements), outer, None
        totals = dict.fromkeys(x.targets[0] for x in body if type(x) is ir.Accumulate)
        inner = {_register(index), *(target for x in body for target in x.targets)}
        read = (r for x in body for r in x.sources if type(r) is Register and r not in inner)
        scalars = [Scalar("input", r.dtype, detail=r.number) for r in totals | dict.fromkeys(read)]
        fields = _register(index), body
        self._add(ir.Sweep, scalars[: len(totals)], length, *scalars, fields=fields)

    # Control flow

    def label(self) -> int:
        self._blocks.append(None)
        return len(self._blocks) - 1

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def _close(self, then: int | None, result: int = 0) -> None:
        assert self._swept is None
        if self._open is not None:
            self._blocks[self._open] = ir.BasicBlock(tuple(self._statements), then, result)
        self._open, self._statements = None, []

    def goto(self, label: int) -> None:
        self._close(label)

    def finish(self, result: int) -> None:
        self._close(None, result)

    def start(self, label: int) -> None:
        self._close(label)
        self._open = label

    def fork(self, condition: Scalar, label: int, *, rare: bool = False) -> None:
        self._add(ir.Fork, (), condition, fields=(label, rare))

    @contextmanager
    def when(self, condition: Scalar, *, rare: bool = False) -> Iterator[None]:
        body, end = self.label(), self.label()
        self.fork(condition, body, rare=rare)
        self.goto(end)
        self.start(body)
        yield
        self.start(end)

    @contextmanager
    def repeat(self, turns: Scalar) -> Iterator[Scalar]:
        """Like `for index in range(turns)`."""
        index, top, end = self.variable(0), self.label(), self.label()
        self.start(top)
        self.fork(index >= turns, end)
        yield index
        self.assign([index], [index + 1])
        self.goto(top)
        self.start(end)


class Rehearsal(Emitter):
    """Only notes what it is asked to write, while the types of a step's results are wanted."""

    def __init__(self) -> None:
        super().__init__()
        self._notes: list[tuple[Any, ...]] = []

    def note(self, *items: Any) -> None:
        self._notes.append(items)

    def transcript(self) -> Hashable:
        """Equal for two rehearsals that would have written the same code."""
        numbers: dict[Hashable, int] = {}
        names: dict[int, tuple[int]] = {}

        def name(x: Any) -> Any:
            if not isinstance(x, Scalar):
                return x
            if id(x) not in names:
                form = x.op, x.dtype, x.detail, *map(name, x.operands)
                names[id(x)] = (numbers.setdefault(form, len(numbers)),)
            return names[id(x)]

        return tuple(tuple(map(name, items)) for items in self._notes), tuple(numbers)

    def _add(self, kind: type, targets: Sequence[Scalar], *sources: Word, fields: Any = ()) -> None:
        self.note(kind, *targets, *fields, *sources)

    def _close(self, then: int | None, result: int = 0) -> None:
        self.note(self._open, then)
        self._open = None

    def fix(self, *scalars: Scalar, name: str = "") -> tuple[Scalar, ...]:
        self.note("fix", *scalars)
        return scalars
