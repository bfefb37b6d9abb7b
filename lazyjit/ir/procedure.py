"""The IR of a compiled Python loop: blocks of scalar instructions over typed registers.

A procedure takes the address of a frame of 64-bit words, in `FRAME`, and returns a number. Its
registers may be assigned many times. Addresses are int64.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import BOOL, DType
from lazyjit.ir.validation import require
from lazyjit.structs import TupleStruct

WORD: DType = np.dtype(np.int64)


class Register(TupleStruct):
    number: int
    dtype: DType


class Immediate(TupleStruct):
    bits: bytes
    dtype: DType


ProcedureOperand = Register | Immediate
FRAME = Register(0, WORD)


class Evaluate(TupleStruct):
    """Run scalar code whose `input` instructions name registers by their numbers."""

    targets: tuple[Register, ...]
    routine: Routine
    sources: tuple[Register, ...]


class Move(TupleStruct):
    """All sources are read before any target is written."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class Checked(TupleStruct):
    """Integer "add", "sub" or "mul". The targets are the wrapped result, and whether it wrapped."""

    targets: tuple[Register, ...]
    op: str
    sources: tuple[ProcedureOperand, ...]


class Read(TupleStruct):
    """The sources are an address and an offset in bytes."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class WriteMemory(TupleStruct):
    """The sources are an address, an offset in bytes and a value."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class CallAddress(TupleStruct):
    """Call the C function at the first source with the others. It has one target or none."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class Fork(TupleStruct):
    """Go to another block if the only source is true, and otherwise go on."""

    targets: tuple[Register, ...]
    label: int
    is_rare: bool
    sources: tuple[ProcedureOperand, ...]


class ReadLine(TupleStruct):
    """In a sweep, the element at its index. The sources are an address and a stride in bytes."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class WriteLine(TupleStruct):
    """The same for a value, which is the third source."""

    targets: tuple[Register, ...]
    sources: tuple[ProcedureOperand, ...]


class Accumulate(TupleStruct):
    """In a sweep, combine a total with the source: by "or" for bools, else by "add" or "mul"."""

    targets: tuple[Register, ...]
    op: str
    sources: tuple[ProcedureOperand, ...]


class Sweep(TupleStruct):
    """Run a body for each index below the first source, in any order and several at a time.

    The body has no fork, call or move. The targets are its totals, which nothing in it reads, and
    the other sources are those and all else that it takes from outside.
    """

    targets: tuple[Register, ...]
    position: Register
    body: tuple[Evaluate | Read | ReadLine | WriteLine | Accumulate, ...]
    sources: tuple[ProcedureOperand, ...]


ProcedureStatement = (
    Evaluate
    | Move
    | Checked
    | Read
    | WriteMemory
    | CallAddress
    | Fork
    | ReadLine
    | WriteLine
    | Accumulate
    | Sweep
)
_SWEPT = (Evaluate, Read, ReadLine, WriteLine, Accumulate)


class BasicBlock(TupleStruct):
    """It goes on to the block `then`, or returns `result` if there is none."""

    statements: tuple[ProcedureStatement, ...]
    then: int | None
    result: int = 0


class Procedure(TupleStruct):
    blocks: tuple[BasicBlock, ...]  # it starts at the first
    holds_lock: bool  # whether it calls Python's C API, and so must keep the interpreter's lock


def successors(block: BasicBlock) -> list[int]:
    forks = [statement.label for statement in block.statements if isinstance(statement, Fork)]
    return forks if block.then is None else [*forks, block.then]


def statements_of(procedure: Procedure) -> Iterator[ProcedureStatement]:
    """With those in sweeps."""
    for block in procedure.blocks:
        for statement in block.statements:
            yield statement
            if type(statement) is Sweep:
                yield from statement.body


@cache
def _type_name(dtype: DType) -> str:
    return dtype.name  # which NumPy takes microseconds to work out


