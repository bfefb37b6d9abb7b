"""Questions about a kernel's structure, whose answers decide how it is laid over threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

from lazyjit.ir.loops import Apply, Carry, Kernel, Load, Loop, Statement, Store

Kind = TypeVar("Kind")


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)


def find(kind: type[Kind], within: Kernel | Iterable[Statement]) -> list[Kind]:
    statements = chain(*within.levels) if isinstance(within, Kernel) else within
    return [statement for statement in walk(statements) if isinstance(statement, kind)]


def is_innermost(loop: Loop) -> bool:
    return not find(Loop, loop.body)


def carries(loop: Loop) -> list[Carry]:
    """The scans along this very loop."""
    return [statement for statement in loop.body if isinstance(statement, Carry)]


def reads(statement: Statement) -> tuple[int, ...]:
    """The values that a statement uses, apart from those that a loop's body uses."""
    match statement:
        case Apply() | Carry():
            return statement.operands
        case Load():
            return tuple(value for value, _ in statement.address.lookups)
        case Store():
            return statement.values + tuple(value for value, _ in statement.address.lookups)
        case Loop():
            return tuple(value for fold in statement.folds for value in fold.operands)
    return ()


def divisible_scan(kernel: Kernel) -> Loop | None:
    """The kernel's only loop, if it is a scan that can run in segments.

    The segments' totals are found first, with nothing carried in. So what is carried may only be
    transformed and stored: another scan, a fold or a gather would see values that never occur.
    """
    loops = find(Loop, kernel)
    if kernel.ordered or len(loops) != 1:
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
