"""Write a procedure, with scalars as its expressions. A register is a scalar's `input`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from lazyjit.ir import procedure as ir
from lazyjit.ir.procedure import WORD, Immediate, ProcedureOperand, Register
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType, Scalar, const

Word = Scalar | int


def word(value: Word) -> Scalar:
    return const(value, WORD) if isinstance(value, int) else value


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
        self._statements: list[ir.ProcedureStatement] = []

    def procedure(self, *, holds_lock: bool) -> ir.Procedure:
        assert self._open is None and all(self._blocks)
        return ir.Procedure(tuple(filter(None, self._blocks)), holds_lock)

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

    def _sources(self, *values: Word) -> tuple[ProcedureOperand, ...]:
        return tuple(
            Immediate(x.detail, x.dtype) if isinstance(x.detail, bytes) else _register(x)
            for x in self.fix(*map(word, values))
        )

    def assign(self, registers: Sequence[Scalar], values: Sequence[Word]) -> None:
        if registers:
            self._statements.append(
                ir.Move(tuple(map(_register, registers)), self._sources(*values))
            )

    def variable(self, initial: Word) -> Scalar:
        register = self.register(word(initial).dtype)
        self.assign([register], [initial])
        return register

    def checked(self, op: str, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        targets = self.register(a.dtype), self.register(BOOL)
        self._statements.append(ir.Checked(tuple(map(_register, targets)), op, self._sources(a, b)))
        return targets

    def read(self, dtype: DType, address: Scalar, offset: Word = 0) -> Scalar:
        target = self.register(dtype)
        self._statements.append(ir.Read((_register(target),), self._sources(address, offset)))
        return target

    def write(self, address: Scalar, offset: Word, value: Word) -> None:
        self._statements.append(ir.WriteMemory((), self._sources(address, offset, value)))

    def invoke(self, dtype: DType, function: Scalar, *arguments: Word) -> Scalar:
        target = self.register(dtype)
        self._statements.append(
            ir.CallAddress((_register(target),), self._sources(function, *arguments))
        )
        return target

    def run(self, function: Scalar, *arguments: Word) -> None:
        self._statements.append(ir.CallAddress((), self._sources(function, *arguments)))

    # Control flow

    def label(self) -> int:
        self._blocks.append(None)
        return len(self._blocks) - 1

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def _close(self, then: int | None, result: int = 0) -> None:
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
        self._statements.append(ir.Fork((), label, rare, self._sources(condition)))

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
    """Writes nothing worth keeping, while only the types of a step's results are wanted."""

    def fix(self, *scalars: Scalar, name: str = "") -> tuple[Scalar, ...]:
        return scalars

    def _sources(self, *values: Word) -> tuple[ProcedureOperand, ...]:
        return ()
