"""The source of places and folds, on any target. A launch's sizes are the variables `n<k>`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyjit.backends.pysource.writer import Writer
from lazyjit.ir.loops import Amount, Fold
from lazyjit.ir.routine import Routine
from lazyjit.ir.scalar import DType, Scalar, where


def amount_text(amount: Amount) -> str:
    return str(amount) if isinstance(amount, int) else f"n{amount.number}"


def place_text(factors: Sequence[tuple[str, Amount]], offset: int) -> str:
    """The sum of each variable times its amount, and an offset."""
    terms = [name if by == 1 else f"{name} * {amount_text(by)}" for name, by in factors]
    if offset or not terms:
        terms.append(str(offset))
    return " + ".join(terms)


def _compensated_sum(dtype: DType) -> Routine:
    """Kahan's step, from a sum, its excess and an addend: the error does not grow with length."""

    def expand(inputs: Sequence[Scalar]) -> list[Scalar]:
        total, excess, value = inputs
        addend = value - excess
        new = total + addend
        excess = (new - total) - addend
        return [new, where(abs(excess) <= float(np.finfo(dtype).max), excess, 0.0)]

    return Routine(f"kahan[{dtype.name}]", (dtype,) * 3, (dtype,) * 2, expand)


def initial_state(fold: Fold) -> list[tuple[bytes, DType]]:
    """The first values of a fold's parts, and then those of a float sum's excesses."""
    dtypes = fold.combine.outputs
    zeros = [(bytes(dtype.itemsize), dtype) for dtype in dtypes if fold.is_float_sum]
    return [*zip(fold.identity, dtypes, strict=True), *zeros]


def fold_in(writer: Writer, fold: Fold, state: list[str], operands: list[str]) -> None:
    """Combine operands into the variables of a fold's state."""
    if not fold.is_float_sum:
        writer.assign(state, writer.apply(fold.combine, state + operands))
        return
    for part, (dtype, operand) in enumerate(zip(fold.combine.outputs, operands, strict=True)):
        pair = state[part :: len(operands)]
        writer.assign(pair, writer.apply(_compensated_sum(dtype), [*pair, operand]))