def _source_text(source: ProcedureOperand) -> str:
    if isinstance(source, Register):
        return f"r{source.number}"
    return f"{_type_name(source.dtype)}({_immediate_text(source)})"


def _immediate_text(source: Immediate) -> str:
    number = np.frombuffer(source.bits, source.dtype).item()
    return repr(number) if number == number else f"nan {source.bits.hex()}"


def _statement_text(statement: ProcedureStatement) -> str:
    name = type(statement).__name__.lower()
    match statement:
        case Evaluate(routine=routine):
            name = routine.name
        case Checked(op=op):
            name = f"checked {op}"
        case Accumulate(op=op):
            name = f"accumulate {op}"
        case Sweep(position=position, body=body):
            inner = "".join(f"      {_statement_text(x)}\n" for x in body)
            name = f"sweep r{position.number} {{\n{inner}    }}"
        case Fork(label=label, is_rare=is_rare):
            name = f"{'rarely ' * is_rare}goto b{label} if"
    targets = ", ".join(f"r{r.number}: {_type_name(r.dtype)}" for r in statement.targets)
    sources = ", ".join(map(_source_text, statement.sources))
    return f"{targets}{' = ' * bool(targets)}{name}({sources})"


def _lines(procedure: Procedure) -> Iterator[str]:
    yield f"procedure(r0){', holding the lock' * procedure.holds_lock}:"
    for label, block in enumerate(procedure.blocks):
        yield f"  b{label}:"
        yield from (f"    {_statement_text(statement)}" for statement in block.statements)
        yield f"    return {block.result}" if block.then is None else f"    goto b{block.then}"


def procedure_text(procedure: Procedure) -> str:
    """Says all but the code of the routines."""
    return "\n".join(_lines(procedure))


def _validate_types(statement: ProcedureStatement) -> None:
    targets = [register.dtype for register in statement.targets]
    sources = [source.dtype for source in statement.sources]
    match statement:
        case Evaluate(routine=routine):
            reads = {(i.detail, i.dtype) for i in routine.code.instructions if i.op == "input"}
            is_right = targets == list(routine.outputs) and reads <= set(statement.sources)
        case Move():
            is_right = targets == sources
        case Checked(op=op):
            is_integer = sources[0].kind in "iu" and op in ("add", "sub", "mul")
            is_right = is_integer and sources == [targets[0]] * 2 and targets[1:] == [BOOL]
        case Read() | ReadLine():
            is_right = sources == [WORD, WORD] and len(targets) == 1
        case WriteMemory() | WriteLine():
            is_right = sources[:-1] == [WORD, WORD] and not targets
        case Accumulate(op=op):
            ops = ("or",) if targets == [BOOL] else ("add", "mul")
            is_right = targets == sources and op in ops and targets[0].kind in "biu"
        case Sweep(body=body):
            is_plain = all(type(x) in _SWEPT for x in body)
            is_right = is_plain and sources[:1] == [WORD]
        case CallAddress():
            is_right = sources[:1] == [WORD] and len(targets) <= 1
        case Fork():
            is_right = sources == [BOOL] and not targets
    if not is_right:
        require(False, f"wrong types in {_statement_text(statement)}")


def validate_procedure(procedure: Procedure) -> None:
    """Check labels and types, and that some statement assigns each register that is read."""
    statements = list(statements_of(procedure))
    assigned = {FRAME, *(target for statement in statements for target in statement.targets)}
    assigned |= {statement.position for statement in statements if type(statement) is Sweep}
    require(len({r.number for r in assigned}) == len(assigned), "a register has two types")
    for label, block in enumerate(procedure.blocks):
        goals = successors(block)
        require(all(0 < k < len(procedure.blocks) for k in goals), f"b{label} jumps to no block")
    for statement in statements:
        _validate_types(statement)
        for source in statement.sources:
            if type(source) is Register and source not in assigned:
                require(False, f"{_source_text(source)} is never assigned")
