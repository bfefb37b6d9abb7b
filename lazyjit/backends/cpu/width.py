"""Choose how many lanes a piece of a kernel runs at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lazyjit.backends.cpu.target import Target
from lazyjit.ir.loops import Apply, Carry, Fold, Load, Loop, Recall, Statement, Store
from lazyjit.ir.scalar import BOOL

LONGEST_KEPT_ROW = 4096  # a few such rows stay in the first-level cache
# Independent registers hide the latency of long chains of arithmetic.
MOST_REGISTERS = 4
# Compile time grows with the machine instructions in a loop's body.
MOST_INSTRUCTIONS = 1600
# Where a tail moves each lane by itself, more lanes would only be more code.
MOST_UNMASKED_TAIL_LANES = 8


class Width(NamedTuple):
    element_bytes: int  # of the type that most of the work is in
    main: int
    tail: int


def walk(statements: Sequence[Statement]) -> Iterator[Statement | Fold]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)
            yield from statement.folds


def choose(statements: Sequence[Statement], axis: int, target: Target) -> Width:
    """The lanes for statements that run along an axis."""
    work: Counter[int] = Counter()  # operations, by the size of their type
    moved_by_lane = 0
    narrowest_access = 8
    for statement in walk(statements):
        match statement:
            case Apply(routine=routine) | Fold(combine=routine) | Carry(combine=routine):
                instructions = routine.code.instructions
                for op, dtype, operands, _ in instructions:
                    if operands and op != "bitcast":
                        types = [dtype, *(instructions[i].dtype for i in operands)]
                        work.update([max(t.itemsize for t in types)] * (set(types) != {BOOL}))
            case Recall(dtype=dtype):
                work[dtype.itemsize] += 1
            case Load(address=address) | Store(address=address):
                stride = dict(address.terms).get(axis, 0)
                moved_by_lane += bool(address.lookups) or stride not in range(-4, 5)
                if isinstance(statement, Load) and (stride or address.lookups):
                    work[statement.dtype.itemsize] += 1
                    narrowest_access = min(narrowest_access, statement.dtype.itemsize)
    usual = max(work, key=lambda size: (work[size] * size, size), default=8)
    lanes = target.register_bytes // usual
    per_register = sum(n * max(size / usual, 0.5) for size, n in work.items())
    per_register += 2 * moved_by_lane * lanes
    registers = MOST_REGISTERS
    while registers > 1 and registers * per_register > MOST_INSTRUCTIONS:
        registers //= 2
    masked = target.can_mask(narrowest_access) and not moved_by_lane
    return Width(
        usual, lanes * registers, lanes if masked else min(lanes, MOST_UNMASKED_TAIL_LANES)
    )
