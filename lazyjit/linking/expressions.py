"""Build scalars with constants folded, and move between them and flat code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.ir.routine import Code, Routine
from lazyjit.ir.scalar import BOOL, Scalar, const, where

TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def known(value: Scalar) -> int | float | None:
    """The value of a constant."""
    if not isinstance(value.detail, bytes) or value.op != "const":
        return None
    number: int | float = np.frombuffer(value.detail, value.dtype).item()
    return number


def both(a: Scalar, b: Scalar) -> Scalar:
    return b if known(a) or known(b) is False else a if known(b) or known(a) is False else a & b


def one_of(a: Scalar, b: Scalar) -> Scalar:
    return a if known(a) or known(b) is False else b if known(b) or known(a) is False else a | b


def chosen(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    if yes is no or (yes.op == no.op == "const" and yes.detail == no.detail):
        return yes
    if (truth := known(condition)) is not None:
        return yes if truth else no
    return where(condition, yes, no)


def flattened(inputs: Sequence[Scalar], results: Sequence[Scalar]) -> Code:
    """The code that computes results from inputs, which are numbered in order."""
    dtypes = (tuple(x.dtype for x in side) for side in (inputs, results))
    return Routine("", next(dtypes), next(dtypes), lambda _: results).code


def inlined(code: Code, arguments: Sequence[Scalar]) -> list[Scalar]:
    """The results of code, as expressions of its arguments."""
    values: list[Scalar] = []
    for op, dtype, positions, detail in code.instructions:
        operands = tuple(values[position] for position in positions)
        if op == "input":
            assert isinstance(detail, int)
            values.append(arguments[detail])
        elif op == "select":
            values.append(chosen(*operands))
        elif op == "and" and dtype == BOOL:
            values.append(both(*operands))
        else:
            values.append(Scalar(op, dtype, operands, detail))
    return [values[position] for position in code.results]


def repeated(
    state: Sequence[Scalar], initial: Sequence[Scalar], following: Sequence[Scalar]
) -> list[Scalar]:
    """The final state of a loop that turns `state` into `following` while its first item holds.

    The items of `state` are placeholders. Whatever depends on none of them is computed beforehand.
    """
    inputs = [Scalar("input", x.dtype, detail=k) for k, x in enumerate(state)]
    inside = {id(old): new for old, new in zip(state, inputs, strict=True)}
    invariants: dict[int, Scalar] = {}
    operands = list(initial)

    def within(value: Scalar) -> Scalar:
        if id(value) in inside or value.op == "const":
            return inside.get(id(value), value)
        if id(value) not in invariants:
            invariants[id(value)] = Scalar("input", value.dtype, detail=len(inputs))
            inputs.append(invariants[id(value)])
            operands.append(value)
        return invariants[id(value)]

    stack, seen = list(following), set(inside)
    while stack:
        value = stack[-1]
        if waiting := [x for x in value.operands if id(x) not in seen]:
            stack += waiting
        elif id(stack.pop()) not in seen:
            seen.add(id(value))
            if any(id(x) in inside for x in value.operands):
                moved = tuple(map(within, value.operands))
                inside[id(value)] = Scalar(value.op, value.dtype, moved, value.detail)
    results = list(map(within, following))
    loop = Scalar("loop", BOOL, tuple(operands), flattened(inputs, results))
    return [Scalar("final", x.dtype, (loop,), k) for k, x in enumerate(state)]
