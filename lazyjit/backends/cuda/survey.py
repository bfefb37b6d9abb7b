"""Questions about a kernel's structure, whose answers decide how it is laid over threads."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TypeVar

from lazyjit.ir.loops import (
    Apply,
    Argument,
    Carry,
    Constant,
    Fold,
    Kernel,
    Load,
    Loop,
    Statement,
    Store,
    reads,
    walk,
)
from lazyjit.ir.scalar import DType

SomeStatement = TypeVar("SomeStatement")


def find(kind: type[SomeStatement], within: Kernel | Iterable[Statement]) -> list[SomeStatement]:
    statements = chain(*within.levels) if isinstance(within, Kernel) else within
    return [statement for statement in walk(statements) if isinstance(statement, kind)]


def value_types(kernel: Kernel) -> dict[int, DType]:
    types: dict[int, DType] = {}
    for statement in walk(chain(*kernel.levels)):
        match statement:
            case Apply(outs, routine) | Carry(outs, routine) | Fold(outs, routine):
                types.update(zip(outs, routine.outputs, strict=True))
            case Load(out, dtype) | Argument(out, dtype) | Constant(out, dtype):
                types[out] = dtype
    return types


def is_innermost(loop: Loop) -> bool:
    return not find(Loop, loop.body)


def carries(loop: Loop) -> list[Carry]:
    """The scans along this very loop."""
    return [statement for statement in loop.body if isinstance(statement, Carry)]


def combines_in_turn(kernel: Kernel) -> bool:
    """Whether some fold, scan or store has an order to keep, which only one thread can."""
    combining = (x for x in walk(chain(*kernel.levels)) if isinstance(x, Fold | Carry | Store))
    return any(x.combine and x.combine.is_ordered for x in combining)


def divisible_scan(kernel: Kernel) -> Loop | None:
    """The kernel's only loop, if it is a scan that can run in segments.

    The segments' totals are found first, with nothing carried in. So what is carried may only be
    transformed and stored: another scan, a fold or a gather would see values that never occur.
    """
    loops = find(Loop, kernel)
    if kernel.ordered or len(loops) != 1 or combines_in_turn(kernel):
        return None
    (loop,) = loops
    stores_outside = len(find(Store, kernel)) > len(find(Store, loop.body))
    if loop.folds or loop.block or stores_outside or not carries(loop):
        return None
    carried: set[int] = set()
    for statement in loop.body:
        depends = not carried.isdisjoint(reads(statement))
        if depends and isinstance(statement, Carry | Load):
            return None
        if isinstance(statement, Carry) or (depends and isinstance(statement, Apply)):
            carried.update(statement.outs)
    return loop


def scattered(kernel: Kernel) -> list[Store]:
    """The stores that may meet a place twice."""
    return [store for store in find(Store, kernel) if kernel.ordered and store.address.lookups]
